"""Each model's loss as miscalibration − discrimination + uncertainty: would recalibrating do?"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from offby.aggregates.keys import Bins
from offby.aggregates.plan import HistogramOf
from offby.compiled.histograms import BUCKET_WIDTH
from offby.compiled.scans import bin_numbers
from offby.evaluation.analysis import Analysis, Answer, FollowUp
from offby.evaluation.evidence import Evidence
from offby.evaluation.settings import ResolvedSettings
from offby.metrics import point
from offby.metrics.definition import Statistic, score
from offby.metrics.expression import ONE, Floats, Node
from offby.metrics.rows import Model
from offby.stats.plan import Plan
from offby.stats.recalibration import Loss, Recalibrated, bin_edges, for_any_loss, for_the_mean
from offby.stats.scorer import Scorer
from offby.stats.view import OVERALL
from offby.tables import MODEL, NOTE, NUMBER, TEXT, Row, optional, required, schema

_PARTS = ("score", "miscalibration", "discrimination", "uncertainty")
DECOMPOSITION = schema(MODEL, required("loss", TEXT), *(optional(name, NUMBER) for name in _PARTS), NOTE)

_CANDIDATE = Node("(recalibrated)")
# A fit to the rows that it is judged on always gains something. Chance gives it about what one fitted number gains
# for each step, and for a few more where whole days or clusters are off together.
_SHARED_STEPS, _TIMES_CHANCE = 4, 3


@dataclass(frozen=True)
class Parts:
    score: float
    miscalibration: float
    discrimination: float
    uncertainty: float
    by_chance: float  # a calibrated model would seldom show more miscalibration than this
    lone_row: float  # what a fit gains by giving one of the rows that carry the loss a step of its own

    @property
    def is_miscalibrated(self) -> bool:
        return self.miscalibration > self.by_chance + _TIMES_CHANCE * self.lone_row

    @property
    def recalibrated(self) -> float:
        return self.score - self.miscalibration


@dataclass(frozen=True)
class Decompositions:
    by_model: Mapping[str, Parts]


def needs(settings: ResolvedSettings, plan: Plan) -> None:
    plan.histogram(settings.actuals_histogram)
    for model in settings.models:
        plan.estimate(score(settings.loss, model))
        if not _obstacle(settings, model, plan.keeps_every_value):
            plan.histogram(_predictions(model))
            plan.estimate(score(point.BIAS, model))
            plan.value(score(point.MSE, model))


def answer(evidence: Evidence) -> Answer | FollowUp:
    settings, actuals = evidence.settings, evidence.histogram(evidence.settings.actuals_histogram)
    notes = {
        model: _obstacle(settings, model, actuals.exact) or _undefined(evidence, model) for model in settings.models
    }
    models = [model for model in settings.models if not notes[model]]

    def answered(fits: Mapping[Model, Recalibrated]) -> Answer:
        parts = {model.name: _parts(evidence, model, fit) for model, fit in fits.items()}
        rows = [_row(evidence, model, parts.get(model.name), notes[model]) for model in settings.models]
        return Answer({"decomposition": rows}, Decompositions(parts))

    if not models or _rewards_the_mean(settings) or actuals.exact:
        return answered({model: _from_the_main_pass(evidence, model) for model in models})
    by_bin = {model: _actuals_by_bin(evidence, model) for model in models}

    def needs_again(plan: Plan) -> None:
        for wanted in by_bin.values():
            plan.histogram(wanted)

    def answer_then(scorer: Scorer) -> Answer:
        fits, level = {}, settings.loss.rewarded_level
        for model, found in zip(by_bin, map(scorer.sums.histogram, by_bin.values()), strict=True):
            fits[model] = for_any_loss(_loss(settings, model), level, found, found.values, found.weights, found.groups)
        return answered(fits)

    return FollowUp(needs_again, answer_then)


def _predictions(model: Model) -> HistogramOf:
    return HistogramOf(model.prediction, model.actual)


def _actuals_by_bin(evidence: Evidence, model: Model) -> HistogramOf:
    edges = bin_edges(evidence.histogram(_predictions(model)))
    return HistogramOf(model.actual, ONE, by=Bins(model.prediction.op, tuple(edges.tolist())))


def _rewards_the_mean(settings: ResolvedSettings) -> bool:
    return settings.loss.rewards is Statistic.MEAN


def _stand_in(model: Model) -> Model:
    quantiles = tuple((level, _CANDIDATE if node == model.prediction else node) for level, node in model.quantiles)
    return replace(model, prediction=_CANDIDATE, quantiles=quantiles)


def _obstacle(settings: ResolvedSettings, model: Model, keeps_every_value: bool) -> str | None:
    """Why the model can have no decomposition, as far as the settings tell."""
    if absent := score(point.BIAS, model).absent or score(settings.loss, model).absent:
        return absent
    terms = score(settings.loss, _stand_in(model)).mean_terms
    if not set(terms.loss.columns()) <= {model.actual.op, _CANDIDATE.op} or _CANDIDATE.op in terms.counts.columns():
        return "the loss depends on more than the actual and one prediction"
    if not (_rewards_the_mean(settings) or keeps_every_value or settings.config.report):
        return "above a million rows this loss takes another pass, which a run without a report spares itself"
    return None


def _undefined(evidence: Evidence, model: Model) -> str | None:
    found = evidence.overall.value(score(evidence.settings.loss, model))
    return found.notes[OVERALL] if np.isnan(found.value[OVERALL]) else None


def _loss(settings: ResolvedSettings, model: Model) -> Loss:
    term = score(settings.loss, _stand_in(model)).mean_terms.loss

    def loss(actuals: Floats, predictions: Floats) -> Floats:
        columns = {model.actual.op: actuals, _CANDIDATE.op: predictions}
        return np.broadcast_to(term.evaluate(columns.__getitem__), len(actuals))

    return loss


def _from_the_main_pass(evidence: Evidence, model: Model) -> Recalibrated:
    settings, loss = evidence.settings, _loss(evidence.settings, model)
    predictions, actuals = map(evidence.histogram, (_predictions(model), settings.actuals_histogram))
    if _rewards_the_mean(settings):
        return for_the_mean(loss, predictions, actuals)
    bins, own = bin_numbers(predictions.values, bin_edges(predictions)), predictions.carried / predictions.weights
    return for_any_loss(loss, settings.loss.rewarded_level, actuals, own, predictions.weights, bins)


def _parts(evidence: Evidence, model: Model, fit: Recalibrated) -> Parts:
    """The model as it is and a constant are ascending functions too, so no part is negative."""
    bound = score(evidence.settings.loss, model)
    own, weight = evidence.overall.overall_value(bound), evidence.overall.sums.overall(bound.mean_terms.counts)
    uncertainty = fit.constant / weight
    left = np.min([fit.loss / weight, own, uncertainty])
    lone_row = np.nan_to_num(evidence.overall.by_rows.estimate(bound).se[OVERALL] ** 2 / abs(own))
    return Parts(
        own, own - left, uncertainty - left, uncertainty, _by_chance(evidence, model, fit.steps, left), lone_row
    )


def _by_chance(evidence: Evidence, model: Model, steps: int, left: float) -> float:
    """From what it costs to have the mean off by its standard error, and from the grid's resolution."""
    overall, bias = evidence.overall, score(point.BIAS, model)
    mse, predictions = overall.overall_value(score(point.MSE, model)), evidence.histogram(_predictions(model))
    errors = np.array([scorer.estimate(bias).se[OVERALL] for scorer in (overall.by_rows, overall)])
    costs = abs(left) * errors**2 / mse
    if _rewards_the_mean(evidence.settings):
        mean = np.full(2, predictions.carried.sum() / predictions.weights.sum())
        costs = np.fmax(costs, _loss(evidence.settings, model)(mean + errors, mean))
    elif level := evidence.settings.loss.rewarded_level:
        costs /= np.sqrt(4 * level * (1 - level))  # a far quantile is harder to fit than the middle
    size = np.sqrt(np.average(predictions.values**2, weights=predictions.weights))
    resolution = (
        0
        if predictions.exact
        else overall.overall_value(score(evidence.settings.loss, model)) * BUCKET_WIDTH * size / np.sqrt(mse)
    )
    return float(_TIMES_CHANCE * (costs @ [steps, _SHARED_STEPS]) + resolution)


def _row(evidence: Evidence, model: Model, parts: Parts | None, note: str | None) -> Row:
    loss = evidence.settings.loss
    row = {"model": model.name, "loss": loss.name, "score": evidence.overall.overall_value(score(loss, model))}
    if parts and not np.isfinite(parts.miscalibration):
        return row | {"note": "the loss of a recalibrated prediction has no finite value"}
    return row | ({name: getattr(parts, name) for name in _PARTS} if parts else {"note": note})


ANALYSIS = Analysis({"decomposition": DECOMPOSITION}, needs, answer)
