"""A frame in memory, read as a file is."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pandas as pd
import pyarrow as pa

from offby.errors import ConfigError
from offby.reading import files
from offby.reading.files import Fragment
from offby.reading.values import is_time


@dataclass
class FrameFile:
    """A pandas frame, or anything that exports an Arrow stream, such as a Polars frame."""

    frame: Any
    label: str = "the frame"
    _converted: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def _columns(self) -> list[tuple[str, Any]]:
        frame = self.frame
        if isinstance(frame, pd.DataFrame):
            levels = ((name, frame.index.get_level_values(level)) for name, level in self._index_levels.items())
            return [(str(name), column) for name, column in [*frame.items(), *levels]]
        if isinstance(frame, pa.Table):  # older pyarrow crashes on exporting some string views, even to itself
            return list(zip(frame.column_names, frame.columns, strict=True))
        try:
            table = pa.table(
                frame.collect() if hasattr(frame, "collect_schema") and hasattr(frame, "collect") else frame
            )
        except (TypeError, ValueError) as error:
            kind = type(frame).__name__
            raise ConfigError(f"Cannot read a {kind} as a pandas, Arrow or Polars frame: {error}") from None
        return list(zip(table.column_names, table.columns, strict=True))

    @cached_property
    def _index_levels(self) -> dict[str, int]:
        """By name, unless the index only counts the rows."""
        index = self.frame.index if isinstance(self.frame, pd.DataFrame) else None
        if index is None or (index.name is None and index.equals(pd.RangeIndex(len(index)))):
            return {}
        names = (files.index_name(name, level) for level, name in enumerate(index.names))
        return {name: level for level, name in enumerate(names) if name not in self.frame.columns}

    def index_columns(self) -> list[str]:
        return list(self._index_levels)

    @cached_property
    def names(self) -> list[str]:
        return [name for name, _ in self._columns]

    def type_of(self, column: str) -> pa.DataType:
        return self._column(column).type

    def time_columns(self) -> list[str]:
        return [name for name, c in self._columns if _holds_times(c) and not name.startswith("__index_level_")]

    def fragments(self, columns: Sequence[str]) -> list[Fragment]:
        table = pa.table({name: self._column(name) for name in columns})
        return [_Slice(table.slice(start, files.BATCH_ROWS), start) for start in range(0, len(table), files.BATCH_ROWS)]

    def _column(self, name: str) -> Any:
        if name not in self._converted:
            self._converted[name] = as_arrow(self._columns[self.names.index(name)][1])
        return self._converted[name]


def _holds_times(column: Any) -> bool:
    if isinstance(column, pa.ChunkedArray):
        return is_time(ordinary_type(column.type))
    return column.dtype.kind == "M" or isinstance(column.dtype, pd.PeriodDtype)


def as_arrow(column: Any) -> Any:
    """An Arrow or pandas column as an Arrow one of an `ordinary_type`."""
    if isinstance(column, pa.Array | pa.ChunkedArray):
        if _is_of_pandas(column.type):
            return as_arrow(column.to_pandas())
        kind = ordinary_type(column.type)
        return column if kind == column.type else column.cast(kind)
    if isinstance(column.dtype, pd.IntervalDtype):
        column = pd.Series(pd.Categorical(column, ordered=True))
    if isinstance(column.dtype, pd.CategoricalDtype) and isinstance(column.dtype.categories, pd.IntervalIndex):
        return pa.array(pd.Categorical(column).rename_categories(str))
    if isinstance(getattr(column.dtype, "categories", column).dtype, pd.PeriodDtype):
        return pa.array(pd.PeriodIndex(column).to_timestamp().as_unit("us"))
    try:
        return as_arrow(pa.array(column, from_pandas=True))
    except (pa.ArrowException, OverflowError):  # Python objects of mixed kinds
        return pa.array(column.astype(object).map(str, na_action="ignore"), pa.string(), from_pandas=True)


def ordinary_type(kind: pa.DataType) -> pa.DataType:
    """A type that Arrow can filter and compare: text for a view of it, and for a pandas period its start."""
    if _is_of_pandas(kind):
        return as_arrow(pa.nulls(0, kind)).type
    if pa.types.is_dictionary(kind) and ordinary_type(kind.value_type) != kind.value_type:
        return pa.dictionary(pa.int32(), ordinary_type(kind.value_type), kind.ordered)
    if pa.types.is_string_view(kind):
        return pa.large_string()
    return pa.large_binary() if pa.types.is_binary_view(kind) else kind


def _is_of_pandas(kind: pa.DataType) -> bool:
    return getattr(kind, "extension_name", None) in ("pandas.period", "pandas.interval")


@dataclass(frozen=True)
class _Slice:
    table: pa.Table
    first_row: int

    @property
    def rows(self) -> int:
        return self.table.num_rows

    def read(self, columns: Sequence[str], repetitive: Sequence[str], rows: int) -> Iterator[pa.RecordBatch]:
        yield from self.table.select(columns).to_batches(rows)
