"""The columns and types of every result table, which are the same whatever the input."""

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from offby.analyses import ANALYSES
from offby.decision.stored import GATES
from offby.errors import OffbyError
from offby.monitoring.tables import CHANGES, PERIODS
from offby.tables import INTERVAL, MODEL, NUMBER, TEXT, Content, column, optional, required, schema

if TYPE_CHECKING:
    import pandera.pandas as pandera

TREND = schema(
    required("past_run_id", TEXT),
    required("created_at", TEXT),
    MODEL,
    required("metric", TEXT),
    optional("value", NUMBER),
    *INTERVAL,
)
SCHEMAS = {name: table for analysis in ANALYSES for name, table in analysis.tables.items()} | {
    "changes": CHANGES,
    "periods": PERIODS,
    "gates": GATES,
    "trend": TREND,
}

# What a column of this name may hold, in any table.
_CHOICES = {
    "direction": ["under", "over", "worse", "better", "unclear"],
    "verdict": ["better", "worse", "unclear"],
    "severity": ["passed", "info", "warning"],
}
_SHARES = ("under_rate", "over_rate", "p_value", "p_adjusted")
_ROUNDING = 1e-9  # by which a share may lie outside 0 to 1


def as_current(name: str, stored: pa.Table | None) -> pa.Table:
    """A table that any release stored, as today's: empty if the run lacks it, and null in a column that it lacks."""
    current = SCHEMAS[name]
    if stored is None:
        return current.empty_table()
    fields = [field if field.name in stored.column_names else field.with_nullable(True) for field in current]
    columns = [stored[f.name] if f.name in stored.column_names else pa.nulls(len(stored), f.type) for f in fields]
    return pa.table(columns, pa.schema(fields))


def conformed(name: str, content: Content, run_id: str) -> pa.Table:
    """An Arrow table or a list of rows as the table `name`. Whatever is not finite becomes null.

    Text may be dictionary-encoded in memory. It is plain text once stored, or in pandas.
    """
    schema, rows = SCHEMAS[name], len(content)
    if not rows:
        return schema.empty_table()

    def values_of(field: pa.Field) -> pa.Array:
        if isinstance(content, pa.Table):
            given = content[field.name]
            return given if pa.types.is_dictionary(given.type) else given.cast(field.type)
        values = [row.get(field.name) for row in content]
        return column(np.array(values, np.float64)) if field.type == NUMBER else pa.array(values, field.type)

    columns = [pa.DictionaryArray.from_arrays(np.zeros(rows, np.int8), [run_id]), *map(values_of, list(schema)[1:])]
    fields = (field.with_type(values.type) for field, values in zip(schema, columns, strict=True))
    return pa.table(columns, pa.schema(fields))


def to_pandas(name: str, table: pa.Table) -> pd.DataFrame:
    """Columns that may be null keep their type, whether or not this run has a null in them."""
    frame = table.cast(pa.schema(field.with_nullable(True) for field in SCHEMAS[name])).to_pandas()
    for field in table.schema:
        if field.nullable and field.type in (pa.bool_(), pa.int64()):
            frame[field.name] = frame[field.name].astype("boolean" if field.type == pa.bool_() else "Int64")
        elif pa.types.is_list(field.type):
            frame[field.name] = pd.Series(table[field.name].to_pylist(), dtype=object)
    return frame


def over_all_rows(table: pa.Table) -> pa.Table:
    """The rows of a table with slices that are for no slice."""
    return table.take(np.flatnonzero(pc.list_value_length(table["slice_values"]).to_numpy() == 0))


def verify(name: str, table: pa.Table) -> None:
    """The last guard before a table is stored."""
    from offby.validation.schema import failures

    frame = pd.DataFrame({field.name: pd.arrays.ArrowExtensionArray(table[field.name]) for field in table.schema})
    if len(table) and (errors := failures(_pandera_schema(table.schema), frame)):
        raise OffbyError(f"The result table {name} is invalid, which is a fault in offby: {str(errors[0])[:500]}")


@cache
def _pandera_schema(declared: pa.Schema) -> "pandera.DataFrameSchema":
    import pandera.pandas as pandera

    def is_share(values: pa.Array) -> pa.Array:
        return pc.and_(pc.greater_equal(values, -_ROUNDING), pc.less_equal(values, 1 + _ROUNDING))

    def holds(test: Callable[[pa.Array], pa.Array], words: str) -> pandera.Check:
        return pandera.Check(
            lambda values: pc.all(test(pa.array(values))).as_py() is not False, name=words, ignore_na=False
        )

    def declaration(field: pa.Field) -> pandera.Column:
        checks = [holds(pc.is_finite, "finite")] if field.type == pa.float64() else []
        if field.name in _SHARES:
            checks.append(holds(is_share, "from 0 to 1"))
        if choices := _CHOICES.get(field.name):
            checks.append(holds(lambda values: pc.is_in(values, pa.array([*choices, None])), f"one of {choices}"))
        return pandera.Column(checks=checks, nullable=field.nullable)

    return pandera.DataFrameSchema({field.name: declaration(field) for field in declared}, strict=True, ordered=True)
