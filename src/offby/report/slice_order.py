"""A run's slices with what is wrong in each, in an order that a cut may end anywhere without hiding the worst."""

from dataclasses import dataclass
from enum import IntFlag
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offby.aggregates.labels import BETWEEN_LABELS, NO_LABEL
from offby.metrics.definition import Best
from offby.metrics.expression import Floats, Ints
from offby.report.digest import Digest
from offby.report.grids import Row
from offby.words import MISSING, condition, label_in_words, listing


class Flag(IntFlag):
    """What is wrong with one model in one slice, from the least grave."""

    FAILS = 1
    GOT_WORSE = 2
    FINDING = 4
    FAILS_A_GATE = 8

    def in_words(self) -> str:
        words = {Flag.FAILS_A_GATE: "fails a gate", Flag.GOT_WORSE: "got worse"}
        words |= {} if Flag.FAILS_A_GATE in self else {Flag.FAILS | Flag.FINDING: "fails"}
        return listing(text for flag, text in words.items() if self & flag)


@dataclass(frozen=True)
class Slicing:
    title: str
    ranked: Ints  # its slices' positions: the flagged ones, and then the worst and the largest in turn
    flagged: int

    def shown(self, most: int) -> Ints:
        """The first so many. Those without a flag return to their natural order."""
        return np.concatenate([self.ranked[: min(most, self.flagged)], np.sort(self.ranked[self.flagged : most])])

    def left_out(self, most: int) -> str:
        if (hidden := len(self.ranked) - most) <= 0:
            return ""
        failing = f"{self.flagged - most:,}" if self.flagged > most else "none"
        return f"{hidden:,} of {len(self.ranked):,} slices by {self.title} ({failing} of them failing)"


