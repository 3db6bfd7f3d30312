"""Which periods are the reference, and which are recent."""

from collections.abc import Sequence
from dataclasses import dataclass

from offby import periods
from offby.config.settings import Reference
from offby.errors import ConfigError
from offby.monitoring.filling import MOST_FILLING, late_periods
from offby.monitoring.ledger import Ledger, Period
from offby.stats.drift import FEWEST_REFERENCE_PERIODS
from offby.words import count

DEFAULT_REFERENCE = 28  # periods
_LONGEST_PERIOD = 31 * 86_400  # seconds


@dataclass(frozen=True)
class Windows:
    reference: Sequence[Period]
    recent: Sequence[Period]
    waiting: str | None = None  # why nothing can be compared yet
    has_reference: bool = True  # one that is long enough

    @property
    def periods(self) -> list[Period]:
        return [*self.reference, *self.recent]


def windows_of(ledger: Ledger, chosen: Reference | None, until: float, recent: int, with_empty: bool) -> Windows:
    """With about so many `recent` periods, of those that start by `until`. Empty ones have no outcome at all."""
    if chosen and chosen.start and chosen.to:
        reference = _between(ledger, chosen.start, chosen.to)
        wanted = FEWEST_REFERENCE_PERIODS
        has = f"{count(len(reference), ledger.by)} of the {wanted} it needs"
    else:
        wanted = chosen.first if chosen and chosen.first else DEFAULT_REFERENCE
        reference = ledger.first(wanted)
        has = f"{len(reference):,} of its {count(wanted, ledger.by)}"
    if len(reference) < wanted:
        return Windows(reference, [], f"the reference is not long enough yet: it has {has}", has_reference=False)
    later = ledger.last(recent, ledger.start_of(reference[-1]), until)
    late = min(late_periods([*reference, *later]), len(later))
    judged = later[: len(later) - min(late, MOST_FILLING)]
    judged = [period for period in judged if period.scored or with_empty]
    return Windows(reference, judged, None if judged else f"no {ledger.by} after the reference has its outcomes yet")


def _between(ledger: Ledger, start: str, to: str) -> list[Period]:
    in_steps = ledger.by == periods.STEP
    try:
        first, last = (periods.bounds(periods.STEP if in_steps else "day", end) for end in (start, to))
    except ValueError:
        kind = "step numbers" if in_steps else "dates"
        raise ConfigError(
            f"The time column holds {kind}, so `from` and `to` of `reference` must be {kind} too."
        ) from None
    if in_steps:
        return [period for period in ledger.between(first.start, last.start) if period.scored]
    near = ledger.between(first.start - _LONGEST_PERIOD, last.stop - 1)
    return [period for period in near if period.scored and periods.bounds(ledger.by, period.label).stop > first.start]
