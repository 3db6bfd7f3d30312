"""Finding ids that occur twice, anywhere in the input, in memory that does not grow with the rows."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offby.compiled.hashes import Hashes
from offby.parallel import ordered_map
from offby.reading.batch import Batch, join_keys
from offby.reading.hashing import hash_rows
from offby.reading.problems import EXAMPLES, Example, Tally
from offby.reading.values import truths
from offby.storage import writing

SPILL_ROWS = 2_000_000
_BUCKETS = 256
_SUSPECTS = 2000


def id_hashes(batch: Batch, columns: Sequence[str]) -> Hashes:
    """The hashes of the rows that have an id. The others are refused on that ground."""
    keys = [batch.keys(name) for name in columns]
    absent = [truths(key.is_null()) for key in keys if key.null_count]
    return hash_rows(keys)[~np.logical_or.reduce(absent)] if absent else hash_rows(keys)


def bucket_bounds(ordered: Hashes, buckets: int) -> list[int]:
    """Where sorted hashes pass from one equal share of their range into the next."""
    edges = np.arange(1, buckets, dtype=np.uint64) * np.uint64((2**64 - 1) // buckets)
    return [0, *np.searchsorted(ordered, edges).tolist(), len(ordered)]


@dataclass(frozen=True)
class Repeats:
    """Hashes that occur more than once: how many rows have one, and the lowest of them."""

    rows: int
    hashes: Hashes
    complete: bool

    @classmethod
    def among(cls, pieces: Sequence[Hashes], above: int = -1) -> "Repeats":
        ordered = np.sort(np.concatenate([np.zeros(0, np.uint64), *pieces]))
        again = ordered[1:][ordered[1:] == ordered[:-1]]
        again = again[again > above] if above >= 0 else again
        hashes = np.unique(again)
        return cls(len(again) + len(hashes), hashes[:_SUSPECTS].copy(), len(hashes) <= _SUSPECTS)

    @classmethod
    def joined(cls, buckets: Sequence["Repeats"]) -> "Repeats":
        hashes = np.concatenate([bucket.hashes for bucket in buckets])
        complete = len(hashes) <= _SUSPECTS and all(bucket.complete for bucket in buckets)
        return cls(sum(bucket.rows for bucket in buckets), hashes[:_SUSPECTS], complete)


@dataclass
class IdRanges:
    """Proves integer ids distinct at almost no cost where they ascend, as they mostly do."""

    column: str
    ranges: list[tuple[int, int]] | None = field(default_factory=list)

    @staticmethod
    def ascend(ids: pa.Array) -> bool:
        return (
            pa.types.is_integer(ids.type)
            and not ids.null_count
            and bool((ids.to_numpy()[1:] > ids.to_numpy()[:-1]).all())
        )

    def add(self, batch: Batch) -> None:
        ids = batch.keys(self.column)
        if self.ranges is not None and self.ascend(ids):
            starts = np.cumsum([0, *(origin.rows for origin in batch.origins)])
            self.ranges += [(ids[a].as_py(), ids[b - 1].as_py()) for a, b in pairwise(starts.tolist()) if a < b]
        else:
            self.ranges = None

    def merge(self, other: "IdRanges") -> None:
        self.ranges = None if self.ranges is None or other.ranges is None else self.ranges + other.ranges

    @property
    def distinct(self) -> bool:
        return self.ranges is not None and all(a[1] < b[0] for a, b in pairwise(sorted(self.ranges)))


@dataclass
class IdHashes:
    """Every id's hash, spilled to unnamed temporary files in sorted runs."""

    columns: Sequence[str]
    held: list[Hashes] = field(default_factory=list)
    runs: list[tuple[IO[bytes], list[int]]] = field(default_factory=list)
    _file: IO[bytes] | None = None

    def add(self, batch: Batch) -> None:
        self.held.append(id_hashes(batch, self.columns))
        if sum(map(len, self.held)) >= SPILL_ROWS:
            with writing("the temporary folder"):
                self._file = self._file or tempfile.TemporaryFile(prefix="offby-")  # noqa: SIM115
                ordered, start = self._sorted(), self._file.tell() // 8
                self._file.write(ordered.data)
            self.runs.append((self._file, [start + bound for bound in bucket_bounds(ordered, _BUCKETS)]))
            self.held = []

    def merge(self, other: "IdHashes") -> None:
        self.held += other.held
        self.runs += other.runs

    def repeats(self, threads: int, above: int = -1) -> Repeats:
        if not self.runs:
            return Repeats.among(self.held, above)
        return Repeats.joined(list(ordered_map(partial(Repeats.among, above=above), self._buckets(), threads)))

    def _sorted(self) -> Hashes:
        ordered = np.concatenate([np.zeros(0, np.uint64), *self.held])
        ordered.sort()
        return ordered

    def _buckets(self) -> Iterator[list[Hashes]]:
        held = self._sorted()
        for bucket, (start, stop) in enumerate(pairwise(bucket_bounds(held, _BUCKETS))):
            pieces = [held[start:stop]]
            for file, bounds in self.runs:
                file.seek(8 * bounds[bucket])
                pieces.append(np.frombuffer(file.read(8 * (bounds[bucket + 1] - bounds[bucket])), np.uint64))
            yield pieces


@dataclass
class Suspects:
    """The ids behind some hashes, read again so that a chance collision never refuses good input."""

    columns: Sequence[str]
    hashes: Hashes
    found: dict[tuple[object, ...], tuple[str, Tally]] = field(default_factory=dict)

    def add(self, batch: Batch) -> None:
        keys = [batch.keys(name) for name in self.columns]
        wanted, start = truths(pc.is_in(hash_rows(keys), pa.array(self.hashes))), 0
        for origin in batch.origins:
            rows = start + np.flatnonzero(wanted[start : start + origin.rows])
            start += origin.rows
            ids = pa.table({str(position): key.take(rows) for position, key in enumerate(keys)})
            counted = ids.group_by(ids.column_names, use_threads=False).aggregate([([], "count_all")])
            parts = [counted[name].combine_chunks() for name in ids.column_names]
            cells = [column.to_pylist() for column in (join_keys(parts), counted["count_all"], *parts)]
            for text, rows_with_it, *exact in zip(*cells, strict=True):
                self.found.setdefault(tuple(exact), (text, Tally()))[1].files[origin.file] += rows_with_it

    def merge(self, other: "Suspects") -> None:
        for exact, (text, tally) in other.found.items():
            self.found.setdefault(exact, (text, Tally()))[1].merge(tally)

    def confirmed(self, repeats: Repeats) -> Tally:
        """The rows whose id really is repeated. Past the suspects that were read again, the hashes give the count."""
        total = Tally()
        twice = sorted(exact for exact, (_, tally) in self.found.items() if tally.rows > 1)
        for exact in twice:
            total.files.update(self.found[exact][1].files)
        total.examples = [Example("", exact, f"id {self.found[exact][0][:60]}") for exact in twice[:EXAMPLES]]
        if twice and not repeats.complete:
            total.files[min(total.files)] += max(repeats.rows - total.rows, 0)
        return total
