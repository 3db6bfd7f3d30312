"""A look at a few columns before the main pass, to fit bin edges and to choose periods and clusters."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from offby.config.settings import Cut
from offby.engine.distribution import Distributions
from offby.engine.keys import Bins, Blocks, Key, Periods, Values
from offby.engine.passes import Passes
from offby.errors import InputRefused
from offby.reading.batch import Batch

MOST_BLOCKS = 1024
MOST_PERIODS, MOST_DAYS = 400, 200_000
ENOUGH_PERIODS = 20
FEW_VALUES = 30  # a number with no more distinct values than this is a category, not a measurement
DEFAULT_BINS = 5


@dataclass
class _Labels:
    """A key's labels, until there are more than `most`."""

    key: Key
    most: int
    seen: set[str | None] | None = field(default_factory=set)

    def add(self, batch: Batch) -> None:
        if self.seen is not None:
            self._extend(set(self.key.observed(batch)[: self.most + 1].to_pylist()))

    def merge(self, other: "_Labels") -> None:
        self._extend(other.seen)

    def _extend(self, labels: set[str | None] | None) -> None:
        both = None if self.seen is None or labels is None else self.seen | labels
        self.seen = both if both is not None and len(both) <= self.most else None

    def ordered(self) -> tuple[str | None, ...]:
        labels = pa.array(list(self.seen or ()), pa.string())
        return tuple(labels.take(np.argsort(self.key.ranks(labels))).to_pylist())


class _Spread:
    """A column's distribution, measured from `centre`. Near that the logarithmic grid is fine, even for years."""

    def __init__(self, column: str, rows: int, centre: float = 0.0) -> None:
        self.column, self.centre, self.distribution = column, centre, Distributions(1, rows, carries=True)
        self.least, self.greatest, self.whole = math.inf, -math.inf, True

    def add(self, batch: Batch) -> None:
        values = batch.numbers(self.column)
        if len(values := values[np.isfinite(values)]):
            self._extend(values.min(), values.max(), bool((values == np.floor(values)).all()))
            self.distribution.add([values - self.centre], [values], None, [np.zeros(len(values), np.int32)])

    def merge(self, other: "_Spread") -> None:
        self._extend(other.least, other.greatest, other.whole)
        self.distribution.merge(other.distribution, [np.zeros(1, np.int32)])

    def _extend(self, least: float, greatest: float, whole: bool) -> None:
        self.least, self.greatest, self.whole = (
            min(self.least, least),
            max(self.greatest, greatest),
            self.whole and whole,
        )

    def quantiles(self, levels: Any) -> list[float]:
        [entries] = self.distribution.entries(0)
        return [self.centre + entries.pooled(level) for level in levels]

    def edges(self, bins: int) -> tuple[float, ...]:
        """Edges that share the rows evenly, each rounded as far as its distance from its neighbours allows."""
        if self.least > self.greatest:
            return ()
        marks = np.unique(self.quantiles(np.linspace(0, 1, bins + 1)))
        inner = marks[1:-1] if len(marks) > 2 else marks[1:]
        gaps = np.minimum(np.diff(marks), np.append(np.diff(marks)[1:], np.inf))
        rounded = (round(float(mark), -math.floor(math.log10(gap / 2))) for mark, gap in zip(inner, gaps, strict=False))
        return tuple(sorted({float(math.ceil(edge)) if self.whole else edge for edge in rounded}))


class _Probes:
    def __init__(self, recipes: Mapping[Any, Any]) -> None:
        self.probes = {name: make() for name, make in recipes.items()}

    def add(self, batch: Batch) -> None:
        for probe in self.probes.values():
            probe.add(batch)

    def merge(self, other: "_Probes") -> None:
        for mine, theirs in zip(self.probes.values(), other.probes.values(), strict=True):
            mine.merge(theirs)


