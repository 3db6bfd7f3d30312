"""The cells of all slicings at once, and which of them each row is added into."""

from dataclasses import dataclass, replace

import numpy as np

from offby.aggregates.keys import GroupKey, Slicing
from offby.aggregates.plan import AggregationPlan
from offby.compiled.kernel import CellLayout
from offby.engine.cells import CellTable, SliceIndex
from offby.engine.crosses import Arrangement, arrange
from offby.engine.grouping import block_numbers, labels_of
from offby.errors import InputRefused
from offby.metrics.expression import Floats, Ints
from offby.reading.batch import Batch
from offby.reading.values import Encoded, Vocabulary

_ROLL_UP_ROWS = 1 << 22  # crosses are emptied this often, which keeps rounding errors small


@dataclass(frozen=True)
class Destinations:
    tables: list[Floats]
    cells: Ints  # per table and row


class Slicings:
    """Each slicing has one table with all the sums, and one with the first few for each kind of block."""

    def __init__(self, plan: AggregationPlan, layout: CellLayout) -> None:
        self.indexes = {slicing: SliceIndex(slicing, wanted) for slicing, wanted in plan.slicings.items()}
        self.totals = {slicing: CellTable(index, None, layout) for slicing, index in self.indexes.items()}
        self.by_block = {
            slicing: [CellTable(index, blocks, CellLayout(len(plan.block_sums))) for blocks in plan.blocks_of(slicing)]
            for slicing, index in self.indexes.items()
        }
        self.vocabularies = {key: Vocabulary() for slicing in plan.slicings for key in slicing}
        self._tables = [*self.totals.values(), *(table for tables in self.by_block.values() for table in tables)]
        self._arrangement = Arrangement([], [])
        self._arranged_for: dict[GroupKey, int] | None = None
        self._rows_in_crosses = 0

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
        for table, their_table in zip(self._tables, other._tables, strict=True):
            filled = their_table.filled()
            table.absorb(replace(filled, slots=slots_here[table.slices.slicing][filled.slots]))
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
            self._arrangement, self._arranged_for = arrange(self._tables, label_counts, rows), label_counts

    def _check_total(self) -> None:
        indexes = [index for index in self.indexes.values() if index.plan.by_block]
        if sum(map(len, indexes)) > (limit := 2 * min(index.plan.most_slices for index in indexes)):
            raise InputRefused(
                f"Refused: `slices` and `discover` give more than {limit:,} slices in all, the limit for this many "
                f"models. The most come from {max(indexes, key=len).columns_in_words}."
            )
