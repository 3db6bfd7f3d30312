"""Which files a path, folder or pattern means, and whether they have changed."""

import hashlib
import os
import posixpath
import re
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from fnmatch import fnmatchcase
from urllib.parse import unquote
from zoneinfo import ZoneInfo

from pyarrow.fs import FileInfo, FileSelector, FileType

from offby.config.settings import Config, PartitionFilter
from offby.errors import InputRefused
from offby.storage import Location, reading
from offby.words import natural_key

MAX_FILES = 200_000
_NOT_DATA = (".md", ".yaml", ".yml", ".html", ".log", ".json", ".py", ".crc", "_$folder$")


@dataclass(frozen=True)
class Listing:
    """The files of one location at one moment."""

    root: Location
    files: list[Location]
    skipped: list[Location]  # what lies among them but is plainly no table
    stamps: list[str] = field(repr=False)

    @property
    def fingerprint(self) -> str:
        lines = (f"{file}\0{stamp}" for file, stamp in zip(self.files, self.stamps, strict=True))
        return hashlib.sha256("\n".join(lines).encode(errors="surrogateescape")).hexdigest()[:32]

    def changed(self) -> list[Location]:
        return [f for f, then, now in zip(self.files, self.stamps, _stamps(self.files), strict=True) if then != now]


def list_files(location: str, config: Config, *, filtered: bool = True) -> Listing:
    root = Location.at(location)
    with reading(root):
        kind = root.fs.get_file_info(root.path).type
        walk = _Walk(root, config, config.partitions if filtered else {})
        paths = [root.path] if kind == FileType.File else walk.files(is_folder=kind == FileType.Directory)
    skipped = [] if kind == FileType.File else [path for path in paths if path.lower().endswith(_NOT_DATA)]
    files = [root.with_path(path) for path in sorted(set(paths) - set(skipped))]
    if not files:
        why = "no partition passes the `partitions` filter" if walk.filtered_out else "there is no data file"
        why = "it does not exist" if kind == FileType.NotFound and not _is_pattern(root.path) else why
        raise InputRefused(f"Refused {root}: {why}.")
    for key in walk.filters if filtered else ():
        if unpartitioned := [file for file in files if key not in partitions_of(file.path)]:
            raise InputRefused(
                f'Refused {unpartitioned[0]}: `partitions` filters on "{key}", but no folder is {key}=….'
            )
    return Listing(root, files, [root.with_path(path) for path in skipped], _stamps(files))


def partitions_of(path: str) -> dict[str, str | None]:
    """The `key=value` folders above a file."""
    pairs = (folder.partition("=") for folder in path.split("/")[:-1] if "=" in folder)
    return {unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for key, _, value in pairs}


def _stamps(files: list[Location]) -> list[str]:
    if all(file.local for file in files):
        return list(map(_stamp, files))
    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(_stamp, files))


def _stamp(file: Location) -> str:
    """Changes with every write. A copy can keep size and modification time, but not the change time or the ETag."""
    if file.local:
        try:
            stat = os.stat(file.path)
        except FileNotFoundError:
            return "absent"
        return f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns} {stat.st_ino}"
    with reading(file), file.fs.open_input_file(file.path) as opened:
        return f"{opened.size()} {sorted(opened.metadata().items())}"


def _is_pattern(text: str) -> bool:
    return re.search(r"[*?[]", text) is not None