class SliceOrder:
    """A position counts the slices of all slicings, from 0 for all rows. Models go by `Digest.chosen_first`.

    It relies on the order of the stored tables: by model, then slice, then metric.
    """

    def __init__(self, digest: Digest) -> None:
        self._digest, self._metrics, self._bias = digest, digest.run.tables["metrics"], digest.run.tables["bias"]
        self._count = len(self._bias) // len(digest.models)
        self._stored = self._metrics["metric"][: len(self._metrics) // len(self._bias)].to_pylist()
        self._models = np.array([digest.record["models"].index(model) for model in digest.chosen_first])
        self.names = self._bias.slice(0, self._count).select(["slice_by", "slice_value", "slice_values", "n", "note"])

    @cached_property
    def metrics(self) -> list[str]:
        """Those that some slice has a value of, and bias. The deciding one comes first."""
        has_value = self._metrics["value"].is_valid().to_numpy().reshape(-1, self._count, len(self._stored))
        known = [name for name, valid in zip(self._stored, has_value[:, 1:].any(axis=(0, 1)), strict=True) if valid]
        known += ["bias"] * ("bias" not in known and self._bias["bias"].null_count < len(self._bias))
        return sorted(known, key=lambda name: name != self._digest.metric) or [self._digest.metric]

    def values(self, metric: str, positions: Ints, column: str = "value") -> Floats:
        """By model and position; NaN where undefined. `column` may also be an end of the interval."""
        rows = self._models[:, np.newaxis] * self._count + positions
        if metric in self._stored:
            found = self._metrics[column].take(rows.ravel() * len(self._stored) + self._stored.index(metric))
        else:
            found = self._bias["bias" if column == "value" else column].take(rows.ravel())
        return found.to_numpy().reshape(rows.shape)

    def badness(self, metric: str, positions: Ints) -> Floats:
        about = self._digest.about(metric)
        return Best(about["best"]).badness(self.values(metric, positions), about["nominal"])

    def volumes(self, positions: Ints) -> dict[str, Floats]:
        """By title: the rows and, where they were stored, the totals of the weight and the actual."""
        columns = {"Rows": "n"}
        if weight := self._digest.config["columns"]["weight"]:
            columns[f"Total {weight}"] = "total_weight"
        columns["Total actual" + ", weighted" * bool(weight)] = "total_actual"
        by_model = np.arange(len(self._models)) * self._count
        return {
            title: self._bias[column].take(start + positions).to_numpy()
            for title, column in columns.items()
            for start in by_model[self._bias[column].take(by_model).is_valid().to_numpy()][:1]
        }

    def labels(self, positions: Ints) -> list[str]:
        return list(
            map(labels_in_words, self.names.select(["slice_value", "slice_values"]).take(positions).to_pylist())
        )

    @cached_property
    def flags(self) -> Ints:
        """By model and position."""
        digest = self._digest
        gates = digest.table("gates", passed=False)
        sources = {
            Flag.FAILS: digest.table("slice_losses", status="failing"),
            Flag.GOT_WORSE: digest.table("changes", direction="worse", metric=digest.followed or ""),
            Flag.FINDING: digest.table("findings"),
            Flag.FAILS_A_GATE: gates.filter(gates["level"].is_null()),
        }
        flags = np.zeros((len(self._models), self._count), np.int64)
        for flag, table in sources.items():
            if len(table):
                models = pc.index_in(table["model"].cast(pa.string()), pa.array(digest.chosen_first)).to_numpy()
                positions = pc.index_in(slice_keys(table), self.keys).fill_null(0).to_numpy()
                flags[models, positions] |= flag
        flags[:, 0] = 0
        return flags

    @cached_property
    def keys(self) -> pa.Array:
        return slice_keys(self.names)

    @cached_property
    def slicings(self) -> list[Slicing]:
        titles = pc.run_end_encode(self.names["slice_by"].cast(pa.string()).combine_chunks())
        ends = titles.run_ends.to_pylist()
        return list(map(self._slicing, titles.values.to_pylist()[1:], ends, ends[1:]))

    def _slicing(self, title: str, start: int, stop: int) -> Slicing:
        positions, flags = np.arange(start, stop), self.flags[:, start:stop]
        sizes = self.names["n"][start:stop].to_numpy()
        worst, largest = (_places(-values) for values in (self.badness(self.metrics[0], positions)[0], sizes))
        gravest = np.bitwise_or.reduce(flags)
        gravity = np.where(gravest == Flag.FAILS, 1 + (flags[0] > 0), 2 * gravest)  # the chosen model's count for more
        ranked = np.lexsort((worst, np.where(gravest > 0, worst, np.minimum(worst, largest)), -gravity))
        return Slicing(title, positions[ranked], int(np.count_nonzero(gravest)))

    def room(self, slices: int, fewest: int) -> int:
        """The most that any slicing may show, for all to show about so many together."""
        sizes = sorted(len(slicing.ranked) for slicing in self.slicings)
        for number, size in enumerate(sizes):
            if (share := slices // (len(sizes) - number)) < size:
                return max(share, fewest)
            slices -= size
        return max(sizes, default=0)


def _places(values: Floats) -> Ints:
    """From 0 for the least. NaN comes last."""
    return np.argsort(np.argsort(values, kind="stable"))


def slice_keys(table: pa.Table) -> pa.Array:
    """One text for each row's slice, equal only for the same slice."""
    labels = table["slice_values"].combine_chunks()
    joined = pc.binary_join(pa.ListArray.from_arrays(labels.offsets, labels.values.fill_null(NO_LABEL)), BETWEEN_LABELS)
    return pc.binary_join_element_wise(table["slice_by"].cast(pa.string()).combine_chunks(), joined, BETWEEN_LABELS)


def labels_in_words(row: Row) -> str:
    """A slice's `slice_value`, with any bins in words."""
    labels = row["slice_values"]
    words = [label and label_in_words(label) for label in labels]
    return row["slice_value"] if words == labels else ", ".join(MISSING if text is None else text for text in words)


def slice_in_words(row: Row) -> str:
    columns = row["slice_by"].split(", ")
    if len(columns) == len(row["slice_values"]):
        return " and ".join(map(condition, columns, row["slice_values"]))
    return f"{row['slice_by']} = {labels_in_words(row)}"
