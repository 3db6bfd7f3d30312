"""64-bit hashes of key columns, the same in every process."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from offby.compiled.hashes import Hashes, stir, text_words

_NULL = 2**59 + 2**33 + 2**20  # stands in for a missing key


def hash_rows(columns: Sequence[pa.Array | NDArray[Any]]) -> Hashes:
    """One hash per row of Arrow keys (see `Batch.keys`) or of 64-bit NumPy arrays."""
    hashes = np.empty(len(columns[0]), np.uint64)
    for position, column in enumerate(columns):
        stir(hashes, np.ascontiguousarray(_words(column)), onto=position > 0)
    return hashes


def _words(column: Any) -> NDArray[Any]:
    """A whole number is its own word, whether a file has it as an integer, a float or text."""
    if isinstance(column, np.ndarray):
        return column
    if pa.types.is_string(column.type):
        column = column.fill_null(str(_NULL)) if column.null_count else column
        _, offsets, text = column.buffers()
        bounds = np.frombuffer(offsets, np.int32, len(column) + 1, 4 * column.offset)
        return text_words(bounds, np.frombuffer(text or b"", np.uint8))
    if pa.types.is_floating(column.type):
        values = column.cast(pa.float64()).fill_null(float(_NULL)).to_numpy()
        whole = (values == np.floor(values)) & (np.abs(values) < 2.0**63)
        return np.where(whole, np.where(whole, values, 0).astype(np.int64), values.view(np.int64))
    column = column.cast(pa.int32()) if pa.types.is_date32(column.type) else column
    column = column.cast(pa.int64(), safe=False)
    return (column.fill_null(_NULL) if column.null_count else column).to_numpy()
