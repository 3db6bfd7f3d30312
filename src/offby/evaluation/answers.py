"""Runs every analysis on the evidence."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from offby.engine.passes import Passes
from offby.evaluation.analysis import Analysis, Answer, FollowUp
from offby.evaluation.evidence import Evidence
from offby.evaluation.follow_ups import FollowUpPasses
from offby.tables import Content

T = TypeVar("T")

# From these sizes on, NumPy releases the GIL for long enough that threads pay.
_MANY_SLICES, _MANY_KEPT_ROWS = 10_000, 100_000


@dataclass(frozen=True)
class Answers:
    answers: Sequence[Answer]

    @property
    def tables(self) -> dict[str, Content]:
        return {name: content for answer in self.answers for name, content in answer.tables.items()}

    def of_type(self, kind: type[T]) -> list[T]:
        """What the analyses found for the verdict."""
        return [answer.for_verdict for answer in self.answers if isinstance(answer.for_verdict, kind)]


def answer_all(analyses: Sequence[Analysis], evidence: Evidence, passes: Passes) -> Answers:
    """NumPy is silenced: an undefined value is NaN here, and gets its note and becomes null on the way out."""

    def run(analysis: Analysis) -> Answer | FollowUp:
        with np.errstate(all="ignore"):
            return analysis.answer(evidence)

    keeps_many_rows = passes.keeps_every_value and passes.source.rows > _MANY_KEPT_ROWS
    if keeps_many_rows or len(evidence.shown.names) > _MANY_SLICES:
        with ThreadPoolExecutor(passes.threads, "offby") as pool:
            outcomes = list(pool.map(run, analyses))
    else:
        outcomes = list(map(run, analyses))
    follow_ups = [outcome for outcome in outcomes if isinstance(outcome, FollowUp)]
    with np.errstate(all="ignore"):
        later = FollowUpPasses(follow_ups, evidence, passes).answers()
    return Answers([*(outcome for outcome in outcomes if isinstance(outcome, Answer)), *later])
