"""Sorting more rows than fit in memory, which DuckDB does by spilling to disk."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pyarrow as pa

from offby.errors import OffbyError
from offby.reading import files

MEMORY_LIMIT = "700MB"


class _Stream:
    """Offers only the C stream. Given a pyarrow reader, DuckDB would read ahead without a bound."""

    def __init__(self, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
        self.schema, self.batches, self.failure = schema, batches, None

    def __arrow_c_schema__(self) -> Any:
        return self.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return pa.RecordBatchReader.from_batches(self.schema, self._guarded()).__arrow_c_stream__()

    def _guarded(self) -> Iterator[pa.RecordBatch]:
        try:
            yield from self.batches
        except Exception as error:  # it would come back from DuckDB as a traceback inside a message
            self.failure = error  # type: ignore[assignment]


def sorted_batches(
    schema: pa.Schema, batches: Iterable[pa.RecordBatch], by: Sequence[int], scratch: Path, threads: int
) -> Iterator[pa.RecordBatch]:
    """The rows in ascending order of the columns at the positions `by`. No name of the user's enters the query."""
    import duckdb

    plain = pa.schema([(f"c{at}", _portable(kind)) for at, kind in enumerate(schema.types)])
    stream = _Stream(plain, (_recast(batch, plain) for batch in batches))
    settings: dict[str, Any] = {
        "memory_limit": MEMORY_LIMIT,
        "temp_directory": str(scratch / "spill"),
        "threads": min(threads, 4),  # each needs its own share of the memory
        "autoinstall_known_extensions": False,
    }
    try:
        with duckdb.connect(config=settings) as database:
            database.register("rows", stream)
            query = f"select * from rows order by {', '.join(f'c{at}' for at in by)}"
            for batch in database.sql(query).to_arrow_reader(files.BATCH_ROWS):
                if stream.failure:
                    break
                yield _recast(batch, schema)
    except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
        raise OffbyError(f"Could not sort the rows in {scratch} (TMPDIR moves it): {error}") from None
    if stream.failure:
        raise stream.failure


def read_ahead(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Fetch each batch on another thread while the one before it is being used."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = pool.submit(next, batches, None)
            yield batch


def _portable(kind: pa.DataType) -> pa.DataType:
    """DuckDB would return timestamps in the machine's zone."""
    return pa.int64() if pa.types.is_timestamp(kind) else kind


def _recast(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    return pa.record_batch(
        [column.cast(kind) for column, kind in zip(batch.columns, schema.types, strict=True)], schema
    )
