"""Keeps Python's garbage collector out of imports. It loads no library, since the command line needs it first."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_collecting() -> Iterator[None]:
    """Imports make many objects that last. Searching those for garbage would take a fifth of a short run."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if gc.get_freeze_count():  # the program, such as the command line, has chosen to set lasting objects aside
            gc.freeze()
        if was_enabled:
            gc.enable()
