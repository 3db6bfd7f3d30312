"""CSV and TSV files. They are cut into blocks of whole lines, which pyarrow parses on several threads."""

import codecs
import csv
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from offby.config.settings import Csv
from offby.errors import InputRefused
from offby.parallel import ordered_map
from offby.reading.text.numbers import MarkEvidence
from offby.reading.text.quotes import OpenQuote, Quoting
from offby.reading.text.table import (
    HEAD_ROWS,
    LAST_ROWS,
    EmptyFile,
    Rating,
    TextTable,
    blank_rows,
    refuse_a_table_above,
)
from offby.storage import Location, reading

BLOCK_BYTES = 16 << 20
_TAIL_SHARE = 256  # a block ends within a further 1/256 of its size, unless its lines are very long
_LONGEST_LINE = 16 << 20
_HEAD_BYTES = 1 << 20
_ENDING_BYTES = 1 << 18


@dataclass(frozen=True)
class _Header:
    rating: Rating
    delimiter: str
    cells: list[str]
    end: int  # its last line, counted from 1


@dataclass(frozen=True)
class _Block:
    text: bytes
    lines: int
    cells: pa.RecordBatch  # None where the quoting or some row's width needs a closer look


@dataclass(frozen=True)
class _Parsed:
    cells: pa.RecordBatch
    rows: int  # all that the parser saw, blank and ragged ones too
    ragged: list[pyarrow.csv.InvalidRow]


