"""One parquet file or one frame, opened, and the fragments that it can be read in."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from offby.errors import ConfigError, InputRefused
from offby.reading.listing import partitions_of
from offby.reading.values import is_time
from offby.storage import Location, reading

BATCH_ROWS = 262_144
_FRAGMENT_ROWS = 1_000_000
_ADVICE = "It is damaged, unfinished or not a parquet file."


class Fragment(Protocol):
    """Consecutive rows of a file. It can be pickled, and read by any thread or worker."""

    @property
    def first_row(self) -> int: ...
    @property
    def rows(self) -> int: ...
    def read(self, columns: Sequence[str], repetitive: Sequence[str], rows: int) -> Iterator[pa.RecordBatch]:
        """Batches of about `rows` rows. The `repetitive` columns are best left dictionary-encoded."""


class File(Protocol):
    """What an input format provides."""

    @property
    def label(self) -> str: ...
    @property
    def names(self) -> list[str]: ...
    def type_of(self, column: str) -> pa.DataType: ...
    def time_columns(self) -> list[str]: ...
    def fragments(self, columns: Sequence[str]) -> list[Fragment]: ...


def find_column(file: File, wanted: str) -> str | None:
    """The file's own spelling of a column name, which may differ in letter case or surrounding spaces."""
    found = [name for name in file.names if name == wanted]
    found = found or [name for name in file.names if name.strip().casefold() == wanted.strip().casefold()]
    if len(found) > 1:
        raise InputRefused(f'Refused {file.label}: {len(found)} columns are named "{wanted}". Rename all but one.')
    return found[0] if found else None


class ParquetFile:
    def __init__(self, place: Location, origin: Location | None = None) -> None:
        """`origin` is the user's file, where `place` is a converted copy of it."""
        self.place, self.label = place, str(origin or place)
        with reading(self.label, _ADVICE), _open(place) as opened:
            self.metadata, self.schema = opened.metadata, opened.schema_arrow
        stored = self.schema.names
        partitions = partitions_of((origin or place).path)
        self.constants = {key: value for key, value in partitions.items() if key not in stored}
        # pandas stores an evenly spaced index as a formula, not as a column.
        indexes = json.loads((self.schema.metadata or {}).get(b"pandas", "{}")).get("index_columns", [])
        self.ranges = {
            each["name"]: (each["start"], each["step"])
            for each in indexes
            if isinstance(each, dict) and isinstance(each["name"], str) and each["name"] not in stored
            if len(range(each["start"], each["stop"], each["step"])) == self.metadata.num_rows
        }
        self.names = [*stored, *self.constants, *self.ranges]

    def type_of(self, column: str) -> pa.DataType:
        if column in self.constants:
            return pa.string()
        return pa.int64() if column in self.ranges else self.schema.field(column).type

    def time_columns(self) -> list[str]:
        return [each.name for each in self.schema if is_time(each.type)]

    def fragments(self, columns: Sequence[str]) -> list[Fragment]:
        fragments: list[Fragment] = []
        groups, first_row, rows = list[int](), 0, 0
        for group in range(self.metadata.num_row_groups):
            groups.append(group)
            rows += self.metadata.row_group(group).num_rows
            if rows >= _FRAGMENT_ROWS or (rows and group == self.metadata.num_row_groups - 1):
                fragments.append(_RowGroups(self, groups, first_row, rows))
                groups, first_row, rows = [], first_row + rows, 0
        return fragments


def _open(place: Location, **options: Any) -> pq.ParquetFile:
    return pq.ParquetFile(
        place.path,
        filesystem=place.fs,
        coerce_int96_timestamp_unit="us",  # nanoseconds would wrap the year 9999
        page_checksum_verification=True,
        # Locally, page by page, so that memory does not follow the size of a row group. Remotely, in few requests.
        buffer_size=1 << 20 if place.local else 8 << 20,
        pre_buffer=False,
        **options,
    )


