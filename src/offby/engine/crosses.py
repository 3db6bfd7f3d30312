"""Dense cells for every combination of a few small keys, from which several slicings are later rolled up.

Adding a row into one cross costs less than into each of its slicings, as long as the cross fits the cache.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from offby.aggregates.keys import GroupKey
from offby.compiled.kernel import aligned_zeros
from offby.compiled.scans import add_by_code
from offby.engine.cells import CellTable, FilledCells
from offby.metrics.expression import Ints
from offby.reading.values import Encoded

_MOST_CELLS = 4096
_ROWS_PER_CELL = 8  # in a batch, at least: else rolling up costs more than it saves
_FEW_CELLS = 64


@dataclass(frozen=True)
class _Shape:
    labels: Mapping[GroupKey, int]  # how many each key has
    blocks: int = 1

    @property
    def cells(self) -> int:
        return math.prod(self.labels.values()) * self.blocks

    def __or__(self, other: "_Shape") -> "_Shape":
        return _Shape({**self.labels, **other.labels}, max(self.blocks, other.blocks))


class Cross:
    def __init__(self, shape: _Shape, tables: Sequence[CellTable]) -> None:
        """The tables have the same blocks."""
        self._shape, self._tables, self.blocks = shape, tables, tables[0].blocks
        # Rows take turns among copies of a tiny cross: no addition waits for the last, and rounding is less.
        self._copies = max(_FEW_CELLS // shape.cells, 1)
        self.cells = aligned_zeros(self._copies * shape.cells, tables[0].layout.width)

    def locate(self, numbers: Mapping[GroupKey, Encoded], blocks: Ints | None, out: Ints) -> None:
        """Add each row's cell to `out`. `numbers` has, per key, the rows' codes and each code's number."""
        stride = self._shape.blocks
        if self._copies > 1:
            out += _in_turn(len(out), self._copies, self._shape.cells)
        if blocks is not None and stride > 1:
            out += blocks
        for key, size in reversed(list(self._shape.labels.items())):
            add_by_code(numbers[key].codes, numbers[key].values * np.int32(stride), out=out)
            stride *= size

    def roll_up(self) -> None:
        """Add the cells into the tables."""
        used = np.flatnonzero(self.cells[:, 0])
        _, *codes, blocks = np.unravel_index(used, (self._copies, *self._shape.labels.values(), self._shape.blocks))
        by_key, cells = dict(zip(self._shape.labels, codes, strict=True)), self.cells[used]
        for table in self._tables:
            slots = table.slices.slots([by_key[key] for key in table.slices.slicing], len(used))
            table.absorb(FilledCells(slots, blocks, cells))


@dataclass(frozen=True)
class Arrangement:
    crosses: Sequence[Cross]
    direct: Sequence[CellTable]  # too large for a cross


def arrange(tables: Sequence[CellTable], label_counts: Mapping[GroupKey, int], batch_rows: int) -> Arrangement:
    """From the largest on, each table joins the cross that it enlarges least, or else starts one."""
    room = min(_MOST_CELLS, batch_rows // _ROWS_PER_CELL)
    own = {
        table: _Shape({key: label_counts[key] for key in table.slices.slicing}, table.block_count) for table in tables
    }
    shapes, members, direct = list[_Shape](), list[list[CellTable]](), list[CellTable]()
    for table in sorted(tables, key=lambda table: -own[table].cells):
        alike = (number for number, others in enumerate(members) if others[0].blocks is table.blocks)
        grown = {number: shapes[number] | own[table] for number in alike}
        if fitting := [number for number, shape in grown.items() if shape.cells <= room]:
            chosen = min(fitting, key=lambda number: grown[number].cells - shapes[number].cells)
            shapes[chosen] = grown[chosen]
            members[chosen].append(table)
        elif own[table].cells <= room:
            shapes.append(own[table])
            members.append([table])
        else:
            direct.append(table)
    return Arrangement(list(map(Cross, shapes, members)), direct)


@lru_cache(maxsize=8)
def _in_turn(rows: int, copies: int, size: int) -> Ints:
    return np.arange(rows, dtype=np.int32) % copies * size