class DelimitedFile(TextTable):
    def __init__(
        self, location: Location, constants: Mapping[str, pa.Scalar], settings: Csv, wanted: Collection[str]
    ) -> None:
        self.label, self._location, self._encoding = str(location), location, settings.encoding
        head = next(self._blocks(_HEAD_BYTES), b"").splitlines(keepends=True)[:HEAD_ROWS]
        with self._decoding():
            lines = [line.decode() for line in head]
        headers = [
            header for delimiter in settings.delimiter or ",;\t|" for header in _headers(lines, delimiter, wanted)
        ]
        if not headers:
            raise EmptyFile(f"Refused {location}: it is empty.")
        self._header = max(headers, key=lambda header: header.rating)
        alike = (row for row in headers if row.delimiter == self._header.delimiter)
        refuse_a_table_above(self.label, self._header, alike)
        self._body_start = sum(map(len, head[: self._header.end]))
        self._quoting = Quoting(self._header.delimiter, len(self._header.cells))
        self._blank = f' \t\r\n"{self._header.delimiter}'.encode()  # all that a blank row is made of
        self._spaced_quotes = any(f'{self._header.delimiter} "' in line for line in lines)
        super().__init__(self.label, self._header.cells, constants)

    def cells(self, columns: Sequence[str], mark: str, threads: int = 1) -> Iterator[pa.RecordBatch]:
        ending = b""
        for block in self._checked(columns, BLOCK_BYTES, threads):
            ending = (ending + block.text[-_ENDING_BYTES:]).rstrip(self._blank)[-_ENDING_BYTES:] + b"\n"
            yield block.cells
        everything = (block.cells for block in self._checked(list(self.positions), BLOCK_BYTES, threads))
        self._refuse_a_total(b"".join(ending.splitlines()[-LAST_ROWS:]).decode(errors="replace"), everything)

    def _first_cells(self) -> pa.RecordBatch:
        blocks = (block.cells for block in self._checked(list(self.positions), _HEAD_BYTES, 1))
        return next(filter(len, blocks), self._parse(b"\n", list(self.positions)).cells)

    def decimal_mark(self, columns: Sequence[str]) -> str | None:
        """Between semicolons, 1.234 may be either. Elsewhere it is taken as it is, unless other cells have commas."""
        evidence, delimiter = MarkEvidence(), self._header.delimiter
        for number, block in enumerate(self._checked(columns, _HEAD_BYTES, 1), 1):
            for name in columns:
                evidence.add(name, block.cells[name])
            # Between commas, a decimal comma needs quotes and is rare: it is not sought through all of a large file.
            enough = evidence.doubtful or (delimiter == "," and number * _HEAD_BYTES >= BLOCK_BYTES)
            if evidence.certain:
                break
            if enough and delimiter != ";" and "," not in evidence.doubtful:
                return "."
        return self._settled_mark(evidence)

    def _checked(self, columns: Sequence[str], size: int, threads: int) -> Iterator[_Block]:
        """Blocks of whole records, with their cells. Every line is in one, or the file is refused."""
        line, unfinished, ragged, first_ragged = self._header.end, list[bytes](), 0, ""
        blocks = ordered_map(partial(self._first_try, columns), self._blocks(size, self._body_start), threads)
        while (block := next(blocks, None)) or unfinished:
            if block and block.cells is not None and not unfinished:
                line += block.lines
                yield block
                continue
            lines = unfinished + (block.text.splitlines(keepends=True) if block else [])
            try:
                mended = self._quoting.mend(lines, more_follow=block is not None)
            except OpenQuote as quote:
                shown = lines[quote.line].decode(errors="replace").strip()[:200]
                raise InputRefused(
                    f"Refused {self.label}: line {line + quote.line + 1:,} opens a quote that does not close in its "
                    f"cell, and would swallow the rows below: {shown}\n"
                    'Close the quote. Inside a quoted cell, write a quote as "".'
                ) from None
            parsed = self._parse(mended.text or b"\n", columns)
            if parsed.ragged and not ragged:
                first_ragged = _describe(parsed.ragged[0], lines, line)
            ragged += len(parsed.ragged)
            line, unfinished = line + mended.lines, lines[mended.lines :]
            if not ragged:
                yield _Block(mended.text, mended.lines, parsed.cells)
        if ragged:
            raise InputRefused(
                f"Refused {self.label}: {ragged:,} of its rows do not have the header's {self.width} fields. "
                f"{first_ragged} If they are not separated by {self._header.delimiter!r}, set `csv.delimiter` "
                "(--delimiter)."
            )

    def _first_try(self, columns: Sequence[str], text: bytes) -> _Block:
        """The cells count only if every line gave one row, which shows that no quote ran past its line's end."""
        lines = _count_lines(text)
        if self._spaced_quotes or (b"\\" in text and b'\\"' in text):
            return _Block(text, lines, None)
        parsed = self._parse(text, columns)
        whole = b'"' not in text or (parsed.rows == lines and not self._quoting.odd_lines([_last_line(text)]))
        return _Block(text, lines, parsed.cells if whole and not parsed.ragged else None)

    def _parse(self, text: bytes, columns: Sequence[str]) -> _Parsed:
        skipped: list[pyarrow.csv.InvalidRow] = []

        def skip(row: pyarrow.csv.InvalidRow) -> str:
            skipped.append(row)
            return "skip"

        numbered = [str(self.positions[name]) for name in columns]
        with self._decoding(), reading(self.label):
            try:
                table = pyarrow.csv.read_csv(
                    pa.BufferReader(text),
                    pyarrow.csv.ReadOptions(
                        use_threads=False, block_size=len(text) + 1, column_names=list(map(str, range(self.width)))
                    ),
                    pyarrow.csv.ParseOptions(
                        delimiter=self._header.delimiter, newlines_in_values=True, invalid_row_handler=skip
                    ),
                    pyarrow.csv.ConvertOptions(
                        include_columns=numbered,
                        column_types=dict.fromkeys(numbered, pa.string()),
                        null_values=[""],
                        strings_can_be_null=True,
                    ),
                )
            except pa.ArrowInvalid:
                text.decode()  # the likeliest cause
                raise
        cells = pa.record_batch(
            [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns], list(columns)
        )
        if (blank := blank_rows(cells)) is not None:
            if len(columns) < len(self.positions):  # a row that has only other cells still counts
                cells = self._parse(text, list(self.positions)).cells.select(columns)
            else:
                cells = cells.filter(pc.invert(blank))
        ragged = [row for row in skipped if row.text.encode().strip(self._blank)]
        return _Parsed(cells, len(table) + len(skipped), ragged)

    def _blocks(self, size: int, start: int = 0) -> Iterator[bytes]:
        """Whole lines in UTF-8, from the byte `start` on, not counting a byte-order mark."""
        with reading(self.label), self._decoding(), self._location.fs.open_input_stream(self._location.path) as raw:
            stream = pa.transcoding_input_stream(raw, self._encoding, "utf-8")
            rest = stream.read(len(codecs.BOM_UTF8) + start).removeprefix(codecs.BOM_UTF8)[start:]
            while bulk := stream.read(size):
                # Only the short tail is sliced, since a join of whole `bytes` lets the other threads run.
                tail = stream.read(size // _TAIL_SHARE)
                if not _end_of_lines(tail):
                    bulk, tail = b"", bulk + tail
                if end := _end_of_lines(tail):
                    yield b"".join([rest, bulk, tail[:end]])
                rest = tail[end:] if end else rest + tail
                if len(rest) > _LONGEST_LINE:
                    raise InputRefused(
                        f"Refused {self.label}: it has a line of over {_LONGEST_LINE >> 20} MB, the limit."
                    )
            if rest:
                yield rest

    @contextmanager
    def _decoding(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError:
            raise InputRefused(
                f"Refused {self.label}: it is not {self._encoding} text. Save it as UTF-8, or name its encoding, "
                "as in `csv: {encoding: cp1252}` or `utf-16` (--encoding)."
            ) from None


def _headers(lines: list[str], delimiter: str, wanted: Collection[str]) -> Iterator[_Header]:
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        for row in rows:
            if any(cells := [cell.strip() for cell in row]):
                yield _Header(Rating.of(cells, wanted), delimiter, cells, rows.line_num)
    except csv.Error:
        return


def _end_of_lines(text: bytes) -> int:
    """Just past the last line break, or 0. A last carriage return does not count, since a line feed may follow."""
    return (text.rfind(b"\n") if b"\n" in text else text.rfind(b"\r", 0, -1)) + 1


def _count_lines(text: bytes) -> int:
    characters, has_returns, lines = np.frombuffer(text, np.uint8), b"\r" in text, 1
    for start in range(0, len(text), _HEAD_BYTES):  # in parts that stay in the cache
        part = characters[start : start + _HEAD_BYTES + 1]
        lines += int(np.count_nonzero(part[:-1] == ord("\n")))
        if has_returns:
            lines += int(np.count_nonzero((part[:-1] == ord("\r")) & (part[1:] != ord("\n"))))
    return lines


def _last_line(text: bytes) -> bytes:
    end = len(text) - (2 if text.endswith(b"\r\n") else text.endswith((b"\n", b"\r")))
    start = text.rfind(b"\n", 0, end) + 1
    return text[text.rfind(b"\r", start, end) + 1 or start : end]


def _describe(row: pyarrow.csv.InvalidRow, lines: list[bytes], lines_before: int) -> str:
    text = row.text.strip().encode()
    line_number = next(
        (line_number for line_number, line in enumerate(lines, lines_before + 1) if line.strip() == text), None
    )
    return f'{f"Line {line_number:,}" if line_number else "One"} has {row.actual_columns}: "{row.text[:80]}".'
