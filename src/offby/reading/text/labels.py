"""Columns of text that the settings give no type: ids, slices and the like.

One whose every cell is a number is read as numbers, so that `1.0` is `1`, `NA` is missing and fractions get bins. One
code among them, such as `007`, keeps all of it as it was typed.
"""

from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from offby.reading.text import numbers
from offby.reading.values import decoded, is_text, try_cast

# A leading zero or plus, more digits than an integer has, or an exponent that could as well be hexadecimal.
_CODE = r"^[-−]?0\d|^\+|^-?\d{19}|^\d+[eE]\d+$"
_FEW_VALUES = 1000
_EXACT = 2.0**53  # floats hold every whole number up to here


def compact(cells: pa.Array, repetitive: bool) -> pa.Array:
    """The cells in a form that is quick to read, and from which their text comes back unchanged."""
    if repetitive:
        encoded = cells.dictionary_encode()
        is_trim = numbers.trimmed(encoded.dictionary).equals(encoded.dictionary)
        return encoded if is_trim else numbers.trimmed(cells).dictionary_encode()
    if (integers := try_cast(cells, pa.int64())) is None:
        return numbers.trimmed(cells)
    return integers if integers.cast(pa.string()).equals(cells) else cells


def as_type(kind: pa.DataType, mark: str, cells: pa.Array) -> pa.Array:
    """`compact` cells in the type that was settled for their column."""
    if pa.types.is_dictionary(cells.type):
        return as_type(kind, mark, cells.dictionary).take(cells.indices)
    if not is_text(cells.type):
        return cells.cast(kind, safe=False)
    cells = numbers.present(cells)
    if kind == pa.bool_():
        return numbers.as_truths(cells)
    return _as_numbers(cells, mark).cast(kind, safe=False)


def _as_numbers(cells: pa.Array, mark: str) -> pa.Array:
    """Integers if they all are, and never by way of a float that could change one."""
    text = numbers.plain(cells, mark)
    if (integers := try_cast(pc.replace_substring_regex(text, r"\.0*$", ""), pa.int64())) is not None:
        return integers
    values = text.cast(pa.float64())
    whole = pc.and_(pc.equal(pc.floor(values), values), pc.less_equal(pc.abs(values), _EXACT))  # R's 1e+05
    return values if whole.false_count else values.cast(pa.int64())


@dataclass
class LabelKinds:
    """What the cells of one column are, in the blocks seen so far."""

    kinds: set[pa.DataType] = field(default_factory=set)
    fractions: dict[str, float] | None = field(default_factory=dict)  # by spelling, while they are few

    @classmethod
    def of(cls, cells: pa.Array, mark: str) -> "LabelKinds":
        if cells.null_count == len(cells):
            return cls()
        if not is_text(cells.type):
            return cls({cells.type})
        cells = cells.dictionary if pa.types.is_dictionary(cells.type) else decoded(cells)
        for some in (cells[:20], cells):  # most text shows itself at once
            values = numbers.present(some).drop_null()
            is_code = pc.or_(pc.invert(numbers.is_number(values, mark)), pc.match_substring_regex(values, _CODE))
            truths = numbers.as_truths(values)
            if is_code.true_count and truths is None:
                return cls({pa.string()})
        if not len(values) or truths is not None:
            return cls({pa.bool_()} if len(values) else set())
        read = _as_numbers(values, mark)
        if read.type == pa.int64():
            return cls({read.type})
        if len(values := values.unique()) > _FEW_VALUES:
            return cls({read.type}, None)
        pairs = zip(values.to_pylist(), _as_numbers(values, mark).to_pylist(), strict=True)
        return cls({read.type}, {text: number for text, number in pairs if number % 1})

    def merge(self, other: "LabelKinds") -> None:
        self.kinds |= other.kinds
        known = None if self.fractions is None or other.fractions is None else self.fractions | other.fractions
        self.fractions = known if known is not None and len(known) <= _FEW_VALUES else None

    def settled(self, is_id: bool) -> pa.DataType | None:
        """The column's type, or None if it stays as it is. An id never passes through a float."""
        if self.kinds in ({pa.int64()}, {pa.bool_()}):
            return next(iter(self.kinds))
        are_codes = self.fractions is not None and len(set(self.fractions.values())) < len(self.fractions)  # 1.1, 1.10
        are_numbers = self.kinds and self.kinds <= {pa.int64(), pa.float64()}
        return pa.float64() if are_numbers and not (are_codes or is_id) else None
