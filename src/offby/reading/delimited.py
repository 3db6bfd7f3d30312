"""CSV and TSV files, converted once to parquet with types that every row agrees with."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from offby.config.settings import Csv
from offby.errors import InputRefused
from offby.reading.values import is_missing_marker, truths
from offby.storage import Location, reading

_HEAD_LINES = 60
_FEW_VALUES = 1000
_TRUTH = pa.array(["true", "false"])
_TOTAL = pa.array(
    [
        spell(word) + colon
        for word in ("total", "totals", "grand total", "sum", "subtotal", "average", "summe", "gesamt", "totaal")
        for spell in (str.lower, str.upper, str.title, str.capitalize)
        for colon in ("", ":")
    ]
)
_SPACE = r" '’\x{a0}\x{202f}"
_NUMBER = {  # by decimal mark; thousands may be set off by the other mark or a space
    mark: rf"^[-+]?((\d+|[1-9]\d{{0,2}}([{other}{_SPACE}]\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?$"
    for mark, other in (".,", ",.")
}


def is_delimited(file: Location) -> bool:
    return re.search(r"(?i)\.(csv|tsv|txt|tab)(\.(gz|bz2|zst))?$", file.name) is not None


def convert(file: Location, target: Location, settings: Csv, wanted: Collection[str], keys: Collection[str]) -> None:
    """Write `file` to `target`. `wanted` names help to find the header; `keys` never become floats."""
    text = _Text(file, settings, {name.strip().casefold() for name in wanted})
    exact = {name.strip().casefold() for name in keys}
    columns, last = [_Evidence(name, name.casefold() in exact) for name in text.names], dict[str, str | None]()
    for batch in text.batches():
        for column, values in zip(columns, batch.columns, strict=True):
            column.add(values)
        last = batch.slice(len(batch) - 1).to_pylist()[0] if len(batch) else last
    _refuse_a_total(file, columns, last)
    mark = settings.decimal or _decimal_mark(text, columns)
    schema = pa.schema([(column.name, column.type(mark)) for column in columns])
    with pq.ParquetWriter(target.path, schema, compression="lz4", use_dictionary=False) as writer:
        for batch in text.batches():
            typed = [_typed(values, kind, mark) for values, kind in zip(batch.columns, schema.types, strict=True)]
            writer.write_batch(pa.record_batch(typed, schema))


class _Text:
    """The file's cells as text, below its header."""

    def __init__(self, file: Location, settings: Csv, wanted: set[str]) -> None:
        self.file, self.encoding, self.wanted = file, settings.encoding, wanted
        with self._open() as stream:
            text = io.TextIOWrapper(stream, self.encoding, newline="")
            head = "".join(islice(iter(lambda: text.readline(1 << 20), ""), _HEAD_LINES)).removeprefix("\ufeff")
        candidates = [c for d in settings.delimiter or ",;\t|" for c in self._headers(head, d)]
        if not candidates:
            raise InputRefused(f"Refused {file}: it is empty.")
        _, self.delimiter, self.skipped, header = max(candidates, key=lambda candidate: candidate[0])
        self.width = len(header)
        self.positions = [at for at, name in enumerate(header) if name]
        self.names = [header[at] for at in self.positions]
        if repeated := [name for name in self.names if self.names.count(name) > 1]:
            raise InputRefused(f'Refused {file}: its header names "{repeated[0]}" more than once. Rename all but one.')

    def _headers(self, head: str, delimiter: str) -> Iterator[tuple[tuple[int, int], str, int, list[str]]]:
        """Each line as a header, rated by the wanted names in it and then by how many names it has."""
        rows = csv.reader(io.StringIO(head, newline=""), delimiter=delimiter, skipinitialspace=True)
        try:
            for row in rows:
                if any(cells := [cell.strip() for cell in row]):
                    named = sum(bool(re.search(r"[^\W\d]", cell)) for cell in cells)
                    yield (len({c.casefold() for c in cells} & self.wanted), named), delimiter, rows.line_num, cells
        except csv.Error:
            return

    @contextmanager
    def _open(self) -> Iterator[pa.NativeFile]:
        advice = "Save it as UTF-8, or name its encoding, as in `csv: {encoding: cp1252}` or `utf-16`."
        try:
            with reading(self.file), self.file.fs.open_input_stream(self.file.path) as stream:
                yield stream
        except UnicodeError:
            raise InputRefused(f"Refused {self.file}: it is not {self.encoding} text. {advice}") from None

    def batches(self) -> Iterator[pa.RecordBatch]:
        broken: list[pyarrow.csv.InvalidRow] = []

        def on_invalid(row: pyarrow.csv.InvalidRow) -> str:
            if row.text.strip(f' \t"{self.delimiter}') and len(broken) < 1000:
                broken.append(row)
            return "skip"

        names = list(map(str, range(self.width)))
        with self._open() as stream:
            text = io.TextIOWrapper(stream, self.encoding, newline="")
            for _ in range(self.skipped):
                text.readline()
            for batch in pyarrow.csv.open_csv(
                _Encoded(text),
                pyarrow.csv.ReadOptions(use_threads=False, block_size=8 << 20, column_names=names),
                pyarrow.csv.ParseOptions(
                    delimiter=self.delimiter, newlines_in_values=True, invalid_row_handler=on_invalid
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            ):
                cells = [pc.utf8_trim_whitespace(batch.column(at)) for at in self.positions]
                filled = [pc.not_equal(each, "") for each in cells]
                rows = filled[0]
                for each in filled[1:]:
                    rows = pc.or_(rows, each)
                cells = [pc.if_else(present, each, None) for present, each in zip(filled, cells, strict=True)]
                yield pa.record_batch(cells, self.names).filter(rows)
        if broken:
            row = broken[0]
            raise InputRefused(
                f"Refused {self.file}: {len(broken):,}{'+' * (len(broken) == 1000)} of its rows do not have the "
                f'header\'s {self.width} fields. Row {row.number} has {row.actual_columns}: "{row.text[:80]}".'
            )


class _Encoded(io.RawIOBase):
    """The rest of a text stream as UTF-8, which is what pyarrow parses."""

    def __init__(self, text: io.TextIOWrapper) -> None:
        self._text, self._start = text, b"\n"  # pyarrow calls a file with no line at all an error

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        start, self._start = self._start, b""
        return start + self._text.read(size // 4 - 1).encode()


@dataclass
class _Evidence:
    """What all the values of one column allow it to be."""

    name: str
    exact: bool
    filled: bool = False
    totals: int = 0  # cells that say "Total" or the like
    integers: bool = True
    booleans: bool = True
    marks: set[str] = field(default_factory=lambda: set(".,"))  # the decimal marks under which all are numbers
    marked: str | None = None  # a value that has a point or a comma in it
    zero_padded: bool = False
    distinct: set[str] | None = field(default_factory=set)

    def add(self, values: pa.Array) -> None:
        values = values.drop_null()
        if not len(values):
            return
        self.filled = True
        self.totals += pc.is_in(values, _TOTAL).true_count
        self.booleans = self.booleans and _all(pc.is_in(pc.utf8_lower(values), _TRUTH))
        self.integers = self.integers and _are_integers(values)
        if not self.marks or self.exact:
            return
        if self.distinct is not None:
            self.distinct.update(values.unique()[: _FEW_VALUES + 1].to_pylist())
            self.distinct = self.distinct if len(self.distinct) <= _FEW_VALUES else None
        if not self.integers:
            values = _without_blanks(values).drop_null()
            self.marks = {mark for mark in self.marks if _all(pc.match_substring_regex(values, _NUMBER[mark]))}
            self.zero_padded = self.zero_padded or pc.any(pc.match_substring_regex(values, r"^0\d")).as_py()
            if self.marked is None and len(marked := values.filter(pc.match_substring_regex(values, r"\d\D\d"))):
                self.marked = marked[0].as_py()

    def type(self, mark: str) -> pa.DataType:
        """Whatever stays text is still read as numbers where the settings use it as numbers."""
        if not self.filled:
            return pa.null()
        if self.integers or self.booleans:
            return pa.int64() if self.integers else pa.bool_()
        if self.exact or mark not in self.marks or self.marked is None or self.zero_padded:
            return pa.string()
        if self.distinct is not None and mark == "." and not any(re.search(r"\d[^\d.e]\d", v) for v in self.distinct):
            numbers = _typed(pa.array(list(self.distinct), pa.string()), pa.float64(), mark).drop_null()
            if len(numbers.unique()) < len(numbers):
                return pa.string()  # codes such as 1.1 and 1.10
        return pa.float64()


def _refuse_a_total(file: Location, columns: list[_Evidence], last: dict[str, str | None]) -> None:
    for column in columns:
        if column.totals == 1 and last[column.name] in _TOTAL.to_pylist():
            raise InputRefused(
                f'Refused {file}: its last row says "{last[column.name]}" in "{column.name}", so it looks like a '
                "summary of the others. Remove it or, if it is a row to score, move it up."
            )


def _all(array: pa.Array) -> bool:
    return bool(truths(array).all())


def _are_integers(values: pa.Array) -> bool:
    try:
        return bool(values.cast(pa.int64()).cast(pa.string()).equals(values))
    except pa.ArrowInvalid:
        return False


def _without_blanks(values: pa.Array) -> pa.Array:
    values = pc.replace_substring(values, "−", "-")
    return pc.if_else(is_missing_marker(values), None, values)


def _typed(values: pa.Array, kind: pa.DataType, mark: str) -> pa.Array:
    if kind == pa.float64():
        values = pc.replace_substring_regex(_without_blanks(values), f"[{',' if mark == '.' else '.'}{_SPACE}]", "")
        values = pc.replace_substring(values, ",", ".")
    return pa.nulls(len(values)) if kind == pa.null() else values.cast(kind)


def _decimal_mark(text: _Text, columns: list[_Evidence]) -> str:
    numeric = [c for c in columns if c.marks and c.marked and not c.exact and re.search("[.,]", c.marked)]
    numeric = [column for column in numeric if column.name.casefold() in text.wanted] or numeric
    certain = {mark: column for column in numeric if len(column.marks) == 1 for mark in column.marks}
    if len(certain) == 1:
        return next(iter(certain))
    doubtful = list(certain.values()) or [c for c in numeric if text.delimiter == ";" or "," in (c.marked or "")]
    if doubtful:
        examples = " and ".join(f'"{column.marked}" in "{column.name}"' for column in doubtful[:2])
        raise InputRefused(
            f"Refused {text.file}: {examples} leave it open whether the decimal mark is a point or a comma. "
            'Set `csv: {decimal: "."}` or `csv: {decimal: ","}`.'
        )
    return "."
