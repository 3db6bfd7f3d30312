"""The slices where a model fails, ranked by the loss that they add."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from typing import Any

import numpy as np

from offby.analysis import bias
from offby.analysis.inference import Estimate, holm
from offby.analysis.scorer import Plan, Scorer
from offby.analysis.slices import SliceNames
from offby.analysis.study import ResolvedSettings
from offby.analysis.variance import Jackknife
from offby.metrics import point
from offby.metrics.definition import score
from offby.metrics.expression import ONE, Floats, Node
from offby.metrics.rows import Model
from offby.words import amount, metric_title, metric_value, percent, statistic

MOST_FINDINGS = 50  # per model
_MOST_CANDIDATES = 1000  # per model and kind


def plan(sums: Plan, study: ResolvedSettings) -> None:
    for model in study.models:
        sums.interval(score(study.loss, model), tested=True)
        sums.value(score(point.MSE, model))
    for model in study.challengers:
        sums.interval(score(study.loss, model), score(study.loss, study.baseline), tested=True)


@dataclass(frozen=True)
class _Test:
    """One kind of failure of one model, tested in every slice."""

    model: Model
    kind: str
    excess: Floats
    p: Floats
    words: Callable[[int], str]


def findings(study: ResolvedSettings, scorer: Scorer, names: SliceNames) -> list[dict[str, Any]]:
    """All kinds, models and slices form one family, so that the chance of any false finding is held to the level."""
    if len(names) == 1:
        return []
    tests = [test for model in study.models for test in _tests(study, scorer, model)]
    small = scorer.sums.n < study.config.min_rows
    adjusted = holm([np.where(small, np.nan, test.p) for test in tests])
    folder, rows = _Folder(scorer), []
    for model in study.models:
        by_slice: dict[int, list[tuple[_Test, float]]] = {}
        for test, p in zip(tests, adjusted, strict=True):
            if test.model is model:
                for place in folder.distinct(test.excess, (p < 1 - scorer.level) & (test.excess > 0)):
                    by_slice.setdefault(place, []).append((test, p[place]))
        found = [_finding(place, kinds, names, scorer) for place, kinds in sorted(by_slice.items())]
        found.sort(key=lambda row: -row["excess_loss"])
        rows += [{"model": model.name, "rank": rank} | row for rank, row in enumerate(found[:MOST_FINDINGS], 1)]
    return rows


def _finding(place: int, kinds: list[tuple[_Test, float]], names: SliceNames, scorer: Scorer) -> dict[str, Any]:
    """One row per slice. Bias leads where it explains much of the excess, since it says what to fix."""
    kinds.sort(key=lambda each: -each[0].excess[place] * (2 if each[0].kind == "biased" else 1))
    (first, p), excess = kinds[0], max(test.excess[place] for test, _ in kinds)
    message = (
        f"Where {names.describe(place)}, {first.model.name} {'; it '.join(test.words(place) for test, _ in kinds)}."
    )
    about = {"kind": first.kind, "n": scorer.sums.n[place], "excess_loss": excess, "p_adjusted": p}
    return names.at(place) | about | {"message": message}


def _tests(study: ResolvedSettings, scorer: Scorer, model: Model) -> Iterator[_Test]:
    own, unit = score(study.loss, model), study.config.unit
    loss, weight = scorer.estimate(own, tested=True), scorer.sums.total(study.loss_terms(model)[1])
    title = metric_title(study.loss.name)

    def shown(value: float) -> str:
        return metric_value(value, study.loss.unit, unit, 3)

    mean, size, p = bias.lean(scorer, model)
    share = np.minimum(mean.value**2 / scorer.value(score(point.MSE, model))[0], 1)  # of the squared error
    share = np.minimum(4 * size**2, 1) if model.level else share if study.loss is point.MSE else 1 - np.sqrt(1 - share)

    def leaning(at: int) -> str:
        side = "underpredicts" if size[at] < 0 else "overpredicts"
        if not model.level:
            return f"{side} by {amount(abs(size[at]), unit)} on average"
        due = 1 - model.level if size[at] < 0 else model.level
        return (
            f"{side} {percent(due + abs(size[at]))} of rows, against {percent(due)} for a true {statistic(model.level)}"
        )

    yield _Test(model, "biased", weight * loss.value * share, p, leaning)

    rest, gap = _against_rest(scorer, loss, study.loss_terms(model))
    yield _Test(
        model,
        "worse_than_rest",
        weight * gap.value,
        gap.cautious_p_value(),
        lambda at: f"has {title} {shown(loss.value[at])}, against {shown(rest[at])} on the other rows",
    )

    if model is not study.baseline:
        behind = scorer.contrast(own, score(study.loss, study.baseline), tested=True)
        yield _Test(
            model,
            "worse_than_baseline",
            weight * behind.value,
            behind.cautious_p_value(),
            lambda at: (
                f"has {title} {shown(loss.value[at])}, against {shown(loss.value[at] - behind.value[at])} "
                f"for {study.baseline.name}"
            ),
        )


def _against_rest(scorer: Scorer, loss: Estimate, terms: tuple[Node, Node]) -> tuple[Floats, Estimate]:
    """Per slice, the mean loss of the other rows, and by how much the slice's own exceeds it."""
    weight = scorer.sums.total(terms[1])
    others = weight[0] - weight
    rest = np.where(others > 1e-9 * weight[0], (weight[0] * loss.value[0] - weight * loss.value) / others, np.nan)
    se = np.hypot(loss.se, loss.se[0] * np.sqrt(weight[0] / others))
    if isinstance(scorer.method, Jackknife):
        paired = (loss.value - rest) / scorer.method.against_rest(*terms)
        se = np.where((paired > 0) & np.isfinite(se), paired, se)
    # A slice that is wrong by the same amount on every row has no variance of its own, and borrows that of all rows.
    flat = np.isnan(loss.se) & scorer.has_enough()
    se = np.where(flat, loss.se[0] * np.sqrt(weight[0] / weight + weight[0] / others), se)
    df = np.where(flat, np.minimum(scorer.method.units - 1, loss.df[0]), loss.df)
    skew = np.where(flat, -np.abs(loss.skew), loss.skew)  # with a borrowed variance, the long tail misleads
    return rest, Estimate(loss.value - rest, se, df, skew, loss.notes)


