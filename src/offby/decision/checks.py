"""What a gate found for one model in one slice."""

import math
from dataclasses import dataclass
from enum import Enum, auto

from offby.evaluation.settings import ResolvedGate
from offby.metrics.rows import Model
from offby.tables import Row


class Outcome(Enum):
    WITHIN = auto()
    BEYOND = auto()
    NOT_SURE = auto()  # within the limit, but `sure` asks for the whole interval to be
    NOT_CLEARLY = auto()  # beyond the limit, but `clearly` asks for more than chance could give
    UNTESTABLE = auto()  # the same in a slice without an interval
    UNDEFINED = auto()
    BASELINE_UNDEFINED = auto()
    NOTHING_EARLIER = auto()  # no earlier run has passed, or it lacks this value
    OUTCOMES_MISSING = auto()  # the slice has predictions enough, but their outcomes do not arrive
    GOT_WORSE = auto()  # than the reference
    NO_WORSE = auto()
    NO_REFERENCE = auto()  # as yet, or for this slice
    NOT_IN_HISTORY = auto()  # the slicing is beyond the history's budget, or most rows have no time
    TOO_SMALL = auto()  # one slice of many
    TOO_FEW_ROWS = auto()  # the only one
    NO_SUCH_SLICE = auto()
    NO_SLICE_LARGE_ENOUGH = auto()

    @property
    def passed(self) -> bool | None:
        """None for a slice that is skipped."""
        if self in (Outcome.TOO_SMALL, Outcome.UNTESTABLE):
            return None
        return self in (
            Outcome.WITHIN,
            Outcome.NOT_CLEARLY,
            Outcome.NOTHING_EARLIER,
            Outcome.NO_WORSE,
            Outcome.NO_REFERENCE,
        )


@dataclass(frozen=True)
class OtherSlice:
    """One that is not among the shown slices: a level's, or one that only the history has."""

    names: Row
    in_words: str


@dataclass(frozen=True)
class GateCheck:
    """One gate's judgement of one model in one slice."""

    gate: ResolvedGate
    model: Model
    outcome: Outcome
    position: int | None = None  # among the shown slices; None where there is none to judge
    other_slice: OtherSlice | None = None
    rows: int = 0
    value: float = math.nan
    note: str | None = None  # why the value is undefined, or cannot be compared
    limit: float = math.nan
    either_way: bool = False  # whether the limit is a distance from the metric's nominal value
    reference: float = math.nan  # the baseline's or the earlier run's value
    earlier_run: str | None = None
    since: str | None = None  # the period in which a change began, or outcomes stopped
    without_outcome: int = 0  # rows
    reference_periods: tuple[str, ...] = ()  # the first and the last
    judged_until: str | None = None  # the last period
    is_waiting: bool = False  # for the reference to be long enough
    has_interval: bool = False
    within_noise: bool = False  # whether the margin's interval holds zero
