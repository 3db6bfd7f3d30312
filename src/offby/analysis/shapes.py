"""Whole distributions: of the errors, of the actuals per band of prediction, and of the loss over rows."""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from offby.analysis.study import ResolvedSettings
from offby.engine.distribution import Distributions, Histogram
from offby.metrics.expression import Node
from offby.metrics.rows import Model
from offby.words import round_step

BANDS, BARS, WORST = 10, 40, 0.01


def terms(study: ResolvedSettings) -> tuple[tuple[Node, Node], ...]:
    """The predictions' distributions serve one chart alone, so a run without a report spares itself them."""
    errors = [(model.error, study.loss_terms(model)[0]) for model in study.models]
    predictions = [(model.prediction, study.actual) for model in study.models if study.config.report]
    return ((study.actual, study.actual), *errors, *predictions)


class Shapes:
    def __init__(self, study: ResolvedSettings, distributions: Distributions) -> None:
        self._models, self._calibrated, self.exact = study.models, study.config.report, distributions.exact
        self._entries = lru_cache(maxsize=8)(lambda column: next(distributions.entries(column)))

    @property
    def actuals(self) -> Histogram:
        return self._entries(0)

    def errors(self, model: Model) -> Histogram:
        return self._entries(1 + self._models.index(model))

    def error_bars(self) -> Iterator[dict[str, Any]]:
        """The same round bins for all models, over the middle 99% of the errors, with an open one at each end."""
        ends = [self.errors(model).pooled(level) for model in self._models for level in (0.005, 0.995)]
        low, high = min(ends), max(ends)
        if not 1e-300 < high - low < math.inf:
            return
        width = round_step(high - low, BARS)
        edges = width * np.arange(math.floor(low / width), math.floor(high / width) + 2)
        bounds = [None, *edges.tolist(), None]
        for model in self._models:
            errors = self.errors(model)
            shares = np.bincount(np.searchsorted(edges, errors.values, "right"), errors.weights, len(edges) + 1)
            for at, share in enumerate((shares / shares.sum()).tolist()):
                yield {"model": model.name, "error_from": bounds[at], "error_to": bounds[at + 1], "share": share}

    def calibration(self) -> Iterator[dict[str, Any]]:
        for column, model in enumerate(self._models if self._calibrated else (), 1 + len(self._models)):
            entries = self._entries(column)
            edges = np.unique([entries.pooled(at / BANDS) for at in range(1, BANDS)])
            bands = np.searchsorted(edges, entries.values)
            sums = (entries.weights, entries.weights * entries.values, entries.carried)
            weight, prediction, actual = (np.bincount(bands, each) for each in sums)
            for rank, at in enumerate(np.flatnonzero(weight), 1):
                means = {"mean_prediction": prediction[at] / weight[at], "mean_actual": actual[at] / weight[at]}
                yield {"model": model.name, "band": rank, "share": weight[at] / weight.sum(), **means}

    def worst_share(self, model: Model) -> float:
        """The share of the loss that the worst 1% of the rows carry."""
        errors = self.errors(model)
        order = np.argsort(-errors.carried / errors.weights)
        weight, loss = (np.append(0, np.cumsum(each[order])) for each in (errors.weights, errors.carried))
        return (
            float(np.interp(WORST * weight[-1], weight, loss) / loss[-1]) if (errors.carried >= 0).all() else math.nan
        )
