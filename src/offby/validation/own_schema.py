"""A pandera schema of the user's own, run on the predictions as they were written.

An input that fits in memory is validated as one frame. A larger one is validated batch by batch, with `unique` checked
across the batches, and a schema whose checks need all the rows at once is refused.
"""

import copy
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pandera.pandas as pandera
import pyarrow as pa
import pyarrow.compute as pc
from pandera.errors import SchemaError

from offby.config import code
from offby.errors import ConfigError
from offby.reading.batch import Batch, Derived
from offby.reading.files import Described, find_column
from offby.reading.problems import Problems, Tally, Violation
from offby.reading.source import Source
from offby.reading.text.table import TextTable
from offby.reading.values import to_text
from offby.validation.schema import failures

WHOLE_CELLS = 20_000_000  # up to here, the input is validated as one frame
KEY = "(unique key)"
_PROBE_ROWS = 1000


def load_schema(reference: Any) -> pandera.DataFrameSchema:
    schema = code.load(reference)
    schema = schema.to_schema() if hasattr(schema, "to_schema") else schema
    if not isinstance(schema, pandera.DataFrameSchema):
        raise ConfigError("`schema` must name a DataFrameSchema or a DataFrameModel of pandera.pandas.")
    if any(part.drop_invalid_rows for part in [schema, *_components(schema), *filter(None, [schema.index])]):
        raise ConfigError(
            "Your `schema` sets drop_invalid_rows, but offby scores every row or refuses the input, since a model "
            "could gain from dropped rows. Remove that, or drop the rows before you save the predictions."
        )
    return schema


def _levels(schema: pandera.DataFrameSchema) -> list[Any]:
    return list(getattr(schema.index, "indexes", [schema.index])) if schema.index is not None else []


def _components(schema: pandera.DataFrameSchema) -> list[Any]:
    return [*schema.columns.values(), *_levels(schema)]


