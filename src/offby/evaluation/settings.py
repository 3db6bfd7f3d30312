"""The settings, resolved against the input: which models, by which metrics, at what cost."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import count
from typing import Any

from offby.aggregates.keys import GroupKey, Slicing
from offby.aggregates.plan import HistogramOf
from offby.config import code
from offby.config.settings import Config, Gate, SliceSpec
from offby.errors import ConfigError
from offby.evaluation.costs import costs_of
from offby.metrics import catalogue, point
from offby.metrics.cost import Cost, cost_metric
from offby.metrics.definition import Best, Metric, Score, score
from offby.metrics.expression import ONE, Node
from offby.metrics.ratios import form_of
from offby.metrics.rows import Model
from offby.reading.dataset import RMS_SCALE, SCALE
from offby.words import suggestion

SlicingSpec = tuple[SliceSpec, ...]
Sides = Mapping[str | None, Mapping[str, str]]  # as `Dataset.sides`

_GATED_SLICE_ROWS = 30  # at least, unless the settings say otherwise

_runs = count()


@dataclass(frozen=True)
class ResolvedGate:
    settings: Gate
    metric: Metric
    models: tuple[Model, ...]  # those that it judges
    slicing: SlicingSpec  # empty for all rows
    min_rows: int

    @property
    def columns(self) -> list[str]:
        return [spec.column for spec in self.slicing]

    @property
    def wanted_labels(self) -> list[str]:
        """Those of `where`, in the order of the columns."""
        return [self.settings.where[column] for column in self.columns] if self.settings.where else []


@dataclass(frozen=True)
class ResolvedSettings:
    config: Config
    models: tuple[Model, ...]
    baseline: Model
    costs: Mapping[str, Cost]  # by scenario, `base` first; empty without a cost
    metrics: tuple[Metric, ...]
    deciding: Metric
    gates: tuple[ResolvedGate, ...]

    @classmethod
    def of(cls, config: Config, sides: Sides) -> "ResolvedSettings":
        """`config` has all its columns' roles filled in."""
        models = _models(config, sides)
        baseline = next(model for model in models if model.baseline is None)
        costs = costs_of(config)
        own = {"cost": cost_metric(costs["base"])} if costs else {}
        asked = [code.load(metric) if code.is_import_path(metric) else metric for metric in config.metrics or ()]
        own |= _own_metrics(asked)
        names = [metric if isinstance(metric, str) else metric.name for metric in asked] or _defaults(config, models)
        listed = [catalogue.find(name, own) for name in names]
        deciding = catalogue.find(config.decide_by or _deciding_by_default(config), own)
        if config.fallback and not asked and deciding.best is Best.LOWEST and not deciding.per_series:
            listed.append(catalogue.find(f"skill({deciding.name})", own))  # the value that the overrides add
        gates = tuple(_gate(gate, config, own, models, baseline) for gate in config.gates)
        metrics = {metric.name: metric for metric in [*listed, deciding, *(gate.metric for gate in gates)]}
        if any(metric.per_series for metric in metrics.values()) and not config.columns.series:
            raise ConfigError("A per_series metric needs `columns.series`, the column that names the series.")
        return cls(config, models, baseline, costs, tuple(metrics.values()), deciding, gates)

    @property
    def actual(self) -> Node:
        return self.baseline.actual

    @property
    def weight(self) -> Node:
        return Node(self.config.columns.weight) if self.config.columns.weight else ONE

    @property
    def level(self) -> float:
        """Of intervals."""
        return self.config.intervals.level

    @property
    def challengers(self) -> list[Model]:
        return [model for model in self.models if model is not self.baseline]

    @property
    def prediction_columns(self) -> tuple[str, ...]:
        """In the wide rows."""
        return columns_in(term for model in self.models for term in (model.prediction, *dict(model.quantiles).values()))

    @property
    def fallbacks(self) -> dict[str, str]:
        """Each column of a model that falls back, with the other model's column for the same statistic."""
        found: dict[str, str] = {}
        for names in self.config.fallback.items():
            model, other = (_named(self.models, name, "fallback") for name in names)
            shared = dict(other.quantiles)
            pairs = [(node, shared[level]) for level, node in model.quantiles if level in shared]
            pairs += (
                [(model.prediction, other.prediction)]
                if model.prediction.is_column and other.prediction.is_column
                else []
            )
            if not pairs:
                raise ConfigError(
                    f"{model.name} cannot fall back on {other.name}, which predicts nothing that it does."
                )
            found |= {own.op: theirs.op for own, theirs in pairs if own != theirs}
        return found

    @property
    def cost(self) -> Metric | None:
        """The mean cost in the base scenario."""
        return cost_metric(self.costs["base"]) if self.costs else None

    @cached_property
    def loss(self) -> Metric:
        """The mean per-row loss that findings and large errors are measured in: the deciding metric's, else MAE."""
        if self.deciding.loss is None or any(bound.absent for bound in self.scores(self.deciding)):
            return point.MAE
        return _mean_loss(self.deciding)

    @cached_property
    def slicings(self) -> list[SlicingSpec]:
        """Those of the settings, and those that a gate needs."""
        gated = (gate.slicing for gate in self.gates if gate.slicing)
        return list(dict.fromkeys([*map(tuple, self.config.slices), *gated]))

    @property
    def asks_for_changes(self) -> bool:
        return bool(self.config.reference) or any(gate.settings.against == "reference" for gate in self.gates)

    @property
    def slice_specs(self) -> list[SliceSpec]:
        """Of the slicings and of `discover`."""
        return [*(spec for slicing in self.slicings for spec in slicing), *self.config.discover]

    @property
    def clusters(self) -> list[SliceSpec]:
        """The `cluster`, else the `series`, else each column of a composite id: rows that share one are related."""
        columns = self.config.columns
        if columns.cluster or self.config.intervals.independent:
            return [columns.cluster] if columns.cluster else []
        parts = [name for name in columns.id if name != columns.time] if len(columns.id) > 1 else []
        return [SliceSpec(column=name) for name in ([columns.series] if columns.series else parts)]

    @cached_property
    def context(self) -> list[str]:
        """The columns to show beside a large error."""
        columns = self.config.columns
        usual = (columns.time, columns.series, *(spec.column for spec in self.slice_specs), columns.weight)
        return list(dict.fromkeys(self.config.large_errors.context or filter(None, usual)))

    @property
    def actuals_histogram(self) -> HistogramOf:
        return HistogramOf(self.actual, self.actual)

    def follows_the_time(self, cut: SliceSpec | GroupKey) -> bool:
        """Whether a period's rows all fall in the same few slices, which leaves nothing to follow over periods."""
        return _follows_the_time(cut, self.config)

    def can_follow(self, slicing: Slicing) -> bool:
        """Whether the history has a use for it."""
        return not any(key.column == self.actual.op or self.follows_the_time(key) for key in slicing)

    def errors_histogram(self, model: Model) -> HistogramOf:
        """It carries each row's `loss`."""
        return HistogramOf(model.error, score(self.loss, model).mean_terms.loss)

    def scores(self, metric: Metric) -> list[Score]:
        """One for each model."""
        return [score(metric, model) for model in self.models]

    def scores_baseline_last(self, metric: Metric) -> list[Score]:
        """So that in every pair with the baseline, it is the one that is subtracted."""
        return [score(metric, model) for model in [*self.challengers, self.baseline]]


