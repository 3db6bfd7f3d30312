"""Each model's error and bias in each period."""

from offby.evaluation.analysis import Analysis, Answer
from offby.evaluation.evidence import Evidence
from offby.evaluation.settings import ResolvedSettings
from offby.metrics import point
from offby.metrics.definition import score
from offby.stats.plan import Plan
from offby.tables import MODEL, NUMBER, ROWS, TEXT, optional, required, schema
from offby.words import MISSING

TIMELINE = schema(MODEL, required("period", TEXT), ROWS, optional("mae", NUMBER), optional("bias", NUMBER))


def needs(settings: ResolvedSettings, plan: Plan) -> None:
    for bound in (*settings.scores(point.MAE), *settings.scores(point.BIAS)):
        plan.value(bound)


def answer(evidence: Evidence) -> Answer:
    if not (sums := evidence.timeline):
        return Answer()
    [part], rows = sums.parts, []
    [periods] = part.labels
    for model in evidence.settings.point_models:
        maes, biases = (score(metric, model).value(sums).tolist() for metric in (point.MAE, point.BIAS))
        for period, n, mae, bias in zip(periods.to_pylist(), sums.n.tolist(), maes, biases, strict=True):
            rows.append({"model": model.name, "period": period or MISSING, "n": n, "mae": mae, "bias": bias})
    return Answer({"timeline": rows})


ANALYSIS = Analysis({"timeline": TIMELINE}, needs, answer)
