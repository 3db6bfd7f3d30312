"""Numbers as people write them: with a decimal point or comma, and with thousands set off."""

from collections import Counter
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from offby.reading.values import is_missing_marker, try_cast

_SPACES = r" '’\x{a0}\x{202f}"
_THOUSANDS = {".": f"[,{_SPACES}]", ",": f"[.{_SPACES}]"}  # by decimal mark
_NUMBER = {
    mark: rf"^[-+−]?((\d+|[1-9]\d{{0,2}}({thousands}\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?$"
    for mark, thousands in _THOUSANDS.items()
}
_TRUTHS = pa.array(["false", "true"])
_MAJORITY = 0.8  # of the cells that allow only one mark; the rest are then the ones at fault


def trimmed(cells: pa.Array) -> pa.Array:
    """Without surrounding spaces, and null where nothing is left."""
    cells = pc.utf8_trim_whitespace(cells)
    blank = pc.equal(pc.binary_length(cells), 0)
    return pc.if_else(blank, None, cells) if blank.true_count else cells


def present(cells: pa.Array) -> pa.Array:
    """The trimmed cells, with null also for markers such as `NA`."""
    cells = trimmed(cells)
    return pc.if_else(is_missing_marker(cells), None, cells)


def is_number(cells: pa.Array, mark: str) -> pa.Array:
    return pc.match_substring_regex(cells, _NUMBER[mark])


def as_truths(cells: pa.Array) -> pa.Array | None:
    """Booleans, if every cell that is `present` says true or false."""
    truths = pc.index_in(pc.ascii_lower(cells), _TRUTHS)
    return truths.cast(pa.bool_()) if truths.null_count == cells.null_count else None


def plain(cells: pa.Array, mark: str) -> pa.Array:
    """Cells that are numbers under this decimal mark, as a program would write them."""
    cells = pc.replace_substring_regex(cells, _THOUSANDS[mark], "")
    return pc.replace_substring(pc.replace_substring(cells, ",", "."), "−", "-")


@dataclass(frozen=True)
class Parsed:
    values: pa.Array
    unreadable: pa.Array | None = None


def parse_numbers(cells: pa.Array, mark: str) -> Parsed:
    if (values := _as_program_writes(cells, mark)) is not None:
        return Parsed(values)
    cells = present(cells)
    if (values := _as_program_writes(cells, mark)) is not None:
        return Parsed(values)
    if (truths := as_truths(cells)) is not None:
        return Parsed(truths.cast(pa.float64()))
    readable = pc.or_(is_number(cells, mark), pc.match_substring_regex(cells, r"(?i)^[-+]?inf(inity)?$"))
    return Parsed(plain(pc.if_else(readable, cells, None), mark).cast(pa.float64()), pc.invert(readable))


def _as_program_writes(cells: pa.Array, mark: str) -> pa.Array | None:
    """The quick way, if no cell has more than digits, a sign and the mark."""
    if mark == ".":
        return try_cast(cells, pa.float64())
    has_points = pc.match_substring(cells, ".").true_count
    return None if has_points else try_cast(pc.replace_substring(cells, ",", "."), pa.float64())


@dataclass
class MarkEvidence:
    """What some cells say about the decimal mark."""

    certain: Counter[str] = field(default_factory=Counter)  # by mark, the cells that are numbers under it alone
    examples: dict[str, str] = field(default_factory=dict)  # of those, by mark
    doubtful: dict[str, str] = field(default_factory=dict)  # a cell such as 1.234, by the sign in it

    def add(self, column: str, cells: pa.Array) -> None:
        cells = trimmed(cells.filter(pc.or_(pc.match_substring(cells, "."), pc.match_substring(cells, ",")))[:5000])
        fits = {mark: is_number(cells, mark) for mark in ".,"}
        for mark, other in (".,", ",."):
            if len(only := cells.filter(pc.and_not(fits[mark], fits[other]))):
                self.certain[mark] += len(only)
                self.examples.setdefault(mark, f'"{only[0]}" in "{column}"')
            if len(either := cells.filter(pc.and_(pc.and_(*fits.values()), pc.match_substring(cells, mark)))):
                self.doubtful.setdefault(mark, f'"{either[0]}" in "{column}"')

    @property
    def mark(self) -> str | None:
        return next((mark for mark, cells in self.certain.items() if cells >= _MAJORITY * self.certain.total()), None)
