"""Where one failing slice lies inside another, which of the two tells the story."""

from collections.abc import Iterator
from functools import cache
from itertools import combinations

import numpy as np

from offby.aggregates.keys import GroupKey, Label
from offby.metrics.expression import ONE, Floats, Truths
from offby.stats.view import OVERALL, SliceView

_MOST_CANDIDATES = 1000  # per model and kind
_NEARLY_ALL_ROWS = 0.8  # a narrower slice with more of the wider's weight adds a condition and tells nothing new
_MOST_OF_THE_EXCESS = 0.75  # with this share of the wider's excess, the narrower is what makes the wider fail
_STANDS_OUT = 2  # else the narrower must be this many times as bad per row to be a finding of its own

_Conditions = frozenset[tuple[GroupKey, Label]]


class Overlaps:
    def __init__(self, sums: SliceView) -> None:
        self._sums, self._weight = sums, sums.total(ONE)

    def distinct(self, excess: Floats, failing: Truths) -> list[int]:
        """The failing slices that no other explains. What holds for all rows is left to the scoreboard."""
        candidates = np.flatnonzero(failing)
        worst_first = candidates[np.argsort(-excess[candidates], kind="stable")[:_MOST_CANDIDATES]].tolist()
        explained = {OVERALL, *self._explained(worst_first, excess)}
        by_sums: dict[tuple[int, str], int] = {}
        for position in sorted(set(worst_first) - explained):  # the same rows under other names have the same sums
            by_sums.setdefault((self._sums.n[position], f"{excess[position]:.9g}"), position)
        return list(by_sums.values())

    def _explained(self, worst_first: list[int], excess: Floats) -> Iterator[int]:
        by_conditions = {self._conditions(position): position for position in worst_first}
        per_row = excess / self._weight

        @cache
        def typical(slicing_number: int) -> float:
            """What all rows have in common. Their mean would let a few bad slices hide a lesser one."""
            span = self._sums.spans[slicing_number]
            return np.quantile(np.nan_to_num(per_row[span]), 0.5, weights=self._weight[span], method="inverted_cdf")

        for conditions, narrow in by_conditions.items():
            subsets = (frozenset(some) for size in range(len(conditions)) for some in combinations(conditions, size))
            wider = [by_conditions[subset] for subset in subsets if subset in by_conditions]
            if alike := [wide for wide in wider if self._weight[narrow] > _NEARLY_ALL_ROWS * self._weight[wide]]:
                yield from (narrow, *sorted(alike, key=worst_first.index)[1:])
                continue
            for wide in wider:
                usual = typical(self._sums.slicing_numbers[narrow]) if wide == OVERALL else per_row[wide]
                if excess[narrow] >= _MOST_OF_THE_EXCESS * excess[wide]:
                    yield wide
                elif per_row[narrow] < _STANDS_OUT * usual:
                    yield narrow

    def _conditions(self, position: int) -> _Conditions:
        number = self._sums.slicing_numbers[position]
        row, labels = position - self._sums.spans[number].start, self._sums.parts[number].labels
        return frozenset(zip(self._sums.slicings[number], (column[row].as_py() for column in labels), strict=True))
