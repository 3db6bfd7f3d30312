"""Failing slices that lie side by side on a scale, such as the hours 16 to 19, and so make one finding."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass

from offby.aggregates.keys import GroupKey, Label, Slicing
from offby.evaluation.evidence import Sliced
from offby.words import BIN, condition


@dataclass(frozen=True)
class Neighbours:
    """A slice alone, or several that differ in one key."""

    positions: list[int]
    where: str  # in words


def neighbours(searched: Sliced, faults: Mapping[int, Hashable]) -> Iterator[Neighbours]:
    """`faults` says what is wrong in the slice at each position. Only slices with the same fault are joined."""
    alike: dict[tuple[int, Hashable], dict[int, list[Label]]] = defaultdict(dict)
    for position, fault in faults.items():
        alike[searched.sums.slicing_numbers[position], fault][position] = searched.names.row(position)["slice_values"]
    for (number, _), labels in alike.items():
        slicing = searched.sums.slicings[number]
        yield from min((list(_along(slicing, axis, labels)) for axis in range(len(slicing))), key=len)


def _along(slicing: Slicing, axis: int, labels: Mapping[int, list[Label]]) -> Iterator[Neighbours]:
    lines: dict[tuple[Label, ...], dict[Label, int]] = defaultdict(dict)
    for position, own in labels.items():
        lines[(*own[:axis], *own[axis + 1 :])][own[axis]] = position
    for line in lines.values():
        for stretch in _stretches(slicing[axis], list(line)):
            conditions = list(map(condition, (key.column for key in slicing), labels[line[stretch[0]]]))
            if len(stretch) > 1:
                conditions[axis] = _range(slicing[axis].column, str(stretch[0]), str(stretch[-1]))
            yield Neighbours([line[label] for label in stretch], " and ".join(conditions))


def _stretches(key: GroupKey, labels: list[Label]) -> list[list[Label]]:
    found: list[list[Label]] = []
    for label in key.in_order(labels) if len(labels) > 1 else labels:
        last = found[-1][-1] if found else None
        if last is not None and label is not None and key.is_next(last, label):
            found[-1].append(label)
        else:
            found.append([label])
    return found


def _range(column: str, first: str, last: str) -> str:
    if BIN.fullmatch(first) and BIN.fullmatch(last):
        return condition(column, f"{first.split(', ')[0]}, {last.split(', ')[1]}")
    return f"{column} is {first} to {last}"
