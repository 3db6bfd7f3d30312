"""How one model stands against each of the others, by the deciding metric."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from offby.evaluation.evidence import Evidence
from offby.metrics.definition import score
from offby.metrics.rows import Model
from offby.stats.ranking import Ranked


class Standing(StrEnum):
    """Of one model against another."""

    BETTER = "better"
    WORSE = "worse"
    NOT_SEPARATED = "not separated"
    IDENTICAL = "identical"
    UNTESTED = "untested"


@dataclass(frozen=True)
class Rival:
    model: Model
    value: float
    standing: Standing
    untested_because: str | None  # the note of the difference, where that has no p-value
    by_loss: bool  # whether the mean loss settled it instead


def rivals_of(evidence: Evidence, chosen: Ranked, ranking: Sequence[Ranked]) -> list[Rival]:
    rivals, place = [], ranking.index(chosen)
    for other_place, other in enumerate(ranking):
        if other_place == place:
            continue
        test = evidence.pairwise.between(chosen.model, other.model)
        untested = np.isnan(test.p_value)
        better, worse = (other, chosen) if other_place < place else (chosen, other)
        by_loss = not test.on_every_row and _is_better_by_loss(evidence, better, worse)
        if test.is_clear(evidence.overall.alpha) or by_loss:
            standing = Standing.BETTER if other_place < place else Standing.WORSE
        elif test.identical:
            standing = Standing.IDENTICAL
        else:
            standing = Standing.UNTESTED if untested else Standing.NOT_SEPARATED
        rivals.append(Rival(other.model, other.value, standing, (test.note or "") if untested else None, by_loss))
    return rivals


def _is_better_by_loss(evidence: Evidence, better: Ranked, worse: Ranked) -> bool:
    """A lead in a metric without a test counts if the lead in the mean loss is clear."""
    if not (tests := evidence.pairwise_by_loss) or better.value == worse.value:
        return False
    own, other = (evidence.overall.overall_value(score(evidence.settings.loss, side.model)) for side in (better, worse))
    return own < other and tests.between(better.model, worse.model).is_clear(evidence.overall.alpha)
