"""Rows that were parsed or matched once, kept in the temporary folder as Arrow files for the passes to read."""

import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import count
from pathlib import Path

import pyarrow as pa

from offby.reading.files import Fragment
from offby.reading.values import is_time

MAX_THREADS = 6  # for parsing and matching, where each holds up to 200 MB

_PREFIX, _IN_USE = "offby-staged-", "in-use"

Conversion = Callable[[pa.Array], pa.Array]


class Scratch:
    """The temporary folder. It is made on first use, and removed by `cleanup`."""

    def __init__(self, cleanup: ExitStack) -> None:
        self._cleanup, self._lock, self._numbers = cleanup, threading.Lock(), count()
        self._folder: Path | None = None
        _clear_abandoned_once()

    def new_path(self) -> str:
        with self._lock:
            if self._folder is None:
                _clear_abandoned()
                self._folder = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix=_PREFIX)))
                self._cleanup.enter_context(_lock_of(self._folder))
            return str(self._folder / f"{next(self._numbers)}.arrow")

    def stage(self, batch: pa.RecordBatch, label: str, first_row: int | None) -> "StagedFile":
        path = self.new_path()
        with pa.OSFile(path, "wb") as sink, pa.ipc.new_file(sink, batch.schema) as writer:
            writer.write_batch(batch)
        return StagedFile(_OnDisk(path), label, batch.schema, first_row, len(batch))


def _lock_of(folder: Path) -> AbstractContextManager[object]:
    """Held while the folder is in use. The system releases it when its process ends, however that happens."""
    from filelock import FileLock

    return FileLock(folder / _IN_USE, timeout=0, thread_local=False)


def _clear_abandoned() -> None:
    """Remove what killed runs have staged. A folder without rows may be so new that it is not yet locked."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError):  # it is in use, gone by now, or another user's
            if not folder.is_symlink() and any(folder.glob("*.arrow*")):
                with _lock_of(folder):
                    shutil.rmtree(folder)


_clear_abandoned_once = cache(_clear_abandoned)


@dataclass(frozen=True)
class _OnDisk:
    path: str

    def __call__(self) -> pa.RecordBatch:
        with pa.memory_map(self.path) as mapped:  # the mapping itself lasts as long as a batch refers to it
            return pa.ipc.open_file(mapped).get_batch(0)


@dataclass(frozen=True)
class StagedFile:
    """A file that is its own only fragment."""

    stored: Callable[[], pa.RecordBatch]  # gives its rows
    label: str  # of the user's file
    schema: pa.Schema
    first_row: int | None
    rows: int
    conversions: Mapping[str, Conversion] = field(default_factory=dict)

    def converted(self, column: str, kind: pa.DataType, conversion: Conversion) -> "StagedFile":
        """With a step on reading, for what could be settled only after all rows were staged."""
        schema = self.schema.set(self.schema.get_field_index(column), pa.field(column, kind))
        return replace(self, schema=schema, conversions={**self.conversions, column: conversion})

    @property
    def names(self) -> list[str]:
        return self.schema.names

    def type_of(self, column: str) -> pa.DataType:
        return self.schema.field(column).type

    def index_columns(self) -> list[str]:
        return []

    def time_columns(self) -> list[str]:
        return [field.name for field in self.schema if is_time(field.type)]

    def fragments(self, columns: Sequence[str]) -> list[Fragment]:
        return [self] if self.rows else []

    def read(self, columns: Sequence[str], repetitive: Sequence[str], rows: int) -> Iterator[pa.RecordBatch]:
        whole = self.stored()
        for start in range(0, self.rows, rows):
            part = whole.slice(start, rows)
            arrays = [self.conversions[n](part[n]) if n in self.conversions else part[n] for n in columns]
            yield pa.record_batch(arrays, list(columns))
