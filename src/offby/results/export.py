"""A run's tables as CSV files, in which the user's text stays text."""

import json
from contextlib import ExitStack
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from offby.results.run import Run
from offby.storage import replacing, writing


def flat(table: pa.Table) -> pa.Table:
    """With each list as JSON."""
    for position, field in enumerate(table.schema):
        if pa.types.is_list(field.type):
            cells = [json.dumps(cell, ensure_ascii=False) for cell in table[position].to_pylist()]
            table = table.set_column(position, field.name, pa.array(cells, pa.string()))
    return table


def to_csv(run: Run, folder: Path) -> None:
    """One file per table. Text that a spreadsheet would run as a formula gets a leading apostrophe.

    No file is replaced before all are written.
    """
    with writing(folder), ExitStack() as drafts:
        folder.mkdir(parents=True, exist_ok=True)
        for name, table in run.tables.items():
            columns = [_defused(column) if column.type == pa.string() else column for column in flat(table).columns]
            with drafts.enter_context(replacing(folder / f"{name}.csv")).open("wb") as file:
                file.write("\ufeff".encode())  # without it, Excel misreads every accent
                pyarrow.csv.write_csv(pa.table(columns, table.column_names), file)


def _defused(text: pa.ChunkedArray) -> pa.ChunkedArray:
    number = pc.match_substring_regex(text, r"^-[0-9.]+$")
    return pc.if_else(number, text, pc.replace_substring_regex(text, r"^(\s*[-=+@]|[\t\r])", r"'\1"))
