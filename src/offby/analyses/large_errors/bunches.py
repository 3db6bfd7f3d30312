"""Slices and runs of periods that hold far more of the large errors than of the rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offby.aggregates.labels import BETWEEN_LABELS, NO_LABEL, joined_labels
from offby.aggregates.sums import ROWS as ROW_COUNT
from offby.aggregates.sums import SliceSums
from offby.metrics.expression import Floats, Ints
from offby.stats.inference import special
from offby.words import MISSING, percent

_LONGEST_RUN = 14  # periods, or a tenth of them if that is more
_MOST_BUNCHES = 5  # per slicing
# A bunch has at least this many of the large errors, and this share of them,
_FEWEST, _LEAST_SHARE = 5, 0.1
_LIFT = 3  # and this many times its share of all rows,
_SURPRISE = 1e-3  # and chance would give such a bunch anywhere less often than this.


@dataclass(frozen=True)
class Bunch:
    p_value: float
    rows: Ints  # among the kept ones
    slices: slice
    evidence: str


@dataclass(frozen=True)
class _Run:
    p_value: float
    first: int
    last: int
    share_of_rows: float


@dataclass(frozen=True)
class Occupancy:
    """How all rows are spread over the slices of one slicing, and the slice of each kept row."""

    title: str | None  # None for the timeline
    labels: Mapping[int, str]  # of the slices that hold a kept row
    rows: Floats
    slices: Ints

    @classmethod
    def of(cls, title: str | None, sums: SliceSums, kept_labels: Sequence[pa.Array]) -> "Occupancy":
        names = joined_labels(sums.labels)
        slices = pc.index_in(joined_labels(kept_labels), names).to_numpy()
        labels = {
            position: names[position].as_py().replace(BETWEEN_LABELS, ", ").replace(NO_LABEL, MISSING)
            for position in np.unique(slices).tolist()
        }
        return cls(title, labels, sums.totals[ROW_COUNT], slices)

    def bunches(self, among: Ints, slicings_searched: int) -> list[Bunch]:
        """Among these kept rows, the most surprising first."""
        found, left = list[Bunch](), among
        while len(self.rows) > 1 and len(left) >= _FEWEST and len(found) < _MOST_BUNCHES:
            if not (run := self._densest(left, len(among), slicings_searched)):
                break
            inside = (self.slices[left] >= run.first) & (self.slices[left] <= run.last)
            last = int(self.slices[left[inside]].max())
            name = self.labels[run.first] + (f" to {self.labels[last]}" if last > run.first else "")
            where = f"fall in {name}" if self.title is None else f"have {self.title} = {name}"
            against = f"against {percent(run.share_of_rows)} of all rows"
            words = f"{inside.sum()} of the {len(among)} largest errors {where}, {against}"
            found.append(Bunch(run.p_value, left[inside], slice(run.first, last + 1), words))
            left = left[~inside]
        return found

    def _densest(self, among: Ints, total: int, slicings_searched: int) -> _Run | None:
        slice_count = len(self.rows)
        errors_before = np.append(0, np.cumsum(np.bincount(self.slices[among], minlength=slice_count)))
        rows_before = np.append(0, np.cumsum(self.rows)) / self.rows.sum()
        longest = min(max(_LONGEST_RUN, slice_count // 10), slice_count) if self.title is None else 1
        first, length = (grid.ravel() for grid in np.meshgrid(np.unique(self.slices[among]), np.arange(1, longest + 1)))
        stop = np.minimum(first + length, slice_count)
        errors, share = errors_before[stop] - errors_before[first], rows_before[stop] - rows_before[first]
        dense = np.flatnonzero(
            (errors >= _FEWEST) & (errors / total >= _LEAST_SHARE) & (errors >= _LIFT * share * total)
        )
        if not len(dense):
            return None
        p_values = special().bdtrc(errors[dense] - 1, total, share[dense]) * slice_count * longest * slicings_searched
        best = dense[np.argmin(p_values)]
        run = _Run(float(p_values.min()), int(first[best]), int(stop[best] - 1), float(share[best]))
        return run if run.p_value < _SURPRISE else None
