"""A source's tasks in shares for the workers, with the staged rows that each share reads."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from offby.engine.cluster.connection import Connection
from offby.reading.source import NamedFragment, Source, Task
from offby.reading.staging import StagedFile


@dataclass(frozen=True)
class OnCluster:
    """Staged rows that the workers hold. Only what reads them here, as a backtest's `horizon` does, fetches them."""

    connection: Connection
    future: Any  # of a table

    def __call__(self) -> pa.RecordBatch:
        return _AtHand(self.connection.result(self.future))()


@dataclass(frozen=True)
class _AtHand:
    table: pa.Table  # of one chunk: Dask knows a table's size, and so when to spill it

    def __call__(self) -> pa.RecordBatch:
        return self.table.to_batches()[0]


class Share:
    """The tasks of one Dask task, in a plain class that Dask does not look into."""

    def __init__(self, tasks: list[Task]) -> None:
        self._tasks, self.rows = tasks, sum(task.rows for task in tasks)

    def tasks(self, tables: Sequence[pa.Table] = ()) -> Iterator[Task]:
        """`tables` are the rows that `Sharing` took out, in their order."""
        waiting = map(_AtHand, tables)
        return (_with_staged(task, lambda _: next(waiting)) if tables else task for task in self._tasks)


@dataclass(frozen=True)
class Sharing:
    connection: Connection
    _sent: dict[Any, Any] = field(default_factory=dict)  # the futures of what was staged on this machine's disk

    def shares(self, source: Source, most_rows: int) -> list[tuple[Share, list[Any]]]:
        """Each with the futures of its staged rows, which Dask must know of to send the task where they are."""
        size, groups, rows = min(source.rows / (2 * max(self.connection.threads, 1)), most_rows), [], np.inf
        for task in source.tasks():
            if rows >= size:
                groups.append(list[Task]())
                rows = 0
            groups[-1].append(task)
            rows += task.rows
        return list(map(self.share, groups))

    def share(self, tasks: list[Task]) -> tuple[Share, list[Any]]:
        futures: list[Any] = []

        def taken_out(stored: Any) -> Any:
            if isinstance(stored, OnCluster):
                futures.append(stored.future)
            elif self.connection.is_local:
                return stored
            else:
                futures.append(self._send(stored))
            return None

        return Share([_with_staged(task, taken_out) for task in tasks]), futures

    def _send(self, stored: Callable[[], pa.RecordBatch]) -> Any:
        if stored not in self._sent:
            with self.connection.faults():
                [self._sent[stored]] = self.connection.client.scatter([pa.table(stored())], hash=False)
        return self._sent[stored]


def _with_staged(task: Task, change: Callable[[Any], Any]) -> Task:
    def changed(named: NamedFragment) -> NamedFragment:
        file = named.fragment
        return (
            replace(named, fragment=replace(file, stored=change(file.stored)))
            if isinstance(file, StagedFile)
            else named
        )

    return replace(task, fragments=tuple(map(changed, task.fragments)))
