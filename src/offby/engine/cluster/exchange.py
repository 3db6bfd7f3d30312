"""An exchange of rows through Dask's peer-to-peer shuffle, which moves each partition's piece as one cell of bytes."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from operator import getitem
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
import pandas as pd
import pyarrow as pa

from offby.engine.cluster.shares import OnCluster, Share, Sharing
from offby.reading.shuffle import MOST_PARTITIONS, split
from offby.reading.staging import StagedFile
from offby.reading.workers import Exchange, Exchanged, N, R

PARTITION_BYTES = 64 << 20
_SHARE_ROWS = 2_000_000  # a worker holds them twice while it splits them
_NOTES = -1  # in the place of a stream


@dataclass(frozen=True)
class _Pieces:
    """A partition in memory, by stream."""

    pieces: dict[int, list[pa.RecordBatch]]
    oversized: bool = False

    @property
    def streams(self) -> list[int]:
        return sorted(self.pieces)

    @property
    def rows(self) -> int:
        return sum(len(piece) for pieces in self.pieces.values() for piece in pieces)

    def batches(self, stream: int) -> Iterator[pa.RecordBatch]:
        return iter(self.pieces[stream])

    def read(self, stream: int) -> pa.RecordBatch:
        return pa.concat_batches(self.pieces[stream])


class _Account(NamedTuple):
    """All that the client learns of a partition."""

    notes: list[Any]
    finished: Any  # None without rows
    schema: pa.Schema | None
    rows: int


def exchange(job: Exchange[N, R], sharing: Sharing) -> Exchanged[N, R]:
    import dask
    import dask.dataframe

    connection = sharing.connection
    count = min(max(math.ceil(job.expected_bytes / PARTITION_BYTES), 2 * connection.threads, 1), MOST_PARTITIONS)
    recipe = dask.delayed(cloudpickle.dumps(replace(job, sources=())), traverse=False)
    shares = [
        (stream, *own) for stream, source in enumerate(job.sources) for own in sharing.shares(source, _SHARE_ROWS)
    ]
    parts = [dask.delayed(_split)(recipe, count, place, *share) for place, share in enumerate(shares)]
    if not parts:
        return Exchanged([], [])
    frame = dask.dataframe.from_delayed(parts, meta=_frame([]), verify_meta=False)
    shuffled = frame.set_index("partition", divisions=list(range(count + 1)), shuffle_method="p2p")
    finished = [dask.delayed(_finish)(recipe, partition) for partition in shuffled.to_delayed()]
    with connection.faults():
        futures = connection.client.compute([dask.delayed(getitem)(both, side) for both in finished for side in (0, 1)])
    accounts: list[_Account] = [cloudpickle.loads(connection.result(future)) for future in futures[1::2]]
    partitions = [
        (own.schema and StagedFile(OnCluster(connection, future), job.label, own.schema, None, own.rows), own.finished)
        for future, own in zip(futures[::2], accounts, strict=True)
        if own.finished is not None
    ]
    return Exchanged([notes for account in accounts for notes in account.notes], partitions)


def _frame(cells: list[tuple[int, int, int, bytes]]) -> pd.DataFrame:
    """`place` is that of the share, so that a partition's rows have the same order whichever arrives first."""
    *numbers, contents = zip(*cells, strict=True) if cells else [()] * 4
    columns = dict(zip(("partition", "stream", "place"), (np.array(own, np.int64) for own in numbers), strict=True))
    return pd.DataFrame(columns | {"content": pd.arrays.ArrowExtensionArray(pa.array(contents, pa.large_binary()))})


def _split(recipe: bytes, count: int, place: int, stream: int, share: Share, tables: list[pa.Table]) -> pd.DataFrame:
    job, pieces, cells = cloudpickle.loads(recipe), defaultdict(list), []
    for task in share.tasks(tables):
        batches, notes = job.prepare(stream, task)
        for batch in filter(len, batches):
            for number, piece in split(batch, job.key, count):
                pieces[number].append(piece)
        cells.append((place % count, _NOTES, place, cloudpickle.dumps(notes)))
    cells += [(number, stream, place, _as_bytes(own)) for number, own in pieces.items()]
    return _frame(cells)


def _as_bytes(pieces: list[pa.RecordBatch]) -> bytes:
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), pieces[0].schema) as writer:
        writer.write_batch(pa.concat_batches(pieces))
    return sink.getvalue().to_pybytes()


def _finish(recipe: bytes, cells: pd.DataFrame) -> tuple[pa.Table | None, bytes]:
    cells, pieces, notes = cells.sort_values("place"), defaultdict[int, list[pa.RecordBatch]](list), []
    for stream, content in zip(cells["stream"].tolist(), cells["content"].tolist(), strict=True):
        if stream == _NOTES:
            notes.append(cloudpickle.loads(content))
        else:
            pieces[stream] += pa.ipc.open_stream(content)
    rows, finished = cloudpickle.loads(recipe).finish(_Pieces(pieces)) if pieces else (None, None)
    if rows is None:
        return None, cloudpickle.dumps(_Account(notes, finished, None, 0))
    return pa.table(rows), cloudpickle.dumps(_Account(notes, finished, rows.schema, len(rows)))
