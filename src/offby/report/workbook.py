"""A run as a workbook: first what a manager reads, then the raw tables."""

import json
import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offby.report.digest import Digest, rows_sentence
from offby.report.sections.largest import HINTS
from offby.report.sections.recommendation import Recommendation
from offby.report.slice_order import Flag, SliceOrder, Slicing
from offby.report.spreadsheet import MOST_ROWS, Book, Column, Entry, new_book, number_format
from offby.results.export import flat
from offby.results.run import Run
from offby.words import sentence

_SHARES = re.compile(r"_rate$|share$|^share_of")
_VALUES = ("value", "ci_low", "ci_high", "difference", "limit", "reference_value", "recent_value")  # of a row's metric
_MOST_FINDINGS = 10
_TIME = re.compile(r"(19[0-9]{2}|2[0-9]{3})-[0-9]{2}-[0-9]{2}([ T][0-9]{2}:[0-9]{2}:[0-9]{2})?")


def to_xlsx(run: Run, file: Path) -> None:
    digest = Digest(run)
    order = SliceOrder(digest)
    with new_book(file, reserved=run.tables) as book:
        book.add_text("Recommendation", (24, 110), _recommendation(digest))
        _scoreboard(book, digest, level=None)
        for level in digest.config.get("levels", {}):
            _scoreboard(book, digest, level)
        for slicing in order.slicings:
            _slices(book, digest, order, slicing)
        if len(run.tables["large_errors"]):
            _large_errors(book, digest)
        for name, table in run.tables.items():
            cells = flat(table.drop_columns("run_id"))
            for part, start in enumerate(range(0, len(cells), MOST_ROWS), 1):
                _raw(book, digest, name if part == 1 else f"{name} {part}", cells.slice(start, MOST_ROWS))


def _recommendation(digest: Digest) -> Iterator[list[Entry]]:
    found, record = Recommendation(digest), digest.record
    gates = [
        f"{gate.rule}. " + " ".join([*(f"{cell.text}: {cell.detail}." for cell in gate.outcomes), *gate.failures])
        for gate in found.gates
    ]
    parts = {
        "How sure": [found.certainty],
        "Gates": [found.ungated, *gates],
        "Why": [found.reason],
        "Also": digest.verdict["sentences"][1:],
        "Where it fails": [finding.message for finding in digest.first_findings(_MOST_FINDINGS)],
        "What it rests on": [rows_sentence(record["rows"]), digest.intervals_sentence, *digest.warnings],
        "Terms": [f"{term}. {meaning}" for term, meaning in found.terms.items()],
        "Run": [f"{record['name']}, {record['run_id']}", *map(": ".join, digest.config["labels"].items())],
    }
    yield [Entry(found.headline, "title")]
    for title, texts in parts.items():
        for number, text in enumerate(filter(None, texts)):
            yield from [[]] * (number == 0)
            yield [Entry(title if number == 0 else None, "strong"), Entry(text, "prose")]


def _scoreboard(book: Book, digest: Digest, level: str | None) -> None:
    """Metric by model, on the rows or at that level."""
    scores, models = digest.scores_at(level), digest.chosen_first
    metrics = sorted(digest.record["metrics"], key=lambda name: name != digest.metric)

    def line(metric: str) -> Iterator[Any]:
        values = [scores[model, metric]["value"] for model in models]
        yield digest.title(metric)
        yield from _marked(values, [digest.badness(metric, value) for value in values], _format(digest, metric, values))
        yield Entry(digest.meaning(metric), "note")

    named = Column("Metric", letters=max(len(digest.title(metric)) for metric in metrics))
    columns = [named, *(Column(model, letters=16) for model in models), Column("Meaning", letters=70)]
    note = f"Summed to the level {level}." if level else "On all rows."
    name = book.unused_name(f"Level {level}" if level else "Scoreboard")
    book.add_table(name, columns, (list(line(metric)) for metric in metrics), f"{note} The best value is bold.")


def _slices(book: Book, digest: Digest, order: SliceOrder, slicing: Slicing) -> None:
    """Slice by model: the deciding metric, and then the bias."""
    positions, models = slicing.shown(MOST_ROWS), digest.chosen_first
    labels, volumes = order.labels(positions), order.volumes(positions)
    metrics = [name for name in dict.fromkeys([order.metrics[0], "bias"]) if name in order.metrics]
    values, badness = ([measure(name, positions).T for name in metrics] for measure in (order.values, order.badness))
    flags = order.flags[:, positions].T

    def line(row: int) -> Iterator[Any]:
        yield labels[row]
        yield from (volume[row].item() for volume in volumes.values())
        wrong = {model: Flag(flag) for model, flag in zip(models, flags[row].tolist(), strict=True) if flag}
        first, *others = (
            _marked(own[row].tolist(), bad[row].tolist()) for own, bad in zip(values, badness, strict=True)
        )
        for model, entry in zip(models, first, strict=True):
            yield entry._replace(look="bad") if model in wrong else entry
        yield from (entry for entries in others for entry in entries)
        yield Entry("; ".join(f"{model} {flag.in_words()}" for model, flag in wrong.items()) or None, "note")

    columns = [Column(slicing.title, letters=max(map(len, labels))), Column("Rows", "#,##0")]
    columns += [Column(title, number_format(_typical(totals))) for title, totals in list(volumes.items())[1:]]
    for metric, found in zip(metrics, values, strict=True):
        columns += [Column(f"{digest.title(metric)}\n{model}", _format(digest, metric, found), 16) for model in models]
    note = "Failing slices come first, marked in red. The best value is bold."
    rows = (list(line(row)) for row in range(len(labels)))
    book.add_table(book.unused_name(f"By {slicing.title}"), [*columns, Column("What is wrong", letters=50)], rows, note)


