"""A run in the terminal."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd
from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from offby.evaluation.slices import ALL
from offby.report import scores
from offby.report.digest import Digest, rows_sentence
from offby.report.grids import Cell, Grid, heads, side_by_side
from offby.results.run import Run
from offby.words import count, metric_title, metric_value, printable, sentence

_TONES = {"strong": "bold", "good": "green", "bad": "red"}
_MODELS_ACROSS, _MOST_LINES, _MOST_SLICES = 4, 8, 20


def text(words: object, style: str = "") -> Text:
    """The user's words as they are: never as Rich markup, nor as escape codes."""
    return Text(printable(words, 1000), style)


def table(grid: Grid) -> Table:
    shown = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, padding=(0, 1, 0, 0))
    for position, cell in enumerate(grid.header):
        shown.add_column(text(cell.text), justify="right" if position in grid.numeric else "left", overflow="fold")
    for row in grid.rows:
        cells = (
            text(cell.text, _TONES.get(cell.tone, "")) + Text("\n" * bool(cell.detail)) + text(cell.detail, "dim")
            for cell in row
        )
        shown.add_row(*cells)
    return shown


def summary(run: Run) -> Iterator[RenderableType]:
    digest = Digest(run)
    first, *remarks = digest.verdict["sentences"]
    yield text(first, "bold")
    yield from _bullets(remarks)
    yield from ("", table(scores.scoreboard(digest)), text(digest.intervals_sentence, "dim"))
    if by_level := scores.by_level(digest, digest.models[:_MODELS_ACROSS]):
        yield from ("", table(by_level))
    for models in side_by_side(digest.models, _MODELS_ACROSS):
        yield from ("", table(scores.all_metrics(digest, models, in_full=False)))
    yield from (text(note, "dim") for note in digest.notes[:_MOST_LINES])
    if found := digest.first_findings(3):
        yield from ("", text("Where it fails", "bold"), *_bullets([finding.message for finding in found]))
    if digest.untested_sentence:
        yield text(digest.untested_sentence, "dim")
    yield from ("", text(rows_sentence(digest.record["rows"])))
    yield from _bullets(digest.warnings, "yellow")
    if digest.gates:
        yield text(digest.gates_sentence, "green" if digest.record["passed"] else "bold red")
        yield from _bullets([row["message"] for row in digest.gates if row["passed"] is False], "red")


def plain_summary(run: Run) -> str:
    console = Console(width=100, color_system=None, force_jupyter=False)
    with console.capture() as captured:
        console.print(*summary(run), sep="\n")
    return "\n".join(line.rstrip() for line in captured.get().splitlines())


def validation(outcome: dict[str, Any]) -> Iterator[RenderableType]:
    yield text(f"The input is valid. {rows_sentence(outcome['rows']).replace(' scored', ' to score')}", "bold")
    for row in outcome["checks"]:
        yield from _bullets([row["message"]], "yellow" if row["severity"] == "warning" else "")


def history(records: Sequence[dict[str, Any]], metric: str | None) -> Iterator[RenderableType]:
    """One line per run, newest last, with the metric that the newest run was decided by."""
    newest = records[-1]
    metric = metric or newest["verdict"]["metric"]
    unit = next((run["metrics"][metric]["unit"] for run in records if metric in run["metrics"]), "none")
    models = list(dict.fromkeys(model for run in reversed(records) for model in run["models"]))[:_MODELS_ACROSS]
    labelled = any(run["config"]["labels"] for run in records)

    def line(run: dict[str, Any]) -> Iterator[Cell]:
        values = {score["model"]: score["value"] for score in run["scores"] if score["metric"] == metric}
        yield from heads(run["run_id"][:15], f"{run['rows']['scored']:,}")
        yield from (
            Cell(metric_value(values.get(m), unit), tone="strong" * (m == run["verdict"]["best"])) for m in models
        )
        yield Cell("FAILED", tone="bad") if not run["passed"] else Cell("passed" if run["config"]["gates"] else "")
        yield from heads(*[" ".join(f"{key}={value}" for key, value in run["config"]["labels"].items())] * labelled)

    header = heads("Run (UTC)", "Rows", *models, "Gates", *["Labels"] * labelled)
    yield text(f"{newest['name']}: {metric_title(metric)}", "bold")
    yield table(Grid(header, [list(line(run)) for run in records], numeric=range(1, len(models) + 2)))


