"""The two kinds of pass: one that validates every row as it sums, and later ones over rows known to be good."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Generic

from offby.aggregates.plan import AggregationPlan
from offby.engine.distribution import is_exact
from offby.engine.exact import settle
from offby.engine.job import Accumulator, Job, PassResult
from offby.engine.refining import exact_terms, recentred, searches
from offby.engine.runner import CountsWithoutOutcome, M, Runner
from offby.errors import InputRefused
from offby.reading.batch import Batch
from offby.reading.problems import Tally, repeated_id
from offby.reading.source import Source
from offby.validation.ids import IdHashes, IdRanges, Suspects
from offby.validation.validator import NO_OUTCOME, ValidationReport, Validator


class Nothing:
    """The summary of a pass that only validates."""

    def add(self, batch: Batch) -> None:
        pass

    def merge(self, other: "Nothing") -> None:
        pass


class _Scored(Generic[M]):
    def __init__(self, validator: Validator, start: Callable[[], M]) -> None:
        self.validator, self.summary = validator, start()

    def add(self, batch: Batch) -> None:
        if len(scored := self.validator.scored(batch)):
            self.summary.add(scored)
        if isinstance(self.summary, CountsWithoutOutcome) and (rows := self.validator.without_outcome(batch)):
            self.summary.add_without_outcome(rows)

    def merge(self, other: "_Scored[M]") -> None:
        self.summary.merge(other.summary)


class _Validated(_Scored[M]):
    def __init__(
        self, validator: Validator, start: Callable[[], M], watch: Callable[[], IdRanges | IdHashes | Nothing]
    ) -> None:
        super().__init__(validator, start)
        self.report, self.ids = ValidationReport(), watch()

    def add(self, batch: Batch) -> None:
        self.validator.check(batch, self.report)
        self.ids.add(batch)
        if not self.report.problems:  # else the rest is only read so that one message can name every problem
            super().add(batch)

    def merge(self, other: "_Validated[M]") -> None:  # type: ignore[override]
        self.report.merge(other.report)
        self.ids.merge(other.ids)  # type: ignore[arg-type]
        if not self.report.problems:
            super().merge(other)


@dataclass(frozen=True)
class Passes:
    """Reads one source as often as it is asked to."""

    source: Source
    validator: Validator
    runner: Runner
    threads: int

    @property
    def keeps_every_value(self) -> bool:
        return is_exact(self.source.rows)

    def aggregate(self, plan: AggregationPlan, report: ValidationReport | None = None) -> PassResult:
        """With a `report`, it is the pass that validates. Without one, the rows must be known to be good."""
        result = self._once(plan, report)
        if not result.on_grid:
            return result
        exact = exact_terms(plan, result)
        settle(list(searches(plan, result.aggregates, exact)), plan.weight, partial(self.again, "Refining"))
        approximate = tuple(term.name for term in plan.quantiles if term not in exact)
        aggregates = replace(result.aggregates, approximate=approximate)
        return replace(result, aggregates=aggregates, histogram=recentred(plan, result, self._once))

    def _once(self, plan: AggregationPlan, report: ValidationReport | None = None) -> PassResult:
        job = Job(plan, self.source.rows, self.source.numeric)
        start = partial(Accumulator, job)
        if report is None:
            return self.again("Fitting", job.columns, start).result()
        return self.validating(job.columns, start, report).result()

    def again(self, stage: str, columns: Sequence[str], start: Callable[[], M]) -> M:
        """Summarise the scored rows, without validating them."""
        columns = [*columns, *self.validator.deciding_columns]
        return self.runner.fold(stage, self.source, columns, partial(_Scored, self.validator, start)).summary

    def validating(self, columns: Sequence[str], start: Callable[[], M], report: ValidationReport) -> M:
        """Validate all rows into the report and summarise those that are scored, or refuse the input."""
        source, validator = self.source, self.validator
        unchecked = validator.ids and not source.origins  # matching has already refused repeated ids
        begin = partial(_Validated, validator, start, self._id_watch() if unchecked else Nothing)
        seen = self.runner.fold("Scoring", source, [*columns, *validator.columns], begin)
        report.merge(seen.report)
        validator.check_totals(report)
        if unchecked and (tally := self.repeated(validator.ids, seen.ids)).rows:
            report.problems.add(repeated_id(validator.ids), tally)
        report.problems.refuse(report.read, source.origins.items())
        if report.read == report.excluded.total():
            why = f'all {report.read:,} rows lack a value in "{validator.actual}"'
            why = why if report.excluded[NO_OUTCOME] == report.read else "no row has an outcome and every prediction"
            raise InputRefused(
                f"Refused {source.label}: {why if report.read else 'it has no rows'}, so none can be scored."
            )
        return seen.summary

    def _id_watch(self) -> Callable[[], IdRanges | IdHashes | Nothing]:
        ids = self.validator.ids
        if len(ids) == 1 and self.runner.glance(self.source, ids, lambda batch: IdRanges.ascend(batch.keys(ids[0]))):
            return partial(IdRanges, ids[0])
        return partial(IdHashes, ids) if self.runner.in_process else Nothing

    def repeated(self, ids: Sequence[str], watch: IdRanges | IdHashes | Nothing | None = None) -> Tally:
        """The rows that share their values in these columns with another. `watch` may have seen them all already."""
        above = -1
        if isinstance(watch, IdRanges) and watch.distinct:
            return Tally()
        while self.source.rows:
            if isinstance(watch, IdHashes):
                repeats = watch.repeats(self.threads, above)
            else:
                repeats = self.runner.repeats(self.source, ids, above)
            if not repeats.rows:
                break
            suspects = self.runner.fold("Checking ids", self.source, ids, partial(Suspects, ids, repeats.hashes))
            if (tally := suspects.confirmed(repeats)).rows or repeats.complete:
                return tally
            above = int(repeats.hashes[-1])
        return Tally()
