"""The models side by side, now and over the last runs."""

from offby.report.charts import Axis, Plot, row, rows_plot
from offby.report.digest import Cell, Grid, capital, heads
from offby.report.sections.base import Section, few_labels
from offby.words import listing, metric_title


class Scoreboard(Section):
    def scoreboard_plots(self) -> list[Plot]:
        d = self.d
        if len(d.models) == 1:
            return []
        own = rows_plot(f"{capital(metric_title(d.metric))} of each model", self.axis(d.metric), d.models, 26)
        gap = rows_plot(f"Difference from {d.baseline}, on the same rows", self.axis(d.metric, True), d.models, 26)
        differences = {each["model"]: each for each in d.overall("comparisons") if each["metric"] == d.metric}
        for at, model in enumerate(d.models):
            self.add_intervals(own, model, [(d.scores[model, d.metric], row(at))], "value")
            if model in differences:
                self.add_intervals(gap, model, [(differences[model], row(at))], "difference")
        return [own, gap]

    def trend(self) -> tuple[Plot, Grid] | None:
        d = self.d
        if not d.changes:
            return None
        rows, (last, before) = d.rows("trend", metric=d.metric), d.changes
        runs = {each["past_run_id"]: each["created_at"][5:16].replace("T", " ") for each in rows}
        plot = Plot("The last comparable runs", Axis("Run (UTC)", few_labels(list(runs.values()))), self.axis(d.metric))
        for model in self.plotted:
            points = [(list(runs).index(r["past_run_id"]) + 1, r["value"]) for r in rows if r["model"] == model]
            plot.line(points, self.colours[model])
            plot.dots(points, self.colours[model], 3)
        lines = []
        for model in d.models:
            now, then = d.scores[model, d.metric]["value"], before.get(model, {}).get("value")
            change = (
                "new" if model not in before else d.shown(d.metric, None if None in (now, then) else now - then, True)
            )
            lines.append([Cell(model, model=model), *heads(d.shown(d.metric, then), d.shown(d.metric, now), change)])
        gone = f" Not in this run: {listing(gone)}." if (gone := [m for m in before if m not in d.models]) else ""
        note = f"{d.title(d.metric)}, against run {last['past_run_id']}.{gone}"
        return plot, Grid(heads("Model", "Before", "Now", "Change"), lines, note, range(1, 4))
