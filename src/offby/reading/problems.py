"""What is wrong with some rows: counted per file, with a few examples, and mergeable across workers."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offby.errors import InputRefused
from offby.metrics.expression import Ints, Truths
from offby.reading.batch import Batch, join_keys
from offby.reading.values import to_text
from offby.words import listing

EXAMPLES = 5
BY_MODEL = "If each file is another model, list them in a config as `predictions: {model: path}`."


@dataclass(frozen=True, order=True)
class Violation:
    check: str
    column: str
    what: str  # completes "12 of 500 rows have ..."
    advice: str = ""
    shows_value: bool = False


def not_a_number(column: str, decimal_mark: str | None = None) -> Violation:
    advice = "Write plain numbers, without a currency or unit, and nothing where there is no value."
    if decimal_mark:
        advice += f' The decimal mark is taken to be "{decimal_mark}"; `csv.decimal` (--decimal) sets it.'
    return Violation("number", column, f'something other than one number in "{column}"', advice, shows_value=True)


def not_a_time(column: str) -> Violation:
    what = f'something other than a date or time in "{column}"'
    advice = "Years run from 1 to 9999. For an unusual spelling, set `time_format` (--time-format)."
    return Violation("time", column, what, advice, shows_value=True)


def no_key(column: str) -> Violation:
    return Violation("id_present", column, f'no value in "{column}"', "Every row needs one to be told from the others.")


def repeated_id(columns: Sequence[str]) -> Violation:
    advice = f"Remove the copies, or add to `columns.id` what tells them apart. {BY_MODEL}"
    return Violation("id_unique", ", ".join(columns), f"an id ({listing(columns)}) that another row has too", advice)


@dataclass(frozen=True, order=True)
class Example:
    file: str
    position: tuple[Any, ...]  # its row or else its id, so that the same examples show however the work was split
    words: str


@dataclass
class Tally:
    files: Counter[str] = field(default_factory=Counter)
    examples: list[Example] = field(default_factory=list)

    @property
    def rows(self) -> int:
        return self.files.total()

    @property
    def shown(self) -> list[str]:
        return list(dict.fromkeys(example.words for example in self.examples))

    def merge(self, other: "Tally") -> None:
        self.files.update(other.files)
        self.examples = sorted(self.examples + other.examples)[:EXAMPLES]


@dataclass
class Problems:
    found: dict[Violation, Tally] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.found)

    def note(
        self,
        violation: Violation,
        batch: Batch,
        wrong: Truths | None,
        id_columns: Sequence[str] = (),
        detail: Callable[[int], str] | None = None,
    ) -> None:
        """Count the rows of the batch that are `wrong`. `detail` gives more words on one of them."""
        if wrong is None or not wrong.any():
            return
        start, ids = 0, id_columns if violation.check != "id_present" else ()
        for origin in batch.origins:
            if len(rows := start + np.flatnonzero(wrong[start : start + origin.rows])):
                chosen = lowest_ids(batch, rows, ids, EXAMPLES) if origin.first_row is None else rows[:EXAMPLES]
                examples = []
                for row in chosen.tolist():
                    number = None if origin.first_row is None else origin.first_row + row - start + 1
                    example = _example(violation, batch.take(np.array([row])), origin.file, number, ids)
                    examples.append(replace(example, words=f"{example.words}: {detail(row)}") if detail else example)
                self.add(violation, Tally(Counter({origin.file: len(rows)}), examples))
            start += origin.rows

    def count(self, violation: Violation, file: str, rows: int) -> None:
        self.add(violation, Tally(Counter({file: rows})))

    def add(self, violation: Violation, tally: Tally) -> None:
        self.found.setdefault(violation, Tally()).merge(tally)

    def merge(self, other: "Problems") -> None:
        for violation, tally in other.found.items():
            self.add(violation, tally)

    def refuse(self, rows: int, origins: Iterable[tuple[str, str]] = ()) -> None:
        """Raise one error that names every problem, if there is any. `origins` give the file of a matched column."""
        lines, file_of = [], dict(origins)
        for violation, tally in sorted(self.found.items(), key=lambda item: item[0]):
            files = file_of.get(violation.column) or listing(sorted(tally.files), 3)
            examples = ", ".join(tally.shown) + (", ..." if tally.rows > len(tally.examples) else "")
            verb, examples = "has" if tally.rows == 1 else "have", f" ({examples})" if tally.examples else ""
            lines += [
                f"Refused {files}: {tally.rows:,} of {rows:,} rows {verb} {violation.what}{examples}.",
                violation.advice,
            ]
        if lines:
            last = {line: number for number, line in enumerate(lines)}  # advice that fits several problems comes once
            raise InputRefused("\n".join(line for number, line in enumerate(lines) if line and last[line] == number))


def lowest_ids(batch: Batch, rows: Ints, id_columns: Sequence[str], most: int) -> Ints:
    """Those of the rows whose ids sort first."""
    if not id_columns:
        return rows[:most]
    ids = pa.table({str(position): batch.keys(name).take(rows) for position, name in enumerate(id_columns)})
    return rows[pc.select_k_unstable(ids, most, [(name, "ascending") for name in ids.column_names]).to_numpy()]


def _example(violation: Violation, row: Batch, file: str, number: int | None, id_columns: Sequence[str]) -> Example:
    keys = [row.keys(name) for name in id_columns]
    words = f"id {join_keys(keys)[0].as_py()[:60]}" if any(not key.null_count for key in keys) else f"row {number}"
    if violation.shows_value:
        words = f'"{str(to_text(row.column(violation.column))[0].as_py())[:40]}" at {words}'
    return Example(file, (number,) if number else tuple(key[0].as_py() for key in keys), words)
