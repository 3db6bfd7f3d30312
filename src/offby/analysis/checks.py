"""The `checks` table: what was verified, what was left out, and what looks wrong though it can be scored."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow.compute as pc

from offby.analysis.scorer import Plan
from offby.analysis.shapes import Shapes
from offby.analysis.study import ResolvedSettings
from offby.analysis.sums import SliceSums
from offby.engine.keys import Values
from offby.metrics import point, quantiles
from offby.metrics.expression import ONE, Node
from offby.metrics.rows import Model, trace
from offby.reading.dataset import Dataset
from offby.reading.problems import BY_MODEL
from offby.validation.validator import ValidationReport, Validator
from offby.words import count, listing, number, percent

Row = dict[str, Any]


def _row(
    check: str, severity: str, message: str, column: str | None = None, rows: float = 0, examples: Any = ()
) -> Row:
    return {
        "check": check,
        "severity": severity,
        "column": column,
        "rows": int(rows),
        "examples": list(examples),
        "message": message,
    }


def of_input(dataset: Dataset, validator: Validator, report: ValidationReport) -> Iterator[Row]:
    if dataset.choice:
        yield _row("columns", "info", dataset.choice)
    if skipped := dataset.skipped:
        yield _row("skipped_files", "warning", f"Not read, since they hold no table: {listing(skipped, 3)}.")
    for violation, tally in sorted(
        report.notices.found.items(), key=lambda item: (item[0].column != validator.actual, item[0])
    ):
        share = f"{count(tally.rows, 'row')} ({percent(tally.rows / report.read)})"
        if violation.column == validator.actual:
            check, message = "no_outcome", f"{share} without an outcome, excluded for every model."
        elif violation.column in validator.predictions:
            check, message = (
                "no_prediction",
                f'{share} without a prediction in "{violation.column}", excluded for every model.',
            )
        elif violation.column in validator.blocks:
            check, message = "no_block", f"{share} with {violation.what}. The intervals count them as one group."
        else:
            yield _row(
                "rule_max_missing", "info", f"{share} with {violation.what}.", violation.column, tally.rows, tally.shown
            )
            continue
        yield _row(check, "warning", message, violation.column, tally.rows, tally.shown)
    if times := dataset.times_not_used():
        message = (
            f"The intervals treat rows as independent, though the input has times in {listing(times, 3)}. If errors "
            "run in streaks they are too narrow: set `columns.time` (--time), or else `intervals: {independent: true}`."
        )
        yield _row("dependence", "warning", message, times[0])
    if (matched := dataset.matched) and matched.unpredicted_in_window:
        message = f"{count(matched.unpredicted_in_window, 'outcome')} that no model predicted, excluded."
        yield _row("unmatched_outcome", "warning", message, validator.actual, matched.unpredicted_in_window)
    if matched and (outside := matched.unpredicted - matched.unpredicted_in_window):
        message = f"{count(outside, 'outcome')} without a prediction in the partitions that were read, excluded."
        yield _row("outside_window", "info", message, validator.actual, outside)
    for message in dataset.mismatches():
        yield _row("few_ids_match", "warning", message, ", ".join(validator.ids))
    yield _row("numbers", "passed", "Every number is readable and finite.", ", ".join(validator.numbers))
    if validator.ids:
        yield _row("id_unique", "passed", "Every row has an id, and no id repeats.", ", ".join(validator.ids))
    else:
        pooled = len(dataset.inputs[0].listings) > 1
        advice = f" The {len(dataset.inputs[0].listings)} inputs are pooled. {BY_MODEL}" * pooled
        yield _row(
            "id_unique",
            "warning" if pooled else "info",
            f"No id column is set, so repeated rows cannot be detected.{advice}",
        )
    for rule in validator.rules:
        yield _row("rule", "passed", f'Your rule on "{rule.column}" holds.', rule.column)
    if dataset.config.own_schema:
        scope = " in every batch of rows, and `unique` across them" if report.schema_in_batches else ""
        yield _row("own_schema", "passed", f"Your pandera schema holds{scope}.")


def plan(sums: Plan, study: ResolvedSettings) -> None:
    for node in (node for model in study.models for node in _sizes(model)):
        sums.wanted.sum(node, sliced=False)
    for model in (model for model in study.models if model.quantiles):
        sums.wanted.sum(trace(quantiles.is_crossed, model), 0, sliced=False)


def _sizes(model: Model) -> list[Node]:
    return [Node(np.absolute, node) for node in (model.prediction, model.actual)]


def of_predictions(study: ResolvedSettings, sums: SliceSums, shapes: Shapes) -> Iterator[Row]:
    if weightless := sums.n[0] - sums.overall(ONE, 0):
        message = f"{count(weightless, 'row')} of zero weight, which count in n and in no value."
        yield _row("zero_weight", "info", message, study.config.columns.weight, weightless)
    yield from _lookalikes(sums)
    for model in study.models:
        yield from _suspicions(model, sums, shapes)


def _lookalikes(sums: SliceSums) -> Iterator[Row]:
    """Slice values that differ only in letter case, punctuation at their ends or Unicode form stay apart, but aloud."""
    labels = {
        key: each for at in range(len(sums.tables)) for key, each in sums.labels(at).items() if isinstance(key, Values)
    }
    for key, values in ((key, each.unique().drop_null()) for key, each in labels.items()):
        plain = pc.utf8_trim(pc.utf8_lower(pc.utf8_normalize(values, "NFKC")), " \t\r\n\0.,;")
        counts = plain.value_counts()
        if len(counts) < len(values):
            first = pc.min(counts.field("values").filter(pc.greater(counts.field("counts"), 1)))
            alike = values.filter(pc.equal(plain, first)).to_pylist()[:5]
            message = (
                f'"{key.column}" has values that look alike and are separate slices: {listing(map(ascii, alike))}.'
            )
            yield _row("similar_values", "warning", message, key.column, examples=alike)


def _suspicions(model: Model, sums: SliceSums, shapes: Shapes) -> Iterator[Row]:
    column, rows = model.prediction.op, sums.n[0]
    under, over = (sums.overall(trace(side, model)) / sums.overall(ONE) for side in (point.is_under, point.is_over))
    sizes = [sums.overall(node) / sums.overall(ONE) for node in _sizes(model)]
    ratio = max(sizes) / min(sizes) if min(sizes) else 1
    if under + over == 0:
        message = f"{model.name} equals the actual in every row. Has the outcome leaked into the prediction?"
        yield _row("equals_actual", "warning", message, column, rows)
    elif ratio > 20 or (ratio > 2.5 and max(under, over) > 0.9 and shapes.actuals.pooled(0.5)):
        message = (
            f"{model.name} averages {number(sizes[0], 3)} in size and the actuals {number(sizes[1], 3)}. "
            "Is it on another scale, such as logs or cents?"
        )
        yield _row("scale", "warning", message, column, rows)
    if model.quantiles and (crossed := sums.overall(trace(quantiles.is_crossed, model), 0)):
        message = f"The quantiles of {model.name} cross in {count(crossed, 'row')}. They are scored as given."
        yield _row("crossed_quantiles", "warning", message, column, crossed)
