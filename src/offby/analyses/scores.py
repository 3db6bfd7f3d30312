"""Every metric of every model in every slice, with its interval."""

from offby.evaluation.analysis import Analysis, Answer
from offby.evaluation.evidence import Evidence
from offby.evaluation.settings import ResolvedSettings
from offby.evaluation.slices import Columns
from offby.metrics.definition import Score, score
from offby.stats.plan import Plan
from offby.stats.scorer import interval_of
from offby.tables import INTERVAL, MODEL, NOTE, NUMBER, ROWS, SLICE, TEXT, optional, required, schema

METRICS = schema(
    MODEL, *SLICE, required("metric", TEXT), optional("value", NUMBER), *INTERVAL, ROWS, NOTE, required("method", TEXT)
)


def needs(settings: ResolvedSettings, plan: Plan) -> None:
    for metric in settings.metrics:
        for bound in settings.scores(metric):
            plan.estimate(bound)


def answer(evidence: Evidence) -> Answer:
    scorer = evidence.shown.scorer

    def columns(bound: Score) -> Columns:
        found = scorer.estimate(bound)
        interval = interval_of(found, bound, scorer.level)
        return {
            "value": found.value,
            "ci_low": interval.low,
            "ci_high": interval.high,
            "n": scorer.sums.n,
            "note": found.notes,
            "method": scorer.method(bound).value if bound.has_interval else "none",
        }

    by_model = {
        model.name: {metric.name: columns(score(metric, model)) for metric in evidence.metrics}
        for model in evidence.settings.models
    }
    return Answer({"metrics": evidence.shown.names.table_by("metric", by_model)})


ANALYSIS = Analysis({"metrics": METRICS}, needs, answer)
