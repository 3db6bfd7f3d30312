"""The parts of the cost, and what would change it."""

import math
from collections.abc import Iterator
from functools import cached_property

from offby.analyses.offsets import ALL_ROWS_MEASURED
from offby.report.charts import Axis, Plot, row, rows_plot
from offby.report.digest import Cell, Grid, Row, heads
from offby.report.sections.base import Section
from offby.words import number


class Costs(Section):
    @cached_property
    def _costs(self) -> list[Row]:
        return sorted(self.digest.overall("costs"), key=lambda row: self.digest.models.index(row["model"]))

    def cost_parts(self) -> Grid | None:
        base = [row for row in self._costs if row["scenario"] == "base"]
        columns = {"Total": "total", "From under": "under_part", "From over": "over_part", "Mean": "mean"}
        if any(row["n_clipped"] or row["unavoidable"] for row in base):
            columns |= {"Forced by capacity": "unavoidable", "Rows clipped": "n_clipped"}
        rows = [[Cell(r["model"], model=r["model"]), *(Cell(number(r[c])) for c in columns.values())] for r in base]
        return Grid(heads("Model", *columns), rows, numeric=range(1, len(columns) + 1)) if rows else None

    def cost_plots(self) -> Iterator[Plot]:
        digest, base = (
            self.digest,
            [row for row in self._costs if row["scenario"] == "base" and row["total"] is not None],
        )
        parts = rows_plot(
            "Cost from underpredicting (dark) and overpredicting (light)", Axis("Total cost"), digest.models, 28
        )
        for cost in base:
            y, colour = row(digest.models.index(cost["model"])), self.colours[cost["model"]]
            parts.spans([(0, cost["under_part"], y)], colour, 16)
            parts.spans([(cost["under_part"], cost["total"], y)], colour + "66", 16)
        yield parts
        if len(digest.models) > 1 and (ranges := digest.rows("break_evens")):
            yield self._ratio_plot(ranges)

    def _ratio_plot(self, ranges: list[Row]) -> Plot:
        over, under = (self.digest.config["cost"][side] for side in ("over", "under"))
        own = [under / over] if isinstance(over, float) and isinstance(under, float) and over and under else []
        marks = [math.log10(ratio) for ratio in [1, *own, *(span["ratio_from"] for span in ranges[1:])]]
        low, high = min(marks) - 0.35, max(marks) + 0.35
        steps = (1, 2, 5) if high - low < 2.5 else (1,)
        ticks = [k * 10.0**power for power in range(math.floor(low), math.ceil(high)) for k in steps]
        labels = {math.log10(tick) + 1e-9: number(tick) for tick in ticks if low <= math.log10(tick) <= high}
        caption = "The cheapest model at each ratio" + (" (dashed: yours)" if own else "")
        plot = rows_plot(caption, Axis("Cost of under ÷ cost of over", labels), self.digest.models, 28)
        for span in ranges:
            start = math.log10(span["ratio_from"]) if span["ratio_from"] else low
            stop = math.log10(span["ratio_to"]) if span["ratio_to"] else high
            plot.spans([(start, stop, row(self.digest.models.index(span["model"])))], self.colours[span["model"]], 16)
        for x in map(math.log10, own):
            plot.line([(x, row(-0.5)), (x, row(len(self.digest.models) - 0.5))], "#333", 1.2, dashed=True)
        return plot

    def break_even_sentence(self) -> str:
        ranges = self.digest.rows("break_evens")
        if len(self.digest.models) == 1 or not ranges:
            return ""
        if len(ranges) == 1:
            return f"{ranges[0]['model']} is the cheapest at every ratio of under to over."
        parts = [f"{span['model']} up to {number(span['ratio_to'])}" for span in ranges[:-1]]
        return (
            f"By the ratio of under to over, the cheapest is {', '.join(parts)}, and {ranges[-1]['model']} above that."
        )

    def scenarios(self) -> Grid | None:
        rows = [
            [
                Cell(r["scenario"]),
                Cell(r["model"], model=r["model"]),
                Cell(number(r["mean"])),
                Cell("changes" if r["changed"] else "holds" * (r["scenario"] != "base")),
            ]
            for r in self.digest.rows("scenarios")
        ]
        return Grid(heads("Scenario", "Cheapest", "Mean cost", "Choice"), rows, numeric=[2]) if len(rows) > 1 else None

    def offsets(self) -> Grid | None:
        found = sorted(self.digest.rows("offsets"), key=lambda row: self.digest.models.index(row["model"]))
        found = [row for row in found if row["ci_low"] is not None]
        rows = [
            [
                Cell(row["model"], model=row["model"]),
                Cell(f"{'+' * (row['offset'] > 0)}{number(row['offset'], 3)}"),
                Cell(number(row["gain"], 3), f"{number(row['ci_low'], 3)} to {number(row['ci_high'], 3)}"),
            ]
            for row in found
        ]
        note = "Fitted and measured on all rows, since nothing splits them fairly."
        if found and found[0]["measured_on"] != ALL_ROWS_MEASURED:
            note = f"Fitted on half of the data and measured on {found[0]['n']:,} {found[0]['measured_on']}."
        return Grid(heads("Model", self.with_unit("Offset"), "Saves per row"), rows, note, [1, 2]) if rows else None
