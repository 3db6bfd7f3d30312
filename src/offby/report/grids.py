"""Tables as plain text that is yet to be escaped, for the terminal, the pages and the workbook alike."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

Row = dict[str, Any]  # of a stored table

MODELS_ACROSS = 6  # as columns: the most that fit on paper


@dataclass(frozen=True)
class Cell:
    text: str
    detail: str = ""  # in smaller print: an interval, a note
    model: str | None = None  # whose colour marks the cell
    tone: str = ""  # strong, good or bad, or a shade from better-2 to worse-3
    flag: str = ""  # what is wrong here
    bar: float | None = None  # from 0 to 1
    link: str = ""


@dataclass(frozen=True)
class Grid:
    header: list[Cell]
    rows: list[list[Cell]]  # the first cell names the row
    note: str = ""
    numeric: range | list[int] = field(default_factory=list)  # the columns that align right
    left_out: str = ""


def heads(*titles: str) -> list[Cell]:
    return [Cell(title) for title in titles]


def model_heads(models: Sequence[str]) -> list[Cell]:
    return [Cell(model, model=model) for model in models]


def side_by_side(models: list[str], most: int = MODELS_ACROSS) -> Iterator[list[str]]:
    """The models for each of as many tables as it takes."""
    return (models[start : start + most] for start in range(0, len(models), most))