def _large_errors(book: Book, digest: Digest) -> None:
    found = [row for model in digest.chosen_first for row in digest.rows("large_errors", model=model)][:MOST_ROWS]
    amounts = number_format(_typical([row["error"] for row in found]))
    lines: list[tuple[Column, Sequence[Any]]] = [
        (Column("Model", letters=_letters(digest.models)), [row["model"] for row in found]),
        (Column("Rank"), [row["rank"] for row in found]),
    ]
    if id_columns := digest.config["columns"]["id"]:
        ids = [row["id"] for row in found]
        lines.append((Column(", ".join(id_columns), letters=_letters(ids)), ids))
    lines += [
        (Column(sentence(name), amounts), [row[name] for row in found]) for name in ("actual", "prediction", "error")
    ]
    lines.append((Column("Direction"), [digest.lean("bias", row["error"]) for row in found]))
    if digest.config["cost"]:
        costs = [row["cost"] for row in found]
        lines.append((Column("Cost", number_format(_typical(costs))), costs))
    contexts, predictions = ([json.loads(row[name]) for row in found] for name in ("context", "predictions"))
    lines += [_context(name, [context[name] for context in contexts]) for name in contexts[0]]
    for model in (model for model in digest.chosen_first if model in predictions[0] and len(predictions[0]) > 1):
        lines.append((Column(f"Prediction\n{model}", amounts), [row[model] for row in predictions]))
    lines.append((Column("Hint", letters=_letters(HINTS.values())), [HINTS[row["hint"]] for row in found]))
    lines.append((Column("Evidence", letters=70), [row["evidence"] for row in found]))
    rows = zip(*(cells for _, cells in lines), strict=True)
    book.add_table(book.unused_name("Largest errors"), [column for column, _ in lines], rows)


def _context(name: str, cells: list[Any]) -> tuple[Column, list[Any]]:
    """Numbers and times become those only where that loses nothing: a code such as 007 stays text."""
    known = [cell for cell in cells if cell is not None]
    if known and all(isinstance(cell, str) and _is_plain_number(cell) for cell in known):
        return Column(name), [cell and float(cell) for cell in cells]
    if known and all(isinstance(cell, str) and _is_time(cell) for cell in known):
        form = "yyyy-mm-dd" + " hh:mm:ss" * (_letters(known) > len("yyyy-mm-dd"))
        return Column(name, form, len(form)), [cell and datetime.fromisoformat(cell) for cell in cells]
    return Column(name, letters=_letters(known)), cells


def _is_plain_number(text: str) -> bool:
    try:
        return f"{float(text):.15g}" == text and bool(np.isfinite(float(text)))
    except ValueError:
        return False


def _is_time(text: str) -> bool:
    try:
        return bool(_TIME.fullmatch(text) and datetime.fromisoformat(text))
    except ValueError:
        return False


def _raw(book: Book, digest: Digest, name: str, table: pa.Table) -> None:
    def column(field: pa.Field) -> Column:
        letters = pc.max(pc.utf8_length(table[field.name])).as_py() or 0 if field.type == pa.string() else 0
        form = "#,##0" if field.type == pa.int64() else "0.0%" if _SHARES.search(field.name) else "General"
        return Column(field.name, form, letters)

    shares = {metric for metric, about in digest.record["metrics"].items() if about["unit"] == "share"}
    rows = (
        [
            Entry(value, "", "0.0%") if key in _VALUES and row.get("metric") in shares else value
            for key, value in row.items()
        ]
        for batch in table.to_batches(10_000)
        for row in batch.to_pylist()
    )
    book.add_table(name, list(map(column, table.schema)), rows)


def _marked(values: list[Any], badness: list[float], numbers: str | None = None) -> list[Entry]:
    """The best of several models' values is bold."""
    best = min((bad for bad in badness if bad < np.inf), default=None) if len(values) > 1 else None
    return [Entry(value, "strong" * (bad == best), numbers) for value, bad in zip(values, badness, strict=True)]


def _format(digest: Digest, metric: str, values: Any) -> str:
    """A bias has its sign in words, and stays a number."""
    form = number_format(_typical(values), digest.about(metric)["unit"] == "share")
    return f'+{form}" too high";-{form}" too low";0' if metric in ("bias", "relative_bias") else form


def _typical(values: Any) -> float | None:
    sizes = np.abs(np.array(values, float))
    return float(np.median(sizes[sizes > 0])) if (sizes > 0).any() else None


def _letters(texts: Any) -> int:
    return max((len(str(text)) for text in texts), default=0)
