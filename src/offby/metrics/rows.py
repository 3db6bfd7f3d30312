"""Models, and the rows that a term sees when it is asked about one of them."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from offby.errors import ConfigError
from offby.metrics.expression import Floats, Node, Traced, as_node, in_halves

NO_POINT = "the model has bounds, and no point prediction"


class NotApplicable(Exception):
    """The model lacks something that a term needs. The message becomes the metric's note."""


@dataclass(frozen=True)
class Summed:
    """What a model still has once its rows are summed to a level."""

    columns: frozenset[str]
    why_no_scale: str | None
    has_weights: bool


@dataclass(frozen=True)
class Model:
    """A named group of columns, with all else that a term may ask about its rows."""

    name: str
    actual: Node
    prediction: Node
    level: float | None = None  # the quantile that `prediction` aims at; None for the mean
    quantiles: tuple[tuple[float, Node], ...] = ()
    baseline: "Model | None" = None
    scale: Node | None = None
    rms_scale: Node | None = None
    has_point: bool = True  # without one, `prediction` is the middle of its band, and tells only of its size
    band_is_optional: bool = False  # whether a scored row may lack its quantiles
    summed: Summed | None = None
    run: int = 0  # keeps cached traces to one evaluation, since a user's function may read a variable that changes

    @property
    def error(self) -> Node:
        return Node(np.subtract, self.prediction, self.actual)


class Rows:
    """What a term is given: one model's rows, each attribute a float64 array."""

    def __init__(self, model: Model, values: Callable[[Node], Any]) -> None:
        self._model, self._values = model, values

    @property
    def actual(self) -> Floats:
        return self._values(self._model.actual)

    @property
    def prediction(self) -> Floats:
        if not self._model.has_point:
            raise NotApplicable(NO_POINT)
        return self._values(self._model.prediction)

    @property
    def error(self) -> Floats:
        """Prediction minus actual: negative where the model underpredicts."""
        return self.prediction - self.actual

    @property
    def baseline(self) -> "Rows":
        """The same rows as the baseline predicted them."""
        return Rows(self._model.baseline or self._model, self._values)

    @property
    def levels(self) -> list[float]:
        """The quantile levels that the model predicts, ascending."""
        if self._model.summed:
            raise NotApplicable("quantiles do not add up")
        if not self._model.quantiles:
            raise NotApplicable("the model predicts no quantiles")
        return [level for level, _ in self._model.quantiles]

    def quantile(self, level: float) -> Floats:
        if self._model.summed:
            raise NotApplicable("quantiles do not add up")
        for known, node in self._model.quantiles:
            if abs(known - level) < 1e-9:
                return self._values(node)
        raise NotApplicable(f"the model does not predict the {level:g} quantile")

    @property
    def has_quantiles(self) -> Any:
        """True in the rows that have all of them."""
        present = [self.quantile(level) == self.quantile(level) for level in self.levels]
        return in_halves(np.logical_and, list(present)) if self._model.band_is_optional else True

    def scale(self, *, rms: bool = False) -> Floats:
        """The series' naive in-sample error: its mean absolute size, or its root mean square."""
        if self._model.summed and self._model.summed.why_no_scale:
            raise NotApplicable(self._model.summed.why_no_scale)
        node = (self._model.rms_scale if rms else None) or self._model.scale
        if node is None:
            raise ConfigError("Scaled errors need a scale. Set `columns.scale`, or `training` with a season length.")
        return self._values(node)

    def _as_rate(self, values: Floats) -> Floats:
        """The same values, for a metric that takes them to be per unit of weight."""
        if self._model.summed and self._model.summed.has_weights:
            raise NotApplicable("a level's sums are unweighted, and rates do not add up; use a slice")
        return values

    def column(self, name: str) -> Floats:
        """Any other numeric column of the input."""
        if self._model.summed and name not in self._model.summed.columns:
            raise NotApplicable(f'nothing says how "{name}" adds up')
        return self._values(Node(name))


Term = Callable[[Rows], Any]


@lru_cache(maxsize=8192)
def trace(term: Term, model: Model) -> Node:
    """The formula that `term` computes for `model`."""
    try:
        return as_node(term(Rows(model, Traced)))
    except (NotApplicable, ConfigError):
        raise
    except Exception:  # whatever the term does with a stand-in, it gets its chance on real arrays
        inputs = _inputs_of(term, model)
        return Node(_Called(term, _digest(term), model, inputs), *inputs)


@dataclass(frozen=True)
class _Called:
    """A term that goes beyond elementwise NumPy operators, called on each batch's arrays."""

    term: Term = field(compare=False)
    identity: str  # unlike a function, this is still equal after a trip to a worker
    model: Model
    inputs: tuple[Node, ...]

    @property
    def __name__(self) -> str:
        return f"{getattr(self.term, '__name__', 'term')}#{self.identity}[{self.model.name!r}]"

    def __call__(self, *arrays: Floats) -> Any:
        copies = dict(zip(self.inputs, map(np.array, np.broadcast_arrays(*arrays)), strict=True))
        return self.term(Rows(self.model, copies.__getitem__))


def _digest(term: Term) -> str:
    return hashlib.blake2b(repr(_identity(term, ())).encode(), digest_size=8).hexdigest()


def _identity(value: Any, enclosing: tuple[int, ...]) -> object:
    """A lambda inside a metric's `value` is a new object on every call, so its code and contents stand for it."""
    if id(value) in enclosing:  # a function that calls itself
        return enclosing.index(id(value))
    if isinstance(value, FunctionType):
        captured = [cell.cell_contents for cell in value.__closure__ or ()]
        parts = [id(value.__code__), id(value.__globals__), captured, value.__defaults__, value.__kwdefaults__]
    elif isinstance(value, partial):
        parts = [value.func, value.args, value.keywords]
    elif isinstance(value, MethodType):
        parts = [value.__func__, value.__self__]
    elif isinstance(value, dict | list | tuple):
        parts = list(value.items() if isinstance(value, dict) else value)
    elif isinstance(value, np.ndarray | np.generic):
        return value.dtype.str, value.shape, hashlib.blake2b(value.tobytes()).hexdigest()
    else:
        return value if isinstance(value, int | float | str | None) else ("object", id(value))
    return [_identity(part, (*enclosing, id(value))) for part in parts]


def _inputs_of(term: Term, model: Model) -> tuple[Node, ...]:
    """Try the term on made-up rows, to learn what it reads and that each row's value depends on that row alone."""
    random, seen = np.random.default_rng(0), dict[Node, Floats]()

    def on(rows: slice) -> Floats:
        def values(node: Node) -> Floats:
            return seen.setdefault(node, random.uniform(1, 9, 8))[rows].copy()

        with np.errstate(all="ignore"):
            return np.asarray(term(Rows(model, values)), np.float64)

    name = getattr(term, "__name__", "term")
    try:
        whole, halves = on(slice(None)), [on(slice(3)), on(slice(3, None))]
    except (NotApplicable, ConfigError):
        raise
    except Exception as error:
        raise ConfigError(f"The function {name} failed on NumPy arrays: {error!r}") from error
    if whole.shape != (8,) or not np.allclose(whole, np.concatenate(halves), equal_nan=True):
        raise ConfigError(
            f"The function {name} must give one value per row, from that row alone: offby calls it batch by batch."
        )
    return tuple(seen)
