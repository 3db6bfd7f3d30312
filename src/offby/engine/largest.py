"""The rows with each model's largest errors, in both directions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offby.compiled.scans import rows_beyond
from offby.engine.keys import GroupKey
from offby.metrics.expression import Floats, Ints, Node
from offby.reading.batch import Batch
from offby.reading.values import is_text, to_text


@dataclass(frozen=True)
class Keep:
    """How many rows to keep, and what to keep of them."""

    top: int
    errors: tuple[Node, ...]
    ids: tuple[str, ...]
    numeric: frozenset[str]  # the columns that hold numbers in every file
    numbers: tuple[str, ...]
    context: tuple[str, ...]
    keys: tuple[GroupKey, ...]

    @property
    def columns(self) -> list[str]:
        return [*self.ids, *self.numbers, *self.context, *(name for key in self.keys for name in key.columns)]


class Largest:
    """Rows are held in the order of their id and then their content, which settles ties the same way every time."""

    def __init__(self, keep: Keep) -> None:
        self.keep = keep
        self._held: list[pa.Table] = []
        # Per model, the sizes that a negative error, a positive one and either must reach to be of interest.
        self._bars = np.zeros((len(keep.errors), 3))

    def add(self, batch: Batch, errors: Sequence[Floats], weights: Floats | None) -> None:
        chosen = []
        for bars, error in zip(self._bars, errors, strict=True):
            rows = rows_beyond(error, bars[0], bars[1], bars[2] == 0)
            rows = rows if weights is None else rows[weights[rows] > 0]
            if len(rows) > self.keep.top:
                chosen += [self._with_ties(batch, rows, size) for size in _sizes(error[rows])]
            elif len(rows):
                chosen.append(rows)
        if chosen:
            self._held.append(self._table(batch.take(np.unique(np.concatenate(chosen)))))
            if sum(map(len, self._held[1:])) > self.keep.top or (len(self._held) == 1 and len(batch) > 50_000):
                self._compact()

    def merge(self, other: "Largest") -> None:
        self._held += other._held
        self._compact()

    def rows(self) -> "KeptRows | None":
        self._compact()
        return KeptRows(self.keep, self._held[0]) if self._held else None

    def _with_ties(self, batch: Batch, rows: Ints, size: Floats) -> Ints:
        """The rows that may be among the largest by `size`."""
        top = self.keep.top
        rows, size = rows[size >= 0], size[size >= 0]
        if len(rows) <= top:
            return rows
        bar = np.partition(size, -top)[-top]
        tied = rows[size == bar]
        if len(tied) > top and self.keep.ids:
            ids = pa.table(self._ids(batch)).take(tied)
            tied = tied[pc.select_k_unstable(ids, top, _ascending(ids)).to_numpy()]
        return np.concatenate([rows[size > bar], tied])

    def _ids(self, batch: Batch) -> dict[str, pa.Array]:
        columns = {}
        for name in self.keep.ids:
            if name in self.keep.numeric and is_text(batch.layout.types[name]):  # integers here and floats there
                columns[f"order {name}"] = pa.array(batch.numbers(name))
            columns[f"id {name}"] = batch.keys(name)
        return columns

    def _table(self, batch: Batch) -> pa.Table:
        keep = self.keep
        columns = self._ids(batch) | {f"number {name}": batch.numbers(name) for name in keep.numbers}
        columns |= {f"context {name}": to_text(batch.column(name)) for name in keep.context}
        encoded = (key.encode(batch) for key in keep.keys)
        return pa.table(columns | {f"key {at}": labels.take(codes) for at, (codes, labels) in enumerate(encoded)})

    def _compact(self) -> None:
        if not self._held:
            return
        table = pa.concat_tables(self._held)
        rows = KeptRows(self.keep, table.take(pc.sort_indices(table, _ascending(table))))
        wanted = []
        for bars, error in zip(self._bars, self.keep.errors, strict=True):
            for at, size in enumerate(_sizes(rows.evaluate(error))):
                wanted.append(largest(size, self.keep.top))
                bars[at] = size[wanted[-1][-1]] if len(wanted[-1]) == self.keep.top else 0
        self._held = [rows.table.take(np.unique(np.concatenate(wanted)))]


def _ascending(table: pa.Table) -> list[tuple[pc.Expression, str]]:
    return [(pc.field(at), "ascending") for at in range(table.num_columns)]


def _sizes(error: Floats) -> list[Floats]:
    """The sizes to rank by for underpredictions, overpredictions and both; negative where a row has no part."""
    return [np.where(error < 0, -error, -1), np.where(error > 0, error, -1), np.abs(error)]


def largest(size: Floats, top: int) -> Ints:
    """The rows of greatest size, earlier rows first among equals, without those of negative size."""
    rows = np.argsort(-size, kind="stable")[:top]
    return rows[size[rows] >= 0]


@dataclass(frozen=True)
class KeptRows:
    keep: Keep
    table: pa.Table

    def evaluate(self, node: Node) -> Floats:
        return np.broadcast_to(node.evaluate(lambda name: self.table[f"number {name}"].to_numpy()), len(self.table))

    def ids(self) -> list[pa.Array]:
        return [self.table[f"id {name}"].combine_chunks() for name in self.keep.ids]

    def context(self, name: str) -> list[str | None]:
        return self.table[f"context {name}"].to_pylist()

    def labels(self, key: GroupKey) -> pa.Array:
        return self.table[f"key {self.keep.keys.index(key)}"].combine_chunks()
