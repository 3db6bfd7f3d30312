"""Where the period with a given label begins and ends."""

import calendar
from datetime import UTC, date, datetime
from functools import lru_cache
from typing import NamedTuple

STEP = "step"
_LENGTHS = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400, "week": 7 * 86_400}  # in seconds


class Bounds(NamedTuple):
    """In seconds on the wall clock, or in steps."""

    start: float
    stop: float


@lru_cache(maxsize=65536)
def bounds(by: str, label: str) -> Bounds:
    if by == STEP:
        return Bounds(float(label), float(label))
    start = _start(by, label)
    if by in _LENGTHS:
        return Bounds(start.timestamp(), start.timestamp() + _LENGTHS[by])
    months = range(start.month, start.month + {"year": 12, "quarter": 3}.get(by, 1))
    days = sum(calendar.monthrange(start.year, month)[1] for month in months)
    return Bounds(start.timestamp(), start.timestamp() + days * _LENGTHS["day"])


def season(by: str, label: str) -> int:
    """A day's weekday, and an hour's place in its day. Other periods have one season."""
    return _start(by, label).weekday() if by == "day" else _start(by, label).hour if by == "hour" else 0


def in_words(by: str, label: str, today: str) -> str:
    """Such as `10 February`, with the year if it is not that of `today`."""
    if by != "day":
        return f"step {label}" if by == STEP else label
    day = date.fromisoformat(label)
    return f"{day.day} {day:%B}" + ("" if today.startswith(f"{day.year}-") else f" {day.year}")


def _start(by: str, label: str) -> datetime:
    if by == "quarter":
        return _start("month", f"{label[:-3]}-{3 * int(label[-1]) - 2:02d}")
    ending = {"week": "-1", "month": "-01", "year": "-01-01"}.get(by, "")
    return datetime.fromisoformat(label + ending).replace(tzinfo=UTC)
