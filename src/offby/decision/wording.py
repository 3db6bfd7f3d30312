"""The verdict in plain words. Nothing is decided here."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from offby.analyses.constant import SAME_VALUE
from offby.analyses.offsets import ALL_ROWS_MEASURED
from offby.decision.cost_wording import cost_terms
from offby.decision.news import News
from offby.decision.verdict import Verdict
from offby.evaluation.settings import ResolvedSettings
from offby.evaluation.standings import Rival, Standing
from offby.metrics.definition import Best
from offby.metrics.rows import Model
from offby.stats.scorer import NO_INTERVAL
from offby.words import aim, amount, count, listing, metric_heading, metric_title, metric_value, number, percent

_EXTREMES = {Best.LOWEST: "lowest", Best.HIGHEST: "highest", Best.ZERO: "best"}
_MOST_FURTHER = 3  # sentences after the opening
_MOST_SCENARIOS = 2
_MOST_NAMED = 4  # models in one list; with more rivals than this, their values are left out too


def verdict_sentences(verdict: Verdict, news: News, settings: ResolvedSettings) -> list[str]:
    """Any clear change, what to ship and why, and then the most useful of what else there is to say."""
    if not verdict.best:
        why = verdict.unranked[settings.baseline.name]
        return [f"Ship nothing: {metric_title(verdict.metric.name)} is undefined{_at(verdict.level)} ({why})."]
    words = _VerdictWords(verdict, settings, verdict.best.model.name, verdict.best.value)
    further = (
        news.stopped_sentence(),
        words.other_leaders(),
        words.suspects(),
        news.waiting_sentence(),
        words.unranked(),
        words.constant(),
        words.band(),
        words.recalibration(),
        words.offset(),
        words.other_picks(),
        words.other_aims(),
        words.scenarios(),
    )
    change, choice = [news.story_sentence(settings)], [words.choice(), words.ruled_out()]
    # A run that compares several models, and asks for no reference, is there for the choice.
    is_a_contest = len(settings.models) > 1 and not settings.asks_for_changes
    opening = " ".join(filter(None, choice + change if is_a_contest else change + choice))
    return [opening, *list(filter(None, further))[:_MOST_FURTHER]]


@dataclass(frozen=True)
class _VerdictWords:
    """Each method gives one sentence, or None where there is nothing to say."""

    verdict: Verdict
    settings: ResolvedSettings
    best: str
    value: float

    def choice(self) -> str:
        metric, shipping, title = self.verdict.metric, self.verdict.shipping, metric_title(self.verdict.metric.name)
        if not (ship := shipping.ship):
            faults = ["fails a gate"] * bool(shipping.failed) + ["seems to have seen the actuals"] * bool(
                shipping.leaked
            )
            if len(self.settings.models) == 1:
                return f"Ship nothing: {self.best} {' and '.join(faults)}, with {self._value_and_interval(self.value)}."
            faults += [f"has no {title}"] * bool(self.verdict.unranked)
            best = f"{self.best} has the {_EXTREMES[metric.best]} {title} ({self._with_unit(self.value)})"
            return f"Ship nothing: every model {listing(faults, last='or')}, though {best}."
        is_kept = ship.model.baseline is None and len(self.settings.models) > 1
        opening = f"{'Keep' if is_kept else 'Ship'} {ship.model.name}"
        if not shipping.rivals:
            alone = "is the only model left, with" if len(self.settings.models) > 1 else "has"
            return f"{opening}: it {alone} {self._value_and_interval(ship.value)}."
        if metric.badness(shipping.rivals[0].value) >= metric.badness(ship.value) or ship.model.name == self.best:
            among = "" if ship.model.name == self.best else " of the models left"
            reason = f"it has the {_EXTREMES[metric.best]} {title}{among} ({self._with_unit(ship.value)})"
        elif is_kept:
            reason = f"no other model is clearly better than its {title} of {self._with_unit(ship.value)}"
        else:
            reason = f"it has {title} {self._with_unit(ship.value)}"
        return f"{opening}: {reason}{self._against(shipping.rivals)}."

    def ruled_out(self) -> str | None:
        shipping, several = self.verdict.shipping, len(self.settings.models) > 1
        clauses = []
        if shipping.judged and (several or shipping.ship):
            only = "only " if len(shipping.judged) < len(self.settings.models) else ""
            if 0 < len(shipping.failed) < len(shipping.judged):
                outcome = f"and {_names(shipping.failed)} failed"
            else:
                outcome = f"which {'failed' if shipping.failed else 'passed'}"
            clauses.append(f"The gates judged {only}{_names(shipping.judged)}, {outcome}")
        if shipping.leaked and several:
            clauses.append(
                f"{_names(shipping.leaked)} seem{'s' * (len(shipping.leaked) == 1)} to have seen the actuals"
            )
        return f"{'; '.join(clauses)}." if clauses else None

    def other_leaders(self) -> str | None:
        if not (leaders := self.verdict.other_leaders):
            return None
        by_claim: dict[tuple[bool, str], list[str | None]] = {}
        for leader in sorted(leaders, key=lambda leader: not leader.clearly):
            by_claim.setdefault((leader.clearly, leader.model), []).append(leader.level)
        claims = [
            f"{model} is clearly better {_places(levels)}"
            if clearly
            else f"{model} is ahead {_places(levels)}, though not clearly"
            for (clearly, model), levels in list(by_claim.items())[:_MOST_NAMED]
        ]
        who = "winner" if any(leader.clearly for leader in leaders) else "leader"
        own = f"{self.best} leads {_places([self.verdict.level])}"
        return f"The {who} depends on the level: {own}, but {'; '.join(claims)}."

    def suspects(self) -> str | None:
        if not (found := self.verdict.suspects):
            return None
        title = metric_title(found.metric.name)
        subject = f"{count(found.rows, 'suspect row')} {'moves' if found.rows == 1 else 'move'}"
        value, without = (metric_value(value, found.metric.unit) for value in (found.value, found.value_without))
        effect = f"from {without} to {value}" if math.isfinite(found.value_without) else f"to {value}"
        return f"{subject} the {title} of {found.model.name} {effect}, so check the largest errors."

    def unranked(self) -> str | None:
        reasons = self.verdict.unranked
        return f"Not ranked: {listing(reasons)} ({next(iter(reasons.values()))})." if reasons else None

    def constant(self) -> str | None:
        if not (constant := self.verdict.constant):
            return None
        what = "the same quantiles" if constant.per_level else amount(constant.prediction, self.settings.config.unit, 4)
        always = f"always predicting {what}, chosen in hindsight"
        ship, badness = self.verdict.shipping.ship, self.verdict.metric.badness
        if self.verdict.beats_constant:
            if not ship or badness(ship.value) < badness(constant.value):
                return None
            figures = f"({self._shown(constant.value)} against {self._shown(ship.value)})"
            return f"{ship.model.name} is no better than a constant: {always}, does at least as well {figures}."
        figures, several = (
            f"({self._shown(constant.value)} against {self._shown(self.value)})",
            len(self.settings.models) > 1,
        )
        if constant.beaten:
            who = "No model is" if several else f"{self.best} is not"
            return f"{who} clearly better than a constant: {always}, does nearly as well {figures}."
        if abs(constant.value - self.value) <= SAME_VALUE * abs(self.value):
            return f"{self.best} is no better than a constant: {always}, does as well {figures}."
        does = "costs less than" if self.verdict.metric.name == "cost" else "does better than"
        whom = "any of them" if several else "it"
        return f"{self.best} is no better than a constant: {always}, {does} {whom} {figures}."

    def band(self) -> str | None:
        if not (band := self.verdict.missed_band):
            return None
        return (
            f"The {band.nominal * 100:g}% band of {band.model.name} is too {'narrow' if band.too_narrow else 'wide'}: "
            f"it covers {percent(band.coverage)} of the actuals."
        )

    def other_picks(self) -> str | None:
        picks = [
            f"{metric_title(metric.name)} picks {listing(models, 3, last='or')}"
            + (f" (it favours being {aim(metric.rewarded_level)})" if metric.rewards else "")
            for metric, models in self.verdict.other_picks.items()
        ]
        return f"The metrics disagree: {listing(picks)}." if picks else None

    def other_aims(self) -> str | None:
        aims = [
            f"{listing(models, 3)} {'aims' if len(models) == 1 else 'aim'} to be {aim(level)}"
            for level, models in self.verdict.other_aims.items()
        ]
        metric = self.verdict.metric
        title = "The cost" if metric.name == "cost" else metric_heading(metric.name)
        favoured = f"{title} favours predictions that are {aim(metric.rewarded_level)}"
        return f"{favoured}, but {', and '.join(aims)}." if aims else None

    def offset(self) -> str | None:
        if not (advice := self.verdict.offset):
            return None
        found, other = advice.cheapest, advice.of_best
        size = amount(abs(found.offset), self.settings.config.unit)
        change = f"adding {size} to" if found.offset > 0 else f"taking {size} off"
        rows = "" if found.measured_on == ALL_ROWS_MEASURED else f" on {found.measured_on} that it was not fitted on"
        caveat = ", though it fails a gate as it is" * any(
            model.name == found.model for model in self.verdict.shipping.failed
        )
        cheapest = (
            f", against {number(other.cost_after)} for the model that is cheapest today with its own offset"
            if other
            else ""
        )
        return (
            f"An offset would help: {change} {found.model} cuts its mean cost from {number(found.cost_before)} to "
            f"{number(found.cost_after)}{rows}{cheapest}{caveat}."
        )

    def recalibration(self) -> str | None:
        """An offset is the simplest recalibration, and where one is advised that says enough."""
        if not (found := self.verdict.recalibration) or (
            self.verdict.offset and self.verdict.offset.cheapest.model == found.model
        ):
            return None
        parts, loss = found.parts, self.settings.loss
        before, after, constant = (
            metric_value(value, loss.unit) for value in (parts.score, parts.recalibrated, parts.uncertainty)
        )
        cut = f"cut its {metric_title(loss.name)} from {before} to {after}"
        if found.overtakes:
            better = f"{found.model} orders the rows better than {found.overtakes}, but is miscalibrated"
            return f"{better}: recalibrating it would {cut}, and put it ahead."
        if parts.discrimination <= parts.by_chance:
            only = f"Recalibrating {found.model} would {cut}, but a constant has {constant}"
            return f"{only}, so a better model is needed."
        return f"{found.model} is miscalibrated: recalibrating it would {cut}."

    def scenarios(self) -> str | None:
        scenarios, config = self.verdict.scenarios, self.settings.config
        if not (config.cost and len(scenarios) > 1):
            return None
        if not (changed := [cheapest for cheapest in scenarios if cheapest.changed]):
            return f"{scenarios[0].model} is the cheapest in every scenario."
        changes = config.cost.model_dump(mode="json")["scenarios"]
        cases = [
            f"{found.model} if {listing(cost_terms(changes[found.scenario], config.unit))}"
            for found in changed[:_MOST_SCENARIOS]
        ]
        others = len(changed) - len(cases)
        more = f". It also changes in {count(others, 'more scenario')}" if others else ""
        return f"Other costs change the cheapest model, to {', and to '.join(cases)}{more}."

    def _against(self, rivals: Sequence[Rival]) -> str:
        """How the model to ship stands against the others, to follow on from a clause about it."""
        groups: dict[str, list[Rival]] = {}
        for rival in sorted(rivals, key=lambda rival: rival.standing is not Standing.WORSE):
            groups.setdefault(_clause(rival, self.settings), []).append(rival)
        clauses = []
        for clause, group in groups.items():
            with_values = len(rivals) <= _MOST_NAMED and group[0].standing is not Standing.IDENTICAL
            named = (rival.model.name + (f" ({self._shown(rival.value)})" if with_values else "") for rival in group)
            clauses.append(clause.format(listing(named, _MOST_NAMED), "is" if len(group) == 1 else "are"))
        return "".join(f"; {clause}" for clause in clauses)

    def _value_and_interval(self, value: float) -> str:
        ends = " to ".join(map(self._shown, self.verdict.interval or ()))
        interval = f" ({self.settings.level * 100:g}% interval {ends})" if ends else ""
        return f"{metric_title(self.verdict.metric.name)} {self._with_unit(value)}{interval}"

    def _shown(self, value: float) -> str:
        return metric_value(value, self.verdict.metric.unit)

    def _with_unit(self, value: float) -> str:
        config, metric = self.settings.config, self.verdict.metric
        each = " per sum" if self.verdict.level else " per row"
        per_row = each if metric.name == "cost" and not config.columns.weight else ""
        return metric_value(value, metric.unit, config.unit) + per_row + _at(self.verdict.level)


def _at(level: str | None) -> str:
    return f" at the level {level}" if level else ""


def _places(levels: Sequence[str | None]) -> str:
    named = [level for level in levels if level]
    at_levels = f"at the level{'s' * (len(named) > 1)} {listing(named, _MOST_NAMED)}"
    return " and ".join(["on the rows"] * (None in levels) + [at_levels] * bool(named))


def _clause(rival: Rival, settings: ResolvedSettings) -> str:
    """With places for the names of all such rivals, and for their verb."""
    each = "sum" if settings.config.decide_at else "row"
    match rival.standing:
        case Standing.WORSE if rival.by_loss:
            loss, own = (_escaped(metric_title(metric.name)) for metric in (settings.loss, settings.deciding))
            return "{} {} worse, and clearly so by " + f"{loss}, since no test of {own} itself is possible"
        case Standing.UNTESTED if (rival.untested_because or "").endswith("no variance"):
            return "{} {} tied with it throughout"
        case Standing.WORSE:
            return "{} {} clearly worse" if rival.untested_because is None else "{} {} worse on every " + each
        case Standing.BETTER:
            return "{} {} better, but not clearly better than the baseline"
        case Standing.IDENTICAL:
            return "{} {} identical to it"
        case Standing.UNTESTED:
            why = (rival.untested_because or "").rpartition(NO_INTERVAL)[2]
            return "no test against {} is possible (" + _escaped(why) + ")"
    return "{} cannot be separated from it"


def _escaped(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


def _names(models: Sequence[Model]) -> str:
    return listing((model.name for model in models), _MOST_NAMED)
