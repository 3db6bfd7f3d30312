"""The `key=value` folders above a file, and which of them a filter keeps."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Any
from urllib.parse import unquote
from zoneinfo import ZoneInfo

import pyarrow as pa

from offby.config.settings import Config, PartitionFilter
from offby.errors import InputRefused
from offby.reading.times import FormatFinder, TimeFormat, Times, ambiguity, to_times
from offby.words import natural_key

Partitions = Mapping[str, str | None]  # by key, the outermost first

_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]+)?")
_CALENDAR_KEY = re.compile(r"(?i)(.*[_ -])?(year|yr|y+|quarter|month|mon|mm?|week|wk|day|dd?|hour|hr|hh?|minute)")
# How writers spell times in a folder's name, where a colon or a space is a nuisance.
_COMPACT_TIMES = {
    r"\d{6}": "%Y%m",
    r"\d{10}": "%Y%m%d%H",
    r"\d{12}": "%Y%m%d%H%M",
    r"\d{14}": "%Y%m%d%H%M%S",
    r"\d{8}T\d{6}": "%Y%m%dT%H%M%S",
    r"\d{8}T\d{6}Z": "%Y%m%dT%H%M%S%z",
    r"\d{4}(-\d\d){3}": "%Y-%m-%d-%H",
    r"\d{4}-\d\d-\d\d_\d\d": "%Y-%m-%d_%H",
}
_YEAR = re.compile(r"(19[7-9]|20[0-9])[0-9]")


def partitions_of(path: str) -> dict[str, str | None]:
    pairs = (folder.partition("=") for folder in path.split("/")[:-1] if "=" in folder)
    return {unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for key, _, value in pairs}


def calendar_of(path: str) -> dict[str, str | None]:
    """The partitions and, under a key of their own, bare folders that are numbers, as the year in `2024/month=12`."""
    found: dict[str, str | None] = {}
    for depth, folder in enumerate(path.split("/")[:-1]):
        found |= {f"folder {depth}": folder} if folder.isascii() and folder.isdigit() else partitions_of(f"{folder}/")
    return found


@lru_cache(maxsize=65536)
def meaning(value: str | None) -> object:
    """Equal for two spellings of one number or time."""
    if value is None or _NUMBER.fullmatch(value):
        return value and Decimal(value)
    return _Times(TimeFormat()).position(value) or value


class Window:
    """The `partitions` setting. It compares what values mean, so `month=03` is 3 and a day includes its hours."""

    def __init__(
        self, filters: Mapping[str, PartitionFilter], config: Config, label: str, due: datetime | None = None
    ) -> None:
        self.filters, self._pattern, self._label = filters, config.time_format, label
        zone = ZoneInfo(config.schedule.timezone if config.schedule else "UTC")
        self._today = datetime.now(zone).date()
        self._day_due = due.astimezone(zone).date() if due else self._today
        self._scales: dict[str, _Scale] = {}  # each is settled on all of a key's values, before any is filtered out

    def keeps(self, candidates: Sequence[Partitions]) -> list[bool]:
        """Whether each passes the filters on the keys that it has."""
        kept = list(range(len(candidates)))
        for key in dict.fromkeys(key for folder_values in candidates for key in folder_values if key in self.filters):
            keyed = {number: candidates[number] for number in kept if candidates[number].get(key)}
            passing = self._passing(key, keyed) if keyed else set()
            if None in (self.filters[key].values or ()):
                passing |= {number for number in kept if candidates[number].get(key) is None}
            kept = [number for number in kept if number in passing or key not in candidates[number]]
        chosen = set(kept)
        return [number in chosen for number in range(len(candidates))]

    def _passing(self, key: str, candidates: Mapping[int, Partitions]) -> set[int]:
        wanted, spelled = self.filters[key], {folder_values[key] or "" for folder_values in candidates.values()}
        scale = self._scale(key, spelled)
        passing = {text for text in spelled if self._admits(key, scale, text)}
        if wanted.last and isinstance(scale, _Times):
            passing -= self._arrived_since_due(scale, passing)
        rows = {number: folder_values for number, folder_values in candidates.items() if folder_values[key] in passing}
        if not (wanted.last and rows):
            return set(rows)
        keys = [key] if isinstance(scale, _Times) else [*self._calendar_above(key, rows.values()), key]
        positions = {
            number: tuple(self._scales[k].position(folder_values[k] or "") for k in keys)
            for number, folder_values in rows.items()
        }
        if unordered := [rows[number][key] for number, position in positions.items() if None in position]:
            raise InputRefused(f"Refused {self._label}: `last` cannot put {key}={unordered[0]} in order among dates.")
        newest = set(sorted(set(positions.values()))[-wanted.last :])
        return {number for number, position in positions.items() if position in newest}

    def _arrived_since_due(self, scale: "_Times", values: set[str]) -> set[str]:
        """For a run that is late by days. Where some dates lie ahead, they do not tell when a partition arrived."""
        days = {text: moment.date() for text in values if (moment := scale.position(text))}
        later = {text for text, day in days.items() if day > self._day_due}
        return later if all(days[text] <= self._today for text in later) else set()

    def _admits(self, key: str, scale: "_Scale", text: str) -> bool:
        wanted = self.filters[key]
        if wanted.last_days:
            if not isinstance(scale, _Times) or (moment := scale.position(text)) is None:
                raise InputRefused(f"Refused {self._label}: `last_days` needs dates, not {key}={text}.")
            if not 0 <= (self._day_due - moment.date()).days < wanted.last_days:
                return False
        return (
            (wanted.values is None or any(scale.equals(text, value) for value in wanted.values if value))
            and (not wanted.start or scale.compare(text, wanted.start) in (0, 1))
            and (not wanted.to or scale.compare(text, wanted.to) in (-1, 0))
        )

    def _calendar_above(self, key: str, candidates: Collection[Partitions]) -> list[str]:
        """The keys that complete this one's time, as the year does a month's. A shop or a country does not."""
        found = list[str]()
        for above in next(iter(candidates)):
            if above == key:
                break
            values = {folder_values.get(above) or "" for folder_values in candidates}
            scale = self._scale(above, values) if all(values) else None
            counts = isinstance(scale, _Numbers) and (found or all(map(_YEAR.fullmatch, values)))
            if isinstance(scale, _Times) or (scale and _CALENDAR_KEY.fullmatch(above)) or counts:
                found.append(above)
        return found

    def _scale(self, key: str, values: set[str]) -> "_Scale":
        if key not in self._scales:
            self._scales[key] = self._new_scale(key, sorted(values))
        return self._scales[key]

    def _new_scale(self, key: str, values: list[str]) -> "_Scale":
        wanted = self.filters.get(key, PartitionFilter())
        bounds = [bound for bound in (*(wanted.values or ()), wanted.start, wanted.to) if bound]
        compact = next((form for digits, form in _COMPACT_TIMES.items() if re.fullmatch(digits, values[0])), None)
        finder = FormatFinder(self._pattern)
        dates = len(values) - finder.read(pa.array(values, pa.string())).local.null_count
        as_dates = wanted.last_days or finder.format.pattern or any(_YEAR.fullmatch(bound) for bound in bounds)
        if compact and not dates:
            finder = FormatFinder(compact)
            dates = len(values) - finder.read(pa.array(values, pa.string())).local.null_count
        if all(map(_NUMBER.fullmatch, [*values, *bounds])) and not (as_dates and dates):
            codes = len(set(map(Decimal, values))) < len(values) and not _CALENDAR_KEY.fullmatch(key)
            return _Scale() if codes else _Numbers()  # store=7 beside store=007
        ends = [bound for bound in (wanted.start, wanted.to) if bound and not _NUMBER.fullmatch(bound)]
        if 2 * dates < len(values) and (dated := [bound for bound in ends if _Times(TimeFormat()).position(bound)]):
            raise InputRefused(
                f"Refused {self._label}: {key}={values[0]} is no date to compare with {dated[0]}. "
                "Set `time_format` (--time-format) to the folders' spelling."
            )
        if 2 * dates < len(values) or (finder.ambiguous and not (wanted.start or wanted.to or wanted.last or as_dates)):
            return _Scale()
        if finder.ambiguous:
            raise InputRefused(f"Refused {self._label}: {ambiguity(finder.ambiguous, key)}")
        scale = _Times(finder.format)
        if strange := [bound for bound in (wanted.start, wanted.to) if bound and scale.span(bound) is None]:
            raise InputRefused(f'Refused {self._label}: its "{key}" folders are dates, and "{strange[0]}" is none.')
        return scale


class _Scale:
    """How one key's values are ordered. This one is for text."""

    def position(self, text: str) -> Any:
        words, spelling = natural_key(text)
        return tuple(words), spelling

    def compare(self, text: str, bound: str) -> int | None:
        """-1 before the bound, 0 within it and 1 after it. None if they have no order."""
        if self.equals(text, bound) or text.startswith(f"{bound}-"):  # 2025-W07 is within 2025
            return 0
        return -1 if self.position(text) < self.position(bound) else 1

    def equals(self, text: str, value: str) -> bool:
        return text == value or (text.lower() in ("true", "false") and text.lower() == value.lower())


