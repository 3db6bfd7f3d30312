"""The files below a folder or pattern, listed level by level so that a filtered partition is never opened."""

import os
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase

from pyarrow.fs import FileSelector

from offby.errors import InputRefused
from offby.reading.partitions import Window, calendar_of
from offby.storage import Location

MAX_FILES = 200_000
DELTA_LOG = "_delta_log"

Pattern = tuple[str, ...]  # one step for each level of folders


@dataclass(frozen=True)
class _Entry:
    path: str
    is_folder: bool
    is_link: bool = False

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)


@dataclass(frozen=True)
class _Match:
    entry: _Entry
    rest: Pattern  # what is still to match below it


def is_pattern(text: str) -> bool:
    return re.search(r"[*?[]", text) is not None


def _is_hidden(name: str) -> bool:
    return name.startswith(("_", "."))


class Walk:
    def __init__(self, root: Location, window: Window, output: str) -> None:
        self._root, self._window, self._output = root, window, output
        self._visited: set[tuple[str, Pattern]] = set()
        self.filtered_out = False

    def files(self, is_folder: bool) -> list[str]:
        steps = self._root.path.split("/")
        fixed = len(steps) if is_folder else next((depth for depth, step in enumerate(steps) if is_pattern(step)), None)
        if fixed is None:
            return []
        top = "/".join(steps[:fixed]) or "/"
        self._check_above(top)
        level, found = [_Match(_Entry(top, is_folder=True), tuple(steps[fixed:]))], list[str]()
        while level:
            matches = [match for folder in self._unvisited(level) for match in self._matches(folder)]
            found += [match.entry.path for match in matches if not match.entry.is_folder and set(match.rest) <= {"**"}]
            if len(found) > MAX_FILES:
                raise InputRefused(f"Refused {self._root}: it holds more than {MAX_FILES:,} files, the limit.")
            level = self._in_window([match for match in matches if match.entry.is_folder])
        return found

    def _unvisited(self, folders: list[_Match]) -> Iterator[_Match]:
        """Links can lead to one folder twice, or in a circle."""
        for folder in sorted(folders, key=lambda visit: (visit.entry.is_link, visit.entry.path)):
            path = folder.entry.path
            visit = os.path.realpath(path) if self._root.local else path, folder.rest
            if visit not in self._visited:
                self._visited.add(visit)
                yield folder

    def _in_window(self, folders: list[_Match]) -> list[_Match]:
        kept = self._window.keeps([calendar_of(f"{folder.entry.path}/") for folder in folders])
        self.filtered_out |= not all(kept)
        return [folder for folder, keep in zip(folders, kept, strict=True) if keep]

    def _matches(self, folder: _Match) -> Iterator[_Match]:
        entries, pattern = self._entries(folder.entry.path), folder.rest
        if {"run.json", "metrics.parquet"} <= {entry.name for entry in entries}:
            return  # offby's own results
        for entry in entries:
            if (_is_hidden(entry.name) and pattern[:1] != (entry.name,)) or entry.path == self._output:
                continue
            rests = list(_rests(entry, pattern))
            if rests and not (entry.is_link and self._is_alias(entry, pattern)):
                yield from (_Match(entry, rest) for rest in rests)

    def _is_alias(self, link: _Entry, pattern: Pattern) -> bool:
        """Whether the link, such as `latest`, is another name for what the walk reaches under its own name."""
        if not os.path.exists(link.path):
            raise InputRefused(
                f"Refused {link.path}: it is a link to {os.readlink(link.path)}, which does not exist. "
                "Mend the link or remove it."
            )
        root, target = os.path.realpath(self._root.path), os.path.realpath(link.path)
        above = os.path.commonpath([root, target]) == target
        return not pattern and (above or not any(map(_is_hidden, os.path.relpath(target, root).split(os.sep))))

    def _entries(self, folder: str) -> list[_Entry]:
        """The folder's content, unless it is a table whose log decides which files count."""
        entries = self._list(folder)
        names = {entry.name for entry in entries}
        if DELTA_LOG in names:
            raise InputRefused(
                f"Refused {self._root}: {self._root.with_path(folder)} is a Delta table, and its parquet files include "
                "deleted rows. Name the table's own folder, and choose its partitions with `partitions`."
            )
        iceberg = {"metadata", "data"} <= names and any(
            entry.name.endswith("metadata.json") for entry in self._list(f"{folder}/metadata")
        )
        if iceberg or ".hoodie" in names:
            raise InputRefused(
                f"Refused {self._root}: {folder} is a table in {'Iceberg' if iceberg else 'Hudi'} format, and its "
                "parquet files include deleted rows. Export a snapshot as plain parquet, or pass the table to "
                "offby.evaluate() as a frame."
            )
        return entries

    def _list(self, folder: str) -> list[_Entry]:
        if not self._root.local:
            found = self._root.fs.get_file_info(FileSelector(folder, allow_not_found=True))
            return [_Entry(visit.path, not visit.is_file) for visit in found]
        if not os.path.isdir(folder):
            return []
        with os.scandir(folder) as entries:  # pyarrow would pass over a dangling link without a word
            return [
                _Entry(posixpath.join(folder, entry.name), os.path.isdir(entry), entry.is_symlink())
                for entry in entries
                if entry.is_symlink() or entry.is_dir() or entry.is_file()
            ]

    def _check_above(self, folder: str) -> None:
        while "=" in (name := posixpath.basename(folder)) or name == "data":
            folder = posixpath.dirname(folder)
            try:
                self._entries(folder)
            except OSError:  # a reader may be allowed its own partition only
                return


def _rests(entry: _Entry, pattern: Pattern) -> Iterator[Pattern]:
    """What is left of the pattern below the entry, for each way in which the entry matches it."""
    if pattern[:1] == ("**",):
        if entry.is_folder or len(pattern) == 1:
            yield pattern
        pattern = pattern[1:]
        if not pattern:
            return
    if not pattern or entry.name == pattern[0] or fnmatchcase(entry.name, pattern[0]):
        yield pattern[1:]
