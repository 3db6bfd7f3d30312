"""A run's record and tables, and the folder that holds them: complete or absent."""

import json
import os
import secrets
import shutil
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from offby.errors import ConfigError, InputRefused
from offby.results.period_sums import write_period_sums
from offby.results.shape import fault_in
from offby.results.tables import SCHEMAS, as_current, verify
from offby.storage import Location, reading, replace_file, writing

FORMAT_VERSION = 1
RECORD, PERIOD_SUMS = "run.json", "period_sums.parquet"
# Two levels down, so that OUTPUT/NAME/*/metrics.parquet never matches an unfinished run.
_UNFINISHED = ".unfinished"
_ABANDONED_SECONDS = 24 * 3600
# A record lists its run's `tables`. One without that list has these.
_FIRST_TABLES = (
    *("metrics", "bias", "comparisons", "costs", "scenarios", "break_evens", "offsets", "findings", "large_errors"),
    *("extremes", "tails", "gates", "checks", "timeline", "error_distribution", "calibration", "trend"),
)


@dataclass(frozen=True)
class Run:
    record: dict[str, Any]  # the content of run.json
    tables: Mapping[str, pa.Table]
    period_sums: pa.Table | None = None  # of a run that has just been made


class Stamp(NamedTuple):
    run_id: str
    created_at: str


def new_run_id() -> Stamp:
    """An id that sorts by time, and that time."""
    now = datetime.now(UTC)
    return Stamp(f"{now:%Y%m%d-%H%M%S-%f}-{secrets.token_hex(2)}", now.isoformat(timespec="seconds"))


def as_json(record: Mapping[str, Any]) -> str:
    return json.dumps(record, indent=2, allow_nan=False) + "\n"


def write_run(run: Run, folder: Location, pages: Mapping[str, str]) -> None:
    """Store the run with its rendered pages. A reader sees all of it or none."""
    for name, table in run.tables.items():
        verify(name, table)
    with writing(folder):
        if folder.local:
            _write_aside(run, folder, pages)
            return
        try:
            _write_files(run, folder, pages)
        except BaseException:
            with suppress(OSError):
                folder.fs.delete_dir(folder.path)
            raise


def _write_aside(run: Run, folder: Location, pages: Mapping[str, str]) -> None:
    aside = Path(folder.parent.path, _UNFINISHED, f"{folder.name}-{secrets.token_hex(4)}")
    aside.mkdir(parents=True)
    for other in aside.parent.iterdir():
        with suppress(OSError):
            if time.time() - other.stat().st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(other)
    try:
        _write_files(run, Location.at(aside), pages)
        for file in aside.iterdir():  # else a power cut could leave the folder in place with empty files
            with file.open("r+b") as opened:
                os.fsync(opened.fileno())
        aside.rename(folder.path)
    finally:
        shutil.rmtree(aside, ignore_errors=True)


def _write_files(run: Run, folder: Location, pages: Mapping[str, str]) -> None:
    """Object storage has no rename, so the files that readers look for come last."""
    for name, text in pages.items():
        (folder / name).write(text.encode())

    def write(name: str) -> None:
        _write_table(run, name, (folder / f"{name}.parquet").path, filesystem=folder.fs)

    if run.period_sums is not None:
        write_period_sums(run.period_sums, folder / PERIOD_SUMS)
    held_back = [] if folder.local else ["metrics"]
    with ThreadPoolExecutor(4) as pool:
        for names in ([name for name in run.tables if name not in held_back], held_back):
            list(pool.map(write, names))
    (folder / RECORD).write(as_json(run.record).encode())


def _write_table(run: Run, name: str, where: Any, **options: Any) -> None:
    text = [field.name for field in SCHEMAS[name] if field.type == pa.string()]
    repetitive = [*text, "n", "slice_values.list.element"]
    pq.write_table(
        run.tables[name], where, use_dictionary=repetitive, write_statistics=False, store_schema=False, **options
    )


def read_record(folder: Location) -> dict[str, Any] | None:
    """The folder's record, or None if it holds no finished run."""
    with reading(folder / RECORD):
        try:
            content = (folder / RECORD).read()
        except (FileNotFoundError, NotADirectoryError):
            return None
    try:
        record = json.loads(content)
        is_newer = record["format_version"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError):
        raise InputRefused(f"Refused {folder / RECORD}: it is damaged, or not offby's.") from None
    if is_newer:
        raise InputRefused(
            f"Refused {folder}: offby {record.get('offby_version')} wrote it in a newer format. Upgrade offby."
        )
    if fault := fault_in(record):
        raise InputRefused(f"Refused {folder / RECORD}: it is damaged ({fault}).")
    return record | {"path": str(folder)}  # the folder may have been moved


def read_table(folder: Location, record: Mapping[str, Any], name: str) -> pa.Table:
    """A table that the run never had is empty. One that it has lost is an error."""
    if name not in record.get("tables", _FIRST_TABLES):
        return as_current(name, None)
    file = folder / f"{name}.parquet"
    with reading(file), pq.ParquetFile(file.path, filesystem=file.fs) as opened:
        return as_current(name, opened.read())


def read_run(folder: Location) -> Run:
    if (record := read_record(folder)) is None:
        raise ConfigError(f"{folder} holds no finished run.")
    return Run(record, {name: read_table(folder, record, name) for name in SCHEMAS})


class _StoredTables(Mapping[str, pa.Table]):
    def __init__(self, record: Mapping[str, Any]) -> None:
        self._record, self._read = record, dict[str, pa.Table]()

    def __getitem__(self, name: str) -> pa.Table:
        if name not in self._read:
            self._read[name] = read_table(Location.at(self._record["path"]), self._record, name)
        return self._read[name]

    def __iter__(self) -> Iterator[str]:
        return iter(SCHEMAS)

    def __len__(self) -> int:
        return len(SCHEMAS)


def run_of(record: dict[str, Any]) -> Run:
    """A stored run whose record is at hand. Only its tables need its folder, when they are asked for."""
    return Run(record, _StoredTables(record))


def replace_table(run: Run, folder: Location, name: str) -> None:
    _write_table(run, name, stream := pa.BufferOutputStream())
    replace_file(folder / f"{name}.parquet", stream.getvalue().to_pybytes())
