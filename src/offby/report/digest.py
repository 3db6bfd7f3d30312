"""What every form of the report says about a run, as plain text that is yet to be escaped."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from offby.metrics.definition import Best
from offby.results.run import Run
from offby.results.tables import over_all_rows
from offby.words import amount, count, metric_title, metric_value, percent

Row = dict[str, Any]

EXCLUSIONS = {
    "no_outcome": "without an outcome",
    "no_prediction": "without every model's prediction",
    "unmatched_outcome": "outcomes that no model predicted",
}
_GRAVE = ("equals_actual", "replay", "mlflow")  # of the checks


@dataclass(frozen=True)
class Cell:
    text: str
    detail: str = ""  # in smaller print: an interval, a note
    sort: float | None = None
    model: str | None = None  # whose colour marks the cell
    tone: str = ""  # strong, good or bad


@dataclass(frozen=True)
class Grid:
    header: list[Cell]
    rows: list[list[Cell]]
    note: str = ""
    numeric: range | list[int] = field(default_factory=list)  # the columns that align right


def heads(*titles: str) -> list[Cell]:
    return [Cell(title) for title in titles]


def capital(text: str) -> str:
    """Only for offby's own words: a name keeps its spelling."""
    return text if "_" in text or "(" in text or not text.islower() else text[:1].upper() + text[1:]


def rows_sentence(rows: Row) -> str:
    left_out = ", ".join(f"{n:,} {EXCLUSIONS[reason]}" for reason, n in rows["excluded"].items())
    return f"{count(rows['read'], 'row')} read, {rows['scored']:,} scored" + (
        f"; excluded: {left_out}." if left_out else "."
    )


