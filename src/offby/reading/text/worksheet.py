"""One sheet of an .xlsx workbook, read under the rules of a CSV file."""

import io
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, time
from itertools import islice
from typing import Any

import pyarrow as pa

from offby.errors import ConfigError, InputRefused
from offby.reading import files
from offby.reading.text.numbers import MarkEvidence
from offby.reading.text.table import HEAD_ROWS, LAST_ROWS, EmptyFile, Rating, TextTable, refuse_a_table_above
from offby.storage import Location, reading
from offby.words import listing, suggestion

_ADVICE = "It is damaged, locked by a password or not an .xlsx workbook."
_CHOOSE = "Name one with `csv: {sheet: NAME}` (--sheet)."


@dataclass(frozen=True)
class _Header:
    rating: Rating
    sheet: Any
    cells: list[str]
    end: int  # its row, counted from 1


class Worksheet(TextTable):
    def __init__(
        self, location: Location, constants: Mapping[str, pa.Scalar], name: str | None, wanted: Collection[str]
    ) -> None:
        """Without a `name`, it is the visible sheet whose header has most of the `wanted` names."""
        tops = [rows for sheet in _sheets(location, name) if (rows := _top_rows(sheet, wanted))]
        headers = [max(rows, key=lambda row: row.rating) for rows in tops]
        if not headers:
            raise EmptyFile(f"Refused {location}: it is empty.")
        self._header = max(headers, key=lambda header: header.rating)
        tied = [
            header.sheet.name for header in headers if header.rating.wanted_names == self._header.rating.wanted_names
        ]
        if len(tied) > 1 and (self._header.rating.wanted_names or sum(h.rating.names > 1 for h in headers) > 1):
            raise InputRefused(f"Refused {location}: the sheets {listing(tied)} could each hold the rows. {_CHOOSE}")
        refuse_a_table_above(str(location), self._header, tops[headers.index(self._header)])
        super().__init__(str(location), self._header.cells, constants)

    def cells(self, columns: Sequence[str], mark: str, threads: int = 1) -> Iterator[pa.RecordBatch]:
        last_rows: list[list[Any]] = []
        for rows in self._rows():
            last_rows = (last_rows + rows)[-LAST_ROWS:]
            yield self._as_text(rows, columns, mark)
        everything = (self._as_text(rows, list(self.positions), mark) for rows in self._rows())
        self._refuse_a_total(str(last_rows), everything)

    def _first_cells(self) -> pa.RecordBatch:
        return self._as_text(next(self._rows(10_000), []), list(self.positions), ".")

    def decimal_mark(self, columns: Sequence[str]) -> str | None:
        """Only numbers that are stored as text have one."""
        evidence = MarkEvidence()
        for rows in self._rows():
            for name in columns:
                cells = (row[self.positions[name]] for row in rows)
                evidence.add(name, pa.array([cell for cell in cells if isinstance(cell, str)], pa.string()))
        return self._settled_mark(evidence)

    def _rows(self, size: int | None = None) -> Iterator[list[list[Any]]]:
        body = islice(self._header.sheet.iter_rows(preserve_errors=True), self._header.end, None)
        filled = (row for row in body if any(not isinstance(cell, str) or cell.strip() for cell in row))
        while rows := list(islice(filled, size or files.BATCH_ROWS // (1 + self.width // 4))):
            yield rows

    def _as_text(self, rows: list[list[Any]], columns: Sequence[str], mark: str) -> pa.RecordBatch:
        cells = ([_text(row[self.positions[name]], mark) or None for row in rows] for name in columns)
        return pa.record_batch([pa.array(cell, pa.string()) for cell in cells], list(columns))


def _sheets(location: Location, name: str | None) -> list[Any]:
    try:
        from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum
    except ImportError:
        raise ConfigError(
            f'Reading {location} needs the xlsx extra: pip install ".[xlsx]" in offby\'s folder.'
        ) from None
    with reading(location):
        content = location.read()
    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        if name and name not in workbook.sheet_names:
            raise InputRefused(
                f'Refused {location}: it has no sheet "{name}". {suggestion(name, workbook.sheet_names)}'
            )
        visible = [
            metadata.name for metadata in workbook.sheets_metadata if metadata.visible == SheetVisibleEnum.Visible
        ]
        return [workbook.get_sheet_by_name(title, load_merged_cells=False) for title in ([name] if name else visible)]
    except CalamineError as error:
        raise InputRefused(f"Refused {location}: it cannot be read ({error}). {_ADVICE}") from None


def _top_rows(sheet: Any, wanted: Collection[str]) -> list[_Header]:
    rows = islice(sheet.iter_rows(), HEAD_ROWS) if sheet.height else ()
    named = ([_text(cell, ".").strip() for cell in row] for row in rows)
    return [
        _Header(Rating.of(cells, wanted), sheet, cells, row_number)
        for row_number, cells in enumerate(named, 1)
        if any(cells)
    ]


def _text(cell: Any, mark: str) -> str:
    if isinstance(cell, str):
        return cell
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", mark)
    if isinstance(cell, datetime) and cell.time() == time():
        return str(cell.date())
    return str(getattr(cell, "value", cell))  # an error, such as #DIV/0!, has a value
