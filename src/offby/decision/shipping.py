"""Which model to ship."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from offby.evaluation.evidence import Evidence
from offby.evaluation.standings import Rival, Standing, rivals_of
from offby.metrics.rows import Model
from offby.stats.ranking import Ranked


@dataclass(frozen=True)
class Shipping:
    ship: Ranked | None
    rivals: Sequence[Rival]  # the other models that could be shipped, the better first
    judged: Sequence[Model]  # by some gate
    failed: Sequence[Model]
    leaked: Sequence[Model]  # they seem to have seen the actuals


def choose(
    evidence: Evidence, judged: Collection[Model], failed: Collection[Model], leaked: Collection[Model]
) -> Shipping:
    """The baseline, unless others are clearly better, and then the best of those. Without it, the best that is left."""
    models = evidence.settings.models
    candidates = [entry for entry in evidence.ranking if entry.model not in failed and entry.model not in leaked]
    ship = next(iter(candidates), None)
    if baseline := next((entry for entry in candidates if entry.model is evidence.settings.baseline), None):
        rivals = rivals_of(evidence, baseline, candidates)
        better = (Ranked(rival.model, rival.value) for rival in rivals if rival.standing is Standing.BETTER)
        ship = next(better, baseline)
    in_order = ([model for model in models if model in some] for some in (judged, failed, leaked))
    return Shipping(ship, rivals_of(evidence, ship, candidates) if ship else [], *in_order)
