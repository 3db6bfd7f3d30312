"""The earlier runs of one name. Only the records that are asked for get read, newest first."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from functools import cached_property
from itertools import islice
from typing import Any, TypeVar

import pyarrow.compute as pc
from pyarrow.fs import FileSelector, FileType

from offby import periods
from offby.decision.bounds import EarlierRun
from offby.errors import ConfigError, InputRefused
from offby.monitoring.meaning import settings_behind
from offby.monitoring.stored import RunSums
from offby.monitoring.windows import DEFAULT_REFERENCE
from offby.parallel import ordered_map
from offby.results.period_sums import DamagedSums, stored_sums
from offby.results.recency import Record, data_end, has_later_data, last_period
from offby.results.run import PERIOD_SUMS, RECORD, Run, read_record, read_table, run_of
from offby.stats.drift import LONGEST_WINDOW
from offby.storage import Location, reading
from offby.words import listing

T = TypeVar("T")

TREND_RUNS = 30
_FETCHED_AT_ONCE = 32
_COMPARED_PERIODS = DEFAULT_REFERENCE + LONGEST_WINDOW
_RUN_ID = re.compile(r"\d{8}-\d{6}-\d{6}-\w+")


def _folders(location: Location) -> list[str]:
    with reading(location):
        if location.fs.get_file_info(location.path).type != FileType.Directory:
            return []
        return [
            entry.base_name for entry in location.fs.get_file_info(FileSelector(location.path)) if not entry.is_file
        ]


class History:
    def __init__(self, folder: Location | None, at_hand: Run | None = None) -> None:
        """`folder` is OUTPUT/NAME. Without one there is no history. One of its runs may be `at_hand`, in memory."""
        self._at_hand = {at_hand.record["run_id"]: at_hand} if at_hand else {}
        self.folder, self._read = folder, dict[str, Record | None]()
        self.skipped: dict[str, str] = {}  # the runs that could not be used, each with a warning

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

    def without(self, run_id: str) -> "History":
        others = copy(self)
        others._ids = [other for other in self._ids if other != run_id]
        return others

    def anew(self) -> "History":
        """With any runs that have been stored since this one was listed. No record is read twice."""
        fresh = History(self.folder, *self._at_hand.values())
        fresh._read = {run_id: record for run_id, record in self._read.items() if record or run_id in self.skipped}
        fresh.skipped = dict(self.skipped)
        return fresh

    @cached_property
    def _names(self) -> list[str]:
        return _folders(self.folder) if self.folder else []

    @cached_property
    def _ids(self) -> list[str]:
        return sorted(filter(_RUN_ID.fullmatch, self._names), reverse=True)

    def records(self) -> Iterator[Record]:
        """On object storage they are fetched some at a time, since each takes a round trip."""
        ahead = 1 if self.folder and self.folder.local else _FETCHED_AT_ONCE
        for position, run_id in enumerate(self._ids):
            if run_id not in self._read:
                wanted = self._ids[position : position + (ahead if position else 1)]
                found = ordered_map(self._record, wanted, ahead) if len(wanted) > 1 else map(self._record, wanted)
                self._read |= zip(wanted, found, strict=True)
            if (record := self._read[run_id]) and run_id not in self.skipped:
                yield record

    def _record(self, run_id: str) -> Record | None:
        assert self.folder
        with self.skipping(run_id):
            record = read_record(self.folder / run_id)
            if not record and self.folder.local and _RUN_ID.fullmatch(run_id):  # elsewhere it may be unfinished
                raise InputRefused(f"Refused {self.folder / run_id}: it has no {RECORD}.")
            if record and record["run_id"] != run_id:
                raise InputRefused(
                    f"Refused {self.folder / run_id}: it holds the run {record['run_id']}, so it was renamed."
                )
            return record
        return None

    @contextmanager
    def skipping(self, run_id: str) -> Iterator[None]:
        """One damaged run must not stop every later one."""
        try:
            yield
        except InputRefused as problem:
            self.skipped[run_id] = f"An earlier run was skipped: {str(problem).removeprefix('Refused ')}"
            logging.getLogger("offby").warning("%s", self.skipped[run_id])

    def look_for_renamed(self) -> None:
        """A folder whose name is no run id is otherwise never opened."""
        for name in self._names:
            if not _RUN_ID.fullmatch(name) and not name.startswith(".") and name not in self.skipped:
                self._record(name)

    def comparable(self, record: Record, metric: str, level: str | None = None) -> Iterator[Record]:
        """The runs in which this metric, on the rows or at that level, means what it means in that one."""
        wanted = meaning_in(record, metric, level)
        return (earlier for earlier in self.records() if meaning_in(earlier, metric, level) == wanted)

    def last_passed(self, record: Record, metric: str, level: str | None) -> EarlierRun | None:
        """By the end of the data's window, which must not lie after that of `record`, and then by run time."""
        passed: Iterable[Record] = (earlier for earlier in self.comparable(record, metric, level) if earlier["passed"])
        if last_period(record):
            passed = sorted(
                (earlier for earlier in passed if not has_later_data(earlier, record)), key=data_end, reverse=True
            )
        for earlier in passed:
            assert self.folder
            with self.skipping(earlier["run_id"]):
                table = read_table(self.folder / earlier["run_id"], earlier, "levels" if level else "metrics")
                if table["metric"].null_count:
                    raise InputRefused(f"Refused {self.folder / earlier['run_id']}: its metrics are not offby's.")
                table = table.filter(pc.equal(table["level"], level)) if level else table
                return EarlierRun(earlier["run_id"], table.filter(pc.equal(table["metric"], metric)))
        return None

    def sums(self) -> list[RunSums]:
        """Of the runs that have any, newest first."""
        return [self._sums(record) for record in self.records() if record.get("history")]

    def run(self, record: Record) -> Run:
        return self._at_hand.get(record["run_id"]) or run_of(record)

    def _sums(self, record: Record) -> RunSums:
        assert self.folder
        if (table := self.run(record).period_sums) is not None:
            return RunSums.of_table(record["run_id"], record["history"], table)
        return stored_sums(self.folder / record["run_id"] / PERIOD_SUMS, record)

    def with_sums(self, use: Callable[[list[RunSums]], T]) -> T:
        """What `use` makes of them. It is called again without any run whose sums turn out to be damaged."""
        while True:
            try:
                return use(self.sums())
            except DamagedSums as damage:
                with self.skipping(damage.run_id):
                    raise InputRefused(str(damage)) from None

    def cuts(self) -> list[float]:
        """Where the earlier runs begin, and just after where they and their outcomes end."""
        runs = (run for run in self.sums() if run.period != periods.STEP)
        ends = ((run.extent.first, run.extent.last + 1, run.outline["frontier"]) for run in runs)
        return sorted({cut for cuts in ends for cut in cuts if cut is not None})

    def periods_to_read(self) -> int:
        """About how many periods of earlier runs the next one compares."""
        if not (runs := self.sums()):
            return 0
        starts = [start for run in runs if run.period == runs[0].period for start in run.bounds]
        first = periods.bounds(runs[0].period, runs[0].outline["from"])
        return min(round((max(starts) - min(starts)) / (first.stop - first.start or 1)) + 1, _COMPARED_PERIODS)

    def bin_edges(self) -> dict[str, Sequence[float]]:
        """Each from the newest of the last few runs that fitted it."""
        oldest_first = reversed(list(islice(self.records(), TREND_RUNS)))
        return {name: edges for record in oldest_first for name, edges in record["bin_edges"].items() if edges}

    def same_as(self, key: str) -> Record | None:
        return next((earlier for earlier in self.records() if earlier["key"] == key), None)

    def trend(self, record: Record) -> list[Record]:
        """The overall scores of this run and of the comparable ones before it, oldest first."""
        rows = []
        for metric in record["metrics"]:
            runs = [record, *islice(self.comparable(record, metric), TREND_RUNS - 1)]
            rows += [
                {"past_run_id": run["run_id"], "created_at": run["created_at"]} | score
                for run in runs
                for score in run["scores"]
                if score["metric"] == metric
            ]
        return sorted(rows, key=lambda row: row["past_run_id"])


def meaning_in(record: Record, metric: str, level: str | None = None) -> list[Any]:
    """What the metric's values in a run depend on. Own code that a run has no digest of is like no other."""
    about = record["metrics"].get(metric, {})
    keys = level and record["config"].get("levels", {}).get(level, "no such level")
    return [settings_behind(record["config"], metric), about.get("code"), about.get("series"), keys]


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
