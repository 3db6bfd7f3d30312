"""The one way in which offby compiles a loop."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import llvmlite
import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numpy.typing import NDArray

F = TypeVar("F", bound=Callable[..., Any])


def _source_digest() -> str:
    """Of everything that can end up in a loop's machine code. Numba adds its own version and the processor."""
    digest = hashlib.sha256(f"{llvmlite.__version__} {np.__version__}".encode())
    for file in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(file.read_bytes())
    return digest.hexdigest()[:16]


_DIGEST = _source_digest()


class _Cache(FunctionCache):
    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba would first take a quarter of a second to import all that it can compile. Machine code needs none."""
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


def compiled(function: F, **options: Any) -> F:
    """Compile on first use, release the GIL, and keep the machine code for the next process.

    Numba caches beside the source or, where that is read-only, in the user's cache folder. It watches only the file
    that defines the function, not what it inlines from others, but it names the cache files after the function.
    """
    function.__qualname__ += f"_{_DIGEST}"
    dispatcher = numba.njit(function, nogil=True, error_model="numpy", **options)
    with suppress(RuntimeError):  # nowhere to write at all: compile in every process
        dispatcher._cache = _Cache(function)
    return dispatcher


def hot(function: F) -> F:
    """For a loop that allocates nothing, and its helpers: inlined, and without counting references to arrays."""
    return compiled(function, _nrt=False, forceinline=True)


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    """Numba compiles apart for writable arrays and for Arrow's read-only ones. This makes them one kind.

    Each loop keeps to one signature, since processes that cache different ones at once can mix up their files.
    """
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def require_indexes(indexes: NDArray[Any], count: int, what: str) -> None:
    """Compiled loops check no bounds, so an index that is out of them would write over other memory."""
    if indexes.dtype.kind != "i":
        raise TypeError(f"{what} must be signed integers, not {indexes.dtype}")
    if indexes.size and indexes.view(f"u{indexes.itemsize}").max() >= count:  # a negative one is huge here
        raise IndexError(f"{what} must be from 0 to {count - 1}")


def require_rows(rows: int, *arrays: NDArray[Any]) -> None:
    if any(array.shape != (rows,) for array in arrays):
        raise ValueError(f"every array must have {rows} rows, not {[array.shape for array in arrays]}")
