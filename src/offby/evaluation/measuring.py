"""The main pass: settle the slices and the kind of dependence, then validate and sum every row."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

from offby.aggregates.keys import ALL_ROWS, Blocks, GroupKey, HoldoutSplit, Names, Slicing
from offby.aggregates.plan import MAX_SLICES, HistoryPlan, SlicingPlan
from offby.budget import gigabytes, slice_bytes
from offby.config.settings import Config
from offby.engine.passes import Passes
from offby.engine.profile.blocks import Timeline, Window, find_clusters, find_timeline
from offby.engine.profile.slicings import Edges, FittedKeys
from offby.errors import ConfigError, InputRefused
from offby.evaluation.evidence import Evidence, Slicings
from offby.evaluation.settings import ResolvedSettings
from offby.metrics.expression import ONE
from offby.stats.plan import Plan
from offby.validation.checks import Check
from offby.validation.validator import ValidationReport
from offby.words import count

MAX_MODEL_SLICES = 2_000_000
_MAX_SERIES_SLICES = 20_000_000
_VALUE_LETTERS, _TEXT_COPIES = 25, 8
_MOST_TEXT = 2e9  # bytes, in one Arrow column

Needs = Callable[[ResolvedSettings, Plan], None]


@dataclass(frozen=True)
class Design:
    """What the settings left open, fitted to the data."""

    slicings: Slicings
    blocks: Sequence[Blocks]
    holdout: HoldoutSplit
    window: Window | None
    history: HistoryPlan | None
    bin_edges: Edges


def design_of(settings: ResolvedSettings, passes: Passes, earlier_edges: Edges, cuts: Sequence[float]) -> Design:
    """`earlier_edges` keep bins the same from run to run, and `cuts` are where earlier runs begin and end."""
    config = settings.config
    specs = [spec for slicing in settings.slicings for spec in slicing]
    keys = FittedKeys(passes, specs, config.discover, settings.clusters, earlier_edges)
    timeline = find_timeline(passes, config, cuts) if config.columns.time else None
    periods = timeline.periods if timeline and timeline.periods.count > 1 else None
    blocks = _blocks(config, [find_clusters(passes, key) for key in keys.clusters], timeline)
    shown = [ALL_ROWS, *(tuple(keys.sliced[spec] for spec in slicing) for slicing in settings.slicings)]
    per_series = any(metric.per_series for metric in settings.metrics)
    slicings = Slicings(
        shown,
        discovered=_discovered(shown, keys.searched),
        timeline=(periods.key,) if periods else None,
        series=Names(config.columns.series) if per_series and config.columns.series else None,
    )
    first, *others = sorted(settings.prediction_columns)
    holdout = HoldoutSplit(first, tuple(others), periods or next(iter(blocks), None))
    window, history = (timeline.window, timeline.history) if timeline else (None, None)
    return Design(slicings, blocks, holdout, window, history, keys.edges)


def measure(
    settings: ResolvedSettings,
    design: Design,
    needs: Iterable[Needs],
    passes: Passes,
    report: ValidationReport,
    input_checks: Callable[[], Sequence[Check]],
) -> Evidence:
    """`input_checks` is called once the `report` has every row."""
    plan = _plan(settings, design)
    plan.keeps_every_value = passes.keeps_every_value
    for ask in (Evidence.needs, *needs):
        ask(settings, plan)
    _require_room_for_large_errors(plan, settings, passes)
    found = passes.aggregate(plan, report)
    evidence = Evidence(
        settings,
        found.aggregates,
        design.slicings,
        design.holdout,
        found.histogram,
        found.largest_rows,
        found.by_piece,
        input_checks(),
    )
    if not evidence.overall.sums.overall(ONE) > 0:
        weight = settings.config.columns.weight
        raise InputRefused(f'Refused {passes.source.label}: "{weight}" is zero in every row to score.')
    return evidence


def slice_by_series(plan: Plan, slicings: Iterable[Slicing], settings: ResolvedSettings) -> None:
    scores = (score for metric in settings.metrics if metric.per_series for score in settings.scores(metric))
    wanted = SlicingPlan(False, quantiles=any(score.quantiles for score in scores), most_slices=_MAX_SERIES_SLICES)
    for slicing in slicings:
        counted = plan.slicings[slicing[:-1]].without_outcome  # so that every slice has its series
        plan.slice_by(slicing, replace(wanted, without_outcome=counted))


def _blocks(config: Config, clusters: list[Blocks], timeline: Timeline | None) -> list[Blocks]:
    """The clusters, then the periods. Clusters that cut the time column take the place of its periods."""
    periods = [timeline.blocks] if timeline and timeline.blocks.count > 1 and not config.intervals.independent else []
    if config.columns.cluster:
        return clusters + periods * (config.columns.cluster.column != config.columns.time)
    # A lone series is no sample of series. The intervals then speak for it alone.
    return [blocks for blocks in clusters if blocks.count > 1] + periods


def _plan(settings: ResolvedSettings, design: Design) -> Plan:
    holdout = design.holdout if settings.cost else None  # only offsets are fitted on a half
    plan, slicings = Plan(settings.actual, settings.weight, design.blocks, holdout, design.history), design.slicings
    plan.slice_bytes = slice_bytes(len(settings.models), len(settings.metrics), len(settings.costs))
    most = min(MAX_SLICES, MAX_MODEL_SLICES // len(settings.models))
    for slicing in slicings.searched:
        is_shown = slicing in slicings.shown
        counted = is_shown and _knows_without_outcome(slicing, settings)
        in_history = is_shown and settings.can_follow(slicing)
        plan.slice_by(slicing, SlicingPlan(True, is_shown, most, in_history=in_history, without_outcome=counted))
    slice_by_series(plan, slicings.by_series(slicings.shown), settings)
    if slicings.timeline:
        has_quantiles = any(score.quantiles for score in settings.scores(settings.shown_over_time))
        plan.slice_by(slicings.timeline, SlicingPlan(by_block=False, quantiles=has_quantiles))
    return plan


def _require_room_for_large_errors(plan: Plan, settings: ResolvedSettings, passes: Passes) -> None:
    """Each model's rows list every model's prediction, so they grow with the square of the models."""
    if not (keep := plan.rows_to_keep):
        return
    listed = min(keep.top, passes.source.rows) * len(keep.errors)
    names = (*(model.name for model in settings.point_models), *keep.context)
    text = listed * sum(len(name) + _VALUE_LETTERS for name in names)
    if text > _MOST_TEXT or _TEXT_COPIES * text > passes.budget.room:
        size, advice = gigabytes(text), "" if text > _MOST_TEXT else f" {passes.budget.advice()}"
        raise ConfigError(
            f"The {keep.top:,} largest errors of {count(len(settings.point_models), 'model')} would be a table of "
            f"{size}, which is too large. Lower `large_errors.top`.{advice}"
        )


def _knows_without_outcome(slicing: Slicing, settings: ResolvedSettings) -> bool:
    return all(key.column != settings.actual.op for key in slicing)


def _discovered(shown: list[Slicing], keys: list[GroupKey]) -> list[Slicing]:
    """The keys singly and in pairs, unless they are shown anyway."""
    known, distinct = set(map(frozenset, shown)), list(dict.fromkeys(keys))
    return [chosen for size in (1, 2) for chosen in combinations(distinct, size) if frozenset(chosen) not in known]
