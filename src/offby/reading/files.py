"""What every input format provides: columns, and fragments of rows that any worker can read."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

import numpy as np
import pyarrow as pa

from offby.errors import InputRefused

BATCH_ROWS = 262_144
FRAGMENT_ROWS = 1_000_000


class Fragment(Protocol):
    """Consecutive rows of a file. It can be pickled, and read by any thread or worker."""

    @property
    def first_row(self) -> int | None:
        """Counted from 0. None for matched rows, which have no place in any one of the user's files."""

    @property
    def rows(self) -> int: ...
    def read(self, columns: Sequence[str], repetitive: Sequence[str], rows: int) -> Iterator[pa.RecordBatch]:
        """Batches of about `rows` rows. The `repetitive` columns are best left dictionary-encoded."""


class Described(Protocol):
    """What is known of an input's columns as soon as it is opened."""

    @property
    def label(self) -> str: ...
    @property
    def names(self) -> list[str]: ...
    def type_of(self, column: str) -> pa.DataType: ...
    def time_columns(self) -> list[str]: ...
    def index_columns(self) -> list[str]:
        """Those that were a pandas frame's index. One without a name has pyarrow's: `__index_level_0__`."""


class File(Described, Protocol):
    """What an input format provides."""

    def fragments(self, columns: Sequence[str]) -> list[Fragment]: ...


def find_column(file: Described, wanted: str) -> str | None:
    """The file's own spelling of a column name, which may differ in letter case or surrounding spaces."""
    found = [name for name in file.names if name == wanted]
    found = found or [name for name in file.names if name.strip().casefold() == wanted.strip().casefold()]
    if len(found) > 1:
        raise InputRefused(f'Refused {file.label}: {len(found)} columns are named "{wanted}". Rename all but one.')
    return found[0] if found else None


def renamed(batch: pa.RecordBatch, names: Mapping[str, str]) -> pa.RecordBatch:
    """The batch under the names that the settings use, given as {that name: the file's}."""
    return pa.record_batch([batch.column(own) for own in names.values()], list(names))


def unstored(constants: Mapping[str, pa.Scalar], stored: Sequence[str]) -> dict[str, pa.Scalar]:
    """The constant columns that a file does not have itself."""
    taken = {name.casefold() for name in stored}
    return {name: value for name, value in constants.items() if name.casefold() not in taken}


def repeated(value: pa.Scalar, rows: int) -> pa.Array:
    if value.type != pa.string() or not value.is_valid:
        return pa.repeat(value, rows)
    return pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), pa.repeat(value, 1), safe=False)


def index_name(name: object, level: int) -> str:
    return f"__index_level_{level}__" if name is None else str(name)
