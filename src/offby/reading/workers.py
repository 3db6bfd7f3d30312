"""Where an input's rows are read before they can be scored: on threads here, or on a cluster."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Generic, Protocol, TypeVar

import pyarrow as pa

from offby.parallel import ordered_map
from offby.reading.shuffle import Key, Partition, Rows, Shuffle
from offby.reading.source import Source, Task
from offby.reading.staging import Scratch, StagedFile
from offby.reading.values import encode, to_text, used

R = TypeVar("R")
N = TypeVar("N")


@dataclass(frozen=True)
class Exchange(Generic[N, R]):
    """Brings together the rows that share a key, from several sources."""

    sources: Sequence[Source]
    # From a source's number and a task, its rows. The notes on them are complete once the rows have been read.
    prepare: Callable[[int, Task], tuple[Iterator[pa.RecordBatch], N]]
    key: Key
    expected_bytes: int
    finish: Callable[[Rows], tuple[pa.RecordBatch | None, R]]  # a partition's rows to keep, and its account
    label: str  # of the rows that are kept


@dataclass(frozen=True)
class Exchanged(Generic[N, R]):
    notes: list[N]
    partitions: Iterable[tuple[StagedFile | None, R]]  # they may be finished only as they are asked for


class Workers(Protocol):
    @property
    def share_memory(self) -> bool: ...

    def map(self, function: Callable[[Task], R], source: Source) -> Iterator[R]: ...

    def exchange(self, job: Exchange[N, R]) -> Exchanged[N, R]: ...


@dataclass(frozen=True)
class Here:
    scratch: Scratch
    threads: int
    share_memory: bool = True

    def map(self, function: Callable[[Task], R], source: Source) -> Iterator[R]:
        return ordered_map(function, source.tasks(), self.threads)

    def exchange(self, job: Exchange[N, R]) -> Exchanged[N, R]:
        shuffle, notes = Shuffle(self.scratch, job.key, job.expected_bytes, self.threads), list[N]()

        def prepared(stream: int, task: Task) -> Iterator[pa.RecordBatch]:
            rows, own = job.prepare(stream, task)
            notes.append(own)
            return rows

        def finished(partition: Partition) -> tuple[StagedFile | None, R]:
            rows, account = job.finish(partition)
            partition.remove()
            return None if rows is None else self.scratch.stage(rows, job.label, None), account

        for stream, source in enumerate(job.sources):
            shuffle.add(stream, map(partial(prepared, stream), source.tasks()))
        return Exchanged(notes, ordered_map(finished, shuffle.partitions(), self.threads))


def distinct_labels(source: Source, column: str, most: int, workers: Workers) -> list[str]:
    """A column's values as text, read until there are more than `most`."""
    labels: set[str] = set()
    for found in workers.map(partial(_labels_in, column, most), source):
        labels |= found
        if len(labels) > most:
            break
    return sorted(labels)


def _labels_in(column: str, most: int, task: Task) -> set[str]:
    columns = (to_text(used(*encode(batch.column(column)))) for batch in task.batches([column]))
    return {label for labels in columns for label in labels.drop_null()[: most + 1].to_pylist()}
