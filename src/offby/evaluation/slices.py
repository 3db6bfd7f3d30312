"""The names of slices, and long tables with one row per model and slice."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offby import tables
from offby.aggregates.arrow import labels_as_lists
from offby.aggregates.keys import GroupKey, Periods, Slicing, Values
from offby.stats.view import SliceView
from offby.tables import Row
from offby.words import MISSING, condition

ALL = "(all)"

Columns = Mapping[str, Any]  # each a NumPy array with an entry per slice, or one text for all


@dataclass(frozen=True)
class SliceNames:
    """The three columns that name each slice of a view."""

    titles: Sequence[str]  # per slicing
    columns: Mapping[str, pa.Array]
    cut_columns: Mapping[str, Sequence[str]]  # by title

    @classmethod
    def of(cls, sums: SliceView) -> "SliceNames":
        cut = [[key.column for key in slicing] for slicing in sums.slicings]
        return cls.of_labels(_titles(sums.slicings), cut, [part.labels for part in sums.parts])

    @classmethod
    def of_labels(
        cls, titles: Sequence[str], cut: Sequence[Sequence[str]], labels: Sequence[Sequence[pa.Array]]
    ) -> "SliceNames":
        """Per slicing: its title, the columns that it cuts, and its slices' labels under each."""
        by, shown, exact = [], [], []
        for title, per_key in zip(titles, labels, strict=True):
            exact.append(labels_as_lists(per_key))
            by.append(pa.repeat(title, len(exact[-1])))
            shown.append(pc.binary_join_element_wise(*map(_shown, per_key), ", ") if per_key else pa.array([ALL]))
        columns = {"slice_by": by, "slice_value": shown, "slice_values": exact}
        joined = {name: pa.concat_arrays(parts) for name, parts in columns.items()}
        return cls(titles, joined, dict(zip(titles, cut, strict=True)))

    def __len__(self) -> int:
        return len(self.columns["slice_by"])

    def row(self, position: int) -> Row:
        return {name: column[position].as_py() for name, column in self.columns.items()}

    def describe(self, position: int) -> str:
        """Such as `carrier = EV and origin = EWR`."""
        named = self.row(position)
        return " and ".join(map(condition, self.cut_columns[named["slice_by"]], named["slice_values"]))

    def table(self, by_model: Mapping[str, Columns]) -> pa.Table:
        """One row per model and slice."""
        return self._woven(list(by_model), list(by_model.values()), {})

    def table_by(self, column: str, by_model: Mapping[str, Mapping[str, Columns]]) -> pa.Table:
        """One row per model, slice and value of `column`, such as the metric. Every model has the same values."""
        inner = list(next(iter(by_model.values()), ()))
        return self._woven(list(by_model), [of[name] for of in by_model.values() for name in inner], {column: inner})

    def _woven(self, models: list[str], parts: list[Columns], inner: Mapping[str, list[str]]) -> pa.Table:
        if not parts:
            return pa.table({})
        per_model = len(parts) // len(models)
        shape = len(models), len(self), per_model
        model, position, kind = (indexes.ravel() for indexes in np.indices(shape, np.int32))
        columns = {"model": _repeated(pa.array(models, pa.string()), model)}
        columns |= {name: _repeated(column, position) for name, column in self.columns.items()}
        columns |= {name: _repeated(pa.array(values, pa.string()), kind) for name, values in inner.items()}
        for name, first in parts[0].items():
            if isinstance(first, str):
                columns[name] = _repeated(pa.array([part[name] for part in parts]), model * per_model + kind)
                continue
            woven = np.empty(shape, first.dtype)
            for number, part in enumerate(parts):
                woven[number // per_model, :, number % per_model] = part[name]
            columns[name] = tables.column(woven.ravel())
        return pa.table(columns)


def _titles(slicings: Sequence[Slicing]) -> list[str]:
    """A slicing goes by its columns. Where two would share a name, the later one also says how it cuts them."""
    titles, seen = [], Counter[str]()
    for slicing in slicings:
        title = ", ".join(key.column for key in slicing) or ALL
        if seen[title]:
            title = f"{title} ({', '.join(map(_how_it_cuts, slicing))})"
        seen[title] += 1
        titles.append(title if seen[title] == 1 else f"{title} {seen[title]}")
    return titles


def _how_it_cuts(key: GroupKey) -> str:
    if isinstance(key, Periods):
        return key.by
    return "values" if isinstance(key, Values) else "bins"


def _repeated(values: pa.Array, rows: Any) -> pa.Array:
    """Text stays dictionary-encoded until it is stored, which halves the time for very many slices."""
    return (values.dictionary_encode() if values.type == pa.string() else values).take(rows)


def _shown(labels: pa.Array) -> pa.Array:
    """A value that is spelt like one of offby's own labels is quoted."""
    if (taken := pc.is_in(labels, pa.array([ALL, MISSING]))).true_count:
        labels = pc.if_else(taken, pc.binary_join_element_wise('"', labels, '"', ""), labels)
    return labels.fill_null(MISSING)
