"""The question that the settings ask: which models, by which metrics, at what cost."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import count
from typing import Any

from offby.config import code
from offby.config.settings import Config, Gate, Scenario, SliceSpec
from offby.errors import ConfigError
from offby.metrics import catalogue, point
from offby.metrics.cost import Cost, cost_metric
from offby.metrics.definition import Metric, Score, score
from offby.metrics.expression import ONE, Node
from offby.metrics.rows import Model, trace
from offby.reading.dataset import RMS_SCALE, SCALE
from offby.reading.source import Needs
from offby.validation.validator import Validator
from offby.words import suggestion

Slicing = tuple[SliceSpec, ...]

_runs = count()


@dataclass(frozen=True)
class ResolvedSettings:
    config: Config
    models: tuple[Model, ...]
    baseline: Model
    costs: Mapping[str, Cost]  # by scenario, `base` first; empty without a cost
    metrics: tuple[Metric, ...]
    deciding: Metric
    gates: tuple[tuple[Gate, Metric, tuple[Model, ...]], ...]

    @classmethod
    def of(cls, config: Config, sides: Mapping[str | None, Mapping[str, str]]) -> "ResolvedSettings":
        models, baseline = _models(config, sides)
        costs = _costs(config)
        own = {"cost": cost_metric(costs["base"])} if costs else {}
        asked = [code.load(each) if code.is_import_path(each) else each for each in config.metrics or ()]
        own |= _own_metrics(asked)
        metrics = [catalogue.find(m if isinstance(m, str) else m.name, own) for m in asked or _defaults(config, models)]
        by_default = "cost" if costs else "rmse" if config.columns.predictions else "pinball"
        deciding = catalogue.find(config.decide_by or by_default, own)
        gates = tuple(_gate(gate, own, models, baseline) for gate in config.gates)
        metrics = list({each.name: each for each in [*metrics, deciding, *(gate[1] for gate in gates)]}.values())
        if any(each.per_series for each in metrics) and not config.columns.series:
            raise ConfigError("A per_series metric needs `columns.series`, the column that names the series.")
        return cls(config, models, baseline, costs, tuple(metrics), deciding, gates)

    @property
    def actual(self) -> Node:
        return self.baseline.actual

    @property
    def weight(self) -> Node:
        return Node(self.config.columns.weight) if self.config.columns.weight else ONE

    @property
    def challengers(self) -> list[Model]:
        return [model for model in self.models if model is not self.baseline]

    @cached_property
    def loss(self) -> Metric:
        """The mean per-row loss that findings and large errors are measured in: the deciding metric's, else MAE."""
        if self.deciding.loss is None or any(score(self.deciding, model).absent for model in self.models):
            return point.MAE
        return _mean_loss(self.deciding)

    @cached_property
    def slicings(self) -> list[Slicing]:
        """Those of the settings, and those that a gate needs."""
        gated = filter(None, map(self.gate_slicing, self.config.gates))
        return list(dict.fromkeys([*map(tuple, self.config.slices), *gated]))

    def gate_slicing(self, gate: Gate) -> Slicing:
        """A bare column in a gate means that column as `slices` specs it."""
        specs = gate.per or [SliceSpec(column=name) for name in gate.where]
        alike = [
            each for each in self.config.slices if sorted(c.column for c in each) == sorted(c.column for c in specs)
        ]
        if alike and specs not in alike and all(spec.bare for spec in specs):
            return tuple(alike[0])
        return tuple(specs)

    @property
    def cluster(self) -> SliceSpec | None:
        columns = self.config.columns
        by_series = columns.series and not self.config.intervals.independent
        return columns.cluster or (SliceSpec(column=columns.series or "") if by_series else None)

    @cached_property
    def context(self) -> list[str]:
        columns = self.config.columns
        specs = [spec.column for spec in [*(spec for each in self.slicings for spec in each), *self.config.discover]]
        usual = [name for name in (columns.time, columns.series, *specs, columns.weight) if name]
        return list(dict.fromkeys(self.config.large_errors.context or usual))

    @cached_property
    def validator(self) -> Validator:
        config, columns = self.config, self.config.columns
        predictions = _columns(n for m in self.models for n in (m.prediction, *(node for _, node in m.quantiles)))
        scales = _columns(node for node in (self.baseline.scale, self.baseline.rms_scale) if node)
        priced = _columns([self.weight, *(trace(cost.total, self.baseline) for cost in self.costs.values())])
        used = [*priced, *(name for name in _columns(self._terms()) if name not in (*scales, *priced))]
        rates = (v for cost in self.costs.values() for v in (cost.over, cost.under, cost.tolerance, cost.penalty))
        return Validator(
            actual=self.actual.op,
            predictions=predictions,
            required=tuple(name for name in used if name not in (self.actual.op, *predictions)),
            non_negative=tuple(name for name in [columns.weight, *scales, *rates] if isinstance(name, str)),
            optional=(*scales, *(spec.column for spec in config.slice_specs if spec.bins)),
            times=tuple(
                dict.fromkeys(filter(None, [columns.time, *(spec.column for spec in config.slice_specs if spec.by)]))
            ),
            ids=tuple(columns.id),
            blocks=tuple(filter(None, [columns.time, self.cluster.column if self.cluster else None])),
            rules=tuple(config.rules),
            drop=config.missing_predictions == "drop",
        )

    @property
    def needs(self) -> Needs:
        config, validator = self.config, self.validator
        specs = [*(spec for each in self.slicings for spec in each), *config.discover]
        groups = [spec.column for spec in specs if spec.bare]
        keys = (*([self.cluster.column] if self.cluster else []), *(rule.column for rule in config.rules))
        series = [config.columns.series] if config.columns.series else []
        return Needs(
            tuple(validator.numbers), (*groups, *series), validator.times, validator.ids, keys, tuple(self.context)
        )

    def loss_terms(self, model: Model) -> tuple[Node, Node]:
        """The two terms whose sums `loss` is the ratio of: a row's loss, and whether the row counts."""
        totals = score(self.loss, model).totals
        return totals[0], totals[-1]

    def scores(self, metric: Metric) -> list[Score]:
        return [score(metric, model) for model in self.models]

    def _terms(self) -> Iterator[Node]:
        for model in self.models:
            for each in (score(metric, model) for metric in self.metrics):
                yield from (*each.totals, *each.maxima, *dict(each.quantiles), each.outside)