class _Numbers(_Scale):
    def position(self, text: str) -> Any:
        return Decimal(text) if _NUMBER.fullmatch(text) else None

    def compare(self, text: str, bound: str) -> int | None:
        number = self.position(text)
        return None if number is None else int(number.compare(Decimal(bound)))

    def equals(self, text: str, value: str) -> bool:
        return self.compare(text, value) == 0


@dataclass(frozen=True)
class _Span:
    start: datetime
    end: datetime  # not included


class _Times(_Scale):
    """On the wall clock. A bound stands for all of the year, month or day that it names."""

    def __init__(self, time_format: TimeFormat) -> None:
        self._format, self._known = time_format, dict[str, Times]()

    def position(self, text: str) -> Any:
        return self._read(text).local[0].as_py()

    def _read(self, text: str) -> Times:
        if text not in self._known:
            formats = dict.fromkeys([self._format, TimeFormat(self._format.day_first)])
            readings = [to_times(pa.array([text]), time_format) for time_format in formats]
            self._known[text] = min(readings, key=lambda times: times.local.null_count)
        return self._known[text]

    def span(self, bound: str) -> _Span | None:
        with suppress(ValueError, OverflowError):
            if re.fullmatch("[0-9]{4}", bound):
                return _Span(datetime(int(bound), 1, 1), datetime(int(bound) + 1, 1, 1))
            if (start := self.position(bound)) is None:
                return None
            if re.fullmatch("[0-9]{4}[-/][0-9]{1,2}", bound):
                return _Span(start, (start + timedelta(days=31)).replace(day=1))
            whole_day = start.time() == time() and not re.search("[0-9][:T][0-9]", bound)
            return _Span(start, start + (timedelta(days=1) if whole_day else timedelta.resolution))
        return None

    def compare(self, text: str, bound: str) -> int | None:
        moment, span = self.position(text), self.span(bound)
        if moment is None or span is None:
            return None
        own, other = self._read(text).offsets, self._read(bound).offsets
        if own is not None and other is not None:  # on the bound's clock
            moment += other[0].as_py() - own[0].as_py()
        return -1 if moment < span.start else int(moment >= span.end)

    def equals(self, text: str, value: str) -> bool:
        return text == value or self.compare(text, value) == 0
