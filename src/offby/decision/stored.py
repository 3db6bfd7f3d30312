"""The gates and the verdict of one run, as they are stored."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from offby.decision import gates, verdict, wording
from offby.decision.checks import GateCheck, Outcome
from offby.decision.gate_wording import gate_message
from offby.decision.gates import Past, Previous
from offby.decision.news import News
from offby.decision.story import story_of
from offby.evaluation.answers import Answers
from offby.evaluation.evidence import Evidence
from offby.evaluation.settings import ResolvedSettings
from offby.monitoring.changes import Monitor
from offby.monitoring.filling import MOST_FILLING, late_periods
from offby.monitoring.outcomes import stopped_slices
from offby.stats.plan import Plan
from offby.tables import COUNT, MODEL, NUMBER, ROWS, SLICE, TEXT, TRUTH, Row, optional, required, schema

GATES = schema(
    required("gate", COUNT),
    MODEL,
    *SLICE,
    required("metric", TEXT),
    optional("value", NUMBER),
    optional("limit", NUMBER),
    ROWS,
    optional("passed", TRUTH),
    required("message", TEXT),
    optional("level", TEXT),
)


@dataclass(frozen=True)
class Decision:
    passed: bool  # whether no gate failed
    gates: list[Row]
    verdict: dict[str, Any]  # as run.json has it


def needs(settings: ResolvedSettings, plan: Plan) -> None:
    gates.needs(settings, plan)
    verdict.needs(settings, plan)


@np.errstate(all="ignore")  # an undefined value is NaN here, and is judged as that
def decide(
    evidence: Evidence, answers: Answers, previous: Previous, monitor: Monitor | None, skipped: Collection[str]
) -> Decision:
    """`skipped` comes to hold the ids of the earlier runs that turn out to be damaged."""
    stopped = stopped_slices(evidence, monitor.history if monitor else None)
    checks = gates.judge(evidence, Past(previous, monitor, {found.position: found for found in stopped}))
    found = verdict.decide(evidence, answers, checks)
    chosen, news = found.shipping.ship or found.best, News(stopped, evidence.shown.names)
    if monitor and chosen:
        failed = [(check.model, check.gate.metric) for check in checks if check.outcome is Outcome.GOT_WORSE]
        model = evidence.settings.model(chosen.model.name)
        story = story_of(monitor, evidence.settings, model, list(dict.fromkeys(failed)))
        outline, history = monitor.history.newest.outline, monitor.history
        known = history.ledger_of_rows().around(history.newest.bounds)
        if (late := late_periods(known)) > MOST_FILLING:
            news = replace(news, late_since=known[-late].label)
        news = replace(
            news, story=story, by=outline["period"], today=outline["to"], waiting=_waiting(monitor, evidence, checks)
        )
    sentences = wording.verdict_sentences(found, news, evidence.settings)
    stored = {
        "ship": found.shipping.ship.model.name if found.shipping.ship else None,
        "metric": found.metric.name,
        "level": evidence.settings.config.decide_at,
        "best": found.best.model.name if found.best else None,
        "tied_with": found.tied_with,
        "standings": {rival.model.name: rival.standing.value for rival in found.rivals},
        "rivals": {rival.model.name: rival.standing.value for rival in found.shipping.rivals},
        "tested_by": evidence.settings.loss.name if any(rival.by_loss for rival in found.shipping.rivals) else None,
        "message": " ".join(sentences),
        "sentences": sentences,
        "constant": found.constant and {"prediction": found.constant.prediction, "value": found.constant.value},
    }
    passed = all(check.outcome.passed is not False for check in checks)
    return Decision(passed, [_row(check, evidence, news, skipped) for check in checks], stored)


def _waiting(monitor: Monitor, evidence: Evidence, checks: list[GateCheck]) -> str | None:
    """Why there is nothing to compare with yet, where the settings ask for a comparison."""
    notes = (check.note for check in checks if check.outcome is Outcome.NO_REFERENCE and check.is_waiting)
    if note := next(notes, None):
        return note
    first = next(monitor.history.series(), None)
    return monitor.windows(first).waiting if first and evidence.settings.config.reference else None


def _row(check: GateCheck, evidence: Evidence, news: News, skipped: Collection[str]) -> Row:
    names, labels = evidence.shown.names, check.gate.wanted_labels
    if check.other_slice:
        named = check.other_slice.names
    elif check.position is None:
        named = {
            "slice_by": ", ".join(check.gate.columns),
            "slice_value": ", ".join(labels) or "(any)",
            "slice_values": labels,
        }
    else:
        named = names.row(check.position)
    return named | {
        "gate": check.gate.number,
        "level": check.gate.settings.level,
        "model": check.model.name,
        "metric": check.gate.metric.name,
        "value": check.value,
        "limit": check.limit,
        "n": check.rows,
        "passed": check.outcome.passed,
        "message": gate_message(check, evidence.settings, news, skipped),
    }
