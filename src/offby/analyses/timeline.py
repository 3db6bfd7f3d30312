"""Each model's predictions beside the actuals in each period, with its error, bias and deciding metric there."""

from offby.evaluation.analysis import Analysis, Answer
from offby.evaluation.evidence import Evidence
from offby.evaluation.settings import ResolvedSettings
from offby.metrics import point
from offby.metrics.definition import score
from offby.metrics.expression import ONE
from offby.stats.plan import Plan
from offby.stats.scorer import Scorer
from offby.tables import MODEL, NUMBER, ROWS, TEXT, Row, optional, required, schema
from offby.words import MISSING

TIMELINE = schema(
    MODEL,
    required("period", TEXT),
    ROWS,
    optional("mae", NUMBER),
    optional("bias", NUMBER),
    optional("mean_actual", NUMBER),
    optional("mean_prediction", NUMBER),
    required("metric", TEXT),
    optional("value", NUMBER),
)


def needs(settings: ResolvedSettings, plan: Plan) -> None:
    plan.sum(settings.actual)
    for metric in (point.MAE, point.BIAS, settings.shown_over_time):
        for bound in settings.scores(metric):
            plan.value(bound)


def answer(evidence: Evidence) -> Answer:
    if not (sums := evidence.timeline):
        return Answer()
    settings, rows = evidence.settings, list[Row]()
    scorer, shown = Scorer(sums, settings.level), settings.shown_over_time
    [part] = sums.parts
    periods, actuals = [label or MISSING for label in part.labels[0].to_pylist()], sums.total(settings.actual)
    actuals = actuals / sums.total(ONE)
    for model in settings.models:
        mae, bias, value = (scorer.value(score(metric, model)).value for metric in (point.MAE, point.BIAS, shown))
        numbers = {"n": sums.n, "mae": mae, "bias": bias, "mean_actual": actuals, "mean_prediction": actuals + bias}
        columns = {name: column.tolist() for name, column in (numbers | {"value": value}).items()}
        for period, *cells in zip(periods, *columns.values(), strict=True):
            named = {"model": model.name, "period": period, "metric": shown.name}
            rows.append(named | dict(zip(columns, cells, strict=True)))
    return Answer({"timeline": rows})


ANALYSIS = Analysis({"timeline": TIMELINE}, needs, answer)
