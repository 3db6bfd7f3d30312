"""What is wrong with some rows: counted per file, with a few examples, and mergeable across workers."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from offby.errors import InputRefused
from offby.metrics.expression import Truths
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


def not_a_number(column: str) -> Violation:
    what = f'something other than one number in "{column}"'
    return Violation(
        "number",
        column,
        what,
        "Write plain numbers, without a currency or unit, and nothing where there is no value.",
        shows_value=True,
    )


def not_a_time(column: str) -> Violation:
    what = f'something other than a date or time in "{column}"'
    return Violation(
        "time", column, what, "For an unusual spelling, set `time_format` (--time-format).", shows_value=True
    )


def no_key(column: str) -> Violation:
    return Violation("id_present", column, f'no value in "{column}"', "Every row needs one to be told from the others.")


def repeated_id(columns: Sequence[str]) -> Violation:
    advice = f"Remove the copies, or add to `columns.id` what tells them apart. {BY_MODEL}"
    return Violation("id_unique", ", ".join(columns), f"an id ({listing(columns)}) that another row has too", advice)


@dataclass
class Tally:
    files: Counter[str] = field(default_factory=Counter)
    examples: list[tuple[str, int, str]] = field(default_factory=list)  # file, row, words

    @property
    def rows(self) -> int:
        return self.files.total()

    @property
    def shown(self) -> list[str]:
        return list(dict.fromkeys(words for _, _, words in self.examples))

    def merge(self, other: "Tally") -> None:
        self.files.update(other.files)
        self.examples = sorted(self.examples + other.examples)[:EXAMPLES]


@dataclass
class Problems:
    found: dict[Violation, Tally] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.found)

    def note(self, violation: Violation, batch: Batch, wrong: Truths | None, id_columns: Sequence[str] = ()) -> None:
        """Count the rows of the batch that are `wrong`."""
        if wrong is None or not wrong.any():
            return
        start = 0
        for origin in batch.origins:
            rows = np.flatnonzero(wrong[start : start + origin.rows])
            if len(rows):
                numbers = (origin.first_row + rows[:EXAMPLES] + 1).tolist()
                words = _examples(violation, batch.take(start + rows[:EXAMPLES]), numbers, id_columns)
                examples = [(origin.file, *pair) for pair in zip(numbers, words, strict=True)]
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
            last = {line: at for at, line in enumerate(lines)}  # advice that fits several problems comes once
            raise InputRefused("\n".join(line for at, line in enumerate(lines) if line and last[line] == at))


def _examples(violation: Violation, rows: Batch, numbers: list[int], id_columns: Sequence[str]) -> list[str]:
    places = [f"row {number}" for number in numbers]
    if id_columns and violation.check != "id_present":
        places = [f"id {each[:60]}" for each in join_keys(map(rows.keys, id_columns)).to_pylist()]
    if not violation.shows_value:
        return places
    values = to_text(rows.column(violation.column)).to_pylist()
    return [f'"{str(value)[:40]}" at {place}' for value, place in zip(values, places, strict=True)]
