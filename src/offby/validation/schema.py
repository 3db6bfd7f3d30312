"""The pandera schema of the input: the user's columns, with their types, nullability and checks.

A check returns True for a column that passes, which is quick to tell, and else its verdict on each row.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pandera.pandas as pandera
import pyarrow as pa
import pyarrow.compute as pc
from pandera.config import ValidationDepth, config_context
from pandera.errors import SchemaError, SchemaErrorReason, SchemaErrors

from offby.compiled.scans import all_within
from offby.metrics.expression import Truths
from offby.reading.problems import Violation, no_key
from offby.reading.values import encode, to_text, truths
from offby.validation.requirements import Requirements
from offby.words import MISSING, listing

Verdict: TypeAlias = bool | pd.Series

_LARGEST = float(np.finfo(np.float64).max)
_DROP = (
    "Fix the file, or set `missing_predictions: drop` (--missing-predictions drop) to score every model on the rows "
    "that all of them cover. With `fallback`, a model takes another's prediction instead."
)


def failures(schema: Any, frame: pd.DataFrame) -> list[SchemaError]:
    """Run a pandera schema, whatever the environment says about switching validation off."""
    with config_context(validation_enabled=True, validation_depth=ValidationDepth.SCHEMA_AND_DATA):
        try:
            schema.validate(frame, lazy=True, inplace=True)
        except SchemaErrors as errors:
            return list(errors.schema_errors)
    return []


class RowSchema:
    """All that a single row must hold, so that it can be run batch by batch."""

    def __init__(self, requirements: Requirements) -> None:
        self._requirements, self._violations = requirements, dict[str, Violation]()
        listed = (rule.column for rule in requirements.rules if rule.allowed is not None)
        names = dict.fromkeys([*requirements.numbers, *requirements.ids, *listed])
        self.schema = pandera.DataFrameSchema(
            {name: self._column(name) for name in names}, checks=list(self._presence_checks())
        )

    def failing_rows(self, frame: pd.DataFrame) -> Iterator[tuple[Violation, Truths]]:
        """Each way in which the frame fails the schema, in the user's terms, with the rows at fault."""
        for error in failures(self.schema, frame):
            if error.reason_code is SchemaErrorReason.SERIES_CONTAINS_NULLS:
                yield no_key(error.schema.name), frame[error.schema.name].isna().to_numpy()
            elif error.check_output is None:
                raise error
            else:
                yield self._violations[error.check.name], ~np.asarray(error.check_output, bool)

    def _column(self, name: str) -> pandera.Column:
        return pandera.Column(
            np.float64 if name in self._requirements.numbers else None,
            checks=list(self._column_checks(name)),
            nullable=name not in self._requirements.ids,
        )

    def _column_checks(self, name: str) -> Iterator[pandera.Check]:
        def between(check: str, what: str, low: float, high: float) -> pandera.Check:
            return self._check(Violation(check, name, what, shows_value=True), partial(_within, low=low, high=high))

        if name in self._requirements.numbers:
            infinite = Violation("finite", name, f'an infinite value in "{name}"', "Fix what produced it.")
            yield self._check(infinite, partial(_within, low=-_LARGEST, high=_LARGEST))
        if name in self._requirements.non_negative:
            yield between("non_negative", f'a negative value in "{name}"', 0, np.inf)
        for rule in (rule for rule in self._requirements.rules if rule.column == name):
            if rule.min is not None:
                yield between("rule_min", f'"{name}" below {rule.min:g}', rule.min, np.inf)
            if rule.max is not None:
                yield between("rule_max", f'"{name}" above {rule.max:g}', -np.inf, rule.max)
            if rule.allowed is not None:
                spelled = (MISSING if value is None else value for value in rule.allowed)
                what = f'a value in "{name}" other than {listing(spelled, last="or")}'
                unlisted = Violation("rule_allowed", name, what, shows_value=True)
                yield self._check(unlisted, partial(_is_listed, allowed=[v for v in rule.allowed if v is not None]))

    def _presence_checks(self) -> Iterator[pandera.Check]:
        """Checks of the frame, since a row that is not scored needs no prediction or weight."""
        requirements = self._requirements
        for name in dict.fromkeys([*requirements.predictions, *requirements.required]):
            if name in requirements.deciding_columns:
                continue
            if name in requirements.predictions:
                violation = Violation("prediction_present", name, f'no prediction in "{name}"', _DROP)
            else:
                violation = Violation("value_present", name, f'no value in "{name}"')
            yield self._check(violation, partial(_present_if_scored, name=name, deciding=requirements.deciding_columns))

    def _check(self, violation: Violation, test: Callable[..., Verdict]) -> pandera.Check:
        name = f"no row has {violation.what}"
        self._violations[name] = violation
        return pandera.Check(test, name=name, ignore_na=False)


@lru_cache(maxsize=64)
def row_schema(requirements: Requirements) -> RowSchema:
    return RowSchema(requirements)


def table_schema(
    requirements: Requirements, others: Sequence[str], may_lack: Collection[str]
) -> pandera.DataFrameSchema:
    """The row schema, with what a run checks across batches: unique ids, and the share of missing values.

    `others` are columns of any type. Those in `may_lack` may come from elsewhere.
    """
    rows = RowSchema(requirements).schema
    columns = {name: pandera.Column(nullable=True) for name in [*requirements.columns, *others]} | rows.columns
    for name, column in columns.items():
        column.required, column.coerce = name not in may_lack, name in requirements.numbers
    for rule in requirements.rules:
        if rule.max_missing is not None:
            test = partial(_mostly_present, most_missing=rule.max_missing)
            name = f'at most {rule.max_missing * 100:g}% of the rows have no value in "{rule.column}"'
            columns[rule.column].checks.append(pandera.Check(test, name=name, ignore_na=False))
    return pandera.DataFrameSchema(columns, checks=rows.checks, unique=list(requirements.ids) or None)


def _within(column: pd.Series, low: float, high: float) -> Verdict:
    """A missing value passes."""
    values = np.ascontiguousarray(column.to_numpy(np.float64))
    return bool(all_within(values, low, high, True)) or ~((column < low) | (column > high))


def _present_if_scored(frame: pd.DataFrame, name: str, deciding: Sequence[str]) -> Verdict:
    if name not in frame or all_within(np.ascontiguousarray(frame[name], np.float64), -np.inf, np.inf, False):
        return True
    lacking = frame[name].isna().to_numpy()
    for other in (other for other in deciding if other in frame):
        lacking = lacking & frame[other].notna().to_numpy()
    return not lacking.any() or pd.Series(~lacking, frame.index)


def _is_listed(column: pd.Series, allowed: Sequence[str]) -> Verdict:
    """A missing value passes."""
    codes, values = encode(pa.table({"values": column})["values"].combine_chunks())
    spellings = pa.array([*allowed, *(value.removesuffix(".0") for value in allowed), None], pa.string())
    listed = truths(pc.is_in(to_text(values), spellings))
    if values.type == pa.float64():  # it may have been stored as float32
        narrow = values.cast(pa.float32())
        listed = listed | truths(pc.and_kleene(pc.equal(narrow, values), pc.is_in(to_text(narrow), spellings)))
    return bool(listed[codes].all()) or pd.Series(listed[codes], column.index)


def _mostly_present(column: pd.Series, most_missing: float) -> bool:
    return bool(column.isna().sum() <= most_missing * len(column))
