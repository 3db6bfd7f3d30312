"""Which model is best, how sure that is, and what else the reader should know before shipping it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from offby.analyses.constant import Constant
from offby.analyses.costs import Cheapest, Scenarios
from offby.analyses.offsets import Offset, Offsets
from offby.evaluation.answers import Answers
from offby.evaluation.evidence import Evidence
from offby.evaluation.settings import ResolvedSettings
from offby.metrics import point
from offby.metrics.definition import Metric, Score, score
from offby.metrics.rows import Model
from offby.stats.comparisons import Ranked
from offby.stats.plan import Plan
from offby.stats.view import OVERALL

_TIED = 1e-11  # of a value's size: nearer than this, two models share a metric's first place
_SAME_LEVEL = 0.01  # a model that aims at the 0.83 quantile suits a cost that rewards the 0.833


@dataclass(frozen=True)
class Rival:
    """A model that is not the best."""

    model: Model
    value: float
    clearly_worse: bool
    untested_because: str | None  # the note of its difference from the best, where that has no p-value


@dataclass(frozen=True)
class MissedBand:
    """A band of the best model whose coverage is clearly not what it claims."""

    nominal: float
    coverage: float
    too_narrow: bool


@dataclass(frozen=True)
class Verdict:
    metric: Metric
    best: Ranked | None
    best_interval: tuple[float, float] | None  # where it is the only model with a value
    rivals: Sequence[Rival]  # the better first
    unranked: Mapping[str, str]  # the models without a value, each with the reason
    constant: Constant | None
    missed_band: MissedBand | None
    other_picks: Mapping[Metric, Sequence[str]]  # the best models by MAE, RMSE and cost, if none is best by all
    other_aims: Mapping[float | None, Sequence[str]]  # the models that aim at another statistic than is rewarded
    helpful_offset: Offset | None  # of the best model
    scenarios: Sequence[Cheapest]

    @property
    def tied_with(self) -> list[str]:
        return [rival.model.name for rival in self.rivals if not rival.clearly_worse]

    @property
    def beats_constant(self) -> bool:
        """True also where that was not asked, or could not be tested."""
        return not self.constant or (self.constant.beaten and self.constant.clearly is not False)


def needs(settings: ResolvedSettings, plan: Plan) -> None:
    for metric in (settings.deciding, *_coverages(settings)):
        for bound in settings.scores(metric):
            plan.estimate(bound)
    for metric in _compared_metrics(settings):
        for bound in settings.scores(metric):
            plan.value(bound)


def decide(evidence: Evidence, answers: Answers) -> Verdict:
    settings, ranking = evidence.settings, evidence.ranking
    best, ranked = ranking[0] if ranking else None, {entry.model for entry in ranking}
    unranked = (bound for bound in settings.scores(settings.deciding) if bound.model not in ranked)
    offsets = {name: offset for found in answers.of_type(Offsets) for name, offset in found.by_model.items()}
    offset = offsets.get(best.model.name) if best else None
    return Verdict(
        settings.deciding,
        best,
        best_interval=_interval(evidence, score(settings.deciding, best.model)) if best and len(ranking) == 1 else None,
        rivals=[_rival(evidence, ranking[0], other) for other in ranking[1:]],
        unranked={bound.model.name: evidence.overall.value(bound).notes[OVERALL] for bound in unranked},
        constant=next(iter(answers.of_type(Constant)), None),
        missed_band=_missed_band(evidence, best.model) if best else None,
        other_picks=_other_picks(evidence),
        other_aims=_other_aims(settings),
        helpful_offset=offset if offset and offset.gain > 0 and not np.isnan(offset.ci_low) else None,
        scenarios=[cheapest for found in answers.of_type(Scenarios) for cheapest in found.cheapest],
    )


def _coverages(settings: ResolvedSettings) -> list[Metric]:
    return [metric for metric in settings.metrics if metric.name.startswith("coverage(")]


def _compared_metrics(settings: ResolvedSettings) -> list[Metric]:
    return [point.MAE, point.RMSE, *filter(None, [settings.cost])]


def _interval(evidence: Evidence, bound: Score) -> tuple[float, float] | None:
    low, high = evidence.overall.estimate(bound).interval(evidence.settings.level, bound.metric.range)
    return (low[OVERALL], high[OVERALL]) if np.isfinite(low[OVERALL]) else None


def _rival(evidence: Evidence, best: Ranked, other: Ranked) -> Rival:
    test = evidence.pairwise.between(best.model, other.model)
    untested_because = (test.note or "") if np.isnan(test.p_adjusted) else None
    return Rival(other.model, other.value, test.p_adjusted < evidence.overall.alpha, untested_because)


def _missed_band(evidence: Evidence, model: Model) -> MissedBand | None:
    for metric in _coverages(evidence.settings):
        if interval := _interval(evidence, score(metric, model)):
            low, high = interval
            if not low <= metric.nominal <= high:
                coverage = evidence.overall.overall_value(score(metric, model))
                return MissedBand(metric.nominal, coverage, too_narrow=high < metric.nominal)
    return None


def _other_picks(evidence: Evidence) -> Mapping[Metric, Sequence[str]]:
    picks = {}
    for metric in _compared_metrics(evidence.settings):
        if ranking := evidence.ranking_by(metric):
            lowest = ranking[0].value
            picks[metric] = [entry.model.name for entry in ranking if entry.value <= lowest + _TIED * abs(entry.value)]
    return picks if picks and not set.intersection(*map(set, picks.values())) else {}


def _other_aims(settings: ResolvedSettings) -> Mapping[float | None, Sequence[str]]:
    rewarded, aims = settings.deciding.rewarded_level, dict[float | None, list[str]]()
    for model in settings.models if settings.deciding.rewards else ():
        is_near = model.level and rewarded and abs(model.level - rewarded) < _SAME_LEVEL
        if not (model.level == rewarded or is_near or rewarded in dict(model.quantiles)):
            aims.setdefault(model.level, []).append(model.name)
    return aims