@dataclass(frozen=True)
class OwnSchema:
    """The schema, fitted to one input's columns."""

    schema: pandera.DataFrameSchema
    columns: list[str]  # to read
    index: list[str]  # those of them that are the frame's index; without any, the rows are numbered

    @classmethod
    def on(cls, schema: pandera.DataFrameSchema, file: Described) -> "OwnSchema":
        index = [name for name in file.index_columns() if name not in schema.columns or schema.index is not None]
        whole = schema.strict or schema.ordered or schema.checks or schema.dtype or schema.parsers
        if whole or any(c.regex or any(k.groupby for k in c.checks) for c in schema.columns.values()):
            names = list(file.names)
        else:
            names = [name for name in [*schema.columns, *(schema.unique or ())] if find_column(file, name)]
        return cls(schema, list(dict.fromkeys([*(names or file.names), *index])), index)

    def fits_in_memory(self, source: Source) -> bool:
        return source.rows * len(self.columns) <= WHOLE_CELLS

    def check_whole(self, source: Source) -> Problems:
        check, batches = SchemaCheck(self), list(source.batches(self.columns))
        if batches:
            origins = tuple(origin for batch in batches for origin in batch.origins)
            check.add(Batch(_concatenated(batches), source.layout, origins))
        return check.problems

    def for_batches(self, source: Source) -> "OwnSchema":
        """Without what `unique_keys` checks. Raises if some check cannot be run on one batch at a time."""
        if (first := next(source.batches(self.columns), None)) is None:
            return self
        frame = self.frame(Batch(first.data[:_PROBE_ROWS], first.layout))
        for subject, check, values in self._checks(frame):
            if not _is_row_by_row(check, values):
                raise ConfigError(
                    f"The check {check.error or check.name} on {subject} of your `schema` judges all rows together, "
                    f"but {source.label} is checked in batches: it has over {WHOLE_CELLS:,} cells, or files "
                    "that differ. Make the check give one answer per row from that row alone, or remove it."
                )
        schema = copy.deepcopy(self.schema)
        for part in [schema, *_components(schema), *filter(None, [schema.index])]:
            part.unique = None if part is schema or hasattr(part, "indexes") else False
        return replace(self, schema=schema)

    def unique_keys(self) -> list[list[str]]:
        """Each set of columns whose values must not repeat."""
        schema, multiple = self.schema, getattr(self.schema.index, "indexes", None)
        keys = [[name] for column in schema.columns.values() if column.unique for name in self._names(column)]
        keys += [[name] for name, level in zip(self.index, _levels(schema), strict=False) if level.unique]
        for together in (schema.unique, schema.index.unique if multiple else None):
            keys.append(
                [name for name in ([together] if isinstance(together, str) else together or ()) if name in self.columns]
            )
        return [key for key in keys if key]

    def frame(self, batch: Batch) -> pd.DataFrame:
        declared = {name: column for column in self.schema.columns.values() for name in self._names(column)}
        declared |= dict(zip(self.index, _levels(self.schema), strict=False))
        frame = pd.DataFrame(
            {n: _series(batch.data[n], declared[n].dtype if n in declared else None) for n in batch.data.column_names}
        )
        if not self.index:
            first_row = batch.origins[0].first_row if batch.origins else 0
            return frame.set_axis(pd.RangeIndex(first_row or 0, (first_row or 0) + len(frame)))
        indexed = frame.set_index(self.index, drop=False)
        indexed.index.names = [None if re.fullmatch(r"__index_level_\d+__", name) else name for name in self.index]
        return indexed.drop(columns=[name for name in self.index if name not in self.schema.columns])

    def _names(self, column: pandera.Column) -> list[str]:
        name = str(column.name)
        return [
            column_name
            for column_name in self.columns
            if (re.match(name, column_name) if column.regex else column_name == name)
        ]

    def _checks(self, frame: pd.DataFrame) -> Iterator[tuple[str, pandera.Check, Any]]:
        yield from (("the frame", check, frame) for check in self.schema.checks)
        for column in self.schema.columns.values():
            yield from ((name, check, frame[name]) for name in self._names(column) for check in column.checks)
        for position, level in enumerate(_levels(self.schema)[: frame.index.nlevels]):
            yield from (
                ("the index", check, pd.Series(frame.index.get_level_values(position))) for check in level.checks
            )


def alike_files(schema: pandera.DataFrameSchema, files: Sequence[Described]) -> list[list[Described]]:
    """The files, grouped by the columns and types that the schema sees in them."""
    groups: dict[object, list[Described]] = {}
    for file in files:
        columns = OwnSchema.on(schema, file).columns
        types = (
            None if isinstance(file, TextTable) else file.type_of(find_column(file, name) or name) for name in columns
        )
        groups.setdefault((*columns, *types), []).append(file)
    return list(groups.values())


def with_key(source: Source, columns: list[str]) -> Source:
    """With the column KEY, which is equal in rows that pandas would call duplicates in these columns."""
    derived = {KEY: Derived(tuple(columns), partial(_key, columns))}
    return replace(
        source, layout=replace(source.layout, types={**source.layout.types, KEY: pa.string()}, derived=derived)
    )


def not_unique(columns: list[str]) -> Violation:
    return Violation(
        "own_schema", ", ".join(columns), f"failed the check unique of your schema on {', '.join(columns)}"
    )


def _key(columns: list[str], batch: Batch) -> pa.Array:
    texts = (to_text(batch.keys(name)) for name in columns)
    return pc.binary_join_element_wise(*texts, "\x1f", null_handling="replace", null_replacement="\0")


def _concatenated(batches: list[Batch]) -> pa.RecordBatch:
    """A block of a CSV file has no type for a column that is empty in it."""
    table = pa.concat_tables([pa.table(batch.data) for batch in batches], promote_options="permissive")
    return pa.record_batch([column.combine_chunks() for column in table.columns], table.column_names)


