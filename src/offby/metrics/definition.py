"""The definition that every metric, built in or a user's own, is written in."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property, lru_cache
from itertools import count, repeat
from typing import Any, Protocol

import numpy as np

from offby.errors import ConfigError
from offby.metrics.expression import ONE, ZERO, Floats, Node
from offby.metrics.rows import Model, NotApplicable, Rows, Term, trace


class Best(StrEnum):
    LOWEST = "lowest"
    HIGHEST = "highest"
    ZERO = "zero"  # closest to the metric's `nominal`, which is zero unless it says otherwise

    def badness(self, value: Any, nominal: float) -> Any:
        """The value turned so that lower is better."""
        return abs(value - nominal) if self is Best.ZERO else value if self is Best.LOWEST else -value


class Statistic(StrEnum):
    MEAN = "mean"
    MEDIAN = "median"


class Unit(StrEnum):
    TARGET = "target"
    SQUARED = "squared"
    SHARE = "share"
    NONE = "none"


@dataclass(frozen=True)
class Domain:
    """The rows on which a metric is defined. One row outside makes it null, unless such rows are `skipped`."""

    holds: Term
    outside: str  # completes "3 rows with ..."
    skipped: bool = False


@dataclass(frozen=True, kw_only=True, eq=False)
class Metric:
    """A function of sums over rows. Slices, weights, intervals, comparisons and gates come with it.

    `loss` is the per-row term that the metric ranks models by, and without `value` the metric is its mean.
    `rewards` is the statistic that the best possible model would predict; a number is a quantile level.
    """

    name: str
    summary: str = ""
    formula: str = ""
    loss: Term | None = None
    value: "Callable[[Sums], Any] | None" = None
    best: Best = Best.LOWEST
    nominal: float = 0.0
    rewards: Statistic | float | None = None
    range: tuple[float, float] = (-math.inf, math.inf)
    unit: Unit = Unit.NONE
    domain: Domain | None = None
    undefined: str = "the formula has no finite value here"
    per_series: bool = False
    long_tailed: bool = False  # whether its interval allows for rare large rows, as that of a loss does

    def __post_init__(self) -> None:
        if self.loss is None and self.value is None:
            raise TypeError(f"Metric {self.name} needs a `loss`, a `value` or both.")

    def of(self, sums: "Sums") -> Floats:
        if self.value is not None:
            return np.asarray(self.value(sums), np.float64)
        assert self.loss is not None
        return sums.mean(self.loss)

    def badness(self, value: Any) -> Any:
        return self.best.badness(value, self.nominal)

    @property
    def rewarded_level(self) -> float | None:
        """The quantile that the metric rewards, if it rewards one."""
        return 0.5 if self.rewards is Statistic.MEDIAN else self.rewards if isinstance(self.rewards, float) else None


class Store(Protocol):
    """Where the sums are kept: every method gives one number per slice."""

    def total(self, node: Node) -> Floats: ...
    def maximum(self, node: Node) -> Floats: ...
    def quantile(self, node: Node, level: float) -> Floats: ...
    def actual_variance(self) -> Floats: ...
    def outcome_rate(self) -> Floats: ...
    def gini(self, prediction: Node, actual: Node) -> Floats: ...


@dataclass(frozen=True)
class AlteredSums:
    """A store with other totals, for a score that reads no maximum or quantile."""

    total: Callable[[Node], Floats]
    actual_variance: Any = None
    maximum: Any = None
    quantile: Any = None
    outcome_rate: Any = None
    gini: Any = None


@dataclass(frozen=True)
class Sums:
    """What a metric's `value` is given. Everything is weighted, and has one entry per slice."""

    _store: Store
    _model: Model
    _domain: Domain | None

    def total(self, term: Term) -> Floats:
        return self._store.total(self._inside(trace(term, self._model)))

    def mean(self, term: Term) -> Floats:
        return self.total(term) / self._store.total(self._inside(ONE))

    def max(self, term: Term) -> Floats:
        return self._store.maximum(self._inside(trace(term, self._model), -math.inf))

    def quantile(self, term: Term, level: float) -> Floats:
        return self._store.quantile(self._inside(trace(term, self._model), math.nan), level)

    def actual_variance(self) -> Floats:
        return self._store.actual_variance()

    def outcome_rate(self) -> Floats:
        """By count, whatever the weights."""
        if self._model.summed:
            raise NotApplicable("only rows with an outcome are summed")
        return self._store.outcome_rate()

    def gini(self) -> Floats:
        """Only over all rows."""
        return self._store.gini(trace(prediction_of, self._model), self._model.actual)

    @property
    def baseline(self) -> "Sums":
        return Sums(self._store, self._model.baseline or self._model, self._domain)

    def _inside(self, node: Node, otherwise: float = 0.0) -> Node:
        if not (self._domain and self._domain.skipped):
            return node
        holds = trace(self._domain.holds, self._model)
        return holds if node == ONE and holds.is_boolean else Node(np.where, holds, node, Node(otherwise))


