"""Keeps Python's garbage collector out of imports. It loads no library, since the command line needs it first."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_keeps_for_good = False


def keep_imports_for_good() -> None:
    """From now on, no later collection searches what `without_collecting` has made. For a program of offby's own."""
    global _keeps_for_good
    _keeps_for_good = True


@contextmanager
def without_collecting() -> Iterator[None]:
    """Imports make many objects that last. Searching those for garbage would take a fifth of a short run."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if _keeps_for_good:
            gc.freeze()
        if was_enabled:
            gc.enable()
