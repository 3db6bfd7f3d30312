"""The settings that a flow run's parameters amount to. An event may put anything in them."""

from typing import Any

from offby.config.loading import load_config
from offby.config.settings import Config
from offby.errors import ConfigError
from offby.words import suggestion


def config_of(
    config: str | None = None,
    predictions: Any = None,
    labels: Any = None,
    partitions: dict[str, Any] | None = None,
    name: str | None = None,
) -> Config:
    """Predictions by model replace those models alone. A path replaces all."""
    if predictions is not None and not predictions:
        raise ConfigError('The run names no predictions. An event needs them in its payload, as "predictions".')
    if not isinstance(labels, dict | None):
        raise ConfigError('The labels must be names with values, such as {"version": "7"}.')
    if isinstance(predictions, dict):
        predictions = _with_models(load_config(config), predictions)
    return load_config(config, predictions=predictions, labels=labels, partitions=partitions, name=name)


def _with_models(config: Config, replacements: dict[str, Any]) -> dict[str, Any]:
    """A misspelt name must not join as a third model, and leave the gates to judge the old challenger."""
    known = config.predictions or {}
    if not isinstance(known, dict):
        raise ConfigError(
            "To replace one model, the config must name its files by model, as in `predictions: {champion: PATH}`."
        )
    named = list(dict.fromkeys([*known, *(gate.model for gate in config.gates if gate.model)]))
    unknown = [model for model in replacements if model not in named]
    if unknown and len(named) > 1:
        raise ConfigError(f'The config has no model "{unknown[0]}". {suggestion(unknown[0], named)}')
    return known | replacements
