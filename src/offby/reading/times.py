"""Dates and times as people spell them, read as what a clock on the wall showed and as instants."""

import re
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from offby.errors import ConfigError
from offby.metrics.expression import Truths
from offby.reading.values import (
    OFFSET_TIME,
    decoded,
    encode,
    is_missing_marker,
    is_time,
    to_text,
    truths,
    try_cast,
)

WALL_CLOCK, INSTANT = pa.timestamp("us"), pa.timestamp("us", "UTC")

_FIRST_DAY, _LAST_DAY = -719_162, 2_932_896  # from 1970
# Nanoseconds reach only from 1677 to 2262.
_TICKS_PER_DAY = {"date32[day]": 1, "s": 86_400, "date64[ms]": 86_400_000, "ms": 86_400_000, "us": 86_400_000_000}
_OFFSET = r"(?:Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)"
_PARTS = (
    r"(?i)^(?P<date>.*?)(?:[T ,]+(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:\.\d+)?))?"
    rf" ?(?P<half>[ap]m)? ?(?:(?:UTC|GMT)?(?P<offset>{_OFFSET}))?)?$"
)
_UNAMBIGUOUS = ["%Y %m %d", "%Y%m%d", "%Y %m"] + [
    form.replace("%b", month) + year
    for form in ("%d %b ", "%b %d ", "%a %d %b ", "%a %b %d ", "%A %d %b ", "%A %b %d ")
    for month in ("%b", "%B")
    for year in ("%Y", "%y")
]


@dataclass(frozen=True)
class TimeFormat:
    """How a column spells times. Without a `pattern` for strptime, any common spelling is read."""

    day_first: bool = False
    pattern: str | None = None


@dataclass(frozen=True)
class Times:
    """A column of times, to the microsecond."""

    local: pa.Array  # in the column's own zone or, where each row has its own offset, on that row's clock
    offsets: pa.Array | None = None  # ahead of UTC; null in a row that states none
    unreadable: Truths | None = None

    @property
    def wall_clock(self) -> pa.Array:
        return pc.local_timestamp(self.local) if self.local.type.tz else self.local

    @property
    def instants(self) -> pa.Array:
        """A time without a zone is taken as UTC."""
        if self.offsets is None:
            return self.local.cast(INSTANT)
        return pc.subtract(self.local, self.offsets.fill_null(0)).cast(INSTANT)

    @property
    def has_time_of_day(self) -> Truths:
        clock = self.wall_clock
        return truths(pc.not_equal(clock, pc.floor_temporal(clock, unit="day")))

    @property
    def lacks_zone(self) -> Truths:
        if self.offsets is None:
            return np.full(len(self.local), self.local.type.tz is None)
        return truths(self.offsets.is_null())

    @property
    def is_off_utc(self) -> bool:
        """Whether some row's wall clock is known to differ from UTC."""
        if self.offsets is None and not self.local.type.tz:
            return False
        return bool(pc.not_equal(self.wall_clock, self.instants.cast(WALL_CLOCK)).true_count)

    def as_type(self, kind: pa.DataType) -> pa.Array:
        """Instants for a type that has a zone or offsets, else the wall clock."""
        if kind == OFFSET_TIME:
            instants = self.instants
            offsets = pc.subtract(self.wall_clock, instants.cast(WALL_CLOCK))
            offsets = pc.if_else(self.lacks_zone, None, offsets)
            return pa.StructArray.from_arrays([instants, offsets], fields=list(kind), mask=instants.is_null())
        return (self.instants if getattr(kind, "tz", None) else self.wall_clock).cast(kind, safe=False)


