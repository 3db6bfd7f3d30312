"""Any number of rows, split by a hash of their key into partitions that each fit in memory.

Rows with one key end up in one partition, whichever stream they came in. A partition needs nothing from the others, so
the work on it can run on any thread or machine.
"""

import math
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Protocol

import pyarrow as pa
import pyarrow.compute as pc

from offby.compiled.hashes import Hashes, by_partition
from offby.parallel import ordered_map
from offby.reading.staging import Scratch

PARTITION_BYTES = 16 << 20  # the aim; one of over three times that is split again
_MOST_OPEN_FILES = 128
_BITS = 16  # of the hash, for each round of splitting
MOST_PARTITIONS = 1 << _BITS

Key = Callable[[pa.RecordBatch], Hashes]


class Rows(Protocol):
    """Those of one partition, wherever they are held."""

    @property
    def streams(self) -> list[int]: ...
    @property
    def rows(self) -> int: ...
    @property
    def oversized(self) -> bool: ...
    def batches(self, stream: int) -> Iterator[pa.RecordBatch]: ...
    def read(self, stream: int) -> pa.RecordBatch: ...


@dataclass
class Partition:
    """On disk."""

    files: dict[int, str] = field(default_factory=dict)  # by stream
    rows: int = 0
    size: int = 0  # in bytes

    @property
    def streams(self) -> list[int]:
        return sorted(self.files)

    @property
    def oversized(self) -> bool:
        return self.size > 3 * PARTITION_BYTES

    def batches(self, stream: int) -> Iterator[pa.RecordBatch]:
        with pa.OSFile(self.files[stream]) as file:
            yield from pa.ipc.open_stream(file)

    def read(self, stream: int) -> pa.RecordBatch:
        with pa.memory_map(self.files[stream]) as file:
            return pa.concat_batches(list(pa.ipc.open_stream(file)))

    def remove(self) -> None:
        for path in self.files.values():
            os.remove(path)


class Shuffle:
    def __init__(self, scratch: Scratch, key: Key, expected_bytes: int, threads: int, depth: int = 0) -> None:
        self._scratch, self._key, self._threads, self._depth = scratch, key, threads, depth
        count = min(max(math.ceil(expected_bytes / PARTITION_BYTES), 1), _MOST_OPEN_FILES)
        self._partitions = [Partition() for _ in range(count)]

    def add(self, stream: int, tasks: Iterable[Iterable[pa.RecordBatch]]) -> None:
        """Write all of one stream, whose batches have one schema. Each task is read by one thread."""
        writers, lock = dict[int, pa.RecordBatchStreamWriter](), threading.Lock()
        turns = [threading.Lock() for _ in self._partitions]

        def write(number: int, piece: pa.RecordBatch) -> None:
            partition = self._partitions[number]
            with turns[number]:
                if number not in writers:
                    partition.files[stream] = self._scratch.new_path()
                    with lock:
                        sink = opened.enter_context(pa.OSFile(partition.files[stream], "wb"))
                        buffered = opened.enter_context(pa.BufferedOutputStream(sink, 1 << 18))
                        writers[number] = opened.enter_context(pa.ipc.new_stream(buffered, piece.schema))
                writers[number].write_batch(piece)
                partition.rows += len(piece)

        def scatter(batches: Iterable[pa.RecordBatch]) -> None:
            for batch in filter(len, batches):
                for number, piece in split(batch, self._key, len(self._partitions), self._depth):
                    write(number, piece)

        with ExitStack() as opened:
            for _ in ordered_map(scatter, tasks, self._threads):
                pass
        for partition in self._partitions:
            partition.size = sum(map(os.path.getsize, partition.files.values()))

    def partitions(self) -> Iterator[Partition]:
        """Those that have rows. One that is still `oversized` holds a single key."""
        for partition in self._partitions:
            if partition.oversized and _BITS * (self._depth + 1) < 64:
                finer = Shuffle(self._scratch, self._key, partition.size, self._threads, self._depth + 1)
                for stream in partition.files:
                    finer.add(stream, [_joined(partition.batches(stream))])
                partition.remove()
                yield from finer.partitions()
            elif partition.rows:
                yield partition


def split(batch: pa.RecordBatch, key: Key, count: int, depth: int = 0) -> Iterator[tuple[int, pa.RecordBatch]]:
    """The batch's piece of each of so many partitions, by their numbers. Each `depth` uses other bits of the hash."""
    if count == 1:
        yield 0, batch
        return
    partitioned = by_partition(key(batch), _BITS * depth, count)
    ordered = pc.take(batch, partitioned.rows, boundscheck=False)
    for number, (start, stop) in enumerate(pairwise(partitioned.bounds.tolist())):
        if stop > start:
            yield number, ordered.slice(start, stop - start)


def _joined(pieces: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Small pieces as batches that are worth splitting."""
    held, size = [], 0
    for piece in pieces:
        held.append(piece)
        size += piece.get_total_buffer_size()
        if size >= PARTITION_BYTES:
            yield pa.concat_batches(held)
            held, size = [], 0
    if held:
        yield pa.concat_batches(held)
