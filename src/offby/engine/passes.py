"""The two kinds of pass: one that validates every row as it sums, and later ones over rows known to be good."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Generic

from offby.engine.runner import M, Runner
from offby.errors import InputRefused
from offby.reading.batch import Batch
from offby.reading.problems import Tally, repeated_id
from offby.reading.source import Source
from offby.validation.ids import IdHashes, IdRanges, Suspects
from offby.validation.screen import NO_OUTCOME, Ledger, Screen


class Nothing:
    """The summary of a pass that only validates."""

    def add(self, batch: Batch) -> None:
        pass

    def merge(self, other: "Nothing") -> None:
        pass


class _Scored(Generic[M]):
    def __init__(self, screen: Screen, start: Callable[[], M]) -> None:
        self.screen, self.summary = screen, start()

    def add(self, batch: Batch) -> None:
        if len(scored := self.screen.scored(batch)):
            self.summary.add(scored)

    def merge(self, other: "_Scored[M]") -> None:
        self.summary.merge(other.summary)


class _Validated(_Scored[M]):
    def __init__(
        self, screen: Screen, start: Callable[[], M], watch: Callable[[], IdRanges | IdHashes | Nothing]
    ) -> None:
        super().__init__(screen, start)
        self.ledger, self.ids = Ledger(), watch()

    def add(self, batch: Batch) -> None:
        self.screen.check(batch, self.ledger)
        self.ids.add(batch)
        if not self.ledger.problems:  # else the rest is only read so that one message can name every problem
            super().add(batch)

    def merge(self, other: "_Validated[M]") -> None:  # type: ignore[override]
        self.ledger.merge(other.ledger)
        self.ids.merge(other.ids)  # type: ignore[arg-type]
        if not self.ledger.problems:
            super().merge(other)


@dataclass(frozen=True)
class Passes:
    source: Source
    screen: Screen
    runner: Runner
    threads: int

    def again(self, stage: str, columns: Sequence[str], start: Callable[[], M]) -> M:
        """Summarise the scored rows, without validating them."""
        columns = [*columns, *self.screen.deciding_columns]
        return self.runner.fold(stage, self.source, columns, partial(_Scored, self.screen, start)).summary

    def validating(self, columns: Sequence[str], start: Callable[[], M], ledger: Ledger) -> M:
        """Validate all rows into the ledger and summarise those that are scored, or refuse the input."""
        source, screen = self.source, self.screen
        unchecked = screen.ids and not source.origins  # matching has already refused repeated ids
        begin = partial(_Validated, screen, start, self._id_watch() if unchecked else Nothing)
        seen = self.runner.fold("Scoring", source, [*columns, *screen.columns], begin)
        ledger.merge(seen.ledger)
        screen.check_totals(ledger)
        if unchecked and (tally := self.repeated(screen.ids, seen.ids)).rows:
            ledger.problems.add(repeated_id(screen.ids), tally)
        ledger.problems.refuse(ledger.read, source.origins.items())
        if ledger.read == ledger.excluded.total():
            why = f'all {ledger.read:,} rows lack a value in "{screen.actual}"'
            why = why if ledger.excluded[NO_OUTCOME] == ledger.read else "no row has an outcome and every prediction"
            raise InputRefused(
                f"Refused {source.label}: {why if ledger.read else 'it has no rows'}, so none can be scored."
            )
        return seen.summary

    def _id_watch(self) -> Callable[[], IdRanges | IdHashes | Nothing]:
        ids = self.screen.ids
        if len(ids) == 1 and self.runner.glance(self.source, ids, lambda batch: IdRanges.ascend(batch.keys(ids[0]))):
            return partial(IdRanges, ids[0])
        return partial(IdHashes, ids) if self.runner.in_process else Nothing

    def repeated(self, ids: Sequence[str], watch: IdRanges | IdHashes | Nothing | None = None) -> Tally:
        """The rows that share their values in these columns with another. `watch` may have seen them all already."""
        above = -1
        if isinstance(watch, IdRanges) and watch.distinct:
            return Tally()
        while self.source.rows:
            if isinstance(watch, IdHashes):
                repeats = watch.repeats(self.threads, above)
            else:
                repeats = self.runner.repeats(self.source, ids, above)
            if not repeats.rows:
                break
            suspects = self.runner.fold("Checking ids", self.source, ids, partial(Suspects, ids, repeats.hashes))
            if (tally := suspects.confirmed(repeats)).rows or repeats.complete:
                return tally
            above = int(repeats.hashes[-1])
        return Tally()
