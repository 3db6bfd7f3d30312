"""What CSV files and worksheets share: a header somewhere near the top, and below it cells of text."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import pairwise
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offby.errors import InputRefused
from offby.reading.files import unstored
from offby.reading.text import numbers
from offby.reading.times import iso_times
from offby.reading.values import is_time, truths

HEAD_ROWS = 60  # the header is among these
LAST_ROWS = 5  # a total is among these, above any footnotes
_SAMPLE = 1000
_TOTAL = "(?i)(grand )?totals?|sum|subtotal|average|summe|gesamt|totaal"


class EmptyFile(InputRefused):
    """A file without even a header, as Spark writes for a partition without rows."""


@dataclass(frozen=True, order=True)
class Rating:
    """How much a row looks like the header."""

    wanted_names: int
    names: int

    @classmethod
    def of(cls, cells: Sequence[str], wanted: Collection[str]) -> "Rating":
        """`wanted` are the names, in lower case, that the settings or the conventions use."""
        named = sum(bool(re.search(r"[^\W\d]", cell)) for cell in cells)
        return cls(len({cell.casefold() for cell in cells} & set(wanted)), named)


class Candidate(Protocol):
    """A row near the top."""

    @property
    def rating(self) -> Rating: ...
    @property
    def cells(self) -> list[str]: ...
    @property
    def end(self) -> int:
        """Its last line, counted from 1."""


def refuse_a_table_above(label: str, header: Candidate, rows: Iterable[Candidate]) -> None:
    """What lies above the header is skipped as titles, which must not happen to a header with rows of its own."""
    above = [row for row in rows if row.end < header.end]
    for earlier, below in pairwise(above):
        if earlier.rating.wanted_names > 1 and sum(map(bool, below.cells)) - below.rating.names > 1:
            raise InputRefused(
                f"Refused {label}: it has a header in line {earlier.end} and another in line {header.end}. "
                "Save each table in a file of its own, or give all rows the same columns."
            )


class TextTable(ABC):
    """Its columns have no types of their own. `parsing.py` gives them those that the settings call for."""

    def __init__(self, label: str, header: Sequence[str], constants: Mapping[str, pa.Scalar]) -> None:
        self.label, self.width = label, len(header)
        self.positions = {name: position for position, name in enumerate(header) if name}
        if repeated := [name for position, name in enumerate(header) if name and self.positions[name] != position]:
            raise InputRefused(f'Refused {label}: its header names "{repeated[0]}" more than once. Rename all but one.')
        self.constants = unstored(constants, list(self.positions))
        self.names = [*self.positions, *self.constants]

    @abstractmethod
    def cells(self, columns: Sequence[str], mark: str, threads: int = 1) -> Iterator[pa.RecordBatch]:
        """The columns as text, in order and without blank rows. A cell that is stored as a number gets the `mark`."""

    @abstractmethod
    def decimal_mark(self, columns: Sequence[str]) -> str | None:
        """That of these columns of numbers, or None if no cell has one."""

    @abstractmethod
    def _first_cells(self) -> pa.RecordBatch: ...

    @cached_property
    def sample(self) -> pa.RecordBatch:
        """The first `cells` of all columns."""
        return self._first_cells()

    def type_of(self, column: str) -> pa.DataType:
        """What most of the first values are. It serves to guess roles, and never to read a value."""
        if column in self.constants:
            return self.constants[column].type
        values = numbers.present(self.sample[column]).drop_null()[:_SAMPLE]
        later = (numbers.present(batch[column]).drop_null() for batch in self.cells([column], "."))
        values = values if len(values) else next(filter(len, later), values)[:_SAMPLE]
        if not len(values):
            return pa.null()
        readable = values.filter(pc.or_(numbers.is_number(values, "."), numbers.is_number(values, ",")))
        if 2 * len(readable) <= len(values) or pc.match_substring_regex(readable, r"^0\d").true_count:
            return pa.timestamp("us") if iso_times(values) else pa.string()
        return pa.float64() if pc.match_substring_regex(readable, "[.,eE]").true_count else pa.int64()

    def index_columns(self) -> list[str]:
        return []

    def time_columns(self) -> list[str]:
        filled = (name for name in self.positions if self.sample[name].null_count < len(self.sample))
        return [name for name in filled if is_time(self.type_of(name))]

    def _settled_mark(self, evidence: numbers.MarkEvidence) -> str | None:
        open_cells = list((evidence.examples or evidence.doubtful).values())
        if evidence.mark or not open_cells:
            return evidence.mark
        raise InputRefused(
            f"Refused {self.label}: {' and '.join(open_cells)} leave{'s' * (len(open_cells) == 1)} it open whether the "
            'decimal mark is a point or a comma. Set `csv: {decimal: "."}` or `csv: {decimal: ","}` (--decimal).'
        )

    def _refuse_a_total(self, last_rows: str, batches: Iterable[pa.RecordBatch]) -> None:
        """`batches` of all columns are read only if the text of the last rows gives cause."""
        if not re.search(_TOTAL, last_rows):
            return
        totals, last = dict.fromkeys(self.positions, 0), dict[str, str | None]()
        for batch in filter(len, batches):
            columns = {name: numbers.trimmed(batch[name]) for name in self.positions}
            filled = sum(truths(cells.is_valid()).astype(int) for cells in columns.values())
            no_footnotes = np.flatnonzero(np.greater(filled, 1))
            for name, cells in columns.items():
                is_total = pc.match_substring_regex(cells, f"^({_TOTAL}):?$")
                totals[name] += is_total.true_count
                for row in no_footnotes[-1:]:
                    last[name] = cells[row].as_py() if is_total[row].as_py() else None
        for name, word in last.items():
            if word and totals[name] == 1:
                raise InputRefused(
                    f'Refused {self.label}: its last row says "{word}" in "{name}", so it looks like a '
                    "summary of the others. Remove it or, if it is a row to score, move it up."
                )


def blank_rows(batch: pa.RecordBatch) -> pa.Array | None:
    """Where all the cells are empty or spaces, or None if that is nowhere."""
    blanks = []
    for cells in batch.columns:
        blanks.append(pc.utf8_is_space(cells).fill_null(True))
        if not blanks[-1].true_count:
            return None
    blank = reduce(pc.and_, blanks)
    return blank if blank.true_count else None