def _series(values: pa.Array, declared: Any) -> pd.Series:
    """pandas has several dtypes for one Arrow type. This is the declared one, if it is among them."""
    dtype = getattr(declared, "type", None)
    if isinstance(dtype, pd.ArrowDtype) and dtype.pyarrow_dtype == values.type:
        return values.to_pandas(types_mapper=pd.ArrowDtype)
    if pa.types.is_dictionary(values.type) and dtype is not None and not isinstance(dtype, pd.CategoricalDtype):
        values = values.dictionary_decode()
    if isinstance(dtype, pd.StringDtype) and (values.type in (pa.string(), pa.large_string())):
        return values.to_pandas().astype(dtype)
    if isinstance(dtype, pd.PeriodDtype) and pa.types.is_timestamp(values.type):  # it was read as its start
        return values.to_pandas().dt.to_period(dtype.freq)
    is_nullable = isinstance(dtype, pd.api.extensions.ExtensionDtype) and dtype.kind in "iubf"
    holds_no_nan = pa.types.is_integer(values.type) or pa.types.is_boolean(values.type)
    if (is_nullable and (holds_no_nan or pa.types.is_floating(values.type))) or (
        holds_no_nan and values.null_count and getattr(dtype, "kind", None) in ("i", "u", "b")
    ):
        nullable = pd.array(np.zeros(0, values.type.to_pandas_dtype())).dtype
        return values.to_pandas(types_mapper={values.type: nullable}.get)
    return values.to_pandas()


def _is_row_by_row(check: pandera.Check, values: Any) -> bool:
    """Whether it gives an answer for each row, and the same again when every row is there twice."""
    if check.groupby is not None:
        return False
    if check.element_wise:
        return True
    twice = pd.concat([values, values])
    try:
        once, again = (np.asarray(check(sample).check_output) for sample in (values, twice))
    except Exception:  # such as for a column of the wrong type, which validation then reports
        return True
    return once.ndim > 0 and np.array_equal(np.concatenate([once, once]), again)


@dataclass
class SchemaCheck:
    own: OwnSchema
    problems: Problems = field(default_factory=Problems)

    def add(self, batch: Batch) -> None:
        frame = self.own.frame(batch)
        for error in failures(self.own.schema, frame):
            column = str(error.column_name or getattr(error.schema, "name", None) or "")
            name = getattr(error.check, "error", None) or getattr(error.check, "name", None) or error.check
            subject = column or ("the index" if isinstance(error.schema, pandera.Index | pandera.MultiIndex) else "")
            what = f"failed the check {name} of your schema{f' on {subject}' if subject else ''}"
            if (wrong := _failing_rows(error, frame)) is not None:
                violation = Violation("own_schema", column, what, shows_value=column in batch.data.column_names)
                self.problems.note(violation, batch, wrong)
                continue
            files = Counter[str]()
            for origin in batch.origins:
                files[origin.file] += origin.rows
            self.problems.add(Violation("own_schema", column, what, f"pandera says: {str(error)[:200]}"), Tally(files))

    def merge(self, other: "SchemaCheck") -> None:
        self.problems.merge(other.problems)


def _failing_rows(error: SchemaError, frame: pd.DataFrame) -> Any:
    """None where the fault lies with a column as a whole, or pandera's labels do not tell the rows."""
    labels = error.failure_cases.get("index") if isinstance(error.failure_cases, pd.DataFrame) else None
    of_index = isinstance(error.schema, pandera.Index | pandera.MultiIndex)
    if labels is None or labels.isna().any() or frame.index.nlevels > 1:
        return None
    if of_index:  # its rows are counted from 0
        wrong = np.isin(np.arange(len(frame)), labels.to_numpy())
    else:
        wrong = frame.index.isin(labels) if frame.index.is_unique else np.zeros(0, bool)
    return wrong if wrong.any() else None
