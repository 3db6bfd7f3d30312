"""How far a stored run's data reaches, which says whether it comes before another."""

import math
from typing import Any

from offby import periods

Record = dict[str, Any]

_DAY_SECONDS = 86_400


def last_period(record: Record) -> tuple[str, str] | None:
    """The unit and the label of the last one with predictions or, in a run without sums, with outcomes."""
    if outline := record.get("history"):
        return outline["period"], outline["to"]
    window = record["intervals"]["window"]
    return (window["by"], window["to"]) if window else None


def data_end(record: Record) -> float:
    """On the wall clock, to the day at the finest, since runs of one day may tell their windows in hours or not."""
    if not (last := last_period(record)):
        return -math.inf
    stop = periods.bounds(*last).stop
    return stop if last[0] == periods.STEP else math.ceil(stop / _DAY_SECONDS) * _DAY_SECONDS


def has_later_data(earlier: Record, record: Record) -> bool:
    theirs, ours = last_period(earlier), last_period(record)
    if not (theirs and ours) or (theirs[0] == periods.STEP) != (ours[0] == periods.STEP):
        return False
    if earlier.get("history") and record.get("history"):
        extents = earlier["history"]["extent"], record["history"]["extent"]
        return data_end(earlier) > data_end(record) or extents[0]["first"] > extents[1]["last"]
    return periods.bounds(*theirs).start > data_end(record) - (ours[0] != periods.STEP)
