"""One run's sums by period, as they are stored: an outline for run.json, and a table."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from offby import periods
from offby.aggregates.periods import Extent, Piece
from offby.metrics.expression import Floats, Ints
from offby.metrics.ratios import Form

_METADATA = b"offby.period_sums"

Sum = Sequence[tuple[float, str]]  # stored terms, each with its factor


@dataclass(frozen=True)
class Recipe:
    """How one metric of one model comes from the stored terms."""

    form: Form
    numerator: Sum
    denominator: Sum
    squares: Sum = ()  # of the rows' weighted losses, for a loss
    outside: Sum = ()  # the rows that leave it undefined


def evaluate(total: Sum, cells: pa.Table, rows: Ints) -> Floats:
    return sum((factor * cells[term].to_numpy().take(rows) for factor, term in total), np.zeros(len(rows)))


@dataclass(frozen=True)
class Contents:
    """What the table's metadata says."""

    pieces: Sequence[Piece]
    recipes: Mapping[str, Mapping[str, Any]]  # by model and metric, as JSON

    def recipe(self, model: str, metric: str) -> Recipe:
        found = self.recipes[model][metric]
        return Recipe(**found | {"form": Form(**found["form"])})

    def as_metadata(self) -> dict[bytes, str]:
        pieces = [{"period": piece.period} | vars(piece.extent) for piece in self.pieces]
        return {_METADATA: json.dumps({"pieces": pieces, "recipes": self.recipes})}

    @classmethod
    def of(cls, pieces: Sequence[Piece], recipes: Mapping[str, Mapping[str, Recipe]]) -> "Contents":
        plain = {model: {name: asdict(recipe) for name, recipe in of.items()} for model, of in recipes.items()}
        return cls(pieces, json.loads(json.dumps(plain)))

    @classmethod
    def from_metadata(cls, metadata: Mapping[bytes, bytes]) -> "Contents":
        about = json.loads(metadata[_METADATA])
        return cls([Piece(piece.pop("period"), _extent(piece)) for piece in about["pieces"]], about["recipes"])


@dataclass(frozen=True, eq=False)
class RunSums:
    """The table has a row for each piece and slice: `piece`, `slicing`, `labels`, and a column for each term.

    The outline is run.json's `history`, so that a run that is not needed is never opened.
    """

    run_id: str
    outline: Mapping[str, Any]
    read_contents: Callable[[], Contents]
    read_cells: Callable[[Collection[int]], pa.Table]  # at least those of these pieces

    @classmethod
    def of_table(cls, run_id: str, outline: Mapping[str, Any], table: pa.Table) -> "RunSums":
        return cls(run_id, outline, lambda: Contents.from_metadata(table.schema.metadata), lambda _: table)

    @cached_property
    def contents(self) -> Contents:
        return self.read_contents()

    @cached_property
    def extent(self) -> Extent:
        return _extent(self.outline["extent"])

    @property
    def period(self) -> str:
        return self.outline["period"]

    @cached_property
    def bounds(self) -> periods.Bounds:
        """The starts of its first and its last period."""
        return periods.Bounds(*(periods.bounds(self.period, self.outline[end]).start for end in ("from", "to")))


def _extent(found: Mapping[str, Any]) -> Extent:
    return Extent(found["first"], found["last"], found["rows"], found["scored"], tuple(found["sketch"]))