def to_times(array: pa.Array, time_format: TimeFormat) -> Times:
    if array.type == OFFSET_TIME:
        instants, offsets = array.flatten()
        return Times(pc.add(instants.cast(WALL_CLOCK), offsets.fill_null(0)), offsets)
    if is_time(array.type) or array.type == pa.null():
        array = decoded(array)
        if (beyond := _beyond_the_calendar(array)) is not None:
            return Times(to_times(pc.if_else(beyond, None, array), time_format).local, unreadable=beyond)
        if getattr(array.type, "unit", None) == "ns":
            array = pc.floor_temporal(array.cast(pa.timestamp("ns")), unit="microsecond").cast(array.type)
        return Times(array.cast(pa.timestamp("us", getattr(array.type, "tz", None))))
    if not time_format.pattern and array.type == pa.string() and (times := iso_times(array)):
        return times
    codes, values = encode(array)
    text = pc.utf8_trim_whitespace(to_text(values))
    text = pc.if_else(pc.or_(is_missing_marker(text), pc.equal(text, "NaT")), None, text)
    if time_format.pattern:
        times = _by_pattern(text, time_format.pattern, is_number=values.type != pa.string())
    else:
        times = iso_times(text) or _by_parts(text, time_format.day_first)
    wrong = truths(pc.and_(times.local.is_null(), text.is_valid()))[codes]
    offsets = None if times.offsets is None else times.offsets.take(codes)
    return Times(times.local.take(codes), offsets, wrong if wrong.any() else None)


def _beyond_the_calendar(times: pa.Array) -> Truths | None:
    """The rows outside the years 1 to 9999, on any clock that their zone may show."""
    per_day = _TICKS_PER_DAY.get(getattr(times.type, "unit", None) or str(times.type))
    if not per_day or times.null_count == len(times):
        return None
    ticks, margin = (
        times.view(pa.int32() if times.type == pa.date32() else pa.int64()),
        bool(getattr(times.type, "tz", None)),
    )
    start, stop = (_FIRST_DAY + margin) * per_day, (_LAST_DAY + 1 - margin) * per_day
    known = ticks.drop_null().to_numpy()
    if start <= int(known.min()) and int(known.max()) < stop:
        return None
    return truths(pc.or_(pc.less(ticks, start), pc.greater_equal(ticks, stop)))


def iso_times(text: pa.Array) -> Times | None:
    """The quick way, if every value is ISO 8601, and either all have an offset or none has."""
    if (local := try_cast(text, WALL_CLOCK)) is not None:
        return Times(local)
    instants = try_cast(text, INSTANT)
    return None if instants is None else _with_offsets_of(text, instants.cast(WALL_CLOCK))


def _with_offsets_of(text: pa.Array, utc: pa.Array) -> Times:
    endings = pc.if_else(pc.ends_with(text, "Z"), "Z", pc.utf8_slice_codeunits(text, -len("+00:00")))
    offsets = _offsets(endings)
    return Times(pc.add(utc, offsets.fill_null(0)), offsets)


def _offsets(endings: pa.Array) -> pa.Array:
    """The offset from UTC that each text ends in, or null."""

    def microseconds(ending: str | None) -> int | None:
        if signed := re.search(r"([-+])(\d\d):?(\d\d)?$", ending or ""):
            return int(f"{signed[1]}1") * (60 * int(signed[2]) + int(signed[3] or 0)) * 60_000_000
        return 0 if ending else None

    codes, distinct = encode(endings)
    return pa.array(map(microseconds, distinct.to_pylist()), pa.duration("us")).take(codes)


def _by_pattern(text: pa.Array, pattern: str, is_number: bool) -> Times:
    if is_number and re.fullmatch("(%[a-zA-Z])+", pattern):  # as a number, 01022024 has lost its first digit
        text = pc.utf8_lpad(text, len(datetime(2000, 1, 1).strftime(pattern)), "0")
    if not re.search("%[zZ]", pattern):
        return Times(pa.array(_parsed(text.to_pandas(), pattern)).cast(WALL_CLOCK, safe=False))
    values, zones = text.to_pandas(), pc.extract_regex(text, _zone_in(pattern)).field("zone").to_pandas()
    local, utc = (np.full(len(text), "NaT", "datetime64[us]") for _ in range(2))
    for zone, rows in values.groupby(zones).indices.items():  # pandas keeps the wall clock of one zone at a time
        if zone and (parsed := _parsed(values.iloc[rows], pattern)).notna().any():
            local[rows], utc[rows] = parsed.dt.tz_localize(None), parsed.dt.tz_convert(None)
    return Times(pa.array(local, from_pandas=True), pa.array(local - utc, from_pandas=True))


