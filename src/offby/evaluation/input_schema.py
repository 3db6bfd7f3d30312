"""The schema of a table of predictions as its author holds it, before offby has matched or derived anything."""

from dataclasses import replace

import pandera.pandas as pandera

from offby.config.settings import Config
from offby.errors import ConfigError
from offby.evaluation.columns import needs_of, requirements_of
from offby.evaluation.settings import ResolvedSettings
from offby.reading import roles
from offby.reading.dataset import RMS_SCALE, SCALE
from offby.validation.schema import table_schema


def input_schema(config: Config) -> pandera.DataFrameSchema:
    columns, predictions = config.columns, roles.prediction_columns(config.columns)
    if not (columns.actual and predictions):
        raise ConfigError("A schema needs the names of the columns. Set `columns.actual` and `columns.predictions`.")
    settings = ResolvedSettings.of(_without_model_names(config), {None: {name: name for name in predictions}})
    requirements, derived = requirements_of(settings), (SCALE, RMS_SCALE)
    is_matched = config.actuals or isinstance(config.predictions, dict)
    sparse = [*predictions] if config.fallback and (columns.model or isinstance(config.predictions, dict)) else []
    sparse += [name for model in config.fallback for name in [model, *columns.quantiles.get(model, {}).values()]]
    requirements = replace(
        requirements,
        predictions=tuple(name for name in requirements.predictions if name not in sparse),
        optional=(
            *(name for name in requirements.optional if name not in derived),
            *(name for name in requirements.predictions if name in sparse),
        ),
        ids=(*requirements.ids, *filter(None, [columns.model])),
    )
    used = needs_of(settings, requirements).all
    may_lack = set(used) - {*predictions, *requirements.ids} if is_matched else {roles.HORIZON}
    return table_schema(requirements, used, may_lack)


def _without_model_names(config: Config) -> Config:
    """Some layouts name their models in the data, and no column depends on these settings."""
    gates = [
        gate.model_copy(update={"model": None, "against": None, "sure": False, "clearly": False})
        for gate in config.gates
    ]
    return config.model_copy(update={"baseline": None, "estimates": {}, "fallback": {}, "gates": gates})
