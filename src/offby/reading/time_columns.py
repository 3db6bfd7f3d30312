"""Which columns of text or numbers hold times, and how they spell them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from offby.errors import InputRefused
from offby.reading.source import Source
from offby.reading.times import INSTANT, WALL_CLOCK, FormatFinder, TimeFormat, ambiguity
from offby.reading.values import OFFSET_TIME, common_type, encode, is_text, is_time, to_text, used, value_type

_NANOSECONDS = r":\d\d\.\d{6}0*[1-9]"
_GLANCE = 20  # values of an id that must be times before the others are tried, since most ids are none


@dataclass(frozen=True)
class _Reading:
    format: TimeFormat
    type: pa.DataType


def with_times(sources: Sequence[Source], pattern: str | None) -> list[Source]:
    """The sources, whose ids are to be matched, with every column of times set to be read as such.

    Those are the columns that the settings use as times, and the id columns that hold times in every source.
    """
    sources = list(sources)
    for name in dict.fromkeys(name for source in sources for name in (*source.needs.times, *source.needs.ids)):
        holders = {number: source for number, source in enumerate(sources) if name in source.layout.types}
        certain = any(name in holder.needs.times or is_time(holder.layout.types[name]) for holder in holders.values())
        readings = {number: _reading(source, name, pattern, certain) for number, source in holders.items()}
        if pattern and any(readings.values()):  # beside dates, numbers such as 20250301 are dates too
            readings |= {
                number: _reading(holder, name, pattern, True)
                for number, holder in holders.items()
                if name in holder.numeric
            }
        if certain or all(readings.values()):
            for number, reading in readings.items():
                sources[number] = _read_as(sources[number], name, reading) if reading else sources[number]
    return sources


def _reading(source: Source, name: str, pattern: str | None, certain: bool) -> _Reading | None:
    """None where there is no text to read: for stored times, step numbers, and ids that are no times."""
    stored = source.stored_types[name]
    numbers = name in source.numeric
    if not (any(map(is_text, stored)) or (numbers and pattern and certain)):
        return None
    finder, kinds, doubtful_file = FormatFinder(pattern), [kind for kind in stored if is_time(kind)], None
    too_fine = False
    for batch in source.batches([name]):
        column = batch.column(name)
        if is_time(column.type) or column.null_count == len(column):
            continue
        if not certain and not _are_times(to_text(column.drop_null()[:_GLANCE]), pattern):
            return None
        values = used(*encode(column))
        times = finder.read(values if numbers else to_text(values))
        if (numbers and not finder.format.pattern) or (not certain and times.unreadable is not None):
            return None
        doubtful_file = doubtful_file or (finder.ambiguous and batch.origins[0].file)
        if name in source.needs.ids and pc.match_substring_regex(to_text(values), _NANOSECONDS).true_count:
            too_fine = True
        if times.offsets is not None:
            kinds.append(OFFSET_TIME if times.is_off_utc or times.offsets.null_count else INSTANT)
        elif times.local.null_count < len(values):
            kinds.append(WALL_CLOCK if times.has_time_of_day.any() else pa.date32())
    if finder.ambiguous and certain:
        raise InputRefused(f"Refused {doubtful_file}: {ambiguity(finder.ambiguous, name)}")
    if finder.ambiguous or not (kinds or certain):
        return None
    if too_fine:  # times are read to the microsecond, so these ids stay text
        return _Reading(finder.format, pa.string())
    return _Reading(finder.format, common_type(map(value_type, kinds)) if kinds else WALL_CLOCK)


def _are_times(text: pa.Array, pattern: str | None) -> bool:
    """As ids, `20250301` and `1.2.10` are a number and a code, though they could be dates."""
    if any(value.isdigit() or not (pattern or re.search(r"\d{4}|:", value)) for value in text.to_pylist()):
        return False
    return FormatFinder(pattern).read(text).local.null_count == 0


def _read_as(source: Source, name: str, reading: _Reading) -> Source:
    layout = replace(
        source.layout,
        types={**source.layout.types, name: reading.type},
        time_formats={**source.layout.time_formats, name: reading.format},
    )
    return replace(source, layout=layout, numeric=source.numeric - {name}, fractional=source.fractional - {name})
