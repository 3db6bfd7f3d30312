"""One sampling variance from all the ways in which rows may depend on each other."""

from collections.abc import Sequence
from enum import StrEnum
from functools import cached_property

import numpy as np

from offby.aggregates.keys import Blocks
from offby.metrics.expression import Floats, Truths
from offby.stats.jackknife import Jackknife
from offby.stats.variance import Combination, Formula, Independent, Reference, Rest, SamplingVariance
from offby.stats.view import OVERALL, SliceView

FEWEST_BLOCKS = 3  # in a slice; or both, where the data has only two

_LOPSIDED = 1.05  # effective blocks
_FEW_BLOCKS = 12
_FAR, _IN_EACH = 3, 1.5  # as ratios of errors in the target's units


class Method(StrEnum):
    """What is taken to be independent."""

    ROWS = "rows"
    CLUSTERS = "clusters"
    TIME = "time"
    CLUSTERS_AND_TIME = "clusters and time"
    SERIES = "series"

    @classmethod
    def of(cls, kinds: Sequence[Blocks]) -> "Method":
        if not any(blocks.in_time for blocks in kinds):
            return cls.CLUSTERS if kinds else cls.ROWS
        return cls.TIME if len(kinds) == 1 else cls.CLUSTERS_AND_TIME


class Dependence:
    """Multiway clustering: the largest variance by any kind of block, and what each other kind adds to that of rows."""

    def __init__(self, sums: SliceView, kinds: Sequence[Blocks]) -> None:
        """A kind is dropped if one of its blocks has nearly all the rows: a few strays beside it are no sample."""
        every = (Jackknife(sums, blocks) for blocks in kinds)
        self.jackknives = [each for each in every if each.units[OVERALL] < 2 or each.effective[OVERALL] > _LOPSIDED]
        self._sums, self._rows = sums, Independent(sums)
        self._applies = np.array([jackknife.applies for jackknife in self.jackknives], bool).reshape(-1, len(sums))

    @cached_property
    def within_one_block(self) -> Truths:
        """The slices of a slicing by the clusters or periods themselves, or by something finer."""
        return np.asarray(~self._applies.all(axis=0))

    @cached_property
    def within_one_period(self) -> Truths:
        """Nothing tells such a slice from a day that happened to be bad, so it gets an interval but no claim."""
        in_time = (~jackknife.applies for jackknife in self.jackknives if jackknife.blocks.in_time)
        return next(in_time, np.zeros(len(self._sums), bool))

    def is_far_above(self, upper: Formula, lower: Reference, is_squared: bool) -> Truths:
        """The slices with few blocks in which one loss is several times the other, and well above it in each block.

        So few blocks make any test weak, but they cannot explain such a gap. It may be judged by its rows.
        """
        power, has_few = 2 if is_squared else 1, np.zeros(len(self._sums), bool)
        is_far = upper(self._sums) > _FAR**power * np.maximum(lower(self._sums, slice(None)), 0)
        for jackknife in self.jackknives if is_far.any() else ():
            few = jackknife.units <= _FEW_BLOCKS
            has_few |= few
            is_far &= ~few | (jackknife.least_ratio(upper, lower) > _IN_EACH**power)
        return is_far & has_few

    @cached_property
    def units(self) -> Floats:
        """How many independent things each slice holds: its fewest clusters or periods, or else rows."""
        blocks = (np.where(jackknife.applies, jackknife.units, np.inf) for jackknife in self.jackknives)
        return np.min([self._rows.units, *blocks], axis=0)

    @cached_property
    def obstacles(self) -> dict[str, Truths]:
        """Each reason that there may be no variance to find, with the slices that it holds for."""
        found: dict[str, Truths] = {}
        for jackknife in self.jackknives:
            fewest = 2 if jackknife.blocks.count == 2 else FEWEST_BLOCKS
            why = f"fewer than {fewest} {'periods' if jackknife.blocks.in_time else 'clusters'}"
            found[why] = found.get(why, False) | (jackknife.applies & (jackknife.units < fewest))
        return found

    def of(self, combination: Combination, rest: Rest | None = None) -> SamplingVariance:
        kinds = self._applies.sum(axis=0)
        by_kind = [jackknife.of(combination, rest) for jackknife in self.jackknives]
        if len(by_kind) == 1 and kinds.all():
            return by_kind[0]
        rows = self._rows.of(combination)
        rows = rest.added_to(rows) if rest else rows
        if not by_kind:
            return rows
        variances, dfs, skews = (
            np.where(self._applies, [getattr(found, part) for found in by_kind], elsewhere)
            for part, elsewhere in (("variance", 0), ("df", 1), ("skew", 0))
        )
        ascending = np.sort(variances, axis=0)
        variance = ascending[-1] + np.maximum(ascending[:-1] - rows.variance, 0).sum(axis=0)
        # Satterthwaite squares these shares, and so trusts a variance of few blocks that came out small by chance.
        shares = np.where(variance > 0, variances / variances.sum(axis=0), self._applies / kinds)
        return SamplingVariance(
            np.where(kinds, variance, rows.variance),
            np.where(kinds, 1 / (shares / dfs).sum(axis=0), rows.df),
            np.where(kinds, (shares * skews).sum(axis=0), 0),
        )
