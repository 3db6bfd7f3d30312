"""One parquet file, and the runs of row groups that it can be read in."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from offby.errors import InputRefused
from offby.reading import files
from offby.reading.files import Fragment
from offby.reading.frames import as_arrow, ordinary_type
from offby.reading.values import is_text, is_time
from offby.storage import Location, reading

_LARGE_DICTIONARY_BYTES = 100_000  # from here on, copying it for every batch is a large part of the reading
_ADVICE = "It is damaged, unfinished or not a parquet file."

# pandas tells Arrow of its periods on first use. Until then, a file's periods would be read as bare ordinals.
pa.array(pd.array([], "period[D]"))


class ParquetFile:
    def __init__(self, location: Location, constants: Mapping[str, pa.Scalar]) -> None:
        self.location, self.label = location, str(location)
        with reading(self.label, _ADVICE), _open(location) as opened:
            self.metadata, self.schema = opened.metadata, opened.schema_arrow
        stored = self.schema.names
        self.constants = files.unstored(constants, stored)
        # pandas stores an evenly spaced index as a formula, not as a column.
        indexes = json.loads((self.schema.metadata or {}).get(b"pandas", "{}")).get("index_columns", [])
        self.ranges = {
            name: (index["start"], index["step"])
            for index in indexes
            if isinstance(index, dict) and (name := files.index_name(index["name"], 0)) not in stored
            if len(range(index["start"], index["stop"], index["step"])) == self.metadata.num_rows
            if index["name"] is not None or (index["start"], index["step"]) != (0, 1)
        }
        self._index = [*(index for index in indexes if isinstance(index, str) and index in stored), *self.ranges]
        self.names = [*stored, *self.constants, *self.ranges]

    def type_of(self, column: str) -> pa.DataType:
        if column in self.constants:
            return self.constants[column].type
        return pa.int64() if column in self.ranges else ordinary_type(self.schema.field(column).type)

    def index_columns(self) -> list[str]:
        return self._index

    def time_columns(self) -> list[str]:
        return [field.name for field in self.schema if is_time(ordinary_type(field.type))]

    def fragments(self, columns: Sequence[str]) -> list[Fragment]:
        fragments: list[Fragment] = []
        groups, first_row, rows = list[int](), 0, 0
        for group in range(self.metadata.num_row_groups):
            groups.append(group)
            rows += self.metadata.row_group(group).num_rows
            if rows >= files.FRAGMENT_ROWS or (rows and group == self.metadata.num_row_groups - 1):
                fragments.append(_RowGroups(self, groups, first_row, rows))
                groups, first_row, rows = [], first_row + rows, 0
        return fragments


def _open(location: Location, **options: Any) -> pq.ParquetFile:
    return pq.ParquetFile(
        location.path,
        filesystem=location.fs,
        coerce_int96_timestamp_unit="us",  # nanoseconds would wrap the year 9999
        page_checksum_verification=True,
        # Locally, page by page, so that memory does not follow the size of a row group. Remotely, in few requests.
        buffer_size=1 << 20 if location.local else 8 << 20,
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
        file, first_row = self.file, self.first_row
        stored = [name for name in columns if name not in file.constants and name not in file.ranges]
        encoded = [name for name in repetitive if name in stored and is_text(file.schema.field(name).type)]
        if self.rows > rows and self._has_large_dictionary(encoded):
            rows *= 4  # each batch comes with a new copy of the dictionary
        with (
            reading(file.label, _ADVICE),
            _open(file.location, metadata=file.metadata, read_dictionary=encoded) as opened,
        ):
            for batch in opened.iter_batches(rows, self.groups, stored, use_threads=False):
                yield pa.record_batch([self._column(batch, name, first_row) for name in columns], list(columns))
                first_row += batch.num_rows
        if first_row != self.first_row + self.rows:
            raise InputRefused(f"Refused {file.label}: it holds fewer rows than its footer says. {_ADVICE}")

    def _has_large_dictionary(self, columns: Sequence[str]) -> bool:
        group = self.file.metadata.row_group(self.groups[0])
        chunks = (chunk for chunk in map(group.column, range(group.num_columns)) if chunk.path_in_schema in columns)
        return any(
            c.has_dictionary_page and c.data_page_offset - c.dictionary_page_offset > _LARGE_DICTIONARY_BYTES
            for c in chunks
        )

    def _column(self, batch: pa.RecordBatch, name: str, first_row: int) -> pa.Array:
        if name in self.file.ranges:
            start, step = self.file.ranges[name]
            return pa.array(start + step * np.arange(first_row, first_row + batch.num_rows))
        if name not in self.file.constants:
            return as_arrow(batch.column(name))
        return files.repeated(self.file.constants[name], batch.num_rows)
