"""Holds each batch to the schema, and chooses the rows that are scored."""

from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from offby.config.settings import Rule
from offby.metrics.expression import Floats, Truths
from offby.reading.batch import Batch
from offby.reading.problems import Problems, Violation, not_a_number, not_a_time
from offby.reading.source import Source
from offby.reading.values import is_fractional, truths
from offby.validation.requirements import Requirements

NO_OUTCOME, NO_PREDICTION = "no_outcome", "no_prediction"


@dataclass
class ValidationReport:
    """The account of the rows seen so far."""

    read: int = 0
    excluded: Counter[str] = field(default_factory=Counter)  # rows, by reason
    fell_back: Counter[str] = field(default_factory=Counter)  # scored rows, by the column that lacks them
    problems: Problems = field(default_factory=Problems)  # these refuse the input
    notices: Problems = field(default_factory=Problems)  # these do not
    schema_in_batches: bool = False  # whether the user's own schema saw one batch at a time

    def merge(self, other: "ValidationReport") -> None:
        self.read += other.read
        self.excluded.update(other.excluded)
        self.fell_back.update(other.fell_back)
        self.problems.merge(other.problems)
        self.notices.merge(other.notices)


@dataclass(frozen=True)
class Validator(Requirements):
    @classmethod
    def for_source(cls, requirements: Requirements, source: Source) -> "Validator":
        """A time column that holds numbers counts steps, and a rule's bounds are as precise as its column."""

        def rounded(rule: Rule) -> Rule:
            ends = {"min": rule.min, "max": rule.max}
            bounds = {end: float(np.float32(bound)) for end, bound in ends.items() if bound is not None}
            return rule.model_copy(update=bounds) if source.layout.types[rule.column] == pa.float32() else rule

        steps = tuple(name for name in requirements.times if name in source.numeric)
        return replace(
            cls(**vars(requirements)),
            times=tuple(name for name in requirements.times if name not in steps),
            optional=requirements.optional + steps,
            rules=tuple(map(rounded, requirements.rules)),
        )

    def scored(self, batch: Batch) -> Batch:
        left_out = self._left_out(batch)
        return batch.take(np.flatnonzero(~left_out)) if left_out is not None else batch

    def without_outcome(self, batch: Batch) -> Batch | None:
        gaps = _gaps(batch, self.actual)
        return None if gaps is None else batch.take(np.flatnonzero(gaps))

    def check(self, batch: Batch, report: ValidationReport) -> None:
        """Validate the batch, and enter it in the report."""
        from offby.validation.schema import row_schema  # see warming.py

        report.read += len(batch)
        rows = row_schema(self)
        frame = pd.DataFrame({name: self._typed(batch, name) for name in rows.schema.columns}, copy=False)
        for violation, wrong in rows.failing_rows(frame):
            is_number = violation.column in self.numbers
            unreadable = batch.read_numbers(violation.column).unreadable if is_number else None
            report.problems.note(violation, batch, wrong if unreadable is None else wrong & ~unreadable, self.ids)
        for name in self.numbers:
            report.problems.note(not_a_number(name), batch, batch.read_numbers(name).unreadable, self.ids)
        for name in self.times:
            report.problems.note(not_a_time(name), batch, batch.times(name).unreadable, self.ids)
        self._account(batch, report)

    def check_totals(self, report: ValidationReport) -> None:
        """The rules that speak of all rows together."""
        for rule in self.rules:
            tally = report.notices.found.get(_missing(rule.column))
            if rule.max_missing is not None and tally and tally.rows > rule.max_missing * report.read:
                what = f'no value in "{rule.column}", and your rule allows that in {rule.max_missing * 100:g}%'
                report.problems.add(Violation("rule_max_missing", rule.column, what), tally)

    def _typed(self, batch: Batch, name: str) -> Floats | pd.arrays.ArrowExtensionArray:
        """The column in the schema's type. A cell that does not convert is missing here, and is reported as that."""
        if name in self.numbers:
            return batch.numbers(name)
        return pd.arrays.ArrowExtensionArray(batch.keys(name) if name in self.ids else batch.column(name))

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
        for name in batch.layout.fallbacks:
            gaps = batch.gaps_in_file(name)
            report.fell_back[name] += int(np.count_nonzero(gaps if left_out is None else gaps & ~left_out))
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


def _missing(column: str) -> Violation:
    return Violation("missing", column, f'no value in "{column}"')


def _gaps(batch: Batch, name: str) -> Truths | None:
    values = batch.numbers(name)
    return batch.once(("gaps", name), lambda: np.isnan(values) if np.isnan(values.min()) else None)
