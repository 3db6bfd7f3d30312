"""What every form of the report says about a run, as plain text that is yet to be escaped."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from offby.metrics import catalogue, point
from offby.metrics.definition import Best
from offby.report import glossary
from offby.report.grids import Row
from offby.results.run import Run
from offby.results.tables import over_all_rows
from offby.words import count, from_to, listing, metric_heading, metric_title, metric_value, sentence

EXCLUSIONS = {
    "no_outcome": "without an outcome",
    "no_prediction": "without every model's prediction",
    "unmatched_outcome": "outcomes that no model predicted",
}
_SIGNED = {"bias": 1, "relative_bias": 1, "actual_to_expected": -1}  # the side on which predictions are too high
_GRAVE = ("equals_actual", "replay", "mlflow")  # of the checks


def _about_unlisted(name: str) -> Row:
    known = catalogue.PLAIN.get(name, point.MAE)
    return {"best": known.best.value, "nominal": known.nominal, "unit": known.unit.value}


def rows_sentence(rows: Row) -> str:
    left_out = ", ".join(f"{n:,} {EXCLUSIONS[reason]}" for reason, n in rows["excluded"].items())
    return f"{count(rows['read'], 'row')} read, {rows['scored']:,} scored" + (
        f"; excluded: {left_out}." if left_out else "."
    )


@dataclass(frozen=True)
class Finding:
    """One slice, or some neighbours."""

    model: str
    number: int  # from 1 for each model
    message: str
    rows: int
    excess_loss: float


class Digest:
    def __init__(self, run: Run) -> None:
        self.run, self.record, self.config = run, run.record, run.record["config"]
        self.verdict, self.unit = run.record["verdict"], run.record["config"]["unit"]
        self.metric, self.baseline = self.verdict["metric"], self.config["baseline"]
        self.decided_at = self.verdict.get("level")
        self.level = f"{self.record['intervals']['level'] * 100:g}%"

    def table(self, name: str, **equal: Any) -> pa.Table:
        table = self.run.tables[name]
        for column, value in equal.items():
            table = table.filter(pc.equal(table[column], value))
        return table

    def rows(self, name: str, **equal: Any) -> list[Row]:
        return self.table(name, **equal).to_pylist()

    def overall(self, name: str) -> list[Row]:
        return over_all_rows(self.run.tables[name]).to_pylist()

    @cached_property
    def scores(self) -> dict[tuple[str, str], Row]:
        return {(row["model"], row["metric"]): row for row in self.overall("metrics")}

    def scores_at(self, level: str | None) -> dict[tuple[str, str], Row]:
        """By model and metric, at that level or on the rows."""
        rows = self.rows("levels", level=level) if level else self.scores.values()
        return {(row["model"], row["metric"]): row for row in rows}

    @cached_property
    def deciding_scores(self) -> dict[str, Row]:
        """Per model, of the verdict's metric at the verdict's level."""
        rows = self.scores_at(self.decided_at).values()
        return {row["model"]: row for row in rows if row["metric"] == self.metric}

    @cached_property
    def models(self) -> list[str]:
        """Best first."""
        models = self.record["models"]
        return sorted(
            models,
            key=lambda m: (m != self.verdict["best"], self.badness(self.metric, self.deciding_scores[m]["value"])),
        )

    @cached_property
    def chosen_first(self) -> list[str]:
        """The model to ship, and then the others, best first."""
        return sorted(self.models, key=lambda model: model != self.verdict.get("ship"))

    @cached_property
    def loss(self) -> str:
        """The mean loss that findings and large errors are measured in."""
        return next((row["loss"] for row in self.rows("tails")), "pinball")

    @cached_property
    def followed(self) -> str | None:
        """The deciding metric if the history has it, or else what stands in for it there."""
        known = (self.record.get("history") or {}).get("metrics", ())
        return next((name for name in (self.metric, self.loss, *known) if name in known), None)

    def about(self, metric: str) -> Row:
        """Its direction and unit. The run need not list bias, or the loss that stands in for the deciding metric."""
        return self.record["metrics"].get(metric) or _about_unlisted(metric)

    def meaning(self, metric: str) -> str:
        return glossary.meaning(metric, self.about(metric))

    def badness(self, metric: str, value: float | None) -> float:
        about = self.about(metric)
        return float("inf") if value is None else Best(about["best"]).badness(value, about["nominal"])

    def shown(self, metric: str, value: float | None, signed: bool = False) -> str:
        text = metric_value(value, self.about(metric)["unit"], digits=4 - signed, trim=False)
        return f"+{text}" if signed and value and value > 0 else text

    def title(self, metric: str) -> str:
        """The metric's name with its unit."""
        kind = self.about(metric)["unit"]
        unit = self.unit and {"target": self.unit, "squared": f"{self.unit}²"}.get(kind)
        unit = "mean" if metric == "cost" else unit
        return metric_heading(metric) + (f" ({unit})" if unit else "")

    def interval(self, metric: str, row: Row, signed: bool = False) -> str:
        if row["ci_low"] is None:
            return ""
        return f"{self.shown(metric, row['ci_low'], signed)} to {self.shown(metric, row['ci_high'], signed)}"

    def has_lean(self, metric: str) -> bool:
        return metric in _SIGNED

    def lean(self, metric: str, value: float | None) -> str:
        """The sign of a bias in words. Other metrics have none."""
        if value is None or not (sign := _SIGNED.get(metric)) or not (beyond := value - self.about(metric)["nominal"]):
            return ""
        return "too high" if sign * beyond > 0 else "too low"

    def small_print(self, metric: str, row: Row) -> str:
        return ", ".join(filter(None, [self.lean(metric, row["value"]), self.interval(metric, row)]))

    @cached_property
    def notes(self) -> list[str]:
        """Why an overall value or interval is missing, each reason once."""
        metrics: dict[str, dict[str, None]] = {}
        for row in self.scores.values():
            if row["note"]:
                metrics.setdefault(row["note"], {})[metric_title(row["metric"])] = None
        return [f"{sentence(note)} ({', '.join(names)})." for note, names in metrics.items()]

    @cached_property
    def gates(self) -> list[Row]:
        """Failures first, then passes, then what was skipped."""
        return sorted(self.rows("gates"), key=lambda row: (False, True, None).index(row["passed"]))

    @property
    def gates_sentence(self) -> str:
        failed, passed, skipped = (
            sum(row["passed"] is outcome for row in self.gates) for outcome in (False, True, None)
        )
        outcome = (
            f"{failed:,} of {count(failed + passed, 'gate check')} failed"
            if failed
            else f"{count(passed, 'gate check')} passed"
        )
        judged = [model for model in self.models if any(row["model"] == model for row in self.gates)]
        outcome += f", all about {listing(judged, 4)}" if len(judged) < len(self.models) else ""
        unmatched = sum(row["passed"] is True and row["limit"] is None for row in self.gates)
        remarks = [f"{unmatched:,} had no earlier value to compare with"] * bool(unmatched)
        remarks += [f"{count(skipped, 'small slice')} skipped"] * bool(skipped)
        return "; ".join([outcome, *remarks]) + "." if self.gates else ""

    @cached_property
    def warnings(self) -> list[str]:
        """What the reader must know about the input, beyond the account of the rows."""
        told = {"no_outcome", "unmatched_outcome"}
        rows = [r for r in self.rows("checks") if (r["severity"] == "warning" or r["check"] in ("columns", "fallback"))]
        rows.sort(key=lambda row: row["check"] not in _GRAVE)
        return [row["message"] for row in rows if row["check"] not in told]

    @property
    def faults(self) -> list[str]:
        """The warnings that even a program's log must show."""
        return [row["message"] for row in self.rows("checks") if row["check"] in _GRAVE]

    @cached_property
    def findings(self) -> list[Finding]:
        """Those of the model to ship first. In a run stored by 0.1.0, no neighbours are joined."""
        joined: dict[tuple[int, int], list[Row]] = {}
        for row in self.rows("findings"):
            joined.setdefault((self.chosen_first.index(row["model"]), row["finding"] or row["rank"]), []).append(row)
        return [
            Finding(
                rows[0]["model"],
                number,
                rows[0]["finding_message"] or rows[0]["message"],
                sum(row["n"] for row in rows),
                sum(row["excess_loss"] or 0 for row in rows),
            )
            for (_, number), rows in sorted(joined.items())
        ]

    def first_findings(self, most: int) -> list[Finding]:
        """Every model's worst comes before any model's second."""
        chosen = sorted(self.findings, key=lambda finding: finding.number)[:most]
        return [finding for finding in self.findings if finding in chosen]

    @cached_property
    def slice_losses(self) -> pa.Table:
        """Of the model to ship, without the row for all rows."""
        return self.table("slice_losses", model=self.chosen_first[0]).slice(1)

    @cached_property
    def untested_sentence(self) -> str:
        notes = self.slice_losses.filter(pc.equal(self.slice_losses["status"], "untested"))["note"]
        if not len(notes):
            return ""
        counts = notes.cast(pa.string()).fill_null("no test").value_counts().to_pylist()
        reasons = [each["values"].rpartition(": ")[2] for each in sorted(counts, key=lambda each: -each["counts"])]
        how_many = f"{len(notes):,} of {count(len(self.slice_losses), 'slice')}"
        return f"{how_many} could not be tested: {'; '.join(list(dict.fromkeys(reasons))[:3])}."

    @property
    def intervals_sentence(self) -> str:
        about = self.record["intervals"]
        if not self.has_intervals:
            return "There are no intervals, so no difference can be called clear."
        window = f" They speak for {self.period}." if self.period else ""
        return f"{self.level} intervals {about['description']}.{window}{self._provisional}"

    @property
    def _provisional(self) -> str:
        filling = [row["period"] for row in self.rows("periods", provisional=True)]
        if not filling:
            return ""
        verb = "is" if len(filling) == 1 else "are"
        return f" {from_to(filling[0], filling[-1])} {verb} still filling, and provisional."

    @property
    def has_intervals(self) -> bool:
        return any(row["ci_low"] is not None for row in self.scores.values())

    @property
    def period(self) -> str:
        window = self.record["intervals"]["window"]
        if not window:
            return ""
        steps = f"{self.config['columns']['time']} " if window["by"] == "step" else ""
        return steps + from_to(window["from"], window["to"])
