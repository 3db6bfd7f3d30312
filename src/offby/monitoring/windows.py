"""Which periods are the reference, and which are recent."""

from collections.abc import Sequence
from dataclasses import dataclass

from offby import periods
from offby.config.settings import Reference
from offby.errors import ConfigError
from offby.monitoring.ledger import Ledger, Period
from offby.monitoring.outcomes import outcome_shares, provisional
from offby.stats.drift import FEWEST_REFERENCE_PERIODS
from offby.words import count

_DEFAULT_REFERENCE = 28  # periods
_TOO_EMPTY = 0.5  # of the usual outcome rate: the first outcomes to arrive are seldom typical
_LONGEST_PERIOD = 31 * 86_400  # seconds


@dataclass(frozen=True)
class Windows:
    reference: Sequence[Period]
    recent: Sequence[Period]
    waiting: str | None = None  # why nothing can be compared yet

    @property
    def periods(self) -> list[Period]:
        return [*self.reference, *self.recent]


def windows_of(ledger: Ledger, chosen: Reference | None, until: float, recent: int) -> Windows:
    """With up to so many `recent` periods, of those that start by `until`."""
    if chosen and chosen.start and chosen.to:
        reference = _between(ledger, chosen.start, chosen.to)
        wanted, has = (
            FEWEST_REFERENCE_PERIODS,
            f"{count(len(reference), ledger.by)} of the {FEWEST_REFERENCE_PERIODS} it needs",
        )
    else:
        wanted = chosen.first if chosen and chosen.first else _DEFAULT_REFERENCE
        reference = ledger.first(wanted)
        has = f"{len(reference):,} of its {count(wanted, ledger.by)}"
    if len(reference) < wanted:
        return Windows(reference, [], f"the reference is not long enough yet: it has {has}")
    later = ledger.last(recent, ledger.start_of(reference[-1]), until)
    known = [*reference, *later]
    is_filling = (provisional(known) & (outcome_shares(known) < _TOO_EMPTY))[len(reference) :]
    later = [period for period, filling in zip(later, is_filling, strict=True) if period.scored and not filling]
    return Windows(reference, later, None if later else f"no {ledger.by} after the reference has its outcomes yet")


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
