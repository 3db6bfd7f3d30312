"""What the main pass found, as analyses read it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from offby.aggregates.keys import ALL_ROWS, GroupKey, HoldoutSplit, Slicing
from offby.aggregates.periods import PieceSums
from offby.aggregates.plan import COUNTED
from offby.aggregates.samples import KeptRows
from offby.aggregates.sums import Aggregates
from offby.evaluation.expectations import Expectations
from offby.evaluation.settings import ResolvedSettings
from offby.evaluation.slices import SliceNames
from offby.metrics import point, pricing
from offby.metrics.definition import Metric, Score
from offby.metrics.expression import ONE, ZERO, Node
from offby.stats.plan import Plan
from offby.stats.ranking import PairwiseTests, Ranked, ranking
from offby.stats.scorer import Scorer, Widening
from offby.stats.view import Histograms, SliceView
from offby.validation.checks import Check


@dataclass(frozen=True)
class Slicings:
    """Which slicing serves what."""

    shown: Sequence[Slicing]  # all rows, then one for each of `ResolvedSettings.slicings`
    discovered: Sequence[Slicing]  # only searched for findings
    timeline: Slicing | None
    series: GroupKey | None  # where some metric is `per_series`

    @property
    def searched(self) -> list[Slicing]:
        return [*self.shown, *self.discovered]

    def by_series(self, slicings: Sequence[Slicing]) -> list[Slicing]:
        return [(*slicing, self.series) for slicing in slicings] if self.series else []


@dataclass(frozen=True)
class Sliced:
    """Some slicings, all rows first: their scores and their names."""

    scorer: Scorer
    names: SliceNames

    @property
    def sums(self) -> SliceView:
        return self.scorer.sums


@dataclass(frozen=True)
class Evidence:
    settings: ResolvedSettings
    aggregates: Aggregates
    slicings: Slicings
    holdout: HoldoutSplit
    histogram: Histograms
    largest_rows: KeptRows | None
    by_piece: PieceSums | None  # with a time column
    input_checks: Sequence[Check]
    levels: Mapping[str, "Evidence"] = field(default_factory=dict)  # of each one's sums, by its name
    widening: Widening | None = None  # of a level that has summed the time away

    @staticmethod
    def needs(settings: ResolvedSettings, plan: Plan) -> None:
        """For its own properties, which any analysis may read."""
        for side in _sides_of_zero(settings):
            plan.sum(side, COUNTED, sliced=False)
        for score in settings.scores(settings.deciding):
            plan.exact_value(score)
        PairwiseTests.needs(plan, settings.scores_baseline_last(settings.deciding))
        if stand_ins := _stand_ins(settings):
            PairwiseTests.needs(plan, stand_ins)
        Expectations.needs(settings, plan)

    @property
    def deciding(self) -> "Evidence":
        """That of the level which the verdict is made at."""
        decide_at = self.settings.config.decide_at
        return self.levels[decide_at] if decide_at else self

    @cached_property
    def expectations(self) -> Expectations:
        return Expectations(self.settings, self.histogram)

    @cached_property
    def overall(self) -> Scorer:
        """All rows as one slice, which also has the terms that were not summed per slice."""
        return self.scorer(self.aggregates, self.histogram, [ALL_ROWS])

    @cached_property
    def shown(self) -> Sliced:
        scorer = self.scorer(self.aggregates, self.histogram, self.slicings.shown)
        return Sliced(scorer, SliceNames.of(scorer.sums))

    @cached_property
    def searched(self) -> Sliced:
        """The shown slices and those of `discover`. It has no `per_series` metrics."""
        if not self.slicings.discovered:
            return self.shown
        sums = SliceView(self.aggregates, self.slicings.searched)
        return Sliced(Scorer(sums, self.settings.level), SliceNames.of(sums))

    @cached_property
    def timeline(self) -> SliceView | None:
        """The periods of the time column, if it has several."""
        return SliceView(self.aggregates, [self.slicings.timeline]) if self.slicings.timeline else None

    @cached_property
    def metrics(self) -> list[Metric]:
        """Those to report. MAPE is a default only for actuals on one side of zero, and Gini for none below it."""
        settings, sums = self.settings, self.overall.sums
        below, above = (sums.overall(side, COUNTED) for side in _sides_of_zero(settings))
        suits = {point.MAPE: max(below, above) == sums.overall(ONE, COUNTED), pricing.GINI: not below}
        asked = (
            settings.metrics
            if settings.config.metrics
            else (settings.deciding, *(g.metric for g in settings.all_gates))
        )
        return [metric for metric in settings.metrics if metric in asked or suits.get(metric, True)]

    @cached_property
    def ranking(self) -> list[Ranked]:
        """By the deciding metric."""
        return self.ranking_by(self.settings.deciding)

    @cached_property
    def pairwise(self) -> PairwiseTests:
        """On the deciding metric."""
        return PairwiseTests(self.overall, self.settings.scores_baseline_last(self.settings.deciding))

    @cached_property
    def pairwise_by_loss(self) -> PairwiseTests | None:
        """Where the deciding metric has no test of its own, as a quantile has not."""
        return PairwiseTests(self.overall, stand_ins) if (stand_ins := _stand_ins(self.settings)) else None

    def ranking_by(self, metric: Metric) -> list[Ranked]:
        """Among equals the baseline leads, then the order of the settings."""
        return ranking(self.overall, metric, [self.settings.baseline, *self.settings.challengers])

    def scorer(self, aggregates: Aggregates, histogram: Histograms, slicings: Sequence[Slicing]) -> Scorer:
        by_series = self.slicings.by_series(slicings)
        has_series = by_series and by_series[0] in aggregates.slicings
        series_sums = SliceView(aggregates, by_series) if has_series else None
        return Scorer(SliceView(aggregates, slicings, histogram), self.settings.level, series_sums, self.widening)


def _stand_ins(settings: ResolvedSettings) -> list[Score]:
    untestable = any(
        bound.quantiles or bound.maxima or bound.orders
        for bound in settings.scores(settings.deciding)
        if not bound.comparable
    )
    return settings.scores_baseline_last(settings.loss) if untestable else []


def _sides_of_zero(settings: ResolvedSettings) -> list[Node]:
    return [Node(side, settings.actual, ZERO) for side in (np.less, np.greater)]
