"""Where the models fail: the findings, and each slicing."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from offby.report.charts import Plot, row, rows_plot
from offby.report.digest import Cell, Grid, Row, capital, heads
from offby.report.sections.base import MOST_LISTED_MODELS, Section
from offby.words import metric_title, number

MOST_SLICINGS, MOST_PLOTTED_SLICES, MOST_CELLS = 12, 16, 6000


@dataclass(frozen=True)
class SlicingView:
    title: str
    count: int
    plots: list[Plot]
    note: str
    grid: Grid


class Slices(Section):
    def findings(self) -> Grid | None:
        found, total = self.digest.findings(12), len(self.digest.table("findings"))
        rows = [
            [Cell(r["model"], model=r["model"]), Cell(r["message"]), *heads(f"{r['n']:,}", number(r["excess_loss"], 3))]
            for r in found
        ]
        loss = metric_title(self.digest.rows("tails")[0]["loss"])
        cut = f" {len(rows)} of {total} are shown; findings.parquet has all." if total > len(rows) else ""
        note = f"Excess loss is the {loss} that the slice adds, summed over its rows.{cut}"
        return Grid(heads("Model", "Finding", "Rows", "Excess loss"), rows, note, [2, 3]) if rows else None

    @cached_property
    def slicing_titles(self) -> list[str]:
        return self.digest.run.tables["bias"]["slice_by"].unique().to_pylist()[1:]

    def slicings(self) -> Iterator[SlicingView]:
        digest, titles = self.digest, self.slicing_titles[:MOST_SLICINGS]
        scores, models = digest.table("metrics", metric=digest.metric), digest.models[:MOST_LISTED_MODELS]
        most = min(100, max(MOST_PLOTTED_SLICES, MOST_CELLS // (2 * len(models) * len(titles) or 1)))
        for title in titles:
            own, biases = scores.filter(pc.equal(scores["slice_by"], title)), digest.table("bias", slice_by=title)
            sizes = own["n"][: len(own) // len(digest.models)]
            largest = pc.array_sort_indices(sizes, order="descending").to_pylist()[:most]
            listed, plotted = sorted(largest), sorted(largest[:MOST_PLOTTED_SLICES])

            def rows(table: pa.Table, model: str, places: list[int], total: int = len(sizes)) -> list[Row]:
                return table.slice(digest.record["models"].index(model) * total, total).take(places).to_pylist()

            labels = [row["slice_value"] for row in rows(own, models[0], plotted)]
            plots = [
                self._by_slice(
                    f"{capital(metric_title(metric))} by {title}",
                    metric,
                    labels,
                    {model: rows(table, model, plotted) for model in self.plotted},
                )
                for metric, table in {digest.metric: own, "bias": biases}.items()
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
        plot = rows_plot(caption, self.axis(metric, zero=metric == "bias"), labels, 14 + 7 * models)
        for position, model in enumerate(self.plotted):
            placed = [
                (slice_row, row(k + 0.66 * ((position + 0.5) / models - 0.5)))
                for k, slice_row in enumerate(rows[model])
            ]
            self.add_intervals(plot, model, placed, "bias" if metric == "bias" else "value")
        return plot

    def _slice_grid(self, title: str, by_model: dict[str, tuple[list[Row], list[Row]]], total: int) -> Grid:
        digest, first = self.digest, next(iter(by_model.values()))[0]
        header = [Cell(title), Cell("Rows")]
        header += [
            Cell(model, metric_title(metric), model=model) for metric in (digest.metric, "bias") for model in by_model
        ]
        rows = [
            [Cell(row["slice_value"], sort=position), Cell(f"{row['n']:,}", sort=row["n"])]
            + [
                Cell(digest.shown(digest.metric, own[position]["value"]), sort=own[position]["value"])
                for own, _ in by_model.values()
            ]
            + [
                Cell(
                    number(bias[position]["bias"], 3, trim=False),
                    sort=bias[position]["bias"],
                    tone="bad" * (bias[position]["direction"] != "unclear"),
                )
                for _, bias in by_model.values()
            ]
            for position, row in enumerate(first)
        ]
        cut = f"The {len(rows)} largest of {total:,} slices; metrics.parquet has all. " if total > len(rows) else ""
        cut += (
            f"The best {len(by_model)} of {len(digest.models)} models. " if len(by_model) < len(digest.models) else ""
        )
        return Grid(
            header, rows, f"{cut}A marked bias is beyond noise. Click a heading to sort.", range(1, len(header))
        )
