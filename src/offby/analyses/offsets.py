"""What adding a constant to each model would save: fitted on one half of the rows, and measured on the other."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace

import numpy as np

from offby.aggregates.keys import HELD_OUT
from offby.aggregates.plan import HistogramOf
from offby.evaluation.analysis import Analysis, Answer, Fit, FollowUp
from offby.evaluation.evidence import Evidence
from offby.evaluation.fitting import across
from offby.evaluation.settings import ResolvedSettings
from offby.metrics.definition import Metric, Score, score
from offby.metrics.expression import Node
from offby.metrics.rows import Model
from offby.stats.plan import Plan
from offby.stats.scorer import Scorer
from offby.stats.view import OVERALL
from offby.tables import INTERVAL, MODEL, NOTE, NUMBER, ROWS, TEXT, optional, required, schema

OFFSETS = schema(
    MODEL,
    optional("offset", NUMBER),
    optional("cost_before", NUMBER),
    optional("cost_after", NUMBER),
    optional("gain", NUMBER),
    *INTERVAL,
    ROWS,
    required("measured_on", TEXT),
    NOTE,
)

ALL_ROWS_MEASURED = "all rows"
_FEWEST_LUMPS = 100


@dataclass(frozen=True)
class Offset:
    """A row of `offsets`."""

    model: str
    offset: float
    cost_before: float
    cost_after: float
    gain: float
    ci_low: float
    ci_high: float
    n: int
    measured_on: str
    note: str | None


@dataclass(frozen=True)
class Offsets:
    by_model: Mapping[str, Offset]


def needs(settings: ResolvedSettings, plan: Plan) -> None:
    for model in settings.point_models if settings.cost else ():
        plan.histogram(settings.errors_histogram(model))
        if plan.holdout and not plan.holdout.blocks:
            plan.histogram(_predictions(settings, model))


def answer(evidence: Evidence) -> Answer | FollowUp:
    if not (cost := evidence.settings.cost):
        return Answer()
    in_halves = _has_fair_halves(evidence)
    fits = {model: fit for model in evidence.settings.point_models if (fit := _fit(evidence, cost, model, in_halves))}

    def needs_again(plan: Plan) -> None:
        for model, fit in fits.items():
            plan.contrast(score(cost, model), fit.scored(fit.chosen))

    def answer_then(scorer: Scorer) -> Answer:
        found = {model.name: _measured(evidence, scorer, score(cost, model), fit) for model, fit in fits.items()}
        return Answer({"offsets": list(map(asdict, found.values()))}, Offsets(found))

    return FollowUp(needs_again, answer_then, list(fits.values())) if fits else Answer()


def _predictions(settings: ResolvedSettings, model: Model) -> HistogramOf:
    return HistogramOf(model.prediction, score(settings.loss, model).mean_terms.loss)


def _has_fair_halves(evidence: Evidence) -> bool:
    """A hash of few distinct predictions splits the rows into lumps that differ, and an offset fits only its own."""
    settings = evidence.settings
    if evidence.holdout.blocks:
        return True
    for model in settings.point_models:
        predictions = evidence.histogram(_predictions(settings, model))
        shares = predictions.by_value().weights / predictions.weights.sum()
        if np.sum(shares**2) <= 1 / min(_FEWEST_LUMPS, len(predictions.values) / 2):
            return 0 < len(predictions.fitted_half.values) < len(predictions.values)
    return False


def _fit(evidence: Evidence, metric: Metric, model: Model, in_halves: bool) -> Fit | None:
    """None if either half has no rows."""
    cost, errors = evidence.settings.costs["base"], evidence.histogram(evidence.settings.errors_histogram(model))
    fitted = errors.fitted_half if in_halves else errors
    if in_halves and not 0 < len(fitted.values) < len(errors.values):
        return None

    def scored(offset: float) -> Score:
        return score(metric, replace(model, prediction=Node(np.add, model.prediction, Node(offset))))

    if cost.level is not None and cost.capacity is None and cost.floor is None:
        candidates = [0.0 - fitted.quantile(1 - cost.level)]
    else:
        candidates = [0.0, *(0.0 - error for error in across(fitted))]
    return Fit(sorted(set(candidates)), scored, on_fitted_half=in_halves)


def _measured(evidence: Evidence, scorer: Scorer, before: Score, fit: Fit) -> Offset:
    after, held_out, measured_on = fit.scored(fit.chosen), OVERALL, ALL_ROWS_MEASURED
    if fit.on_fitted_half:
        blocks, held_out = evidence.holdout.blocks, scorer.sums.position((evidence.holdout,), HELD_OUT)
        measured_on = "later rows" if blocks and blocks.in_time else "other rows"
    gain = scorer.contrast(before, after)
    interval = gain.interval(scorer.level)
    return Offset(
        before.model.name,
        fit.chosen,
        cost_before=scorer.value(before).value[held_out],
        cost_after=scorer.value(after).value[held_out],
        gain=gain.value[held_out],
        ci_low=interval.low[held_out],
        ci_high=interval.high[held_out],
        n=scorer.sums.n[held_out],
        measured_on=measured_on,
        note=gain.notes[held_out],
    )


ANALYSIS = Analysis({"offsets": OFFSETS}, needs, answer)