def _columns(nodes: Iterable[Node]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for node in dict.fromkeys(nodes) for name in node.columns()))


@lru_cache(maxsize=64)
def _mean_loss(metric: Metric) -> Metric:
    if metric.value is None and not metric.per_series:
        return metric
    plain = (each for each in catalogue.PLAIN.values() if each.value is None and each.loss is metric.loss)
    return next(plain, None) or Metric(name="loss", loss=metric.loss, domain=metric.domain)


def _models(config: Config, sides: Mapping[str | None, Mapping[str, str]]) -> tuple[tuple[Model, ...], Model]:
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
            level, node = min(quantiles, key=lambda each: abs(each[0] - 0.5))
            models.append(
                Model(name if side is None else side, prediction=node, level=level, quantiles=quantiles, **shared)
            )
    for name in config.estimates:
        _named(models, name, "estimates")
    baseline = _named(models, config.baseline, "baseline") if config.baseline else models[0]
    return tuple(model if model is baseline else replace(model, baseline=baseline) for model in models), baseline


def _named(models: Iterable[Model], name: str, setting: str) -> Model:
    by_name = {model.name: model for model in models}
    if name not in by_name:
        raise ConfigError(f'`{setting}` names the model "{name}", and there is none. {suggestion(name, list(by_name))}')
    return by_name[name]


def _costs(config: Config) -> dict[str, Cost]:
    if not config.cost:
        return {}
    base = {key: getattr(config.cost, key) for key in config.cost.model_fields_set & set(Scenario.model_fields)}
    changes = {
        name: {k: getattr(each, k) for k in each.model_fields_set} for name, each in config.cost.scenarios.items()
    }
    return {name: _cost(name, base, changes.get(name, {})) for name in ["base", *changes]}


def _cost(scenario: str, base: dict[str, Any], change: dict[str, Any]) -> Cost:
    """A scenario keeps what it does not change or set to null, but a loss function and rates replace each other."""
    rates, place = (
        {"over", "under", "tolerance", "penalty"},
        "`cost`" if scenario == "base" else f'Scenario "{scenario}"',
    )
    replaced = rates if change.get("loss") else {"loss"} if rates & set(change) else set()
    given = {key: value for key, value in base.items() if key not in replaced} | change
    given = {key: value for key, value in given.items() if value is not None}
    if "loss" in given and rates & set(given):
        raise ConfigError(f"{place} has both a `loss` function and rates. The function replaces them, so keep one.")
    if "loss" in given:
        given["loss"] = code.load(given["loss"])
        if not callable(given["loss"]):
            raise ConfigError(f"The `loss` of {place} must be a function of (actual, prediction).")
    if penalty := given.pop("penalty", None):
        sides = ("under", "over") if penalty.side == "both" else (penalty.side,)
        given |= {"penalty": penalty.amount, "penalty_beyond": penalty.beyond, "penalty_sides": sides}
    cost = Cost(**given)
    if isinstance(cost.floor, float) and isinstance(cost.capacity, float) and cost.floor > cost.capacity:
        raise ConfigError(f"{place} has its `floor` above its `capacity`.")
    return cost


def _own_metrics(asked: list[Any]) -> dict[str, Metric]:
    own: dict[str, Metric] = {}
    for each in (each for each in asked if not isinstance(each, str)):
        if not isinstance(each, Metric):
            raise ConfigError(f"`metrics` takes names and offby.Metric definitions, and {each!r} is neither.")
        taken = {"cost": None, **catalogue.BY_NUMBER, **catalogue.BY_METRIC, **catalogue.PLAIN, **own}
        if taken.get(each.name, each) is not each:
            raise ConfigError(f'Another metric is already named "{each.name}". Give yours a name of its own.')
        own[each.name] = each
    return own


def _defaults(config: Config, models: Iterable[Model]) -> list[str]:
    names = [*catalogue.DEFAULTS, *(["cost"] if config.cost else [])]
    names += ["mase"] if config.columns.scale or config.training else []
    names += ["rmsse"] if config.columns.rms_scale or config.training else []
    if config.columns.quantiles:
        names += catalogue.quantile_names(sorted({level for model in models for level, _ in model.quantiles}))
    return names


def _gate(
    gate: Gate, own: Mapping[str, Metric], models: tuple[Model, ...], baseline: Model
) -> tuple[Gate, Metric, tuple[Model, ...]]:
    metric, paired = catalogue.find(gate.metric, own), gate.against == "baseline"
    judged = (_named(models, gate.model, "gates"),) if gate.model else models
    judged = tuple(model for model in judged if not (paired and model is baseline))
    if not judged:
        raise ConfigError(f"A gate on {metric.name} compares the baseline, {baseline.name}, with itself.")
    for each in (score(metric, model) for model in judged):
        if gate.sure and not each.absent and not (each.comparable if paired else each.has_interval):
            raise ConfigError(f"A gate has `sure: true`, but {metric.name} has no interval. Remove `sure`.")
    return gate, metric, judged
