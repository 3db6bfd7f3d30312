"""The loss to expect from the size of a prediction. Large values have large errors, and that is no failure."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, product, starmap

import numpy as np

from offby.aggregates.samples import Histogram
from offby.metrics.expression import ONE, ZERO, Floats, Node, apply
from offby.stats.view import SliceView

_BANDS, _ROWS_PER_BAND = 20, 10
_MOST_LEFT_OUT, _FAR_ABOVE = 0.15, 1.5  # of the bands, and times their fit
_ROUNDING = 1e-9  # of the total weight
_ROUNDS = 6  # of reweighting
_SMALLEST_SHARE = 1e-100  # of the largest loss, whose square a float still holds
_RIDGE = 1e-10  # keeps the powers of nearly equal sizes solvable
_SIMPLER = 1.2  # a term must cut the misfit by this factor to be used
_OWN_NOISE = 2  # predictions that vary this many times as much as the actuals vary by their own error
_DECILES_APART = 2.56  # the first and the last, in standard deviations of a normal distribution


@dataclass(frozen=True)
class Powers:
    """Those of the size that a curve mixes, beside a constant."""

    exponents: Sequence[float]
    bands_below: float  # the share of the bands that `SizeCurve.misfit` covers

    def terms(self, prediction: Node) -> list[Node]:
        """In forms that the kernel has instructions for."""
        size = Node(np.absolute, prediction)
        rising = {0.5: Node(np.sqrt, size), 1.0: size, 2.0: apply(np.square, size)}
        return [ONE] + [
            rising[power] if power > 0 else Node(np.where, size, Node(np.divide, ONE, rising[-power]), ZERO)
            for power in self.exponents
        ]


GROWING = Powers((0.5, 1.0, 2.0), bands_below=0.8)  # counts under MAE and under MSE, and proportional noise
SHRINKING = Powers((-0.5, -1.0), bands_below=1.0)  # a relative loss, which for small counts follows no such curve


@dataclass(frozen=True)
class SizeCurve:
    """A mean loss as a non-negative mix of `Powers.terms`."""

    terms: Sequence[Node]
    factors: Floats
    misfit: float = 1.0  # most bands' loss is at most this many times the curve's

    def expected(self, sums: SliceView) -> Floats:
        """In each slice."""
        parts = (factor * sums.total(term) for factor, term in zip(self.factors, self.terms, strict=True) if factor)
        return sum(parts, np.zeros(len(sums))) / sums.total(ONE)


FLAT = SizeCurve([ONE], np.ones(1))  # only a curve's shape is ever used


def follow_the_actuals(predictions: Histogram, actuals: Histogram) -> bool:
    """Whether a prediction's size tells of the actual's, and not just of its own error."""
    mean = np.average(actuals.values, weights=actuals.weights)
    deviation = np.sqrt(np.average((actuals.values - mean) ** 2, weights=actuals.weights))
    return bool(predictions.quantile(0.9) - predictions.quantile(0.1) < _OWN_NOISE * _DECILES_APART * deviation)


@dataclass(frozen=True)
class _Bands:
    """Of the predictions, about equally full."""

    weight: Floats
    loss: Floats  # the mean
    terms: Floats  # a row per band, with the mean of each of the curve's terms


def fit_size_curve(prediction: Node, powers: Powers, losses: Histogram, counted: Floats) -> SizeCurve:
    """From the prediction's histogram that carries the loss. `counted` is each entry's weight that has a loss."""
    terms = powers.terms(prediction)
    bands = _bands(terms, losses, counted)
    if not (np.isfinite([*bands.terms.T, bands.loss]).all() and (bands.loss >= 0).all() and bands.loss.any()):
        return FLAT
    factors = _fit_relative(bands)
    ratios = np.nan_to_num(bands.loss / (bands.terms @ factors), nan=1)
    return SizeCurve(terms, factors, float(np.quantile(ratios, powers.bands_below, method="lower")))


def _bands(terms: Sequence[Node], losses: Histogram, counted: Floats) -> _Bands:
    passed, values = losses.passed, losses.values
    count = int(np.clip(len(values) // _ROWS_PER_BAND, 1, _BANDS)) if losses.exact else _BANDS
    ends = values[np.searchsorted(passed, (np.arange(1, count) / count - _ROUNDING) * passed[-1])]
    starts = np.unique(np.append(0, np.searchsorted(values, ends, "right")))
    spans = list(starmap(slice, pairwise([*starts[starts < len(values)].tolist(), len(values)])))

    def totals(span: slice) -> list[float]:
        """One band at a time stays in the processor's cache."""
        known: dict[Node, Floats] = {}
        per_row = (term.evaluate(lambda _: values[span], known) for term in terms)
        return [counted[span].sum(), losses.carried[span].sum(), *(np.sum(counted[span] * term) for term in per_row)]

    weight, loss, *sums = np.array(list(map(totals, spans))).T
    used = weight > 0
    return _Bands(weight[used] / weight.sum(), (loss / weight)[used], (sums / weight).T[used])


def _fit_relative(bands: _Bands) -> Floats:
    """Non-negative least squares on each band's misfit as a share of its fit, so that small values count as much.

    It fits every subset of the terms, and takes the best that has no negative factor. A few bands far above the fit
    are left out. Else a fault among the smallest predictions would be fitted as a floor of noise, and so go unseen.
    """
    loss = bands.loss / bands.loss.max()  # so that no square overflows
    terms = bands.terms / np.maximum(bands.terms.max(axis=0), np.finfo(float).tiny)
    subsets = np.array(list(product((0.0, 1.0), repeat=terms.shape[1]))[:0:-1])
    least, most_left_out = max(loss[loss > 0].min() / 100, _SMALLEST_SHARE), int(_MOST_LEFT_OUT * len(loss))
    fitted, weight = (
        np.tile(np.maximum(loss, max(np.quantile(loss[loss > 0], 0.1), least)), (len(subsets), 1)),
        bands.weight,
    )
    for _ in range(_ROUNDS):
        scale = np.sqrt(weight) / fitted
        x = subsets[:, np.newaxis, :] * terms * scale[..., np.newaxis]
        lengths = np.linalg.norm(x, axis=1, keepdims=True) + np.finfo(float).tiny
        columns = (x / lengths).swapaxes(1, 2)
        normal = columns @ columns.swapaxes(1, 2) + _RIDGE * np.eye(terms.shape[1])
        factors = np.linalg.solve(normal, columns @ (loss * scale)[..., np.newaxis])[..., 0] / lengths[:, 0]
        fitted = np.maximum(factors @ terms.T, least)
        ratios = np.maximum(loss, least) / fitted
        highest_kept = np.maximum(np.sort(ratios, axis=1)[:, [-1 - most_left_out]], _FAR_ABOVE)
        weight = bands.weight * (ratios <= highest_kept)
    misfits = ((weight * (ratios - 1) ** 2).sum(axis=1) + _RIDGE) * _SIMPLER ** subsets.sum(axis=1)
    best = factors[np.argmin(np.where((factors >= 0).all(axis=1), misfits, np.inf))]
    return np.where(best > 0, best * bands.loss.max() / bands.terms.max(axis=0), 0)
