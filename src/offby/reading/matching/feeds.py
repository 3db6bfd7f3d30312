"""The inputs of a match, and their rows in one form, where ids are equal however they were saved."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offby.compiled.hashes import Hashes
from offby.metrics.expression import Truths
from offby.reading.batch import Batch
from offby.reading.hashing import hash_rows
from offby.reading.problems import Problems, Violation, no_key, not_a_number, not_a_time
from offby.reading.source import Needs, Source, Task
from offby.reading.times import INSTANT
from offby.reading.values import OFFSET_TIME, Vocabulary, common_type, encode, is_text, is_time, to_text, truths

Sides = Mapping[str, Mapping[str, str]]  # per model, {its column in the file: its column in the wide row}

# The names of a normalised batch. The id columns come first.
SIDE, IN_WINDOW = "side", "in window"

_CODING = threading.Lock()


def shared(name: str) -> str:
    """A column that describes the event, so that every side that has it must agree."""
    return f"shared {name}"


def own(name: str) -> str:
    """A column of predictions."""
    return f"own {name}"


@dataclass(frozen=True)
class Feed:
    """One input: of one side, of the sides that its `model_column` names, or else of the outcomes."""

    source: Source
    side: int | None = None
    model_column: str | None = None
    in_window: frozenset[str] | None = None  # of outcomes beside filtered predictions: the files known to lie within

    @property
    def is_outcomes(self) -> bool:
        return self.side is None and not self.model_column


@dataclass
class Notes:
    """On the rows of one task."""

    problems: Problems = field(default_factory=Problems)
    respelled_an_id: bool = False


def comparable(column: pa.Array) -> pa.Array:
    return column.field("instant") if column.type == OFFSET_TIME else column


def id_hashes(id_count: int, rows: pa.RecordBatch) -> Hashes:
    return hash_rows([comparable(column) for column in rows.columns[:id_count]])


class Normaliser:
    def __init__(self, feeds: Sequence[Feed], sides: Sides, needs: Needs, ids_as_numbers: bool, may_code: bool) -> None:
        """With `ids_as_numbers`, the text `1.50` is the id `1.5`. Only threads that share it `may_code` labels."""
        self.feeds, self.sides, self.ids = feeds, sides, needs.ids
        self.own = list(next(iter(sides.values())))
        of_models = {wide for names in sides.values() for wide in names.values()}
        shared_names = dict.fromkeys([*needs.ids, *(name for name in needs.all if name not in of_models)])
        self._numbers = set(needs.numbers) - {*needs.groups, *needs.ids}
        self.types = {name: self._type(name) for name in shared_names}
        # Small integers are much quicker to move and compare than the text that they stand for.
        self.labels = [
            name
            for name, kind in self.types.items()
            if name in needs.groups and name not in needs.ids and is_text(kind)
        ]
        self.vocabularies = {name: Vocabulary() for name in self.labels if may_code}
        self._ids_as_numbers = ids_as_numbers
        self._off_utc = {name: self._off_utc_source(name) for name in needs.ids if is_time(self.types[name])}

    def __getstate__(self) -> dict[str, Any]:
        """Without the lists of all files, which every worker would otherwise get with each task."""
        return vars(self) | {"feeds": [replace(feed, source=replace(feed.source, fragments=())) for feed in self.feeds]}

    def row_bytes(self, feed: Feed) -> int:
        """An estimate."""
        kinds = {name: kind for name, kind in self.types.items() if name in feed.source.layout.types}
        sizes = (4 if name in self.vocabularies else 24 if is_text(kind) else 8 for name, kind in kinds.items())
        return sum(sizes) + (0 if feed.is_outcomes else 8 * len(self.own))

    def prepare(self, number: int, task: Task) -> tuple[Iterator[pa.RecordBatch], Notes]:
        """One task of the feed with this number. After a problem, its rows are read only to name the others."""
        feed, notes = self.feeds[number], Notes()
        batches = (self._rows(feed, batch, notes) for batch in task.batches(feed.source.needs.all))
        return (rows for rows in batches if not notes.problems), notes

    def _rows(self, feed: Feed, batch: Batch, notes: Notes) -> pa.RecordBatch:
        problems = notes.problems
        batch = Batch(batch.data, replace(batch.layout, types={**batch.layout.types, **self.types}), batch.origins)
        present = (name for name in self.types if name in feed.source.layout.types)
        columns = {shared(name): self._shared(batch, name, notes) for name in present}
        keys = {name: columns[shared(name)] for name in self.ids}
        if feed.model_column:
            codes, models = encode(batch.column(feed.model_column))
            sides = pc.index_in(to_text(models), pa.array(list(self.sides), pa.string())).cast(pa.int8())
            columns[SIDE] = keys[feed.model_column] = sides.take(codes)
        for name, values in keys.items():
            if values.null_count:
                unreadable = batch.times(name).unreadable if name in batch.layout.time_formats else None
                absent = truths(values.is_null())
                problems.note(no_key(name), batch, absent if unreadable is None else absent & ~unreadable)
        if feed.in_window is not None:
            inside = [origin.file in feed.in_window for origin in batch.origins]
            columns[IN_WINDOW] = pa.array(np.repeat(inside, [origin.rows for origin in batch.origins]))
        if not feed.is_outcomes:
            columns |= {own(name): self._number(batch, name, problems) for name in self.own}
        return pa.record_batch(columns)

    def _holders(self, name: str) -> list[Source]:
        """In the order in which their values are preferred, which is not that of the settings' models."""
        models = list(self.sides)
        feeds = sorted(self.feeds, key=lambda feed: (feed.is_outcomes, models[feed.side or 0]))
        return [feed.source for feed in feeds if name in feed.source.layout.types]

    def _type(self, name: str) -> pa.DataType:
        kinds = [source.layout.types[name] for source in self._holders(name) if source.rows]
        kinds = kinds or [self._holders(name)[0].layout.types[name]]
        if name in self._numbers:
            return pa.float32() if set(kinds) == {pa.float32()} else pa.float64()
        if not all(map(is_time, kinds)) or len(set(kinds)) == 1:
            return common_type(kinds)
        if not all(map(_has_zone, kinds)):
            return common_type([*(kind for kind in kinds if not _has_zone(kind)), pa.timestamp("us")])
        return kinds[0] if kinds[0] == OFFSET_TIME else pa.timestamp("us", kinds[0].tz)  # it cuts the days

    def _off_utc_source(self, name: str) -> str | None:
        """One whose times have a zone in which the wall clock may not show UTC."""
        zoned = (holder for holder in self._holders(name) if _has_zone(holder.layout.types[name]))
        return next((source.label for source in zoned if not _is_utc(source.layout.types[name])), None)

    def _shared(self, batch: Batch, name: str, notes: Notes) -> pa.Array:
        kind, problems = self.types[name], notes.problems
        if name in self._numbers:
            values = self._number(batch, name, problems)
            return values.cast(pa.float32()) if batch.column(name).type == pa.float32() else values
        if name in self.vocabularies:
            codes, values = encode(batch.column(name))
            labels = to_text(values)
            with _CODING:
                numbers = self.vocabularies[name].numbers(labels)
            return pa.array(numbers, mask=truths(labels.is_null()) if labels.null_count else None).take(codes)
        if name in batch.layout.time_formats:
            problems.note(not_a_time(name), batch, batch.times(name).unreadable)
        if zoned := self._off_utc.get(name):
            problems.note(_no_zone(name, zoned), batch, _unplaced(batch, name))
        if kind == OFFSET_TIME:
            return batch.times(name).as_type(kind)
        keys = batch.keys(name)
        return self._as_numbers(keys, notes) if name in self.ids and is_text(kind) and self._ids_as_numbers else keys

    def _number(self, batch: Batch, name: str, problems: Problems) -> pa.Array:
        """With NaN where it is missing."""
        values, unreadable = batch.read_numbers(name)
        problems.note(not_a_number(name), batch, unreadable, self.ids)
        return pa.array(values)

    def _as_numbers(self, ids: pa.Array, notes: Notes) -> pa.Array:
        """Without zeros at the end of a fraction. With one at the start, an id is a code."""
        text = np.frombuffer(ids.buffers()[2] or b"", np.uint8)
        if not (text == ord(".")).any():
            return ids
        trimmed = pc.replace_substring_regex(ids, r"^(-?(?:0|[1-9]\d*))(?:(\.\d*[1-9])|\.)0*$", r"\1\2")
        if not trimmed.equals(ids):
            notes.respelled_an_id = True
        return trimmed


def _has_zone(kind: pa.DataType) -> bool:
    return kind == OFFSET_TIME or getattr(kind, "tz", None) is not None


def _is_utc(kind: pa.DataType) -> bool:
    return getattr(kind, "tz", None) in (INSTANT.tz, "Etc/UTC", "+00:00", "Z")


def _unplaced(batch: Batch, name: str) -> Truths | None:
    """The rows whose time could be any instant. A date without a time of day means that day in every zone."""
    lacks_zone = batch.times(name).lacks_zone
    return lacks_zone & batch.times(name).has_time_of_day if lacks_zone.any() else None


def _no_zone(column: str, zoned: str) -> Violation:
    advice = f"The times of {zoned} have one, so these could be local or UTC. Save them with their zone or offset."
    return Violation("id_zone", column, f'a time without a zone in "{column}"', advice, shows_value=True)
