"""The names of slices, and long tables with one row per model and slice."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offby.analysis.sums import SliceSums

ALL, MISSING = "(all)", "(missing)"


@dataclass(frozen=True)
class SliceNames:
    """The three columns that name each slice of a view."""

    columns: Mapping[str, pa.Array]
    keys: Mapping[str, Sequence[str]]  # per slicing, the columns that it cuts

    @classmethod
    def of(cls, sums: SliceSums, titles: Sequence[str]) -> "SliceNames":
        by, shown, exact = [], [], []
        keys = {
            title: [key.column for key in table.grouping.keys] for title, table in zip(titles, sums.tables, strict=True)
        }
        for at, title in enumerate(titles):
            labels, size = list(sums.labels(at).values()), len(sums.orders[at])
            by.append(pa.repeat(title, size))
            shown.append(pc.binary_join_element_wise(*map(_shown, labels), ", ") if labels else pa.array([ALL]))
            flat = pa.concat_arrays([*labels, pa.array([], pa.string())])
            interleaved = flat.take(np.arange(len(flat)).reshape(len(labels), size).T.ravel())
            exact.append(pa.ListArray.from_arrays(np.arange(size + 1, dtype=np.int32) * len(labels), interleaved))
        return cls(
            {
                "slice_by": pa.concat_arrays(by),
                "slice_value": pa.concat_arrays(shown),
                "slice_values": pa.concat_arrays(exact),
            },
            keys,
        )

    def __len__(self) -> int:
        return len(self.columns["slice_by"])

    def at(self, place: int) -> dict[str, Any]:
        return {name: column[place].as_py() for name, column in self.columns.items()}

    def describe(self, place: int) -> str:
        named = self.at(place)
        columns, values = (
            self.keys[named["slice_by"]],
            (MISSING if each is None else each for each in named["slice_values"]),
        )
        return " and ".join(f"{column} = {value}" for column, value in zip(columns, values, strict=True))

    def table(
        self, models: Sequence[str], blocks: Sequence[Mapping[str, Any]], inner: tuple[str, Sequence[str]] | None = None
    ) -> pa.Table:
        """One row per model, slice and inner name. `blocks` run by model, then by inner name."""
        if not blocks:
            return pa.table({})
        shape = len(models), len(self), len(blocks) // len(models)
        model, place, kind = (each.ravel() for each in np.indices(shape, np.int32))
        columns = {"model": _repeated(pa.array(models, pa.string()), model)}
        columns |= {name: _repeated(column, place) for name, column in self.columns.items()}
        columns |= {inner[0]: _repeated(pa.array(inner[1], pa.string()), kind)} if inner else {}
        for name, first in blocks[0].items():
            if isinstance(first, str):
                columns[name] = _repeated(pa.array([block[name] for block in blocks]), model * shape[2] + kind)
                continue
            woven = np.empty(shape, first.dtype)
            for at, block in enumerate(blocks):
                woven[at // shape[2], :, at % shape[2]] = block[name]
            columns[name] = to_arrow(woven.ravel())
        return pa.table(columns)


def _repeated(values: pa.Array, rows: Any) -> pa.Array:
    """Text stays dictionary-encoded until it is stored, which halves the time for very many slices."""
    return (values.dictionary_encode() if values.type == pa.string() else values).take(rows)


def to_arrow(values: Any) -> pa.Array:
    """Whatever is not finite becomes null."""
    if values.dtype.kind == "f":
        return pa.array(np.add(values, 0.0, out=values), mask=~np.isfinite(values))  # and -0.0 becomes 0.0
    return pa.array(values, pa.string() if values.dtype == object else None)


def _shown(labels: pa.Array) -> pa.Array:
    """A value that is spelt like one of offby's own labels is quoted."""
    if (taken := pc.is_in(labels, pa.array([ALL, MISSING]))).true_count:
        labels = pc.if_else(taken, pc.binary_join_element_wise('"', labels, '"', ""), labels)
    return labels.fill_null(MISSING)
