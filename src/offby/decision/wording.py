"""The gates and the verdict in plain words. Nothing is decided here."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from offby.analyses.constant import SAME_VALUE
from offby.decision.gates import GateCheck, Outcome
from offby.decision.verdict import Rival, Verdict
from offby.evaluation.settings import ResolvedSettings
from offby.evaluation.slices import SliceNames
from offby.metrics.definition import Best
from offby.stats.scorer import NO_INTERVAL
from offby.words import amount, count, listing, metric_title, metric_value, number, percent, statistic

_EXTREMES = {Best.LOWEST: "lowest", Best.HIGHEST: "highest", Best.ZERO: "best"}
_MOST_NAMED = 4  # models in one list; with more rivals than this, their values are left out too


def gate_message(check: GateCheck, settings: ResolvedSettings, names: SliceNames) -> str:
    subject = f"{metric_title(check.gate.metric.name)} of {check.model.name}"
    where = f" where {names.describe(check.position)}" if check.position else ""
    return f"{subject}{where} {_judgement(check, settings)}."


def _judgement(check: GateCheck, settings: ResolvedSettings) -> str:
    gate = check.gate
    shown = partial(metric_value, kind=gate.metric.unit, unit=settings.config.unit)
    value = f"is {shown(check.value)}"
    match check.outcome:
        case Outcome.NO_SUCH_SLICE:
            return f"cannot be judged: no row has {', '.join(gate.columns)} = {', '.join(gate.wanted_labels)}"
        case Outcome.NO_SLICE_LARGE_ENOUGH:
            return f"cannot be judged: no slice has {gate.min_rows} rows"
        case Outcome.TOO_SMALL:
            return f"is skipped: {count(check.rows, 'row')}, fewer than {gate.min_rows}"
        case Outcome.UNDEFINED:
            return f"is undefined: {check.note}"
        case Outcome.BASELINE_UNDEFINED:
            return f"{value}, and that of {settings.baseline.name} is undefined"
        case Outcome.NOTHING_EARLIER if check.earlier_run:
            return f"{value}, and run {check.earlier_run} has no such value to compare with"
        case Outcome.NOTHING_EARLIER:
            return f"{value}, and no earlier run has passed to compare with"
    side = "beyond" if check.outcome is Outcome.BEYOND else "within"
    words = f"{value}, {side} the limit of {shown(check.limit)}{' either way' if check.either_way else ''}"
    if gate.settings.against:
        words += f" from {shown(gate.metric.nominal)}" if gate.metric.nominal else ""
        whose = f"run {check.earlier_run}" if check.earlier_run else settings.baseline.name
        words += f" ({whose} has {shown(check.reference)}{_allowance(gate.settings.max_worse)})"
    if check.outcome is Outcome.NOT_SURE:
        return f"{words}, but {'its interval is not' if check.has_interval else 'there is no interval'}"
    return f"{words}; the margin is within noise" if check.within_noise else words


def _allowance(max_worse: float | None) -> str:
    if not max_worse:
        return ""
    return f", and {abs(max_worse) * 100:g}% {'worse is allowed' if max_worse > 0 else 'better is needed'}"


def verdict_sentences(verdict: Verdict, settings: ResolvedSettings) -> list[str]:
    """The choice first."""
    if not verdict.best:
        why = verdict.unranked[settings.baseline.name]
        return [f"No model can be named: {metric_title(verdict.metric.name)} is undefined ({why})."]
    words = _VerdictWords(verdict, settings, verdict.best.model.name, verdict.best.value)
    sentences = (
        words.choice(),
        words.unranked(),
        words.constant(),
        words.band(),
        words.other_picks(),
        words.other_aims(),
        words.offset(),
        words.scenarios(),
    )
    return list(filter(None, sentences))


@dataclass(frozen=True)
class _VerdictWords:
    """Each method gives one sentence, or None where there is nothing to say."""

    verdict: Verdict
    settings: ResolvedSettings
    best: str
    value: float

    def choice(self) -> str:
        verdict, title = self.verdict, metric_title(self.verdict.metric.name)
        if not verdict.rivals:
            ends = " to ".join(map(self._shown, verdict.best_interval or ()))
            interval = f" ({self.settings.level * 100:g}% interval {ends})" if ends else ""
            return f"{self.best} has {title} {self._with_unit(self.value)}{interval}."
        sentence = f"{self.best} has the {_EXTREMES[verdict.metric.best]} {title} ({self._with_unit(self.value)})"
        tied = [rival for rival in verdict.rivals if not rival.clearly_worse]
        worse = [rival for rival in verdict.rivals if rival.clearly_worse]
        if not tied:
            return f"{sentence} and is clearly better than {self._rivals(worse)}."
        reasons = [rival.untested_because for rival in tied if rival.untested_because is not None]
        why = f" ({reasons[0].rpartition(NO_INTERVAL)[2]})" if len(reasons) == len(tied) else ""
        others = f"; {self._rivals(worse)} {'is' if len(worse) == 1 else 'are'} clearly worse" if worse else ""
        return f"{sentence}, but {self._rivals(tied)} cannot be separated from it{why}{others}."

    def unranked(self) -> str | None:
        reasons = self.verdict.unranked
        return f"Not ranked: {listing(reasons)} ({next(iter(reasons.values()))})." if reasons else None

    def constant(self) -> str | None:
        if not (constant := self.verdict.constant) or self.verdict.beats_constant:
            return None
        what = "the same quantiles" if constant.per_level else amount(constant.prediction, self.settings.config.unit, 4)
        always = f"always predicting {what}, chosen in hindsight"
        figures, several = (
            f"({self._shown(constant.value)} against {self._shown(self.value)})",
            len(self.settings.models) > 1,
        )
        if constant.beaten:
            who = "No model is" if several else f"{self.best} is not"
            return f"{who} clearly better than a constant: {always}, comes within noise {figures}."
        if abs(constant.value - self.value) <= SAME_VALUE * abs(self.value):
            return f"{self.best} is no better than a constant: {always}, does as well {figures}."
        does = "costs less than" if self.verdict.metric.name == "cost" else "does better than"
        whom = "any of them" if several else "it"
        return f"{self.best} is no better than a constant: {always}, {does} {whom} {figures}."

    def band(self) -> str | None:
        if not (band := self.verdict.missed_band):
            return None
        return (
            f"The {band.nominal * 100:g}% band of {self.best} is too {'narrow' if band.too_narrow else 'wide'}: "
            f"it covers {percent(band.coverage)} of the actuals."
        )

    def other_picks(self) -> str | None:
        picks = [
            f"{metric_title(metric.name)} picks {listing(models, 3, last='or')}"
            + (f" (it rewards the {statistic(metric.rewarded_level)})" if metric.rewards else "")
            for metric, models in self.verdict.other_picks.items()
        ]
        return f"The metrics disagree: {listing(picks)}." if picks else None

    def other_aims(self) -> str | None:
        aims = [
            f"{listing(models, 3)} {'aims' if len(models) == 1 else 'aim'} at the {statistic(level)}"
            for level, models in self.verdict.other_aims.items()
        ]
        metric = self.verdict.metric
        title = "The cost" if metric.name == "cost" else metric_title(metric.name)
        return f"{title} rewards the {statistic(metric.rewarded_level)}, but {', and '.join(aims)}." if aims else None

    def offset(self) -> str | None:
        if not (found := self.verdict.helpful_offset):
            return None
        size = amount(abs(found.offset), self.settings.config.unit)
        change = f"adding {size} to" if found.offset > 0 else f"taking {size} off"
        share = f" ({percent(found.gain / found.cost_before)})" if found.cost_before > 0 else ""
        noise = ", though that is within noise" if found.ci_low <= 0 else ""
        return (
            f"An offset would help: {change} {self.best} cuts its mean cost by {number(found.gain, 3)}{share} "
            f"on {found.measured_on} that it was not fitted on{noise}."
        )

    def scenarios(self) -> str | None:
        scenarios = self.verdict.scenarios
        if changed := [f"{cheapest.model} in {cheapest.scenario}" for cheapest in scenarios if cheapest.changed]:
            return f"The cheapest model changes with the scenario: {listing(changed, _MOST_NAMED)}."
        return f"{scenarios[0].model} is the cheapest in every scenario." if len(scenarios) > 1 else None

    def _rivals(self, rivals: Sequence[Rival]) -> str:
        with_values = len(self.verdict.rivals) <= _MOST_NAMED
        named = (rival.model.name + (f" ({self._shown(rival.value)})" if with_values else "") for rival in rivals)
        return listing(named, _MOST_NAMED)

    def _shown(self, value: float) -> str:
        return metric_value(value, self.verdict.metric.unit)

    def _with_unit(self, value: float) -> str:
        config, metric = self.settings.config, self.verdict.metric
        per_row = " per row" if metric.name == "cost" and not config.columns.weight else ""
        return metric_value(value, metric.unit, config.unit) + per_row
