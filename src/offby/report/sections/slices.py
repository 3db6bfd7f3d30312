"""Where the models fail: the findings, and each slicing."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from offby.report.charts import Plot, row, rows_plot
from offby.report.digest import Cell, Grid, Row, capital, heads
from offby.report.sections.base import MOST_LISTED_MODELS, Section
from offby.stats.bias import BY_THE_ACTUAL
from offby.words import metric_title, number, percent

MOST_SLICINGS, MOST_PLOTTED_SLICES, MOST_CELLS = 12, 16, 6000
_MOST_LOSSES, _LEAST_SURPLUS = 6, 0.01
_STATUSES = {"failing": "Fails", "no_failure": "No failure", "untested": "Untested"}
_BY_THE_ACTUAL = (
    "Even a perfect model predicts too much where the actual came out low, and too little where it came out high. "
    "That is regression to the mean, so no bias is claimed here. Slice by the prediction to judge that."
)


@dataclass(frozen=True)
class SlicingView:
    title: str
    count: int
    plots: list[Plot]
    note: str
    caution: str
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

    @property
    def any_tested(self) -> bool:
        """True also for a run that was stored without `slice_losses`."""
        return self.digest.slice_losses["status"].unique().to_pylist() != ["untested"]

    def losses(self) -> Grid | None:
        """The slices with the most loss beyond their share of the rows, whether or not they fail."""
        table = self.digest.slice_losses
        surplus = pc.subtract(table["share_of_loss"], table["share_of_rows"])
        table = table.append_column("surplus", surplus).filter(pc.greater(surplus, _LEAST_SURPLUS))
        rows = [
            heads(f"{r['slice_by']} = {r['slice_value']}", percent(r["share_of_rows"]), percent(r["share_of_loss"]))
            + heads(number(r["mean_loss"], 3), number(r["expected_loss"], 3))
            + [Cell(_STATUSES[r["status"]], tone="bad" * (r["status"] == "failing"))]
            for r in table.take(pc.array_sort_indices(table["surplus"], order="descending")[:_MOST_LOSSES]).to_pylist()
        ]
        loss = capital(metric_title(self.digest.rows("tails")[0]["loss"]))
        header = heads("Slice", "Share of rows", "Share of loss", loss, "Expected", "Tests")
        note = "Large values have large errors, which is no failure. Expected is the loss of predictions of that size."
        return Grid(header, rows, note, range(1, 5)) if rows else None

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
            caution = _BY_THE_ACTUAL if biases["note"][0].as_py() == BY_THE_ACTUAL else ""
            yield SlicingView(title, len(sizes), plots, note, caution, grid)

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
