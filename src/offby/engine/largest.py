"""The rows with each model's largest errors, in both directions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offby.aggregates.keys import GroupKey
from offby.aggregates.plan import RowsToKeep
from offby.aggregates.samples import KeptRows, largest
from offby.compiled.scans import rows_beyond
from offby.engine.grouping import labels_of
from offby.metrics.expression import Floats, Ints, Truths
from offby.reading.batch import Batch
from offby.reading.values import is_text, to_text

_LARGE_BATCH = 50_000  # after which the thresholds are worth setting at once
_MANY_TIMES_TOO_MANY = 4


@dataclass(frozen=True)
class _Thresholds:
    """The sizes that a negative error, a positive one and either must reach to be of interest."""

    under: float = 0.0
    over: float = 0.0
    either: float = 0.0


class LargestRows:
    def __init__(self, keep: RowsToKeep, keys: Sequence[GroupKey], numeric: frozenset[str]) -> None:
        """`numeric` are the columns that hold numbers in every file."""
        self._keep, self._keys, self._numeric = keep, keys, numeric
        self._held: list[pa.Table] = []
        self._thresholds = [_Thresholds() for _ in keep.errors]

    def add(self, batch: Batch, errors: Sequence[Floats], weights: Floats | None) -> None:
        chosen = []
        for thresholds, error in zip(self._thresholds, errors, strict=True):
            rows = rows_beyond(error, thresholds.under, thresholds.over, with_zeros=thresholds.either == 0)
            rows = rows if weights is None else rows[weights[rows] > 0]
            if len(rows) > _MANY_TIMES_TOO_MANY * self._keep.top:
                rows = rows[_at_either_end(error[rows], self._keep.top)]
            if len(rows) > self._keep.top:
                chosen += [self._with_ties(batch, rows, sizes) for sizes in _sizes(error[rows])]
            elif len(rows):
                chosen.append(rows)
        if chosen:
            self._held.append(self._table(batch.take(np.unique(np.concatenate(chosen)))))
            is_first_large_batch = len(self._held) == 1 and len(batch) > _LARGE_BATCH
            if is_first_large_batch or sum(map(len, self._held[1:])) > self._keep.top:
                self._compact()

    def merge(self, other: "LargestRows") -> None:
        self._held += other._held
        self._compact()

    def rows(self) -> KeptRows | None:
        self._compact()
        return self._as_rows(self._held[0]) if self._held else None

    def _with_ties(self, batch: Batch, rows: Ints, sizes: Floats) -> Ints:
        """The rows that may be among the largest by these sizes."""
        top = self._keep.top
        rows, sizes = rows[sizes >= 0], sizes[sizes >= 0]
        if len(rows) <= top:
            return rows
        threshold = np.partition(sizes, -top)[-top]
        tied = rows[sizes == threshold]
        if len(tied) > top and self._keep.ids:
            ids = pa.table(self._ids(batch)).take(tied)
            tied = tied[pc.select_k_unstable(ids, top, _ascending(ids)).to_numpy()]
        return np.concatenate([rows[sizes > threshold], tied])

    def _ids(self, batch: Batch) -> dict[str, pa.Array]:
        columns = {}
        for name in self._keep.ids:
            if name in self._numeric and is_text(batch.layout.types[name]):  # integers here and floats there
                columns[f"order {name}"] = pa.array(batch.numbers(name))
            columns[f"id {name}"] = batch.keys(name)
        return columns

    def _table(self, batch: Batch) -> pa.Table:
        """Its columns are in the order in which they settle ties."""
        columns = self._ids(batch) | {f"number {name}": batch.numbers(name) for name in self._keep.numbers}
        columns |= {f"context {name}": to_text(batch.column(name)) for name in self._keep.context}
        for number, key in enumerate(self._keys):
            codes, labels = labels_of(key, batch)
            columns[f"key {number}"] = labels.take(codes)
        return pa.table(columns)

    def _as_rows(self, table: pa.Table) -> KeptRows:
        return KeptRows(
            len(table),
            ids=[table[f"id {name}"].combine_chunks() for name in self._keep.ids],
            numbers={name: table[f"number {name}"].to_numpy() for name in self._keep.numbers},
            context={name: table[f"context {name}"].combine_chunks() for name in self._keep.context},
            labels={key: table[f"key {number}"].combine_chunks() for number, key in enumerate(self._keys)},
        )

    def _compact(self) -> None:
        """Keep only the rows that are still among the largest, and raise the thresholds to the last of them."""
        if not self._held:
            return
        table = pa.concat_tables(self._held)
        table = table.take(pc.sort_indices(table, _ascending(table)))
        rows, top, wanted = self._as_rows(table), self._keep.top, []
        for model, error in enumerate(self._keep.errors):
            lowest = []
            for sizes in _sizes(rows.evaluate(error)):
                wanted.append(kept := largest(sizes, top))
                lowest.append(sizes[kept[-1]] if len(kept) == top else 0.0)
            self._thresholds[model] = _Thresholds(*lowest)
        self._held = [table.take(np.unique(np.concatenate(wanted)))]


def _at_either_end(errors: Floats, top: int) -> Truths:
    """The `top` lowest and highest with their ties, among which are also the largest in size."""
    low, high = np.partition(errors, [top - 1, -top])[[top - 1, -top]]
    return (errors <= low) | (errors >= high)


def _ascending(table: pa.Table) -> list[tuple[pc.Expression, str]]:
    return [(pc.field(column), "ascending") for column in range(table.num_columns)]


def _sizes(error: Floats) -> list[Floats]:
    """The sizes to rank by for underpredictions, overpredictions and both; negative where a row has no part."""
    return [np.where(error < 0, -error, -1), np.where(error > 0, error, -1), np.abs(error)]
