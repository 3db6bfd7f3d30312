"""Folding a source's batches into one summary, on every core."""

import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import islice
from typing import Protocol, Self, TypeVar

from offby.reading import files
from offby.reading.batch import Batch
from offby.reading.source import Source
from offby.validation.ids import IdHashes, Repeats

Progress = Callable[[str, int, int], None]  # the stage, its rows so far, and all rows


class Mergeable(Protocol):
    def add(self, batch: Batch) -> None: ...
    def merge(self, other: Self, /) -> None: ...


class CountsWithoutOutcome(ABC):
    """A summary that also wants the rows that are not scored because they lack an outcome."""

    @abstractmethod
    def add_without_outcome(self, batch: Batch) -> None: ...


M = TypeVar("M", bound=Mergeable)


class Runner(Protocol):
    """Where the batches are read: on threads, or on a Dask cluster."""

    @property
    def in_process(self) -> bool: ...

    def summaries_here(self, source: Source) -> int:
        """How many a fold holds in this process at once."""

    def within(self, summaries: int) -> "Runner":
        """The same, but holding no more than that."""

    def fold(self, stage: str, source: Source, columns: Sequence[str], start: Callable[[], M]) -> M:
        """Add every batch to one of any number of summaries made by `start`, and merge them."""

    def glance(self, source: Source, columns: Sequence[str], question: Callable[[Batch], bool]) -> bool:
        """The answer for the first batch, or False if there is none."""

    def repeats(self, source: Source, ids: Sequence[str], above: int) -> Repeats:
        """The hashes of ids, above that one, that occur more than once."""


@dataclass(frozen=True)
class Threads:
    count: int
    progress: Progress | None = None
    in_process: bool = True

    def summaries_here(self, source: Source) -> int:
        return min(self.count, 1 + source.rows // files.BATCH_ROWS)

    def within(self, summaries: int) -> "Threads":
        return replace(self, count=min(self.count, summaries))

    def fold(self, stage: str, source: Source, columns: Sequence[str], start: Callable[[], M]) -> M:
        """Each thread adds batches into a summary of its own, made by `start`, and these are merged at the end."""
        total = source.rows
        queue = _Queue([task.batches(columns) for task in source.tasks()])

        def work() -> M:
            summary = start()
            try:
                for batch in queue.batches():
                    summary.add(batch)
                    if self.progress:
                        self.progress(stage, queue.rows, total)
            except BaseException:
                queue.stop()
                raise
            return summary

        helpers = self.summaries_here(source) - 1
        if not helpers:
            return work()
        with ThreadPoolExecutor(helpers, "offby") as pool:
            others = deque(pool.submit(work) for _ in range(helpers))
            summary = work()
            while others:
                summary.merge(others.popleft().result())
        return summary

    def glance(self, source: Source, columns: Sequence[str], question: Callable[[Batch], bool]) -> bool:
        return any(map(question, islice(source.batches(columns), 1)))

    def repeats(self, source: Source, ids: Sequence[str], above: int) -> Repeats:
        return self.fold("Checking ids", source, ids, lambda: IdHashes(ids)).repeats(self.count, above)


class _Queue:
    """Each thread reads a task of its own. When none is left it joins another's, so one huge row group is shared."""

    def __init__(self, tasks: list[Iterator[Batch]]) -> None:
        self._waiting = deque((task, threading.Lock()) for task in tasks)
        self._open: deque[tuple[Iterator[Batch], threading.Lock]] = deque()
        self._lock, self._stopped, self.rows = threading.Lock(), False, 0

    def stop(self) -> None:
        self._stopped = True

    def batches(self) -> Iterator[Batch]:
        while (current := self._next_task()) is not None:
            task, turn = current
            while not self._stopped:
                with turn:
                    batch = next(task, None)
                if batch is None:
                    break
                self.rows += len(batch)
                if len(batch):
                    yield batch
            with self._lock:
                if current in self._open:
                    self._open.remove(current)

    def _next_task(self) -> tuple[Iterator[Batch], threading.Lock] | None:
        with self._lock:
            if self._waiting:
                self._open.append(self._waiting.popleft())
            else:
                self._open.rotate(-1)
            return self._open[-1] if self._open and not self._stopped else None
