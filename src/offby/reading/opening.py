"""An input's files, each opened in its own format."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from offby.config.settings import Config
from offby.errors import InputRefused
from offby.parallel import ordered_map
from offby.reading import files, roles
from offby.reading.files import Described, File
from offby.reading.frames import FrameFile
from offby.reading.inputs import Input
from offby.reading.listing import Listed
from offby.reading.parquet import ParquetFile
from offby.reading.source import Needs, Source
from offby.reading.staging import Scratch
from offby.reading.text.delimited import DelimitedFile
from offby.reading.text.parsing import Parser
from offby.reading.text.table import EmptyFile, TextTable
from offby.reading.text.worksheet import Worksheet
from offby.storage import Location, reading, writing

_PARQUET = re.compile(r"(?i)\.(parquet|pq|parq)$")
_WORKBOOK = re.compile(r"(?i)\.xls[xm]$")
_OTHER_FORMAT = re.compile(r"(?i)\.(ya?ml|xlsb?|ods|zip|feather|arrow|orc|jsonl?|pkl)$")
_DELIMITED = re.compile(r"(?i)\.(csv|tsv|txt|tab)(\.\w+)*$")  # also p.csv.gz, and batch inference's p.csv.out
_REMOTE_THREADS = 16
_MOST_REFUSALS = 10


@dataclass
class Opened:
    """An input has `typed` files or `text` tables, never both."""

    given: Input
    typed: list[File] = field(default_factory=list)
    text: list[TextTable] = field(default_factory=list)
    empty: list[Location] = field(default_factory=list)  # text files without even a header

    @property
    def files(self) -> Sequence[Described]:
        return self.typed or self.text

    def has(self, column: str) -> bool:
        return any(files.find_column(file, column) for file in self.files)


@dataclass(frozen=True)
class Opener:
    config: Config
    scratch: Scratch
    threads: int

    def open(self, given: Input) -> Opened:
        if not given.listings:
            return Opened(given, [FrameFile(given.frame, given.label)])
        opened, refusals = Opened(given), list[str]()
        remote = not all(file.location.local for file in given.files)
        results = ordered_map(self._try, given.files, _REMOTE_THREADS) if remote else map(self._try, given.files)
        for listed, result in zip(given.files, results, strict=True):
            if isinstance(result, EmptyFile):
                opened.empty.append(listed.location)
            elif isinstance(result, InputRefused):
                refusals.append(str(result))
            elif isinstance(result, TextTable):
                opened.text.append(result)
            else:
                opened.typed.append(result)
        if opened.empty and not opened.text:
            refusals += [f"Refused {location}: it is empty." for location in opened.empty]
        if refusals:
            more = ["(and more files)"] if len(refusals) > _MOST_REFUSALS else []
            raise InputRefused("\n".join(sorted(refusals)[:_MOST_REFUSALS] + more))
        if opened.typed and opened.text:
            odd = opened.text[0] if len(opened.text) <= len(opened.typed) else opened.typed[0]
            raise InputRefused(
                f"Refused {given.label}: it mixes text and parquet files, such as {odd.label}. "
                "Move one kind away, or choose the other with a pattern such as FOLDER/**/*.parquet."
            )
        return opened

    def source(self, opened: Opened, needs: Needs) -> Source:
        with writing("the temporary folder"):
            source = Source.of(opened.given.label, opened.typed or self._parser(needs).stage(opened.text), needs)
        opened.given.rows = source.rows or opened.given.rows
        return source

    def first_rows(self, opened: Opened) -> pa.RecordBatch:
        """With all their columns."""
        candidates: Sequence[File] = opened.typed
        for table in opened.text:
            if len(table.sample):
                with writing("the temporary folder"):
                    candidates = self._parser(Needs(others=tuple(table.names))).stage([table], most_blocks=1)
                break
        for file in candidates:
            for fragment in file.fragments(file.names):
                return next(fragment.read(file.names, [], files.BATCH_ROWS))
        raise InputRefused(f"Refused {opened.given.label}: it has no rows.")

    def _parser(self, needs: Needs) -> Parser:
        return Parser(needs, self.config, self.scratch, self.threads)

    def _try(self, listed: Listed) -> File | TextTable | InputRefused:
        try:
            return self._open(listed)
        except InputRefused as refusal:
            return refusal

    def _open(self, listed: Listed) -> File | TextTable:
        """By its name or, where that says nothing, by its content."""
        location, name = listed.location, listed.location.name
        if _PARQUET.search(name):
            return ParquetFile(location, listed.constants)
        if _WORKBOOK.search(name):
            return Worksheet(location, listed.constants, self.config.csv.sheet, roles.header_names(self.config))
        if other := _OTHER_FORMAT.search(name):
            advice = "Give a config with -c." if other[1].lower().endswith("ml") else "Save it as one of those."
            raise InputRefused(f"Refused {location}: offby reads parquet, CSV and .xlsx, not {other[0]}. {advice}")
        if not _DELIMITED.search(name):
            try:
                return ParquetFile(location, listed.constants)
            except InputRefused:
                if not _is_text(location):
                    raise
        return DelimitedFile(location, listed.constants, self.config.csv, roles.header_names(self.config))


def _is_text(location: Location) -> bool:
    """An empty file is not: it may be parquet that was never finished."""
    with reading(location), location.fs.open_input_stream(location.path) as stream:
        start = stream.read(1024)
    return bool(start) and not start.startswith(b"PAR1") and b"\0" not in start
