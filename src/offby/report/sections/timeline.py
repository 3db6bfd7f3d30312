"""The run's own periods: actual against prediction, the deciding metric and the bias."""

from collections.abc import Iterator
from functools import cached_property

from offby.report.charts import INK, Axis, Chart, Point
from offby.report.grids import Row
from offby.report.sections.base import Section, time_axis, time_of
from offby.words import MISSING, label_in_words, metric_heading


class Timeline(Section):
    @cached_property
    def _rows(self) -> dict[str, list[Row]]:
        found = {model: self.digest.rows("timeline", model=model) for model in self.plotted}
        return {model: [row for row in rows if row["period"] != MISSING] for model, rows in found.items()}

    def charts(self) -> Iterator[Chart]:
        """A run stored by 0.1.0 has MAE and bias alone."""
        if len(periods := max(self._rows.values(), key=len)) < 2:
            return
        window = self.digest.record["intervals"]["window"]
        x = time_axis(self.digest.config["columns"]["time"], window["by"], window["from"], window["to"])
        sides = Chart("Actual against prediction", x, Axis(self.with_unit("Mean")))
        sides.add("Actual", INK, self._points(periods, "mean_actual", "mae"))
        yield self._of_models(sides, "mean_prediction", "mae")
        metric, column = (periods[0]["metric"], "value") if periods[0]["metric"] else ("mae", "mae")
        y = self.axis(metric, zero=self.digest.about(metric)["best"] == "lowest")
        yield self._of_models(Chart(f"{metric_heading(metric)} over time", x, y), column, metric)
        if metric != "bias":
            caption = "Bias over time: below zero, predictions are too low"
            yield self._of_models(Chart(caption, x, self.axis("bias", zero=True)), "bias", "bias")

    def _of_models(self, chart: Chart, column: str, metric: str) -> Chart:
        for model, rows in self._rows.items():
            chart.add(model, self.colours[model], self._points(rows, column, metric))
        return chart

    def _points(self, rows: list[Row], column: str, metric: str) -> list[Point]:
        """The column's values are spelt as those of this metric."""
        by = self.digest.record["intervals"]["window"]["by"]
        return [
            Point(
                time_of(by, row["period"]),
                row[column],
                label_in_words(row["period"]),
                self.value_in_words(metric, row[column]),
            )
            for row in rows
        ]
