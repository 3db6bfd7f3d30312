"""The two kinds of pass: one that validates every row as it sums, and later ones over rows known to be good."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Generic

from offby.aggregates.plan import AggregationPlan
from offby.budget import Budget
from offby.engine.distribution import is_exact
from offby.engine.exact import settle
from offby.engine.job import Accumulator, Excess, Job, Outgrown, PassResult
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
    budget: Budget
    may_keep_rows: bool = True

    @property
    def keeps_every_value(self) -> bool:
        return self._kept_bytes is not None

    @property
    def _kept_bytes(self) -> float | None:
        rows = self.source.rows
        may_keep = self.may_keep_rows and is_exact(rows)
        return self.budget.kept_rows(rows, len(self.validator.numbers)) if may_keep else None

    def aggregate(self, plan: AggregationPlan, report: ValidationReport | None = None) -> PassResult:
        """With a `report`, it is the pass that validates. Without one, the rows must be known to be good.

        Where the sums outgrow the memory, it tries again without keeping the rows, and then with the quantiles apart.
        """
        if self.keeps_every_value:
            with suppress(Outgrown):
                return self._once(plan, report)
        try:
            return replace(self, may_keep_rows=False)._on_the_grid(plan, report)
        except Outgrown as outgrown:
            raise self._too_large(outgrown) from None

    def _on_the_grid(self, plan: AggregationPlan, report: ValidationReport | None) -> PassResult:
        result = None
        try:
            result = self._once(plan, report, can_divide=bool(plan.quantiles))
        except Outgrown as outgrown:
            if outgrown.excess is not Excess.QUANTILES:
                raise
        result = result or self._with_quantiles_apart(plan, report)  # once no traceback holds the sums
        exact = set(plan.quantiles) if is_exact(self.source.rows) else exact_terms(plan, result)
        settle(list(searches(plan, result.aggregates, exact)), plan.weight, partial(self.again, "Refining"))
        approximate = tuple(term.name for term in plan.quantiles if term not in exact)
        aggregates = replace(result.aggregates, approximate=approximate)
        return replace(result, aggregates=aggregates, histogram=recentred(plan, result, self._once))

    def _with_quantiles_apart(self, plan: AggregationPlan, report: ValidationReport | None) -> PassResult:
        """The sums in one pass, and then the quantiles of as many terms at a time as fit."""
        result, terms = self._once(replace(plan, quantiles={}), report), list(plan.quantiles)
        slicings = {slicing: wanted for slicing, wanted in plan.slicings.items() if wanted.quantiles}
        at_once = math.ceil(len(terms) / 2)
        while terms:
            some = {term: plan.quantiles[term] for term in terms[:at_once]}
            part = AggregationPlan(plan.actual, plan.weight, slicings=slicings, quantiles=some)
            try:
                result = result.with_quantiles_of(self._once(part, can_divide=len(some) > 1))
                del terms[:at_once]
            except Outgrown as outgrown:
                if len(some) == 1 or outgrown.excess is not Excess.QUANTILES:
                    raise
                at_once = math.ceil(len(some) / 2)
        return result

    def _once(
        self, plan: AggregationPlan, report: ValidationReport | None = None, can_divide: bool = False
    ) -> PassResult:
        """On as many threads as fit. A caller that `can_divide` the quantiles is left to make room for those."""
        job = Job(plan, self.keeps_every_value, self.source.numeric)
        columns = len({*job.columns, *(self.validator.columns if report else ())})
        summaries = self.budget.threads(self.runner.summaries_here(self.source), columns)
        while True:
            passes = replace(self, runner=self.runner.within(summaries))
            start = partial(Accumulator, job, self.budget.allowance(summaries, columns, self._kept_bytes or 0))
            try:
                if report:  # it is written to only by a pass that ends
                    return passes.validating(job.columns, start, report).result(summaries)
                return passes.again("Fitting", job.columns, start).result(summaries)
            except Outgrown as outgrown:
                is_for_the_caller = can_divide and outgrown.excess is Excess.QUANTILES
                if is_for_the_caller or summaries == 1 or outgrown.excess is Excess.RESULTS:
                    raise
            summaries = math.ceil(summaries / 2)

    def _too_large(self, outgrown: Outgrown) -> InputRefused:
        is_quantiles = outgrown.excess is Excess.QUANTILES
        fewer = "List `metrics` without median_ae and p90_ae" if is_quantiles else "Use fewer slices, models or metrics"
        return InputRefused(
            f"Refused {self.source.label}: {outgrown.excess.value} for {outgrown.of_what} do not fit in memory. "
            f"{fewer}, or allow more. {self.budget.advice()}"
        )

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
