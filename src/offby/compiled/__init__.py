"""The one way in which offby compiles a loop."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np
from numpy.typing import NDArray

F = TypeVar("F", bound=Callable[..., Any])


def compiled(function: F, **options: Any) -> F:
    """Compile on first use, release the GIL, and keep the machine code for the next process.

    Numba caches beside the source or, where that is read-only, in the user's cache folder.
    """
    dispatcher = numba.njit(function, nogil=True, error_model="numpy", **options)
    try:  # noqa: SIM105
        dispatcher.enable_caching()
    except RuntimeError:  # nowhere to write at all: compile in every process
        pass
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
