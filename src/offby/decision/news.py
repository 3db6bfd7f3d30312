"""What has happened over time, in plain words. Nothing is decided here."""

from collections.abc import Sequence
from dataclasses import dataclass

from offby import periods
from offby.decision.story import MixCause, SliceCause, Story
from offby.evaluation.settings import ResolvedSettings
from offby.evaluation.slices import SliceNames
from offby.metrics.definition import Best
from offby.monitoring.outcomes import Stopped
from offby.words import count, listing, metric_title, metric_value, percent, sentence

_MOSTLY, _NEARLY_ALL = 0.5, 0.8  # of a change
_MOST_NAMED = 3


@dataclass(frozen=True)
class News:
    stopped: Sequence[Stopped]
    names: SliceNames
    story: Story | None = None
    waiting: str | None = None
    late_since: str | None = None  # the period from which on most outcomes are missing
    by: str = ""  # the kind of period
    today: str = ""  # the run's last period

    def period(self, label: str) -> str:
        return periods.in_words(self.by, label, self.today)

    def story_sentence(self, settings: ResolvedSettings) -> str | None:
        if not (story := self.story):
            return None
        metric, before, after = story.metric, story.reference_value, story.recent_value
        subject = metric_title(metric.name) + (f" of {story.model.name}" if len(settings.models) > 1 else "")
        subject += " on the rows" * bool(settings.config.decide_at)
        subject = f"Where {story.where}, {subject}" if story.where else sentence(subject)
        if metric.best is Best.LOWEST and before > 0 and after >= 0:
            moved = f"is {'up' if after > before else 'down'} {percent(abs(after / before - 1), 0)}"
        else:
            values = (metric_value(value, metric.unit, settings.config.unit, 3) for value in (before, after))
            moved = f"has {'worsened' if story.is_worse else 'improved'} from {' to '.join(values)}"
        return f"{subject} {moved} since {self.period(story.since)}{_cause(story, settings)}."

    def stopped_sentence(self) -> str | None:
        if not self.stopped:
            return self.late_since and f"Most predictions since {self.period(self.late_since)} have no outcome yet."
        first = self.stopped[0]
        since = f" since {self.period(first.since)}" if first.since else ""
        how_many = f"{first.without_outcome:,} of {count(first.predictions, 'prediction')}{since} have none"
        others = listing((self.names.describe(found.position) for found in self.stopped[1:]), _MOST_NAMED - 1)
        also = f", and likewise where {others}" if others else ""
        where = self.names.describe(first.position)
        return f"Outcomes are missing where {where} ({how_many}){also}, so the figures leave those rows out."

    def waiting_sentence(self) -> str | None:
        return f"Changes cannot be judged: {self.waiting}." if self.waiting else None


def _cause(story: Story, settings: ResolvedSettings) -> str:
    cause = story.cause
    if cause is None:
        return ", and not because of the mix of slices" if story.slicings_checked else ""
    how_much = "nearly all" if cause.part > _NEARLY_ALL else "mostly" if cause.part > _MOSTLY else "partly"
    if isinstance(cause, SliceCause):
        return f", {how_much} because it got {'worse' if story.is_worse else 'better'} where {cause.where}"
    assert isinstance(cause, MixCause)
    whole = "the weight" if settings.config.columns.weight else "rows"
    shares = f"from {percent(cause.share_before, 0)} to {percent(cause.share_after, 0)}"
    verb = "grew" if cause.share_after > cause.share_before else "shrank"
    return f", {how_much} because the mix changed: the share of {whole} where {cause.where} {verb} {shares}"