class _Walk:
    """Lists level by level, so that a partition that is filtered out is never opened."""

    def __init__(self, root: Location, config: Config, filters: Mapping[str, PartitionFilter]) -> None:
        self.root, self.filters, self.filtered_out = root, filters, False
        self.output = Location.at(config.output).path
        self.today = datetime.now(ZoneInfo(config.schedule.timezone if config.schedule else "UTC")).date()

    def files(self, is_folder: bool) -> list[str]:
        steps = self.root.path.split("/")
        fixed = len(steps) if is_folder else next((i for i, step in enumerate(steps) if _is_pattern(step)), None)
        if fixed is None:
            return []
        top = "/".join(steps[:fixed]) or "/"
        self._check_above(top)
        level, found = [(top, tuple(steps[fixed:]))], []
        while level:
            matches = [match for folder, pattern in level for match in self._matches(folder, pattern)]
            found += [entry.path for entry, rest in matches if entry.is_file and set(rest) <= {"**"}]
            if len(found) > MAX_FILES:
                raise InputRefused(f"Refused {self.root}: it holds more than {MAX_FILES:,} files, the limit.")
            level = self._wanted([(entry.path, rest) for entry, rest in matches if entry.type == FileType.Directory])
        return found

    def _entries(self, folder: str) -> list[FileInfo]:
        entries = self.root.fs.get_file_info(FileSelector(folder, allow_not_found=True))
        names = {entry.base_name for entry in entries}
        iceberg = {"metadata", "data"} <= names and any(
            entry.base_name.endswith("metadata.json") for entry in self._entries(f"{folder}/metadata")
        )
        if table := "Delta" if "_delta_log" in names else "Hudi" if ".hoodie" in names else iceberg and "Iceberg":
            raise InputRefused(
                f"Refused {self.root}: {folder} is a table in {table} format, and its parquet files include deleted "
                "rows. Export a snapshot as plain parquet, or pass the table to offby.evaluate() as a frame."
            )
        return entries

    def _check_above(self, folder: str) -> None:
        while "=" in (name := posixpath.basename(folder)) or name == "data":
            folder = posixpath.dirname(folder)
            try:
                self._entries(folder)
            except OSError:  # a reader may be allowed its own partition only
                return

    def _matches(self, folder: str, pattern: tuple[str, ...]) -> Iterable[tuple[FileInfo, tuple[str, ...]]]:
        entries = self._entries(folder)
        if {"run.json", "metrics.parquet"} <= {entry.base_name for entry in entries}:
            return  # offby's own results
        for entry in entries:
            name = entry.base_name
            if (name.startswith(("_", ".")) and pattern[:1] != (name,)) or entry.path == self.output:
                continue
            rest = pattern
            if rest[:1] == ("**",):
                if not entry.is_file or len(rest) == 1:
                    yield entry, rest
                rest = rest[1:]
                if not rest:
                    continue
            if not rest or name == rest[0] or fnmatchcase(name, rest[0]):
                yield entry, rest[1:]

    def _wanted(self, folders: list[tuple[str, tuple[str, ...]]]) -> list[tuple[str, tuple[str, ...]]]:
        for key, wanted in self.filters.items():
            values = {path: partitions_of(posixpath.basename(path) + "/") for path, _ in folders}
            kept = self._kept({found[key] or "" for found in values.values() if key in found} - {""}, key, wanted)
            before = len(folders)
            folders = [each for each in folders if key not in values[each[0]] or values[each[0]][key] in kept]
            self.filtered_out |= len(folders) < before
        return folders

    def _kept(self, values: set[str], key: str, wanted: PartitionFilter) -> set[str]:
        kept = sorted(values if wanted.values is None else values & set(wanted.values), key=natural_key)
        if wanted.start:
            kept = [value for value in kept if natural_key(value) >= natural_key(wanted.start)]
        if wanted.to:
            kept = [v for v in kept if natural_key(v) <= natural_key(wanted.to) or v.startswith(f"{wanted.to}-")]
        if wanted.last_days:
            first = self.today - timedelta(wanted.last_days - 1)
            kept = [value for value in kept if first <= self._date(key, value) <= self.today]
        return set(kept[-wanted.last :] if wanted.last else kept)

    def _date(self, key: str, value: str) -> date:
        try:
            return datetime.fromisoformat(value).date()
        except ValueError:
            raise InputRefused(f"Refused {self.root}: `last_days` needs ISO dates, not {key}={value}.") from None
