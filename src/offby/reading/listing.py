"""Which files a path, folder, pattern or table means, and whether they have changed."""

import hashlib
import os
from collections.abc import Hashable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import datetime
from typing import TypeVar

import pyarrow as pa
from pyarrow.fs import FileType

from offby.config.settings import Config
from offby.errors import InputRefused
from offby.reading import delta
from offby.reading.partitions import Partitions, Window, calendar_of, partitions_of
from offby.reading.walking import DELTA_LOG, Walk, is_pattern
from offby.storage import Location, reading
from offby.words import listing

_NOT_DATA = (".md", ".yaml", ".yml", ".html", ".log", ".json", ".py", ".crc", ".metadata", "_$folder$")


@dataclass(frozen=True)
class Listed:
    """One data file, and the columns that its place gives it."""

    location: Location
    partitions: Partitions
    constants: Mapping[str, pa.Scalar]  # the value of each of these columns, unless the file stores it

    @classmethod
    def in_folders(cls, location: Location) -> "Listed":
        partitions = partitions_of(location.path)
        return cls(
            location,
            calendar_of(location.path),
            {key: pa.scalar(value, pa.string()) for key, value in partitions.items()},
        )


F = TypeVar("F", Listed, delta.DeltaFile)


@dataclass(frozen=True)
class Listing:
    """The files of one location at one moment."""

    root: Location
    files: list[Listed]
    skipped: list[Location]  # what lies among them but is plainly no table
    stamps: list[str] = field(repr=False)
    version: int | None = None  # of a Delta table

    @property
    def fingerprint(self) -> str:
        lines = (f"{file.location}\0{stamp}" for file, stamp in zip(self.files, self.stamps, strict=True))
        digest = hashlib.sha256("\n".join(lines).encode(errors="surrogateescape")).hexdigest()[:32]
        return digest if self.version is None else f"v{self.version}-{digest}"

    def changed(self) -> list[Location]:
        if self.version is not None:  # a later commit leaves this version's files as they are
            return []
        now = _stamps(self.files)
        return [file.location for number, file in enumerate(self.files) if self.stamps[number] != now[number]]


def list_files(location: str, config: Config, *, filtered: bool = True, due: datetime | None = None) -> Listing:
    root = Location.at(location)
    window = Window(config.partitions if filtered else {}, config, str(root), due)
    walk = Walk(root, window, Location.at(config.output).path)
    with reading(root):
        kind = root.fs.get_file_info(root.path).type
        if kind == FileType.Directory and root.fs.get_file_info((root / DELTA_LOG).path).type == FileType.Directory:
            return _list_delta_table(root, location, window)
        paths = [root.path] if kind == FileType.File else walk.files(is_folder=kind == FileType.Directory)
    skipped = [] if kind == FileType.File else [path for path in paths if path.lower().endswith(_NOT_DATA)]
    found = [Listed.in_folders(root.with_path(path)) for path in sorted(set(paths) - set(skipped))]
    if not found and not walk.filtered_out:
        exists = kind != FileType.NotFound or is_pattern(root.path)
        raise InputRefused(f"Refused {root}: {'there is no data file' if exists else 'it does not exist'}.")
    files = each_once(_in_window(root, found, window))
    return Listing(root, files, [root.with_path(path) for path in skipped], _stamps(files))


def _list_delta_table(root: Location, url: str, window: Window) -> Listing:
    table = delta.snapshot(root, url)
    if unknown := [key for key in window.filters if key not in table.partition_keys]:
        keys = listing(table.partition_keys) or "nothing"
        raise InputRefused(f'Refused {root}: `partitions` filters on "{unknown[0]}", and it is partitioned by {keys}.')
    if not table.files:
        raise InputRefused(f"Refused {root}: version {table.version} of this Delta table has no rows.")
    chosen = _in_window(root, table.files, window)
    delta.refuse_deletion_vectors(root, chosen)
    files = [Listed(file.location, file.partitions, file.constants) for file in chosen]
    return Listing(root, files, [], [table.table_id] * len(files), table.version)


def each_once(files: Iterable[Listed]) -> list[Listed]:
    """The files without those that are an earlier one under another name. Its own name wins over a link's."""
    chosen: dict[Hashable, Listed] = {}
    for file in files:
        location = file.location
        if not location.local:
            chosen.setdefault(str(location), file)
            continue
        with reading(location):
            stat = os.stat(location.path)
        identity = (stat.st_dev, stat.st_ino) if stat.st_ino else location.path
        if identity not in chosen or _is_linked(chosen[identity].location) > _is_linked(location):
            chosen[identity] = file
    return list(chosen.values())


def _is_linked(location: Location) -> bool:
    return os.path.realpath(location.path) != location.path


def _in_window(root: Location, files: list[F], window: Window) -> list[F]:
    for key in window.filters:
        if unpartitioned := [file.location for file in files if key not in file.partitions]:
            raise InputRefused(
                f'Refused {unpartitioned[0]}: `partitions` filters on "{key}", but no folder is {key}=….'
            )
    kept = window.keeps([file.partitions for file in files])
    if not any(kept):
        raise InputRefused(f"Refused {root}: no partition passes the `partitions` filter.")
    return [file for file, keep in zip(files, kept, strict=True) if keep]


def _stamps(files: list[Listed]) -> list[str]:
    locations = [file.location for file in files]
    if all(location.local for location in locations):
        return list(map(_stamp, locations))
    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(_stamp, locations))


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
