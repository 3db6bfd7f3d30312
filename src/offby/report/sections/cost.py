"""The parts of the cost, and what would change it."""

import math
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any

from offby.analyses.offsets import ALL_ROWS_MEASURED
from offby.decision.cost_wording import cost_terms
from offby.report.charts import INK, Axis, Chart, Point, Scale, Style
from offby.report.grids import Cell, Grid, Row, heads
from offby.report.sections.base import Section
from offby.words import amount, listing, number, sentence

_STEPS = (1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8)  # of the slider, between two powers of ten
_WIDEST = 6  # powers of ten on each side of even


class Costs(Section):
    @property
    def settings_sentence(self) -> str:
        if not (cost := self.digest.config["cost"]):
            return "No cost was set, so a unit of overprediction counts as 1 here."
        is_set = {key: value for key, value in cost.items() if value is not None and (value or key != "tolerance")}
        return f"{sentence(listing(cost_terms(is_set, self.digest.unit)))}."

    def parts(self) -> Grid | None:
        base = self._in_order([row for row in self.digest.overall("costs") if row["scenario"] == "base"])
        columns = {"Total": "total", "From too low": "under_part", "From too high": "over_part", "Mean": "mean"}
        if any(row["n_clipped"] or row["unavoidable"] for row in base):
            columns |= {"Forced by capacity": "unavoidable", "Rows capped or raised": "n_clipped"}
        largest = max((abs(row["total"] or 0) for row in base), default=0)

        def line(row: Row) -> Iterator[Cell]:
            yield Cell(row["model"], model=row["model"])
            for column in columns.values():
                has_bar = largest and row[column] and column in ("total", "under_part", "over_part")
                yield Cell(number(row[column]), bar=abs(row[column]) / largest if has_bar else None)

        rows = [list(line(row)) for row in base]
        return Grid(heads("Model", *columns), rows, numeric=range(1, len(columns) + 1)) if rows else None

    @cached_property
    def ranges(self) -> list[Row]:
        """Of the ratio of under to over, each with its cheapest model. One model alone leaves nothing to choose."""
        return self.digest.rows("break_evens") if len(self.digest.models) > 1 else []

    @property
    def break_even_sentence(self) -> str:
        *first, last = self.ranges
        if not first:
            return f"{last['model']} is the cheapest, however much more one side costs than the other."
        parts = ", ".join(f"{span['model']} up to {number(span['ratio_to'])}" for span in first)
        return (
            f"By the cost of too low ÷ the cost of too high, the cheapest is {parts}, and {last['model']} above that."
        )

    @cached_property
    def _own_ratio(self) -> float | None:
        """Of rates from columns, it is where a model's line has the cost that was found."""
        over, under = ((self.digest.config["cost"] or {}).get(side) for side in ("over", "under"))
        if not (over and under):
            return None
        if isinstance(over, float) and isinstance(under, float):
            return under / over
        means = {row["model"]: row["mean"] for row in self.digest.overall("costs") if row["scenario"] == "base"}
        lines = (line for line in self.digest.rows("cost_lines") if line["slope"] > 0)
        ratio = next(((means[line["model"]] - line["intercept"]) / line["slope"] for line in lines), 0)
        return ratio if ratio > 0 else None

    @property
    def zero_rate_sentence(self) -> str:
        cost = self.digest.config["cost"]
        return (
            "A rate of 0 has no ratio, so here it starts from 1." if cost and 0 in (cost["over"], cost["under"]) else ""
        )

    @cached_property
    def _ratios(self) -> list[float]:
        """The slider's stops: round ones, the ratio that was set, and one in every model's range."""
        ends = [span["ratio_from"] for span in self.ranges[1:] if abs(math.log10(span["ratio_from"])) < _WIDEST]
        marks = [0.2, 5, self._own_ratio or 1, *ends]
        low, high = min(marks) / 2, max(marks) * 2
        powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
        stops = {float(f"{step}e{power}") for power in powers for step in _STEPS} | {self._own_ratio or 1}
        stops |= {math.sqrt(a * b) for a, b in pairwise(ends) if not any(a < stop < b for stop in stops)}
        return sorted(stop for stop in stops if low <= stop <= high)

    def _cheapest(self, ratio: float) -> str:
        return next(span["model"] for span in reversed(self.ranges) if span["ratio_from"] <= ratio)

    def slider(self) -> dict[str, Any]:
        """What the page shows at each stop. A run stored by 0.1.0 has the cheapest model, but not the costs."""
        lines = self._in_order(self.digest.rows("cost_lines"))
        stops = [
            {
                "ratio": number(ratio),
                "words": _ratio_in_words(ratio) + ", as was set" * (ratio == self._own_ratio),
                "cheapest": self._cheapest(ratio),
                "costs": [number(line["intercept"] + line["slope"] * ratio, trim=False) for line in lines],
            }
            for ratio in self._ratios
        ]
        return {
            "models": [line["model"] for line in lines],
            "stops": stops,
            "start": self._ratios.index(self._own_ratio or 1),
        }

    def ratio_chart(self) -> Chart:
        own, low, high = self._own_ratio, self._ratios[0], self._ratios[-1]
        spans = [span for span in self.ranges if span["ratio_from"] < high and (span["ratio_to"] or high) > low]
        caption = "The cheapest model at each ratio" + " (dashed: as set)" * bool(own)
        x = Axis("Cost of too low ÷ cost of too high", Scale.RATIO)
        chart = Chart(caption, x, Axis(rows=[span["model"] for span in spans]))
        for position, span in enumerate(spans):
            start, stop = span["ratio_from"], span["ratio_to"]
            text = f"from {number(start)} " + (f"to {number(stop)}" if stop else "upwards")
            ends = [Point(end, -position, span["model"], text) for end in (max(start, low), min(stop or high, high))]
            chart.add("", self.colours[span["model"]], ends, Style.BAR)
        chart.add("", INK, [Point(own, 0.4), Point(own, 0.6 - len(spans))], Style.DASHED)
        return chart

    def scenarios(self) -> Grid | None:
        def line(row: Row) -> list[Cell]:
            changes = self.digest.config["cost"]["scenarios"].get(row["scenario"])
            words = sentence(listing(cost_terms(changes or {}, self.digest.unit))) or "As set"
            outcome = Cell("changes", tone="bad") if row["changed"] else Cell("holds" * (changes is not None))
            named = Cell(words, "" if changes is None else row["scenario"])
            return [named, Cell(row["model"], model=row["model"]), Cell(number(row["mean"])), outcome]

        rows = list(map(line, self.digest.rows("scenarios")))
        return Grid(heads("Scenario", "Cheapest", "Mean cost", "Choice"), rows, numeric=[2]) if len(rows) > 1 else None

    def offsets(self) -> Grid | None:
        found = [row for row in self._in_order(self.digest.rows("offsets")) if row["ci_low"] is not None]
        rows = [
            [
                Cell(row["model"], model=row["model"]),
                Cell(f"{'take off' if row['offset'] < 0 else 'add'} {amount(abs(row['offset']), self.digest.unit)}"),
                Cell(number(row["gain"], 3), f"{number(row['ci_low'], 3)} to {number(row['ci_high'], 3)}"),
            ]
            for row in found
        ]
        note = "Fitted and measured on all rows, since nothing splits them fairly."
        if found and found[0]["measured_on"] != ALL_ROWS_MEASURED:
            note = f"Fitted on half of the data and measured on {found[0]['n']:,} {found[0]['measured_on']}."
        return Grid(heads("Model", "To every prediction", "Saves per row"), rows, note, [2]) if rows else None

    def _in_order(self, rows: list[Row]) -> list[Row]:
        return sorted(rows, key=lambda row: self.digest.models.index(row["model"]))


def _ratio_in_words(ratio: float) -> str:
    if ratio == 1:
        return "Too low and too high cost the same"
    dearer, cheaper = ("low", "high") if ratio > 1 else ("high", "low")
    return f"Too {dearer} costs {number(max(ratio, 1 / ratio))} times as much as too {cheaper}"
