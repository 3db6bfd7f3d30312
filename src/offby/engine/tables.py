"""Sums per slice and block, keyed sparsely, for any number of slicings at once."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from offby.compiled import kernel
from offby.compiled.index import Index
from offby.compiled.kernel import aligned_zeros
from offby.compiled.scans import add_by_code, cell_numbers
from offby.engine.keys import Blocks, GroupKey, Values
from offby.engine.program import Program
from offby.errors import InputRefused
from offby.metrics.expression import Floats, Ints
from offby.reading.batch import Batch
from offby.reading.values import Vocabulary
from offby.words import listing

MAX_SLICES, MAX_SERIES_SLICES = 500_000, 20_000_000
CELL_BUDGET = 32_768  # per slicing; past it, neighbouring blocks are joined
BLOCKS_KEPT = 8  # at least, per slice
CROSS_CELLS = 4096
_FEW_CELLS = 64


@dataclass(frozen=True)
class Grouping:
    keys: tuple[GroupKey, ...] = ()
    blocked: bool = True  # whether it needs intervals, and so its sums per block
    limit: int = MAX_SLICES

    def by_series(self, column: str) -> "Grouping":
        return Grouping((*self.keys, Values(column)), False, MAX_SERIES_SLICES)


class Table:
    """One grouping's cells: per slice, one for each run of 2**`shift` neighbouring blocks."""

    def __init__(self, grouping: Grouping, blocks: int, program: Program) -> None:
        self.grouping, self.layout = grouping, program.layout
        self._all_blocks, self.shift = (blocks, 0) if grouping.blocked else (1, 30)
        self._indexes = [Index() for _ in grouping.keys]
        self.cells = aligned_zeros(self.blocks, program.width)

    def __len__(self) -> int:
        return len(self._indexes[-1]) if self._indexes else 1

    @property
    def blocks(self) -> int:
        return math.ceil(self._all_blocks / 2**self.shift)

    def slots(self, codes: Sequence[Ints], rows: int) -> Ints:
        """The slice of each row, given its code for each key. It makes room, so read `cells` only afterwards."""
        slots: Ints = np.zeros(rows, np.int32)
        for at, (index, each) in enumerate(zip(self._indexes, codes, strict=True)):
            slots = index.slots(slots.astype(np.int64) << 32 | each if at else each)
        if len(self) > self.grouping.limit:
            names = listing(f'"{key.column}"' for key in self.grouping.keys)
            raise InputRefused(
                f"Refused: slicing by {names} gives more than {self.grouping.limit:,} slices, the limit for this "
                "many models. Is it an id or a timestamp? Give it `bins` or `by`, or take it out of the slices."
            )
        self._make_room()
        return slots

    def slots_of(self, finer: "Table") -> Ints:
        """The slice here of each slice of a table that has all these keys."""
        codes = dict(zip(finer.grouping.keys, finer.codes(), strict=True))
        return self.slots([codes[key] for key in self.grouping.keys], len(finer))

    def codes(self) -> list[Ints]:
        """Per key, the code of each slice."""
        slots, codes = np.arange(len(self)), []
        for index in reversed(self._indexes):
            slots, code = np.divmod(index.keys[slots], 1 << 32)
            codes.append(code)
        return codes[::-1]

    def absorb(self, slots: Ints, blocks: Ints, cells: Floats) -> None:
        places = np.empty(len(slots), np.int32)
        cell_numbers(slots, blocks, self.blocks, self.shift, out=places)
        kernel.absorb(self.cells, places, cells, self.layout)

    def filled(self) -> tuple[Ints, Ints, Floats]:
        """Every cell in use, with its slice and its first block."""
        slots, blocks = np.divmod(np.arange(len(self) * self.blocks), self.blocks)
        return slots, blocks << self.shift, self.cells[: len(slots)]

    def _make_room(self) -> None:
        """The blocks kept depend only on the number of slices, which only grows: so not on the order of the rows."""
        old, old_blocks, old_shift = self.cells, self.blocks, self.shift
        while len(self) * self.blocks > CELL_BUDGET and self.blocks >= 2 * BLOCKS_KEPT:
            self.shift += 1
        if self.shift != old_shift or len(self) * self.blocks > len(old):
            self.cells = aligned_zeros(math.ceil(1.4 * len(self)) * self.blocks, old.shape[1])
            slots, blocks = np.divmod(np.arange(min(len(old), len(self) * old_blocks)), old_blocks)
            self.absorb(slots, blocks << old_shift, old)


