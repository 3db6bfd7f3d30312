"""The loss that is left when a model's predictions are replaced by the best ascending function of them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from offby.aggregates.samples import Histogram
from offby.compiled.isotonic import isotonic_steps
from offby.compiled.scans import bin_numbers
from offby.metrics.expression import Floats, Ints

Loss = Callable[[Floats, Floats], Floats]  # of each actual and prediction

_BINS = 200
# The quantiles of the actuals that a step may take. They reach far into the tails, for lopsided costs.
_LEVELS = np.concatenate([[0, 1e-4, 1e-3], np.linspace(0.0025, 0.9975, 200), [1 - 1e-3, 1 - 1e-4, 1]])


@dataclass(frozen=True)
class Recalibrated:
    """Both are sums of weight × loss."""

    constant: float  # of the best constant
    loss: float
    steps: int


def for_the_mean(loss: Loss, predictions: Histogram, actuals: Histogram) -> Recalibrated:
    """`predictions` carries the actuals. One isotonic regression is best for every loss that rewards the mean.

    Such a loss is a Bregman divergence, so a step gains on the constant what its own mean would lose against that.
    """
    atoms = predictions.by_value()
    steps = isotonic_steps(atoms.carried, atoms.weights)
    mean = np.average(steps.means, weights=steps.weights)
    constant = actuals.weights @ loss(actuals.values, np.full(len(actuals.values), mean))
    gain = steps.weights @ loss(steps.means, np.full(len(steps.means), mean))
    return Recalibrated(float(constant), float(constant - gain), len(steps.means))


def bin_edges(predictions: Histogram) -> Floats:
    """Of about equally full bins, closed on the left."""
    return np.unique(predictions.lower_quantiles(np.arange(1, _BINS) / _BINS))


def for_any_loss(
    loss: Loss, level: float | None, all_actuals: Histogram, actuals: Floats, weights: Floats, bins: Ints
) -> Recalibrated:
    """One step per bin of the predictions, for these entries. `level` is the quantile that the loss rewards, if any.

    The steps are chosen on a grid of the actuals. Their loss is then taken on the entries, and so can be attained.
    """
    marks = np.unique(all_actuals.lower_quantiles(np.append(_LEVELS, level or 0.5)))
    cells = bins * len(marks) + bin_numbers(actuals, (marks[:-1] + marks[1:]) / 2)
    on_grid = np.bincount(cells, weights, (bins.max() + 1) * len(marks)).reshape(-1, len(marks))
    between_marks = loss(np.repeat(marks, len(marks)), np.tile(marks, len(marks))).reshape(len(marks), -1)
    impossible = ~np.isfinite(between_marks).all(axis=0)
    by_bin = np.where(impossible, np.inf, on_grid @ np.nan_to_num(between_marks))
    chosen = _ascending_path(by_bin)
    constants = {marks[np.argmin(by_bin.sum(axis=0))], *all_actuals.lower_quantiles(np.array([level] if level else []))}
    constant = min(weights @ loss(actuals, np.full(len(actuals), value)) for value in constants)
    return Recalibrated(float(constant), float(weights @ loss(actuals, marks[chosen][bins])), len(np.unique(chosen)))


def _ascending_path(costs: Floats) -> Ints:
    """A column for each row, never an earlier one than for the row before, at the least total cost."""
    totals = costs.copy()
    for row in range(1, len(totals)):
        totals[row] += np.minimum.accumulate(totals[row - 1])
    chosen, last = np.empty(len(totals), np.int64), totals.shape[1] - 1
    for row in reversed(range(len(totals))):
        last = chosen[row] = totals[row, : last + 1].argmin()
    return chosen
