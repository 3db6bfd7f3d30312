"""One pass that sums the rows to every level, and then each level's sums as the rows of an evaluation of their own."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offby import periods
from offby.aggregates.keys import GroupKey, Names, Periods, Slicing, Values
from offby.aggregates.plan import AggregationPlan, SlicingPlan
from offby.aggregates.sums import Aggregates, SliceSums
from offby.budget import Budget
from offby.config.settings import SliceSpec
from offby.engine.passes import Passes
from offby.engine.profile.slicings import Edges, FittedKeys
from offby.engine.runner import Threads
from offby.evaluation.columns import needs_of, requirements_of
from offby.evaluation.evidence import Evidence
from offby.evaluation.levels import PERIOD, SERIES, WEIGHT, Level, settings_at
from offby.evaluation.measuring import Needs, design_of, measure
from offby.evaluation.settings import ResolvedSettings
from offby.metrics.definition import Score, score
from offby.metrics.expression import ONE, ZERO, Floats, Ints, Node
from offby.parallel import ordered_map
from offby.reading.backtests.horizon import CUTOFF
from offby.reading.backtests.scales import Scales
from offby.reading.backtests.summed_scales import Summing, summed_scales
from offby.reading.dataset import RMS_SCALE, SCALE, Dataset
from offby.reading.frames import FrameFile
from offby.reading.source import Source
from offby.stats.variance import SamplingVariance
from offby.validation.validator import ValidationReport, Validator

MOST_SUMS = 20_000_000  # in one level

_SUMS = SlicingPlan(by_block=False, quantiles=False, most_slices=MOST_SUMS)
_KEYS_VARY = "its keys change within a series, so `training` cannot be summed to them"
_TOO_MANY = "its history has too many sums to take scales from"


@dataclass(frozen=True)
class _Sums:
    """Those of one slicing that have a row of some weight."""

    labels: Mapping[GroupKey, pa.DictionaryArray]
    rows: Floats
    totals: Mapping[str, Floats]  # by column

    def numbered(self, keys: Iterable[GroupKey]) -> Ints:
        """From 0, the same for sums with the same labels under these keys."""
        numbers = np.zeros(len(self.rows), np.int64)
        for labels in map(self.labels.__getitem__, keys):
            combined = numbers * (len(labels.dictionary) + 1) + labels.indices.fill_null(-1).to_numpy() + 1
            numbers = pa.array(combined).dictionary_encode().indices.to_numpy().astype(np.int64)
        return numbers


@dataclass(frozen=True)
class SummedLevels:
    evidence: Mapping[str, Evidence]  # by name
    bin_edges: Edges


def measure_levels(
    rows: Evidence,
    levels: Sequence[Level],
    needs: Sequence[Needs],
    dataset: Dataset,
    passes: Passes,
    earlier_edges: Edges,
) -> SummedLevels:
    settings = rows.settings
    if not levels:
        return SummedLevels({}, {})
    specs = list(dict.fromkeys(spec for level in levels for spec in level.keys.values()))
    exact = {spec: key for spec in specs if (key := _exact_key(spec, settings, passes.source))}
    fitted = FittedKeys(passes, [spec for spec in specs if spec not in exact], (), (), earlier_edges)
    key_of = {
        spec: Names(key.column) if isinstance(key, Values) else key for spec, key in fitted.sliced.items()
    } | exact
    keys = {level.name: {name: key_of[spec] for name, spec in level.keys.items()} for level in levels}
    slicings = {name: tuple(of_level.values()) for name, of_level in keys.items()}
    members = _members_slicing(settings, levels, keys) if dataset.training else ()
    summed = _Summer(settings, levels[0], passes, [*slicings.values(), members])
    sums = dict(zip(slicings, ordered_map(summed.of, slicings.values(), passes.threads), strict=True))
    series = {
        level.name: sums[level.name].numbered(map(keys[level.name].__getitem__, level.of_series)) for level in levels
    }
    scales = _scales(dataset, levels, keys, summed.of(members), sums) if dataset.training else {}

    def measured(level: Level) -> Evidence:
        found, own = scales.get(level.name), sums[level.name]
        columns = _columns(level, keys[level.name], own) | {SERIES: series[level.name]}
        if isinstance(found, Scales):
            columns |= {SCALE: found.mean_absolute, RMS_SCALE: found.root_mean_square}
        at_level = settings_at(settings, level, found if isinstance(found, str) else None)
        return _with_shared_periods(_measured(at_level, level, pa.table(columns), needs, passes.budget), rows)

    return SummedLevels(dict(zip(slicings, ordered_map(measured, levels, passes.threads), strict=True)), fitted.edges)


def _exact_key(spec: SliceSpec, settings: ResolvedSettings, source: Source) -> GroupKey | None:
    """For a bare time or cutoff: each moment, however it is spelt and however many there are."""
    if not spec.bare or spec.column not in (settings.config.columns.time, CUTOFF):
        return None
    return Values(spec.column) if spec.column in source.numeric else Periods(spec.column, "second")


class _Summer:
    """A row of zero weight counts in no value, and so in no sum."""

    def __init__(self, settings: ResolvedSettings, level: Level, passes: Passes, slicings: Iterable[Slicing]) -> None:
        weight = settings.weight
        self._counts = ONE if weight == ONE else Node(np.greater, weight, ZERO)
        columns = {name: Node(name) for name in (*level.summed, *level.averaged)}
        self._terms = (
            columns
            if weight == ONE
            else {name: Node(np.where, self._counts, node, ZERO) for name, node in columns.items()} | {WEIGHT: weight}
        )
        plan = AggregationPlan(settings.actual, slicings=dict.fromkeys(slicings, _SUMS))
        plan.slicings[()] = SlicingPlan(quantiles=False)
        for term in (self._counts, *self._terms.values()):
            plan.sum(term)
        self._aggregates: Aggregates = passes.aggregate(plan).aggregates

    def of(self, slicing: Slicing) -> _Sums:
        part: SliceSums = self._aggregates.slicings[slicing]
        rows = part.totals[self._counts.name]
        kept = np.flatnonzero(rows)
        return _Sums(
            {key: labels.dictionary_encode().take(kept) for key, labels in zip(slicing, part.labels, strict=True)},
            rows[kept],
            {name: part.totals[term.name][kept] for name, term in self._terms.items()},
        )


def _columns(level: Level, keys: Mapping[str, GroupKey], sums: _Sums) -> dict[str, pa.Array | Floats]:
    columns = {name: total / sums.rows if name in level.averaged else total for name, total in sums.totals.items()}
    columns |= {name: sums.labels[key] for name, key in keys.items()}
    if level.of_time:
        key = keys[level.of_time[0]]
        columns[PERIOD] = _moments(key, sums.labels[key].dictionary).take(sums.labels[key].indices)
    return columns


def _moments(key: GroupKey, labels: pa.Array) -> pa.Array:
    """When each period starts. Other labels count as steps, in their order."""
    if not isinstance(key, Periods):
        return pa.array(key.ranks(labels))
    starts = [periods.bounds(key.by, label).start for label in labels.to_pylist()]
    return pa.array(np.array(starts).astype("datetime64[s]"))


def _measured(
    settings: ResolvedSettings, level: Level, table: pa.Table, needs: Sequence[Needs], budget: Budget
) -> Evidence:
    requirements, label = requirements_of(settings), f"the sums of the level {level.name}"
    source = Source.of(label, [FrameFile(table, label)], needs_of(settings, requirements))
    passes = Passes(source, Validator.for_source(requirements, source), Threads(1), 1, budget)
    design = replace(design_of(settings, passes, {}, ()), history=None)
    return measure(settings, design, needs, passes, ValidationReport(), list)


def _with_shared_periods(level: Evidence, rows: Evidence) -> Evidence:
    """Totals over the same days share those days' luck, which only the rows can show."""
    if any(blocks.in_time for blocks in level.aggregates.blocks):
        return level

    def widened(sampling: SamplingVariance, scores: Sequence[Score]) -> SamplingVariance:
        of_rows = [score(bound.metric, rows.settings.model(bound.model.name)) for bound in scores]
        return rows.overall.widened_by_periods(sampling, of_rows)

    return replace(level, widening=widened)


