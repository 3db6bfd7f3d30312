"""A batch of rows, with each column available as numbers, keys or times."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offby.metrics.expression import Floats, Ints, Truths
from offby.reading.times import TimeFormat, Times, to_times
from offby.reading.values import OFFSET_TIME, Numbers, decoded, is_text, is_time, to_numbers, to_text

T = TypeVar("T")


@dataclass(frozen=True)
class Derived:
    """A column that is computed from others, batch by batch."""

    inputs: tuple[str, ...]
    compute: Callable[["Batch"], pa.Array]


@dataclass(frozen=True)
class Layout:
    """What holds for a column across all the files of a source."""

    types: Mapping[str, pa.DataType]  # the type that holds its values from every file
    time_formats: Mapping[str, TimeFormat] = field(default_factory=dict)
    derived: Mapping[str, Derived] = field(default_factory=dict)
    fallbacks: Mapping[str, str] = field(default_factory=dict)  # for a column of numbers, the one that fills its gaps

    def stored(self, columns: Iterable[str]) -> list[str]:
        """The columns to read in order to have these."""
        names = [name for c in columns for name in (self.derived[c].inputs if c in self.derived else [c])]
        behind = [self.fallbacks[name] for name in names if name in self.fallbacks]
        return list(dict.fromkeys([*names, *(self.stored(behind) if behind else ())]))


@dataclass(frozen=True)
class Origin:
    """Where a run of a batch's rows came from."""

    file: str
    first_row: int | None  # None for matched rows
    rows: int


class Batch:
    def __init__(self, data: pa.RecordBatch, layout: Layout, origins: tuple[Origin, ...] = ()) -> None:
        self.data, self.layout, self.origins = data, layout, origins
        self._known: dict[Hashable, Any] = {}

    def __len__(self) -> int:
        return self.data.num_rows

    def column(self, name: str) -> pa.Array:
        """The column as its file has it."""
        if name in self.layout.derived:
            return self.once(("column", name), lambda: self.layout.derived[name].compute(self))
        return self.data.column(name)

    def numbers(self, name: str) -> Floats:
        return self.read_numbers(name).values

    def read_numbers(self, name: str) -> Numbers:
        return self.once(("numbers", name), lambda: self._with_fallback(name))

    def gaps_in_file(self, name: str) -> Truths:
        """The rows that have no number of their own, whatever they fall back on. An unreadable cell is no gap."""
        values, unreadable = self._own_numbers(name)
        return np.isnan(values) if unreadable is None else np.isnan(values) & ~unreadable

    def times(self, name: str) -> Times:
        time_format = self.layout.time_formats.get(name, TimeFormat())
        return self.once(("times", name), lambda: to_times(self.column(name), time_format))

    def keys(self, name: str) -> pa.Array:
        """The column in the one type that all files share, so that equal values are equal across files."""
        return self.once(("keys", name), lambda: self._keys(name))

    def once(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Whatever is derived from the batch is derived once, however many summaries ask for it."""
        if key not in self._known:
            self._known[key] = compute()
        return self._known[key]

    def take(self, rows: Ints) -> "Batch":
        return Batch(self.data.take(rows), self.layout)

    def _own_numbers(self, name: str) -> Numbers:
        return self.once(("own numbers", name), lambda: to_numbers(self.column(name)))

    def _with_fallback(self, name: str) -> Numbers:
        own = self._own_numbers(name)
        if name not in self.layout.fallbacks:
            return own
        filled = np.where(self.gaps_in_file(name), self.numbers(self.layout.fallbacks[name]), own.values)
        return Numbers(filled, own.unreadable)

    def _keys(self, name: str) -> pa.Array:
        array, kind = decoded(self.column(name)), self.layout.types[name]
        if is_text(kind):
            return to_text(array)
        if kind == OFFSET_TIME:
            return self.times(name).instants
        if is_time(kind) and array.type != kind and getattr(kind, "unit", None) != "ns":
            return self.times(name).as_type(kind)
        if getattr(array.type, "tz", None) and not getattr(kind, "tz", None):
            array = pc.local_timestamp(array)
        array = array.cast(kind, safe=False)
        return pa.array(np.asarray(array), from_pandas=True) if pa.types.is_floating(kind) else array


def join_keys(columns: Iterable[pa.Array]) -> pa.Array:
    """A single or composite id as text."""
    return pc.binary_join_element_wise(*map(to_text, columns), ", ", null_handling="replace")