class LastRun(NamedTuple):
    run: Row
    by_model: dict[str, Row]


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

    @cached_property
    def deciding_scores(self) -> dict[str, Row]:
        """Per model, of the verdict's metric at the verdict's level."""
        rows = self.rows("levels", level=self.decided_at) if self.decided_at else self.scores.values()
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

    def badness(self, metric: str, value: float | None) -> float:
        about = self.record["metrics"][metric]
        return float("inf") if value is None else Best(about["best"]).badness(value, about["nominal"])

    def shown(self, metric: str, value: float | None, signed: bool = False) -> str:
        text = metric_value(
            value, self.record["metrics"].get(metric, {"unit": "target"})["unit"], digits=4 - signed, trim=False
        )
        return f"+{text}" if signed and value and value > 0 else text

    def title(self, metric: str) -> str:
        """The metric's name with its unit."""
        kind = self.record["metrics"].get(metric, {"unit": "target"})["unit"]
        unit = self.unit and {"target": self.unit, "squared": f"{self.unit}²"}.get(kind)
        unit = "mean" if metric == "cost" else unit
        return capital(metric_title(metric)) + (f" ({unit})" if unit else "")

    def interval(self, metric: str, row: Row, signed: bool = False) -> str:
        if row["ci_low"] is None:
            return ""
        return f"{self.shown(metric, row['ci_low'], signed)} to {self.shown(metric, row['ci_high'], signed)}"

    def standing(self, model: str) -> str:
        if self.deciding_scores[model]["value"] is None:
            return "not ranked"
        if model == self.verdict["best"]:
            return "in the lead" if self.verdict["tied_with"] else "best"
        otherwise = "not separated" if model in self.verdict["tied_with"] else "worse"
        return self.verdict.get("standings", {}).get(model, otherwise)

    def bias_words(self, row: Row) -> str:
        if row["bias"] is None:
            return "no point prediction" if row["estimates"] == "bounds" else "undefined"
        lean = f"{'under' if row['bias'] < 0 else 'over'}predicts by {amount(abs(row['bias']), self.unit)}"
        if row["estimates"] != "mean":
            judged = {"unclear": "no clear bias", "under": "too low", "over": "too high"}[row["direction"]]
            return f"{lean} on average; as a {row['estimates']}, {judged} ({percent(row['under_rate'])} of rows under)"
        if row["direction"] != "unclear" or not row["bias"]:
            return lean if row["bias"] else "none on average"
        return f"{lean}, {'within noise' if row['ci_low'] is not None else 'with no interval to judge by'}"

    @cached_property
    def scoreboard(self) -> Grid:
        metric, several = self.metric, len(self.models) > 1
        compared = several and not self.decided_at  # differences are stored for the rows alone
        differences = {row["model"]: row for row in self.overall("comparisons") if row["metric"] == metric}
        biases = {row["model"]: row for row in self.overall("bias")}

        def line(model: str) -> Iterator[Cell]:
            score, standing = self.deciding_scores[model], self.standing(model)
            yield Cell(model, model=model)
            yield Cell(self.shown(metric, score["value"]), self.interval(metric, score), tone="strong")
            if compared:
                row = differences.get(model)
                yield (
                    Cell(self.shown(metric, row["difference"], True), self.interval(metric, row, True))
                    if row
                    else Cell("baseline")
                )
            if several:
                yield Cell(
                    standing,
                    "to ship" * (model == self.verdict.get("ship")),
                    tone={"best": "good", "worse": "bad"}.get(standing, ""),
                )
            yield Cell(self.bias_words(biases[model]))

        title = self.title(metric) + (f" at {self.decided_at}" if self.decided_at else "")
        header = heads(
            "Model",
            title,
            *["Against baseline"] * compared,
            *["Standing"] * several,
            "Bias per row" if self.decided_at else "Bias",
        )
        return Grid(header, [list(line(model)) for model in self.models], numeric=range(1, 2 + compared))

    def by_level(self, models: list[str]) -> Grid | None:
        """The deciding metric on the rows and at each level."""
        found = {("(rows)", model): self.scores[model, self.metric] for model in self.models}
        found |= {(row["level"], row["model"]): row for row in self.rows("levels", metric=self.metric)}

        def line(level: str) -> Iterator[Cell]:
            best = min(self.badness(self.metric, found[level, model]["value"]) for model in self.models)
            yield from heads(level, f"{found[level, models[0]]['n']:,}")
            for row in (found[level, model] for model in models):
                leads = len(self.models) > 1 and self.badness(self.metric, row["value"]) == best < float("inf")
                standing = row.get("standing") if len(self.models) > 1 else None
                yield Cell(self.shown(self.metric, row["value"]), standing or "", tone="strong" * leads)

        levels = list(dict.fromkeys(level for level, _ in found))
        header = [
            *heads(f"{self.title(self.metric)} by level", "Sums"),
            *(Cell(model, model=model) for model in models),
        ]
        return (
            Grid(header, [list(line(level)) for level in levels], numeric=range(1, len(header))) if levels[1:] else None
        )

    def all_metrics(self, models: list[str], intervals: bool) -> Grid:
        def line(metric: str) -> Iterator[Cell]:
            yield Cell(self.title(metric))
            best = min(self.badness(metric, self.scores[model, metric]["value"]) for model in self.models)
            for row in (self.scores[model, metric] for model in models):
                leads = len(self.models) > 1 and self.badness(metric, row["value"]) == best < float("inf")
                detail = self.interval(metric, row) if intervals else ""
                yield Cell(self.shown(metric, row["value"]), detail, tone="strong" * leads)

        header = [Cell("Metric"), *(Cell(model, model=model) for model in models)]
        return Grid(header, [list(line(metric)) for metric in self.record["metrics"]], numeric=range(1, len(header)))

    @cached_property
    def notes(self) -> list[str]:
        """Why an overall value or interval is missing, each reason once."""
        metrics: dict[str, dict[str, None]] = {}
        for row in self.scores.values():
            if row["note"]:
                metrics.setdefault(row["note"], {})[metric_title(row["metric"])] = None
        return [f"{note[0].upper()}{note[1:]} ({', '.join(names)})." for note, names in metrics.items()]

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

    def findings(self, most: int) -> list[Row]:
        """Those of the model to ship first."""
        place = self.chosen_first.index
        rows = sorted(self.rows("findings"), key=lambda row: (row["rank"] > most // 2, place(row["model"])))
        return sorted(rows[:most], key=lambda row: (place(row["model"]), row["rank"]))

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
        ends = " to ".join(dict.fromkeys(filling[:1] + filling[-1:]))
        return f" {ends} {'is' if len(filling) == 1 else 'are'} still filling, and provisional." if filling else ""

    @property
    def has_intervals(self) -> bool:
        return any(row["ci_low"] is not None for row in self.scores.values())

    @property
    def period(self) -> str:
        window = self.record["intervals"]["window"]
        if not window:
            return ""
        steps = f"{self.config['columns']['time']} " if window["by"] == "step" else ""
        return steps + " to ".join(dict.fromkeys([window["from"], window["to"]]))

    @cached_property
    def changes(self) -> LastRun | None:
        """The last comparable run, and its value of the deciding metric per model."""
        earlier = [row for row in self.rows("trend", metric=self.metric) if row["past_run_id"] != self.record["run_id"]]
        last = {row["model"]: row for row in earlier if row["past_run_id"] == earlier[-1]["past_run_id"]}
        return LastRun(earlier[-1], last) if earlier else None
