"""Each model's largest errors, with a hint at what each is."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from offby import tables
from offby.aggregates.samples import KeptRows, largest
from offby.analyses.large_errors.bunches import Occupancy
from offby.analyses.large_errors.effects import SuspectEffects, effect_of
from offby.analyses.large_errors.hints import ORDINARY, Hint, PeriodTotals, bunched, suspects
from offby.analyses.large_errors.suspects import Usual
from offby.evaluation.analysis import Analysis, Answer
from offby.evaluation.columns import rows_to_keep, weighted_loss
from offby.evaluation.evidence import Evidence
from offby.evaluation.settings import ResolvedSettings
from offby.metrics.definition import score
from offby.metrics.expression import ONE, Floats, Ints, Node
from offby.metrics.rows import Model, trace
from offby.reading.batch import join_keys
from offby.stats.plan import Plan
from offby.stats.view import OVERALL
from offby.tables import (
    COUNT,
    MODEL,
    NUMBER,
    TEXT,
    optional,
    required,
    schema,
)

ERRORS = schema(
    MODEL,
    required("rank", COUNT),
    optional("direction", TEXT),
    optional("id", TEXT),
    required("actual", NUMBER),
    required("prediction", NUMBER),
    optional("error", NUMBER),
    optional("cost", NUMBER),
    required("context", TEXT),
    required("predictions", TEXT),
    required("hint", TEXT),
    required("evidence", TEXT),
)
COSTLIEST = pa.schema([*ERRORS, *(optional(name, NUMBER) for name in ("weight", "weighted_loss", "share_of_loss"))])

EACH_WAY = 10


@dataclass(frozen=True)
class _Listed:
    """Some of the kept rows, in the order of one model's errors."""

    model: int
    rows: Ints
    hints: Mapping[int, Hint]


def needs(settings: ResolvedSettings, plan: Plan) -> None:
    if not (settings.config.large_errors.top and settings.point_models):
        return
    plan.rows_to_keep = rows_to_keep(settings)
    for wanted in (settings.actuals_histogram, *map(settings.errors_histogram, settings.point_models)):
        plan.histogram(wanted)
    for model in settings.point_models:
        plan.value(score(settings.loss, model))
        for term in _sizes(model) if settings.config.columns.time else ():
            plan.sum(term)


def answer(evidence: Evidence) -> Answer:
    """The largest by size, the few largest in each direction and, with weights, those that cost the most."""
    if not (kept := evidence.largest_rows):
        return Answer()
    settings, top = evidence.settings, evidence.settings.config.large_errors.top
    rows, occupancies = _Rows(settings, kept), list(_occupancies(evidence, kept))
    by_size, each_way, costliest, effects = list[_Listed](), list[_Listed](), list[_Listed](), []
    for number, (model, errors) in enumerate(zip(settings.point_models, rows.errors, strict=True)):
        both = largest(np.abs(errors), top)
        sides = [largest(np.where(sign * errors > 0, sign * errors, -1), min(top, EACH_WAY)) for sign in (-1, 1)]
        losses = kept.evaluate(weighted_loss(settings, model))
        dearest = [largest(np.where(losses > 0, losses, -1), top)] if settings.config.columns.weight else []
        actuals, own = map(evidence.histogram, (settings.actuals_histogram, settings.errors_histogram(model)))
        usual = Usual(actuals, own, evidence.overall.sums.n[OVERALL], (rows.actuals / rows.predictions[number])[both])
        wrong = suspects(usual, rows.actuals, rows.predictions, number, np.unique(np.hstack([both, *sides, *dearest])))
        found = bunched(both[~np.isin(both, list(wrong))], occupancies, _period_totals(evidence, model)) | wrong
        by_size.append(_Listed(number, both, found))
        each_way += [_Listed(number, side, found) for side in sides]
        costliest += [_Listed(number, some, found) for some in dearest]
        effects += [effect_of(evidence, model, kept, list(wrong))] if wrong else []
    listed = {"large_errors": rows.table(by_size), "extremes": rows.table(each_way)}
    if costliest:
        listed["costliest_rows"] = _with_losses(rows.table(costliest), costliest, evidence, kept)
    return Answer(listed, SuspectEffects(effects))


