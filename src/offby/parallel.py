"""Work on threads, in memory that does not grow with the number of items."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")


def ordered_map(function: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    """As `Executor.map`, which would take all the items at once."""
    pool, running = ThreadPoolExecutor(threads, "offby"), deque[Future[R]]()
    try:
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


class SharedCache(Generic[T, R]):
    """The values that were last asked for. Threads that want the same one compute it once. It is pickled empty."""

    def __init__(self, size: int) -> None:
        self._size, self._lock = size, threading.Lock()
        self._entries: dict[T, tuple[threading.Lock, list[R]]] = {}

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return SharedCache, (self._size,)

    def get(self, key: T, compute: Callable[[T], R]) -> R:
        with self._lock:
            turn, found = self._entries[key] = self._entries.pop(key, (threading.Lock(), []))
            if len(self._entries) > self._size:
                del self._entries[next(iter(self._entries))]
        with turn:
            if not found:
                found.append(compute(key))
        return found[0]

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
