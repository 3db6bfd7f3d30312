"""Whether a stored run's outcome still holds, when the same files come again under the same settings."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from offby.evaluation.settings import ResolvedGate
from offby.results.history import History
from offby.results.recency import Record


@dataclass(frozen=True)
class Earlier:
    record: Record
    stands: bool  # whether its gates would be judged against the same runs today


def earlier_run(history: History, key: str | None) -> Earlier | None:
    """The newest with this key."""
    if not key or not (record := history.same_as(key)):
        return None
    then = record.get("judged_against")
    today = then and _grounds(history.without(record["run_id"]), record, then["previous"], bool(then["periods"]))
    return Earlier(record, stands=bool(then) and then == today)


def judged_against(history: History, record: Record, gates: Sequence[ResolvedGate]) -> dict[str, Any]:
    """What the gates of a new run have read of the other runs."""
    previous = [
        {"metric": gate.metric.name, "level": gate.settings.level}
        for gate in gates
        if gate.settings.against == "previous"
    ]
    awaits_outcomes = bool(gates) and "no_outcome" in record["rows"]["excluded"]
    by_period = awaits_outcomes or any(gate.settings.against == "reference" for gate in gates)
    return _grounds(history, record, previous, by_period)


def _grounds(history: History, record: Record, previous: Sequence[dict[str, Any]], by_period: bool) -> dict[str, Any]:
    runs = [history.last_passed(record, gate["metric"], gate["level"]) for gate in previous]
    return {
        "previous": [gate | {"run_id": run and run.run_id} for gate, run in zip(previous, runs, strict=True)],
        "periods": _digest_of_periods(history, record) if by_period and record.get("history") else None,
    }


def _digest_of_periods(history: History, record: Record) -> str:
    """Of the other inputs that have sums from before this run's end. The same files count once, however often run."""
    end = record["history"]["extent"]["last"]
    reaching = (run for run in history.records() if run.get("history") and run["history"]["extent"]["first"] <= end)
    inputs = {run["key"] or run["run_id"] for run in reaching} - {record["key"]}
    return hashlib.sha256(" ".join(sorted(inputs)).encode()).hexdigest()[:32]
