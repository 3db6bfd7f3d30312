"""Per-row formulas as data.

A term is written as plain NumPy. Run once on `Traced` stand-ins, it leaves a tree of `Node`s. Equal trees are
equal keys, so whatever two metrics or two models have in common is computed and summed once.
"""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.integer[Any]]
Truths = NDArray[np.bool_]

_COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)
_LOGIC = (np.logical_and, np.logical_or, np.logical_not)
_ON_TRUTHS: dict[Any, Any] = {
    np.add: np.logical_or,
    np.bitwise_or: np.logical_or,
    np.bitwise_and: np.logical_and,
    np.bitwise_xor: np.not_equal,
    np.invert: np.logical_not,
}
_FLOAT = np.zeros(0)


class Node:
    """`op` applied to `args`, or a leaf: a column when `op` is a name, a constant when it is a number."""

    __slots__ = ("_hash", "_name", "args", "op")

    def __init__(self, op: Any, *args: "Node") -> None:
        if isinstance(op, float):
            # -0.0 must have the name of 0.0, and NaN must be one object, since it equals itself only by identity.
            op = math.nan if math.isnan(op) else float(op) + 0.0
        self.op, self.args, self._hash = op, args, hash((op, args))
        self._name: str | None = None

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Node) and (self.op, self.args) == (other.op, other.args))

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return Node, (self.op, *self.args)

    def __repr__(self) -> str:
        return self.name

    @property
    def name(self) -> str:
        """The formula, such as `absolute(subtract("p", "y"))`. Only equal nodes have the same."""
        if self._name is None:
            if isinstance(self.op, str | float):
                self._name = json.dumps(self.op, ensure_ascii=False)
            else:
                self._name = f"{self.op.__name__}({', '.join(arg.name for arg in self.args)})"
        return self._name

    @property
    def is_column(self) -> bool:
        return isinstance(self.op, str)

    @property
    def is_constant(self) -> bool:
        return isinstance(self.op, float)

    @property
    def is_boolean(self) -> bool:
        return self.op in _COMPARISONS or self.op in _LOGIC

    @property
    def is_formula(self) -> bool:
        """Whether its name says all that it computes, as it does unless it calls a function that cannot be traced."""
        return not self.args or (
            (self.op is np.where or isinstance(self.op, np.ufunc)) and all(arg.is_formula for arg in self.args)
        )

    def columns(self) -> Iterator[str]:
        if isinstance(self.op, str):
            yield self.op
        for arg in self.args:
            yield from arg.columns()

    def evaluate(self, column: Callable[[str], Floats], known: "dict[Node, Any] | None" = None) -> Any:
        """The node's values by NumPy: an array of floats, or one float for a constant."""
        known = {} if known is None else known
        if self not in known:
            if self.is_constant:
                known[self] = self.op
            elif isinstance(self.op, str):
                known[self] = column(self.op)
            else:
                with np.errstate(all="ignore"):
                    known[self] = np.asarray(self.op(*(a.evaluate(column, known) for a in self.args)), np.float64)
        return known[self]


ZERO, ONE = Node(0.0), Node(1.0)


def apply(op: Any, *args: Node) -> Node:
    """A node for `op(*args)`, in the simplest of its equal forms."""
    if op is np.power and args[1] == Node(2.0):
        op, args = np.square, args[:1]
    if op is np.square:
        op, args = np.multiply, args * 2
    if op is np.multiply:
        a, b = args
        if ONE in args:
            return b if a == ONE else a
        if a == b and a.is_boolean:
            return a
        if a == b and a.op is np.absolute:
            args = a.args * 2
    if op is np.subtract and args[1] == ZERO:
        return args[0]
    return Node(op, *args)


def in_halves(combine: Callable[[Any, Any], Any], terms: Sequence[Any]) -> Any:
    """As `reduce`, but the formula stays shallow however many terms there are."""
    half = len(terms) // 2
    return combine(in_halves(combine, terms[:half]), in_halves(combine, terms[half:])) if half else terms[0]


def additive_parts(node: Node) -> list[tuple[float, Node]]:
    """`node` as a sum of multiples, which can share their sums with other terms.

    An error and its size both come from its two sides. Other differences stay whole, or digits would cancel.
    """
    if node == ZERO:
        return []
    error = node.args[0] if node.op is np.absolute else node
    if error.op is np.subtract and not any(arg.args for arg in error.args):
        sides = Node(np.maximum, error, ZERO), Node(np.maximum, Node(np.negative, error), ZERO)
        return [(1.0, sides[0]), (-1.0 if error is node else 1.0, sides[1])]
    if node.op is np.add and all(map(_never_negative, node.args)):
        return [part for arg in node.args for part in additive_parts(arg)]
    if node.op is np.multiply:
        for factor, rest in (node.args, node.args[::-1]):
            if factor.is_constant:
                return [(factor.op * share, part) for share, part in additive_parts(rest)]
    return [(1.0, node)]


def _never_negative(node: Node) -> bool:
    if node.op in (np.add, np.multiply):
        return all(map(_never_negative, node.args))
    if node.op is np.maximum:
        return any(map(_never_negative, node.args))
    return node.op >= 0 if node.is_constant else node.is_boolean or node.op is np.absolute


class Traced(NDArrayOperatorsMixin):
    """Stands in for a column and records the NumPy applied to it. What it cannot record raises TypeError."""

    def __init__(self, node: Node, like: Any = _FLOAT) -> None:
        self.node, self._like = node, like  # `like` has the dtype that the real array would have

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or options or ufunc.nout != 1 or ufunc.signature:
            return NotImplemented
        args, like = [as_node(value) for value in inputs], self._result_like(ufunc, inputs)
        if like.dtype == bool:
            ufunc = _ON_TRUTHS.get(ufunc, ufunc)
        elif like.dtype != float and ufunc not in (np.add, np.subtract, np.multiply, np.negative):
            return NotImplemented  # in floats, it might mean something else
        return Traced(apply(ufunc, *args), like)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function is np.where and len(args) == 3:
            return Traced(Node(np.where, *map(as_node, args)), self._result_like(function, args))
        return NotImplemented

    @staticmethod
    def _result_like(function: Any, inputs: Any) -> Any:
        return function(*(operand._like if isinstance(operand, Traced) else operand for operand in inputs))

    def __array__(self, *args: Any, **options: Any) -> Any:
        raise TypeError("not traceable")

    def __bool__(self) -> bool:
        raise TypeError("not traceable")


def as_node(value: Any) -> Node:
    if isinstance(value, Traced):
        return value.node
    if np.ndim(value):
        raise TypeError("not traceable")
    return Node(float(value))
