"""The main pass: settle the slices and the kind of dependence, then validate and sum every row."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from typing import Any

from offby.analysis import bias, checks, costs, findings, large_errors, scores, shapes
from offby.analysis.scorer import FEWEST_BLOCKS, Plan
from offby.analysis.slices import ALL
from offby.analysis.study import ResolvedSettings
from offby.analysis.sums import Measured
from offby.engine.job import Job, Summary
from offby.engine.keys import Blocks, GroupKey, HoldoutSplit, Periods, Values
from offby.engine.passes import Passes
from offby.engine.profile.blocks import find_clusters, find_periods
from offby.engine.profile.slicings import Cuts
from offby.engine.program import AggregationPlan
from offby.engine.tables import MAX_SLICES, Grouping
from offby.errors import InputRefused
from offby.metrics.expression import ONE
from offby.validation.validator import ValidationReport

MAX_MODEL_SLICES = 2_000_000


@dataclass(frozen=True)
class Measurement:
    """The main pass's summary. The ranges say which of its groupings serve what."""

    measured: Measured
    titles: list[str]  # of the searched groupings
    shown: range
    searched: range  # the shown ones, then those of `discover`
    by_series: range
    timeline: range
    window: Mapping[str, str] | None
    halves: HoldoutSplit
    edges: Mapping[str, Sequence[float]]
    passes: Passes

    def again(self, wanted: AggregationPlan, groupings: Sequence[Grouping], blocks: Blocks | None) -> Measured:
        job = Job(wanted, tuple(groupings), self.passes.source.rows, blocks, tuple(range(len(groupings))))
        return Measured(self.passes.again("Fitting", job.columns, partial(Summary, job)))

    def dependence(self) -> dict[str, Any]:
        """How the intervals were made, and the window that they speak for."""
        blocks, window = self.measured.job.blocks, self.window
        if not blocks:
            return {"method": "rows", "description": "treat the rows as independent", "window": window}
        column, by = blocks.key.column, getattr(blocks.key, "by", None)
        if blocks.in_time:
            words = f"allow for dependence over time, between {blocks.named:,} {by or 'step'}s of {column}"
            return {"method": "time", "description": words, "window": window}
        many = f"{blocks.count:,}" if blocks.labels else f"more than {blocks.count:,}"
        words = f"allow for dependence within clusters: {many} {by or 'value'}s of {column}"
        return {"method": "clusters", "description": words, "window": window}


def measure(
    study: ResolvedSettings, passes: Passes, report: ValidationReport, earlier_edges: Mapping[str, Sequence[float]]
) -> Measurement:
    config = study.config
    cuts = [cut for slicing in study.slicings for cut in slicing]
    cut_by = Cuts(passes, cuts, config.discover, study.cluster, earlier_edges)
    periods, window = find_periods(passes, config.columns.time) if config.columns.time else (None, None)
    in_time = periods if periods and periods.count > 1 else None
    clusters = find_clusters(passes, cut_by.cluster) if cut_by.cluster else None
    blocks = clusters or (None if config.intervals.independent else in_time)
    if blocks and blocks.count < FEWEST_BLOCKS and not config.columns.cluster:
        blocks = in_time or blocks  # too few series to cluster by
    halves = HoldoutSplit(study.validator.actual, study.validator.predictions[:1], in_time or clusters)

    shown = [(), *(tuple(cut_by.sliced[cut] for cut in slicing) for slicing in study.slicings)]
    searched = _with_discovered(shown, cut_by.searched)
    limit = min(MAX_SLICES, MAX_MODEL_SLICES // len(study.models))
    groupings = [Grouping(keys, limit=limit) for keys in searched]
    if any(metric.per_series for metric in study.metrics):
        groupings += [Grouping(keys).by_series(config.columns.series or "") for keys in shown]
    by_series = range(len(searched), len(groupings))
    groupings += [Grouping((in_time.key,), blocked=False)] if in_time else []

    plan = Plan(AggregationPlan(study.actual, study.weight), blocked=blocks is not None)
    for module in (scores, bias, costs, large_errors, findings, checks):
        module.plan(plan, study)
    keep = large_errors.keep(
        study, [*(key for keys in searched for key in keys), *([in_time.key] if in_time else [])], passes.source.numeric
    )
    job = Job(
        plan.wanted, tuple(groupings), passes.source.rows, blocks, shapes=shapes.terms(study), halves=halves, keep=keep
    )
    per_series = any(each.quantiles for metric in study.metrics if metric.per_series for each in study.scores(metric))
    job = replace(job, with_quantiles=(*range(len(shown)), *(by_series if per_series else ())))
    measured = Measured(passes.validating(job.columns, partial(Summary, job), report))
    if not measured.overall.total(ONE)[0] > 0:
        raise InputRefused(f'Refused {passes.source.label}: "{config.columns.weight}" is zero in every row to score.')
    ranges = range(len(shown)), range(len(searched)), by_series, range(by_series.stop, len(groupings))
    titles = _titles(searched)
    return Measurement(measured, titles, *ranges, window, halves, cut_by.edges, passes)


def _with_discovered(shown: list[tuple[GroupKey, ...]], keys: list[GroupKey]) -> list[tuple[GroupKey, ...]]:
    known, keys = {frozenset(each) for each in shown}, list(dict.fromkeys(keys))
    return shown + [each for size in (1, 2) for each in combinations(keys, size) if frozenset(each) not in known]


def _titles(groupings: list[tuple[GroupKey, ...]]) -> list[str]:
    """A slicing goes by its columns. Where two would share a name, the later one also says how it is cut."""
    titles, seen = [ALL], Counter[str]()
    for keys in groupings[1:]:
        title = ", ".join(key.column for key in keys)
        if seen[title]:
            cut = (
                key.by if isinstance(key, Periods) else "values" if isinstance(key, Values) else "bins" for key in keys
            )
            title = f"{title} ({', '.join(cut)})"
        seen[title] += 1
        titles.append(title if seen[title] == 1 else f"{title} {seen[title]}")
    return titles