def _parsed(values: pd.Series, pattern: str) -> pd.Series:
    try:
        return pd.to_datetime(values, format=pattern, errors="coerce")
    except ValueError as error:
        raise ConfigError(f'The `time_format` "{pattern}" does not name a day. {error}') from None


def _zone_in(pattern: str) -> str:
    """A regular expression whose group `zone` is the offset or the zone's name, wherever the pattern has it."""
    zones = {"%z": r"(?P<zone>Z|[-+]\d\d[\d:]*)", "%Z": r"(?P<zone>\S+)"}
    before, directive, after = pattern.partition("%z" if "%z" in pattern else "%Z")

    def loosely(part: str) -> str:
        return ".*?".join(map(re.escape, re.split(r"%.", part))).replace("\\ ", r"\s+")

    return f"(?i)^{loosely(before)}{zones[directive]}{loosely(after)}$"


def _by_parts(text: pa.Array, day_first: bool) -> Times:
    parts = pc.extract_regex(pc.replace_substring_regex(text.fill_null(""), r"[\s\x{a0}\x{202f}]+", " "), _PARTS)
    codes, dates = encode(parts.field("date"))
    days = np.array([_day(date or "", day_first) for date in dates.to_pylist()], "datetime64[us]")
    hour, minute, second = (
        pc.utf8_lpad(parts.field(name), 1, "0").cast(pa.float64()).to_numpy() for name in ("hour", "minute", "second")
    )
    half = pc.utf8_lower(parts.field("half"))
    hour = np.where(truths(pc.equal(half, "")), hour, hour % 12 + 12 * truths(pc.equal(half, "pm")))
    clock = np.round((hour * 3600 + minute * 60 + second) * 1e6).astype("timedelta64[us]")
    offsets = _offsets(parts.field("offset"))
    return Times(pa.array(days[codes] + clock, from_pandas=True), offsets if offsets.null_count < len(text) else None)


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


class FormatFinder:
    """Settles how one column spells its times, from as many of its values as that takes."""

    def __init__(self, pattern: str | None) -> None:
        """`pattern` is the `time_format` setting. A column that has no value in that format is read without it."""
        self.format = TimeFormat()
        self.ambiguous: str | None = None  # a value such as 01/02/2024, while no other has told which is the day
        self._pattern, self._settled = pattern, False

    def read(self, values: pa.Array) -> Times:
        """The values by the best format so far."""
        if self._settled:
            return to_times(values, self.format)
        if self._pattern:
            times = to_times(values, TimeFormat(pattern=self._pattern))
            if times.local.null_count < len(values):
                return self._settle(TimeFormat(pattern=self._pattern), times)
        if values.type == pa.string() and (iso := iso_times(values)):
            return iso
        month_first, day_first = (to_times(values, TimeFormat(day_first=order)) for order in (False, True))
        if day_first.local.null_count < month_first.local.null_count:
            return self._settle(TimeFormat(day_first=True), day_first)
        if day_first.local.null_count > month_first.local.null_count:
            return self._settle(TimeFormat(), month_first)
        if not self.ambiguous and len(differing := values.filter(pc.not_equal(day_first.local, month_first.local))):
            self.ambiguous = differing[0].as_py()
        return month_first

    def _settle(self, time_format: TimeFormat, times: Times) -> Times:
        self.format, self.ambiguous, self._settled = time_format, None, True
        return times


def ambiguity(value: str, column: str) -> str:
    """Completes "Refused FILE: "."""
    return (
        f'"{value}" in "{column}" could put the day or the month first, and no other value settles it. '
        'Set `time_format` (--time-format), such as "%d/%m/%Y" or "%m/%d/%Y %H:%M".'
    )
