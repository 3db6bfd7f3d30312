"""Arrow columns of any type as the two things that offby needs: numbers, and keys that never pass through a float."""

from collections.abc import Iterable
from datetime import datetime, timedelta, timezone
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from offby.compiled.scans import codes_in_use
from offby.metrics.expression import Floats, Ints, Truths

MISSING_MARKERS = ["", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "\\n"]
# Times that each have their own offset from UTC, as text may. Ids compare the instant; days are cut with the offset.
OFFSET_TIME = pa.struct([("instant", pa.timestamp("us", "UTC")), ("offset", pa.duration("us"))])
_GLANCE = 200
_NUMBER = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"


def value_type(kind: pa.DataType) -> pa.DataType:
    """The type of the values, however they are encoded or wrapped."""
    if isinstance(kind, pa.BaseExtensionType):
        return value_type(kind.storage_type)
    return value_type(kind.value_type) if types.is_dictionary(kind) or types.is_run_end_encoded(kind) else kind


def is_text(kind: pa.DataType) -> bool:
    return str(value_type(kind)).removeprefix("large_").removesuffix("_view") in ("string", "binary")


def is_fractional(kind: pa.DataType) -> bool:
    return types.is_floating(value_type(kind)) or types.is_decimal(value_type(kind))


def is_number(kind: pa.DataType) -> bool:
    return is_fractional(kind) or types.is_integer(value_type(kind))


def is_time(kind: pa.DataType) -> bool:
    return types.is_timestamp(value_type(kind)) or types.is_date(value_type(kind)) or kind == OFFSET_TIME


def is_list(kind: pa.DataType) -> bool:
    return types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)


def may_hold_numbers(kind: pa.DataType) -> bool:
    if is_list(kind):
        return may_hold_numbers(kind.value_type)
    return is_number(kind) or is_text(kind) or types.is_boolean(kind) or types.is_null(kind)


def decoded(array: pa.Array) -> pa.Array:
    if isinstance(array, pa.ExtensionArray):
        return array.storage
    if types.is_run_end_encoded(array.type):
        return pc.run_end_decode(array)
    if types.is_dictionary(array.type):
        values = array.dictionary
        return (values.cast(pa.string()) if types.is_string_view(values.type) else values).take(array.indices)
    return array


class Numbers(NamedTuple):
    values: Floats  # NaN where one is missing
    unreadable: Truths | None  # the rows, if any, that hold something else


def to_numbers(array: pa.Array) -> Numbers:
    array, unreadable = decoded(array), None
    if is_list(array.type):
        lengths = pc.list_value_length(array).fill_null(0).to_numpy()
        values, wrong = np.full(len(array), np.nan), lengths > 1
        values[lengths == 1], inner = to_numbers(array.filter(lengths == 1).flatten())
        wrong[lengths == 1] = False if inner is None else inner
        return Numbers(values, wrong if wrong.any() else None)
    if is_text(array.type):
        array, unreadable = _parsed(to_text(array))
    elif types.is_decimal(array.type):
        array = array.cast(pa.string())  # the direct cast is not always the nearest float
    return Numbers(array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False), unreadable)


def try_cast(text: pa.Array, kind: pa.DataType) -> pa.Array | None:
    """None unless every value is of that type. Arrow words an error for each that is not, so a few are tried first."""
    try:
        text[:_GLANCE].cast(kind)
        return text.cast(kind)
    except pa.ArrowInvalid:
        return None


def _parsed(text: pa.Array) -> tuple[pa.Array, Truths | None]:
    if (numbers := try_cast(text, pa.float64())) is not None:
        return numbers, None
    text = pc.utf8_lower(pc.utf8_trim_whitespace(text.fill_null("")))
    valid = pc.match_substring_regex(text, _NUMBER)
    wrong = ~truths(pc.or_(valid, is_missing_marker(text)))
    return pc.if_else(valid, text, None), wrong if wrong.any() else None


def is_missing_marker(text: pa.Array) -> pa.Array:
    """Where a text is one of the ways to write that a number or a time is missing."""
    return pc.is_in(pc.ascii_lower(text), pa.array(MISSING_MARKERS))


def truths(array: pa.Array) -> Truths:
    return array.fill_null(False).to_numpy(zero_copy_only=False)


