"""The periods or clusters within which rows may depend on each other."""

import numpy as np
import pyarrow as pa

from offby.engine.keys import Bins, Blocks, GroupKey, Periods, Values
from offby.engine.passes import Passes
from offby.engine.profile.probes import Labels, find_labels, find_spreads, refined
from offby.errors import InputRefused
from offby.reading.batch import Batch

MOST_CLUSTERS = 1024
ENOUGH_PERIODS, MOST_PERIODS, MOST_DAYS = 20, 400, 200_000

Window = dict[str, str]  # from, to and by


def find_clusters(passes: Passes, key: GroupKey) -> Blocks:
    validator = passes.validator

    def are_many(batch: Batch) -> bool:
        return len(scored := validator.scored(batch)) > MOST_CLUSTERS and len(key.observed(scored)) > MOST_CLUSTERS

    many = passes.runner.glance(passes.source, [key.column, *validator.deciding_columns], are_many)
    if many or not (labels := _labels(passes, key, MOST_CLUSTERS)).complete:
        return Blocks(key, None, MOST_CLUSTERS)
    return Blocks(key, labels.ordered(), len(labels.seen) or 1)


def find_periods(passes: Passes, column: str) -> tuple[Blocks, Window | None]:
    """The periods of a time column, and the window that they cover if any row has a time."""
    return (_steps if column in passes.source.numeric else _calendar)(passes, column)


def _steps(passes: Passes, column: str) -> tuple[Blocks, Window | None]:
    labels, spreads = _labels(passes, Values(column), MOST_PERIODS), find_spreads(passes, [column])
    if not labels.complete:
        labels = _labels(passes, Bins(column, refined(passes, spreads)[column].edges(MOST_PERIODS // 4)), MOST_PERIODS)
    ends = [np.format_float_positional(end, trim="-") for end in (spreads[column].least, spreads[column].greatest)]
    blocks = Blocks(labels.key, labels.ordered(), len(labels.seen) or 1, in_time=True)
    return blocks, {"from": ends[0], "to": ends[1], "by": "step"} if any(labels.seen) else None


def _calendar(passes: Passes, column: str) -> tuple[Blocks, Window | None]:
    """Days where they are neither too few nor too many, else the nearest unit that is."""
    days = _labels(passes, Periods(column, "day"), MOST_DAYS)
    if not days.complete:
        raise InputRefused(f'Refused {passes.source.label}: "{column}" has over {MOST_DAYS:,} days, the limit.')
    starts = pa.array(np.array(list(days.seen), "datetime64[s]"), from_pandas=True)
    units = {"day": days}
    for key in (Periods(column, by) for by in ("week", "month", "year")):
        units[key.by] = Labels(key, MOST_DAYS, set(key.of(starts)[1].to_pylist()))
    by = next((by for by, each in units.items() if len(each.seen) <= MOST_PERIODS), "year")
    for finer in ("hour", "minute", "second"):
        if len(units[by].seen) < ENOUGH_PERIODS:
            units[finer] = _labels(passes, Periods(column, finer), 60 * ENOUGH_PERIODS)
            by = finer if units[finer].complete and len(units[finer].seen) > len(units[by].seen) else by
    if by == "day" and len(days.seen) >= 5:  # the first of each month makes months, not days
        by = next(by for by in ("year", "month", "week", "day") if len(units[by].seen) == len(days.seen))
    ordered = units[by].ordered()
    blocks = Blocks(units[by].key, ordered, len(ordered) or 1, in_time=True, days=len(days.seen))
    named = [label for label in ordered if label]
    return blocks, {"from": named[0], "to": named[-1], "by": by} if named else None


def _labels(passes: Passes, key: GroupKey, most: int) -> Labels:
    return find_labels(passes, [key], most)[key.column]
