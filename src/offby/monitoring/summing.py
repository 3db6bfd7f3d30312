"""What a run sums for the history, and those sums in their stored form."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from offby import periods
from offby.aggregates.keys import Periods, Slicing
from offby.aggregates.labels import joined_labels
from offby.aggregates.periods import Extent
from offby.aggregates.plan import COUNTED, HISTORY_SUMS, weighted_parts
from offby.aggregates.sums import ROWS, WITHOUT_OUTCOME, BlockSums
from offby.evaluation.evidence import Evidence
from offby.evaluation.settings import ResolvedSettings
from offby.metrics import point
from offby.metrics.definition import Metric, Score, score
from offby.metrics.expression import Node, apply
from offby.metrics.ratios import Form, form_of
from offby.monitoring import meaning
from offby.monitoring.stored import Contents, Recipe, RunSums, Sum
from offby.stats.plan import Plan

_OUTCOME_RATE = Recipe(Form(), [(1.0, ROWS)], [(1.0, ROWS), (1.0, WITHOUT_OUTCOME)])


@dataclass(frozen=True)
class Tonight:
    """The sums of the run at hand."""

    sums: RunSums
    table: pa.Table


def needs(settings: ResolvedSettings, plan: Plan) -> None:
    for metric in _followed(settings, settings.metrics) if plan.history else ():
        for bound in filter(form_of, settings.scores(metric)):
            for term, power in _terms(bound).values():
                plan.sum_by_block(term, power)


def tonight(evidence: Evidence, config: Mapping[str, Any], run_id: str) -> Tonight | None:
    """`config` is as run.json has it. None without a time column, or with too many periods."""
    settings, summed = evidence.settings, evidence.by_piece
    if not (summed and any(piece.extent.scored for piece in summed.pieces)):
        return None
    metrics = _followed(settings, evidence.metrics)
    recipes = {
        model.name: {
            metric.name: recipe for metric in metrics if (recipe := _recipe(score(metric, model), settings.weight))
        }
        for model in settings.models
    }
    slicings = _within_budget(summed.slicings)
    titles = dict(zip(evidence.slicings.shown, evidence.shown.names.titles, strict=True))
    period = summed.plan.periods.by if isinstance(summed.plan.periods, Periods) else periods.STEP
    outline = {
        "time": summed.plan.periods.column,
        "zone": summed.plan.zone,
        "ids": list(summed.plan.ids),
        "period": period,
        "from": summed.pieces[0].period,
        "to": summed.pieces[-1].period,
        "frontier": summed.plan.frontier,
        "extent": vars(extent := Extent.of_all(piece.extent for piece in summed.pieces))
        | {"sketch": [*extent.sketch[:1]]},
        "models": {model: list(of_model) for model, of_model in recipes.items()},
        "metrics": {
            metric.name: meaning.digest(
                meaning.settings_behind(config, metric.name), meaning.code_behind(settings, metric)
            )
            for metric in metrics
            if any(metric.name in of_model for of_model in recipes.values())
        },
        "slicings": {
            meaning.of_slicing(slicing): {"title": titles[slicing], "columns": [key.column for key in slicing]}
            for slicing in slicings
        },
    }
    contents = Contents.of(summed.pieces, recipes)
    table = _table(evidence, slicings, recipes, len(summed.pieces)).replace_schema_metadata(contents.as_metadata())
    return Tonight(RunSums.of_table(run_id, outline, table), table)


def _followed(settings: ResolvedSettings, reported: Sequence[Metric]) -> list[Metric]:
    """The loss stands in for a deciding metric that is no ratio of sums."""
    stand_in = [] if form_of(score(settings.deciding, settings.baseline)) else [settings.loss]
    return list(dict.fromkeys([*reported, *stand_in]))


def _terms(bound: Score) -> dict[str, tuple[Node, int]]:
    """By their part in a `Recipe`, each with the power of its weight."""
    numerator, denominator = bound.totals
    terms = {"numerator": (numerator, 1), "denominator": (denominator, 1)}
    terms |= {"squares": (apply(np.square, numerator), 2)} if bound.metric.loss else {}
    domain = bound.metric.domain
    return terms | ({"outside": (bound.outside, COUNTED)} if domain and not domain.skipped else {})


def _recipe(bound: Score, weight: Node) -> Recipe | None:
    def stored(term: Node, power: int) -> Sum:
        return [(factor, part.name) for factor, part in weighted_parts(term, weight, power)]

    if bound.metric is point.OUTCOME_RATE:
        return _OUTCOME_RATE
    form = form_of(bound)
    return Recipe(form, **{part: stored(*term) for part, term in _terms(bound).items()}) if form else None


def _within_budget(slicings: Mapping[Slicing, BlockSums]) -> dict[Slicing, BlockSums]:
    """The largest are left out first."""
    by_size = sorted(slicings, key=lambda slicing: len(slicings[slicing].slices))
    totals = np.cumsum([len(slicings[slicing].slices) for slicing in by_size])
    kept = {slicing for slicing, total in zip(by_size, totals, strict=True) if total <= HISTORY_SUMS}
    return {slicing: cells for slicing, cells in slicings.items() if slicing in kept}


def _table(
    evidence: Evidence, slicings: Mapping[Slicing, BlockSums], recipes: Mapping[str, Mapping[str, Recipe]], pieces: int
) -> pa.Table:
    """In the order of the pieces, so that a reader of a few periods skips the rest."""
    used = [
        term
        for recipe in (_OUTCOME_RATE, *(recipe for of_model in recipes.values() for recipe in of_model.values()))
        for _, term in (*recipe.numerator, *recipe.denominator, *recipe.squares, *recipe.outside)
    ]
    labels = [joined_labels(evidence.aggregates.slicings[slicing].labels) for slicing in slicings]
    starts, parts = np.cumsum([0, *map(len, labels)]), list(slicings.values())
    runs = np.concatenate([cells.runs for cells in parts]).astype(np.int32)
    order = np.argsort(runs, kind="stable")[: np.count_nonzero(runs < pieces)]
    slices = np.concatenate([start + cells.slices for start, cells in zip(starts, parts, strict=False)])[order]
    slicing_numbers = (np.searchsorted(starts, slices, "right") - 1).astype(np.int32)
    columns = {
        "piece": runs[order],
        "slicing": pa.DictionaryArray.from_arrays(slicing_numbers, list(map(meaning.of_slicing, slicings))),
        "labels": pa.concat_arrays(labels).dictionary_encode().take(slices),
    }
    return pa.table(
        columns | {term: np.concatenate([cells.totals[term] for cells in parts])[order] for term in dict.fromkeys(used)}
    )