class _Folder:
    """Folds findings that tell one story into the slice that tells it best."""

    def __init__(self, scorer: Scorer) -> None:
        self._sums, self._weight = scorer.sums, scorer.sums.total(ONE)
        self._labels: dict[int, Any] = {}

    def distinct(self, excess: Floats, clear: Any) -> list[int]:
        places = np.flatnonzero(clear)
        places = places[np.argsort(-excess[places], kind="stable")[:_MOST_CANDIDATES]].tolist()
        by_conditions = {self._conditions(place): place for place in places}
        dropped, density, same = {0}, excess / self._weight, dict[Any, int]()

        @cache
        def typical(grouping: int) -> float:
            """What all rows have in common. Their mean would let a few bad slices hide a lesser one."""
            span = self._sums.span(grouping)
            return np.quantile(np.nan_to_num(density[span]), 0.5, weights=self._weight[span], method="inverted_cdf")

        for conditions, child in by_conditions.items():
            wider = (frozenset(part) for size in range(len(conditions)) for part in combinations(conditions, size))
            parents = [by_conditions[part] for part in wider if part in by_conditions]
            twins = [parent for parent in parents if self._weight[child] > 0.8 * self._weight[parent]]
            if twins:  # nearly the same rows, which the shorter description names best
                dropped |= {child, *sorted(twins, key=places.index)[1:]}
                continue
            for parent in parents:
                if excess[child] >= 0.75 * excess[parent]:
                    dropped.add(parent)
                elif density[child] < 2 * (density[parent] if parent else typical(self._grouping(child))):
                    dropped.add(child)
        for place in sorted(set(places) - dropped):  # the same rows under other names have the same sums
            same.setdefault((self._sums.n[place], f"{excess[place]:.9g}"), place)
        return list(same.values())

    def _grouping(self, place: int) -> int:
        return int(np.searchsorted(self._sums.starts, place, "right")) - 1

    def _conditions(self, place: int) -> frozenset[Any]:
        at = self._grouping(place)
        if at not in self._labels:
            self._labels[at] = self._sums.labels(at)
        return frozenset((key, each[place - self._sums.starts[at]].as_py()) for key, each in self._labels[at].items())
