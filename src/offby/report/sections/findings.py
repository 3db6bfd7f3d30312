"""Where each model fails, and where its loss lies."""

from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow.compute as pc

from offby.report.grids import Cell, Grid, heads
from offby.report.sections.base import Section
from offby.report.slice_order import slice_in_words
from offby.words import count, metric_heading, metric_title, number, percent

_ROOM, _FEWEST, _MOST = 120, 3, 12  # findings: on the page, and for each model
_MOST_LOSSES, _LEAST_SURPLUS = 6, 0.01
_STATUSES = {"failing": "fails", "no_failure": "no failure", "untested": "untested"}


@dataclass(frozen=True)
class ModelFindings:
    model: str
    summary: str
    findings: Grid | None
    losses: Grid | None


class Findings(Section):
    def by_model(self) -> Iterator[ModelFindings]:
        """Nothing where no slice was searched."""
        digest = self.digest
        if not (digest.findings or digest.config["slices"] or len(digest.slice_losses) or digest.config["discover"]):
            return
        for model in digest.chosen_first:
            found = sum(finding.model == model for finding in digest.findings)
            statuses = digest.table("slice_losses", model=model)["status"][1:]
            nothing = (
                "no slice could be tested" if statuses.unique().to_pylist() == ["untested"] else "no slice stands out"
            )
            if failing := pc.sum(pc.equal(statuses, "failing")).as_py():
                nothing = f"it fails in {count(failing, 'slice')}, but much as it does over all rows"
            summary = count(found, "finding") if found else nothing
            yield ModelFindings(model, summary, self._findings(model), self._losses(model))

    def _findings(self, model: str) -> Grid | None:
        found = [finding for finding in self.digest.findings if finding.model == model]
        most = min(max(_ROOM // len(self.digest.models), _FEWEST), _MOST)
        rows = [heads(one.message, f"{one.rows:,}", number(one.excess_loss, 3)) for one in found[:most]]
        note = f"Excess loss is the {metric_title(self.digest.loss)} that the fault adds, summed over its rows."
        left_out = f"the {count(len(found) - most, 'smallest finding')} of {model}" if len(found) > most else ""
        return Grid(heads("Finding", "Rows", "Excess loss"), rows, note, [1, 2], left_out) if rows else None

    def _losses(self, model: str) -> Grid | None:
        """The slices with the most loss beyond their share of the rows, whether or not they fail."""
        if model not in self.plotted:
            return None
        table = self.digest.table("slice_losses", model=model).slice(1)
        surplus = pc.subtract(table["share_of_loss"], table["share_of_rows"])
        table = table.append_column("surplus", surplus).filter(pc.greater(surplus, _LEAST_SURPLUS))
        rows = [
            heads(slice_in_words(row), percent(row["share_of_rows"]), percent(row["share_of_loss"]))
            + heads(number(row["mean_loss"], 3), number(row["expected_loss"], 3))
            + [Cell(_STATUSES[row["status"]], tone="bad" * (row["status"] == "failing"))]
            for row in table.take(
                pc.array_sort_indices(table["surplus"], order="descending")[:_MOST_LOSSES]
            ).to_pylist()
        ]
        header = heads(
            "Where its loss lies",
            "Share of rows",
            "Share of loss",
            metric_heading(self.digest.loss),
            "Expected",
            "Tests",
        )
        note = "Large values have large errors, which is no failure. Expected is the loss of predictions of that size."
        return Grid(header, rows, note, range(1, 5)) if rows else None
