"""The gates and the verdict of one run, as they are stored."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from offby.decision import gates, verdict, wording
from offby.decision.gates import GateCheck, Previous
from offby.evaluation.answers import Answers
from offby.evaluation.evidence import Evidence
from offby.evaluation.settings import ResolvedSettings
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
def decide(evidence: Evidence, answers: Answers, previous: Previous) -> Decision:
    checks = gates.judge(evidence, previous)
    found = verdict.decide(evidence, answers, checks)
    sentences = wording.verdict_sentences(found, evidence.settings)
    stored = {
        "ship": found.shipping.ship.model.name if found.shipping.ship else None,
        "metric": found.metric.name,
        "best": found.best.model.name if found.best else None,
        "tied_with": found.tied_with,
        "standings": {rival.model.name: rival.standing.value for rival in found.rivals},
        "message": " ".join(sentences),
        "sentences": sentences,
        "constant": found.constant and {"prediction": found.constant.prediction, "value": found.constant.value},
    }
    passed = all(check.outcome.passed is not False for check in checks)
    return Decision(passed, [_row(check, evidence) for check in checks], stored)


def _row(check: GateCheck, evidence: Evidence) -> Row:
    names, labels = evidence.shown.names, check.gate.wanted_labels
    if check.position is None:
        named = {
            "slice_by": ", ".join(check.gate.columns),
            "slice_value": ", ".join(labels) or "(any)",
            "slice_values": labels,
        }
    else:
        named = names.row(check.position)
    return named | {
        "gate": check.number,
        "model": check.model.name,
        "metric": check.gate.metric.name,
        "value": check.value,
        "limit": check.limit,
        "n": check.rows,
        "passed": check.outcome.passed,
        "message": wording.gate_message(check, evidence.settings, names),
    }
