"""What has changed: against the reference periods, and since the last run."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offby import periods
from offby.monitoring.windows import DEFAULT_REFERENCE
from offby.report.charts import Axis, Chart, Point, Scale
from offby.report.grids import Cell, Grid, Row, heads
from offby.report.sections.base import Section
from offby.report.slice_order import slice_in_words
from offby.words import count, listing, metric_title, percent

_ROOM, _FEWEST = 120, 3  # changes in slices: on the page, and for each model
_TONES = {"worse": "bad", "better": "good"}


@dataclass(frozen=True)
class ModelChanges:
    model: str
    summary: str
    grid: Grid


class Changes(Section):
    @cached_property
    def _overall(self) -> list[Row]:
        return self.digest.overall("changes")

    @property
    def waiting(self) -> str:
        """Why nothing could be compared."""
        if not self._overall or any(row["p_adjusted"] is not None for row in self._overall):
            return ""
        return f"Changes cannot be judged: {self._overall[0]['note']}."

    @property
    def reference_sentence(self) -> str:
        chosen, by = self.digest.config.get("reference") or {}, self.digest.record["history"]["period"]
        span = f"the first {count(chosen.get('first') or DEFAULT_REFERENCE, by)} of the history"
        span = f"{chosen['from']} to {chosen['to']}" if chosen.get("to") else span
        per_row = " Changes are about the rows, not a level." if self.digest.decided_at else ""
        return f"The reference is {span}. A change is clear when it goes beyond the usual ups and downs there.{per_row}"

    def overall(self) -> Grid | None:
        """The followed metric of every model, and in its small print the other metrics that clearly changed."""
        if self.waiting or not (metric := self.digest.followed):
            return None
        rows = []
        for model in self.digest.chosen_first:
            own = {row["metric"]: row for row in self._overall if row["model"] == model}
            if row := own.pop(metric, None):
                rows.append([Cell(model, model=model), *self._change(row), Cell(self._others(list(own.values())))])
        header = heads(self.digest.title(metric), "Reference", "Recent", "Change", "Other metrics")
        return Grid(header, rows, numeric=[1, 2])

    def in_slices(self) -> Iterator[ModelChanges]:
        """Where the followed metric, or one that a gate holds to the reference, clearly changed."""
        digest, table, metrics = self.digest, self.digest.run.tables["changes"], self._watched
        is_clear = pc.and_(pc.not_equal(table["direction"], "unclear"), pc.is_in(table["metric"], pa.array(metrics)))
        table = table.filter(pc.and_(is_clear, pc.greater(pc.list_value_length(table["slice_values"]), 0)))
        most = max(_ROOM // len(digest.models), _FEWEST)
        for model in digest.chosen_first:
            if not len(own := table.filter(pc.equal(table["model"], model))):
                continue
            is_better = pc.equal(own["direction"], "better").to_numpy()
            shown = own.take(np.lexsort((own["p_adjusted"].to_numpy(), is_better))[:most]).to_pylist()
            rows = [
                [Cell(slice_in_words(row), metric_title(row["metric"]) * (len(metrics) > 1)), *self._change(row)]
                for row in shown
            ]
            better, worse = int(is_better.sum()), int((~is_better).sum())
            hidden = f"{len(own) - most:,} of {model}'s {len(own):,} changes in slices"
            hidden += f" ({max(worse - most, 0) or 'none'} of them for the worse)"
            header = heads("Slice, the clearest change first", "Reference", "Recent", "Change")
            grid = Grid(header, rows, numeric=[1, 2], left_out=hidden if len(own) > most else "")
            counts = (f"{count(n, 'change')} for the {way}" for n, way in ((worse, "worse"), (better, "better")) if n)
            yield ModelChanges(model, f"in slices, {listing(counts)}", grid)

    @property
    def _watched(self) -> list[str]:
        gates = self.digest.config["gates"]
        gated = (row["metric"] for row in self.digest.gates if gates[row["gate"] - 1]["against"] == "reference")
        return list(dict.fromkeys(filter(None, [self.digest.followed, *gated])))

    def _change(self, row: Row) -> list[Cell]:
        metric, before, after = row["metric"], row["reference_value"], row["recent_value"]
        values = [Cell(self.digest.shown(metric, value), self.digest.lean(metric, value)) for value in (before, after)]
        if row["direction"] == "unclear":
            return [
                *values,
                Cell("no clear change") if row["p_adjusted"] is not None else Cell("not judged", row["note"]),
            ]
        outline = self.digest.record["history"]
        since = periods.in_words(outline["period"], row["since"], outline["to"])
        is_loss = self.digest.about(metric)["best"] == "lowest" and before > 0 <= after
        size = f"{'up' if after > before else 'down'} {percent(abs(after / before - 1), 0)}" if is_loss else ""
        return [*values, Cell(f"{row['direction']} since {since}", size, tone=_TONES[row["direction"]])]

    def _others(self, rows: list[Row]) -> str:
        titles = {way: [metric_title(row["metric"]) for row in rows if row["direction"] == way] for way in _TONES}
        otherwise = "no clear change" if any(row["p_adjusted"] is not None for row in rows) else ""
        return "; ".join(f"{way}: {listing(some)}" for way, some in titles.items() if some) or otherwise

    @cached_property
    def _runs(self) -> list[Row]:
        return self.digest.rows("trend", metric=self.digest.metric)

    def since_last_run(self) -> Grid | None:
        digest, metric = self.digest, self.digest.metric
        if not (earlier := [row for row in self._runs if row["past_run_id"] != digest.record["run_id"]]):
            return None
        last = earlier[-1]["past_run_id"]
        before = {row["model"]: row["value"] for row in earlier if row["past_run_id"] == last}

        def line(model: str) -> Iterator[Cell]:
            now, then = digest.scores[model, metric]["value"], before.get(model)
            change = digest.shown(metric, None if now is None or then is None else now - then, True)
            yield Cell(model, model=model)
            yield from heads(
                digest.shown(metric, then), digest.shown(metric, now), change if model in before else "new"
            )

        gone = [model for model in before if model not in digest.models]
        note = f"Against run {last}." + f" Not in this run: {listing(gone)}." * bool(gone)
        header = heads(digest.title(metric), "Before", "Now", "Change")
        return Grid(header, [list(line(model)) for model in digest.models], note, range(1, 4))

    def trend(self) -> Chart:
        return by_run(self, "The last comparable runs", self.digest.metric, self._runs)


def by_run(section: Section, caption: str, metric: str, scores: list[Row]) -> Chart:
    """`scores` have the run's `created_at`, and the oldest comes first."""
    chart = Chart(caption, Axis("When it ran (UTC)", Scale.RUN), section.axis(metric), section.digest.meaning(metric))
    for model in section.plotted:
        points = [
            Point(
                datetime.fromisoformat(row["created_at"]).timestamp(),
                row["value"],
                row["created_at"][:19].replace("T", " "),
                section.value_in_words(metric, row["value"]),
            )
            for row in scores
            if row["model"] == model
        ]
        chart.add(model, section.colours[model], points)
    return chart
