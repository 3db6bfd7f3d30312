"""The models side by side: on the rows, and at each level."""

from collections.abc import Iterator
from dataclasses import dataclass

from offby.report import scores
from offby.report.charts import GREY, Axis, Chart, Point, Style
from offby.report.grids import Grid, Row, side_by_side
from offby.report.sections.base import Section
from offby.words import listing, metric_heading

MOST_ROWS = 20  # models in one chart


@dataclass(frozen=True)
class LevelView:
    name: str
    keys: str
    grids: list[Grid]


class Scoreboard(Section):
    def charts(self) -> Iterator[Chart]:
        digest, metric = self.digest, self.digest.metric
        if len(digest.models) == 1:
            return
        at_level = f" at {digest.decided_at}" if digest.decided_at else ""
        caption = f"{metric_heading(metric)}{at_level}" + f", with its {digest.level} interval" * digest.has_intervals
        yield self._by_model(caption, digest.deciding_scores, "value")
        if not digest.decided_at:  # differences are stored for the rows alone
            differences = {row["model"]: row for row in digest.overall("comparisons") if row["metric"] == metric}
            yield self._by_model(f"Difference from {digest.baseline}, on the same rows", differences, "difference")

    def _by_model(self, caption: str, rows: dict[str, Row], column: str) -> Chart:
        digest, metric, signed = self.digest, self.digest.metric, column == "difference"
        models = [model for model in digest.models if model in rows][:MOST_ROWS]
        caption += f" (the best {MOST_ROWS} models)" * (len(rows) > MOST_ROWS)
        chart = Chart(caption, self.axis(metric, zero=signed), Axis(rows=models))
        if signed:
            chart.add("", GREY, [Point(0, 0.4), Point(0, 0.6 - len(models))], Style.DASHED)
        for position, model in enumerate(models):
            row, colour = rows[model], self.colours[model]
            text = digest.shown(metric, row[column], signed)
            text += f" ({interval})" if (interval := digest.interval(metric, row, signed)) else ""
            chart.add("", colour, [Point(row[end], -position) for end in ("ci_low", "ci_high")], Style.STROKE)
            chart.add("", colour, [Point(row[column], -position, model, text)], Style.DOTS)
        return chart

    def all_metrics(self, level: str | None = None) -> list[Grid]:
        return [scores.all_metrics(self.digest, models, True, level) for models in side_by_side(self.digest.models)]

    def by_level(self) -> list[Grid]:
        return [grid for models in side_by_side(self.digest.models) if (grid := scores.by_level(self.digest, models))]

    def levels(self) -> Iterator[LevelView]:
        for name, cuts in self.digest.config.get("levels", {}).items():
            keys = listing(f"{cut['by']} of {cut['column']}" if cut["by"] else cut["column"] for cut in cuts)
            yield LevelView(name, f"one sum for each {keys}" if keys else "one sum of all rows", self.all_metrics(name))
