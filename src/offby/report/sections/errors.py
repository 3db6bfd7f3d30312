"""How the errors behave, and the largest of them."""

import json
from collections.abc import Iterator

from offby.report.charts import GREY, Axis, Plot
from offby.report.digest import Cell, Grid, Row, heads
from offby.report.sections.base import MOST_LISTED_MODELS, Section, few_labels
from offby.words import MISSING, amount, count, metric_title, number, percent

_FEWEST_TO_PLOT = 30  # rows; the largest errors list fewer in full, which says more
_FEWEST_FOR_A_PERCENT = 100  # rows, for the worst 1% to be a whole row
_MOST_COSTLIEST = 10
_HINTS = {"data_error": "Suspect: data error?", "changed_process": "Changed process?", "valid_extreme": "Valid extreme"}


class Errors(Section):
    def over_time(self) -> Iterator[Plot]:
        digest = self.digest
        by_model = {m: [r for r in digest.rows("timeline", model=m) if r["period"] != MISSING] for m in self.plotted}
        if len(periods := [row["period"] for row in max(by_model.values(), key=len)]) < 2:
            return
        x = Axis(
            f"{digest.config['columns']['time']}, by {digest.record['intervals']['window']['by']}", few_labels(periods)
        )
        for metric, caption in (
            ("mae", "Mean absolute error over time"),
            ("bias", "Bias over time (below zero: under)"),
        ):
            plot = Plot(caption, x, self.axis(metric, zero=True))
            for model, rows in reversed(by_model.items()):
                plot.line([(position, row[metric]) for position, row in enumerate(rows, 1)], self.colours[model], 1.4)
            yield plot

    def distributions(self) -> Iterator[Plot]:
        digest = self.digest
        if digest.record["rows"]["scored"] < _FEWEST_TO_PLOT:
            return
        errors = Plot(
            "Distribution of errors (middle 99%)",
            Axis(self.with_unit("Prediction − actual")),
            Axis("Share of rows", share=True, zero=True),
        )
        bands = Plot(
            "Mean actual by tenth of the predictions",
            Axis(self.with_unit("Mean prediction")),
            Axis(self.with_unit("Mean actual")),
        )
        ends = [row["mean_prediction"] for m in self.plotted for row in digest.rows("calibration", model=m)]
        ends = [end for end in ends if end is not None]
        bands.line([(end, end) for end in (min(ends), max(ends))] if ends else [], GREY, 1.2, dashed=True)
        for model in reversed(self.plotted):
            bars = digest.rows("error_distribution", model=model)[1:-1]
            errors.line(
                [(bar[end], bar["share"]) for bar in bars for end in ("error_from", "error_to")],
                self.colours[model],
                1.5,
            )
            points = [(row["mean_prediction"], row["mean_actual"]) for row in digest.rows("calibration", model=model)]
            bands.line(points, self.colours[model], 1.5)
            bands.dots(points, self.colours[model], 3)
        yield from (errors, bands)

    def quantile_calibration(self) -> Iterator[Plot]:
        levels = {m: a["nominal"] for m, a in self.digest.record["metrics"].items() if m.startswith("observed_level")}
        plot = Plot(
            "Calibration of the quantiles", Axis("Nominal level", share=True), Axis("Actuals at or below", share=True)
        )
        plot.line([(0, 0), (1, 1)] if levels else [], GREY, 1.2, dashed=True)
        for model in reversed(self.plotted):
            rows = sorted(
                ((level, self.digest.scores[model, metric]) for metric, level in levels.items()), key=lambda e: e[0]
            )
            ends = [point for x, r in rows for point in ((x, r["ci_low"]), (x, r["ci_high"]), (None, None))]
            plot.line(ends, self.colours[model], 2)
            plot.line([(x, r["value"]) for x, r in rows if r["value"] is not None], self.colours[model], 1.2)
            plot.dots([(x, r["value"]) for x, r in rows], self.colours[model])
        yield plot

    def tails(self) -> Iterator[str]:
        digest, rows = self.digest, self.digest.rows("tails")
        best = next(row for row in rows if row["model"] == digest.chosen_first[0])
        if best["worst_share"] is not None and digest.record["rows"]["scored"] >= _FEWEST_FOR_A_PERCENT:
            loss = f"the {metric_title(best['loss'])} of {best['model']}"
            yield f"The worst 1% of rows carry {percent(best['worst_share'])} of {loss}."
        if best["threshold"] is not None:
            yield (
                f"{best['model']} is more than {amount(best['threshold'], digest.unit)} too low in "
                f"{count(best['n_under'], 'row')} and too high in {best['n_over']:,}."
            )
        if best["rank"] and best["rank_without"] and best["n_removed"]:
            without = f"Without the {count(best['n_removed'], 'row')} with the largest errors"
            order = ", ".join(row["model"] for row in sorted(rows, key=lambda row: row["rank_without"]))
            holds = not any(a["rank"] < b["rank"] and a["rank_without"] > b["rank_without"] for a in rows for b in rows)
            yield f"{without}, the ranking {'holds' if holds else f'changes to {order}'}."

    def largest_errors(self) -> Iterator[tuple[str, Grid]]:
        digest, chosen = self.digest, self.digest.chosen_first[0]
        for direction in ("under", "over"):
            if found := digest.rows("extremes", model=chosen, direction=direction):
                yield f"Largest {direction}predictions of {chosen}", self._listed(found, {})
        if found := digest.rows("costliest_rows", model=chosen)[:_MOST_COSTLIEST]:
            more = {
                digest.config["columns"]["weight"]: [number(row["weight"]) for row in found],
                "Share of loss": [percent(row["share_of_loss"]) for row in found],
            }
            yield f"The rows that cost {chosen} the most, with their weights", self._listed(found, more)

    def _listed(self, found: list[Row], more: dict[str, list[str]]) -> Grid:
        """`more` has further columns, by title."""
        predicting, rows = json.loads(found[0]["predictions"]), []
        models = [model for model in self.digest.chosen_first if model in predicting][:MOST_LISTED_MODELS]
        for position, row in enumerate(found):
            predictions, context = json.loads(row["predictions"]), json.loads(row["context"])
            facts = [f"{name}: {MISSING if value is None else value}" for name, value in list(context.items())[:8]]
            rows.append(
                [Cell(row["id"] or str(row["rank"]), " · ".join(facts)), Cell(number(row["actual"], 5))]
                + [Cell(number(predictions[model], 5)) for model in models]
                + [Cell(number(row["error"]), tone="strong"), *(Cell(cells[position]) for cells in more.values())]
                + [Cell(_HINTS[row["hint"]], row["evidence"] if row["hint"] != "valid_extreme" else "")]
            )
        header = [
            *heads(", ".join(self.digest.config["columns"]["id"]) or "Rank", "Actual"),
            *(Cell(model, model=model) for model in models),
            *heads("Error", *more, "Hint"),
        ]
        return Grid(header, rows, numeric=range(1, len(header) - 1))
