"""The charts and tables of the page's sections. Each reads stored tables only."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from offby.report.charts import COLOURS, GREY, Axis, Plot, row, rows_plot
from offby.report.digest import Cell, Digest, Grid, Row, capital, heads
from offby.words import amount, count, listing, metric_title, number, percent

MOST_SLICINGS, MOST_PLOTTED_SLICES, MOST_PLOTTED_MODELS, MOST_LISTED_MODELS, MOST_CELLS = 12, 16, 4, 12, 6000
_HINTS = {"data_error": "Data error?", "changed_process": "Changed process?", "valid_extreme": "Valid extreme"}


@dataclass(frozen=True)
class SlicingView:
    title: str
    count: int
    plots: list[Plot]
    note: str
    grid: Grid


class Sections:
    def __init__(self, digest: Digest) -> None:
        self.d = digest
        self.colours = {model: COLOURS[at % len(COLOURS)] for at, model in enumerate(digest.record["models"])}
        # More lines than this in one chart cannot be told apart.
        plotted = {*digest.models[: MOST_PLOTTED_MODELS - 1], digest.baseline}
        plotted |= set(digest.models[: MOST_PLOTTED_MODELS if len(plotted) < MOST_PLOTTED_MODELS else 0])
        self.plotted = [model for model in digest.models if model in plotted]

    def _axis(self, metric: str, zero: bool = False) -> Axis:
        share = self.d.record["metrics"].get(metric, {}).get("unit") == "share"
        return Axis(self.d.title(metric), share=share, zero=zero)

    def _unit(self, title: str) -> str:
        return f"{title} ({self.d.unit})" if self.d.unit else title

    def _intervals(self, plot: Plot, model: str, rows: Sequence[tuple[Row, float]], value: str) -> None:
        plot.spans([(each["ci_low"], each["ci_high"], y) for each, y in rows], self.colours[model])
        plot.dots([(each[value], y) for each, y in rows], self.colours[model])

    def scoreboard_plots(self) -> list[Plot]:
        d = self.d
        if len(d.models) == 1:
            return []
        own = rows_plot(f"{capital(metric_title(d.metric))} of each model", self._axis(d.metric), d.models, 26)
        gap = rows_plot(f"Difference from {d.baseline}, on the same rows", self._axis(d.metric, True), d.models, 26)
        differences = {each["model"]: each for each in d.overall("comparisons") if each["metric"] == d.metric}
        for at, model in enumerate(d.models):
            self._intervals(own, model, [(d.scores[model, d.metric], row(at))], "value")
            if model in differences:
                self._intervals(gap, model, [(differences[model], row(at))], "difference")
        return [own, gap]

    def trend(self) -> tuple[Plot, Grid] | None:
        d = self.d
        if not d.changes:
            return None
        rows, (last, before) = d.rows("trend", metric=d.metric), d.changes
        runs = {each["past_run_id"]: each["created_at"][5:16].replace("T", " ") for each in rows}
        plot = Plot(
            "The last comparable runs", Axis("Run (UTC)", _few_labels(list(runs.values()))), self._axis(d.metric)
        )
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
        return Grid(heads("Model", self._unit("Offset"), "Saves per row"), rows, note, [1, 2]) if rows else None

    def findings(self) -> Grid | None:
        found, total = self.d.findings(12), len(self.d.table("findings"))
        rows = [
            [Cell(r["model"], model=r["model"]), Cell(r["message"]), *heads(f"{r['n']:,}", number(r["excess_loss"], 3))]
            for r in found
        ]
        loss = metric_title(self.d.rows("tails")[0]["loss"])
        cut = f" {len(rows)} of {total} are shown; findings.parquet has all." if total > len(rows) else ""
        note = f"Excess loss is the {loss} that the slice adds, summed over its rows.{cut}"
        return Grid(heads("Model", "Finding", "Rows", "Excess loss"), rows, note, [2, 3]) if rows else None

    @cached_property
    def slicing_titles(self) -> list[str]:
        return self.d.run.tables["bias"]["slice_by"].unique().to_pylist()[1:]

    def slicings(self) -> Iterator[SlicingView]:
        d, titles = self.d, self.slicing_titles[:MOST_SLICINGS]
        scores, models = d.table("metrics", metric=d.metric), d.models[:MOST_LISTED_MODELS]
        most = min(100, max(MOST_PLOTTED_SLICES, MOST_CELLS // (2 * len(models) * len(titles) or 1)))
        for title in titles:
            own, biases = scores.filter(pc.equal(scores["slice_by"], title)), d.table("bias", slice_by=title)
            sizes = own["n"][: len(own) // len(d.models)]
            largest = pc.array_sort_indices(sizes, order="descending").to_pylist()[:most]
            listed, plotted = sorted(largest), sorted(largest[:MOST_PLOTTED_SLICES])

            def rows(table: pa.Table, model: str, places: list[int], total: int = len(sizes)) -> list[Row]:
                return table.slice(d.record["models"].index(model) * total, total).take(places).to_pylist()

            labels = [each["slice_value"] for each in rows(own, models[0], plotted)]
            plots = [
                self._by_slice(
                    f"{capital(metric_title(metric))} by {title}",
                    metric,
                    labels,
                    {model: rows(table, model, plotted) for model in self.plotted},
                )
                for metric, table in {d.metric: own, "bias": biases}.items()
            ]
            note = (
                f"The {len(plotted)} largest of {len(sizes):,} slices are drawn." if len(sizes) > len(plotted) else ""
            )
            grid = self._slice_grid(
                title, {m: (rows(own, m, listed), rows(biases, m, listed)) for m in models}, len(sizes)
            )
            yield SlicingView(title, len(sizes), plots, note, grid)

    def _by_slice(self, caption: str, metric: str, labels: list[str], rows: dict[str, list[Row]]) -> Plot:
        models = len(self.plotted)
        plot = rows_plot(caption, self._axis(metric, zero=metric == "bias"), labels, 14 + 7 * models)
        for at, model in enumerate(self.plotted):
            placed = [(each, row(k + 0.66 * ((at + 0.5) / models - 0.5))) for k, each in enumerate(rows[model])]
            self._intervals(plot, model, placed, "bias" if metric == "bias" else "value")
        return plot

    def _slice_grid(self, title: str, by_model: dict[str, tuple[list[Row], list[Row]]], total: int) -> Grid:
        d, first = self.d, next(iter(by_model.values()))[0]
        header = [Cell(title), Cell("Rows")]
        header += [
            Cell(model, metric_title(metric), model=model) for metric in (d.metric, "bias") for model in by_model
        ]
        rows = [
            [Cell(each["slice_value"], sort=at), Cell(f"{each['n']:,}", sort=each["n"])]
            + [Cell(d.shown(d.metric, own[at]["value"]), sort=own[at]["value"]) for own, _ in by_model.values()]
            + [
                Cell(
                    number(bias[at]["bias"], 3, trim=False),
                    sort=bias[at]["bias"],
                    tone="bad" * (bias[at]["direction"] != "unclear"),
                )
                for _, bias in by_model.values()
            ]
            for at, each in enumerate(first)
        ]
        cut = f"The {len(rows)} largest of {total:,} slices; metrics.parquet has all. " if total > len(rows) else ""
        cut += f"The best {len(by_model)} of {len(d.models)} models. " if len(by_model) < len(d.models) else ""
        return Grid(
            header, rows, f"{cut}A marked bias is beyond noise. Click a heading to sort.", range(1, len(header))
        )

    def over_time(self) -> Iterator[Plot]:
        d = self.d
        by_model = {m: [r for r in d.rows("timeline", model=m) if r["period"] != "(missing)"] for m in self.plotted}
        if len(periods := [each["period"] for each in by_model[self.plotted[0]]]) < 2:
            return
        x = Axis(f"{d.config['columns']['time']}, by {d.record['intervals']['window']['by']}", _few_labels(periods))
        for metric, caption in (
            ("mae", "Mean absolute error over time"),
            ("bias", "Bias over time (below zero: under)"),
        ):
            plot = Plot(caption, x, self._axis(metric, zero=True))
            for model, rows in reversed(by_model.items()):
                plot.line([(at, each[metric]) for at, each in enumerate(rows, 1)], self.colours[model], 1.4)
            yield plot

    def distributions(self) -> Iterator[Plot]:
        d = self.d
        if d.record["rows"]["scored"] < 30:  # the largest errors then list every row, which says more
            return
        errors = Plot(
            "Distribution of errors (middle 99%)",
            Axis(self._unit("Prediction − actual")),
            Axis("Share of rows", share=True, zero=True),
        )
        bands = Plot(
            "Mean actual by tenth of the predictions",
            Axis(self._unit("Mean prediction")),
            Axis(self._unit("Mean actual")),
        )
        ends = [each["mean_prediction"] for m in self.plotted for each in d.rows("calibration", model=m)]
        ends = [each for each in ends if each is not None]
        bands.line([(each, each) for each in (min(ends), max(ends))] if ends else [], GREY, 1.2, dashed=True)
        for model in reversed(self.plotted):
            bars = d.rows("error_distribution", model=model)[1:-1]
            errors.line(
                [(each[end], each["share"]) for each in bars for end in ("error_from", "error_to")],
                self.colours[model],
                1.5,
            )
            points = [(each["mean_prediction"], each["mean_actual"]) for each in d.rows("calibration", model=model)]
            bands.line(points, self.colours[model], 1.5)
            bands.dots(points, self.colours[model], 3)
        yield from (errors, bands)

    def quantile_calibration(self) -> Iterator[Plot]:
        levels = {m: a["nominal"] for m, a in self.d.record["metrics"].items() if m.startswith("observed_level")}
        plot = Plot(
            "Calibration of the quantiles", Axis("Nominal level", share=True), Axis("Actuals at or below", share=True)
        )
        plot.line([(0, 0), (1, 1)] if levels else [], GREY, 1.2, dashed=True)
        for model in reversed(self.plotted):
            rows = sorted(
                ((level, self.d.scores[model, metric]) for metric, level in levels.items()), key=lambda e: e[0]
            )
            ends = [point for x, r in rows for point in ((x, r["ci_low"]), (x, r["ci_high"]), (None, None))]
            plot.line(ends, self.colours[model], 2)
            plot.line([(x, r["value"]) for x, r in rows if r["value"] is not None], self.colours[model], 1.2)
            plot.dots([(x, r["value"]) for x, r in rows], self.colours[model])
        yield plot

    def tails(self) -> Iterator[str]:
        d, rows = self.d, self.d.rows("tails")
        best = next(each for each in rows if each["model"] == d.models[0])
        if best["worst_share"] is not None and d.record["rows"]["scored"] >= 100:
            loss = f"the {metric_title(best['loss'])} of {best['model']}"
            yield f"The worst 1% of rows carry {percent(best['worst_share'])} of {loss}."
        if best["threshold"] is not None:
            yield (
                f"{best['model']} is more than {amount(best['threshold'], d.unit)} too low in "
                f"{count(best['n_under'], 'row')} and too high in {best['n_over']:,}."
            )
        if best["rank"] and best["rank_without"]:
            without = f"Without the {count(best['n_removed'], 'row')} with the largest errors"
            order = ", ".join(each["model"] for each in sorted(rows, key=lambda each: each["rank_without"]))
            holds = all(each["rank"] == each["rank_without"] for each in rows)
            yield f"{without}, the ranking {'holds' if holds else f'changes to {order}'}."

    def largest_errors(self) -> Iterator[tuple[str, Grid]]:
        d, best = self.d, self.d.models[0]
        others = d.models[1:MOST_LISTED_MODELS]
        for direction in ("under", "over"):
            rows = []
            for each in (found := d.rows("extremes", model=best, direction=direction)):
                predictions, context = json.loads(each["predictions"]), json.loads(each["context"])
                facts = [
                    f"{name}: {'(missing)' if value is None else value}" for name, value in list(context.items())[:8]
                ]
                rows.append(
                    [Cell(each["id"] or str(each["rank"]), " · ".join(facts)), Cell(number(each["actual"], 5))]
                    + [Cell(number(predictions[model], 5)) for model in [best, *others]]
                    + [Cell(number(each["error"]), tone="strong")]
                    + [Cell(_HINTS[each["hint"]], each["evidence"] if each["hint"] != "valid_extreme" else "")]
                )
            header = [
                *heads(", ".join(d.config["columns"]["id"]) or "Rank", "Actual"),
                *(Cell(m, model=m) for m in [best, *others]),
                *heads("Error", "Hint"),
            ]
            if found:
                yield f"Largest {direction}predictions of {best}", Grid(header, rows, numeric=range(1, len(header) - 1))


def _few_labels(labels: Sequence[str]) -> dict[float, str]:
    """Ticks at positions from 1, as many as fit."""
    labels = [label[5:16] if len(label) > 16 else label for label in labels]
    ticks = min(len(labels), max(2, 40 // (max(map(len, labels)) + 3)))
    places = (round((at + 0.15) * (len(labels) - 1) / (ticks - 0.7)) for at in range(ticks))
    return {place + 1.0: labels[place] for place in places}
