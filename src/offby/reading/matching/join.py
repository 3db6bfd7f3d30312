"""One partition's rows, from every side, as wide rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offby.compiled.index import Index
from offby.metrics.expression import Ints, Truths
from offby.reading.batch import Batch, Layout, Origin, join_keys
from offby.reading.hashing import hash_rows
from offby.reading.matching.agreement import reconcile
from offby.reading.matching.feeds import IN_WINDOW, SIDE, Feed, Normaliser, comparable, own, shared
from offby.reading.matching.overlap import FEW, Overlap
from offby.reading.problems import Problems, Violation, lowest_ids, repeated_id
from offby.reading.shuffle import Rows
from offby.reading.values import is_text, to_text, truths

_OVERSIZED_PIECES = 4  # of a partition that one id has filled: enough to show that it repeats


@dataclass
class Joined:
    """The account of some partitions."""

    problems: Problems = field(default_factory=Problems)
    has_repeats: bool = False
    predicted: int = 0
    unpredicted: int = 0
    unpredicted_in_window: int = 0
    overlaps: dict[int, Overlap] = field(default_factory=dict)  # by side

    def merge(self, other: "Joined") -> None:
        self.problems.merge(other.problems)
        self.has_repeats |= other.has_repeats
        self.predicted += other.predicted
        self.unpredicted += other.unpredicted
        self.unpredicted_in_window += other.unpredicted_in_window
        for side, overlap in other.overlaps.items():
            self.overlaps[side] = self.overlaps[side] + overlap if side in self.overlaps else overlap


@dataclass(frozen=True)
class _Side:
    name: str  # as a message calls it
    data: pa.RecordBatch | None
    rows: Ints  # per id, its row in `data` or -1

    def picker(self, ids: int) -> "_Picker":
        rows = self.rows[:ids]
        if rows[0] >= 0 and rows[-1] - rows[0] == ids - 1 and (np.diff(rows) == 1).all():
            return _Picker(self.data, int(rows[0]), None, ids)
        return _Picker(self.data, 0, pa.array(rows, mask=rows < 0 if rows.min() < 0 else None), ids)


@dataclass(frozen=True)
class _Picker:
    """A side's values in the order of the ids, without a copy where they already lie so."""

    data: pa.RecordBatch | None
    start: int
    rows: pa.Array | None
    count: int

    def __call__(self, column: str) -> pa.Array | None:
        if self.data is None or column not in self.data.schema.names:
            return None
        return (
            self.data[column].slice(self.start, self.count) if self.rows is None else self.data[column].take(self.rows)
        )


class JoinResult(NamedTuple):
    wide: pa.RecordBatch | None
    account: Joined


