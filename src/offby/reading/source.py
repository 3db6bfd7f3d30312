"""Any number of files as one stream of batches that can be read again and again."""

import graphlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import pyarrow as pa

from offby.errors import InputRefused
from offby.reading import files as file_module
from offby.reading.batch import Batch, Layout, Origin
from offby.reading.files import Described, File, Fragment, find_column, renamed
from offby.reading.values import (
    OFFSET_TIME,
    common_type,
    is_fractional,
    is_number,
    is_text,
    is_time,
    may_hold_numbers,
    to_text,
)
from offby.words import count, listing, suggestion


@dataclass(frozen=True)
class Needs:
    """The columns to read, by the way in which they are used. One column may be used in several ways."""

    numbers: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()  # few distinct values
    times: tuple[str, ...] = ()
    ids: tuple[str, ...] = ()
    keys: tuple[str, ...] = ()  # many distinct values
    others: tuple[str, ...] = ()
    names: tuple[str, ...] = ()  # kept as they are typed, even where they look like numbers

    @property
    def all(self) -> list[str]:
        return list(
            dict.fromkeys([*self.numbers, *self.groups, *self.times, *self.ids, *self.keys, *self.others, *self.names])
        )

    def only(self, columns: Collection[str]) -> "Needs":
        return Needs(*(tuple(name for name in names if name in columns) for names in vars(self).values()))


@dataclass(frozen=True)
class NamedFragment:
    fragment: Fragment
    file: str
    names: Mapping[str, str]  # {a column's name in the settings: its name in this file}


@dataclass(frozen=True)
class Task:
    """One worker's next job: a fragment of a large file, or several small files."""

    fragments: tuple[NamedFragment, ...]
    layout: Layout
    groups: tuple[str, ...]

    @property
    def rows(self) -> int:
        return sum(planned.fragment.rows for planned in self.fragments)

    def batches(self, columns: Iterable[str]) -> Iterator[Batch]:
        """Small files are joined, since much of the work costs the same for a batch of any size."""
        wanted = self.layout.stored(columns)
        size = file_module.BATCH_ROWS // (1 + len(wanted) // 16)  # so that many models take no more memory
        held, origins = list[pa.RecordBatch](), list[Origin]()
        for planned in self.fragments:
            names, row = {name: planned.names[name] for name in wanted}, planned.fragment.first_row
            repetitive = [names[name] for name in self.groups if name in names]
            for data in planned.fragment.read(list(dict.fromkeys(names.values())), repetitive, size):
                data = renamed(data, names)
                if held and not data.schema.equals(held[0].schema):
                    yield self._joined(held, origins)
                held.append(data)
                origins.append(Origin(planned.file, row, len(data)))
                row = None if row is None else row + len(data)
                if sum(map(len, held)) >= size // 2:
                    yield self._joined(held, origins)
        if held:
            yield self._joined(held, origins)

    def _joined(self, held: list[pa.RecordBatch], origins: list[Origin]) -> Batch:
        batch = Batch(held[0] if len(held) == 1 else pa.concat_batches(held), self.layout, tuple(origins))
        held.clear()
        origins.clear()
        return batch


@dataclass(frozen=True)
class Source:
    label: str
    fragments: tuple[NamedFragment, ...]
    layout: Layout
    needs: Needs
    stored_types: Mapping[str, Collection[pa.DataType]]  # per column, the types that its files give it
    fractional: frozenset[str] = frozenset()  # columns that some file stores as floats or decimals
    numeric: frozenset[str] = frozenset()  # columns that every file stores as numbers
    orders: Mapping[str, list[str]] = field(default_factory=dict)  # of ordered categories
    origins: Mapping[str, str] = field(default_factory=dict)  # after matching: the file that a column came from

    @classmethod
    def of(cls, label: str, files: Sequence[File], needs: Needs) -> "Source":
        """Check that every file has the needed columns, and settle what they have in common."""
        fragments, with_rows, opened = [], [], list(zip(files, spelled_names(files, needs.all), strict=True))
        for file, names in opened:
            if found := file.fragments(list(dict.fromkeys(names.values()))):
                fragments += [NamedFragment(fragment, file.label, names) for fragment in found]
                with_rows.append((file, names))
        typed = with_rows or opened  # an empty part's types say nothing
        kinds = {name: {file.type_of(names[name]): file.label for file, names in typed} for name in needs.all}
        _check_types(kinds, needs)
        numeric = (name for name in kinds if {is_number(kind) for kind in kinds[name] if kind != pa.null()} == {True})
        source = cls(
            label,
            tuple(fragments),
            Layout({name: common_type(found_types) for name, found_types in kinds.items()}),
            needs,
            stored_types=kinds,
            fractional=frozenset(name for name, found_types in kinds.items() if any(map(is_fractional, found_types))),
            numeric=frozenset(numeric),
        )
        ordered = [n for n in needs.groups if any(getattr(kind, "ordered", False) for kind in kinds[n])]
        return replace(source, orders={name: _order(source, name) for name in ordered})

    @property
    def rows(self) -> int:
        return sum(planned.fragment.rows for planned in self.fragments)

    def tasks(self) -> list[Task]:
        tasks, held, rows = [], [], 0
        for number, planned in enumerate(self.fragments, 1):
            held.append(planned)
            rows += planned.fragment.rows
            if rows >= file_module.BATCH_ROWS or number == len(self.fragments):
                tasks.append(Task(tuple(held), self.layout, self.needs.groups))
                held, rows = [], 0
        return tasks

    def batches(self, columns: Iterable[str]) -> Iterator[Batch]:
        columns = list(columns)
        return (batch for task in self.tasks() for batch in task.batches(columns))


