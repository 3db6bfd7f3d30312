"""The cells of all slicings at once, and which of them each row is added into."""

from dataclasses import dataclass, replace

import numpy as np

from offby.aggregates.keys import GroupKey, Slicing
from offby.aggregates.plan import AggregationPlan
from offby.compiled.kernel import CellLayout
from offby.engine.cells import CellTable, SliceIndex, fits_the_history
from offby.engine.crosses import Arrangement, arrange
from offby.engine.grouping import block_numbers, labels_of
from offby.errors import InputRefused
from offby.metrics.expression import Floats, Ints
from offby.reading.batch import Batch
from offby.reading.values import Encoded, Vocabulary

_ROLL_UP_ROWS = 1 << 22  # crosses are emptied this often, which keeps rounding errors small
_HISTORY_COPIES = 2  # the table that is stored, and the panels that are read from it


@dataclass(frozen=True)
class Destinations:
    tables: list[Floats]
    cells: Ints  # per table and row


@dataclass(frozen=True)
class Tables:
    """Those of one slicing."""

    totals: CellTable  # with all the sums; the others have only the first few
    by_block: list[CellTable]
    by_piece: CellTable | None
    without_outcome: CellTable | None  # a count for each cell of `by_piece`, or else for each slice

    @classmethod
    def of(cls, index: SliceIndex, plan: AggregationPlan, layout: CellLayout) -> "Tables":
        """Periods that the history has too are not summed twice: `export.py` joins its pieces into them."""
        narrow, history = CellLayout(len(plan.block_sums)), plan.history if index.plan.in_history else None
        pieces, blocks = history.pieces if history else None, plan.blocks_of(index.slicing)
        return cls(
            CellTable(index, None, layout),
            [CellTable(index, kind, narrow) for kind in blocks if not (history and kind.key == history.periods)],
            CellTable(index, pieces, narrow, in_history=True) if pieces else None,
            CellTable(index, pieces, CellLayout(1), in_history=True) if index.plan.without_outcome else None,
        )

    @property
    def of_scored_rows(self) -> list[CellTable]:
        return [self.totals, *self.by_block, *filter(None, [self.by_piece])]

    @property
    def every(self) -> list[CellTable]:
        return [*self.of_scored_rows, *filter(None, [self.without_outcome])]


class Slicings:
    def __init__(self, plan: AggregationPlan, layout: CellLayout) -> None:
        self.indexes = {slicing: SliceIndex(slicing, wanted) for slicing, wanted in plan.slicings.items()}
        self.tables = {slicing: Tables.of(index, plan, layout) for slicing, index in self.indexes.items()}
        self.vocabularies = {key: Vocabulary() for slicing in plan.slicings for key in slicing}
        self._arrangement = Arrangement([], [])
        self._arranged_for: dict[GroupKey, int] | None = None
        self._rows_in_crosses = 0

    @property
    def nbytes(self) -> int:
        tables = (table for of_slicing in self.tables.values() for table in of_slicing.every)
        return sum(table.used_bytes for table in tables) + sum(
            cross.cells.nbytes for cross in self._arrangement.crosses
        )

    def result_bytes(self, plan: AggregationPlan) -> float:
        """An estimate of what these sums will take once they are named, stored and analysed."""
        earlier = plan.history.earlier_periods if plan.history else 0
        by_piece = (tables.by_piece for tables in self.tables.values() if tables.by_piece)
        kept = (table for table in by_piece if fits_the_history(len(table.slices), table.block_count))
        history = sum(table.used_bytes * (1 + earlier / table.runs) for table in kept)
        named = sum(table.used_bytes for tables in self.tables.values() for table in tables.every)
        slices = sum(len(index) for index in self.indexes.values() if index.plan.by_block)
        return named + _HISTORY_COPIES * history + plan.slice_bytes * slices

    def locate(self, batch: Batch) -> Destinations:
        numbers = {key: self._numbers(key, batch) for key in self.vocabularies}
        self._rearrange(len(batch))
        crosses, direct = self._arrangement.crosses, self._arrangement.direct
        cells = np.zeros((len(crosses) + len(direct), len(batch)), np.int32)
        for cross, out in zip(crosses, cells, strict=False):
            cross.locate(numbers, block_numbers(cross.blocks, batch) if cross.blocks else None, out)
        for table, out in zip(direct, cells[len(crosses) :], strict=True):
            slots = self.slots(batch, table.slices.slicing)
            table.locate(slots, block_numbers(table.blocks, batch) if table.blocks else slots, out)
        self._check_total()
        return Destinations([cross.cells for cross in crosses] + [table.cells for table in direct], cells)

    def count_without_outcome(self, batch: Batch) -> None:
        for slicing, tables in self.tables.items():
            if table := tables.without_outcome:
                slots = self.slots(batch, slicing)
                table.count(slots, block_numbers(table.blocks, batch) if table.blocks else slots)

    def slots(self, batch: Batch, slicing: Slicing) -> Ints:
        """Each row's slot in one slicing."""
        index = self.indexes[slicing]

        def codes(key: GroupKey) -> Ints:
            numbers = self._numbers(key, batch)
            return batch.once(("codes", key), lambda: numbers.values.take(numbers.codes, mode="clip"))

        return batch.once(index, lambda: index.slots(list(map(codes, slicing)), len(batch)))

    def roll_up(self) -> None:
        """Bring the tables up to date."""
        for cross in self._arrangement.crosses:
            cross.roll_up()
        self._arrangement, self._arranged_for, self._rows_in_crosses = Arrangement([], []), None, 0

    def merge(self, other: "Slicings") -> dict[Slicing, Ints]:
        """Add another worker's sums. Gives, per slicing, the slot here of each of its slots."""
        self.roll_up()
        other.roll_up()
        numbers = {key: mine.numbers(other.vocabularies[key].labels) for key, mine in self.vocabularies.items()}
        slots_here = {}
        for slicing, theirs in other.indexes.items():
            codes = [numbers[key][their_codes] for key, their_codes in zip(slicing, theirs.codes(), strict=True)]
            slots_here[slicing] = self.indexes[slicing].slots(codes, len(theirs))
            for table, their_table in zip(self.tables[slicing].every, other.tables[slicing].every, strict=True):
                filled = their_table.filled()
                table.absorb(replace(filled, slots=slots_here[slicing][filled.slots]))
        return slots_here

    def _numbers(self, key: GroupKey, batch: Batch) -> Encoded:
        """The rows' codes in this batch, and for each code the number that its label has in every batch."""
        codes, labels = labels_of(key, batch)
        return batch.once(("numbers of", key), lambda: Encoded(codes, self.vocabularies[key].numbers(labels)))

    def _rearrange(self, rows: int) -> None:
        label_counts = {key: len(vocabulary) for key, vocabulary in self.vocabularies.items()}
        self._rows_in_crosses += rows
        if label_counts != self._arranged_for or self._rows_in_crosses >= _ROLL_UP_ROWS:
            self.roll_up()
            tables = [table for of_slicing in self.tables.values() for table in of_slicing.of_scored_rows]
            self._arrangement, self._arranged_for = arrange(tables, label_counts, rows), label_counts

    def _check_total(self) -> None:
        indexes = [index for index in self.indexes.values() if index.plan.by_block]
        if sum(map(len, indexes)) > (limit := 2 * min(index.plan.most_slices for index in indexes)):
            raise InputRefused(
                f"Refused: `slices` and `discover` give more than {limit:,} slices in all, the limit for this many "
                f"models. The most come from {max(indexes, key=len).columns_in_words}."
            )
