"""OUTPUT/NAME/index.html: the one address that always shows the present state."""

import logging
from datetime import datetime, timedelta
from functools import partial

import numpy as np
from pyarrow.fs import FileType

from offby import periods
from offby.errors import OffbyError
from offby.monitoring.panel import DataHistory
from offby.monitoring.stored import RunSums
from offby.report.digest import Digest
from offby.report.rendering import render
from offby.report.sections.changes import Changes
from offby.report.sections.periods import Periods
from offby.report.sections.recommendation import Recommendation
from offby.report.sections.runs import Runs
from offby.report.sections.slices_over_time import SlicesOverTime
from offby.results.history import History
from offby.results.recency import Record, has_later_data
from offby.results.run import Run
from offby.storage import Location, reading, replace_file

INDEX = "index.html"

_ANY_ZONE = timedelta(days=1)


def keep_current(folder: Location, run: Run, with_report: bool) -> None:
    """After a run is stored, which this must not fail. A run without a report only renews a page that is there."""
    try:
        with reading(folder):
            is_wanted = with_report or folder.fs.get_file_info((folder / INDEX).path).type == FileType.File
        if is_wanted:
            publish(folder, run)
    except Exception as error:  # it reads every earlier run, in whatever state
        message = "The run is stored, but the history page is not renewed. %s"
        logging.getLogger("offby").warning(message, error, exc_info=not isinstance(error, OffbyError))


@np.errstate(all="ignore")  # an undefined value is NaN here, and is shown as a dash
def publish(folder: Location, at_hand: Run) -> None:
    """Whoever writes the page looks again afterwards, so the last to write has seen every run. That needs no lock."""
    history, shown = History(folder, at_hand), None
    while (stored := [record["run_id"] for record in history.records()]) != shown and stored:
        replace_file(folder / INDEX, _page(history).encode())
        history, shown = history.anew(), [run_id for run_id in stored if run_id not in history.skipped]


def _page(history: History) -> str:
    """A run that turns out to be damaged is left out."""
    while records := list(history.records()):
        present = _present(records)
        with history.skipping(present["run_id"]):
            return history.with_sums(partial(_rendered, history))
    raise OffbyError(f"No run in {history.folder} can be read.")


def _present(records: list[Record]) -> Record:
    """The newest run, unless it is a backfill: then the newest of those with the latest data."""
    present, *earlier = records
    for record in earlier:
        present = record if has_later_data(record, present) and not _is_misdated(record) else present
    return present


def _is_misdated(record: Record) -> bool:
    """Whether it has outcomes from long after it ran, as one mistyped year gives."""
    window = record["intervals"]["window"]
    if not window or window["by"] == periods.STEP:
        return False
    ran = datetime.fromisoformat(record["created_at"])
    return periods.bounds(window["by"], window["to"]).start > (ran + _ANY_ZONE).timestamp()


def _rendered(history: History, sums: list[RunSums]) -> str:
    if not (records := list(history.records())):
        raise OffbyError(f"No run in {history.folder} can be read.")
    digest = Digest(history.run(_present(records)))
    own = next((run for run in sums if run.run_id == digest.record["run_id"]), None)
    by_period = Periods(digest, DataHistory(sums, own)) if own else None
    recommendation = Recommendation(digest)
    return render(
        "history.html.j2",
        d=digest,
        colours=recommendation.colours,
        recommendation=recommendation,
        changes=Changes(digest),
        periods=by_period,
        slices=by_period and SlicesOverTime(by_period),
        runs=Runs(digest, history),
    )