def _members_slicing(
    settings: ResolvedSettings, levels: Sequence[Level], keys: Mapping[str, Mapping[str, GroupKey]]
) -> Slicing:
    """By series first, and by whatever says which summed series and which backtest window that belongs to."""
    assert settings.config.columns.series
    of_levels = (
        key
        for level in levels
        for name, key in keys[level.name].items()
        if name in level.of_series or key.column == CUTOFF
    )
    return tuple(dict.fromkeys([Names(settings.config.columns.series), *of_levels]))


def _scales(
    dataset: Dataset,
    levels: Sequence[Level],
    keys: Mapping[str, Mapping[str, GroupKey]],
    members: _Sums,
    sums: Mapping[str, _Sums],
) -> dict[str, Scales | str]:
    """Per level, the scales of each of its sums, or why it has none."""
    assert dataset.training and dataset.config.training and dataset.scales
    training, own = dataset.training, next(iter(members.labels.values()))
    series = pc.index_in(own.dictionary_decode(), training.names).to_numpy()
    windows = members.numbered(key for number, key in enumerate(members.labels) if not number or key.column == CUTOFF)
    summings, of_sums = {}, {}
    for level in levels:
        of_level = keys[level.name]
        both = _shared_numbers(members, sums[level.name], [of_level[name] for name in level.of_series])
        numbers, of_sums[level.name] = np.split(both, [len(series)])
        groups = np.full(len(training.names), -1)
        groups[series] = numbers
        finest = next((level.keys[name] for name in level.of_time if level.keys[name].column != CUTOFF), None)
        if (groups[series] == numbers).all() and not (finest and finest.bins):
            lead_time = int(np.bincount(windows, members.rows).max())
            summings[level.name] = Summing(groups, finest.by) if finest else Summing(groups, steps=lead_time)
    found = summed_scales(training, dataset.scales, summings, dataset.config.training)
    why_not = {name: _TOO_MANY if name in summings else _KEYS_VARY for name in keys if name not in found}
    return {**why_not, **{name: Scales(*(scale[of_sums[name]] for scale in own)) for name, own in found.items()}}


def _shared_numbers(first: _Sums, second: _Sums, keys: Sequence[GroupKey]) -> Ints:
    """As `numbered`, for the sums of one and then those of the other."""
    labels = {key: pa.chunked_array([first.labels[key], second.labels[key]]).combine_chunks() for key in keys}
    return _Sums(labels, np.concatenate([first.rows, second.rows]), {}).numbered(keys)
