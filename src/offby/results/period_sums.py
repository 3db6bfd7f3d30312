"""The file that holds a run's sums by period."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from offby.errors import InputRefused, OffbyError
from offby.monitoring.stored import Contents, RunSums
from offby.storage import Location, reading

_GROUP_ROWS = 65_536
_TEXT = ["slicing", "labels"]


class DamagedSums(OffbyError):
    def __init__(self, run_id: str, message: str) -> None:
        super().__init__(message)
        self.run_id = run_id


def write_period_sums(table: pa.Table, file: Location) -> None:
    options = {"use_dictionary": ["piece", *_TEXT], "write_statistics": ["piece"], "store_schema": False}
    with pq.ParquetWriter(file.path, table.schema, file.fs, write_page_checksum=True, **options) as writer:
        writer.write_table(table, _GROUP_ROWS)
        writer.add_key_value_metadata(table.schema.metadata)


def read_period_sums(file: Location) -> pa.Table:
    with reading(file), pq.ParquetFile(file.path, filesystem=file.fs) as opened:
        return opened.read().replace_schema_metadata(opened.metadata.metadata)


def stored_sums(file: Location, record: Mapping[str, Any]) -> RunSums:
    """Nothing is read until it is needed, and then a damaged file raises `DamagedSums`."""

    @contextmanager
    def opened(footer: pq.FileMetaData | None) -> Iterator[pq.ParquetFile]:
        options = {"metadata": footer, "read_dictionary": _TEXT, "page_checksum_verification": True}
        try:
            with reading(file), pq.ParquetFile(file.path, filesystem=file.fs, **options) as found:
                yield found
        except InputRefused as problem:
            raise DamagedSums(record["run_id"], str(problem)) from None
        except (KeyError, TypeError, ValueError, IndexError):
            raise DamagedSums(record["run_id"], f"{file} does not hold this run's sums.") from None

    @cache
    def footer_and_contents() -> tuple[pq.FileMetaData, Contents]:
        with opened(None) as found:
            contents = Contents.from_metadata(found.metadata.metadata)
            if {model: list(recipes) for model, recipes in contents.recipes.items()} != record["history"]["models"]:
                raise ValueError
            return found.metadata, contents

    def cells(pieces: Collection[int]) -> pa.Table:
        footer, first, last = footer_and_contents()[0], min(pieces), max(pieces)
        with opened(footer) as found:
            ranges = (footer.row_group(group).column(0).statistics for group in range(footer.num_row_groups))
            groups = [group for group, held in enumerate(ranges) if held.min <= last and held.max >= first]
            return found.read_row_groups(groups, use_threads=False).replace_schema_metadata()

    return RunSums(record["run_id"], record["history"], lambda: footer_and_contents()[1], cells)
