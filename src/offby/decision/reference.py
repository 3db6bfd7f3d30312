"""The gate `against: reference`."""

from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from offby.decision.checks import GateCheck, Outcome
from offby.evaluation.evidence import Evidence
from offby.metrics.definition import Best
from offby.monitoring import meaning
from offby.monitoring.changes import WORSE, Changes, Monitor
from offby.monitoring.panel import Series
from offby.monitoring.stored import joined_labels
from offby.monitoring.tables import not_compared


def against_reference(
    evidence: Evidence, monitor: Monitor | None, blank: GateCheck, positions: list[int]
) -> list[GateCheck]:
    """For these shown slices, which are of one slicing. `blank` names the gate and the model."""
    if not positions:
        return []
    sums, gate = evidence.shown.sums, blank.gate
    number = sums.slicing_numbers[positions[0]]
    series = Series(blank.model.name, gate.metric.name, meaning.of_slicing(sums.slicings[number]))
    if not monitor or series.slicing not in monitor.history.newest.outline["slicings"]:
        return [replace(blank, outcome=Outcome.NOT_IN_HISTORY)]
    slack = gate.settings.max_worse
    found = monitor.changes(series, gate.metric, slack) if slack else monitor.changes(series, gate.metric)
    left_out = ", ".join(not_compared(monitor.history, series))
    blank = replace(blank, note=f"not compared with {left_out}" if left_out else None)
    rows = pc.index_in(joined_labels(sums.parts[number].labels), found.labels).to_pylist()
    start, recent_rows = sums.spans[number].start, found.recent_rows
    checks = []
    for position in positions:
        row = rows[position - start]
        check = replace(blank, position=position, rows=int(sums.n[position] if row is None else recent_rows[row]))
        checks.append(_judged(check, found, row))
    return checks


def _judged(check: GateCheck, found: Changes, row: int | None) -> GateCheck:
    """`row` is the slice's among those of the history."""
    gate, remark = check.gate, f" ({check.note})" if check.note else ""
    if found.windows.waiting:
        return replace(check, outcome=Outcome.NO_REFERENCE, note=found.windows.waiting + remark, is_waiting=True)
    if check.rows < gate.min_rows and not (row is not None and gate.metric.name == "outcome_rate"):
        return replace(check, outcome=Outcome.TOO_SMALL if gate.settings.per else Outcome.TOO_FEW_ROWS)
    if row is None or np.isnan(found.p_adjusted[row]):
        return replace(check, outcome=Outcome.NO_REFERENCE, note="it has too few values in the reference" + remark)
    value, reference = found.recent_value[row], found.reference_value[row]
    if found.undefined[row]:
        return replace(check, outcome=Outcome.UNDEFINED, note="some recent row has no value")
    badness = gate.metric.badness(reference)
    allowed = badness + (gate.settings.max_worse or 0) * abs(badness)
    limit = -allowed if gate.metric.best is Best.HIGHEST else allowed
    check = replace(check, value=value, reference=reference, limit=limit)
    return replace(check, outcome=Outcome.GOT_WORSE, since=found.since(row)) if found.direction[row] == WORSE else check
