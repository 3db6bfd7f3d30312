"""Which model to ship and how sure that is, in plain words."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from offby.analysis.hindsight import Constant
from offby.analysis.scorer import Scorer
from offby.analysis.study import ResolvedSettings
from offby.metrics import point
from offby.metrics.cost import cost_metric
from offby.metrics.definition import Best, Metric, score
from offby.metrics.rows import Model
from offby.words import amount, listing, metric_title, metric_value, number, percent, statistic


def ranking(study: ResolvedSettings, overall: Scorer, metric: Metric) -> list[tuple[Model, float]]:
    """The models that have a value, best first. Among equals the baseline leads, then the order of the settings."""
    values = [
        (model, float(overall.value(score(metric, model))[0][0])) for model in [study.baseline, *study.challengers]
    ]
    return sorted(
        (each for each in values if not np.isnan(each[1])), key=lambda e: float(f"{metric.badness(e[1]):.11e}")
    )


@dataclass(frozen=True)
class Verdict:
    study: ResolvedSettings
    overall: Scorer
    pairwise: Mapping[frozenset[str], tuple[float, str | None]]
    constant: Constant | None
    offsets: Sequence[Mapping[str, Any]]
    scenarios: Sequence[Mapping[str, Any]]

    def record(self) -> dict[str, Any]:
        metric, ranked = self.study.deciding, self._ranked
        tied = [model.name for model, _ in ranked[1:] if not self._p(model)[0] < 1 - self.overall.level]
        lines = [self._choice(tied), *self._remarks()]
        return {
            "metric": metric.name,
            "best": ranked[0][0].name if ranked else None,
            "tied_with": tied,
            "message": " ".join(lines),
            "sentences": lines,
            "constant": self.constant and {"prediction": self.constant.prediction, "value": self.constant.value},
        }

    @property
    def _ranked(self) -> list[tuple[Model, float]]:
        return ranking(self.study, self.overall, self.study.deciding)

    def _p(self, model: Model) -> tuple[float, str | None]:
        return self.pairwise[frozenset((self._ranked[0][0].name, model.name))]

    def _shown(self, value: float, unit: bool = False) -> str:
        metric = self.study.deciding
        per_row = " per row" if unit and metric.name == "cost" and not self.study.config.columns.weight else ""
        return metric_value(value, metric.unit, self.study.config.unit if unit else None) + per_row

    def _choice(self, tied: list[str]) -> str:
        metric, title = self.study.deciding, metric_title(self.study.deciding.name)
        if not self._ranked:
            return f"No model can be named: {title} is undefined ({self._note(self.study.baseline)})."
        (best, value), *others = self._ranked
        if not others:
            low, high = self.overall.estimate(score(metric, best)).interval(self.overall.level, metric.range)
            within = f" ({self.overall.level * 100:g}% interval {self._shown(low[0])} to {self._shown(high[0])})"
            return f"{best.name} has {title} {self._shown(value, True)}{within if np.isfinite(low[0]) else ''}."
        extreme = {Best.LOWEST: "lowest", Best.HIGHEST: "highest", Best.ZERO: "best"}[metric.best]
        sentence = f"{best.name} has the {extreme} {title} ({self._shown(value, True)})"
        near, far = (
            [m.name + f" ({self._shown(v)})" * (len(others) <= 4) for m, v in others if (m.name in tied) == each]
            for each in (True, False)
        )
        if not near:
            return f"{sentence} and is clearly better than {listing(far, 4)}."
        untested = [self._p(model)[1] or "" for model, _ in others if np.isnan(self._p(model)[0])]
        why = f" ({untested[0].rpartition('no interval: ')[2]})" if len(untested) == len(near) else ""
        worse = f"; {listing(far, 4)} {'is' if len(far) == 1 else 'are'} clearly worse" if far else ""
        return f"{sentence}, but {listing(near, 4)} cannot be separated from it{why}{worse}."

    def _note(self, model: Model) -> str:
        return self.overall.value(score(self.study.deciding, model))[1][0]

    def _remarks(self) -> Iterator[str]:
        ranked = [model for model, _ in self._ranked]
        if not ranked:
            return
        if unranked := [model for model in self.study.models if model not in ranked]:
            yield f"Not ranked: {listing(model.name for model in unranked)} ({self._note(unranked[0])})."
        remarks = (
            self._against_constant(),
            self._bands(ranked[0]),
            self._disagreement(),
            self._mismatch(),
            self._offset(ranked[0]),
            self._what_if(),
        )
        yield from filter(None, remarks)

    def _against_constant(self) -> str | None:
        constant, (best, value), metric = self.constant, self._ranked[0], self.study.deciding
        if not constant or (constant.beaten and constant.clearly is not False):
            return None
        what = "the same quantiles" if constant.several else amount(constant.prediction, self.study.config.unit, 4)
        always = f"always predicting {what}, chosen in hindsight"
        figures = f"({self._shown(constant.value)} against {self._shown(value)})"
        who = "No model is" if len(self.study.models) > 1 else f"{best.name} is not"
        if constant.beaten:
            return f"{who} clearly better than a constant: {always}, comes within noise {figures}."
        if abs(constant.value - value) <= 1e-9 * abs(value):
            return f"{best.name} is no better than a constant: {always}, does as well {figures}."
        does = "costs less than" if metric.name == "cost" else "does better than"
        whom = "any of them" if len(self.study.models) > 1 else "it"
        return f"{best.name} is no better than a constant: {always}, {does} {whom} {figures}."

    def _bands(self, best: Model) -> str | None:
        for metric in (metric for metric in self.study.metrics if metric.name.startswith("coverage(")):
            found = self.overall.estimate(score(metric, best))
            low, high = found.interval(self.overall.level, metric.range)
            if low[0] > metric.nominal or high[0] < metric.nominal:
                width = "narrow" if high[0] < metric.nominal else "wide"
                band = f"The {metric.nominal * 100:g}% band of {best.name}"
                return f"{band} is too {width}: it covers {percent(found.value[0])} of the actuals."
        return None

    def _disagreement(self) -> str | None:
        study = self.study
        metrics = [point.MAE, point.RMSE, *([cost_metric(study.costs["base"])] if study.costs else [])]
        rankings = {metric: ranked for metric in metrics if (ranked := ranking(study, self.overall, metric))}
        picks = {
            m: [model.name for model, value in r if value <= r[0][1] + 1e-11 * abs(value)] for m, r in rankings.items()
        }
        if not picks or set.intersection(*map(set, picks.values())):
            return None
        each = (
            f"{metric_title(m.name)} picks {listing(names, 3, last='or')}"
            + (f" (it rewards the {statistic(m.rewarded_level)})" if m.rewards else "")
            for m, names in picks.items()
        )
        return f"The metrics disagree: {listing(each)}."

    def _mismatch(self) -> str | None:
        metric, aims = self.study.deciding, dict[float | None, list[str]]()
        for model in self.study.models:
            level, wanted = model.level, metric.rewarded_level
            same = level == wanted or (level and wanted and abs(level - wanted) < 0.01)
            if metric.rewards and not same and not any(wanted == each for each, _ in model.quantiles):
                aims.setdefault(level, []).append(model.name)
        if not aims:
            return None
        each = (
            f"{listing(names, 3)} aim{'s' * (len(names) == 1)} at the {statistic(level)}"
            for level, names in aims.items()
        )
        title = "The cost" if metric.name == "cost" else metric_title(metric.name)
        return f"{title} rewards the {statistic(metric.rewarded_level)}, but {', and '.join(each)}."

    def _offset(self, best: Model) -> str | None:
        row = next((each for each in self.offsets if each["model"] == best.name), None)
        if not row or not row["gain"] > 0 or np.isnan(row["ci_low"]):
            return None
        size = amount(abs(row["offset"]), self.study.config.unit)
        change = f"adding {size} to" if row["offset"] > 0 else f"taking {size} off"
        share = f" ({percent(row['gain'] / row['cost_before'])})" if row["cost_before"] > 0 else ""
        noise = ", though that is within noise" if row["ci_low"] <= 0 else ""
        return (
            f"An offset would help: {change} {best.name} cuts its mean cost by {number(row['gain'], 3)}{share} "
            f"on {row['measured_on']} that it was not fitted on{noise}."
        )

    def _what_if(self) -> str | None:
        changed = [f"{row['model']} in {row['scenario']}" for row in self.scenarios if row["changed"]]
        if changed:
            return f"The cheapest model changes with the scenario: {listing(changed, 4)}."
        return f"{self.scenarios[0]['model']} is the cheapest in every scenario." if len(self.scenarios) > 1 else None