def columns_in(terms: Iterable[Node]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for term in dict.fromkeys(terms) for name in term.columns()))


def _deciding_by_default(config: Config) -> str:
    if config.cost:
        return "cost"
    return "rmse" if config.columns.predictions else "pinball"


@lru_cache(maxsize=64)
def _mean_loss(metric: Metric) -> Metric:
    if metric.value is None and not metric.per_series:
        return metric
    plain = (known for known in catalogue.PLAIN.values() if known.value is None and known.loss is metric.loss)
    return next(plain, None) or Metric(name="loss", loss=metric.loss, domain=metric.domain)


def _models(config: Config, sides: Sides) -> tuple[Model, ...]:
    """All but the baseline refer to it."""
    columns = config.columns
    scale = columns.scale or (SCALE if config.training else None)
    rms_scale = columns.rms_scale or (RMS_SCALE if config.training else None)
    assert columns.actual
    shared: dict[str, Any] = {"actual": Node(columns.actual), "scale": scale and Node(scale)}
    shared |= {"rms_scale": rms_scale and Node(rms_scale), "run": next(_runs)}
    models = []
    for side, wide in sides.items():
        for column in columns.predictions:
            name, node = column if side is None else side, Node(wide[column])
            level = config.estimates.get(name)
            models.append(
                Model(name, prediction=node, level=level, quantiles=((level, node),) if level else (), **shared)
            )
        for name, levels in columns.quantiles.items():
            quantiles = tuple((level, Node(wide[column])) for level, column in sorted(levels.items()))
            level, node = min(quantiles, key=lambda quantile: abs(quantile[0] - 0.5))
            models.append(
                Model(name if side is None else side, prediction=node, level=level, quantiles=quantiles, **shared)
            )
    for name in config.estimates:
        _named(models, name, "estimates")
    for name in (name for pair in config.fallback.items() for name in pair):
        _named(models, name, "fallback")
    last_resort = next((name for name in config.fallback.values() if name not in config.fallback), models[0].name)
    baseline = _named(models, config.baseline or last_resort, "baseline")
    return tuple(model if model is baseline else replace(model, baseline=baseline) for model in models)


