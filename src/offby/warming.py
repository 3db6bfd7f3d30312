"""Loads the libraries that scoring needs while the input is read and profiled, which leaves a core idle at times.

The pipeline imports this module first. From deep in a chain of imports, Numba can take a tenth of a second longer,
when its many small calls straddle two of the chunks that CPython allocates for its stack.
"""

import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib import import_module

import numpy as np
import pandas as pd

from offby.compiled.scans import all_within
from offby.garbage import without_collecting
from offby.validation.requirements import Requirements

_SLOW_TO_LOAD = ("offby.validation.schema", "scipy.special")
# Once glibc has freed a block of some size, it keeps smaller ones for reuse, and so a batch's arrays do not fault
# their pages in anew. See M_MMAP_THRESHOLD in mallopt(3), whose limit is 32 MB.
_REUSED_BYTES = 30 << 20


@contextmanager
def warming_up() -> Iterator[Callable[[], object]]:
    """Gives what to call before pandera is used, since two threads must not set it up at once."""
    np.empty(_REUSED_BYTES, np.uint8)
    if all(name in sys.modules for name in _SLOW_TO_LOAD):
        yield lambda: None
        return
    with ThreadPoolExecutor(1) as pool:
        yield pool.submit(_load).exception  # whatever fails here fails again where it is needed


@without_collecting()
def _load() -> None:
    all_within(np.zeros(1), 0.0, 0.0, True)  # Numba sets itself up on its first call
    schema, _ = map(import_module, _SLOW_TO_LOAD)
    schema.failures(schema.RowSchema(Requirements("y", ())).schema, pd.DataFrame({"y": [0.0]}))  # so does pandera