class Joiner:
    def __init__(self, normaliser: Normaliser, label: str) -> None:
        self._normaliser, self._label = normaliser, label
        self._ids, self._models = normaliser.ids, list(normaliser.sides)

    @property
    def _feeds(self) -> Sequence[Feed]:
        return self._normaliser.feeds

    def join(self, partition: Rows) -> JoinResult:
        """The wide rows, unless there are none or they are refused, and the account of them."""
        if partition.oversized and (refused := self._one_id(partition)):
            return JoinResult(None, refused)
        data = {number: partition.read(number) for number in partition.streams}
        numbers, joined = self._id_numbers(data), Joined()
        sides = self._sides(data, numbers, joined)
        if joined.has_repeats:
            return JoinResult(None, joined)
        # Ids are numbered as they first appear, and the outcomes come last.
        predictions = (id_numbers for feed, id_numbers in numbers.items() if not self._feeds[feed].is_outcomes)
        joined.predicted = max((int(id_numbers.max()) + 1 for id_numbers in predictions), default=0)
        self._account(sides, joined)
        wide = self._wide(sides, joined) if joined.predicted else None
        return JoinResult(None if joined.problems else wide, joined)

    def _one_id(self, partition: Rows) -> Joined | None:
        """The refusal of an id that has more rows than fit in memory."""
        heads = {feed: list(islice(partition.batches(feed), _OVERSIZED_PIECES)) for feed in partition.streams}
        data, joined = {feed: pa.concat_batches(pieces) for feed, pieces in heads.items()}, Joined()
        self._sides(data, self._id_numbers(data), joined)
        for tally in joined.problems.found.values():
            tally.files[max(tally.files, key=tally.files.__getitem__)] += partition.rows - sum(map(len, data.values()))
        return joined if joined.has_repeats else None

    def _id_numbers(self, data: dict[int, pa.RecordBatch]) -> dict[int, Ints]:
        """Per feed and row, a number that it shares with exactly the rows that have its id."""
        numbers: Ints | None = None
        for name in self._ids:
            codes = _numbered(pa.concat_arrays([comparable(feed_rows[shared(name)]) for feed_rows in data.values()]))
            numbers = codes if numbers is None else _slots(numbers.astype(np.int64) << 32 | codes)
        assert numbers is not None
        return dict(zip(data, np.split(numbers, np.cumsum(list(map(len, data.values())))[:-1]), strict=True))

    def _sides(self, data: dict[int, pa.RecordBatch], numbers: dict[int, Ints], joined: Joined) -> list[_Side]:
        """One per model, and then any outcomes. Rows that repeat a side's id are entered in `joined`."""
        ids, sides = max(int(id_numbers.max()) for id_numbers in numbers.values()) + 1, []
        for number, feed in enumerate(self._feeds):
            names = self._models if feed.model_column else [feed.source.label]
            rows, batch = np.full((len(names), ids), -1, np.int32), data.get(number)
            if batch is not None:
                cells = numbers[number].astype(np.int64)
                if feed.model_column:
                    cells += batch[SIDE].to_numpy() * np.int64(ids)
                rows.reshape(-1)[cells] = np.arange(len(batch), dtype=np.int32)
                if np.count_nonzero(rows >= 0) < len(batch):
                    repeated = np.bincount(cells)[cells] > 1
                    joined.problems.note(
                        repeated_id(self._ids), self._named(batch, feed.source.label), repeated, self._ids
                    )
                    joined.has_repeats = True
            sides += [_Side(name, batch, side_rows) for name, side_rows in zip(names, rows, strict=True)]
        return sides

    def _account(self, sides: list[_Side], joined: Joined) -> None:
        first, models = sides[0], len(self._models)
        for side_number, side in enumerate(sides[1:models], 1):
            joined.overlaps[side_number] = self._overlap([first], first.name, first.rows >= 0, side, side.rows >= 0)
        for outcomes in sides[models:]:
            predicted, counted = np.arange(len(outcomes.rows)) < joined.predicted, outcomes.rows >= 0
            joined.unpredicted = len(outcomes.rows) - joined.predicted
            if outcomes.data is not None and IN_WINDOW in outcomes.data.schema.names:
                counted &= predicted | truths(outcomes.data[IN_WINDOW])[outcomes.rows]
            joined.unpredicted_in_window = int(np.count_nonzero(counted[joined.predicted :]))
            name = self._feeds[0].source.label if len(self._feeds) == 2 else "the predictions"
            joined.overlaps[models] = self._overlap(sides[:models], name, predicted, outcomes, counted)

    def _overlap(self, left: list[_Side], name: str, in_left: Truths, right: _Side, in_right: Truths) -> Overlap:
        lefts, rights, both = (int(np.count_nonzero(mask)) for mask in (in_left, in_right, in_left & in_right))
        if both and both >= FEW * min(lefts, rights):
            return Overlap(name, right.name, lefts, rights, both)
        examples = self._lowest_id(left, in_left & ~in_right), self._lowest_id([right], ~in_left)
        return Overlap(name, right.name, lefts, rights, both, *examples)

    def _lowest_id(self, sides: list[_Side], among: Truths) -> str | None:
        for side in sides:
            if side.data is not None and len(rows := side.rows[among & (side.rows >= 0)]):
                row = self._named(side.data, "").take(lowest_ids(self._named(side.data, ""), rows, self._ids, 1))
                return join_keys(map(row.column, self._ids))[0].as_py()[:60]
        return None

    def _wide(self, sides: list[_Side], joined: Joined) -> pa.RecordBatch:
        normaliser, pickers = self._normaliser, [side.picker(joined.predicted) for side in sides]
        # By name, so that the order of the models in the settings never decides which of two roundings is scored.
        preferred = [
            *sorted(range(len(self._models)), key=self._models.__getitem__),
            *range(len(self._models), len(sides)),
        ]
        columns: dict[str, pa.Array] = {}
        for name, kind in normaliser.types.items():
            values = (
                (sides[position].name, found)
                for position in preferred
                if (found := pickers[position](shared(name))) is not None
            )
            if name in self._ids:
                columns[name] = _first_present(column for _, column in values)
            else:
                stored = pa.int32() if name in normaliser.vocabularies else kind
                agreed = self._agreed(name, values, columns, joined.problems)
                columns[name] = pa.nulls(joined.predicted, stored) if agreed is None else agreed.cast(stored)
                if name in normaliser.labels and name not in normaliser.vocabularies:
                    columns[name] = columns[name].dictionary_encode()
        for picker, wide_names in zip(pickers, normaliser.sides.values(), strict=False):
            for name, wide_name in wide_names.items():
                picked = picker(own(name))
                columns[wide_name] = pa.nulls(joined.predicted, pa.float64()) if picked is None else picked
        return pa.record_batch({name: _with_nan(column) for name, column in columns.items()})

    def _agreed(
        self, name: str, values: Iterator[tuple[str, pa.Array]], ids: dict[str, pa.Array], problems: Problems
    ) -> pa.Array | None:
        """Each id's value, from whichever side has one. Sides that differ are entered in `problems`."""
        agreed, earlier = None, list[tuple[str, pa.Array]]()
        for side, column in values:
            if agreed is not None:
                reconciled = reconcile(agreed, column)
                if reconciled.differs is not None:
                    self._note_difference(name, [*earlier, (side, column)], reconciled.differs, ids, problems)
            agreed = column if agreed is None else reconciled.values
            earlier.append((side, column))
        return agreed

    def _note_difference(
        self,
        name: str,
        values: Sequence[tuple[str, pa.Array]],
        differs: Truths,
        ids: dict[str, pa.Array],
        problems: Problems,
    ) -> None:
        vocabulary = self._normaliser.vocabularies.get(name)

        def both_values(row: int) -> str:
            cells = [(side, column.slice(row, 1)) for side, column in values]
            shown = [(side, to_text(vocabulary.labels.take(c) if vocabulary else c)[0].as_py()) for side, c in cells]
            present = [f'"{text[:40]}" in {side}' for side, text in shown if text is not None]
            return f"{present[0]} but {present[-1]}"

        advice = "Rows with one id describe one event, so they must agree. Check the id and the files' versions."
        violation = Violation("id_agrees", name, f'another "{name}" than an earlier row with the same id', advice)
        rows = pa.record_batch({shared(id_column): ids[id_column] for id_column in self._ids})
        problems.note(violation, self._named(rows, self._label), differs, self._ids, both_values)

    def _named(self, rows: pa.RecordBatch, label: str) -> Batch:
        """The ids under their own names, for messages."""
        ids = pa.record_batch({name: rows[shared(name)] for name in self._ids})
        return Batch(ids, Layout(self._normaliser.types), (Origin(label, None, len(rows)),))