def _named(models: Iterable[Model], name: str, setting: str) -> Model:
    by_name = {model.name: model for model in models}
    if name not in by_name:
        raise ConfigError(f'`{setting}` names the model "{name}", and there is none. {suggestion(name, list(by_name))}')
    return by_name[name]


def _own_metrics(asked: list[Any]) -> dict[str, Metric]:
    own: dict[str, Metric] = {}
    for metric in (metric for metric in asked if not isinstance(metric, str)):
        if not isinstance(metric, Metric):
            raise ConfigError(f"`metrics` takes names and offby.Metric definitions, and {metric!r} is neither.")
        taken = {"cost": None, **catalogue.BY_NUMBER, **catalogue.BY_METRIC, **catalogue.PLAIN, **own}
        if taken.get(metric.name, metric) is not metric:
            raise ConfigError(f'Another metric is already named "{metric.name}". Give yours a name of its own.')
        own[metric.name] = metric
    return own


def _defaults(config: Config, models: Iterable[Model]) -> list[str]:
    names = [*catalogue.DEFAULTS, *(["cost"] if config.cost else [])]
    # A weight on rows that form no series is most often an exposure.
    names += ["actual_to_expected", "gini"] if config.columns.weight and not config.columns.series else []
    names += ["mase"] if config.columns.scale or config.training else []
    names += ["rmsse"] if config.columns.rms_scale or config.training else []
    if config.columns.quantiles:
        names += catalogue.quantile_names(sorted({level for model in models for level, _ in model.quantiles}))
    return names


def _gate(
    gate: Gate, config: Config, own: Mapping[str, Metric], models: tuple[Model, ...], baseline: Model
) -> ResolvedGate:
    metric, paired = catalogue.find(gate.metric, own), gate.against == "baseline"
    judged = (_named(models, gate.model, "gates"),) if gate.model else models
    judged = tuple(model for model in judged if not (paired and model is baseline))
    if not judged:
        raise ConfigError(f"A gate on {metric.name} compares the baseline, {baseline.name}, with itself.")
    for bound in (score(metric, model) for model in judged):
        if (
            (gate.sure or gate.clearly)
            and not bound.absent
            and not (bound.comparable if paired else bound.has_interval)
        ):
            key = "sure" if gate.sure else "clearly"
            raise ConfigError(f"A gate has `{key}: true`, but {metric.name} has no interval. Remove `{key}`.")
    slicing = _gate_slicing(gate, config)
    if slicing and any(score(metric, model).orders for model in judged):
        raise ConfigError(f"A gate on {metric.name} cannot judge slices, since that is taken over all rows only.")
    if gate.against == "reference":
        _require_history(metric, judged, slicing, config)
    per_slice = _GATED_SLICE_ROWS if config.min_rows is None else config.min_rows
    min_rows = (per_slice if gate.per else 0) if gate.min_rows is None else gate.min_rows
    return ResolvedGate(gate, metric, judged, slicing, min_rows)


def _follows_the_time(cut: SliceSpec | GroupKey, config: Config) -> bool:
    return cut.column == config.columns.time and getattr(cut, "by", None) != "hour_of_day"


def _require_history(metric: Metric, models: Iterable[Model], slicing: SlicingSpec, config: Config) -> None:
    opening = "A gate has `against: reference`, which"
    if not config.columns.time:
        raise ConfigError(f"{opening} needs `columns.time`.")
    if metric is not point.OUTCOME_RATE and not all(form_of(score(metric, model)) for model in models):
        raise ConfigError(f"{opening} needs a metric that is a ratio of two sums, as mae is and {metric.name} is not.")
    for spec in slicing:
        if _follows_the_time(spec, config) or spec.column == config.columns.actual:
            raise ConfigError(f'{opening} cannot follow slices by "{spec.column}" from period to period.')


def _gate_slicing(gate: Gate, config: Config) -> SlicingSpec:
    """A bare column in a gate means that column as `slices` cuts it."""
    specs = gate.per or [SliceSpec(column=name) for name in gate.where]
    columns = sorted(spec.column for spec in specs)
    alike = [slicing for slicing in config.slices if sorted(spec.column for spec in slicing) == columns]
    if alike and specs not in alike and all(spec.bare for spec in specs):
        return tuple(alike[0])
    return tuple(specs)
