"""What was verified of the input, what was left out, and what looks wrong though it can be scored."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from offby.aggregates.keys import Values
from offby.aggregates.plan import COUNTED
from offby.evaluation.analysis import Analysis, Answer
from offby.evaluation.evidence import Evidence
from offby.evaluation.settings import ResolvedSettings
from offby.metrics import point, quantiles
from offby.metrics.definition import score
from offby.metrics.expression import ONE, Node
from offby.metrics.rows import Model, trace
from offby.stats.plan import Plan
from offby.stats.view import OVERALL, SliceView
from offby.tables import COUNT, TEXT, TEXTS, optional, required, schema
from offby.validation.checks import Check, Severity
from offby.words import count, listing, number

CHECKS = schema(
    required("check", TEXT),
    required("severity", TEXT),
    optional("column", TEXT),
    required("rows", COUNT),
    required("examples", TEXTS),
    required("message", TEXT),
)

# Predictions are on another scale if their mean size is this many times off the actuals',
_FAR_OFF = 20
# or, unless most actuals are zero, this many times off and on one side in this share of the rows.
_OFF, _ONE_SIDED = 2.5, 0.9
_LEAKED = 1e-6  # of the actuals' spread: an error this small is the actual itself, rounded


@dataclass(frozen=True)
class Leaks:
    models: Sequence[Model]  # they seem to have seen the actuals


def needs(settings: ResolvedSettings, plan: Plan) -> None:
    plan.histogram(settings.actuals_histogram)
    for model in settings.point_models:
        for term in (*_sides(model), _size(model.prediction), _size(model.actual)):
            plan.sum(term, sliced=False)
        plan.value(score(point.MAE, model))
    for model in settings.models:
        if model.quantiles:
            plan.sum(trace(quantiles.is_crossed, model), COUNTED, sliced=False)


def answer(evidence: Evidence) -> Answer:
    settings, sums = evidence.settings, evidence.shown.sums
    checks = list(evidence.input_checks)
    if weightless := int(sums.n[OVERALL] - sums.overall(ONE, COUNTED)):
        message = f"{count(weightless, 'row')} of zero weight, which count in n and in no value."
        checks.append(Check("zero_weight", Severity.INFO, message, settings.config.columns.weight, weightless))
    checks += _lookalikes(sums)
    leaked = _leaked(evidence)
    for model in settings.models:
        checks += [
            *(_suspicions(evidence, model, model in leaked) if model.has_point else ()),
            *_crossings(evidence, model),
        ]
    actuals = evidence.histogram(settings.actuals_histogram).values
    varies = actuals[0] < actuals[-1]  # a target that never changes is no secret
    return Answer({"checks": [check.as_row() for check in checks]}, Leaks(leaked if varies else []))


def _leaked(evidence: Evidence) -> list[Model]:
    actuals = evidence.histogram(evidence.settings.actuals_histogram)
    spread = np.average(np.abs(actuals.values - actuals.quantile(0.5)), weights=actuals.weights)
    typical = min(spread, (actuals.quantile(0.95) - actuals.quantile(0.05)) or spread)  # whatever a few outliers do
    errors = (evidence.overall.overall_value(bound) for bound in evidence.settings.scores(point.MAE))
    return [model for model, mae in zip(evidence.settings.models, errors, strict=True) if mae <= _LEAKED * typical]


def _sides(model: Model) -> list[Node]:
    return [trace(side, model) for side in (point.is_under, point.is_over)]


def _size(term: Node) -> Node:
    return Node(np.absolute, term)


def _lookalikes(sums: SliceView) -> Iterator[Check]:
    """Slice values that differ only in letter case, punctuation at their ends or Unicode form stay apart, but aloud."""
    by_key = {
        key: labels
        for slicing, part in zip(sums.slicings, sums.parts, strict=True)
        for key, labels in zip(slicing, part.labels, strict=True)
        if isinstance(key, Values)
    }
    for key, labels in by_key.items():
        values = labels.unique().drop_null()
        plain = pc.utf8_trim(pc.utf8_lower(pc.utf8_normalize(values, "NFKC")), " \t\r\n\0.,;")
        counts = plain.value_counts()
        if len(counts) < len(values):
            first = pc.min(counts.field("values").filter(pc.greater(counts.field("counts"), 1)))
            alike = values.filter(pc.equal(plain, first)).to_pylist()[:5]
            message = (
                f'"{key.column}" has values that look alike and are separate slices: {listing(map(ascii, alike))}.'
            )
            yield Check("similar_values", Severity.WARNING, message, key.column, examples=alike)


def _suspicions(evidence: Evidence, model: Model, leaked: bool) -> Iterator[Check]:
    sums = evidence.overall.sums
    column, rows, weight = model.prediction.op, int(sums.n[OVERALL]), sums.overall(ONE)
    under, over = (sums.overall(side) / weight for side in _sides(model))
    predicted, actual = (sums.overall(_size(term)) / weight for term in (model.prediction, model.actual))
    ratio = max(predicted, actual) / min(predicted, actual) if min(predicted, actual) else 1
    one_sided = ratio > _OFF and max(under, over) > _ONE_SIDED
    if leaked:
        nearly = "all but " if under + over else ""
        message = f"{model.name} {nearly}equals the actual in every row. Has the outcome leaked into the prediction?"
        yield Check("equals_actual", Severity.WARNING, message, column, rows)
    elif ratio > _FAR_OFF or (one_sided and evidence.histogram(evidence.settings.actuals_histogram).quantile(0.5)):
        message = (
            f"{model.name} averages {number(predicted, 3)} in size and the actuals {number(actual, 3)}. "
            "Is it on another scale, such as logs or cents?"
        )
        yield Check("scale", Severity.WARNING, message, column, rows)


def _crossings(evidence: Evidence, model: Model) -> Iterator[Check]:
    sums, column = evidence.overall.sums, next(model.prediction.columns())
    if model.quantiles and (crossed := int(sums.overall(trace(quantiles.is_crossed, model), COUNTED))):
        message = f"The quantiles of {model.name} cross in {count(crossed, 'row')}. They are scored as given."
        yield Check("crossed_quantiles", Severity.WARNING, message, column, crossed)


ANALYSIS = Analysis({"checks": CHECKS}, needs, answer)
