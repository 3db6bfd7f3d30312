"""SIGTERM, which by default ends a process without running its clean-up."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class _Terminated(BaseException):
    pass


@contextmanager
def cleaning_up_on_sigterm() -> Iterator[None]:
    """The signal unwinds the block, and then ends the process as it would have. A program's own handler stays."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    received = threading.Event()

    def unwind(*_: object) -> None:
        if not received.is_set():  # a second one must not cut the clean-up short
            received.set()
            raise _Terminated

    signal.signal(signal.SIGTERM, unwind)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if received.is_set():
            signal.raise_signal(signal.SIGTERM)
