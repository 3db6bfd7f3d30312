"""Whether each model predicts too much or too little, in every slice."""

import numpy as np

from offby.evaluation.analysis import Analysis, Answer
from offby.evaluation.evidence import Evidence
from offby.evaluation.settings import ResolvedSettings
from offby.evaluation.slices import Columns
from offby.metrics import point
from offby.metrics.definition import score
from offby.metrics.expression import ONE, Floats
from offby.metrics.rows import NO_POINT, Model, Term, trace
from offby.stats.bias import BY_THE_ACTUAL, IN_ONE_PERIOD, bias_of, plan_bias
from offby.stats.comparisons import holm_in_two_families
from offby.stats.plan import Plan
from offby.stats.scorer import Scorer
from offby.stats.view import OVERALL
from offby.tables import INTERVAL, MODEL, NOTE, NUMBER, ROWS, SLICE, TEXT, optional, required, schema
from offby.words import statistic

BIAS = schema(
    MODEL,
    *SLICE,
    ROWS,
    optional("bias", NUMBER),
    *INTERVAL,
    optional("under_rate", NUMBER),
    optional("over_rate", NUMBER),
    optional("mean_under", NUMBER),
    optional("mean_over", NUMBER),
    optional("p_adjusted", NUMBER),
    required("direction", TEXT),
    required("estimates", TEXT),
    NOTE,
    optional("total_weight", NUMBER),
    optional("total_actual", NUMBER),
    optional("total_prediction", NUMBER),
)
_DIRECTIONS = np.array(["unclear", "over", "under"], object)  # by sign
_UNTESTED = [np.array(note, object) for note in (BY_THE_ACTUAL, IN_ONE_PERIOD)]


def needs(settings: ResolvedSettings, plan: Plan) -> None:
    for model in settings.point_models:
        plan_bias(plan, model)
        for rate in (point.UNDER_RATE, point.OVER_RATE):
            plan.value(score(rate, model))
        plan.sum(model.actual)
        for term in (point.shortfall, point.surplus):
            plan.sum(trace(term, model))


def answer(evidence: Evidence) -> Answer:
    scorer, models = evidence.shown.scorer, evidence.settings.point_models
    biases = [bias_of(scorer, model, evidence.expectations.spread(scorer, model)) for model in models]
    by_actual = scorer.sums.cut_by(evidence.settings.actual.op)
    in_one_period = scorer.dependence.within_one_period
    adjusted = _adjusted([np.where(by_actual, np.nan, bias.p_value) for bias in biases]) if biases else np.zeros(0)

    def mean_of(size: Term, among: Term, model: Model) -> Floats:
        return scorer.sums.total(trace(size, model)) / scorer.sums.total(trace(among, model))

    by_model = {}
    for model, bias, p_adjusted in zip(models, biases, adjusted, strict=True):
        interval = bias.mean_error.interval(scorer.level)
        by_model[model.name] = {
            "n": scorer.sums.n,
            "bias": bias.mean_error.value,
            "ci_low": interval.low,
            "ci_high": interval.high,
            "under_rate": scorer.value(score(point.UNDER_RATE, model)).value,
            "over_rate": scorer.value(score(point.OVER_RATE, model)).value,
            "mean_under": mean_of(point.shortfall, point.is_under, model),
            "mean_over": mean_of(point.surplus, point.is_over, model),
            "total_weight": scorer.sums.total(ONE),
            "total_actual": scorer.sums.total(model.actual),
            "total_prediction": scorer.sums.total(model.actual) + scorer.sums.total(model.error),
            "p_adjusted": p_adjusted,
            "direction": _DIRECTIONS[np.where(p_adjusted < scorer.alpha, np.sign(bias.size), 0).astype(int)],
            "estimates": statistic(model.level),
            "note": np.select([by_actual, in_one_period], _UNTESTED, bias.mean_error.notes),
        }
    in_order = {model.name: by_model.get(model.name) or _blank(scorer) for model in evidence.settings.models}
    return Answer({"bias": evidence.shown.names.table(in_order)})


def _blank(scorer: Scorer) -> Columns:
    """For a model without a point prediction."""
    numbers = {field.name: np.full(len(scorer.sums), np.nan) for field in BIAS if field.type == NUMBER}
    direction, note = (np.full(len(scorer.sums), text, object) for text in ("unclear", NO_POINT))
    return numbers | {"n": scorer.sums.n, "direction": direction, "estimates": "bounds", "note": note}


def _adjusted(p_values: list[Floats]) -> Floats:
    """All rows and the slices each get half of the error rate, so that many slices cannot drown the overall claim."""
    by_model = np.array(p_values)
    families = 2 if np.isfinite(by_model[:, OVERALL + 1 :]).any() else 1
    return np.minimum(families * holm_in_two_families(by_model), 1)


ANALYSIS = Analysis({"bias": BIAS}, needs, answer)
