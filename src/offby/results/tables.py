"""The columns and types of every result table, which are the same whatever the input."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import pandera.pandas as pandera
import pyarrow as pa
import pyarrow.compute as pc

from offby.errors import OffbyError
from offby.validation.validator import failures

_TYPES = {
    "text": pa.string(),
    "float": pa.float64(),
    "int": pa.int64(),
    "bool": pa.bool_(),
    "list": pa.list_(pa.string()),
}
_SLICE = "slice_by:text slice_value:text slice_values:list"
_INTERVAL = "ci_low:float? ci_high:float?"
_ERRORS = (
    "model:text rank:int direction:text? id:text? actual:float prediction:float error:float? cost:float? "
    "context:text predictions:text hint:text evidence:text"
)
# name:type, with ? where the value may be null
_COLUMNS = {
    "metrics": f"model:text {_SLICE} metric:text value:float? {_INTERVAL} n:int note:text? method:text",
    "bias": f"model:text {_SLICE} n:int bias:float? {_INTERVAL} under_rate:float? over_rate:float? mean_under:float? "
    "mean_over:float? p_adjusted:float? direction:text estimates:text note:text?",
    "comparisons": f"model:text {_SLICE} metric:text baseline:text difference:float? {_INTERVAL} p_value:float? "
    "p_adjusted:float? n:int verdict:text note:text?",
    "costs": f"model:text {_SLICE} scenario:text total:float? under_part:float? over_part:float? mean:float? "
    "unavoidable:float? n_clipped:int n:int",
    "scenarios": "scenario:text model:text mean:float changed:bool",
    "break_evens": "ratio_from:float ratio_to:float? model:text",
    "offsets": f"model:text offset:float? cost_before:float? cost_after:float? gain:float? {_INTERVAL} n:int "
    "measured_on:text note:text?",
    "findings": f"model:text rank:int {_SLICE} kind:text n:int excess_loss:float? p_adjusted:float message:text",
    "large_errors": _ERRORS,
    "extremes": _ERRORS,
    "tails": "model:text loss:text worst_share:float? threshold:float? n_under:int? n_over:int? mean_loss:float? "
    "rank:int? n_removed:int? mean_loss_without:float? rank_without:int?",
    "gates": f"gate:int model:text {_SLICE} metric:text value:float? limit:float? n:int passed:bool? message:text",
    "checks": "check:text severity:text column:text? rows:int examples:list message:text",
    "timeline": "model:text period:text n:int mae:float? bias:float?",
    "error_distribution": "model:text error_from:float? error_to:float? share:float?",
    "calibration": "model:text band:int share:float? mean_prediction:float? mean_actual:float?",
    "trend": f"past_run_id:text created_at:text model:text metric:text value:float? {_INTERVAL}",
}
_CHOICES = {
    "direction": ["under", "over", "unclear"],
    "verdict": ["better", "worse", "unclear"],
    "severity": ["passed", "info", "warning"],
}
_SHARES = ("under_rate", "over_rate", "p_value", "p_adjusted")

SCHEMAS = {
    table: pa.schema(
        pa.field(name, _TYPES[kind.rstrip("?")], nullable=kind.endswith("?"))
        for name, kind in (column.split(":") for column in f"run_id:text {columns}".split())
    )
    for table, columns in _COLUMNS.items()
}


def conformed(name: str, content: pa.Table | Sequence[Mapping[str, Any]], run_id: str) -> pa.Table:
    """An Arrow table or a list of rows as the table `name`. Whatever is not finite becomes null.

    Text may be dictionary-encoded in memory. It is plain text once stored, or in pandas.
    """
    schema, rows = SCHEMAS[name], len(content)
    if not rows:
        return schema.empty_table()

    def column(field: pa.Field) -> pa.Array:
        if isinstance(content, pa.Table):
            given = content[field.name]
            return given if pa.types.is_dictionary(given.type) else given.cast(field.type)
        values = [row.get(field.name) for row in content]
        if field.type != pa.float64():
            return pa.array(values, field.type)
        numbers = np.array(values, np.float64)
        return pa.array(numbers + 0.0, mask=~np.isfinite(numbers))

    columns = [pa.DictionaryArray.from_arrays(np.zeros(rows, np.int8), [run_id]), *map(column, list(schema)[1:])]
    return pa.table(columns, pa.schema(f.with_type(each.type) for f, each in zip(schema, columns, strict=True)))


def to_pandas(name: str, table: pa.Table) -> pd.DataFrame:
    """Columns that may be null keep their type, whether or not this run has a null in them."""
    frame = table.cast(SCHEMAS[name]).to_pandas()
    for field in table.schema:
        if field.nullable and field.type in (pa.bool_(), pa.int64()):
            frame[field.name] = frame[field.name].astype("boolean" if field.type == pa.bool_() else "Int64")
        elif pa.types.is_list(field.type):
            frame[field.name] = pd.Series(table[field.name].to_pylist(), dtype=object)
    return frame


def verify(name: str, table: pa.Table) -> None:
    """The last guard before a table is stored."""
    frame = pd.DataFrame({field.name: pd.arrays.ArrowExtensionArray(table[field.name]) for field in table.schema})
    if len(table) and (errors := failures(_pandera_schema(name), frame)):
        raise OffbyError(f"The result table {name} is invalid, which is a fault in offby: {str(errors[0])[:500]}")


@cache
def _pandera_schema(name: str) -> pandera.DataFrameSchema:
    def holds(test: Any, words: str) -> pandera.Check:
        return pandera.Check(
            lambda column: pc.all(test(pa.array(column))).as_py() is not False, name=words, ignore_na=False
        )

    def column(field: pa.Field) -> pandera.Column:
        checks = [holds(pc.is_finite, "finite")] if field.type == pa.float64() else []
        if field.name in _SHARES:
            checks.append(holds(lambda v: pc.less_equal(pc.abs(pc.subtract(v, 0.5)), 0.5 + 1e-9), "from 0 to 1"))
        if choices := _CHOICES.get(field.name):
            checks.append(holds(lambda values: pc.is_in(values, pa.array([*choices, None])), f"one of {choices}"))
        return pandera.Column(checks=checks, nullable=field.nullable)

    return pandera.DataFrameSchema({field.name: column(field) for field in SCHEMAS[name]}, strict=True, ordered=True)
