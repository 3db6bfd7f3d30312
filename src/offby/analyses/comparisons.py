"""Whether each model is better or worse than the baseline, by every metric and in every slice."""

import numpy as np

from offby.evaluation.analysis import Analysis, Answer
from offby.evaluation.evidence import Evidence
from offby.evaluation.settings import ResolvedSettings
from offby.evaluation.slices import Columns
from offby.metrics.definition import Metric, score
from offby.metrics.rows import Model
from offby.stats.comparisons import compare, holm_in_two_families
from offby.stats.plan import Plan
from offby.stats.view import OVERALL
from offby.tables import INTERVAL, MODEL, NOTE, NUMBER, ROWS, SLICE, TEXT, optional, required, schema

COMPARISONS = schema(
    MODEL,
    *SLICE,
    required("metric", TEXT),
    required("baseline", TEXT),
    optional("difference", NUMBER),
    *INTERVAL,
    optional("p_value", NUMBER),
    optional("p_adjusted", NUMBER),
    ROWS,
    required("verdict", TEXT),
    NOTE,
)
_VERDICTS = np.array(["unclear", "better", "worse"], object)


def needs(settings: ResolvedSettings, plan: Plan) -> None:
    for metric in settings.metrics:
        for model in settings.challengers:
            plan.contrast(score(metric, model), score(metric, settings.baseline), tested=True)


def answer(evidence: Evidence) -> Answer:
    if not (models := evidence.settings.challengers):
        return Answer()
    by_metric = {metric.name: _compared(evidence, metric) for metric in evidence.metrics}
    by_model = {model.name: {name: found[model] for name, found in by_metric.items()} for model in models}
    return Answer({"comparisons": evidence.shown.names.table_by("metric", by_model)})


def _compared(evidence: Evidence, metric: Metric) -> dict[Model, Columns]:
    settings, scorer = evidence.settings, evidence.shown.scorer
    baseline = score(metric, settings.baseline)
    comparisons = [
        compare(scorer, score(metric, model), baseline, evidence.expectations.widening(scorer, model, baseline.model))
        for model in settings.challengers
    ]
    adjusted = holm_in_two_families(np.array([comparison.cautious_p_value for comparison in comparisons]))
    found = dict[Model, Columns]()
    for model, comparison, p_adjusted in zip(settings.challengers, comparisons, adjusted, strict=True):
        clear = p_adjusted < scorer.alpha
        if metric is settings.deciding:  # so that this table and the verdict never disagree
            test = evidence.pairwise.between(model, settings.baseline)
            p_adjusted[OVERALL], clear[OVERALL] = test.p_value, test.is_clear(scorer.alpha)
        worse = metric.badness(scorer.value(score(metric, model)).value) > metric.badness(scorer.value(baseline).value)
        interval = comparison.difference.interval(scorer.level)
        found[model] = {
            "baseline": settings.baseline.name,
            "difference": comparison.difference.value,
            "ci_low": interval.low,
            "ci_high": interval.high,
            "p_value": comparison.p_value,
            "p_adjusted": p_adjusted,
            "n": scorer.sums.n,
            "verdict": _VERDICTS[clear * (1 + worse)],
            "note": comparison.difference.notes,
        }
    return found


ANALYSIS = Analysis({"comparisons": COMPARISONS}, needs, answer)
