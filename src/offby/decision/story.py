"""The one change since the reference that the verdict leads with, and what lies behind it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from offby.evaluation.settings import ResolvedSettings
from offby.metrics import point
from offby.metrics.definition import Metric
from offby.metrics.rows import Model
from offby.monitoring.changes import UNCLEAR, WORSE, Changes, Monitor
from offby.monitoring.panel import OVERALL, Series
from offby.monitoring.tables import names_of
from offby.stats.drift import ALARM

_SOME, _MOST = 0.2, 0.5  # of the change
_STANDS_OUT = 1.5  # times its share of the rows: a slice with less of the change only goes along with the others


@dataclass(frozen=True)
class MixCause:
    where: str
    part: float  # of the change that the mix of this slicing accounts for
    share_before: float
    share_after: float


@dataclass(frozen=True)
class SliceCause:
    where: str
    part: float


@dataclass(frozen=True)
class Story:
    model: Model
    metric: Metric
    where: str | None  # None for all rows
    is_worse: bool
    reference_value: float
    recent_value: float
    since: str
    cause: MixCause | SliceCause | None = None
    slicings_checked: int = 0  # for a cause


def story_of(
    monitor: Monitor, settings: ResolvedSettings, chosen: Model, failed: Sequence[tuple[Model, Metric]]
) -> Story | None:
    """What failed a reference gate comes first, then what got worse for the chosen model, then what got better."""
    followed = monitor.history.newest.outline["models"]
    own = [(chosen, metric) for metric in (settings.deciding, settings.loss, point.MAE)]
    subjects = [
        (model, metric) for model, metric in dict.fromkeys([*failed, *own]) if metric.name in followed[model.name]
    ]
    gated, others = (
        [
            story
            for subject in subjects
            if (subject in failed) is is_gated
            for story in _stories(monitor, *subject, is_gated)
        ]
        for is_gated in (True, False)
    )
    in_order = [*gated, *sorted(others, key=lambda story: story.where is not None)]
    return min(in_order, key=lambda story: not story.is_worse, default=None)


def _stories(monitor: Monitor, model: Model, metric: Metric, is_gated: bool) -> Iterator[Story]:
    """That of all rows, and that of the slice that most clearly got worse."""

    def story(found: Changes, row: int, where: str | None) -> Story:
        values = found.reference_value[row], found.recent_value[row]
        return Story(model, metric, where, found.direction[row] == WORSE, *values, found.since(row))

    history = monitor.history
    by_slicing = {
        slicing: monitor.changes(Series(model.name, metric.name, slicing), metric)
        for slicing in history.newest.outline["slicings"]
    }
    overall = by_slicing.pop(OVERALL)
    if overall.direction[0] != UNCLEAR:
        causes = [_cause(monitor, Series(model.name, metric.name, key), overall, of) for key, of in by_slicing.items()]
        cause = max(filter(None, causes), key=_weight_of, default=None)
        checked = sum(not found.windows.waiting and len(found.labels) > 1 for found in by_slicing.values())
        yield replace(story(overall, 0, None), cause=cause, slicings_checked=checked)
    limit = ALARM if is_gated else ALARM / max(len(by_slicing), 1)
    worse = [
        (found.p_adjusted[row], slicing, row)
        for slicing, found in by_slicing.items()
        for row in np.flatnonzero((found.direction == WORSE) & (found.p_adjusted < limit)).tolist()
    ]
    if worse:
        _, slicing, row = min(worse)
        yield story(by_slicing[slicing], row, names_of(history, slicing, by_slicing[slicing].labels).describe(row))


def _cause(monitor: Monitor, series: Series, overall: Changes, found: Changes) -> MixCause | SliceCause | None:
    split = monitor.split(series, overall, found.labels)
    if not (split and np.isfinite(split.change) and split.change):
        return None
    names, mix = names_of(monitor.history, series.slicing, found.labels), split.mix.sum() / split.change
    parts = split.within / split.change
    row = int(np.argmax(parts))
    stands_out = parts[row] > max(_MOST, _STANDS_OUT * split.share_after[row]) and found.direction[row] != UNCLEAR
    if stands_out and mix <= _MOST:
        return SliceCause(names.describe(row), parts[row])
    if mix > _SOME:
        pull = split.pull / split.change
        grown = np.where(split.share_after > split.share_before, pull, -np.inf)
        row = int(np.argmax(grown if grown.max() > pull.max() / 2 else pull))
        return MixCause(names.describe(row), mix, split.share_before[row], split.share_after[row])
    return None


def _weight_of(cause: MixCause | SliceCause) -> tuple[bool, float]:
    """A shift of mix in one slicing looks like slices getting worse in another, so it is the deeper cause."""
    return isinstance(cause, MixCause) and cause.part > _MOST, cause.part
