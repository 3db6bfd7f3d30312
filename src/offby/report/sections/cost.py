"""The parts of the cost, and what would change it."""

import math
from collections.abc import Iterator
from functools import cached_property

from offby.report.charts import Axis, Plot, row, rows_plot
from offby.report.digest import Cell, Grid, Row, heads
from offby.report.sections.base import Section
from offby.words import number


class Costs(Section):
    @cached_property
    def _costs(self) -> list[Row]:
        return sorted(self.d.overall("costs"), key=lambda each: self.d.models.index(each["model"]))

    def cost_parts(self) -> Grid | None:
        base = [each for each in self._costs if each["scenario"] == "base"]
        columns = {"Total": "total", "From under": "under_part", "From over": "over_part", "Mean": "mean"}
        if any(each["n_clipped"] or each["unavoidable"] for each in base):
            columns |= {"Forced by capacity": "unavoidable", "Rows clipped": "n_clipped"}
        rows = [[Cell(r["model"], model=r["model"]), *(Cell(number(r[c])) for c in columns.values())] for r in base]
        return Grid(heads("Model", *columns), rows, numeric=range(1, len(columns) + 1)) if rows else None

    def cost_plots(self) -> Iterator[Plot]:
        d, base = self.d, [each for each in self._costs if each["scenario"] == "base" and each["total"] is not None]
        parts = rows_plot(
            "Cost from underpredicting (dark) and overpredicting (light)", Axis("Total cost"), d.models, 28
        )
        for each in base:
            y, colour = row(d.models.index(each["model"])), self.colours[each["model"]]
            parts.spans([(0, each["under_part"], y)], colour, 16)
            parts.spans([(each["under_part"], each["total"], y)], colour + "66", 16)
        yield parts
        if len(d.models) > 1 and (ranges := d.rows("break_evens")):
            yield self._ratio_plot(ranges)

    def _ratio_plot(self, ranges: list[Row]) -> Plot:
        over, under = (self.d.config["cost"][side] for side in ("over", "under"))
        own = [under / over] if isinstance(over, float) and isinstance(under, float) and over and under else []
        marks = [math.log10(ratio) for ratio in [1, *own, *(each["ratio_from"] for each in ranges[1:])]]
        low, high = min(marks) - 0.35, max(marks) + 0.35
        steps = (1, 2, 5) if high - low < 2.5 else (1,)
        ticks = [k * 10.0**power for power in range(math.floor(low), math.ceil(high)) for k in steps]
        labels = {math.log10(tick) + 1e-9: number(tick) for tick in ticks if low <= math.log10(tick) <= high}
        caption = "The cheapest model at each ratio" + (" (dashed: yours)" if own else "")
        plot = rows_plot(caption, Axis("Cost of under ÷ cost of over", labels), self.d.models, 28)
        for each in ranges:
            start = math.log10(each["ratio_from"]) if each["ratio_from"] else low
            stop = math.log10(each["ratio_to"]) if each["ratio_to"] else high
            plot.spans([(start, stop, row(self.d.models.index(each["model"])))], self.colours[each["model"]], 16)
        for x in map(math.log10, own):
            plot.line([(x, row(-0.5)), (x, row(len(self.d.models) - 0.5))], "#333", 1.2, dashed=True)
        return plot

    def break_even_sentence(self) -> str:
        ranges = self.d.rows("break_evens")
        if len(self.d.models) == 1 or not ranges:
            return ""
        if len(ranges) == 1:
            return f"{ranges[0]['model']} is the cheapest at every ratio of under to over."
        parts = [f"{each['model']} up to {number(each['ratio_to'])}" for each in ranges[:-1]]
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
            for r in self.d.rows("scenarios")
        ]
        return Grid(heads("Scenario", "Cheapest", "Mean cost", "Choice"), rows, numeric=[2]) if len(rows) > 1 else None

    def offsets(self) -> Grid | None:
        found = sorted(self.d.rows("offsets"), key=lambda each: self.d.models.index(each["model"]))
        found = [each for each in found if each["ci_low"] is not None]
        rows = [
            [
                Cell(each["model"], model=each["model"]),
                Cell(f"{'+' * (each['offset'] > 0)}{number(each['offset'], 3)}"),
                Cell(number(each["gain"], 3), f"{number(each['ci_low'], 3)} to {number(each['ci_high'], 3)}"),
            ]
            for each in found
        ]
        note = (
            f"Fitted on half of the data and measured on {found[0]['n']:,} {found[0]['measured_on']}." if found else ""
        )
        return Grid(heads("Model", self.with_unit("Offset"), "Saves per row"), rows, note, [1, 2]) if rows else None
