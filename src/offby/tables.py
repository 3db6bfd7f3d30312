"""What the schemas of result tables are made of."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

Row = dict[str, Any]
Content = pa.Table | Sequence[Mapping[str, Any]]  # a table's rows; whatever is not finite is stored as null

TEXT, NUMBER, COUNT, TRUTH, TEXTS = pa.string(), pa.float64(), pa.int64(), pa.bool_(), pa.list_(pa.string())


def required(name: str, kind: pa.DataType) -> pa.Field:
    return pa.field(name, kind, nullable=False)


def optional(name: str, kind: pa.DataType) -> pa.Field:
    return pa.field(name, kind)


def schema(*fields: pa.Field) -> pa.Schema:
    """With `run_id` first, which is filled in when the run is assembled."""
    return pa.schema([required("run_id", TEXT), *fields])


MODEL, ROWS, NOTE = required("model", TEXT), required("n", COUNT), optional("note", TEXT)
SLICE = (required("slice_by", TEXT), required("slice_value", TEXT), required("slice_values", TEXTS))
INTERVAL = (optional("ci_low", NUMBER), optional("ci_high", NUMBER))


def column(values: Any) -> pa.Array:
    """A NumPy array, which it may change, as a table's column. Whatever is not finite becomes null."""
    if values.dtype.kind == "f":
        return pa.array(np.add(values, 0.0, out=values), mask=~np.isfinite(values))  # and -0.0 becomes 0.0
    return pa.array(values, TEXT if values.dtype == object else None)
