"""Each model's largest errors, and how much hangs on them."""

import json
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offby.analysis import hints
from offby.analysis.scorer import Plan, Scorer
from offby.analysis.shapes import Shapes
from offby.analysis.slices import MISSING, to_arrow
from offby.analysis.study import ResolvedSettings
from offby.analysis.sums import SliceSums
from offby.engine.keys import GroupKey
from offby.engine.largest import Keep, KeptRows, largest
from offby.metrics.definition import score
from offby.metrics.expression import Floats, Ints, Node
from offby.metrics.rows import Model, trace
from offby.reading.batch import join_keys

EACH_WAY = 10


def keep(study: ResolvedSettings, keys: Sequence[GroupKey], numeric: frozenset[str]) -> Keep | None:
    """One row more than is listed, which marks where the large errors end."""
    top, validator = study.config.large_errors.top, study.validator
    errors, numbers = (
        tuple(model.error for model in study.models),
        tuple(validator.numbers),
    )
    return (
        Keep(top + 1, errors, validator.ids, numeric, numbers, tuple(study.context), tuple(dict.fromkeys(keys)))
        if top
        else None
    )


def plan(sums: Plan, study: ResolvedSettings) -> None:
    for node in (node for model in study.models for node in _beyond(study, model)):
        sums.wanted.sum(node, 0, sliced=False)


def _beyond(study: ResolvedSettings, model: Model) -> list[Node]:
    limit = study.config.large_errors.threshold
    return (
        [] if limit is None else [Node(np.less, model.error, Node(-limit)), Node(np.greater, model.error, Node(limit))]
    )


class LargeErrors:
    def __init__(
        self, study: ResolvedSettings, rows: KeptRows, shapes: Shapes, views: Sequence[tuple[SliceSums, int, str, bool]]
    ) -> None:
        """`views` are the slicings to look for bunches in: where each lies, its title, and whether it is time."""
        self._study, self._rows, self._shapes = study, rows, shapes
        self._actual = rows.evaluate(study.actual)
        self._predictions = np.array([rows.evaluate(model.prediction) for model in study.models])
        self._errors = self._predictions - self._actual
        self._slicings = [self._occupancy(*each) for each in views]

    def bars(self, scored_rows: int) -> list[float]:
        """Per model, the size above which its errors are large, so that no more than a tenth of the rows are."""
        top = min(self._rows.keep.top - 1, scored_rows // (10 * len(self._errors)), len(self._actual) - 1)
        return np.sort(np.abs(self._errors))[:, -top - 1].tolist() if top and len(self._errors) > 1 else []

    def tables(self) -> tuple[pa.Table, pa.Table]:
        """The largest by size, and the few largest in each direction."""
        by_size, each_way, top = [], [], self._study.config.large_errors.top
        for at, (model, error) in enumerate(zip(self._study.models, self._errors, strict=True)):
            both = largest(np.abs(error), top)
            sides = [largest(np.where(sign * error > 0, sign * error, -1), min(top, EACH_WAY)) for sign in (-1, 1)]
            usual = hints.Usual(self._shapes.actuals, self._shapes.errors(model))
            found = hints.hints(
                usual, self._actual, self._predictions, at, np.setdiff1d(np.concatenate(sides), both), []
            )
            found |= hints.hints(usual, self._actual, self._predictions, at, both, self._slicings)
            by_size.append((at, both, found))
            each_way += [(at, side, found) for side in sides]
        return self._table(by_size), self._table(each_way)

    def _table(self, lists: list[tuple[int, Ints, dict[int, tuple[str, str]]]]) -> pa.Table:
        models, base = self._study.models, self._study.costs.get("base")
        rows = np.concatenate([each for _, each, _ in lists])
        which = np.concatenate([np.full(len(each), at) for at, each, _ in lists])
        found = [known[row] for _, each, known in lists for row in each.tolist()]
        costs = [
            self._rows.evaluate(trace(base.total, m)) if base else np.full(len(self._actual), np.nan) for m in models
        ]
        error = self._errors[which, rows]
        return pa.table(
            {
                "model": pa.array([model.name for model in models]).take(which),
                "rank": np.concatenate([np.arange(1, len(each) + 1) for _, each, _ in lists]),
                "direction": pa.array([None, "over", "under"]).take(np.sign(error).astype(int) % 3),
                "id": join_keys(self._rows.ids()).take(rows) if self._rows.keep.ids else pa.nulls(len(rows)),
                "actual": to_arrow(self._actual[rows]),
                "prediction": to_arrow(self._predictions[which, rows]),
                "error": to_arrow(error),
                "cost": to_arrow(np.array(costs)[which, rows]),
                "context": self._context.take(rows),
                "predictions": self._all_predictions.take(rows),
                "hint": pa.array([hint for hint, _ in found], pa.string()),
                "evidence": pa.array([evidence for _, evidence in found], pa.string()),
            }
        )

    @cached_property
    def _context(self) -> pa.Array:
        names = self._rows.keep.context
        return _objects(names, list(zip(*map(self._rows.context, names), strict=True)) or [()] * len(self._actual))

    @cached_property
    def _all_predictions(self) -> pa.Array:
        return _objects([model.name for model in self._study.models], self._predictions.T.tolist())

    def _occupancy(self, sums: SliceSums, at: int, title: str, in_time: bool) -> hints.Occupancy:
        def joined(columns: Sequence[pa.Array]) -> pa.Array:
            return pc.binary_join_element_wise(*columns, "\x1f", null_handling="replace", null_replacement="\0")

        labels = sums.labels(at)
        slices = joined(list(labels.values()))
        places = pc.index_in(joined([self._rows.labels(key) for key in labels]), slices).to_numpy()
        shown = {
            place: slices[place].as_py().replace("\x1f", ", ").replace("\0", MISSING)
            for place in np.unique(places).tolist()
        }
        return hints.Occupancy(title, shown, sums.n[sums.span(at)].astype(np.float64), places, in_time)


def _objects(names: Sequence[str], rows: Sequence[Sequence[Any]]) -> pa.Array:
    encode = json.JSONEncoder(ensure_ascii=False).encode
    return pa.array([encode(dict(zip(names, row, strict=True))) for row in rows], pa.string())


def tails(
    study: ResolvedSettings, overall: Scorer, shapes: Shapes, without: tuple[int, list[float]] | None
) -> list[dict[str, Any]]:
    """Per model: how much of its loss the worst rows carry, and its rank with and without the large errors."""

    def ranks(values: Floats) -> list[int | None]:
        return [1 + int((values < value).sum()) if np.isfinite(values).all() else None for value in values]

    loss = np.array([overall.value(score(study.loss, model))[0][0] for model in study.models])
    removed, trimmed = without or (None, [np.nan] * len(loss))
    rows = []
    for at, model in enumerate(study.models):
        under, over = [int(overall.sums.overall(node, 0)) for node in _beyond(study, model)] or (None, None)
        rows.append(
            {"model": model.name, "loss": study.loss.name, "worst_share": shapes.worst_share(model)}
            | {"threshold": study.config.large_errors.threshold, "n_under": under, "n_over": over}
            | {"mean_loss": loss[at], "rank": ranks(loss)[at], "n_removed": removed}
            | {"mean_loss_without": trimmed[at], "rank_without": ranks(np.array(trimmed))[at]}
        )
    return rows
