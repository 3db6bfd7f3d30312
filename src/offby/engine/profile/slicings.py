"""From the settings' slice specs to group keys, with bins fitted where they are asked for or a column is continuous."""

from collections.abc import Mapping, Sequence

from offby.aggregates.keys import Bins, GroupKey, Periods, Values
from offby.config.settings import SliceSpec
from offby.engine.passes import Passes
from offby.engine.profile.probes import ColumnProfile, find_labels, profile_columns, refined
from offby.errors import InputRefused

FEW_VALUES = 30  # a number with no more distinct values than this is a category, not a measurement
DEFAULT_BINS = 5

Edges = Mapping[str, Sequence[float]]  # by "COLUMN/BINS"


class FittedKeys:
    """The key of each spec. It reads nothing where the settings leave nothing open."""

    def __init__(
        self,
        passes: Passes,
        sliced: Sequence[SliceSpec],
        searched: Sequence[SliceSpec],
        clusters: Sequence[SliceSpec],
        earlier: Edges,
    ) -> None:
        self._passes, self._source, self._profiles = passes, passes.source, dict[str, ColumnProfile]()
        in_slices, in_search = self._with_implied_bins(sliced, searched)
        every = [*in_slices, *in_search, *clusters]
        self.edges = self._fitted({(spec.column, spec.bins) for spec in every if isinstance(spec.bins, int)}, earlier)
        self.sliced = dict(zip(sliced, map(self._key, in_slices), strict=True))
        self.searched = list(map(self._key, in_search))
        self.clusters = list(map(self._key, clusters))

    def _with_implied_bins(
        self, sliced: Sequence[SliceSpec], searched: Sequence[SliceSpec]
    ) -> tuple[list[SliceSpec], list[SliceSpec]]:
        """A bare column gets bins if it has many fractions or, in a search, many numbers of any kind."""
        candidates = {spec.column for spec in sliced if spec.bare} & self._source.fractional
        candidates |= {spec.column for spec in searched if spec.bare} & self._source.numeric
        labels = find_labels(self._passes, map(Values, candidates), FEW_VALUES)
        self._profiles = profile_columns(
            self._passes, (column for column, found in labels.items() if not found.complete)
        )

        def binned(specs: Sequence[SliceSpec], columns: set[str]) -> list[SliceSpec]:
            return [
                SliceSpec(column=spec.column, bins=DEFAULT_BINS) if spec.bare and spec.column in columns else spec
                for spec in specs
            ]

        continuous = {column for column, profile in self._profiles.items() if not profile.whole}
        return binned(sliced, continuous), binned(searched, set(self._profiles))

    def _fitted(self, wanted: set[tuple[str, int]], earlier: Edges) -> dict[str, tuple[float, ...]]:
        new = {column for column, bins in wanted if f"{column}/{bins}" not in earlier}
        profiles = self._profiles | profile_columns(self._passes, new - set(self._profiles))
        profiles = refined(self._passes, {column: profiles[column] for column in new})
        return {
            f"{column}/{bins}": tuple(earlier.get(f"{column}/{bins}") or profiles[column].edges(bins))
            for column, bins in sorted(wanted)
        }

    def _key(self, spec: SliceSpec) -> GroupKey:
        if spec.by and spec.column in self._source.numeric:
            raise InputRefused(
                f'Refused {self._source.label}: "{spec.column}" holds numbers, and `by: {spec.by}` needs dates or '
                "times. Save it as a date, or use `bins`."
            )
        if spec.by:
            return Periods(spec.column, spec.by)
        if bins := spec.bins:
            return Bins(spec.column, bins if isinstance(bins, tuple) else self.edges[f"{spec.column}/{bins}"])
        return Values(spec.column, tuple(self._source.orders.get(spec.column, ())))