def by_period(values: pd.DataFrame, metric: str | None, newest: dict[str, Any]) -> Iterator[RenderableType]:
    """One line per period and slice, with the deciding metric if the history has that."""
    known = list(values.metric.unique())
    if not (metric := metric or next((name for name in (newest["verdict"]["metric"], *known) if name in known), None)):
        return
    values, unit = values[values.metric == metric], newest["metrics"].get(metric, {"unit": "none"})["unit"]
    models, titles = (
        list(values.model.unique())[:_MODELS_ACROSS],
        [title for title in values.slice_by.unique() if title != ALL],
    )
    lines: dict[tuple[str, str], dict[str, Any]] = {}
    for row in values.itertuples():
        lines.setdefault((row.period, row.slice_value), {})[row.model] = row

    def line(period: str, label: str, by_model: dict[str, Any]) -> list[Cell]:
        first = next(iter(by_model.values()))
        shown = (metric_value(by_model[model].value if model in by_model else None, unit) for model in models)
        return heads(period, *[label] * len(titles), f"{first.n:,}", *shown, "provisional" * first.provisional)

    header = heads("Period", *titles, "Rows", *models, "")
    yield text(f"{newest['name']}: {metric_title(metric)}", "bold")
    yield table(
        Grid(
            header, [line(*key, found) for key, found in lines.items()], numeric=range(1 + len(titles), len(header) - 1)
        )
    )


def comparison(changes: pd.DataFrame, before: dict[str, Any], after: dict[str, Any]) -> Iterator[RenderableType]:
    """Every metric over all rows, and the slices in which the deciding metric clearly changed."""
    units = {name: about["unit"] for name, about in (before["metrics"] | after["metrics"]).items()}

    def grid(rows: pd.DataFrame, title: str, names: Sequence[str]) -> Grid:
        lines = [
            [
                *heads(row.model, name),
                *(Cell(metric_value(value, units[row.metric])) for value in (row.reference_value, row.recent_value)),
                Cell(row.direction, tone={"worse": "bad", "better": "good"}.get(row.direction, "")),
            ]
            for row, name in zip(rows.itertuples(), names, strict=True)
        ]
        return Grid(heads("Model", title, "Before", "After", "Change"), lines, numeric=[2, 3])

    overall, metric = changes[changes.slice_by == ALL], after["verdict"]["metric"]
    yield text(f"From run {before['run_id']} to run {after['run_id']}", "bold")
    yield table(grid(overall, "Metric", list(map(metric_title, overall.metric))))
    clear = changes[(changes.slice_by != ALL) & (changes.metric == metric) & (changes.direction != "unclear")]
    if len(shown := clear.sort_values(["direction", "p_adjusted"], ascending=[False, True])[:_MOST_SLICES]):
        yield from ("", text(f"{metric_title(metric)} clearly changed in {count(len(clear), 'slice')}", "bold"))
        yield table(grid(shown, "Slice", list(shown.slice_by + " = " + shown.slice_value)))
    notes = changes.note.dropna().unique()
    yield from _bullets([f"{sentence(note)}." for note in notes if note.startswith("not compared")], "yellow")


def _bullets(lines: Sequence[str], style: str = "") -> Iterator[RenderableType]:
    if lines:
        bullets = Table.grid(padding=(0, 1))
        for line in [*lines[:_MOST_LINES], *[f"and {len(lines) - _MOST_LINES:,} more"] * (len(lines) > _MOST_LINES)]:
            bullets.add_row("-", text(line, style))
        bullets.columns[1].overflow = "fold"
        yield bullets