@dataclass
class _Cross:
    """Dense cells for every combination of a few small keys, which several slicings are later rolled up from."""

    sizes: dict[GroupKey, int]
    blocks: int
    tables: list[Table] = field(default_factory=list)
    cells: Floats = field(init=False)

    @property
    def copies(self) -> int:
        """Rows take turns among copies of a tiny cross: no addition waits for the last, and rounding is less."""
        return max(_FEW_CELLS // self.size_with({}, 1), 1)

    def size_with(self, sizes: dict[GroupKey, int], blocks: int) -> int:
        return math.prod((self.sizes | sizes).values()) * max(self.blocks, blocks)


class Tables:
    def __init__(self, groupings: Sequence[Grouping], blocks: Blocks | None, program: Program) -> None:
        self.blocks, self.width = blocks, program.width
        self.tables = [Table(grouping, blocks.count if blocks else 1, program) for grouping in groupings]
        self.vocabularies = {key: Vocabulary() for grouping in groupings for key in grouping.keys}
        self._crosses: list[_Cross] = []
        self._direct = self.tables
        self._planned: tuple[int, ...] | None = None
        self._unflushed = 0

    def locate(self, batch: Batch) -> tuple[list[Floats], Ints]:
        """The arrays of cells that the kernel is to add into, and each row's cell in each of them."""
        numbers = {key: each.numbers(key.encode(batch)[1]) for key, each in self.vocabularies.items()}
        self._plan(len(batch))
        blocks = self.blocks.of(batch) if self.blocks else None
        cells = np.zeros((len(self._crosses) + len(self._direct), len(batch)), np.int32)
        for into, cross in zip(cells, self._crosses, strict=False):
            stride = cross.blocks
            if cross.copies > 1:
                into += _in_turn(len(batch), cross.copies, cross.size_with({}, 1))
            if blocks is not None and stride > 1:
                into += blocks
            for key, size in reversed(cross.sizes.items()):
                add_by_code(key.encode(batch)[0], numbers[key] * np.int32(stride), out=into)
                stride *= size
        for into, table in zip(cells[len(self._crosses) :], self._direct, strict=True):
            slots = self.slots(batch, table)
            cell_numbers(slots, slots if blocks is None else blocks, table.blocks, table.shift, out=into)
        self._check_total()
        return [cross.cells for cross in self._crosses] + [table.cells for table in self._direct], cells

    def slots(self, batch: Batch, table: Table) -> Ints:
        """Each row's slice in one table."""

        def codes(key: GroupKey) -> Ints:
            own, labels = key.encode(batch)
            return batch.once(("codes", key), lambda: self.vocabularies[key].numbers(labels).take(own, mode="clip"))

        return batch.once(table, lambda: table.slots([codes(key) for key in table.grouping.keys], len(batch)))

    def flush(self) -> None:
        """Roll the crosses up into the tables."""
        for cross in self._crosses:
            used = np.flatnonzero(cross.cells[:, 0])
            _, *codes, blocks = np.unravel_index(used, (cross.copies, *cross.sizes.values(), cross.blocks))
            by_key, cells = dict(zip(cross.sizes, codes, strict=True)), cross.cells[used]
            for table in cross.tables:
                table.absorb(table.slots([by_key[key] for key in table.grouping.keys], len(used)), blocks, cells)
        self._crosses, self._direct, self._planned, self._unflushed = [], self.tables, None, 0

    def merge(self, other: "Tables") -> list[Ints]:
        """Add another worker's sums. Gives, per table, the slot here of each of its slots."""
        self.flush()
        other.flush()
        theirs = zip(self.vocabularies.items(), other.vocabularies.values(), strict=True)
        numbers = {key: mine.numbers(each.labels) for (key, mine), each in theirs}
        moves = []
        for mine, table in zip(self.tables, other.tables, strict=True):
            codes = [numbers[key][each] for key, each in zip(mine.grouping.keys, table.codes(), strict=True)]
            moves.append(mine.slots(codes, len(table)))
            slots, blocks, cells = table.filled()
            mine.absorb(moves[-1][slots], blocks, cells)
        return moves

    def _check_total(self) -> None:
        sliced = [table for table in self.tables if table.grouping.blocked]
        if sum(map(len, sliced)) > (limit := 2 * min(table.grouping.limit for table in sliced)):
            names = listing(f'"{key.column}"' for key in max(sliced, key=len).grouping.keys)
            raise InputRefused(
                f"Refused: `slices` and `discover` give more than {limit:,} slices in all, the limit for this many "
                f"models. The most come from {names}."
            )

    def _plan(self, rows: int) -> None:
        """Adding a row into one cross costs less than into each of its slicings, while the cross fits the cache."""
        now = tuple(map(len, self.vocabularies.values()))
        self._unflushed += rows
        if now == self._planned and self._unflushed < 1 << 22:  # regular flushes also keep rounding errors small
            return
        self.flush()
        self._planned, self._direct, room = now, [], min(CROSS_CELLS, rows // 8)

        def shape(table: Table) -> tuple[dict[GroupKey, int], int]:
            blocks = self.blocks.count if self.blocks and table.grouping.blocked else 1
            return {key: len(self.vocabularies[key]) for key in table.grouping.keys}, blocks

        for table in sorted(self.tables, key=lambda table: -_Cross({}, 1).size_with(*shape(table))):
            sizes, blocks = shape(table)
            fitting = [each for each in [*self._crosses, _Cross({}, 1)] if each.size_with(sizes, blocks) <= room]
            if not fitting:
                self._direct.append(table)
                continue
            cross = min(fitting, key=lambda c: (not c.tables, c.size_with(sizes, blocks) - c.size_with({}, 1)))
            self._crosses += [] if cross.tables else [cross]
            cross.sizes, cross.blocks = cross.sizes | sizes, max(cross.blocks, blocks)
            cross.tables.append(table)
        for cross in self._crosses:
            cross.cells = aligned_zeros(cross.copies * cross.size_with({}, 1), self.width)


@lru_cache(maxsize=8)
def _in_turn(rows: int, copies: int, size: int) -> Ints:
    return np.arange(rows, dtype=np.int32) % copies * size
