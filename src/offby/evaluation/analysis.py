"""What an analysis is: its tables, the sums that it needs, and how those become rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from offby.evaluation.evidence import Evidence
from offby.evaluation.settings import ResolvedSettings
from offby.metrics.definition import Score
from offby.stats.plan import Plan
from offby.stats.scorer import Scorer
from offby.tables import Content


@dataclass(frozen=True)
class Answer:
    tables: Mapping[str, Content] = field(default_factory=dict)
    for_verdict: object = None  # a finding that is no table; `Answers.of_type` gives it to the decision


@dataclass
class Fit:
    """One number to choose: the candidates, and the score that each leads to. A search leaves one candidate."""

    candidates: list[float]
    scored: Callable[[float], Score]
    on_fitted_half: bool = False  # else it is judged on all rows

    @property
    def chosen(self) -> float:
        [value] = self.candidates
        return value


@dataclass(frozen=True)
class FollowUp:
    """An answer that needs the rows again, to score what the first pass suggested. All follow-ups share their passes.

    `needs` is called once the `fits` are settled. `answer` gets a scorer of all rows and, if it has a fit on the
    fitted half, of the two halves of `Evidence.holdout`.
    """

    needs: Callable[[Plan], None]
    answer: Callable[[Scorer], Answer]
    fits: Sequence[Fit] = ()


@dataclass(frozen=True)
class Analysis:
    """`answer` may read only what `needs` asked for, which a test holds every analysis to."""

    tables: Mapping[str, pa.Schema]
    needs: Callable[[ResolvedSettings, Plan], None]
    answer: Callable[[Evidence], Answer | FollowUp]
    needs_at_levels: Callable[[ResolvedSettings, Plan], None] = lambda settings, plan: None  # of `Evidence.levels`
