"""A level: the rows summed to some keys. What its sums are made of, and the settings under which they are scored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from offby.config.settings import Columns, Config, SliceSpec
from offby.errors import ConfigError
from offby.evaluation.models import with_baseline
from offby.evaluation.settings import ResolvedGate, ResolvedSettings, columns_in
from offby.metrics.expression import Node
from offby.metrics.rows import Model, Summed
from offby.reading.backtests.horizon import CUTOFF
from offby.reading.dataset import RMS_SCALE, SCALE
from offby.words import listing

# Columns of the sums, beside those that keep their names.
WEIGHT, SERIES, PERIOD = "(weight)", "(series)", "(period)"

_SPANS = (None, "hour", "day", "week", "month", "quarter", "year")  # of time, the shortest first
_NEEDS_TRAINING = "scales do not add up, so a level needs `training`"


@dataclass(frozen=True)
class Level:
    name: str
    keys: Mapping[str, SliceSpec]  # by their columns among the sums
    of_time: Sequence[str]  # those that follow the time, the finest first, and then any cutoff
    summed: Sequence[str]  # columns in the target's units
    averaged: Sequence[str]  # columns of rates

    @property
    def of_series(self) -> list[str]:
        """The keys that tell one summed series from another."""
        return [name for name in self.keys if name not in self.of_time]


def levels_of(settings: ResolvedSettings) -> list[Level]:
    levels = [_level(settings, name, specs) for name, specs in settings.config.levels.items()]
    for level in levels:
        _gates(settings, level, settings.models)  # so that a wrong one is refused before any row is read
    return levels


def settings_at(settings: ResolvedSettings, level: Level, why_no_scale: str | None) -> ResolvedSettings:
    """The same models, metrics and costs, with the gates that name this level."""
    config = settings.config
    why_no_scale = why_no_scale if config.training else _NEEDS_TRAINING
    summed = Summed(frozenset([*level.summed, *level.averaged]), why_no_scale, bool(config.columns.weight))
    models = with_baseline((_summed(model, summed) for model in settings.models), settings.baseline.name)
    cluster = next((name for name in level.of_series if level.keys[name] == config.columns.cluster), None)
    columns = Columns.model_construct(
        actual=config.columns.actual,
        predictions=list(level.summed),
        weight=config.columns.weight and WEIGHT,
        time=PERIOD if level.of_time else None,
        series=SERIES,
        cluster=SliceSpec(column=cluster) if cluster else None,
    )
    kept = {name: getattr(config, name) for name in ("unit", "metrics", "cost", "intervals", "estimates")}
    return replace(
        settings,
        config=Config.model_construct(columns=columns, report=False, **kept),
        models=models,
        baseline=next(model for model in models if model.baseline is None),
        gates=_gates(settings, level, models),
        level_gates=(),
    )


def _level(settings: ResolvedSettings, name: str, specs: Sequence[SliceSpec]) -> Level:
    costs, time = settings.costs.values(), settings.config.columns.time
    amounts = (amount for cost in costs for amount in (cost.capacity, cost.floor, cost.tolerance, cost.penalty_beyond))
    rates = {rate for cost in costs for rate in (cost.over, cost.under, cost.penalty) if isinstance(rate, str)}
    scored = columns_in([settings.actual, *(model.prediction for model in settings.point_models)])
    summed = [*scored, *sorted({amount for amount in amounts if isinstance(amount, str)} - {*scored})]
    if both := rates & set(summed):
        raise ConfigError(f'The cost uses "{min(both)}" as a rate, which a level averages, but a level also sums it.')
    keys: dict[str, SliceSpec] = {}
    for spec in specs:
        if spec.column in scored:
            raise ConfigError(f'The level {name} cannot have "{spec.column}" among its keys, since it sums that.')
        is_taken = spec.column in (*keys, *summed, *rates)
        keys[f"{spec.column} ({spec.by or len(keys) + 1})" if is_taken else spec.column] = spec
    spans = [key for key, spec in keys.items() if spec.column == time and spec.by in _SPANS]
    cutoffs = [key for key, spec in keys.items() if spec.column == CUTOFF != time]
    return Level(
        name, keys, [*sorted(spans, key=lambda key: _SPANS.index(keys[key].by)), *cutoffs], summed, sorted(rates)
    )


def _summed(model: Model, summed: Summed) -> Model:
    """Bounds alone leave nothing to sum."""
    prediction = model.prediction if model.has_point else model.actual
    scales = {"scale": Node(SCALE), "rms_scale": Node(RMS_SCALE)}
    return replace(model, prediction=prediction, quantiles=(), band_is_optional=False, summed=summed, **scales)  # type: ignore[arg-type]


def _gates(settings: ResolvedSettings, level: Level, models: Sequence[Model]) -> tuple[ResolvedGate, ...]:
    by_name, gates = {model.name: model for model in models}, []
    for gate in (gate for gate in settings.level_gates if gate.settings.level == level.name):
        if unknown := [
            spec.column
            for spec in gate.slicing
            if spec.column not in level.keys or not (spec.bare or spec == level.keys[spec.column])
        ]:
            keys = listing(level.keys, last="or") or "nothing"
            raise ConfigError(
                f'A gate at the level {level.name} can slice its sums by {keys}, not by "{unknown[0]}" as given.'
            )
        slicing = tuple(SliceSpec(column=spec.column) for spec in gate.slicing)
        gates.append(replace(gate, models=tuple(by_name[model.name] for model in gate.models), slicing=slicing))
    return tuple(gates)
