"""Which columns the settings use, and what each must hold."""

from collections.abc import Iterator

import numpy as np

from offby.aggregates.plan import RowsToKeep
from offby.evaluation.settings import ResolvedSettings, columns_in
from offby.metrics.definition import score
from offby.metrics.expression import Node
from offby.metrics.rows import Model, trace
from offby.reading.backtests.horizon import CUTOFF
from offby.reading.source import Needs
from offby.validation.requirements import Requirements


def requirements_of(settings: ResolvedSettings) -> Requirements:
    """Every column that a metric, a cost, a slice or a rule reads, by what it must hold."""
    config, columns, baseline = settings.config, settings.config.columns, settings.baseline
    actual, predictions, costs = settings.actual.op, settings.prediction_columns, settings.costs.values()
    has_scales = not (baseline.summed and baseline.summed.why_no_scale)
    scales = columns_in(scale for scale in (baseline.scale, baseline.rms_scale) if scale and has_scales)
    priced = columns_in(
        [settings.weight, *(trace(cost.total, model) for cost in costs for model in settings.point_models[:1])]
    )
    used = [
        *priced,
        *(name for name in columns_in(_terms(settings)) if name not in (*scales, *priced, *settings.bound_columns)),
    ]
    rates = (rate for cost in costs for rate in (cost.over, cost.under, cost.tolerance, cost.penalty))
    by_period = [spec.column for spec in config.slice_specs if spec.by]
    by_period += [spec.column for specs in config.levels.values() for spec in specs if spec.column == CUTOFF]
    return Requirements(
        actual=actual,
        predictions=predictions,
        required=tuple(name for name in used if name not in (actual, *predictions)),
        non_negative=tuple(name for name in [columns.weight, *scales, *rates] if isinstance(name, str)),
        optional=(*scales, *settings.bound_columns, *(spec.column for spec in config.slice_specs if spec.bins)),
        times=tuple(dict.fromkeys(filter(None, [columns.time, *by_period]))),
        ids=tuple(columns.id),
        blocks=tuple(filter(None, [columns.time, *(spec.column for spec in settings.clusters)])),
        rules=tuple(config.rules),
        drop=config.missing_predictions == "drop",
    )


def needs_of(settings: ResolvedSettings, requirements: Requirements) -> Needs:
    config = settings.config
    of_levels = (spec for specs in config.levels.values() for spec in specs if spec.column not in requirements.times)
    groups = [
        *(spec.column for spec in (*settings.slice_specs, *of_levels) if spec.bare),
        *filter(None, [config.columns.series]),
    ]
    clusters = [spec.column for spec in settings.clusters if spec.column not in requirements.ids]
    return Needs(
        numbers=tuple(requirements.numbers),
        groups=tuple(groups),
        times=requirements.times,
        ids=requirements.ids,
        keys=(*clusters, *(rule.column for rule in config.rules)),
        others=tuple(settings.context),
    )


def _terms(settings: ResolvedSettings) -> Iterator[Node]:
    for model in settings.models:
        for bound in (score(metric, model) for metric in settings.metrics):
            yield from (*bound.totals, *bound.maxima, *dict(bound.quantiles), bound.outside)


def weighted_loss(settings: ResolvedSettings, model: Model) -> Node:
    return Node(np.multiply, settings.weight, score(settings.loss, model).mean_terms.loss)


def rows_to_keep(settings: ResolvedSettings) -> RowsToKeep:
    """One row more than `large_errors` lists, which marks where the large errors end."""
    requirements, errors = requirements_of(settings), [model.error for model in settings.point_models]
    errors += [weighted_loss(settings, model) for model in settings.point_models if settings.config.columns.weight]
    top = settings.config.large_errors.top + 1
    return RowsToKeep(top, errors, requirements.ids, requirements.numbers, settings.context)
