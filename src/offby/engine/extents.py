"""Which rows each piece of the history holds: their first and last time, their number, and a sketch of their ids."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from offby.aggregates.keys import Pieces
from offby.aggregates.periods import SKETCH_SIZE, Extent, Piece
from offby.aggregates.plan import HistoryPlan
from offby.compiled.extents import FIRST, LAST, ROWS, SKETCH, extend
from offby.engine.grouping import block_numbers, instants
from offby.reading.batch import Batch
from offby.reading.hashing import hash_rows


class Extents:
    def __init__(self, plan: HistoryPlan) -> None:
        self._plan = plan
        self._table = np.tile([np.inf, -np.inf, 0, *[np.inf] * SKETCH_SIZE], (plan.pieces.count, 1))

    def add(self, batch: Batch) -> None:
        plan = self._plan
        hashes = hash_rows([batch.keys(name) for name in plan.ids]).view(np.uint64) if plan.ids else None
        extend(self._table, block_numbers(plan.pieces, batch), instants(plan.periods, batch), hashes)

    @np.errstate(invalid="ignore")  # rows without a time form a piece that is left out in the end
    def merge(self, other: "Extents") -> None:
        mine, theirs = self._table, other._table
        for column, combine in ((FIRST, np.minimum), (LAST, np.maximum), (ROWS, np.add)):
            mine[:, column] = combine(mine[:, column], theirs[:, column])
        mine[:, SKETCH:] = np.sort(np.hstack([mine[:, SKETCH:], theirs[:, SKETCH:]]))[:, :SKETCH_SIZE]

    def pieces(self, scored: NDArray[Any]) -> list[Piece]:
        """Those of the rows that have a time, given how many of each one's rows were scored."""
        found = []
        for label, row, count in zip(self._plan.pieces.labels or (), self._table.tolist(), scored, strict=False):
            if label:
                sketch = tuple(int(hashed) for hashed in row[SKETCH:] if hashed < np.inf)
                found.append(
                    Piece(Pieces.period_of(label), Extent(row[FIRST], row[LAST], int(row[ROWS]), int(count), sketch))
                )
        return found
