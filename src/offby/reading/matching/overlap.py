"""How many ids two sides have in common, and what to say when that is few."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from offby.words import listing

# Of the smaller side's ids. Late outcomes and a long history of them each leave only one side mostly unmatched.
FEW = 0.5


@dataclass(frozen=True)
class Overlap:
    left_name: str
    right_name: str
    left: int
    right: int
    both: int
    left_example: str | None = None  # an id that only this side has
    right_example: str | None = None

    def __add__(self, other: "Overlap") -> "Overlap":
        return replace(
            self,
            left=self.left + other.left,
            right=self.right + other.right,
            both=self.both + other.both,
            left_example=self.left_example or other.left_example,
            right_example=self.right_example or other.right_example,
        )

    @property
    def is_poor(self) -> bool:
        return bool(self.left_example and self.right_example) and (
            not self.both or self.both < FEW * min(self.left, self.right)
        )

    def describe(self, id_columns: Sequence[str]) -> str:
        """Completes "Refused FILE: "."""
        few = f"only {self.both:,} of {min(self.left, self.right):,} ids match" if self.both else "no ids match"
        return (
            f'{few} in {listing(id_columns)}: {self.left_name} has "{self.left_example}", and {self.right_name} has '
            f'"{self.right_example}". Check that both cover the same rows and spell their ids alike; for dates, '
            "set `time_format` (--time-format)."
        )
