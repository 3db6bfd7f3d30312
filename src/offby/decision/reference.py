"""The gate `against: reference`."""

from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from offby.aggregates.labels import joined_labels
from offby.decision.checks import GateCheck, OtherSlice, Outcome
from offby.evaluation.evidence import Evidence
from offby.metrics.definition import Best
from offby.monitoring import meaning
from offby.monitoring.changes import WORSE, Changes, Monitor
from offby.monitoring.panel import Series
from offby.monitoring.tables import names_of, not_compared
from offby.stats.view import OVERALL
from offby.words import count


def against_reference(
    evidence: Evidence, monitor: Monitor | None, blank: GateCheck, positions: list[int]
) -> list[GateCheck]:
    """For these shown slices, which are of one slicing. `blank` names the gate and the model."""
    if not positions:
        return []
    sums, gate = evidence.shown.sums, blank.gate
    number = sums.slicing_numbers[positions[0]]
    series = Series(blank.model.name, gate.metric.name, meaning.of_slicing(sums.slicings[number]))
    timeless = sums.n[OVERALL] - (monitor.history.newest.extent.scored if monitor else 0)
    if (
        not monitor
        or series.slicing not in monitor.history.newest.outline["slicings"]
        or 2 * timeless > sums.n[OVERALL]
    ):
        return [replace(blank, outcome=Outcome.NOT_IN_HISTORY)]
    slack = gate.settings.max_worse
    found = monitor.changes(series, gate.metric, slack) if slack else monitor.changes(series, gate.metric)
    left_out = [*not_compared(monitor.history, series), *[f"{count(timeless, 'row')} without a time"] * bool(timeless)]
    blank = replace(blank, note=f"left out: {', '.join(left_out)}" if left_out else None)
    if not found.windows.waiting:
        blank = replace(blank, reference_periods=(found.windows.reference[0].label, found.windows.reference[-1].label))
        blank = replace(blank, judged_until=found.windows.recent[-1].label)
    rows = pc.index_in(joined_labels(sums.parts[number].labels), found.labels).to_pylist()
    start = sums.spans[number].start
    checks = [_judged(replace(blank, position=position), found, rows[position - start]) for position in positions]
    # A slice that got worse has not got better by having no rows tonight.
    absent = np.setdiff1d(np.flatnonzero(found.direction == WORSE), [row for row in rows if row is not None])
    if gate.settings.per and len(absent):
        names = names_of(monitor.history, series.slicing, found.labels)
        others = {row: OtherSlice(names.row(row), names.describe(row)) for row in absent.tolist()}
        checks += [_judged(replace(blank, other_slice=other), found, row) for row, other in others.items()]
    return checks


def _judged(check: GateCheck, found: Changes, row: int | None) -> GateCheck:
    """`row` is the slice's among those of the history."""
    gate, remark = check.gate, f" ({check.note})" if check.note else ""
    check = replace(check, rows=0 if row is None else int(found.recent_rows[row]))
    if found.windows.waiting:
        return replace(check, outcome=Outcome.NO_REFERENCE, note=found.windows.waiting + remark, is_waiting=True)
    if check.rows < gate.min_rows:
        return replace(check, outcome=Outcome.TOO_SMALL if gate.settings.per else Outcome.TOO_FEW_ROWS)
    if row is not None and found.undefined[row]:
        return replace(check, outcome=Outcome.UNDEFINED, note="some recent row has no value")
    if row is None or np.isnan(found.p_adjusted[row]):
        return replace(check, outcome=Outcome.NO_REFERENCE, note="it has too few values in the reference" + remark)
    value, reference = found.recent_value[row], found.reference_value[row]
    if np.isnan(value):
        return replace(check, outcome=Outcome.NO_REFERENCE, note="it has no recent value" + remark)
    badness = gate.metric.badness(reference)
    allowed = badness + (gate.settings.max_worse or 0) * abs(badness)
    limit = -allowed if gate.metric.best is Best.HIGHEST else allowed
    check = replace(check, value=value, reference=reference, limit=limit)
    return replace(check, outcome=Outcome.GOT_WORSE, since=found.since(row)) if found.direction[row] == WORSE else check
