"""Which files a path, folder, pattern or table means, and whether they have changed."""

import hashlib
import os
from collections.abc import Hashable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from pyarrow.fs import FileType

from offby.config.settings import Config
from offby.errors import InputRefused
from offby.reading.partitions import Partitions, Window, partitions_of
from offby.reading.walking import Walk, is_pattern
from offby.storage import Location, reading

_NOT_DATA = (".md", ".yaml", ".yml", ".html", ".log", ".json", ".py", ".crc", ".metadata", "_$folder$")


@dataclass(frozen=True)
class Listed:
    """One data file, and the columns that its place gives it."""

    location: Location
    partitions: Partitions


@dataclass(frozen=True)
class Listing:
    """The files of one location at one moment."""

    root: Location
    files: list[Listed]
    skipped: list[Location]  # what lies among them but is plainly no table
    stamps: list[str] = field(repr=False)

    @property
    def fingerprint(self) -> str:
        lines = (f"{file.location}\0{stamp}" for file, stamp in zip(self.files, self.stamps, strict=True))
        return hashlib.sha256("\n".join(lines).encode(errors="surrogateescape")).hexdigest()[:32]

    def changed(self) -> list[Location]:
        now = _stamps(self.files)
        return [file.location for at, file in enumerate(self.files) if self.stamps[at] != now[at]]


def list_files(location: str, config: Config, *, filtered: bool = True) -> Listing:
    root = Location.at(location)
    window = Window(config.partitions if filtered else {}, config, str(root))
    walk = Walk(root, window, Location.at(config.output).path)
    with reading(root):
        kind = root.fs.get_file_info(root.path).type
        paths = [root.path] if kind == FileType.File else walk.files(is_folder=kind == FileType.Directory)
    skipped = [] if kind == FileType.File else [path for path in paths if path.lower().endswith(_NOT_DATA)]
    found = [Listed(root.with_path(path), partitions_of(path)) for path in sorted(set(paths) - set(skipped))]
    if not found and not walk.filtered_out:
        exists = kind != FileType.NotFound or is_pattern(root.path)
        raise InputRefused(f"Refused {root}: {'there is no data file' if exists else 'it does not exist'}.")
    files = each_once(_in_window(root, found, window))
    return Listing(root, files, [root.with_path(path) for path in skipped], _stamps(files))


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


def _in_window(root: Location, files: list[Listed], window: Window) -> list[Listed]:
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
