"""Each gate check in plain words. Nothing is decided here."""

from collections.abc import Collection
from functools import partial

from offby.decision.checks import GateCheck, Outcome
from offby.decision.news import News
from offby.evaluation.settings import ResolvedSettings
from offby.words import count, listing, metric_heading, metric_value

_NOT_PREVIOUS = "one with later data or another meaning does not count"
_LARGE_MARGIN = 0.5  # of the larger of value and limit


def gate_message(check: GateCheck, settings: ResolvedSettings, news: News, skipped: Collection[str]) -> str:
    """`skipped` are the earlier runs that could not be read."""
    subject = f"{metric_heading(check.gate.metric.name)} of {check.model.name}"
    where = f" where {news.names.describe(check.position)}" if check.position else ""
    where = f" where {check.other_slice.in_words}" if check.other_slice else where
    where += f" at the level {check.gate.settings.level}" if check.gate.settings.level else ""
    message = f"{subject}{where} {_judgement(check, settings, news)}."
    if skipped and check.gate.settings.against in ("previous", "reference"):
        runs = f"{'Run' if len(skipped) == 1 else 'Runs'} {listing(sorted(skipped, reverse=True), 2)}"
        message += f" {runs} could not be used and {'was' if len(skipped) == 1 else 'were'} skipped."
    return message


def _judgement(check: GateCheck, settings: ResolvedSettings, news: News) -> str:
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
        case Outcome.TOO_FEW_ROWS:
            return f"cannot be judged: {count(check.rows, 'row')}, fewer than {gate.min_rows}"
        case Outcome.OUTCOMES_MISSING:
            since = f" since {news.period(check.since)}" if check.since else ""
            return f"cannot be judged: {count(check.without_outcome, 'prediction')}{since} without an outcome"
        case Outcome.NO_REFERENCE:
            return f"is not judged: {check.note}"
        case Outcome.NOT_IN_HISTORY:
            return "cannot be judged: most rows have no time, or its slices and periods are more than the history keeps"
        case Outcome.GOT_WORSE | Outcome.NO_WORSE:
            dates = " to ".join(map(news.period, check.reference_periods))
            against = f"the reference's {shown(check.reference)} ({dates}){_allowance(gate.settings.max_worse)}"
            remark = f" ({check.note})" if check.note else ""
            if check.since:
                since = news.period(check.since)
                return f"has been {shown(check.value)} since {since}, clearly worse than {against}{remark}"
            lately = "lately" if check.judged_until == news.today else f"up to {news.period(check.judged_until or '')}"
            return f"{value} {lately}, not clearly worse than {against}{remark}"
        case Outcome.UNDEFINED:
            return f"is undefined: {check.note}"
        case Outcome.BASELINE_UNDEFINED:
            return f"{value}, and that of {settings.baseline.name} is undefined"
        case Outcome.NOTHING_EARLIER if check.earlier_run:
            return f"{value}, and run {check.earlier_run} has no such value to compare with"
        case Outcome.NOTHING_EARLIER:
            return f"{value}, and no earlier run has passed to compare with ({_NOT_PREVIOUS})"
    side = "within" if check.outcome in (Outcome.WITHIN, Outcome.NOT_SURE) else "beyond"
    words = f"{value}, {side} the limit of {shown(check.limit)}{' either way' if check.either_way else ''}"
    if gate.settings.against:
        words += f" from {shown(gate.metric.nominal)}" if gate.metric.nominal else ""
        whose = f"run {check.earlier_run}" if check.earlier_run else settings.baseline.name
        words += f" ({whose} has {shown(check.reference)}{_allowance(gate.settings.max_worse)})"
    if check.outcome is Outcome.NOT_SURE:
        return f"{words}, but {'its interval is not' if check.has_interval else 'there is no interval'}"
    if check.outcome is Outcome.NOT_CLEARLY:
        return f"{words}, but not clearly{' for one of many slices' if gate.settings.per else ''}"
    if check.outcome is Outcome.UNTESTABLE:
        return f"{words}, but is skipped: there is no interval to say whether clearly"
    if not check.within_noise or gate.settings.clearly:
        return words
    is_large = abs(abs(check.value) - abs(check.limit)) > _LARGE_MARGIN * max(abs(check.value), abs(check.limit))
    return f"{words}; {'the interval is too wide to be sure' if is_large else 'the margin is within noise'}"


def _allowance(max_worse: float | None) -> str:
    if not max_worse:
        return ""
    return f", and {abs(max_worse) * 100:g}% {'worse is allowed' if max_worse > 0 else 'better is needed'}"
