"""The three layouts as one problem: rows from several sides, at most one per side and id.

Every side's rows are shuffled by a hash of their id. Each partition is then joined on its own, and staged.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa

from offby.errors import InputRefused
from offby.reading.matching.feeds import Feed, Normaliser, Sides, id_hashes
from offby.reading.matching.join import Joined, Joiner
from offby.reading.matching.overlap import Overlap
from offby.reading.problems import Problems
from offby.reading.source import Needs, Source
from offby.reading.staging import StagedFile
from offby.reading.workers import Exchange, Workers
from offby.words import listing


@dataclass(frozen=True)
class Matched:
    source: Source  # the wide rows, one for each id that some model predicted
    unpredicted: int  # outcomes that none did
    unpredicted_in_window: int
    poor_overlaps: list[Overlap]


@dataclass(frozen=True)
class Matcher:
    feeds: Sequence[Feed]  # the outcomes last
    sides: Sides
    needs: Needs  # of the wide rows
    workers: Workers

    @property
    def label(self) -> str:
        return listing(dict.fromkeys(feed.source.label for feed in self.feeds), 3)

    def match(self, ids_as_numbers: bool = True) -> Matched:
        """Stage one wide row for each id, or refuse the inputs."""
        normaliser = Normaliser(self.feeds, self.sides, self.needs, ids_as_numbers, self.workers.share_memory)
        job = Exchange(
            [feed.source for feed in self.feeds],
            normaliser.prepare,
            partial(id_hashes, len(self.needs.ids)),
            sum(feed.source.rows * normaliser.row_bytes(feed) for feed in self.feeds),
            Joiner(normaliser, self.label).join,
            self.label,
        )
        exchanged, files, total, problems = self.workers.exchange(job), [], Joined(), Problems()
        for notes in exchanged.notes:
            problems.merge(notes.problems)
        problems.refuse(self._rows)
        for file, joined in exchanged.partitions:
            files += [file] if file else []
            total.merge(joined)
        if total.has_repeats and any(notes.respelled_an_id for notes in exchanged.notes):
            return self.match(ids_as_numbers=False)  # 1.1 and 1.10 in one file are codes after all
        total.problems.refuse(self._rows)
        if not total.predicted:
            raise InputRefused(f"Refused {self.label}: there are no rows with a prediction.")
        poor = [overlap for overlap in total.overlaps.values() if overlap.is_poor]
        if disjoint := [overlap for overlap in poor if not overlap.both]:
            raise InputRefused(f"Refused {self.label}: {disjoint[0].describe(self.needs.ids)}")
        return Matched(self._source(files, normaliser), total.unpredicted, total.unpredicted_in_window, poor)

    @property
    def _rows(self) -> int:
        return sum(feed.source.rows for feed in self.feeds)

    def _source(self, files: list[StagedFile], normaliser: Normaliser) -> Source:
        coded = pa.dictionary(pa.int32(), pa.string())
        for name, vocabulary in normaliser.vocabularies.items():
            decode = partial(_with_labels, vocabulary.labels.fill_null(""))  # no code points at a null
            files = [file.converted(name, coded, decode) for file in files]
        sources = [feed.source for feed in self.feeds]
        source = Source.of(self.label, files, self.needs)
        numeric = {n for n in self.needs.all if all(n in s.numeric for s in sources if n in s.layout.types)}
        return replace(
            source,
            fractional=frozenset().union(*(feed_source.fractional for feed_source in sources)),
            numeric=source.numeric | numeric,
            orders={name: order for feed_source in sources for name, order in feed_source.orders.items()},
            origins=self._origins(),
        )

    def _origins(self) -> Mapping[str, str]:
        origins = {name: feed.source.label for feed in self.feeds for name in feed.source.layout.types}
        for side, names in enumerate(self.sides.values()):
            label = next(feed.source.label for feed in self.feeds if feed.side == side or feed.model_column)
            origins |= dict.fromkeys(names.values(), label)
        return origins


def _with_labels(labels: pa.Array, codes: pa.Array) -> pa.Array:
    return pa.DictionaryArray.from_arrays(codes, labels, safe=False)
