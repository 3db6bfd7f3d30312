"""Quotes that a lenient CSV parser would let swallow the rows after them.

Lines with ordinary quoting pass untouched. For each of the others, Python's strict reader finds the record that starts
there, which is then written anew in the ordinary way.
"""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offby.reading.values import MISSING_MARKERS, truths

_NUMBER = re.compile(r"\s*[-+]?[\d.,]*\d([eE][-+]?\d+)?\s*")


class OpenQuote(Exception):
    """A quote that does not close, or closes only after other rows."""

    def __init__(self, line: int) -> None:
        self.line = line  # counted from 0


@dataclass(frozen=True)
class Mended:
    text: bytes
    lines: int  # how many of the lines it stands for; the others begin a record that is not over yet


@dataclass(frozen=True)
class _Record:
    cells: list[str]
    lines: int


class _Unfinished(Exception):
    """The lines ended inside a quoted cell."""


@dataclass(frozen=True)
class Quoting:
    delimiter: str
    width: int

    def odd_lines(self, lines: Sequence[bytes]) -> list[int]:
        """Those that are not whole cells, each bare or in quotes, or that have Spark's backslash before a quote."""
        separator = f"\\x{ord(self.delimiter):02x}"
        cell = rf'("([^"]|"")*"| *([^" {separator}][^{separator}]*)?)'
        array = pa.array(lines, pa.large_binary())
        ordinary = pc.match_substring_regex(array, rf"\A{cell}({separator}{cell})*[\r\n]*\z")
        return np.flatnonzero(~truths(pc.and_not(ordinary, pc.match_substring(array, '\\"')))).tolist()

    def mend(self, lines: Sequence[bytes], more_follow: bool) -> Mended:
        pieces, done = list[bytes](), 0
        for number in self.odd_lines(lines):
            if number < done:
                continue
            pieces += lines[done:number]
            try:
                record = self._record(lines, number)
            except _Unfinished:
                if not more_follow:
                    raise OpenQuote(number) from None
                return Mended(b"".join(pieces), number)
            pieces.append(self._written(record.cells))
            done = number + record.lines
        return Mended(b"".join([*pieces, *lines[done:]]), len(lines))

    def _record(self, lines: Sequence[bytes], start: int) -> _Record:
        """The reading that has the header's width and takes the fewest lines."""

        def text() -> Iterator[str]:
            return (lines[number].decode(errors="surrogateescape") for number in range(start, len(lines)))

        first, readings, unfinished = next(text()), list[_Record | None](), False
        for version in (text(), map(_with_doubled_quotes, text())):
            try:
                readings.append(self._read(version, strict=True))
            except _Unfinished:
                unfinished = True
            if (record := readings[-1] if readings else None) and (len(record.cells), record.lines) == (self.width, 1):
                return record
        try:
            alone = self._read([first], strict=False)  # such as "3" wide, which loses no row
        except _Unfinished:
            alone = None
        fitting = [reading for reading in (*readings, alone) if reading and len(reading.cells) == self.width]
        if record := min(fitting, key=lambda reading: reading.lines, default=None):
            if not self._swallows_rows(record, text()):
                return record
        elif unfinished:
            raise _Unfinished
        elif alone:
            return alone  # to be refused for its width
        raise OpenQuote(start)

    def _read(self, lines: Iterable[str], strict: bool) -> _Record | None:
        def source() -> Iterator[str]:
            yield from lines
            raise _Unfinished

        reader = csv.reader(source(), delimiter=self.delimiter, skipinitialspace=True, strict=strict)
        try:
            return _Record(next(reader), reader.line_num)
        except csv.Error:
            return None

    def _swallows_rows(self, record: _Record, lines: Iterator[str]) -> bool:
        """Whether two of its lines could be rows of their own, with enough cells and as many numbers as it has."""
        numbers = _count_numbers(record.cells)

        def is_row(line: str) -> bool:
            cells = line.split(self.delimiter)
            found = _count_numbers(cells)
            return len(cells) >= self.width and found > 0 and found + sum(map(_is_missing, cells)) >= numbers

        return sum(is_row(next(lines)) for _ in range(record.lines)) > 1

    def _written(self, cells: list[str]) -> bytes:
        text = io.StringIO()
        csv.writer(text, delimiter=self.delimiter).writerow(cells)
        return text.getvalue().encode(errors="surrogateescape")


def _count_numbers(cells: list[str]) -> int:
    return sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)


def _is_missing(cell: str) -> bool:
    return cell.strip().lower() in MISSING_MARKERS


def _with_doubled_quotes(line: str) -> str:
    return re.sub(r'\\[\\"]', lambda escape: '""' if escape[0] == '\\"' else escape[0], line)
