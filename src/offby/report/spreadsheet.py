"""Sheets of an .xlsx file, in which users' text never becomes a formula."""

import io
import math
import re
import tempfile
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, datetime
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from offby.errors import ConfigError
from offby.storage import replacing, writing

MOST_ROWS = 1_048_000  # of a sheet, below its headings
_LONGEST_NAME, _NARROWEST, _WIDEST = 31, 11, 70  # letters
_LINE_POINTS, _TALLEST = 15, 409
_LOOKS: dict[str, dict[str, Any]] = {
    "": {},
    "title": {"bold": True, "font_size": 16},
    "heading": {
        "bold": True,
        "bg_color": "#E8ECF1",
        "bottom": 1,
        "text_wrap": True,
        "valign": "bottom",
        "align": "center",
    },
    "note": {"font_color": "#5A6572", "indent": 1},
    "prose": {"text_wrap": True},
    "strong": {"bold": True},
    "good": {"font_color": "#0B6B4C", "bold": True},
    "bad": {"font_color": "#9A2C06", "bg_color": "#FBE0D4"},
}


class Entry(NamedTuple):
    value: Any
    look: str = ""
    number_format: str | None = None  # in place of its column's


@dataclass(frozen=True)
class Column:
    title: str
    number_format: str = "General"
    letters: int = 0  # of its longest text

    @property
    def width(self) -> int:
        """With room for the filter's button."""
        longest_word = max(map(len, self.title.split()), default=0)
        return min(max(self.letters, longest_word + 3, _NARROWEST) + 1, _WIDEST)


def number_format(size: float | None, is_share: bool = False) -> str:
    """With four digits or more for a number of about that size."""
    if is_share:
        return "0.0%"
    if not size or not math.isfinite(size):
        return "#,##0"
    if not 1e-5 <= abs(size) < 1e15:
        return "0.00E+00"
    return f"#,##0.{'0' * (3 - math.floor(math.log10(abs(size))))}".rstrip(".")


def _height(texts: Sequence[str], widths: Sequence[int]) -> int:
    """Of a row with these wrapped texts, which not every program works out by itself."""
    lines = (
        sum(len(textwrap.wrap(part, width)) for part in text.split("\n"))
        for text, width in zip(texts, widths, strict=True)
    )
    return min(_LINE_POINTS * max(1, *lines) + 2, _TALLEST)


class Book:
    def __init__(self, workbook: Any, reserved: Iterable[str]) -> None:
        """No sheet that `unused_name` names gets a `reserved` name."""
        self._workbook, self._names = workbook, {"history", *(name.casefold() for name in reserved)}
        self._format = cache(self._new_format)

    def unused_name(self, wanted: str) -> str:
        """As near as Excel allows."""
        base, number = re.sub(r"[\[\]:*?/\\'\x00-\x1f]", " ", wanted), 1
        name = base[:_LONGEST_NAME].strip()
        while name.casefold() in self._names:
            number += 1
            name = f"{base[: _LONGEST_NAME - len(str(number)) - 1].strip()} {number}"
        self._names.add(name.casefold())
        return name

    def add_text(self, name: str, widths: Sequence[int], lines: Iterable[Sequence[Entry]]) -> None:
        sheet = self._add(name)
        sheet.hide_gridlines(2)
        for column, width in enumerate(widths):
            sheet.set_column(column, column, width)
        for row, line in enumerate(lines):
            if line and line[-1].look == "prose":
                sheet.set_row(row, _height([line[-1].value], [widths[len(line) - 1]]))
            for column, entry in enumerate(line):
                self._write(sheet, row, column, entry, "General")

    def add_table(self, name: str, columns: Sequence[Column], rows: Iterable[Sequence[Any]], note: str = "") -> None:
        """A row has values or entries. The headings and the first column stay in view, below any `note`."""
        sheet, top = self._add(name), int(bool(note))
        if note:
            self._write(sheet, 0, 0, Entry(note, "note"), "General")
        sheet.set_row(top, _height([column.title for column in columns], [column.width for column in columns]))
        for position, column in enumerate(columns):
            sheet.set_column(position, position, column.width)
            self._write(sheet, top, position, Entry(column.title, "heading"), "General")
        last = top
        for last, row in enumerate(rows, top + 1):
            for position, (column, cell) in enumerate(zip(columns, row, strict=True)):
                self._write(
                    sheet, last, position, cell if isinstance(cell, Entry) else Entry(cell), column.number_format
                )
        sheet.freeze_panes(top + 1, 1)
        sheet.repeat_rows(0, top)
        sheet.autofilter(top, 0, last, len(columns) - 1)

    def _add(self, name: str) -> Any:
        sheet = self._workbook.add_worksheet(name)
        sheet.set_landscape()
        sheet.fit_to_pages(1, 0)
        return sheet

    def _write(self, sheet: Any, row: int, column: int, entry: Entry, otherwise: str) -> None:
        value, look = entry.value, self._format(entry.look, entry.number_format or otherwise)
        if isinstance(value, str):
            sheet.write_string(row, column, value, look)  # `write` would make a formula of {=...}
        elif isinstance(value, date | datetime) or (value is not None and math.isfinite(value)):
            sheet.write(row, column, value, look)

    def _new_format(self, look: str, numbers: str) -> Any:
        return self._workbook.add_format({"valign": "top", "num_format": numbers} | _LOOKS[look])


@contextmanager
def new_book(file: Path, reserved: Iterable[str]) -> Iterator[Book]:
    """It takes the file's place once it is complete."""
    try:
        import xlsxwriter
    except ImportError:
        raise ConfigError('A workbook needs the xlsx extra: pip install ".[xlsx]" in offby\'s folder.') from None
    with writing(file), tempfile.TemporaryDirectory(prefix="offby-workbook-") as rows_folder:
        # In memory, since a zip file on a full disk fails a second time as it is collected, with a traceback.
        zipped = io.BytesIO()
        workbook = xlsxwriter.Workbook(zipped, {"constant_memory": True, "tmpdir": rows_folder, "use_zip64": True})
        yield Book(workbook, reserved)
        try:
            workbook.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            raise error.args[0] from None
        file.parent.mkdir(parents=True, exist_ok=True)
        with replacing(file) as draft:
            draft.write_bytes(zipped.getbuffer())
