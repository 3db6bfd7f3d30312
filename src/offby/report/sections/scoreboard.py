"""The models side by side, now and over the last runs."""

from typing import NamedTuple

from offby.report.charts import Axis, Plot, row, rows_plot
from offby.report.digest import Cell, Grid, capital, heads
from offby.report.sections.base import Section, few_labels
from offby.words import listing, metric_title


class Trend(NamedTuple):
    plot: Plot
    table: Grid


class Scoreboard(Section):
    def scoreboard_plots(self) -> list[Plot]:
        digest = self.digest
        if len(digest.models) == 1 or digest.decided_at:
            return []
        own = rows_plot(
            f"{capital(metric_title(digest.metric))} of each model", self.axis(digest.metric), digest.models, 26
        )
        gap = rows_plot(
            f"Difference from {digest.baseline}, on the same rows", self.axis(digest.metric, True), digest.models, 26
        )
        differences = {row["model"]: row for row in digest.overall("comparisons") if row["metric"] == digest.metric}
        for position, model in enumerate(digest.models):
            self.add_intervals(own, model, [(digest.scores[model, digest.metric], row(position))], "value")
            if model in differences:
                self.add_intervals(gap, model, [(differences[model], row(position))], "difference")
        return [own, gap]

    def trend(self) -> Trend | None:
        digest = self.digest
        if not digest.changes:
            return None
        rows, (last, before) = digest.rows("trend", metric=digest.metric), digest.changes
        runs = {row["past_run_id"]: row["created_at"][5:16].replace("T", " ") for row in rows}
        plot = Plot(
            "The last comparable runs", Axis("Run (UTC)", few_labels(list(runs.values()))), self.axis(digest.metric)
        )
        for model in self.plotted:
            points = [(list(runs).index(r["past_run_id"]) + 1, r["value"]) for r in rows if r["model"] == model]
            plot.line(points, self.colours[model])
            plot.dots(points, self.colours[model], 3)
        lines = []
        for model in digest.models:
            now, then = digest.scores[model, digest.metric]["value"], before.get(model, {}).get("value")
            change = (
                "new"
                if model not in before
                else digest.shown(digest.metric, None if None in (now, then) else now - then, True)
            )
            lines.append(
                [
                    Cell(model, model=model),
                    *heads(digest.shown(digest.metric, then), digest.shown(digest.metric, now), change),
                ]
            )
        gone = f" Not in this run: {listing(gone)}." if (gone := [m for m in before if m not in digest.models]) else ""
        note = f"{digest.title(digest.metric)}, against run {last['past_run_id']}.{gone}"
        return Trend(plot, Grid(heads("Model", "Before", "Now", "Change"), lines, note, range(1, 4)))
