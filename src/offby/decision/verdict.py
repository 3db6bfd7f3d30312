"""Which model is best, how sure that is, and what else the reader should know before shipping it."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from offby.analyses.checks import Leaks
from offby.analyses.constant import Constant
from offby.analyses.costs import Cheapest, Scenarios
from offby.analyses.decomposition import Decompositions, Parts
from offby.analyses.large_errors.effects import SuspectEffects, SuspectRows
from offby.analyses.offsets import Offset, Offsets
from offby.decision.checks import GateCheck
from offby.decision.shipping import Shipping, choose
from offby.evaluation.answers import Answers
from offby.evaluation.evidence import Evidence
from offby.evaluation.settings import ResolvedSettings
from offby.evaluation.standings import Rival, Standing, rivals_of
from offby.metrics import point
from offby.metrics.definition import Metric, Score, Statistic, score
from offby.metrics.rows import Model
from offby.stats.plan import Plan
from offby.stats.ranking import Ranked
from offby.stats.scorer import interval_of
from offby.stats.view import OVERALL

_TIED = 1e-11  # of a value's size: nearer than this, two models share a metric's first place
_MOVED = 0.05  # of the deciding metric: suspect rows that move it less are left to the tables
_FAR_BEHIND = 0.5  # of the best value: a constant that cannot be separated from it shows only how weak the test is
_WORTH_OF_SCORE, _WORTH_OF_SKILL = 0.05, 0.5  # miscalibration matters from either share of these
_SAME_LEVEL = 0.01  # a model that aims at the 0.83 quantile suits a cost that rewards the 0.833


@dataclass(frozen=True)
class MissedBand:
    """A band whose coverage is clearly not what it claims."""

    model: Model
    nominal: float
    coverage: float
    too_narrow: bool


@dataclass(frozen=True)
class OffsetAdvice:
    cheapest: Offset
    of_best: Offset | None  # where the best model without offsets is another


@dataclass(frozen=True)
class Recalibration:
    """A model that is clearly miscalibrated, by enough to matter."""

    model: str
    parts: Parts
    overtakes: str | None  # the chosen model, where this is another that would then be better than it


@dataclass(frozen=True)
class Leader:
    """A model that is ahead of the verdict's best at another level."""

    level: str | None  # None for the rows
    model: str
    clearly: bool


@dataclass(frozen=True)
class Verdict:
    metric: Metric
    level: str | None
    shipping: Shipping
    best: Ranked | None  # by the metric alone
    interval: tuple[float, float] | None  # of the model to ship, or else of the best
    rivals: Sequence[Rival]  # of the best, the better first
    unranked: Mapping[str, str]  # the models without a value, each with the reason
    other_leaders: Sequence[Leader]
    suspects: SuspectRows | None
    constant: Constant | None
    missed_band: MissedBand | None
    other_picks: Mapping[Metric, Sequence[str]]  # the best models by MAE, RMSE and cost, if none is best by all
    other_aims: Mapping[float | None, Sequence[str]]  # the models that aim at another statistic than is rewarded
    offset: OffsetAdvice | None
    recalibration: Recalibration | None
    scenarios: Sequence[Cheapest]

    @property
    def tied_with(self) -> list[str]:
        return [rival.model.name for rival in self.rivals if rival.standing is not Standing.WORSE]

    @property
    def beats_constant(self) -> bool:
        """True also where that was not asked or could not be tested, and where the constant is far behind."""
        if not (self.constant and self.best):
            return True
        far_behind = abs(self.constant.value - self.best.value) > _FAR_BEHIND * abs(self.best.value)
        return self.constant.beaten and (self.constant.clearly is not False or far_behind)


def needs(settings: ResolvedSettings, plan: Plan) -> None:
    for metric in (settings.deciding, *_coverages(settings)):
        for bound in settings.scores(metric):
            plan.estimate(bound)
    for metric in _compared_metrics(settings):
        for bound in settings.scores(metric):
            plan.value(bound)


def decide(evidence: Evidence, answers: Answers, checks: Sequence[GateCheck]) -> Verdict:
    """At the deciding level, in terms of its models. What was found of the rows' values says nothing about a level."""
    deciding = evidence.deciding
    settings, ranking, of_rows = deciding.settings, deciding.ranking, answers if deciding is evidence else Answers([])
    best, ranked = ranking[0] if ranking else None, {entry.model for entry in ranking}
    unranked = (bound for bound in settings.scores(settings.deciding) if bound.model not in ranked)
    leaked = [settings.model(model.name) for found in answers.of_type(Leaks) for model in found.models]
    outcomes = {(check.model.name, check.outcome.passed) for check in checks}
    failed = {settings.model(name) for name, passed in outcomes if passed is False}
    shipping = choose(deciding, {settings.model(name) for name, _ in outcomes}, failed, leaked)
    chosen = shipping.ship or best
    return Verdict(
        settings.deciding,
        evidence.settings.config.decide_at,
        shipping,
        best,
        interval=_interval(deciding, score(settings.deciding, chosen.model)) if chosen else None,
        rivals=rivals_of(deciding, best, ranking) if best else [],
        unranked={bound.model.name: deciding.overall.value(bound).notes[OVERALL] for bound in unranked},
        other_leaders=list(_other_leaders(evidence, best)) if best else [],
        suspects=_suspects_that_matter(of_rows, chosen),
        constant=next(iter(of_rows.of_type(Constant)), None),
        missed_band=_missed_band(evidence, evidence.settings.model(chosen.model.name)) if chosen else None,
        other_picks=_other_picks(deciding),
        other_aims=_other_aims(settings),
        offset=_offset_advice(of_rows, leaked, best),
        recalibration=_recalibration(of_rows, leaked, chosen) if chosen and _aims_alike(settings) else None,
        scenarios=[cheapest for found in of_rows.of_type(Scenarios) for cheapest in found.cheapest],
    )


