"""Each model's largest errors, with a hint at what each is."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from offby import tables
from offby.aggregates.samples import KeptRows, largest
from offby.analyses.large_errors.bunches import Occupancy
from offby.analyses.large_errors.hints import Hint, Usual, hints
from offby.evaluation.analysis import Analysis, Answer
from offby.evaluation.columns import rows_to_keep
from offby.evaluation.evidence import Evidence
from offby.evaluation.settings import ResolvedSettings
from offby.metrics.expression import Ints
from offby.metrics.rows import trace
from offby.reading.batch import join_keys
from offby.stats.plan import Plan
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

EACH_WAY = 10


@dataclass(frozen=True)
class _Listed:
    """Some of the kept rows, in the order of one model's errors."""

    model: int
    rows: Ints
    hints: Mapping[int, Hint]


def needs(settings: ResolvedSettings, plan: Plan) -> None:
    if settings.config.large_errors.top:
        plan.rows_to_keep = rows_to_keep(settings)
        for wanted in (settings.actuals_histogram, *map(settings.errors_histogram, settings.models)):
            plan.histogram(wanted)


def answer(evidence: Evidence) -> Answer:
    """The largest by size, and the few largest in each direction."""
    if not (kept := evidence.largest_rows):
        return Answer()
    settings, top = evidence.settings, evidence.settings.config.large_errors.top
    rows, occupancies = _Rows(settings, kept), list(_occupancies(evidence, kept))
    by_size, each_way = list[_Listed](), list[_Listed]()
    for number, (model, errors) in enumerate(zip(settings.models, rows.errors, strict=True)):
        both = largest(np.abs(errors), top)
        sides = [largest(np.where(sign * errors > 0, sign * errors, -1), min(top, EACH_WAY)) for sign in (-1, 1)]
        usual = Usual(*map(evidence.histogram, (settings.actuals_histogram, settings.errors_histogram(model))))
        hinted = partial(hints, usual, rows.actuals, rows.predictions, number)
        found = hinted(np.setdiff1d(np.concatenate(sides), both), []) | hinted(both, occupancies)
        by_size.append(_Listed(number, both, found))
        each_way += [_Listed(number, side, found) for side in sides]
    return Answer({"large_errors": rows.table(by_size), "extremes": rows.table(each_way)})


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
        self._names, self._kept, cost = [model.name for model in settings.models], kept, settings.costs.get("base")
        self.actuals = kept.evaluate(settings.actual)
        self.predictions = np.array([kept.evaluate(model.prediction) for model in settings.models])
        self.errors = self.predictions - self.actuals
        self._costs = np.full_like(self.errors, np.nan)
        if cost:
            self._costs = np.array([kept.evaluate(trace(cost.total, model)) for model in settings.models])
        context = list(zip(*(column.to_pylist() for column in kept.context.values()), strict=True))
        self._context = _as_json(list(kept.context), context or [()] * kept.count)
        self._all_predictions = _as_json(self._names, self.predictions.T.tolist())

    def table(self, lists: list[_Listed]) -> pa.Table:
        rows = np.concatenate([listed.rows for listed in lists])
        models = np.concatenate([np.full(len(listed.rows), listed.model) for listed in lists])
        found = [listed.hints[row] for listed in lists for row in listed.rows.tolist()]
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


ANALYSIS = Analysis({"large_errors": ERRORS, "extremes": ERRORS}, needs, answer)
