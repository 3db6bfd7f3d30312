"""Whether predictions and bands mean what they say, and how the errors are spread."""

import re
from collections.abc import Iterator

from offby.report.charts import GREY, Axis, Chart, Point, Scale, Style
from offby.report.grids import Cell, Grid, Row, heads
from offby.report.sections.base import Section
from offby.words import metric_heading, metric_title, number, percent

_FEWEST_TO_PLOT = 30  # rows; the largest errors list fewer in full, which says more


class Calibration(Section):
    def charts(self) -> Iterator[Chart]:
        if self.digest.record["rows"]["scored"] >= _FEWEST_TO_PLOT:
            yield from (self._by_tenth(), self._distribution())

    def _by_tenth(self) -> Chart:
        x, y = Axis(self.with_unit("Mean prediction")), Axis(self.with_unit("Mean actual"))
        chart, ends = Chart("By tenth of the predictions", x, y, "Above the dashes, predictions are too low."), []
        for model in self.plotted:
            points = [
                Point(
                    row["mean_prediction"],
                    row["mean_actual"],
                    f"Group {row['band']}, from the lowest predictions",
                    f"predicted {number(row['mean_prediction'])}, actual {number(row['mean_actual'])}",
                )
                for row in self.digest.rows("calibration", model=model)
            ]
            chart.add(model, self.colours[model], points)
            ends += [point.x for point in points if point.x is not None]
        chart.add("", GREY, [Point(end, end) for end in (min(ends), max(ends))] if ends else [], Style.DASHED)
        return chart

    def _distribution(self) -> Chart:
        x = Axis(self.with_unit("Prediction − actual"))
        y = Axis("Share of rows", Scale.SHARE, zero=True)
        chart = Chart("The middle 99% of the errors", x, y, "Left of zero, predictions are too low.")
        for model in self.plotted:
            points = []
            for bar in self.digest.rows("error_distribution", model=model)[1:-1]:
                start, stop, share = bar["error_from"], bar["error_to"], bar["share"]
                middle = Point(
                    (start + stop) / 2, share, f"Errors from {number(start)} to {number(stop)}", percent(share)
                )
                points += [Point(start, share), middle, Point(stop, share)]
            chart.add(model, self.colours[model], points, Style.OUTLINE)
        return chart

    def decomposition(self) -> Grid | None:
        found = [row for row in self.digest.rows("decomposition") if row["miscalibration"] is not None]
        if not found:
            return None
        found.sort(key=lambda row: self.digest.models.index(row["model"]))
        loss = found[0]["loss"]

        def line(row: Row) -> Iterator[Cell]:
            yield Cell(row["model"], model=row["model"])
            yield from heads(*(self.digest.shown(loss, row[part]) for part in ("uncertainty", "discrimination")))
            share = f"{percent(row['miscalibration'] / row['score'], 0)} of its loss" if row["score"] > 0 else ""
            yield Cell(self.digest.shown(loss, row["miscalibration"]), share)
            yield Cell(self.digest.shown(loss, row["score"]), tone="strong")

        header = [
            Cell("Model"),
            Cell("Uncertainty", "the loss of the best constant"),
            Cell("− Discrimination", "gained by telling rows apart"),
            Cell("+ Miscalibration", "lost by being off in level"),
            Cell(f"= {metric_heading(loss)}"),
        ]
        note = (
            f"Recalibrating a model removes its miscalibration from its {metric_title(loss)}. "
            "More discrimination takes a better model."
        )
        return Grid(header, [list(line(row)) for row in found], note, range(1, 5))

    def bands(self) -> Grid | None:
        digest, rows = self.digest, []
        for size, model in ((size, model) for size in self._levels("coverage") for model in digest.chosen_first):
            name = f"coverage({size})"
            if (coverage := digest.scores[model, name])["value"] is None:
                continue
            others = (f"{metric}({size})" for metric in ("interval_width", "interval_score"))
            rows.append(
                [
                    Cell(model, model=model),
                    Cell(f"{float(size) * 100:g}%"),
                    Cell(digest.shown(name, coverage["value"]), digest.interval(name, coverage), tone="strong"),
                    _reading(coverage, float(size)),
                    *(
                        Cell(digest.shown(other, digest.scores.get((model, other), {}).get("value")))
                        for other in others
                    ),
                ]
            )
        header = heads("Model", "Promises to hold", "Holds", "The band is", self.with_unit("Width"), "Score")
        note = "The score is the width plus a charge for each actual outside the band, so lower is better."
        return Grid(header, rows, note, [1, 2, 4, 5]) if rows else None

    def band_charts(self) -> Iterator[Chart]:
        """Of the quantiles or, where the run scored only the bands between them, of those."""
        kind = "observed_level" if self._levels("observed_level") else "coverage"
        place = "The {} forecast" if kind == "observed_level" else "The {} band"
        actuals = "Actuals at or below it" if kind == "observed_level" else "Actuals inside it"
        chart = Chart(
            "Promised against found: the dashes are a match", Axis("Promised", Scale.SHARE), Axis(actuals, Scale.SHARE)
        )
        for model in self.plotted:
            rows = {float(level): self.digest.scores[model, f"{kind}({level})"] for level in self._levels(kind)}
            points = [
                Point(
                    level,
                    row["value"],
                    place.format(f"{level * 100:g}%"),
                    self.digest.shown(row["metric"], row["value"]),
                )
                for level, row in rows.items()
                if row["value"] is not None
            ]
            chart.add(model, self.colours[model], points)
            ends = [Point(level, row[end]) for level, row in rows.items() for end in ("ci_low", "ci_high")]
            chart.add("", self.colours[model], ends, Style.STROKE)
        chart.add("", GREY, [Point(0, 0), Point(1, 1)], Style.DASHED)
        yield chart

    def _levels(self, kind: str) -> list[str]:
        """The numbers, as they are spelt, that the run has this metric for."""
        found = (re.fullmatch(rf"{kind}\(([-.e0-9]+)\)", name) for name in self.digest.record["metrics"])
        return sorted((match[1] for match in found if match), key=float)


def _reading(coverage: Row, promised: float) -> Cell:
    if coverage["ci_low"] is None:
        return Cell("not tested")
    if coverage["ci_high"] < promised:
        return Cell("too narrow", tone="bad")
    return Cell("wider than promised" if coverage["ci_low"] > promised else "as promised, within chance")
