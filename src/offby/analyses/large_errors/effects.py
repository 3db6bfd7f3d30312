"""What a model's suspect rows do to the deciding metric."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from offby.aggregates.samples import KeptRows
from offby.evaluation.evidence import Evidence
from offby.metrics.definition import AlteredSums, Metric, score
from offby.metrics.expression import Floats, Node
from offby.metrics.rows import Model

_CANCELLED = 1e-11  # of a sum: what is left below this is rounding


@dataclass(frozen=True)
class SuspectRows:
    model: Model
    rows: int
    metric: Metric  # the deciding one or, where sums cannot give that without the rows, its mean loss
    value: float
    value_without: float  # NaN where the rows outweigh all others beyond a float's precision

    @property
    def move(self) -> float:
        """As a share of the larger value."""
        if math.isnan(self.value_without):
            return 1.0
        return abs(self.value - self.value_without) / (max(abs(self.value), abs(self.value_without)) or 1)


@dataclass(frozen=True)
class SuspectEffects:
    by_model: Sequence[SuspectRows]


def effect_of(evidence: Evidence, model: Model, kept: KeptRows, suspects: list[int]) -> SuspectRows:
    settings, overall = evidence.settings, evidence.overall
    bound = score(settings.deciding, model)
    if bound.quantiles and not bound.maxima:  # a few rows do not move a quantile
        return SuspectRows(model, len(suspects), bound.metric, *[overall.overall_value(bound)] * 2)
    if not bound.has_interval or bound.metric.per_series:
        bound = score(settings.loss, model)
    weights = kept.evaluate(settings.weight)[suspects]

    def without(term: Node) -> Floats:
        total, theirs = overall.sums.total(term), weights @ kept.evaluate(term)[suspects]
        return np.where(np.abs(total - theirs) < _CANCELLED * abs(theirs), np.nan, total - theirs)

    [value_without] = bound.value(AlteredSums(without))
    return SuspectRows(model, len(suspects), bound.metric, overall.overall_value(bound), value_without)
