"""The earlier runs of one name. Only the records that are asked for get read, newest first."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from typing import Any

import pyarrow.compute as pc
from pyarrow.fs import FileSelector, FileType

from offby.decision.gates import EarlierRun
from offby.errors import ConfigError, InputRefused
from offby.results.run import read_record, read_table
from offby.storage import Location, reading
from offby.words import listing

Record = dict[str, Any]

TREND_RUNS = 30
_RUN_ID = re.compile(r"\d{8}-\d{6}-\d{6}-\w+")


def _folders(location: Location) -> list[str]:
    with reading(location):
        if location.fs.get_file_info(location.path).type != FileType.Directory:
            return []
        return [
            entry.base_name for entry in location.fs.get_file_info(FileSelector(location.path)) if not entry.is_file
        ]


class History:
    def __init__(self, folder: Location | None) -> None:
        """`folder` is OUTPUT/NAME. Without one there is no history."""
        self.folder, self._read = folder, dict[str, Record | None]()

    @classmethod
    def under(cls, location: Location) -> list["History"]:
        """The history that this folder holds, or those of its subfolders."""
        found = [
            cls(location),
            *(cls(location / name) for name in sorted(_folders(location)) if not _RUN_ID.fullmatch(name)),
        ]
        if not (found := [history for history in found if history._ids]):
            raise ConfigError(f"There is no stored run in {location}.")
        return found

    @cached_property
    def _ids(self) -> list[str]:
        return sorted(filter(_RUN_ID.fullmatch, _folders(self.folder) if self.folder else ()), reverse=True)

    def records(self) -> Iterator[Record]:
        for run_id in self._ids:
            if run_id not in self._read:
                self._read[run_id] = self._record(run_id)
            if record := self._read[run_id]:
                yield record

    def _record(self, run_id: str) -> Record | None:
        assert self.folder
        try:
            return read_record(self.folder / run_id)
        except InputRefused as problem:  # one damaged run must not stop every later one
            logging.getLogger("offby").warning("Left out of the history. %s", problem)
            return None

    def comparable(self, config: Mapping[str, Any], metric: str) -> Iterator[Record]:
        """The runs in which this metric means what it means under `config`."""
        return (
            earlier for earlier in self.records() if _meaning(earlier["config"], metric) == _meaning(config, metric)
        )

    def last_passed(self, config: Mapping[str, Any], metric: str) -> EarlierRun | None:
        record = next((earlier for earlier in self.comparable(config, metric) if earlier["passed"]), None)
        if not (record and self.folder):
            return None
        table = read_table(self.folder / record["run_id"], record, "metrics")
        return EarlierRun(record["run_id"], table.filter(pc.equal(table["metric"], metric)))

    def bin_edges(self) -> dict[str, Sequence[float]]:
        return {name: edges for name, edges in next(self.records(), {}).get("bin_edges", {}).items() if edges}

    def same_as(self, key: str) -> Record | None:
        return next((earlier for earlier in self.records() if earlier["key"] == key), None)

    def trend(self, record: Record) -> list[Record]:
        """The overall scores of this run and of the comparable ones before it, oldest first."""
        rows = []
        for metric in record["metrics"]:
            runs = [record, *islice(self.comparable(record["config"], metric), TREND_RUNS - 1)]
            rows += [
                {"past_run_id": run["run_id"], "created_at": run["created_at"]} | score
                for run in runs
                for score in run["scores"]
                if score["metric"] == metric
            ]
        return sorted(rows, key=lambda row: row["past_run_id"])


def _meaning(config: Mapping[str, Any], metric: str) -> list[Any]:
    """The settings that the metric's values depend on."""
    columns, words = config["columns"], set(re.findall(r"\w+", metric))
    cost = {key: value for key, value in (config["cost"] or {}).items() if key not in ("rationale", "scenarios")}
    scales = [columns["scale"], columns["rms_scale"], (config["training"] or {}).get("season")]
    levels = sorted({level for by_level in columns["quantiles"].values() for level in by_level})
    depends = {
        "cost": cost,
        "mase": scales,
        "rmsse": scales,
        "skill": config["baseline"],
        "per_series": columns["series"],
    }
    depends |= {} if "pinball(" in metric else {"pinball": levels}
    return [columns["actual"], columns["weight"], *(value for word, value in depends.items() if word in words)]


def latest(location: Location) -> Location:
    """A run's folder, given that or a folder of runs."""
    if read_record(location):
        return location
    histories = History.under(location)
    if len(histories) > 1:
        names = listing(history.folder.name for history in histories if history.folder)
        raise ConfigError(f"{location} holds the runs of {names}. Name one of these folders.")
    [history] = histories
    if not (record := next(history.records(), None)) or not history.folder:
        raise ConfigError(f"There is no finished run in {location}.")
    return history.folder / record["run_id"]
