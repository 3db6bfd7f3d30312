"""The stored runs of one name."""

from collections.abc import Collection, Iterator
from itertools import islice

from offby.report.charts import Chart
from offby.report.digest import Digest
from offby.report.grids import Cell, Grid, heads
from offby.report.sections.base import MOST_CHARTS, Section
from offby.report.sections.changes import by_run
from offby.results.history import History
from offby.results.recency import Record
from offby.words import count, from_to, metric_heading, metric_title, metric_value

_MOST_LISTED, _MOST_DRAWN = 500, 120


class Runs(Section):
    def __init__(self, digest: Digest, history: History) -> None:
        super().__init__(digest)
        self._history = history

    @property
    def skipped(self) -> list[str]:
        return list(self._history.skipped.values())

    @property
    def backfills(self) -> str:
        """Of the runs that are newer than that of the present state."""
        newer = [record for record in self._history.records() if record["run_id"] > self.digest.record["run_id"]]
        failed = sum(not record["passed"] for record in newer)
        gates = f", and {failed:,} of them failed a gate" if failed else ""
        return f"Since this run, {count(len(newer), 'run')} scored earlier data{gates}." if newer else ""

    @staticmethod
    def link(record: Record) -> str:
        return f"{record['run_id']}/{'report.html' if record['config'].get('report', True) else 'summary.md'}"

    def grid(self) -> Grid:
        records = list(self._history.records())
        rows = [list(self._line(record)) for record in records[:_MOST_LISTED]]
        left_out = f"the {count(len(records) - len(rows), 'oldest run')}" if len(records) > len(rows) else ""
        header = heads("Run (UTC)", "Data", "Rows", "To ship", "Gates", "Labels")
        return Grid(header, rows, numeric=[2], left_out=left_out)

    def _line(self, record: Record) -> Iterator[Cell]:
        window, is_present = record["intervals"]["window"], record["run_id"] == self.digest.record["run_id"]
        ran = record["created_at"][:19].replace("T", " ")
        yield Cell(ran, "the present state" * is_present, link=self.link(record))
        yield Cell(from_to(window["from"], window["to"]) if window else "")
        yield Cell(f"{record['rows']['scored']:,}")
        yield _to_ship(record)
        if record["passed"]:
            yield Cell("passed" * bool(record["config"]["gates"]), tone="good")
        else:
            yield Cell("failed", tone="bad")
        yield Cell(", ".join(f"{key}: {value}" for key, value in record["config"]["labels"].items()))

    def charts(self, without: Collection[str]) -> Iterator[Chart]:
        """Each metric but those, in the runs in which it means the same."""
        record = self.digest.record
        metrics = sorted(record["metrics"], key=lambda name: name != self.digest.metric)[:MOST_CHARTS]
        for metric in (metric for metric in metrics if metric not in without):
            if len(runs := list(islice(self._history.comparable(record, metric), _MOST_DRAWN))) > 1:
                scores = [run | score for run in reversed(runs) for score in run["scores"] if score["metric"] == metric]
                yield by_run(self, metric_heading(metric), metric, scores)


def _to_ship(record: Record) -> Cell:
    """A run stored by 0.1.0 names only the leader."""
    verdict = record["verdict"]
    if not (model := verdict.get("ship", verdict["best"])):
        return Cell("nothing")
    metric, where = verdict["metric"], " on the rows" if verdict.get("level") else ""
    [value] = (score["value"] for score in record["scores"] if (score["model"], score["metric"]) == (model, metric))
    detail = f"{metric_title(metric)} {metric_value(value, record['metrics'][metric]['unit'])}{where}"
    return Cell(model, detail if "ship" in verdict else f"{detail} (it led)")
