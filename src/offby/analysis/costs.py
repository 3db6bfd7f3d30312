"""What each model costs, in every scenario and at every ratio of the two rates."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from offby.analysis.scorer import Plan
from offby.analysis.slices import SliceNames
from offby.analysis.study import ResolvedSettings
from offby.analysis.sums import SliceSums
from offby.metrics.cost import Amount, Cost, cost_metric
from offby.metrics.definition import score
from offby.metrics.expression import ONE, Node
from offby.metrics.rows import Model, trace

Row = dict[str, Any]


def plan(sums: Plan, study: ResolvedSettings) -> None:
    for model in study.models:
        if study.costs:  # the verdict says what the cost would pick, even where another metric decides
            sums.value(score(cost_metric(study.costs["base"]), model))
        for cost in study.costs.values():
            for term in (cost.under_part, cost.over_part, cost.unavoidable):
                sums.wanted.sum(trace(term, model))
            sums.wanted.sum(trace(cost.clipped, model), 0)
        for node in _line_terms(_base(study), model):
            sums.wanted.sum(node, sliced=False)


def costs_table(study: ResolvedSettings, sums: SliceSums, names: SliceNames) -> pa.Table:
    def block(model: Model, cost: Cost) -> Row:
        under, over = sums.total(trace(cost.under_part, model)), sums.total(trace(cost.over_part, model))
        return {
            "total": under + over,
            "under_part": under,
            "over_part": over,
            "mean": (under + over) / sums.total(ONE),
            "unavoidable": sums.total(trace(cost.unavoidable, model)),
            "n_clipped": sums.total(trace(cost.clipped, model), 0).astype(np.int64),
            "n": sums.n,
        }

    blocks = [block(model, cost) for model in study.models for cost in study.costs.values()]
    return names.table([model.name for model in study.models], blocks, ("scenario", list(study.costs)))


def scenarios(study: ResolvedSettings, sums: SliceSums) -> list[Row]:
    """Each scenario's cheapest model, and whether it is another than in the base scenario."""
    rows: list[Row] = []
    for name, cost in study.costs.items():
        means = {
            model.name: (sums.overall(trace(cost.under_part, model)) + sums.overall(trace(cost.over_part, model)))
            / sums.overall(ONE)
            for model in study.models
        }
        if np.isfinite(list(means.values())).all():
            before = rows[0]["model"] if rows else None
            cheapest = min(means, key=lambda model: (means[model], model != before))
            rows.append(
                {
                    "scenario": name,
                    "model": cheapest,
                    "mean": means[cheapest],
                    "changed": before not in (None, cheapest),
                }
            )
    return rows


def break_evens(study: ResolvedSettings, sums: SliceSums) -> list[Row]:
    """Each model's cost is a straight line in the ratio, so the cheapest changes exactly where two lines cross."""
    lines = {}
    for model in study.models if _line_terms(_base(study), study.baseline) else ():
        under, over, total, *rates = map(sums.overall, _line_terms(_base(study), model))
        under_rate, over_rate = (rate / sums.overall(ONE) for rate in rates)
        lines[model.name] = ((total - under if _base(study).penalty else over) / over_rate, under / under_rate)
    if not lines or not np.isfinite(list(lines.values())).all():
        return []
    rows, start, current = list[Row](), 0.0, min(lines, key=lines.__getitem__)
    while True:
        height, slope = lines[current]
        flatter = [((h - height) / (slope - s), s, name) for name, (h, s) in lines.items() if s < slope * (1 - 1e-12)]
        end, _, following = min(flatter, default=(None, 0, ""))
        if end is None or end > start:
            rows.append({"ratio_from": start, "ratio_to": end, "model": current})
        if end is None:
            return rows
        start, current = max(start, end), following


def _base(study: ResolvedSettings) -> Cost:
    cost = study.costs.get("base", Cost())
    return replace(cost, over=cost.over or 1.0, under=cost.under or 1.0)


def _line_terms(cost: Cost, model: Model) -> list[Node]:
    """The two rates' parts, the total with any penalty, and the rates. A user's own loss has no ratio."""
    if cost.loss:
        return []
    linear = replace(cost, penalty=0.0)
    rates: list[Amount] = [cost.under, cost.over]
    parts = [trace(term, model) for term in (linear.under_part, linear.over_part, cost.total)]
    return parts + [Node(rate) if isinstance(rate, str) else Node(np.multiply, Node(rate), ONE) for rate in rates]