def to_text(array: pa.Array) -> pa.Array:
    """One spelling per value, whatever type a file gave it: 7 and 7.0 are both `7`, and NaN is null."""
    array = decoded(array)
    kind = array.type
    if kind == OFFSET_TIME:
        return _with_offsets(*array.flatten())
    if types.is_floating(kind):
        wide = array.cast(pa.float64())
        whole = pc.and_(pc.equal(pc.floor(wide), wide), pc.less(pc.abs(wide), 2.0**63))
        integers = pc.if_else(whole, wide, None).cast(pa.int64(), safe=False).cast(pa.string())
        return pc.if_else(pc.is_nan(wide), None, pc.coalesce(integers, array.cast(pa.string())))
    if types.is_decimal(kind) or types.is_timestamp(kind) or types.is_time(kind):
        return pc.replace_substring_regex(array.cast(pa.string()), r"(?:(\.\d*[1-9])|\.)0*([-+Z]\d*)?$", r"\1\2")
    if types.is_duration(kind):
        spans = array.cast(pa.duration("us"), safe=False).to_pylist()
        return pa.array([span if span is None else str(span).removesuffix(", 0:00:00") for span in spans], pa.string())
    try:
        return array.cast(pa.string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):  # raw bytes such as a UUID, or nested values
        cells = array.to_pylist()
        return pa.array([c if c is None else c.hex() if isinstance(c, bytes) else str(c) for c in cells], pa.string())


def _with_offsets(instants: pa.Array, offsets: pa.Array) -> pa.Array:
    def spelled(offset: timedelta | None) -> str:
        return "" if offset is None else datetime.min.replace(tzinfo=timezone(offset)).isoformat()[-len("+00:00") :]

    codes, distinct = encode(offsets)
    clock = to_text(pc.add(instants.cast(pa.timestamp("us")), offsets.fill_null(0)))
    return pc.binary_join_element_wise(clock, pa.array(map(spelled, distinct.to_pylist()), pa.string()).take(codes), "")


def common_type(kinds: Iterable[pa.DataType]) -> pa.DataType:
    """The type that holds the values of all these types without loss."""
    found = {value_type(kind) for kind in kinds} - {pa.null()}
    if found == {pa.bool_()}:
        return pa.bool_()
    if found and all(map(types.is_integer, found)) and (pa.uint64() not in found or len(found) == 1):
        return pa.uint64() if pa.uint64() in found else pa.int64()
    if len(found) == 1 and types.is_floating(only := next(iter(found))):
        return pa.float64() if types.is_float16(only) else only
    if found and all(map(types.is_date, found)):
        return pa.date32()
    if any(map(is_time, found)) and all(is_time(kind) or is_text(kind) for kind in found):
        if OFFSET_TIME in found:
            return OFFSET_TIME
        zones = {getattr(kind, "tz", None) for kind in found}
        unit = "ns" if all(getattr(kind, "unit", None) == "ns" for kind in found) else "us"
        return pa.timestamp(unit, None if None in zones else min(map(str, zones)))
    return pa.string()


class Encoded(NamedTuple):
    codes: Ints  # per row
    values: pa.Array  # per code


def encode(array: pa.Array) -> Encoded:
    """A code per row, and the values that the codes stand for, null among them."""
    if not types.is_dictionary(array.type):
        array = to_text(array) if array.type == OFFSET_TIME else decoded(array)
        array = (array.cast(pa.float32()) if types.is_float16(array.type) else array).dictionary_encode()
    codes, values = array.indices.cast(pa.int32()), array.dictionary
    if codes.null_count:
        codes, values = codes.fill_null(len(values)), pa.concat_arrays([values, pa.nulls(1, values.type)])
    return Encoded(codes.to_numpy(), values)


def used(codes: Ints, values: pa.Array) -> pa.Array:
    """The values that some code stands for."""
    return values.filter(codes_in_use(codes, len(values)))


class Vocabulary:
    """Gives each label a number that stays the same from batch to batch."""

    def __init__(self) -> None:
        self.labels: pa.Array = pa.array([], pa.string())
        self._last: tuple[pa.Array, Ints] | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def numbers(self, labels: pa.Array) -> Ints:
        if self._last is None or not labels.equals(self._last[0]):
            found = pc.index_in(labels, self.labels)
            if found.null_count:
                self.labels = pa.concat_arrays([self.labels, labels.filter(found.is_null()).unique()])
                found = pc.index_in(labels, self.labels)
            self._last = labels, np.array(found)
        return self._last[1]
