"""The distribution of the errors, and the mean actual in each band of the predictions."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from offby.aggregates.plan import HistogramOf
from offby.aggregates.samples import Histogram
from offby.evaluation.analysis import Analysis, Answer
from offby.evaluation.evidence import Evidence
from offby.evaluation.settings import ResolvedSettings
from offby.metrics.rows import Model
from offby.stats.plan import Plan
from offby.tables import COUNT, MODEL, NUMBER, Row, optional, required, schema
from offby.words import round_step

ERROR_DISTRIBUTION = schema(
    MODEL, optional("error_from", NUMBER), optional("error_to", NUMBER), optional("share", NUMBER)
)
CALIBRATION = schema(
    MODEL,
    required("band", COUNT),
    optional("share", NUMBER),
    optional("mean_prediction", NUMBER),
    optional("mean_actual", NUMBER),
)

BANDS, MOST_BINS = 10, 40
_BINNED = 0.005, 0.995  # the quantiles between which errors get bins of their own
_NARROWEST = 1e-300


def needs(settings: ResolvedSettings, plan: Plan) -> None:
    for model in settings.point_models:
        plan.histogram(settings.errors_histogram(model))
    for model in _calibrated(settings):
        plan.histogram(_predictions(model))


def answer(evidence: Evidence) -> Answer:
    bands = [
        row
        for model in _calibrated(evidence.settings)
        for row in _bands(model, evidence.histogram(_predictions(model)))
    ]
    return Answer({"error_distribution": list(_error_bins(evidence)), "calibration": bands})


def _calibrated(settings: ResolvedSettings) -> Sequence[Model]:
    """The predictions' distributions serve one chart alone, so a run without a report spares itself them."""
    return settings.point_models if settings.config.report else ()


def _predictions(model: Model) -> HistogramOf:
    return HistogramOf(model.prediction, carried=model.actual)


def _error_bins(evidence: Evidence) -> Iterator[Row]:
    """The same round bins for all models, with an open one at each end."""
    wanted = {model.name: evidence.settings.errors_histogram(model) for model in evidence.settings.point_models}
    ends = [evidence.histogram(errors).quantile(level) for errors in wanted.values() for level in _BINNED]
    low, high = min(ends, default=0), max(ends, default=0)
    if not _NARROWEST < high - low < math.inf:
        return
    width = round_step(high - low, MOST_BINS)
    edges = width * np.arange(math.floor(low / width), math.floor(high / width) + 2)
    for model, errors in zip(wanted, map(evidence.histogram, wanted.values()), strict=True):
        weights = np.bincount(np.searchsorted(edges, errors.values, "right"), errors.weights, len(edges) + 1)
        bins = pairwise([None, *edges.tolist(), None])
        for (start, stop), share in zip(bins, (weights / weights.sum()).tolist(), strict=True):
            yield {"model": model, "error_from": start, "error_to": stop, "share": share}


def _bands(model: Model, predictions: Histogram) -> Iterator[Row]:
    edges = np.unique([predictions.quantile(band / BANDS) for band in range(1, BANDS)])
    bands = np.searchsorted(edges, predictions.values)
    sums = predictions.weights, predictions.weights * predictions.values, predictions.carried
    weight, predicted, actual = (np.bincount(bands, terms) for terms in sums)
    for rank, band in enumerate(np.flatnonzero(weight), 1):
        yield {
            "model": model.name,
            "band": rank,
            "share": weight[band] / weight.sum(),
            "mean_prediction": predicted[band] / weight[band],
            "mean_actual": actual[band] / weight[band],
        }


ANALYSIS = Analysis({"error_distribution": ERROR_DISTRIBUTION, "calibration": CALIBRATION}, needs, answer)
