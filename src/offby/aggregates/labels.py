"""A slice's labels under several keys as one text, and back."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

BETWEEN_LABELS, NO_LABEL = "\x1f", "\0"


def joined_labels(labels: Sequence[pa.Array]) -> pa.Array:
    """One text per slice, by which it is looked up."""
    if not labels:
        return pa.array([""])
    return pc.binary_join_element_wise(*labels, BETWEEN_LABELS, null_handling="replace", null_replacement=NO_LABEL)


def split_labels(joined: pa.Array, keys: int) -> tuple[pa.Array, ...]:
    parts = pc.split_pattern(joined, BETWEEN_LABELS, max_splits=max(keys - 1, 0))
    columns = (pc.list_element(parts, key) for key in range(keys))
    return tuple(pc.if_else(pc.equal(column, NO_LABEL), None, column) for column in columns)
