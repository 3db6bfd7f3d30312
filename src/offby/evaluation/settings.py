"""The settings, resolved against the input: which models, by which metrics, at what cost."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

from offby.aggregates.keys import GroupKey, Slicing
from offby.aggregates.plan import HistogramOf
from offby.config import code
from offby.config.settings import Config, Gate, SliceSpec
from offby.errors import ConfigError
from offby.evaluation.costs import costs_of
from offby.evaluation.models import Sides, models_of, named
from offby.metrics import catalogue, point, pricing
from offby.metrics.cost import Cost, cost_metric
from offby.metrics.definition import Best, Metric, Score, score
from offby.metrics.expression import ONE, Node
from offby.metrics.ratios import form_of
from offby.metrics.rows import Model
from offby.reading.backtests.horizon import CUTOFF

SlicingSpec = tuple[SliceSpec, ...]

_GATED_SLICE_ROWS = 30  # at least, unless the settings say otherwise


@dataclass(frozen=True)
class ResolvedGate:
    number: int  # from 1, among all gates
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
    gates: tuple[ResolvedGate, ...]  # those that judge these rows
    level_gates: tuple[ResolvedGate, ...]

    @classmethod
    def of(cls, config: Config, sides: Sides) -> "ResolvedSettings":
        """`config` has all its columns' roles filled in."""
        models = models_of(config, sides)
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
        gates = [_gate(number, config, own, models, baseline) for number in range(1, len(config.gates) + 1)]
        metrics = {metric.name: metric for metric in [*listed, deciding, *(gate.metric for gate in gates)]}
        if any(metric.per_series for metric in metrics.values()) and not config.columns.series:
            raise ConfigError("A per_series metric needs `columns.series`, the column that names the series.")
        of_rows = tuple(gate for gate in gates if not gate.settings.level)
        of_levels = tuple(gate for gate in gates if gate.settings.level)
        return cls(config, models, baseline, costs, tuple(metrics.values()), deciding, of_rows, of_levels)

    @property
    def all_gates(self) -> list[ResolvedGate]:
        return [*self.gates, *self.level_gates]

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
    def point_models(self) -> list[Model]:
        """Those that have an error: all but those that are only bounds."""
        return [model for model in self.models if model.has_point]

    @property
    def models_with_loss(self) -> list[Model]:
        return [model for model in self.models if not score(self.loss, model).absent]

    @property
    def challengers(self) -> list[Model]:
        return [model for model in self.models if model is not self.baseline]

    @property
    def prediction_columns(self) -> tuple[str, ...]:
        """In the wide rows, those that every scored row has."""
        own = (
            [model.prediction, *dict(() if model.band_is_optional else model.quantiles).values()]
            for model in self.models
        )
        return columns_in(term for terms in own for term in terms)

    @property
    def bound_columns(self) -> tuple[str, ...]:
        """Those of the bands that a scored row may lack."""
        bounds = columns_in(node for model in self.models for _, node in model.quantiles)
        return tuple(name for name in bounds if name not in self.prediction_columns)

    @property
    def cost(self) -> Metric | None:
        """The mean cost in the base scenario."""
        return cost_metric(self.costs["base"]) if self.costs else None

    @cached_property
    def loss(self) -> Metric:
        """The mean per-row loss that findings and large errors are measured in: the deciding metric's, else MAE.

        For a price it is MSE, since the lowest MAE on mostly zero claims is that of charging nothing.
        """
        if self.deciding in (pricing.GINI, pricing.ACTUAL_TO_EXPECTED) and self.point_models:
            return point.MSE
        if self.deciding.loss is None or any(bound.absent for bound in self.scores(self.deciding)):
            return point.MAE if self.point_models else catalogue.find("pinball", {})
        return _mean_loss(self.deciding)

    @cached_property
    def shown_over_time(self) -> Metric:
        """The deciding metric, or the loss where that takes more than one period's scored rows."""
        needs_more = any(bound.orders or bound.reads_outcomes for bound in self.scores(self.deciding))
        return self.loss if needs_more or self.deciding.per_series else self.deciding

    @cached_property
    def outcome_gates(self) -> list[ResolvedGate]:
        """The gates of levels' slices, as slices of the rows, which alone show who has lost their outcomes."""
        gates = []
        for gate in self.level_gates:
            keys = (
                key
                for column in gate.columns
                for key in self.config.levels[gate.settings.level or ""]
                if key.column == column
            )
            slicing = tuple(key for key in keys if key.column not in (self.config.columns.time, CUTOFF))
            if slicing and (gate.settings.per or len(slicing) == len(gate.columns)):
                gates.append(replace(gate, slicing=slicing))
        return gates

    @cached_property
    def slicings(self) -> list[SlicingSpec]:
        """Those of the settings, and those that a gate needs."""
        gated = (gate.slicing for gate in (*self.gates, *self.outcome_gates) if gate.slicing)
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

    def model(self, name: str) -> Model:
        """A model is another object at each level, under the same name."""
        return next(model for model in self.models if model.name == name)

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
        levels = sorted({level for model in models for level, _ in model.quantiles})
        only_bands = set(config.columns.quantiles) <= set(config.columns.predictions) and len(levels) == 2 * len(
            catalogue.bands_of(levels)
        )
        names += catalogue.band_names(levels) if only_bands else catalogue.quantile_names(levels)
        names += ["per_series(scaled_crps)"] if config.columns.series else []
    return names


def _gate(
    number: int, config: Config, own: Mapping[str, Metric], models: tuple[Model, ...], baseline: Model
) -> ResolvedGate:
    gate = config.gates[number - 1]
    metric, paired = catalogue.find(gate.metric, own), gate.against == "baseline"
    judged = (named(models, gate.model, "gates"),) if gate.model else models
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
    min_rows = (per_slice if gate.per and not gate.level else 0) if gate.min_rows is None else gate.min_rows
    return ResolvedGate(number, gate, metric, judged, slicing, min_rows)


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
    if alike and not gate.level and specs not in alike and all(spec.bare for spec in specs):
        return tuple(alike[0])
    return tuple(specs)
