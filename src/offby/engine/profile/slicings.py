"""From the settings' cuts to keys, with bins fitted where they are asked for or a column is continuous."""

from collections.abc import Mapping, Sequence

from offby.config.settings import SliceSpec
from offby.engine.keys import Bins, GroupKey, Periods, Values
from offby.engine.passes import Passes
from offby.engine.profile.probes import Spread, find_labels, find_spreads, refined
from offby.errors import InputRefused

FEW_VALUES = 30  # a number with no more distinct values than this is a category, not a measurement
DEFAULT_BINS = 5

Edges = Mapping[str, Sequence[float]]  # by "COLUMN/BINS"


class Cuts:
    """The key of each cut. It reads nothing where the settings leave nothing open."""

    def __init__(
        self,
        passes: Passes,
        sliced: Sequence[SliceSpec],
        searched: Sequence[SliceSpec],
        cluster: SliceSpec | None,
        earlier: Edges,
    ) -> None:
        self._passes, self._source, self._spreads = passes, passes.source, dict[str, Spread]()
        in_slices, in_search = self._with_implied_bins(sliced, searched)
        every = [*in_slices, *in_search, *([cluster] if cluster else [])]
        self.edges = self._fitted({(c.column, c.bins) for c in every if isinstance(c.bins, int)}, earlier)
        self.sliced = dict(zip(sliced, map(self._key, in_slices), strict=True))
        self.searched = list(map(self._key, in_search))
        self.cluster = self._key(cluster) if cluster else None

    def _with_implied_bins(
        self, sliced: Sequence[SliceSpec], searched: Sequence[SliceSpec]
    ) -> tuple[list[SliceSpec], list[SliceSpec]]:
        """A bare column gets bins if it has many fractions or, in a search, many numbers of any kind."""
        candidates = {cut.column for cut in sliced if cut.bare} & self._source.fractional
        candidates |= {cut.column for cut in searched if cut.bare} & self._source.numeric
        labels = find_labels(self._passes, map(Values, candidates), FEW_VALUES)
        self._spreads = find_spreads(self._passes, (column for column, each in labels.items() if not each.complete))

        def binned(cuts: Sequence[SliceSpec], columns: set[str]) -> list[SliceSpec]:
            return [
                SliceSpec(column=c.column, bins=DEFAULT_BINS) if c.bare and c.column in columns else c for c in cuts
            ]

        continuous = {column for column, spread in self._spreads.items() if not spread.whole}
        return binned(sliced, continuous), binned(searched, set(self._spreads))

    def _fitted(self, wanted: set[tuple[str, int]], earlier: Edges) -> dict[str, tuple[float, ...]]:
        new = {column for column, bins in wanted if f"{column}/{bins}" not in earlier}
        spreads = self._spreads | find_spreads(self._passes, new - set(self._spreads))
        spreads = refined(self._passes, {column: spreads[column] for column in new})
        return {
            f"{column}/{bins}": tuple(earlier.get(f"{column}/{bins}") or spreads[column].edges(bins))
            for column, bins in sorted(wanted)
        }

    def _key(self, cut: SliceSpec) -> GroupKey:
        if cut.by and cut.column in self._source.numeric:
            raise InputRefused(
                f'Refused {self._source.label}: "{cut.column}" holds numbers, and `by: {cut.by}` needs dates or '
                "times. Save it as a date, or use `bins`."
            )
        if cut.by:
            return Periods(cut.column, cut.by)
        if bins := cut.bins:
            return Bins(cut.column, bins if isinstance(bins, tuple) else self.edges[f"{cut.column}/{bins}"])
        return Values(cut.column, tuple(self._source.orders.get(cut.column, ())))
