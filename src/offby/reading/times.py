"""Dates and times as people spell them."""

import re
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from offby.metrics.expression import Truths
from offby.reading.values import NO_NUMBER, decoded, encode, is_text, to_text, truths

_PARTS = (
    r"(?i)^(?P<date>.*?)(?:[T ,]+(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:\.\d+)?))?"
    r" ?(?P<half>[ap]m)? ?(?:Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)?)?$"
)
_UNAMBIGUOUS = ["%Y %m %d", "%Y%m%d", "%Y %m"] + [
    form.replace("%b", month) + year
    for form in ("%d %b ", "%b %d ", "%a %d %b ", "%a %b %d ", "%A %d %b ", "%A %b %d ")
    for month in ("%b", "%B")
    for year in ("%Y", "%y")
]


@dataclass(frozen=True)
class TimeFormat:
    """How a text column spells times. Without a `format`, any common spelling is read."""

    day_first: bool = False
    format: str | None = None


def to_times(array: pa.Array, spelling: TimeFormat) -> tuple[pa.Array, Truths | None]:
    """The values as microsecond timestamps, and the rows, if any, that hold something else.

    Text keeps its wall-clock time and loses its offset, so that its days are cut in its own zone.
    """
    if not is_text(array.type):
        array = decoded(array)
        if getattr(array.type, "unit", None) == "ns":
            array = pc.floor_temporal(array.cast(pa.timestamp("ns")), unit="microsecond").cast(array.type)
        return array.cast(pa.timestamp("us", getattr(array.type, "tz", None))), None
    codes, values = encode(array)
    text = pc.utf8_trim_whitespace(to_text(values).fill_null(""))
    times = _parsed(text, spelling)
    blank = pc.or_(pc.is_in(pc.utf8_lower(text), NO_NUMBER), pc.equal(text, "NaT"))
    wrong = (truths(times.is_null()) & ~truths(blank))[codes]
    return times.take(codes), wrong if wrong.any() else None


def _parsed(text: pa.Array, spelling: TimeFormat) -> pa.Array:
    if spelling.format:
        zoned = re.search("%[zZ]", spelling.format) is not None
        parsed = pd.to_datetime(text.to_pandas(), format=spelling.format, errors="coerce", utc=zoned)
        return pa.array(parsed).cast(pa.timestamp("us"), safe=False)
    try:
        return text.cast(pa.timestamp("us"))
    except pa.ArrowInvalid:
        parts = pc.extract_regex(pc.replace_substring_regex(text, r"[\s\x{a0}\x{202f}]+", " "), _PARTS)
    codes, dates = encode(parts.field("date"))
    days = np.array([_day(date or "", spelling.day_first) for date in dates.to_pylist()], "datetime64[us]")
    hour, minute, second = (
        pc.utf8_lpad(parts.field(name), 1, "0").cast(pa.float64()).to_numpy() for name in ("hour", "minute", "second")
    )
    half = pc.utf8_lower(parts.field("half"))
    hour = np.where(truths(pc.equal(half, "")), hour, hour % 12 + 12 * truths(pc.equal(half, "pm")))
    clock = np.round((hour * 3600 + minute * 60 + second) * 1e6).astype("timedelta64[us]")
    return pa.array(days[codes] + clock, from_pandas=True)


@lru_cache(maxsize=65536)
def _day(text: str, day_first: bool) -> datetime | None:
    dotted = re.fullmatch(r"\d+\. ?\d+\. ?\d+", text)  # those who write dots put the day first
    order = "%d %m" if day_first or dotted else "%m %d"
    words = re.sub(r"[-/., ]+", " ", re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", text)).strip()
    for form in [*_UNAMBIGUOUS, f"{order} %Y", f"{order} %y"]:
        if form != "%Y%m%d" or len(words) == 8:
            try:
                return datetime.strptime(words, form)
            except ValueError:
                continue
    return None
