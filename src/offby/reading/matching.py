"""Long files, one file per model and separate outcomes, matched on the id into one row each.

All three are one problem: rows from several sides, at most one per side and id. They are sorted by id, so that
the rows of one id are neighbours, then folded into one wide row and staged as parquet for the engine.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from offby.compiled import compiled
from offby.errors import InputRefused
from offby.metrics.expression import Ints, Truths
from offby.reading.batch import Batch, Layout, Origin
from offby.reading.parquet import ParquetFile
from offby.reading.problems import Problems, Violation, no_key, not_a_number, not_a_time, repeated_id
from offby.reading.sorting import read_ahead, sorted_batches
from offby.reading.source import Needs, Source
from offby.reading.values import Vocabulary, common_type, encode, is_text, to_text, truths
from offby.storage import Location
from offby.words import listing

_OUTCOMES = -1


@dataclass(frozen=True)
class Feed:
    """One input. Its rows belong to one side, or to the side that their `model` column names."""

    source: Source
    side: int | None = _OUTCOMES
    model: str | None = None


class Matcher:
    def __init__(
        self,
        feeds: Sequence[Feed],
        sides: Mapping[str, Mapping[str, str]],  # per side, {column in its file: column in the wide row}
        id_columns: Sequence[str],
        needs: Needs,  # of the wide rows
    ) -> None:
        self.feeds, self.sides, self.id_columns, self.needs = feeds, sides, list(id_columns), needs
        self.own = list(next(iter(sides.values())))
        spread = {wide for names in sides.values() for wide in names.values()}
        self.shared = [name for name in needs.all if name not in spread and name not in id_columns]
        types = {
            name: common_type(feed.source.layout.types[name] for feed in feeds if name in feed.source.layout.types)
            for name in [*id_columns, *self.shared]
        }
        numbers = {name for name in self.shared if name in needs.numbers and name not in needs.groups}
        self.types = {
            name: pa.float64() if name in numbers and kind != pa.float32() else kind for name, kind in types.items()
        }
        self.types |= {n: pa.timestamp("us") for n in needs.times if is_text(types[n]) and n not in self._numeric()}
        self.numbers = numbers
        # Sorting small integers is much quicker than sorting the text that they stand for.
        self.coded = {n: Vocabulary() for n in self.shared if n in needs.groups and is_text(self.types[n])}
        self.problems, self.unpredicted = Problems(), 0

    def match(self, scratch: Path, threads: int) -> Source:
        """The wide rows. Outcomes that no model predicted are counted in `unpredicted` and left out."""
        label = listing(dict.fromkeys(feed.source.label for feed in self.feeds), 3)
        fields = [(name, pa.int32() if name in self.coded else kind) for name, kind in self.types.items()]
        schema = pa.schema([*fields, ("side", pa.int8()), *((name, pa.float64()) for name in self.own)])
        batches = (self._long(feed, batch, schema) for feed in self.feeds for batch in self._batches(feed))
        ordered = sorted_batches(schema, batches, range(len(self.id_columns)), scratch, threads)
        files = self._stage((self._wide(*each, label) for each in self._whole_ids(read_ahead(ordered))), scratch)
        self.problems.refuse(sum(feed.source.rows for feed in self.feeds))
        if not files:
            raise InputRefused(f"Refused {label}: there are no rows with a prediction.")
        source = Source.of(label, [ParquetFile(file, {}) for file in files], self.needs)
        return replace(
            source,
            fragments=tuple((fragment, label, names) for fragment, _, names in source.fragments),
            fractional=frozenset().union(*(feed.source.fractional for feed in self.feeds)),
            numeric=source.numeric | self._numeric(),
            orders={name: order for feed in self.feeds for name, order in feed.source.orders.items()},
            origins=self._origins(),
        )

    def _numeric(self) -> set[str]:
        sources = [feed.source for feed in self.feeds]
        return {n for n in self.needs.all if all(n in s.numeric for s in sources if n in s.layout.types)}

    def _origins(self) -> dict[str, str]:
        origins = {name: feed.source.label for feed in self.feeds for name in feed.source.layout.types}
        for side, names in enumerate(self.sides.values()):
            label = next(feed.source.label for feed in self.feeds if feed.side in (side, None))
            origins |= dict.fromkeys(names.values(), label)
        return origins

    def _batches(self, feed: Feed) -> Iterator[Batch]:
        layout = replace(feed.source.layout, types={**feed.source.layout.types, **self.types})
        return replace(feed.source, layout=layout).batches(feed.source.needs.all)

    def _long(self, feed: Feed, batch: Batch, schema: pa.Schema) -> pa.RecordBatch:
        present = feed.source.layout.types
        shared = [
            self._shared(batch, name) if name in present else pa.nulls(len(batch), schema.field(at).type)
            for at, name in enumerate(self.types)
        ]
        if feed.model:
            codes, names = encode(batch.column(feed.model))
            side = pc.index_in(to_text(names), pa.array(list(self.sides), pa.string())).cast(pa.int8()).take(codes)
        else:
            side = pa.array(np.full(len(batch), feed.side, np.int8))
        keys = [*zip(self.id_columns, shared, strict=False), *([(feed.model, side)] if feed.model else [])]
        for name, values in keys:
            if values.null_count:
                self.problems.note(no_key(name), batch, truths(values.is_null()))
        outcomes = feed.side == _OUTCOMES
        own = [pa.nulls(len(batch), pa.float64()) if outcomes else self._number(batch, name) for name in self.own]
        return pa.record_batch([*shared, side.fill_null(0), *own], schema)

    def _shared(self, batch: Batch, name: str) -> pa.Array:
        if name in self.numbers:
            return self._number(batch, name).cast(self.types[name])
        if name in self.coded:
            codes, values = encode(batch.column(name))
            labels = to_text(values)
            numbers = self.coded[name].numbers(labels)[codes]
            return pa.array(numbers, mask=truths(labels.is_null())[codes] if labels.null_count else None)
        if name in batch.layout.time_formats:
            self.problems.note(not_a_time(name), batch, batch.times(name).unreadable)
        return batch.keys(name)

    def _number(self, batch: Batch, name: str) -> pa.Array:
        values, unreadable = batch.read_numbers(name)
        self.problems.note(not_a_number(name), batch, unreadable, self.id_columns)
        return pa.array(values, from_pandas=bool(np.isnan(values).any()))

    def _whole_ids(self, batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[pa.RecordBatch, Ints]]:
        """The batches, cut so that no id spans two, each with the row at which every id starts."""
        held = None
        for batch in batches:
            if self.problems.found.keys() & {no_key(name) for name in self.id_columns}:
                return
            batch = batch if held is None else pa.concat_batches([held, batch])
            new = np.zeros(len(batch), bool)
            new[:1] = True
            for column in batch.columns[: len(self.id_columns)]:
                new[1:] |= truths(pc.not_equal(column[1:], column[:-1]))
            starts = np.flatnonzero(new)
            # An id with more rows than there are sides is refused anyway, and must not pile up.
            last = starts[-1] if len(batch) - starts[-1] <= len(self.sides) + 1 else len(batch)
            held = batch.slice(last)
            if last:
                yield batch.slice(0, last), starts[starts < last]
        if held is not None and len(held):
            yield held, np.zeros(1, np.int64)

    def _wide(self, long: pa.RecordBatch, starts: Ints, label: str) -> pa.RecordBatch:
        rows, repeated, group = _places(starts, long.column(len(self.types)).to_numpy(), len(self.sides))
        named = Batch(long.select(range(len(self.id_columns))), Layout(self.types), (Origin(label, 0, len(long)),))
        self.problems.note(repeated_id(self.id_columns), named, repeated, self.id_columns)
        columns, leader = {}, starts[group]
        for at, name in enumerate(self.types):
            if name in self.id_columns:
                columns[name] = long.column(at).take(starts)
                continue
            value, differs = _agreed(long.column(at), starts, group, leader)
            advice = "Rows with one id describe one event, so they must agree. Check the id and the files' versions."
            violation = Violation("id_agrees", name, f'another "{name}" than an earlier row with the same id', advice)
            self.problems.note(violation, named, differs, self.id_columns)
            columns[name] = pa.DictionaryArray.from_arrays(value, self._labels(name)) if name in self.coded else value
        for at, name in enumerate(self.own, len(self.types) + 1):
            values = np.append(long.column(at).to_numpy(zero_copy_only=False), np.nan)  # row -1 is no row
            columns |= {names[name]: pa.array(values[rows[side]]) for side, names in enumerate(self.sides.values())}
        predicted = (rows[:-1] >= 0).any(axis=0)
        self.unpredicted += int((~predicted).sum())
        return pa.record_batch(columns) if predicted.all() else pa.record_batch(columns).filter(predicted)

    def _labels(self, name: str) -> pa.Array:
        return self.coded[name].labels.fill_null("\0")  # no code points at it, but parquet takes no null label

    def _stage(self, batches: Iterable[pa.RecordBatch], scratch: Path) -> list[Location]:
        files: list[Location] = []
        for batch in batches:
            if len(batch) and not self.problems:
                files.append(Location.at(scratch / f"matched-{len(files)}.parquet"))
                options = {"compression": "none", "use_dictionary": list(self.coded), "write_statistics": False}
                pq.write_table(pa.table(batch), files[-1].path, **options)
        return files


def _agreed(column: pa.Array, starts: Ints, group: Ints, leader: Ints) -> tuple[pa.Array, Truths]:
    """Each id's first value that is not null, and the rows whose value is another."""
    if column.null_count:
        rows = np.where(truths(column.is_valid()), np.arange(len(column)), len(column))
        first = np.minimum.reduceat(rows, starts)
        starts = np.where(first < len(column), first, starts)
        leader = starts[group]
    return column.take(starts), truths(pc.not_equal(column, column.take(leader)))


@compiled
def _places(starts: Any, side: Any, sides: int) -> Any:
    """Per side and id, its row or -1 (outcomes last); the rows that repeat a side's id; and each row's id."""
    rows = np.full((sides + 1, len(starts)), -1, np.int64)
    repeated, group = np.zeros(len(side), np.bool_), np.empty(len(side), np.int64)
    for g in range(len(starts)):
        for i in range(starts[g], starts[g + 1] if g + 1 < len(starts) else len(side)):
            earlier = rows[side[i], g]
            if earlier >= 0:
                repeated[i] = repeated[earlier] = True
            rows[side[i], g], group[i] = i, g
    return rows, repeated, group