def prediction_of(rows: Rows) -> Floats:
    return rows.prediction


@dataclass(frozen=True)
class MeanTerms:
    """The two terms whose sums a mean is the ratio of."""

    loss: Node
    counts: Node  # 1 on the rows that the metric does not skip


@dataclass(eq=False)
class Score:
    """One metric of one model, with the sums that it turned out to read."""

    metric: Metric
    model: Model
    totals: list[Node] = field(default_factory=list)
    maxima: list[Node] = field(default_factory=list)
    quantiles: list[tuple[Node, float]] = field(default_factory=list)
    orders: list[Node] = field(default_factory=list)  # the predictions in whose order it reads the actuals
    reads_variance: bool = False
    reads_outcomes: bool = False
    outside: Node = ZERO  # 1 on the rows outside the metric's domain
    absent: str | None = None  # why the model cannot have this metric at all

    def value(self, store: Store) -> Floats:
        with np.errstate(all="ignore"):
            return self.metric.of(Sums(store, self.model, self.metric.domain))

    @property
    def mean_terms(self) -> MeanTerms:
        """For a metric that is the mean of its loss."""
        return MeanTerms(self.totals[0], self.totals[-1])

    @property
    def of_sums_alone(self) -> bool:
        return not (self.absent or self.maxima or self.quantiles or self.orders or self.reads_outcomes)

    @cached_property
    def is_root(self) -> bool:
        """Whether it is the square root of a mean, as RMSE is."""
        if not self.of_sums_alone or self.reads_variance or self.metric.per_series:
            return False
        once, fourfold = self.value(AlteredSums(lambda term: np.array([1, 4.0 if term == self.totals[0] else 1])))
        return bool(once > 0 and math.isclose(fourfold, 2 * once))

    @property
    def has_squared_loss(self) -> bool:
        return self.is_root or self.reads_variance or self.metric.unit is Unit.SQUARED

    @property
    def comparable(self) -> bool:
        """Whether the difference between two models has an interval."""
        return not self.absent and (self.metric.per_series or self.of_sums_alone)

    @property
    def has_interval(self) -> bool:
        return self.comparable and (self.metric.per_series or not self.reads_variance)


@dataclass
class _Recorder:
    """A store that notes what is read from it."""

    score: Score
    answers: Iterator[float]  # made up

    def total(self, node: Node) -> Floats:
        return self._note(self.score.totals, node)

    def maximum(self, node: Node) -> Floats:
        return self._note(self.score.maxima, node)

    def quantile(self, node: Node, level: float) -> Floats:
        return self._note(self.score.quantiles, (node, level))

    def actual_variance(self) -> Floats:
        self.score.reads_variance = True
        return np.full(1, next(self.answers))

    def outcome_rate(self) -> Floats:
        self.score.reads_outcomes = True
        return np.full(1, next(self.answers))

    def gini(self, prediction: Node, actual: Node) -> Floats:
        return self._note(self.score.orders, prediction)

    def _note(self, nodes: list[Any], node: Any) -> Floats:
        if node not in nodes:
            nodes.append(node)
        return np.full(1, next(self.answers))


@lru_cache(maxsize=8192)
def score(metric: Metric, model: Model) -> Score:
    """Bind a metric to a model, by running its `value` once against a store that only takes notes."""
    bound = Score(metric, model)
    try:
        bound.value(_Recorder(bound, repeat(1.0)))
        if metric.value:
            _require_fixed_terms(bound)
        if metric.per_series and bound.orders:
            raise ConfigError(f"The metric {metric.name} cannot be had: Gini is taken over all rows, not per series.")
        if metric.domain and (holds := trace(metric.domain.holds, model)) != ONE:
            bound.outside = Node(np.logical_not, holds)
    except NotApplicable as reason:
        return Score(metric, model, absent=str(reason))
    return bound


def _require_fixed_terms(bound: Score) -> None:
    """All terms are summed in one pass, so none can wait for the sum of another."""
    again = Score(bound.metric, bound.model)
    again.value(_Recorder(again, count(2.0)))
    if (again.totals, again.maxima, again.quantiles) != (bound.totals, bound.maxima, bound.quantiles):
        raise ConfigError(
            f"The metric {bound.metric.name} has a term that changes from call to call, such as one that uses a sum. "
            "A term may use its rows and fixed values alone."
        )
