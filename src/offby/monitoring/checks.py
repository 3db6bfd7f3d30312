"""The rows of `checks` that say what the history lacks."""

from collections.abc import Iterator

from offby.aggregates.plan import HISTORY_SLICES, HISTORY_SUMS
from offby.evaluation.evidence import Evidence
from offby.monitoring import meaning
from offby.monitoring.changes import Monitor
from offby.monitoring.tables import not_compared
from offby.tables import Row
from offby.validation.checks import Check, Severity
from offby.words import count, listing


def history_checks(evidence: Evidence, monitor: Monitor | None, runs_without_sums: int) -> list[Row]:
    time = evidence.settings.config.columns.time
    if monitor:
        return [check.as_row() for check in (*_budget(evidence, monitor), *_gaps(monitor, runs_without_sums))]
    message = f'"{time}" has too many periods for a history, or none, so there are no changes. Set a longer `period`.'
    severity = Severity.WARNING if evidence.settings.asks_for_changes else Severity.INFO
    return [Check("history_budget", severity, message, time).as_row()] if time else []


def _budget(evidence: Evidence, monitor: Monitor) -> Iterator[Check]:
    settings, kept = evidence.settings, monitor.history.newest.outline["slicings"]
    left_out = [
        title
        for slicing, title in zip(evidence.slicings.shown, evidence.shown.names.titles, strict=True)
        if settings.can_follow(slicing) and meaning.of_slicing(slicing) not in kept
    ]
    if left_out:
        message = (
            f"The slices by {listing(left_out, 3)} have no history, which keeps {HISTORY_SUMS:,} slices × periods of a "
            f"run and {HISTORY_SLICES:,} slices of a slicing. Evaluate fewer periods at once, or set a longer `period`."
        )
        yield Check("history_budget", Severity.WARNING, message)


def _gaps(monitor: Monitor, runs_without_sums: int) -> Iterator[Check]:
    """A warning while it keeps the reference short, and then a remark."""
    history = monitor.history
    reasons = dict.fromkeys(
        [f"{count(runs_without_sums, 'earlier run')} without sums by period"] * bool(runs_without_sums)
    )
    is_waiting, partial = False, set[str]()
    for series in history.series():
        windows, own = monitor.windows(series), not_compared(history, series)
        reasons |= dict.fromkeys(own)
        is_waiting |= bool(windows.waiting and (own or runs_without_sums))
        partial |= {period.label for period in windows.periods if not period.is_whole}
    if reasons:
        message = f"Changes could not be compared with {listing(reasons, 4)}."
        yield Check("not_compared", Severity.WARNING if is_waiting else Severity.INFO, message)
    if partial:
        message = (
            f"Runs overlap in part in {listing(sorted(partial), 3)}, so the history may lack some of those rows or "
            "outcomes. Set `columns.id`, and evaluate those periods again in one run."
        )
        yield Check("partial_periods", Severity.WARNING, message)
