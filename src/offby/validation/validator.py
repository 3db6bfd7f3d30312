"""The pandera schema that every batch must pass, and the choice of the rows that are scored."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pandas as pd
import pandera.pandas as pandera
import pyarrow as pa
import pyarrow.compute as pc
from pandera.config import ValidationDepth, config_context
from pandera.errors import SchemaError, SchemaErrors

from offby.compiled.scans import all_within
from offby.config.settings import Rule
from offby.metrics.expression import Floats, Truths
from offby.reading.batch import Batch
from offby.reading.problems import Problems, Violation, no_key, not_a_number, not_a_time
from offby.reading.source import Source
from offby.reading.values import encode, is_fractional, to_text, truths
from offby.words import listing

NO_OUTCOME, NO_PREDICTION = "no_outcome", "no_prediction"
_DROP = (
    "Fix the file, or set `missing_predictions: drop` (--missing-predictions drop) to score every model on the rows "
    "that all of them cover."
)


def failures(schema: Any, frame: pd.DataFrame) -> list[SchemaError]:
    """Run a pandera schema, whatever the environment says about switching validation off."""
    with config_context(validation_enabled=True, validation_depth=ValidationDepth.SCHEMA_AND_DATA):
        try:
            schema.validate(frame, lazy=True, inplace=True)
        except SchemaErrors as errors:
            return list(errors.schema_errors)
    return []


@dataclass
class ValidationReport:
    """The account of the rows seen so far."""

    read: int = 0
    excluded: Counter[str] = field(default_factory=Counter)  # rows, by reason
    problems: Problems = field(default_factory=Problems)  # these refuse the input
    notices: Problems = field(default_factory=Problems)  # these do not
    schema_in_batches: bool = False  # whether the user's own schema saw one batch at a time

    def merge(self, other: "ValidationReport") -> None:
        self.read += other.read
        self.excluded.update(other.excluded)
        self.problems.merge(other.problems)
        self.notices.merge(other.notices)


@dataclass(frozen=True)
class Validator:
    actual: str
    predictions: tuple[str, ...]
    required: tuple[str, ...] = ()  # numbers that every scored row must have
    non_negative: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()  # numbers that may be missing
    times: tuple[str, ...] = ()
    ids: tuple[str, ...] = ()
    blocks: tuple[str, ...] = ()  # the time and the cluster, whose gaps are counted
    rules: tuple[Rule, ...] = field(default=(), hash=False)
    drop: bool = False

    def for_source(self, source: Source) -> "Validator":
        """A time column that holds numbers counts steps, and a rule's bounds are as precise as its column."""

        def rounded(rule: Rule) -> Rule:
            bounds = {end: float(np.float32(at)) for end in ("min", "max") if (at := getattr(rule, end)) is not None}
            return rule.model_copy(update=bounds) if source.layout.types[rule.column] == pa.float32() else rule

        steps = tuple(name for name in self.times if name in source.numeric)
        times = tuple(name for name in self.times if name not in steps)
        return replace(self, times=times, optional=self.optional + steps, rules=tuple(map(rounded, self.rules)))

    @property
    def numbers(self) -> list[str]:
        bounded = (rule.column for rule in self.rules if rule.min is not None or rule.max is not None)
        return list(dict.fromkeys([self.actual, *self.predictions, *self.required, *self.optional, *bounded]))

    @property
    def columns(self) -> list[str]:
        return [*self.numbers, *self.times, *self.ids, *self.blocks, *(rule.column for rule in self.rules)]

    @property
    def deciding_columns(self) -> list[str]:
        """The columns that `scored` reads."""
        return [self.actual, *(self.predictions if self.drop else ())]

    def scored(self, batch: Batch) -> Batch:
        left_out = self._left_out(batch)
        return batch.take(np.flatnonzero(~left_out)) if left_out is not None else batch

    def check(self, batch: Batch, report: ValidationReport) -> None:
        """Validate the batch, and enter it in the report."""
        report.read += len(batch)
        schema, violations = _schema(self)
        frame = {str(at): column for at, column in enumerate(self._frame(batch))}
        for error in failures(schema, pd.DataFrame(frame, copy=False)):
            if error.check_output is None:
                raise error
            wrong = ~np.asarray(error.check_output, bool)
            violation = violations[error.check.name]
            unreadable = batch.read_numbers(violation.column)[1]
            report.problems.note(violation, batch, wrong if unreadable is None else wrong & ~unreadable, self.ids)
        for violation, rows in self._unusable(batch):
            report.problems.note(violation, batch, rows, self.ids)
        self._account(batch, report)

    def check_totals(self, report: ValidationReport) -> None:
        """The rules that speak of all rows together."""
        for rule in self.rules:
            tally = report.notices.found.get(_missing(rule.column))
            if rule.max_missing is not None and tally and tally.rows > rule.max_missing * report.read:
                what = f'no value in "{rule.column}", and your rule allows that in {rule.max_missing * 100:g}%'
                report.problems.add(Violation("rule_max_missing", rule.column, what), tally)

    def _frame(self, batch: Batch) -> Iterator[Floats]:
        """The numbers to validate. A row that is not scored needs no prediction or weight."""
        left_out = self._left_out(batch)
        for name in self.numbers:
            values = batch.numbers(name)
            if left_out is not None and name in (*self.predictions, *self.required):
                values = np.where(left_out & np.isnan(values), _EXCUSED, values)
            yield values

    def _unusable(self, batch: Batch) -> Iterator[tuple[Violation, Truths | None]]:
        """What the float frame cannot show: cells that did not convert, and keys."""
        yield from ((not_a_number(name), batch.read_numbers(name)[1]) for name in self.numbers)
        yield from ((not_a_time(name), batch.times(name).unreadable) for name in self.times)
        for name in self.ids:
            if batch.keys(name).null_count:
                yield no_key(name), truths(batch.keys(name).is_null())
        for rule in self.rules:
            if rule.allowed is not None:
                codes, values = encode(batch.column(rule.column))
                allowed = pa.array([*rule.allowed, *(a.removesuffix(".0") for a in rule.allowed), None], pa.string())
                what = f'a value in "{rule.column}" other than {listing(rule.allowed, last="or")}'
                violation = Violation("rule_allowed", rule.column, what, shows_value=True)
                yield violation, ~truths(pc.is_in(to_text(values), allowed))[codes]

    def _left_out(self, batch: Batch) -> Truths | None:
        def compute() -> Truths | None:
            gaps = [gap for name in self.deciding_columns if (gap := _gaps(batch, name)) is not None]
            return np.logical_or.reduce(gaps) if gaps else None

        return batch.once("left out", compute)

    def _account(self, batch: Batch, report: ValidationReport) -> None:
        left_out, no_outcome = self._left_out(batch), _gaps(batch, self.actual)
        if left_out is not None:
            without_outcome = 0 if no_outcome is None else int(no_outcome.sum())
            report.excluded += Counter(
                {NO_OUTCOME: without_outcome, NO_PREDICTION: int(left_out.sum()) - without_outcome}
            )
        watched = [
            *self.deciding_columns,
            *self.blocks,
            *(rule.column for rule in self.rules if rule.max_missing is not None),
        ]
        for name in dict.fromkeys(watched):
            report.notices.note(_missing(name), batch, self._absent(batch, name), self.ids)

    def _absent(self, batch: Batch, name: str) -> Truths | None:
        if name in self.numbers or is_fractional(batch.column(name).type):
            return _gaps(batch, name)
        column = batch.times(name).local if name in self.times else batch.column(name)
        return truths(column.is_null()) if column.null_count else None