class Survey:
    """Turns the settings' cuts into keys. It reads nothing where they leave nothing open."""

    def __init__(
        self,
        passes: Passes,
        cuts: Sequence[Cut],
        searched: Sequence[Cut],  # here a whole number with many values is binned too
        time: str | None,
        cluster: Cut | None,
        earlier_edges: Mapping[str, Sequence[float]],
    ) -> None:
        self._passes, self._source = passes, passes.source
        self.edges: dict[str, tuple[float, ...]] = {}  # what was fitted, for the next run to keep
        self._check([*cuts, *searched, *([cluster] if cluster else [])])
        step = time if time in self._source.numeric else None
        counted = [cut.column for cut in [*cuts, *searched] if isinstance(cut.bins, int)]
        plain = [cut.column for cut in cuts if cut == Cut(column=cut.column) and cut.column in self._source.fractional]
        plain += [
            cut.column for cut in searched if cut == Cut(column=cut.column) and cut.column in self._source.numeric
        ]
        numeric = [*counted, *plain, *([step] if step else [])]
        first: dict[Any, Any] = {("spread", name): partial(_Spread, name, self._source.rows) for name in numeric}
        first |= {("few", name): partial(_Labels, Values(name), FEW_VALUES) for name in plain}
        if time:
            key: Key = Values(step) if step else Periods(time, "day")
            first[key] = partial(_Labels, key, MOST_PERIODS if step else MOST_DAYS)
        self._found = self._look(first, [*numeric, *([time] if time else [])])

        wanted = {(cut.column, self._bins(cut, False)) for cut in cuts}
        wanted |= {(cut.column, self._bins(cut, True)) for cut in searched}
        wanted |= {(cluster.column, cluster.bins)} if cluster and isinstance(cluster.bins, int) else set()
        wanted |= {(step, MOST_PERIODS // 4)} if step and self._found[Values(step)].seen is None else set()
        self._fit_edges({(name, bins) for name, bins in wanted if bins}, earlier_edges, step)
        self.periods = self._periods(time, step) if time else None
        self.window = self._window(self.periods, step) if self.periods else None
        self.clusters = self._clusters(cluster) if cluster else None

    def key(self, cut: Cut, searched: bool = False) -> Key:
        if bins := self._bins(cut, searched):
            return Bins(cut.column, self.edges[f"{cut.column}/{bins}"])
        return self._as_given(cut)

    def _as_given(self, cut: Cut) -> Key:
        if cut.by:
            return Periods(cut.column, cut.by)
        if isinstance(cut.bins, tuple):
            return Bins(cut.column, cut.bins)
        return Values(cut.column, tuple(self._source.orders.get(cut.column, ())))

    def _check(self, cuts: Sequence[Cut]) -> None:
        for cut in cuts:
            if cut.by and cut.column in self._source.numeric:
                raise InputRefused(
                    f'Refused {self._source.label}: "{cut.column}" holds numbers, and `by: {cut.by}` needs dates or '
                    "times. Save it as a date, or use `bins`."
                )

    def _look(self, recipes: Mapping[Any, Any], columns: Sequence[str]) -> dict[Any, Any]:
        return self._passes.again("Surveying", columns, partial(_Probes, recipes)).probes if recipes else {}

    def _bins(self, cut: Cut, searched: bool) -> int | None:
        if cut.bins or cut.by or ("few", cut.column) not in self._found:
            return cut.bins if isinstance(cut.bins, int) else None
        many = self._found["few", cut.column].seen is None
        return DEFAULT_BINS if many and (searched or not self._found["spread", cut.column].whole) else None

    def _fit_edges(
        self, wanted: set[tuple[str, int]], earlier: Mapping[str, Sequence[float]], step: str | None
    ) -> None:
        known = {(name, bins) for name, bins in wanted if f"{name}/{bins}" in earlier and name != step}
        self.edges = {f"{name}/{bins}": tuple(earlier[f"{name}/{bins}"]) for name, bins in sorted(known)}
        spreads: dict[str, Any] = {name: self._found.get(("spread", name)) for name, _ in wanted - known}
        spreads |= self._look(
            {n: partial(_Spread, n, self._source.rows) for n, s in spreads.items() if not s}, [*spreads]
        )
        rough = {
            name: each for name, each in spreads.items() if not each.distribution.exact and each.least < each.greatest
        }
        centres = {name: float(f"{each.quantiles([0.5])[0]:.9g}") for name, each in rough.items()}
        spreads |= self._look(
            {n: partial(_Spread, n, self._source.rows, centre) for n, centre in centres.items()}, [*rough]
        )
        self.edges |= {f"{name}/{bins}": spreads[name].edges(bins) for name, bins in sorted(wanted - known)}

    def _periods(self, time: str, step: str | None) -> Blocks:
        """Days where they are neither too few nor too many, else the nearest unit that is."""
        days = None
        if step:
            key: Key = Bins(step, self.edges.pop(f"{step}/{MOST_PERIODS // 4}", ()))
            found = self._found[Values(step)]
            found = found if found.seen is not None else self._labels(key, MOST_PERIODS)
        else:
            coarser = [self._found[Periods(time, "day")]]
            if coarser[0].seen is None:
                raise InputRefused(f'Refused {self._source.label}: "{time}" has over {MOST_DAYS:,} days, the limit.')
            starts = pa.array(np.array(list(coarser[0].seen), "datetime64[s]"), from_pandas=True)
            for unit in (Periods(time, by) for by in ("week", "month", "year")):
                coarser.append(_Labels(unit, MOST_DAYS, set(unit.of(starts)[1].to_pylist())))
            found = next((each for each in coarser if len(each.seen) <= MOST_PERIODS), coarser[-1])
            finer = ["hour", "minute", "second"] if found.key.by == "day" else []
            days = len(found.seen) if finer else None
            while finer and len(found.seen) < ENOUGH_PERIODS:
                attempt = self._labels(Periods(time, finer.pop(0)), 60 * ENOUGH_PERIODS)
                found = attempt if attempt.seen and len(attempt.seen) > len(found.seen) else found
            if days and len(found.seen) == days >= 5:  # such as the first of each month
                found = [each for each in coarser if len(each.seen) == days][-1]
        return Blocks(found.key, found.ordered(), max(len(found.seen), 1), in_time=True, days=days)

    def _window(self, periods: Blocks, step: str | None) -> dict[str, str] | None:
        if not (labels := [label for label in periods.labels or () if label]):
            return None
        if step:
            extent = self._found["spread", step]
            labels = [np.format_float_positional(end, trim="-") for end in (extent.least, extent.greatest)]
        return {"from": labels[0], "to": labels[-1], "by": getattr(periods.key, "by", "step")}

    def _clusters(self, cut: Cut) -> Blocks:
        key = self.key(cut) if cut.bins else self._as_given(cut)
        screen = self._passes.screen

        def are_many(batch: Batch) -> bool:
            return len(scored := screen.scored(batch)) > MOST_BLOCKS and len(key.observed(scored)) > MOST_BLOCKS

        many = self._passes.runner.glance(self._source, [cut.column, *screen.deciding_columns], are_many)
        if many or (found := self._labels(key, MOST_BLOCKS)).seen is None:
            return Blocks(key, None, MOST_BLOCKS)
        return Blocks(key, found.ordered(), len(found.seen) or 1)

    def _labels(self, key: Key, most: int) -> Any:
        return self._look({key: partial(_Labels, key, most)}, key.columns)[key]