@dataclass(frozen=True)
class _RowGroups:
    file: ParquetFile
    groups: list[int]
    first_row: int
    rows: int

    def read(self, columns: Sequence[str], repetitive: Sequence[str], rows: int) -> Iterator[pa.RecordBatch]:
        file, at = self.file, self.first_row
        stored = [name for name in columns if name not in file.constants and name not in file.ranges]
        encoded = [name for name in repetitive if name in stored]
        if self.rows > rows and self._has_large_dictionary(encoded):
            rows *= 4  # each batch comes with a new copy of the dictionary
        with (
            reading(file.label, _ADVICE),
            _open(file.place, metadata=file.metadata, read_dictionary=encoded) as opened,
        ):
            for batch in opened.iter_batches(rows, self.groups, stored, use_threads=False):
                yield pa.record_batch([self._column(batch, name, at) for name in columns], list(columns))
                at += batch.num_rows
        if at != self.first_row + self.rows:
            raise InputRefused(f"Refused {file.label}: it holds fewer rows than its footer says. {_ADVICE}")

    def _has_large_dictionary(self, columns: Sequence[str]) -> bool:
        group = self.file.metadata.row_group(self.groups[0])
        chunks = (chunk for chunk in map(group.column, range(group.num_columns)) if chunk.path_in_schema in columns)
        return any(c.has_dictionary_page and c.data_page_offset - c.dictionary_page_offset > 100_000 for c in chunks)

    def _column(self, batch: pa.RecordBatch, name: str, at: int) -> pa.Array:
        if name in self.file.ranges:
            start, step = self.file.ranges[name]
            return pa.array(start + step * np.arange(at, at + batch.num_rows))
        if name not in self.file.constants:
            return batch.column(name)
        if (value := self.file.constants[name]) is None:
            return pa.nulls(batch.num_rows, pa.dictionary(pa.int32(), pa.string()))
        return pa.DictionaryArray.from_arrays(np.zeros(batch.num_rows, np.int32), [value], safe=False)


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
            levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
            return [(str(n), c) for n, c in [*frame.items(), *((n, frame.index.get_level_values(n)) for n in levels)]]
        try:
            table = pa.table(
                frame.collect() if hasattr(frame, "collect_schema") and hasattr(frame, "collect") else frame
            )
        except (TypeError, ValueError) as error:
            kind = type(frame).__name__
            raise ConfigError(f"Cannot read a {kind} as a pandas, Arrow or Polars frame: {error}") from None
        return list(zip(table.column_names, table.columns, strict=True))

    @cached_property
    def names(self) -> list[str]:
        return [name for name, _ in self._columns]

    def type_of(self, column: str) -> pa.DataType:
        return self._column(column).type

    def time_columns(self) -> list[str]:
        return [
            name
            for name, c in self._columns
            if (is_time(c.type) if isinstance(c, pa.ChunkedArray) else c.dtype.kind == "M")
        ]

    def fragments(self, columns: Sequence[str]) -> list[Fragment]:
        table = pa.table({name: self._column(name) for name in columns})
        return [_Slice(table.slice(at, BATCH_ROWS), at) for at in range(0, len(table), BATCH_ROWS)]

    def _column(self, name: str) -> Any:
        if name not in self._converted:
            self._converted[name] = _as_arrow(self._columns[self.names.index(name)][1])
        return self._converted[name]


def _as_arrow(column: Any) -> Any:
    if isinstance(column, pa.ChunkedArray):
        kind = column.type
        if pa.types.is_dictionary(kind) and pa.types.is_string_view(kind.value_type):
            return column.cast(pa.dictionary(pa.int32(), pa.string(), kind.ordered))
        return column.cast(pa.large_string()) if pa.types.is_string_view(kind) else column  # views cannot be filtered
    if isinstance(column.dtype, pd.CategoricalDtype) and isinstance(column.dtype.categories, pd.IntervalIndex):
        return pa.array(pd.Categorical(column).rename_categories(str))
    if isinstance(column.dtype, pd.PeriodDtype):
        return pa.array(pd.PeriodIndex(column).to_timestamp())
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # Python objects of mixed kinds
        return pa.array(column.astype(object).map(str, na_action="ignore"), pa.string(), from_pandas=True)


@dataclass(frozen=True)
class _Slice:
    table: pa.Table
    first_row: int

    @property
    def rows(self) -> int:
        return self.table.num_rows

    def read(self, columns: Sequence[str], repetitive: Sequence[str], rows: int) -> Iterator[pa.RecordBatch]:
        yield from self.table.select(columns).to_batches(rows)


def renamed(batch: pa.RecordBatch, names: Mapping[str, str]) -> pa.RecordBatch:
    """The batch under the names that the settings use, given as {that name: the file's}."""
    return pa.record_batch([batch.column(own) for own in names.values()], list(names))
