"""The `metrics` and `comparisons` tables."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pyarrow as pa

from offby.analysis.inference import Estimate, holm
from offby.analysis.scorer import Plan, Scorer
from offby.analysis.slices import SliceNames
from offby.analysis.study import ResolvedSettings
from offby.metrics import point
from offby.metrics.definition import Best, Metric, Score, score
from offby.metrics.expression import ONE, ZERO, Floats, Node
from offby.metrics.rows import Model

_VERDICTS = np.array(["unclear", "better", "worse"], object)


def plan(sums: Plan, study: ResolvedSettings) -> None:
    for metric in study.metrics:
        for each in study.scores(metric):
            sums.interval(each)
        for model in study.challengers:
            sums.interval(score(metric, model), score(metric, study.baseline), tested=True)
    for a, b in pairs(study):
        sums.interval(score(study.deciding, a), score(study.deciding, b), tested=True, sliced=False)
    for each in (*study.scores(point.MAE), *study.scores(point.RMSE)):
        sums.value(each)
    for sign in (np.less, np.greater):
        sums.wanted.sum(Node(sign, study.actual, ZERO), 0, sliced=False)


def pairs(study: ResolvedSettings) -> list[tuple[Model, Model]]:
    """Every pair of models, the baseline always second."""
    return list(combinations([*study.challengers, study.baseline], 2))


def suitable(study: ResolvedSettings, scorer: Scorer) -> list[Metric]:
    """MAPE is a default only where the actuals keep to one side of zero."""
    config, sums = study.config, scorer.sums
    asked = config.metrics or study.deciding is point.MAPE or any(gate[1] is point.MAPE for gate in study.gates)
    one_side = max(sums.overall(Node(sign, study.actual, ZERO), 0) for sign in (np.less, np.greater))
    return [m for m in study.metrics if m is not point.MAPE or asked or one_side == sums.overall(ONE, 0)]


def metrics_table(study: ResolvedSettings, metrics: Sequence[Metric], scorer: Scorer, names: SliceNames) -> pa.Table:
    def block(each: Score) -> dict[str, Any]:
        found = scorer.estimate(each)
        low, high = found.interval(scorer.level, each.metric.range)
        method = scorer.method_name(each) if each.has_interval else "none"
        return {
            "value": found.value,
            "ci_low": low,
            "ci_high": high,
            "n": scorer.sums.n,
            "note": found.notes,
            "method": method,
        }

    blocks = [block(score(metric, model)) for model in study.models for metric in metrics]
    return names.table([model.name for model in study.models], blocks, ("metric", [m.name for m in metrics]))


def compare(scorer: Scorer, a: Score, b: Score) -> tuple[Estimate, Floats, Floats]:
    """The difference a − b, its plain p-value, and the cautious p-value of the claim that one is the better."""
    difference = scorer.contrast(a, b, tested=True)
    plain = difference.p_value()
    cautious = difference.cautious_p_value(plain)
    if a.metric.best is Best.ZERO:  # one is nearer to the nominal value only if their middle is clearly off it too
        total = scorer.contrast(a, b, kb=-1)
        off = Estimate(total.value - 2 * a.metric.nominal, total.se, total.df, total.skew, total.notes)
        cautious = np.maximum(cautious, off.p_value())
    return difference, plain, cautious


def pairwise_p(study: ResolvedSettings, overall: Scorer) -> dict[frozenset[str], tuple[float, str | None]]:
    """On the deciding metric, each pair's p-value, adjusted over all pairs since the best is picked afterwards."""
    found = [compare(overall, score(study.deciding, a), score(study.deciding, b)) for a, b in pairs(study)]
    adjusted = holm([cautious[0] for _, _, cautious in found])
    return {
        frozenset((a.name, b.name)): (float(p), difference.notes[0])
        for (a, b), p, (difference, _, _) in zip(pairs(study), adjusted, found, strict=True)
    }


def comparisons_table(
    study: ResolvedSettings,
    metrics: Sequence[Metric],
    scorer: Scorer,
    names: SliceNames,
    pairwise: dict[frozenset[str], tuple[float, str | None]],
) -> pa.Table:
    """Per metric, the overall claims are one family for Holm's adjustment and those about slices another."""
    models, blocks = study.challengers, {}
    for metric in metrics if models else ():
        base = score(metric, study.baseline)
        found = [compare(scorer, score(metric, model), base) for model in models]
        cautious = np.array([each[2] for each in found])
        adjusted = np.hstack([holm(cautious[:, :1]), holm(cautious[:, 1:])])
        for model, (difference, plain, _), p in zip(models, found, adjusted, strict=True):
            if metric is study.deciding:
                p[0] = pairwise[frozenset((model.name, study.baseline.name))][0]
            worse = metric.badness(scorer.value(score(metric, model))[0]) > metric.badness(scorer.value(base)[0])
            low, high = difference.interval(scorer.level)
            blocks[model, metric] = {
                "baseline": study.baseline.name,
                "difference": difference.value,
                "ci_low": low,
                "ci_high": high,
                "p_value": plain,
                "p_adjusted": p,
                "n": scorer.sums.n,
                "verdict": _VERDICTS[(p < 1 - scorer.level) * (1 + worse)],
                "note": difference.notes,
            }
    ordered = [blocks[model, metric] for model in models for metric in metrics]
    return names.table([model.name for model in models], ordered, ("metric", [m.name for m in metrics]))