_EXCUSED = np.float64(np.finfo(np.float64).tiny)  # stands in for a value that is missing and not needed


def _missing(column: str) -> Violation:
    return Violation("missing", column, f'no value in "{column}"')


def _gaps(batch: Batch, name: str) -> Truths | None:
    values = batch.numbers(name)
    return batch.once(("gaps", name), lambda: np.isnan(values) if np.isnan(values.min()) else None)


@lru_cache(maxsize=64)
def _schema(validator: Validator) -> tuple[pandera.DataFrameSchema, dict[str, Violation]]:
    """One column per number that the settings use, and the violation that each named check stands for."""
    violations: dict[str, Violation] = {}

    def check(violation: Violation, low: float, high: float, missing: bool) -> pandera.Check:
        violations[str(len(violations))] = violation
        test: Callable[..., Any] = partial(_within, low=low, high=high, missing=missing)
        return pandera.Check(test, name=str(len(violations) - 1), ignore_na=False, n_failure_cases=1)

    def checks(name: str) -> Iterator[pandera.Check]:
        most = float(np.finfo(np.float64).max)
        yield check(
            Violation("finite", name, f'an infinite value in "{name}"', "Fix what produced it."), -most, most, True
        )
        if name in validator.predictions and name != validator.actual:
            yield check(
                Violation("prediction_present", name, f'no prediction in "{name}"', _DROP), -np.inf, np.inf, False
            )
        elif name in validator.required:
            yield check(Violation("value_present", name, f'no value in "{name}"'), -np.inf, np.inf, False)
        if name in validator.non_negative:
            yield check(Violation("non_negative", name, f'a negative value in "{name}"', "", True), 0, np.inf, True)
        for rule in (rule for rule in validator.rules if rule.column == name):
            if rule.min is not None:
                yield check(
                    Violation("rule_min", name, f'"{name}" below {rule.min:g}', "", True), rule.min, np.inf, True
                )
            if rule.max is not None:
                yield check(
                    Violation("rule_max", name, f'"{name}" above {rule.max:g}', "", True), -np.inf, rule.max, True
                )

    columns = {
        str(at): pandera.Column(checks=list(checks(name)), nullable=True) for at, name in enumerate(validator.numbers)
    }
    return pandera.DataFrameSchema(columns), violations


def _within(column: pd.Series, low: float, high: float, missing: bool) -> Any:
    """True for a column that passes, which is quick to tell; else the verdict on each row."""
    values = column.to_numpy()
    if all_within(values, low, high, missing):
        return True
    passed = ((low <= values) & (values <= high)) | (values == _EXCUSED) | (missing & np.isnan(values))
    return bool(passed.all()) or pd.Series(passed)
