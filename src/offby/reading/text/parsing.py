"""The needed columns of text tables, parsed once into the types that the settings call for, and staged."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

import pyarrow as pa

from offby.config.settings import Config
from offby.parallel import ordered_map
from offby.reading.batch import Batch, Layout, Origin
from offby.reading.files import renamed, repeated
from offby.reading.problems import Problems, not_a_number
from offby.reading.source import Needs, spelled_names
from offby.reading.staging import Scratch, StagedFile
from offby.reading.text import labels, numbers
from offby.reading.text.labels import LabelKinds
from offby.reading.text.table import TextTable
from offby.reading.times import INSTANT, iso_times
from offby.reading.values import OFFSET_TIME, truths, try_cast


@dataclass(frozen=True)
class _Cells:
    """Consecutive rows of one table, under the names that the settings use."""

    text: pa.RecordBatch
    constants: Mapping[str, pa.Scalar]
    origin: Origin
    mark: str


@dataclass(frozen=True)
class _Staged:
    file: StagedFile
    mark: str
    label_kinds: dict[str, LabelKinds]
    problems: Problems


@dataclass(frozen=True)
class Parser:
    needs: Needs
    config: Config
    scratch: Scratch
    threads: int

    def stage(self, tables: Sequence[TextTable], most_blocks: int | None = None) -> list[StagedFile]:
        """Refuses the tables if a cell that must be a number is none."""
        blocks, problems, kinds = list[_Staged](), Problems(), dict[str, LabelKinds]()
        for block in ordered_map(self._stage, islice(self._cells(tables), most_blocks), self.threads):
            problems.merge(block.problems)
            for name in list(block.label_kinds):
                kinds.setdefault(name, LabelKinds()).merge(block.label_kinds[name])
                block.label_kinds[name] = kinds[name]
            blocks.append(block)
        problems.refuse(sum(block.file.rows for block in blocks))
        settled = {name: label_kinds.settled(name in self.needs.ids) for name, label_kinds in kinds.items()}
        return [_with_types(block, settled) for block in blocks]

    def _cells(self, tables: Sequence[TextTable]) -> Iterator[_Cells]:
        for table, names in zip(tables, spelled_names(tables, self.needs.all), strict=True):
            stored = {name: own for name, own in names.items() if own in table.positions}
            constants = {name: table.constants[own] for name, own in names.items() if name not in stored}
            columns = list(dict.fromkeys(stored.values())) or [next(iter(table.positions))]  # to count the rows
            mark, row = self._mark(table, stored), 0
            for batch in table.cells(columns, mark, self.threads):
                text = renamed(batch, stored) if stored else batch.select([])
                yield _Cells(text, constants, Origin(table.label, row, len(batch)), mark)
                row += len(batch)
            if not row:
                empty = pa.record_batch({name: pa.array([], pa.string()) for name in stored})
                yield _Cells(empty, constants, Origin(table.label, 0, 0), mark)

    def _mark(self, table: TextTable, stored: Mapping[str, str]) -> str:
        if self.config.csv.decimal:
            return self.config.csv.decimal
        declared = list(dict.fromkeys(own for name, own in stored.items() if name in self.needs.numbers))
        if declared and (mark := table.decimal_mark(declared)):
            return mark
        evidence = numbers.MarkEvidence()  # with only whole numbers there, the other columns may show it
        for name in stored.values():
            evidence.add(name, table.sample[name])
        return evidence.mark or "."

    def _stage(self, cells: _Cells) -> _Staged:
        needs, problems, kinds = self.needs, Problems(), {}
        columns = {name: repeated(value, cells.origin.rows) for name, value in cells.constants.items()}
        as_typed = Batch(cells.text, Layout(dict.fromkeys(cells.text.column_names, pa.string())), (cells.origin,))
        ids = needs.ids if set(needs.ids) <= set(cells.text.column_names) else ()
        for name in cells.text.column_names:
            text, typed = cells.text[name], None
            if name in needs.numbers:
                parsed = numbers.parse_numbers(text, cells.mark)
                if parsed.unreadable is not None:
                    problems.note(not_a_number(name, cells.mark), as_typed, truths(parsed.unreadable), ids)
                typed = None if name in needs.ids else parsed.values
            elif name in needs.times and not self.config.time_format:
                typed = _as_times(text)
            if typed is None or name in needs.groups:  # a slice keeps its spelling, unless that is a number's
                typed = labels.compact(text, repetitive=name in needs.groups)
                if name not in needs.names:
                    kinds[name] = LabelKinds.of(typed, cells.mark)
            columns[name] = typed
        staged = self.scratch.stage(pa.record_batch(columns), cells.origin.file, cells.origin.first_row)
        return _Staged(staged, cells.mark, kinds, problems)


def _as_times(text: pa.Array) -> pa.Array | None:
    """ISO 8601 needs no look at the other rows. Other spellings are settled over the whole input."""
    if text.null_count == len(text):
        return pa.nulls(len(text))
    if (dates := try_cast(text, pa.date32())) is not None:
        return dates
    times = iso_times(text)
    if times is None or times.offsets is None:
        return times and times.local
    return times.as_type(OFFSET_TIME if times.is_off_utc else INSTANT)


def _with_types(block: _Staged, settled: Mapping[str, pa.DataType | None]) -> StagedFile:
    file = block.file
    for name in block.label_kinds:
        kind, stored = settled[name], file.type_of(name)
        if kind is None and stored == pa.int64():
            kind = pa.string()
        if kind is not None and kind != stored:
            file = file.converted(name, kind, partial(labels.as_type, kind, block.mark))
    return file
