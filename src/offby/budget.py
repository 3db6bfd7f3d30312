"""The memory that a run may take, and how it is shared out. The sizes were measured: see docs/performance.md."""

from dataclasses import dataclass

from offby import machine
from offby.words import number

LEAST_BUDGET = 1_000_000_000  # bytes, as is every size here

_DEFAULT_SHARE = 0.75  # of what the machine or container allows
_LIBRARIES = 350e6
_THREAD, _THREAD_PER_COLUMN = 150e6, 4e6  # for reading and working on its batches
_THREADS_SHARE = 0.5
_SUMS_COPIES = 1.5  # beside each thread's own, while they are merged and named
_SORTED_ROW = 400  # of the distributions that are at hand, where every row is kept


@dataclass(frozen=True)
class Allowance:
    sums: float  # what each thread's sums and histograms may grow to
    results: float  # what may be made of them afterwards


@dataclass(frozen=True)
class Budget:
    total: int
    is_set: bool = False  # by the user

    @classmethod
    def of(cls, setting: int | None) -> "Budget":
        if setting:
            return cls(int(setting), is_set=True)
        return cls(max(int(_DEFAULT_SHARE * (machine.usable_memory() or 8 * LEAST_BUDGET)), LEAST_BUDGET))

    @property
    def room(self) -> float:
        """What the job itself may take."""
        return self.total - _LIBRARIES

    def threads(self, wanted: int, columns: int = 0) -> int:
        """Of those wanted, to read so many columns."""
        return max(min(wanted, int(_THREADS_SHARE * self.room // _thread(columns))), 1)

    def kept_rows(self, rows: int, columns: int) -> float | None:
        """What it takes to keep and sort every value, or None if that does not fit beside one thread."""
        size = rows * (8 * columns + _SORTED_ROW)
        return size if size <= self.room - _thread(columns) else None

    def allowance(self, threads: int, columns: int, kept: float) -> "Allowance":
        """For a pass that reads so many columns, and keeps so much of the rows."""
        beside_threads = max(self.room - kept - threads * _thread(columns), self.room / 10)
        return Allowance(beside_threads / (threads + _SUMS_COPIES), max(self.room - kept, self.room / 10) - _THREAD / 2)

    def advice(self) -> str:
        """To end a refusal."""
        whose = "`memory`" if self.is_set else f"{_DEFAULT_SHARE:.0%} of what this machine allows; see `memory`"
        return f"The budget is {gigabytes(self.total)} ({whose})."


def slice_bytes(models: int, metrics: int, scenarios: int) -> int:
    """Of one slice's rows in the result tables, and of what the analyses hold while they make them."""
    return models * (1100 + 190 * metrics + 150 * scenarios)


def gigabytes(size: float) -> str:
    return f"{number(size / 1e9, 2)} GB"


def _thread(columns: int) -> float:
    return _THREAD + _THREAD_PER_COLUMN * columns
