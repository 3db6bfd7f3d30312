"""Folds, and the other work on rows, as Dask tasks."""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice, pairwise
from typing import Any

import cloudpickle
import numpy as np
import pyarrow as pa

from offby.compiled.hashes import Hashes
from offby.engine.cluster.connection import Connection
from offby.engine.cluster.exchange import exchange
from offby.engine.cluster.shares import Share, Sharing
from offby.engine.runner import M, Progress
from offby.reading.batch import Batch
from offby.reading.source import Source, Task
from offby.reading.workers import Exchange, Exchanged, N, R
from offby.validation.ids import Repeats, bucket_bounds, id_hashes

TASK_ROWS = 20_000_000  # at most, so that a lost worker loses little
_FAN_IN = 8

Work = Callable[[Iterator[Task]], Any]  # on one share


class Cluster:
    """Both the `Runner` of the passes and the `Workers` that read and match the input."""

    in_process = share_memory = False

    def __init__(self, connection: Connection, progress: Progress | None) -> None:
        self._connection, self._sharing, self._progress = connection, Sharing(connection), progress

    def summaries_here(self, source: Source) -> int:
        return 1

    def within(self, summaries: int) -> "Cluster":
        return self

    def fold(self, stage: str, source: Source, columns: Sequence[str], start: Callable[[], M]) -> M:
        level = self._on_shares(partial(_fold, columns, start), source, stage)
        while len(level) > 1:
            groups = (level[first : first + _FAN_IN] for first in range(0, len(level), _FAN_IN))
            level = [self._connection.submit(_merge, *group) for group in groups]
        return cloudpickle.loads(self._connection.result(level[0])) if level else start()

    def glance(self, source: Source, columns: Sequence[str], question: Callable[[Batch], bool]) -> bool:
        work = cloudpickle.dumps(partial(_glance, columns, question))
        return self._connection.result(self._connection.submit(_run, work, *self._sharing.share(source.tasks()[:1])))

    def repeats(self, source: Source, ids: Sequence[str], above: int) -> Repeats:
        """A shuffle: each task splits its hashes by range, and each range is searched on one worker."""
        connection, buckets = self._connection, min(len(self._sharing.shares(source, TASK_ROWS)), 256)
        split = self._on_shares(partial(_split_hashes, ids, buckets), source)
        found = [
            connection.submit(Repeats.among, [connection.submit(operator.getitem, own, bucket) for own in split], above)
            for bucket in range(buckets)
        ]
        del split
        return Repeats.joined(list(map(connection.result, found)))

    def map(self, function: Callable[[Task], R], source: Source) -> Iterator[R]:
        futures = self._on_shares(partial(_each, function), source)
        return (result for future in futures for result in self._connection.result(future))

    def exchange(self, job: Exchange[N, R]) -> Exchanged[N, R]:
        return exchange(job, self._sharing)

    def _on_shares(self, work: Work, source: Source, stage: str | None = None) -> list[Any]:
        """A future for each. The work travels as bytes, since it may hold users' functions."""
        shares, recipe, done = self._sharing.shares(source, TASK_ROWS), cloudpickle.dumps(work), [0]
        futures = [self._connection.submit(_run, recipe, *share) for share in shares]

        def count(rows: int, future: Any) -> None:
            done[0] += rows
            if self._progress and stage:
                self._progress(stage, done[0], source.rows)

        for future, (share, _) in zip(futures, shares, strict=True):
            future.add_done_callback(partial(count, share.rows))
        return futures


def _run(recipe: bytes, share: Share, tables: list[pa.Table]) -> Any:
    return cloudpickle.loads(recipe)(share.tasks(tables))


def _batches(tasks: Iterator[Task], columns: Sequence[str]) -> Iterator[Batch]:
    return (batch for task in tasks for batch in task.batches(columns) if len(batch))


def _each(function: Callable[[Task], R], tasks: Iterator[Task]) -> list[R]:
    return list(map(function, tasks))


def _glance(columns: Sequence[str], question: Callable[[Batch], bool], tasks: Iterator[Task]) -> bool:
    return any(map(question, islice(_batches(tasks, columns), 1)))


def _fold(columns: Sequence[str], start: Callable[[], M], tasks: Iterator[Task]) -> bytes:
    """Summaries travel as bytes, so that a merge that is run again never finds its inputs changed."""
    summary = start()
    for batch in _batches(tasks, columns):
        summary.add(batch)
    return cloudpickle.dumps(summary)


def _merge(first: bytes, *others: bytes) -> bytes:
    summary = cloudpickle.loads(first)
    for other in others:
        summary.merge(cloudpickle.loads(other))
    return cloudpickle.dumps(summary)


def _split_hashes(ids: Sequence[str], buckets: int, tasks: Iterator[Task]) -> list[Hashes]:
    ordered = np.sort(np.concatenate([id_hashes(batch, ids) for batch in _batches(tasks, ids)]))
    return [ordered[start:stop].copy() for start, stop in pairwise(bucket_bounds(ordered, buckets))]
