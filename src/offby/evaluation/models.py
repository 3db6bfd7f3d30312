"""The models that the settings and the input name, each with its columns in the wide rows."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import count

import numpy as np

from offby.config.settings import Config
from offby.errors import ConfigError
from offby.metrics.expression import Node
from offby.metrics.rows import Model
from offby.reading.dataset import RMS_SCALE, SCALE
from offby.words import suggestion

Sides = Mapping[str | None, Mapping[str, str]]  # as `Dataset.sides`

_runs = count()


def models_of(config: Config, sides: Sides) -> tuple[Model, ...]:
    """All but the baseline refer to it."""
    columns = config.columns
    scale = columns.scale or (SCALE if config.training else None)
    rms_scale = columns.rms_scale or (RMS_SCALE if config.training else None)
    assert columns.actual
    actual, scales = Node(columns.actual), [Node(name) if name else None for name in (scale, rms_scale)]
    blank = Model("", actual, actual, scale=scales[0], rms_scale=scales[1], run=next(_runs))
    models = [
        _with_columns(replace(blank, name=name if side is None else side), name, wide, config)
        for side, wide in sides.items()
        for name in columns.models
    ]
    for name in config.estimates:
        named(models, name, "estimates")
    for name in (name for pair in config.fallback.items() for name in pair):
        named(models, name, "fallback")
    last_resort = next((name for name in config.fallback.values() if name not in config.fallback), models[0].name)
    return with_baseline(models, named(models, config.baseline or last_resort, "baseline").name)


def with_baseline(models: Iterable[Model], name: str) -> tuple[Model, ...]:
    by_name = {model.name: replace(model, baseline=None) for model in models}
    return tuple(model if model.name == name else replace(model, baseline=by_name[name]) for model in by_name.values())


def named(models: Iterable[Model], name: str, setting: str) -> Model:
    by_name = {model.name: model for model in models}
    if name not in by_name:
        raise ConfigError(f'`{setting}` names the model "{name}", and there is none. {suggestion(name, list(by_name))}')
    return by_name[name]


def fallbacks_of(models: Iterable[Model], config: Config) -> dict[str, str]:
    """Each column of a model that falls back, with the other model's column for the same statistic."""
    by_name, found = {model.name: model for model in models}, dict[str, str]()
    for model, other in ((by_name[first], by_name[second]) for first, second in config.fallback.items()):
        shared = dict(other.quantiles)
        pairs = [(node, shared[level]) for level, node in model.quantiles if level in shared]
        pairs += [(model.prediction, other.prediction)] if model.has_point and other.has_point else []
        if not pairs:
            raise ConfigError(f"{model.name} cannot fall back on {other.name}, which predicts nothing that it does.")
        found |= {own.op: theirs.op for own, theirs in pairs if own != theirs}
    return found


def _with_columns(model: Model, listed_as: str, wide: Mapping[str, str], config: Config) -> Model:
    """Quantiles alone have their point at the level nearest 0.5, unless they only lie on both sides of that."""
    band = {level: Node(wide[column]) for level, column in config.columns.quantiles.get(listed_as, {}).items()}
    if listed_as in config.columns.predictions:
        point, aim = Node(wide[listed_as]), config.estimates.get(model.name)
        quantiles = tuple(sorted((({aim: point} if aim else {}) | band).items()))
        return replace(model, prediction=point, level=aim, quantiles=quantiles, band_is_optional=bool(band))
    model, below = replace(model, quantiles=tuple(sorted(band.items()))), [level for level in band if level < 0.5]
    if 0.5 in band or len(below) in (0, len(band)):
        nearest = min(band, key=lambda level: abs(level - 0.5))
        return replace(model, prediction=band[nearest], level=nearest)
    inner = Node(np.add, band[max(below)], band[min(set(band) - set(below))])
    return replace(model, prediction=Node(np.multiply, inner, Node(0.5)), has_point=False)
