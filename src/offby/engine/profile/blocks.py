"""The periods or clusters within which rows may depend on each other."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from offby.aggregates.keys import Bins, Blocks, GroupKey, Periods, Pieces, Values
from offby.aggregates.plan import HistoryPlan
from offby.config.settings import Config
from offby.engine.grouping import instants, observed_labels, period_labels
from offby.engine.passes import Passes
from offby.engine.profile.probes import Labels, find_labels, profile_columns, refined
from offby.engine.runner import CountsWithoutOutcome
from offby.errors import InputRefused
from offby.reading.batch import Batch

MOST_CLUSTERS = 1024  # more are hashed into this many
ENOUGH_PERIODS = 20  # with fewer days, a finer unit shows more
MOST_PERIODS = 400
MOST_PIECES = 20_000
MOST_DAYS = 200_000
_DAYS_TO_COMPARE = 3
_DAYS_TO_TELL = 5  # before days that each lie in a week, month or year of their own count as those


@dataclass(frozen=True)
class Window:
    """The labels of the first and the last period that rows lie in."""

    first: str
    last: str
    by: str


@dataclass(frozen=True)
class Timeline:
    periods: Blocks
    blocks: Blocks  # for intervals: the same, but whole days where there are a few, since their hours move together
    window: Window | None  # None if no row has a time
    history: HistoryPlan | None = None  # None where there are too many periods for one, or none


def find_clusters(passes: Passes, key: GroupKey) -> Blocks:
    validator = passes.validator

    def are_many(batch: Batch) -> bool:
        scored = validator.scored(batch)
        return len(scored) > MOST_CLUSTERS and len(observed_labels(key, scored)) > MOST_CLUSTERS

    many = passes.runner.glance(passes.source, [key.column, *validator.deciding_columns], are_many)
    if many or not (labels := _labels(passes, key, MOST_CLUSTERS)).complete:
        return Blocks(key, None, MOST_CLUSTERS)
    return Blocks.of(key, labels.seen)


class _FirstLook(CountsWithoutOutcome):
    """The days or steps of the scored rows, and the history's pieces of all rows."""

    def __init__(self, periods: GroupKey, most: int, pieces: Pieces) -> None:
        self.periods, self.pieces, self._key = Labels(periods, most), Labels(pieces, MOST_PIECES), pieces.periods
        self.last_scored = self.last_unscored = -math.inf
        self.zones: set[str] = set()

    def add(self, batch: Batch) -> None:
        self.periods.add(batch)
        self.pieces.add(batch)
        self.last_scored = float(np.fmax.reduce(instants(self._key, batch), initial=self.last_scored))
        if isinstance(self._key, Periods):
            self.zones.add(batch.times(self._key.column).local.type.tz or "UTC")

    def add_without_outcome(self, batch: Batch) -> None:
        self.pieces.add(batch)
        self.last_unscored = float(np.fmax.reduce(instants(self._key, batch), initial=self.last_unscored))

    def merge(self, other: "_FirstLook") -> None:
        self.periods.merge(other.periods)
        self.pieces.merge(other.pieces)
        self.last_scored = max(self.last_scored, other.last_scored)
        self.last_unscored = max(self.last_unscored, other.last_unscored)
        self.zones |= other.zones


def find_timeline(passes: Passes, config: Config, cuts: Sequence[float]) -> Timeline:
    """`cuts` are those of the earlier runs. Steps need none."""
    column = config.columns.time
    assert column
    in_steps = column in passes.source.numeric
    key = Pieces(column, Values(column)) if in_steps else Pieces(column, Periods(column, config.period), tuple(cuts))
    finest, most = (Values(column), MOST_PERIODS) if in_steps else (Periods(column, "day"), MOST_DAYS)
    seen, frontier = passes.again("Profiling", [column], partial(_FirstLook, finest, most, key)), None
    if not in_steps and seen.last_unscored > seen.last_scored > -math.inf:
        # The rows that still wait for their outcomes get pieces of their own, which a later run can replace alone.
        frontier = seen.last_scored + 1
        key = replace(key, cuts=tuple(sorted({*cuts, frontier})))
        seen = passes.again("Profiling", [column], partial(_FirstLook, finest, most, key))
    timeline = (_steps if in_steps else _calendar)(passes, column, seen.periods)
    if not (seen.pieces.complete and any(seen.pieces.seen)):
        return timeline
    pieces, zone = Blocks.of(key, seen.pieces.seen, in_time=True), ", ".join(sorted(seen.zones))
    return replace(timeline, history=HistoryPlan(pieces, key.periods, config.columns.id, zone, frontier))


def _steps(passes: Passes, column: str, labels: Labels) -> Timeline:
    profiles = profile_columns(passes, [column])
    if not labels.complete:
        edges = refined(passes, profiles)[column].edges(MOST_PERIODS // 4)
        labels = _labels(passes, Bins(column, edges), MOST_PERIODS)
    first, last = (
        np.format_float_positional(end, trim="-") for end in (profiles[column].least, profiles[column].greatest)
    )
    window = Window(first, last, "step") if any(labels.seen) else None
    steps = Blocks.of(labels.key, labels.seen, in_time=True)
    return Timeline(steps, steps, window)


def _calendar(passes: Passes, column: str, days: Labels) -> Timeline:
    """Days where they are neither too few nor too many, else the nearest unit that is."""
    if not days.complete:
        raise InputRefused(f'Refused {passes.source.label}: "{column}" has over {MOST_DAYS:,} days, the limit.')
    starts = pa.array(np.array(list(days.seen), "datetime64[s]"), from_pandas=True)
    units = {"day": days}
    for key in (Periods(column, by) for by in ("week", "month", "year")):
        units[key.by] = Labels(key, MOST_DAYS, set(period_labels(key, starts).values.to_pylist()))
    by = next((by for by, labels in units.items() if len(labels.seen) <= MOST_PERIODS), "year")
    for finer in ("hour", "minute", "second"):
        if len(units[by].seen) < ENOUGH_PERIODS:
            units[finer] = _labels(passes, Periods(column, finer), 60 * ENOUGH_PERIODS)
            by = finer if units[finer].complete and len(units[finer].seen) > len(units[by].seen) else by
    if by == "day" and len(days.seen) >= _DAYS_TO_TELL:
        by = next(by for by in ("year", "month", "week", "day") if len(units[by].seen) == len(days.seen))
    periods = Blocks.of(units[by].key, units[by].seen, in_time=True)
    named = [label for label in periods.labels or () if label]
    whole_days = (periods.days or 0) >= _DAYS_TO_COMPARE
    blocks = Blocks.of(days.key, days.seen, in_time=True) if whole_days else periods
    return Timeline(periods, blocks, Window(named[0], named[-1], by) if named else None)


def _labels(passes: Passes, key: GroupKey, most: int) -> Labels:
    return find_labels(passes, [key], most)[key.column]