def _numbered(ids: pa.Array) -> Ints:
    """Equal values get equal numbers, from 0 in the order in which they first appear."""
    if pa.types.is_timestamp(ids.type) or ids.type in (pa.int64(), pa.uint64()):
        return _slots(ids.view(pa.int64()).to_numpy())
    if is_text(ids.type):  # by hash, which is three times as quick, unless two different ids have the same
        numbers = _slots(hash_rows([ids]).view(np.int64))
        example = np.empty(numbers.max() + 1, np.int32)
        example[numbers] = np.arange(len(numbers), dtype=np.int32)
        if ids.take(example.take(numbers)).equals(ids):
            return numbers
    return (pc.add(ids, 0.0) if pa.types.is_floating(ids.type) else ids).dictionary_encode().indices.to_numpy()


def _slots(keys: Ints) -> Ints:
    return Index(1 << (len(keys) // 2).bit_length()).slots(keys)


def _first_present(columns: Iterator[pa.Array]) -> pa.Array:
    found = next(columns)
    while found.null_count:
        found = pc.coalesce(found, next(columns))
    return found


def _with_nan(column: pa.Array) -> pa.Array:
    """NaN for null, so that no pass has to copy the numbers."""
    return column.fill_null(np.nan) if column.null_count and pa.types.is_floating(column.type) else column