def spelled_names(files: Sequence[Described], columns: list[str]) -> list[dict[str, str]]:
    """Per file, its own spelling of each column's name. Refuses the files that lack one."""
    spellings, lacking = list[dict[str, str]](), dict[str, list[Described]]()
    for number, file in enumerate(files):
        if number and file.names == files[number - 1].names:
            spellings.append(spellings[-1])
        else:
            spellings.append({name: own for name in columns if (own := find_column(file, name)) is not None})
        for name in columns:
            if name not in spellings[-1]:
                lacking.setdefault(name, []).append(file)
    if lacking:
        raise no_columns(lacking)
    return spellings


def no_columns(lacking: Mapping[str, Sequence[Described]]) -> InputRefused:
    """One line per column, which names the files that lack it. The same advice comes once."""
    lines, said = [], set()
    for name, files in lacking.items():
        advice, labels = suggestion(name, files[0].names), listing((file.label for file in files), 3)
        lines.append(f'Refused {labels}: there is no column "{name}". {advice * (advice not in said)}'.rstrip())
        said.add(advice)
    return InputRefused("\n".join(lines))


def _check_types(kinds: Mapping[str, Mapping[pa.DataType, str]], needs: Needs) -> None:
    problems = [
        f'Refused {file}: "{name}" holds {kind}, and must hold numbers.'
        for name in needs.numbers
        for kind, file in kinds[name].items()
        if not may_hold_numbers(kind)
    ] + [
        f'Refused {file}: "{name}" holds {kind}, and rows cannot be told apart or grouped by that.'
        for name in [*needs.groups, *needs.ids, *needs.keys]
        for kind, file in kinds[name].items()
        if pa.types.is_nested(kind) and not is_time(kind)
    ]
    for name in needs.times:
        problems += [
            f'Refused {file}: "{name}" holds {kind}, and must hold dates, times or step numbers.'
            for kind, file in kinds[name].items()
            if not (is_time(kind) or is_text(kind) or is_number(kind) or kind == pa.null())
        ]
        zones = {_zone(kind): file for kind, file in kinds[name].items() if is_time(kind) and kind != OFFSET_TIME}
        if len(zones) > 1:
            where = listing(f"{zone} in {file}" for zone, file in zones.items())
            problems.append(f'Refused: "{name}" has {count(len(zones), "time zone")} ({where}). Save all in one.')
    if problems:
        raise InputRefused("\n".join(problems))


def _zone(kind: pa.DataType) -> str:
    zone = getattr(kind, "tz", None) or "no zone"
    return "UTC" if zone in ("Etc/UTC", "+00:00", "Z") else zone


def _order(source: Source, column: str) -> list[str]:
    """One order that agrees with the category order of every file, or none if they contradict each other."""
    orders = set()
    for planned in source.fragments:
        for data in planned.fragment.read([planned.names[column]], [], file_module.BATCH_ROWS):
            if getattr(data.column(0).type, "ordered", False):
                orders.add(tuple(to_text(data.column(0).dictionary).drop_null().to_pylist()))
            break
    graph = graphlib.TopologicalSorter[str]()
    for order in sorted(orders):
        for earlier, later in pairwise(order):
            graph.add(later, earlier)
    try:
        return list(graph.static_order())
    except graphlib.CycleError:
        return []
