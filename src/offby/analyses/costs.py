"""What each model costs, in every scenario and at every ratio of the two rates."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np

from offby.aggregates.plan import COUNTED
from offby.evaluation.analysis import Analysis, Answer
from offby.evaluation.evidence import Evidence
from offby.evaluation.settings import ResolvedSettings
from offby.evaluation.slices import Columns
from offby.metrics.cost import Amount, Cost
from offby.metrics.expression import ONE, Node
from offby.metrics.rows import Model, trace
from offby.stats.plan import Plan
from offby.stats.view import OVERALL, SliceView
from offby.tables import COUNT, MODEL, NUMBER, ROWS, SLICE, TEXT, TRUTH, Row, optional, required, schema

COSTS = schema(
    MODEL,
    *SLICE,
    required("scenario", TEXT),
    optional("total", NUMBER),
    optional("under_part", NUMBER),
    optional("over_part", NUMBER),
    optional("mean", NUMBER),
    optional("unavoidable", NUMBER),
    required("n_clipped", COUNT),
    ROWS,
)
SCENARIOS = schema(required("scenario", TEXT), MODEL, required("mean", NUMBER), required("changed", TRUTH))
BREAK_EVENS = schema(required("ratio_from", NUMBER), optional("ratio_to", NUMBER), MODEL)
COST_LINES = schema(MODEL, required("intercept", NUMBER), required("slope", NUMBER))

_PARALLEL = 1e-12  # two lines whose slopes differ by less than this share never cross


@dataclass(frozen=True)
class Cheapest:
    """A row of `scenarios`."""

    scenario: str
    model: str
    mean: float
    changed: bool  # whether it is another model than in the base scenario


@dataclass(frozen=True)
class Scenarios:
    cheapest: Sequence[Cheapest]  # the base scenario first


def needs(settings: ResolvedSettings, plan: Plan) -> None:
    for model in settings.point_models:
        for cost in settings.costs.values():
            for term in (cost.under_part, cost.over_part, cost.unavoidable):
                plan.sum(trace(term, model))
            plan.sum(trace(cost.clipped, model), COUNTED)
        if terms := _LineTerms.of(_base_cost(settings), model):
            for node in vars(terms).values():
                plan.sum(node, sliced=False)


def answer(evidence: Evidence) -> Answer:
    settings, sums = evidence.settings, evidence.shown.sums
    by_model = {
        model.name: {scenario: _costs(sums, cost, model) for scenario, cost in settings.costs.items()}
        for model in settings.point_models
    }
    cheapest = _cheapest(list(settings.costs), by_model)
    lines = _lines(settings, sums)
    tables = {
        "costs": evidence.shown.names.table_by("scenario", by_model),
        "scenarios": list(map(asdict, cheapest)),
        "break_evens": _break_evens(lines),
        "cost_lines": [{"model": model} | asdict(line) for model, line in lines.items()],
    }
    return Answer(tables, Scenarios(cheapest))


def _costs(sums: SliceView, cost: Cost, model: Model) -> Columns:
    under, over = sums.total(trace(cost.under_part, model)), sums.total(trace(cost.over_part, model))
    return {
        "total": under + over,
        "under_part": under,
        "over_part": over,
        "mean": (under + over) / sums.total(ONE),
        "unavoidable": sums.total(trace(cost.unavoidable, model)),
        "n_clipped": sums.total(trace(cost.clipped, model), COUNTED).astype(np.int64),
        "n": sums.n,
    }


def _cheapest(scenarios: list[str], by_model: Mapping[str, Mapping[str, Columns]]) -> list[Cheapest]:
    """In a tie, the base scenario's choice stands."""
    found: list[Cheapest] = []
    for scenario in scenarios:
        means = {model: costs[scenario]["mean"][OVERALL] for model, costs in by_model.items()}
        if means and np.isfinite(list(means.values())).all():
            before = found[0].model if found else None
            cheapest = min(means, key=lambda model: (means[model], model != before))
            found.append(Cheapest(scenario, cheapest, means[cheapest], changed=before not in (None, cheapest)))
    return found


@dataclass(frozen=True)
class _Line:
    """A model's mean cost, as a straight line in the ratio of under to over. The rate of over stays as it is."""

    intercept: float
    slope: float


@dataclass(frozen=True)
class _LineTerms:
    under_part: Node  # without any penalty
    over_part: Node
    total: Node
    under_rate: Node
    over_rate: Node

    @classmethod
    def of(cls, cost: Cost, model: Model) -> "_LineTerms | None":
        """A user's own loss has no ratio."""
        if cost.loss:
            return None
        linear = replace(cost, penalty=0.0)
        parts = (trace(term, model) for term in (linear.under_part, linear.over_part, cost.total))
        return cls(*parts, *map(_rate, (cost.under, cost.over)))

    def line(self, sums: SliceView, has_penalty: bool) -> _Line:
        under, weight = sums.overall(self.under_part), sums.overall(ONE)
        rest = sums.overall(self.total) - under if has_penalty else sums.overall(self.over_part)
        own_ratio = sums.overall(self.under_rate) / sums.overall(self.over_rate)
        return _Line(rest / weight, under / weight / own_ratio if own_ratio < np.inf else np.nan)


def _rate(rate: Amount) -> Node:
    return Node(rate) if isinstance(rate, str) else Node(np.multiply, Node(rate), ONE)


def _base_cost(settings: ResolvedSettings) -> Cost:
    cost = settings.costs.get("base", Cost())
    return replace(cost, over=cost.over or 1.0, under=cost.under or 1.0)


def _lines(settings: ResolvedSettings, sums: SliceView) -> dict[str, _Line]:
    """By model: of all that have a point prediction, or of none."""
    cost = _base_cost(settings)
    terms = {model.name: _LineTerms.of(cost, model) for model in settings.point_models}
    lines = {model: found.line(sums, bool(cost.penalty)) for model, found in terms.items() if found}
    return lines if np.isfinite([(line.intercept, line.slope) for line in lines.values()]).all() else {}


def _break_evens(lines: Mapping[str, _Line]) -> list[Row]:
    """The cheapest model changes exactly where two lines cross."""
    if not lines:
        return []
    rows, start = list[Row](), 0.0
    cheapest = min(lines, key=lambda model: (lines[model].intercept, lines[model].slope))
    while True:
        own = lines[cheapest]
        crossings = [
            ((line.intercept - own.intercept) / (own.slope - line.slope), line.slope, model)
            for model, line in lines.items()
            if line.slope < own.slope * (1 - _PARALLEL)
        ]
        if not crossings:
            return [*rows, {"ratio_from": start, "ratio_to": None, "model": cheapest}]
        end, _, following = min(crossings)
        if end > start:
            rows.append({"ratio_from": start, "ratio_to": end, "model": cheapest})
        start, cheapest = max(start, end), following


_TABLES = {"costs": COSTS, "scenarios": SCENARIOS, "break_evens": BREAK_EVENS, "cost_lines": COST_LINES}
ANALYSIS = Analysis(_TABLES, needs, answer)
