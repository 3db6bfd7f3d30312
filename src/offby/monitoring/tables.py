"""The tables `changes` and `periods`, and the history's values by period."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import pyarrow as pa

from offby import tables
from offby.aggregates.labels import split_labels
from offby.evaluation.slices import SliceNames
from offby.metrics.definition import Metric
from offby.metrics.expression import Truths
from offby.monitoring.changes import UNCLEAR, Changes, Monitor
from offby.monitoring.filling import provisional
from offby.monitoring.ledger import Ledger, Period
from offby.monitoring.panel import OVERALL, DataHistory, Series
from offby.parallel import ordered_map
from offby.stats.drift import FEWEST_REFERENCE_PERIODS
from offby.stats.inference import Notes
from offby.tables import COUNT, MODEL, NOTE, NUMBER, ROWS, SLICE, TEXT, TRUTH, Row, optional, required, schema
from offby.words import count

CHANGES = schema(
    MODEL,
    *SLICE,
    required("metric", TEXT),
    required("direction", TEXT),
    optional("since", TEXT),
    optional("reference_value", NUMBER),
    optional("recent_value", NUMBER),
    optional("p_adjusted", NUMBER),
    optional("mix_part", NUMBER),
    optional("within_part", NUMBER),
    NOTE,
)
PERIODS = schema(required("period", TEXT), ROWS, required("without_outcome", COUNT), required("provisional", TRUTH))
BY_PERIOD = pa.schema(
    [
        required("period", TEXT),
        MODEL,
        *SLICE[:2],
        required("metric", TEXT),
        optional("value", NUMBER),
        ROWS,
        PERIODS[-1],
    ]
)
DIRECTIONS = np.array(["unclear", "worse", "better"], object)  # by sign

_MANY_SLICES = 2000  # with fewer, the matrices are too small for threads to pay


def names_of(history: DataHistory, slicing: str, labels: pa.Array) -> SliceNames:
    about = history.newest.outline["slicings"][slicing]
    return SliceNames.of_labels([about["title"]], [about["columns"]], [split_labels(labels, len(about["columns"]))])


def not_compared(history: DataHistory, series: Series) -> list[str]:
    return [f"{count(runs, 'earlier run')} with {why}" for why, runs in history.left_out(series).items()]


def changes_table(monitor: Monitor, metrics: Mapping[str, Metric], threads: int) -> pa.Table:
    history = monitor.history
    every = list(history.series())

    @np.errstate(all="ignore")
    def rows_of(series: Series) -> pa.Table:
        return _changes_of(monitor, series, metrics[series.metric])

    for series in every:
        history.ledger(series)  # before any threads, so that series of the same runs share one
    # The first model's first metric reads the sums, and the rest find them at hand.
    parts = list(map(rows_of, every[: len(history.newest.outline["slicings"])]))
    rest, is_large = every[len(parts) :], sum(map(len, parts)) > _MANY_SLICES
    parts += ordered_map(rows_of, rest, threads) if is_large else map(rows_of, rest)
    return pa.concat_tables(part for part in parts if len(part)) if any(map(len, parts)) else pa.table({})


def _changes_of(monitor: Monitor, series: Series, metric: Metric) -> pa.Table:
    found, overall = monitor.changes(series, metric), monitor.changes(replace(series, slicing=OVERALL), metric)
    labels, form = np.array([*(period.label for period in found.windows.periods), None], object), found.form
    mix, within = np.full((2, len(found.labels)), np.nan)
    if form.is_mean and (split := monitor.split(series, overall, found.labels)):
        mix, within = form.scale * split.mix, form.scale * split.within
    columns = {
        "metric": series.metric,
        "direction": DIRECTIONS[found.direction],
        "since": labels[np.where(found.direction == UNCLEAR, -1, found.first)],
        "reference_value": found.reference_value,
        "recent_value": found.recent_value,
        "p_adjusted": found.p_adjusted,
        "mix_part": mix,
        "within_part": within,
        "note": _notes(found, not_compared(monitor.history, series)),
    }
    return names_of(monitor.history, series.slicing, found.labels).table({series.model: columns})


def _notes(found: Changes, left_out: Sequence[str]) -> Notes:
    remark = [f"not compared with {', '.join(left_out)}"] * bool(left_out)
    reasons = [
        [],
        [found.windows.waiting or f"the slice has a value in fewer than {FEWEST_REFERENCE_PERIODS} reference periods"],
        ["the slice has no recent rows with an outcome"],
    ]
    has_gone = (found.recent_rows == 0) & (not found.windows.waiting)
    notes = np.array(["; ".join(reason + remark) or None for reason in reasons], object)
    return notes[np.where(has_gone, 2, np.isnan(found.p_adjusted))]


def periods_table(history: DataHistory) -> list[Row]:
    """The newest run's periods, with all the rows that the history has of them."""
    ledger, (start, stop) = history.ledger_of_rows(), history.newest.bounds
    known = ledger.around(history.newest.bounds)
    is_latest = stop >= ledger.stop
    return [
        {"period": period.label, "n": period.scored, "without_outcome": period.rows - period.scored}
        | {"provisional": is_latest and bool(filling)}
        for period, filling in zip(known, provisional(known), strict=True)
        if ledger.start_of(period) >= start
    ]


def by_period(history: DataHistory, slicing: str, last: int | None) -> Iterator[pa.Table]:
    """One table per model and metric, with a row for each period and slice that has predictions."""

    @cache
    def periods_of(ledger: Ledger) -> tuple[list[Period], Truths]:
        found = ledger.between(-np.inf, np.inf)
        return found[-(last or 0) :], provisional(found)[-(last or 0) :]

    for series in (series for series in history.series() if series.slicing == slicing):
        chosen, is_provisional = periods_of(history.ledger(series))
        panel = history.panel(series, chosen)
        columns, rows = np.nonzero((panel.rows + panel.without_outcome).T)
        names = names_of(history, slicing, panel.labels).columns
        yield pa.table(
            [
                pa.array([period.label for period in chosen]).take(columns),
                pa.repeat(series.model, len(rows)),
                *(names[name].take(rows) for name in ("slice_by", "slice_value")),
                pa.repeat(series.metric, len(rows)),
                tables.column(panel.values[rows, columns]),
                panel.rows[rows, columns].astype(np.int64),
                is_provisional[columns],
            ],
            BY_PERIOD,
        ).append_column("order", pa.array([history.ledger(series).start_of(period) for period in chosen]).take(columns))