def _other_leaders(evidence: Evidence, best: Ranked) -> Iterator[Leader]:
    for name, level in [(None, evidence), *evidence.levels.items()]:
        own = next((entry for entry in level.ranking if entry.model.name == best.model.name), None)
        if own and not math.isclose(own.value, level.ranking[0].value, rel_tol=_TIED):
            leader, *_ = rivals_of(level, own, level.ranking)
            yield Leader(name, leader.model.name, clearly=leader.standing is Standing.BETTER)


def _suspects_that_matter(answers: Answers, chosen: Ranked | None) -> SuspectRows | None:
    """Those of the chosen model if they move its value, and else those that move another's the most."""
    found = [rows for effects in answers.of_type(SuspectEffects) for rows in effects.by_model if rows.move > _MOVED]
    return max(found, key=lambda rows: (bool(chosen and rows.model is chosen.model), rows.move), default=None)


def _coverages(settings: ResolvedSettings) -> list[Metric]:
    return [metric for metric in settings.metrics if metric.name.startswith("coverage(")]


def _compared_metrics(settings: ResolvedSettings) -> list[Metric]:
    return [point.MAE, point.RMSE, *filter(None, [settings.cost])]


def _interval(evidence: Evidence, bound: Score) -> tuple[float, float] | None:
    low, high = interval_of(evidence.overall.estimate(bound), bound, evidence.settings.level)
    return (low[OVERALL], high[OVERALL]) if np.isfinite(low[OVERALL]) else None


def _offset_advice(answers: Answers, leaked: Collection[Model], best: Ranked | None) -> OffsetAdvice | None:
    """The model that is cheapest after its offset, if that is a clear gain."""
    names = {model.name for model in leaked}
    offsets = [offset for found in answers.of_type(Offsets) for offset in found.by_model.values()]
    usable = [offset for offset in offsets if offset.model not in names and np.isfinite(offset.cost_after)]
    if not usable:
        return None
    cheapest, *others = sorted(usable, key=lambda offset: (offset.cost_after, offset.model))
    helps = cheapest.ci_low > 0 and cheapest.cost_after < min(offset.cost_before for offset in usable)
    of_best = next((offset for offset in others if best and offset.model == best.model.name), None)
    return OffsetAdvice(cheapest, of_best) if helps else None


def _aims_alike(settings: ResolvedSettings) -> bool:
    """Whether recalibrating for the loss serves the deciding metric. For MAE, it would make the bias worse."""
    return bool(settings.deciding.loss) or settings.loss.rewards is Statistic.MEAN


def _recalibration(answers: Answers, leaked: Collection[Model], chosen: Ranked) -> Recalibration | None:
    """Another model that would beat the chosen one, were both recalibrated. Or else the chosen one's own gain."""
    by_model = {name: parts for found in answers.of_type(Decompositions) for name, parts in found.by_model.items()}
    if not (own := by_model.get(chosen.model.name)):
        return None
    gaining = {
        name: parts
        for name, parts in by_model.items()
        if parts.is_miscalibrated and name not in {model.name for model in leaked}
        if parts.miscalibration > min(_WORTH_OF_SCORE * abs(parts.score), _WORTH_OF_SKILL * parts.discrimination)
    }
    overtaking = [
        name
        for name, parts in gaining.items()
        if parts.score > own.score and parts.recalibrated + parts.by_chance < own.recalibrated
    ]
    if best := min(overtaking, key=lambda name: gaining[name].recalibrated, default=None):
        return Recalibration(best, gaining[best], chosen.model.name)
    return Recalibration(chosen.model.name, own, None) if chosen.model.name in gaining else None


def _missed_band(evidence: Evidence, model: Model) -> MissedBand | None:
    for metric in _coverages(evidence.settings):
        if interval := _interval(evidence, score(metric, model)):
            low, high = interval
            if not low <= metric.nominal <= high:
                coverage = evidence.overall.overall_value(score(metric, model))
                return MissedBand(model, metric.nominal, coverage, too_narrow=high < metric.nominal)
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
    for model in settings.point_models if settings.deciding.rewards else ():
        is_near = model.level and rewarded and abs(model.level - rewarded) < _SAME_LEVEL
        if not (model.level == rewarded or is_near or rewarded in dict(model.quantiles)):
            aims.setdefault(model.level, []).append(model.name)
    return aims
