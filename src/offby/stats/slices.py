"""Whether a slice stands out from the other slices of its slicing."""

from dataclasses import dataclass, replace

import numpy as np

from offby.metrics.definition import Score
from offby.metrics.expression import Floats
from offby.stats.inference import Estimate
from offby.stats.scorer import Scorer
from offby.stats.sizes import SizeCurve
from offby.stats.variance import Rest
from offby.stats.view import OVERALL

_MARGIN = 1.2  # times the expected loss: the curve is not exact, and a smaller excess is not worth a finding
_FEWEST_PEERS = 5
_USUAL_PEERS, _USUAL_SQUARE = 0.8, 1.64  # this share of a standard normal variable's squares are below that
_DF_PER_PEER, _MOST_PEER_DF = 0.5, 5  # a quantile is less steady than a mean, and bad days have a long tail


@dataclass(frozen=True)
class AgainstExpected:
    rest: Floats  # the mean loss of the other rows
    expected: Floats  # the same, had they this slice's sizes of predictions
    excess: Estimate  # positive where the slice's own loss is beyond that by the margin


def against_expected(scorer: Scorer, mean_loss: Score, curve: SizeCurve) -> AgainstExpected:
    loss, weights = scorer.value(mean_loss).value, scorer.sums.total(mean_loss.mean_terms.counts)
    by_size = curve.expected(scorer.sums)
    ratio = loss / by_size
    rest = Rest(scorer.sums, np.where(np.isfinite(ratio), weights, 0))
    usual = rest.mean(ratio)
    allowed = usual + (max(_MARGIN, curve.misfit) - 1) * np.abs(usual)
    positive = (ratio > 0) & (usual > 0)
    found = scorer.against_rest(mean_loss, replace(rest, factor=np.where(positive, ratio / usual, 1)), 1 / by_size)
    # A slice that is wrong by the same amount on every row has no variance of its own, and borrows that of all rows.
    borrowed = found.se[OVERALL] * np.sqrt(weights[OVERALL] / weights)
    se = found.with_se_of_at_least(np.where(found.flat, borrowed, 0)).se
    # A loss that came out high has a high variance too. On the scale of square roots it has the usual one.
    se = np.where(positive, se * (1 + np.sqrt(allowed / ratio)) / 2, se)
    excess = replace(found, value=ratio - allowed, se=se)
    return AgainstExpected(Rest(scorer.sums, weights).mean(loss), by_size * usual, excess)


def among_peers(scorer: Scorer, estimate: Estimate) -> Estimate:
    """Widened, in a slicing by the clusters themselves, by how much those usually differ.

    Every series is a little off in its own way. That is true of each, and a finding about none.
    """
    se, df, rows = estimate.se.copy(), estimate.df.copy(), scorer.effective_rows
    for span in scorer.sums.spans:
        peers = span.start + np.flatnonzero(np.isfinite(se[span]) & scorer.dependence.within_one_block[span])
        if len(peers) >= _FEWEST_PEERS:
            t = (estimate.value[peers] - np.median(estimate.value[peers])) / se[peers]
            per_row = np.quantile((t**2 / _USUAL_SQUARE - 1) / rows[peers], _USUAL_PEERS, method="lower")
            inflation, peer_df = 1 + rows[peers] * max(per_row, 0), min(_DF_PER_PEER * len(peers), _MOST_PEER_DF)
            se[peers] *= np.sqrt(inflation)
            df[peers] = 1 / (1 / inflation / df[peers] + (1 - 1 / inflation) / peer_df)
    return replace(estimate, se=se, df=df)
