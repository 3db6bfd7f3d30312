"""Each model's largest errors."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

from offby.analyses.large_errors import EACH_WAY
from offby.report.grids import Cell, Grid, Row, heads, model_heads
from offby.report.sections.base import Section
from offby.words import MISSING, amount, count, metric_title, number, percent, printable

HINTS = {"data_error": "Suspect: data error?", "changed_process": "Changed process?", "valid_extreme": "Valid extreme"}

_FEWEST_FOR_A_PERCENT = 100  # rows, for the worst 1% to be a whole row
_ROOM, _FEWEST = 120, 2  # rows of each list: for all models, and for each
_MOST_BESIDE = 3  # other models' predictions
_MOST_FACTS, _LONGEST_FACT = 8, 60


@dataclass(frozen=True)
class ModelErrors:
    model: str
    summary: str
    sentences: list[str]
    grids: list[Grid]


class Largest(Section):
    def by_model(self) -> Iterator[ModelErrors]:
        digest = self.digest
        most = min(max(_ROOM // len(digest.models), _FEWEST), EACH_WAY)
        for model in digest.chosen_first:
            if not (extremes := digest.rows("extremes", model=model)):
                continue
            sides = {"Too low": "under", "Too high": "over"}
            lists = {title: [row for row in extremes if row["direction"] == side] for title, side in sides.items()}
            lists["Costliest, with their weights"] = digest.table("costliest_rows", model=model)[:most].to_pylist()
            grids = [self._grid(title, model, rows[:most]) for title, rows in lists.items() if rows]
            worst = max(extremes, key=lambda row: abs(row["error"] or 0))
            summary = (
                f"at worst {amount(abs(worst['error'] or 0), digest.unit, 4)} {digest.lean('bias', worst['error'])}"
            )
            suspects = len(digest.table("large_errors", model=model, hint="data_error"))
            summary += f", {count(suspects, 'suspect row')}" if suspects else ""
            yield ModelErrors(model, summary, list(self._tails(model)), grids)

    def _tails(self, model: str) -> Iterator[str]:
        for row in self.digest.rows("tails", model=model):
            if row["worst_share"] is not None and self.digest.record["rows"]["scored"] >= _FEWEST_FOR_A_PERCENT:
                yield f"The worst 1% of rows carry {percent(row['worst_share'])} of its {metric_title(row['loss'])}."
            if row["threshold"] is not None:
                yield (
                    f"It is more than {amount(row['threshold'], self.digest.unit)} too low in "
                    f"{count(row['n_under'], 'row')} and too high in {row['n_over']:,}."
                )

    @property
    def ranking_sentence(self) -> str:
        rows = [row for row in self.digest.rows("tails") if row["rank"] and row["rank_without"] and row["n_removed"]]
        if not rows:
            return ""
        order = ", ".join(row["model"] for row in sorted(rows, key=lambda row: row["rank_without"]))
        holds = not any(a["rank"] < b["rank"] and a["rank_without"] > b["rank_without"] for a in rows for b in rows)
        without = f"Without the {count(rows[0]['n_removed'], 'row')} with the largest errors"
        return f"{without}, the ranking {'holds' if holds else f'changes to {order}'}."

    def _grid(self, title: str, model: str, found: list[Row]) -> Grid:
        predicting = json.loads(found[0]["predictions"])
        beside = [other for other in self.plotted if other in predicting and other != model][:_MOST_BESIDE]
        weighted = [self.digest.config["columns"]["weight"], "Share of loss"] if "weight" in found[0] else []

        def line(row: Row) -> Iterator[Cell]:
            predictions, context = json.loads(row["predictions"]), list(json.loads(row["context"]).items())
            facts = (f"{name}: {MISSING if value is None else value}" for name, value in context[:_MOST_FACTS])
            yield Cell(row["id"] or str(row["rank"]), " · ".join(printable(fact, _LONGEST_FACT) for fact in facts))
            yield from heads(number(row["actual"], 5), number(row["prediction"], 5))
            yield Cell(number(abs(row["error"] or 0)), self.digest.lean("bias", row["error"]), tone="strong")
            yield from heads(*(number(predictions[other], 5) for other in beside))
            yield from heads(number(row["weight"]), percent(row["share_of_loss"])) if weighted else []
            yield Cell(HINTS[row["hint"]], row["evidence"] if row["hint"] != "valid_extreme" else "")

        named = Cell(title, f"by {', '.join(self.digest.config['columns']['id']) or 'rank'}")
        header = [named, *heads("Actual", "Prediction", "Error"), *model_heads(beside), *heads(*weighted, "Hint")]
        return Grid(header, [list(line(row)) for row in found], numeric=range(1, len(header) - 1))
