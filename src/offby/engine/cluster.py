"""The same fold on a Dask cluster. Workers read their own rows, and only summaries travel."""

import logging
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import cloudpickle
import numpy as np

from offby.compiled.hashes import Hashes
from offby.engine.runner import M, Progress, Threads
from offby.errors import ConfigError, OffbyError, PassingFault
from offby.reading.batch import Batch
from offby.reading.source import Source, Task
from offby.storage import redact
from offby.validation.ids import Repeats, bucket_bounds, id_hashes
from offby.version import __version__

TASK_ROWS = 20_000_000  # at most, so that a lost worker loses little
_FAN_IN = 8


@contextmanager
def connect(address: str, workers: int, progress: Progress | None) -> Iterator["Cluster"]:
    """A runner on the scheduler at this address, or on a cluster of its own for `local`."""
    try:
        import distributed
    except ImportError:
        raise ConfigError('--dask needs the dask extra: pip install ".[dask]" in offby\'s folder.') from None
    with ExitStack() as stack:
        target: Any = address
        if address == "local":
            quiet = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
            # Even without a dashboard, the scheduler serves health pages, on every interface unless told otherwise.
            pages = {"dashboard_address": "127.0.0.1:0"}
            local = distributed.LocalCluster(n_workers=workers, threads_per_worker=1, scheduler_kwargs=pages, **quiet)
            target = stack.enter_context(local)
        try:
            client = stack.enter_context(distributed.Client(target, set_as_default=False, timeout=20))
        except OSError as error:
            raise PassingFault(redact(f"Could not reach the Dask scheduler at {address}: {error}")) from None
        except ValueError as error:
            raise ConfigError(
                redact(f'--dask takes "local" or a scheduler\'s address, not {address}: {error}')
            ) from None
        try:
            if (theirs := set(client.run(_version).values()) - {__version__}) and address != "local":
                raise ConfigError(f"The Dask workers run offby {min(theirs)}, and this is {__version__}.")
            yield Cluster(client, progress)
        except distributed.KilledWorker as error:
            raise OffbyError(
                f"Dask workers died again and again on one task. Are they short of memory? {error}"
            ) from None


@dataclass(frozen=True)
class Cluster:
    client: Any
    progress: Progress | None = None
    in_process: bool = False

    def summaries_here(self, source: Source) -> int:
        return 1

    def within(self, summaries: int) -> "Cluster":
        return self

    def fold(self, stage: str, source: Source, columns: Sequence[str], start: Callable[[], M]) -> M:
        shares, recipe = self._shares(source), cloudpickle.dumps(start)
        level = [self.client.submit(_fold, share, columns, recipe, pure=False) for share in shares]
        if self.progress:
            self._report(self.progress, stage, level, shares, source.rows)
        while len(level) > 1:
            groups = (level[first : first + _FAN_IN] for first in range(0, len(level), _FAN_IN))
            level = [self.client.submit(_merge, *group, pure=False) for group in groups]
        return cloudpickle.loads(level[0].result()) if level else start()

    def glance(self, source: Source, columns: Sequence[str], question: Callable[[Batch], bool]) -> bool:
        first = replace(source, fragments=source.fragments[:1])
        return self.client.submit(partial(Threads(1).glance, first, columns, question), pure=False).result()

    def repeats(self, source: Source, ids: Sequence[str], above: int) -> Repeats:
        """A shuffle: each task splits its hashes by range, and each range is searched on one worker."""
        shares = self._shares(source)
        buckets = min(len(shares), 256)
        split = [self.client.submit(_split_hashes, share, ids, buckets, pure=False) for share in shares]
        found = [
            self.client.submit(Repeats.among, self.client.map(operator.getitem, split, [bucket] * len(split)), above)
            for bucket in range(buckets)
        ]
        del split
        return Repeats.joined(self.client.gather(found))

    def _shares(self, source: Source) -> list["_Share"]:
        threads = max(sum(self.client.nthreads().values()), 1)
        size, shares, rows = min(source.rows / (2 * threads), TASK_ROWS), list[_Share](), np.inf
        for task in source.tasks():
            if rows >= size:
                shares.append(_Share([]))
                rows = 0
            shares[-1].tasks.append(task)
            rows += task.rows
        return shares

    @staticmethod
    def _report(progress: Progress, stage: str, futures: list[Any], shares: list["_Share"], total: int) -> None:
        done = [0]

        def count(share: _Share, future: Any) -> None:
            done[0] += sum(task.rows for task in share.tasks)
            progress(stage, done[0], total)

        for future, share in zip(futures, shares, strict=True):
            future.add_done_callback(partial(count, share))


class _Share:
    """The tasks that one Dask task runs, in a plain class that Dask does not look into."""

    def __init__(self, tasks: list[Task]) -> None:
        self.tasks = tasks


def _version() -> str:
    return __version__


def _fold(share: _Share, columns: Sequence[str], recipe: bytes) -> bytes:
    """Summaries travel as bytes, so that a merge that is run again never finds its inputs changed."""
    summary = cloudpickle.loads(recipe)()
    for task in share.tasks:
        for batch in filter(len, task.batches(columns)):
            summary.add(batch)
    return cloudpickle.dumps(summary)


def _merge(first: bytes, *others: bytes) -> bytes:
    summary = cloudpickle.loads(first)
    for other in others:
        summary.merge(cloudpickle.loads(other))
    return cloudpickle.dumps(summary)


def _split_hashes(share: _Share, ids: Sequence[str], buckets: int) -> list[Hashes]:
    ordered = np.sort(np.concatenate([id_hashes(batch, ids) for task in share.tasks for batch in task.batches(ids)]))
    return [ordered[start:stop].copy() for start, stop in pairwise(bucket_bounds(ordered, buckets))]