def _sizes(model: Model) -> list[Node]:
    return [Node(np.absolute, term) for term in (model.error, model.actual, model.prediction)]


def _period_totals(evidence: Evidence, model: Model) -> PeriodTotals | None:
    if not (periods := evidence.timeline):
        return None
    error, actual, prediction = map(periods.total, _sizes(model))
    return PeriodTotals(periods.total(ONE), error, np.minimum(actual, prediction))


def _with_losses(table: pa.Table, lists: list[_Listed], evidence: Evidence, kept: KeptRows) -> pa.Table:
    settings, columns = evidence.settings, defaultdict[str, list[Floats]](list)
    for model, listed in zip(settings.point_models, lists, strict=True):
        losses = kept.evaluate(weighted_loss(settings, model))[listed.rows]
        columns["weight"].append(kept.evaluate(settings.weight)[listed.rows])
        columns["weighted_loss"].append(losses)
        columns["share_of_loss"].append(losses / evidence.overall.sums.overall(score(settings.loss, model).totals[0]))
    for name, parts in columns.items():
        table = table.append_column(name, tables.column(np.concatenate(parts)))
    return table


def _occupancies(evidence: Evidence, kept: KeptRows) -> Iterator[Occupancy]:
    """The slicings to look for bunches in."""
    sums = evidence.searched.sums
    for title, slicing, part in zip(evidence.searched.names.titles, sums.slicings, sums.parts, strict=True):
        if slicing:
            yield Occupancy.of(title, part, [kept.labels[key] for key in slicing])
    if periods := evidence.slicings.timeline:
        yield Occupancy.of(None, evidence.aggregates.slicings[periods], [kept.labels[key] for key in periods])


class _Rows:
    def __init__(self, settings: ResolvedSettings, kept: KeptRows) -> None:
        self._names, self._kept, cost = (
            [model.name for model in settings.point_models],
            kept,
            settings.costs.get("base"),
        )
        self.actuals = kept.evaluate(settings.actual)
        self.predictions = np.array([kept.evaluate(model.prediction) for model in settings.point_models])
        self.errors = self.predictions - self.actuals
        self._costs = np.full_like(self.errors, np.nan)
        if cost:
            self._costs = np.array([kept.evaluate(trace(cost.total, model)) for model in settings.point_models])
        context = list(zip(*(column.to_pylist() for column in kept.context.values()), strict=True))
        self._context = _as_json(list(kept.context), context or [()] * kept.count)
        self._all_predictions = _as_json(self._names, self.predictions.T.tolist())

    def table(self, lists: list[_Listed]) -> pa.Table:
        rows = np.concatenate([listed.rows for listed in lists])
        models = np.concatenate([np.full(len(listed.rows), listed.model) for listed in lists])
        found = [listed.hints.get(row, ORDINARY) for listed in lists for row in listed.rows.tolist()]
        errors = self.errors[models, rows]
        return pa.table(
            {
                "model": pa.array(self._names).take(models),
                "rank": np.concatenate([np.arange(1, len(listed.rows) + 1) for listed in lists]),
                "direction": pa.array([None, "over", "under"]).take(np.sign(errors).astype(int) % 3),
                "id": join_keys(self._kept.ids).take(rows) if self._kept.ids else pa.nulls(len(rows)),
                "actual": tables.column(self.actuals[rows]),
                "prediction": tables.column(self.predictions[models, rows]),
                "error": tables.column(errors),
                "cost": tables.column(self._costs[models, rows]),
                "context": self._context.take(rows),
                "predictions": self._all_predictions.take(rows),
                "hint": pa.array([hint.kind for hint in found], TEXT),
                "evidence": pa.array([hint.evidence for hint in found], TEXT),
            }
        )


def _as_json(names: Sequence[str], rows: Sequence[Sequence[Any]]) -> pa.Array:
    encode = json.JSONEncoder(ensure_ascii=False).encode
    return pa.array([encode(dict(zip(names, row, strict=True))) for row in rows], TEXT)


ANALYSIS = Analysis({"large_errors": ERRORS, "extremes": ERRORS, "costliest_rows": COSTLIEST}, needs, answer)
