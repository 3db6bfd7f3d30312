"""One slicing's sums while they are being added up: a cell for each slice and run of blocks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from offby.aggregates.keys import Blocks, Slicing
from offby.aggregates.plan import HISTORY_SLICES, HISTORY_SUMS, SlicingPlan
from offby.compiled.index import Index
from offby.compiled.kernel import CellLayout, absorb, aligned_zeros
from offby.compiled.scans import cell_numbers
from offby.errors import InputRefused
from offby.metrics.expression import Floats, Ints
from offby.words import listing

CELL_BUDGET = 32_768  # per slicing; past it, neighbouring blocks are joined
_FEWEST_RUNS = 8  # per slice, so that an interval has something to go by
_GROWTH = 1.4


@dataclass(frozen=True)
class FilledCells:
    slots: Ints
    first_blocks: Ints
    cells: Floats


def fits_the_history(slices: int, pieces: int) -> bool:
    return slices <= HISTORY_SLICES and slices * pieces <= HISTORY_SUMS


class SliceIndex:
    """Numbers the slices of one slicing, as slots, in the order in which they appear."""

    def __init__(self, slicing: Slicing, plan: SlicingPlan) -> None:
        self.slicing, self.plan = slicing, plan
        self._indexes = [Index() for _ in slicing]

    def __len__(self) -> int:
        return len(self._indexes[-1]) if self._indexes else 1

    @property
    def columns_in_words(self) -> str:
        return listing(f'"{key.column}"' for key in self.slicing)

    def slots(self, codes: Sequence[Ints], rows: int) -> Ints:
        """The slot of each row, given its code for each key."""
        slots: Ints = np.zeros(rows, np.int32)
        for level, (index, key_codes) in enumerate(zip(self._indexes, codes, strict=True)):
            slots = index.slots(slots.astype(np.int64) << 32 | key_codes if level else key_codes)
        if len(self) > self.plan.most_slices:
            raise InputRefused(
                f"Refused: slicing by {self.columns_in_words} gives more than {self.plan.most_slices:,} slices, the "
                "limit for this many models. Is it an id or a timestamp? Give it `bins` or `by`, or take it out of "
                "the slices."
            )
        return slots

    def slots_of(self, finer: "SliceIndex") -> Ints:
        """The slot here of each slot of a slicing that has all these keys."""
        codes = dict(zip(finer.slicing, finer.codes(), strict=True))
        return self.slots([codes[key] for key in self.slicing], len(finer))

    def codes(self) -> list[Ints]:
        """Per key, the code of each slot."""
        slots, codes = np.arange(len(self)), []
        for index in reversed(self._indexes):
            slots, key_codes = np.divmod(index.keys[slots], 1 << 32)
            codes.append(key_codes)
        return codes[::-1]


class CellTable:
    """A cell for each slot and run of blocks. A run is 2**`shift` neighbouring blocks."""

    def __init__(self, slices: SliceIndex, blocks: Blocks | None, layout: CellLayout, in_history: bool = False) -> None:
        self.slices, self.blocks, self.layout, self.shift = slices, blocks, layout, 0
        self._in_history = in_history
        self.cells = aligned_zeros(self.runs, layout.width)

    @property
    def block_count(self) -> int:
        return self.blocks.count if self.blocks else 1

    @property
    def runs(self) -> int:
        return math.ceil(self.block_count / 2**self.shift)

    @property
    def used_bytes(self) -> int:
        return 8 * self.layout.width * self.runs * len(self.slices)

    def locate(self, slots: Ints, blocks: Ints, out: Ints) -> None:
        """Write each row's cell to `out`. It makes room, so read `cells` only afterwards."""
        self._make_room()
        cell_numbers(slots, blocks, self.runs, self.shift, out=out)

    def absorb(self, filled: FilledCells) -> None:
        numbers = np.empty(len(filled.slots), np.int32)
        self.locate(filled.slots, filled.first_blocks, numbers)
        absorb(self.cells, numbers, filled.cells, self.layout)

    def count(self, slots: Ints, blocks: Ints) -> None:
        """Add 1 to the first sum of each row's cell."""
        numbers = np.empty(len(slots), np.int32)
        self.locate(slots, blocks, numbers)
        np.add.at(self.cells[:, 0], numbers, 1.0)

    def filled(self) -> FilledCells:
        """The cells of every slot."""
        self._make_room()
        slots, runs = np.divmod(np.arange(len(self.slices) * self.runs), self.runs)
        return FilledCells(slots, runs << self.shift, self.cells[: len(slots)])

    def _make_room(self) -> None:
        """The runs depend only on the number of slices, which only grows: so not on the order of the rows."""
        old_cells, old_runs, old_shift, slices = self.cells, self.runs, self.shift, len(self.slices)
        kept_apart = self._in_history and fits_the_history(slices, self.block_count)
        while not kept_apart and slices * self.runs > CELL_BUDGET and self.runs >= 2 * _FEWEST_RUNS:
            self.shift += 1
        if self.shift != old_shift or slices * self.runs > len(old_cells):
            self.cells = aligned_zeros(math.ceil(_GROWTH * slices) * self.runs, self.layout.width)
            slots, runs = np.divmod(np.arange(min(len(old_cells), slices * old_runs)), old_runs)
            self.absorb(FilledCells(slots, runs << old_shift, old_cells))
