"""A run's tables for spreadsheets, in which the user's text stays text."""

import json
import re
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from offby.errors import ConfigError
from offby.results.run import Run
from offby.storage import writing

_SHEET_ROWS = 1_048_575
_SHARES = re.compile(r"_rate$|share$")


def _flat(table: pa.Table) -> pa.Table:
    for position, field in enumerate(table.schema):
        if pa.types.is_list(field.type):
            cells = [json.dumps(cell, ensure_ascii=False) for cell in table[position].to_pylist()]
            table = table.set_column(position, field.name, pa.array(cells, pa.string()))
    return table


def to_csv(run: Run, folder: Path) -> None:
    """One file per table. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        for name, table in run.tables.items():
            flat = _flat(table)
            columns = [_defused(column) if column.type == pa.string() else column for column in flat.columns]
            with (folder / f"{name}.csv").open("wb") as file:
                file.write("\ufeff".encode())  # without it, Excel misreads every accent
                pyarrow.csv.write_csv(pa.table(columns, flat.column_names), file)


def _defused(text: pa.ChunkedArray) -> pa.ChunkedArray:
    number = pc.match_substring_regex(text, r"^-[0-9.]+$")
    return pc.if_else(number, text, pc.replace_substring_regex(text, r"^(\s*[-=+@]|[\t\r])", r"'\1"))


def to_xlsx(run: Run, file: Path) -> None:
    """One workbook, in which users' text never becomes a formula."""
    try:
        import xlsxwriter
    except ImportError:
        raise ConfigError('A workbook needs the xlsx extra: pip install ".[xlsx]" in offby\'s folder.') from None
    plain = {"strings_to_formulas": False, "strings_to_urls": False, "constant_memory": True}
    with writing(file):
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("wb") as opened, xlsxwriter.Workbook(opened, plain) as book:
            _summary_sheet(book, run.record)
            for name, table in run.tables.items():
                flat = _flat(table.drop_columns("run_id"))
                for part, start in enumerate(range(0, len(flat), _SHEET_ROWS), 1):
                    _table_sheet(
                        book, name if part == 1 else f"{name} {part}", flat.slice(start, _SHEET_ROWS), run.record
                    )


def _summary_sheet(book: Any, record: dict[str, Any]) -> None:
    sheet, rows = book.add_worksheet("summary"), record["rows"]
    sheet.set_column(0, 0, 16, book.add_format({"bold": True, "valign": "top"}))
    sheet.set_column(1, 1, 110, book.add_format({"text_wrap": True, "valign": "top"}))
    lines = [
        *(
            ("Verdict" if number == 0 else "", sentence)
            for number, sentence in enumerate(record["verdict"]["sentences"])
        ),
        ("Gates", "none set" if not record["config"]["gates"] else "passed" if record["passed"] else "FAILED"),
        ("Rows", f"{rows['read']:,} read, {rows['scored']:,} scored"),
        ("Name", record["name"]),
        ("Run", record["run_id"]),
        ("Created", record["created_at"]),
    ]
    for row, line in enumerate(lines):
        for column, text in enumerate(line):
            sheet.write_string(row, column, text)


def _table_sheet(book: Any, name: str, table: pa.Table, record: dict[str, Any]) -> None:
    sheet, header = book.add_worksheet(name), book.add_format({"bold": True, "bg_color": "#E8ECF1", "bottom": 1})
    share = book.add_format({"num_format": "0.0%"})
    for position, field in enumerate(table.schema):
        longest = pc.max(pc.utf8_length(table[position])).as_py() or 0 if field.type == pa.string() else 12
        form = "#,##0" if field.type == pa.int64() else "0.0%" if _SHARES.search(field.name) else "General"
        sheet.set_column(
            position, position, min(max(longest, len(field.name) + 3) + 1, 70), book.add_format({"num_format": form})
        )
        sheet.write_string(0, position, field.name, header)
    sheet.freeze_panes(1, 1)
    sheet.autofilter(0, 0, len(table), table.num_columns - 1)
    shares = {metric for metric, about in record["metrics"].items() if about["unit"] == "share"}
    for row, cells in enumerate((cells for batch in table.to_batches(10_000) for cells in batch.to_pylist()), 1):
        for position, (column, value) in enumerate(cells.items()):
            if isinstance(value, str):
                sheet.write_string(row, position, value)  # `write` would still make a formula of {=...}
            elif value is not None:
                in_percent = cells.get("metric") in shares and column in (
                    "value",
                    "ci_low",
                    "ci_high",
                    "difference",
                    "limit",
                )
                sheet.write(row, position, value, share if in_percent else None)
