"""Aggregates as one Arrow table, and back.

There is a row for each slice, and one for each of its runs of periods or clusters. `slicing` names the columns that
are cut, `labels` the slice, `block_by` the column of the periods or clusters, and `block` the run's first. Each term
has a column, which is null in the rows that lack it. The schema's metadata says how each slicing cuts its columns.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offby.aggregates.keys import Bins, Blocks, GroupKey, HoldoutSplit, Names, Periods, Slicing, Values
from offby.aggregates.sums import ActualMoments, Aggregates, BlockSums, SliceSums
from offby.metrics.expression import Floats, Ints

_METADATA = b"offby.aggregates"
_CLASSES: dict[str, Any] = {kind.__name__: kind for kind in (Values, Names, Bins, Periods, HoldoutSplit, Blocks)}


def to_arrow(aggregates: Aggregates) -> pa.Table:
    parts, slicings, blocks = [], [], {blocks.key: blocks for blocks in aggregates.blocks}
    for slicing, sums in aggregates.slicings.items():
        part = _slice_rows(slicing, sums)
        parts.append(part)
        parts += [_cell_rows(part, cells, blocks[key]) for key, cells in sums.by_block.items()]
        by_block = [
            {"key": key, "cells": len(cells.slices), "run_starts": cells.run_starts.tolist()}
            for key, cells in sums.by_block.items()
        ]
        slicings.append({"keys": slicing, "slices": len(sums), "by_block": by_block})
    about = {name: getattr(aggregates, name) for name in ("weight_column", "blocks", "approximate")}
    metadata = json.dumps(about | {"slicings": slicings}, default=_as_json)
    return pa.concat_tables(parts, promote_options="default").replace_schema_metadata({_METADATA: metadata})


def from_arrow(table: pa.Table) -> Aggregates:
    """The table must be as `to_arrow` made it, with its rows in their order."""
    about, slicings, row = json.loads(table.schema.metadata[_METADATA], object_hook=_from_json), {}, 0
    for described in about.pop("slicings"):
        slices = table.slice(row, described["slices"])
        row, by_block = row + len(slices), {}
        for blocks in described["by_block"]:
            cells = table.slice(row, blocks["cells"])
            row += len(cells)
            by_block[blocks["key"]] = BlockSums(
                np.array(blocks["run_starts"]), _ints(cells, "slice"), _ints(cells, "run"), _unprefixed("sum", cells)
            )
        slicings[tuple(described["keys"])] = _slice_sums(slices, len(described["keys"]), by_block)
    return Aggregates(slicings, about["weight_column"], about["blocks"], tuple(about["approximate"]))


def labels_as_lists(labels: Sequence[pa.Array]) -> pa.Array:
    """Per slice, its label under each key. Without keys there is one slice."""
    flat, keys, slices = (
        pa.concat_arrays([*labels, pa.array([], pa.string())]),
        len(labels),
        len(labels[0]) if labels else 1,
    )
    by_slice = flat.take(np.arange(len(flat)).reshape(keys, slices).T.ravel())
    return pa.ListArray.from_arrays(np.arange(slices + 1, dtype=np.int32) * keys, by_slice)


def _slice_rows(slicing: Slicing, sums: SliceSums) -> pa.Table:
    columns = {
        "slicing": pa.repeat(", ".join(key.column for key in slicing), len(sums)),
        "labels": labels_as_lists(sums.labels),
    }
    columns |= _prefixed("sum", sums.totals) | _prefixed("max", sums.maxima)
    columns |= _prefixed("actual", vars(sums.actuals) if sums.actuals else {})
    for term, levels in sums.quantiles.items():
        columns |= _prefixed("quantile", {f"{float(level)} {term}": values for level, values in levels.items()})
    return pa.table(columns)


def _cell_rows(slices: pa.Table, cells: BlockSums, blocks: Blocks) -> pa.Table:
    first_blocks = cells.run_starts[cells.runs]
    named = blocks.label_array.take(first_blocks) if blocks.labels else pa.array(first_blocks).cast(pa.string())
    columns = {name: slices[name].take(cells.slices) for name in ("slicing", "labels")}
    positions = {"slice": cells.slices.astype(np.int64), "run": cells.runs.astype(np.int64)}
    return pa.table(
        columns
        | {"block_by": pa.repeat(blocks.key.column, len(named)), "block": named}
        | positions
        | _prefixed("sum", cells.totals)
    )


def _slice_sums(slices: pa.Table, key_count: int, by_block: Mapping[GroupKey, BlockSums]) -> SliceSums:
    quantiles: dict[str, dict[float, Floats]] = {}
    for name, values in _unprefixed("quantile", slices).items():
        level, _, term = name.partition(" ")
        quantiles.setdefault(term, {})[float(level)] = values
    moments = _unprefixed("actual", slices)
    return SliceSums(
        tuple(pc.list_element(slices["labels"], key).combine_chunks() for key in range(key_count)),
        _unprefixed("sum", slices),
        _unprefixed("max", slices),
        quantiles,
        ActualMoments(**moments) if moments else None,
        by_block,
    )


def _prefixed(kind: str, columns: Mapping[str, Floats]) -> dict[str, Floats]:
    return {f"{kind} {name}": values for name, values in columns.items()}


def _unprefixed(kind: str, table: pa.Table) -> dict[str, Floats]:
    names = (name for name in table.column_names if name.startswith(f"{kind} ") and not table[name].null_count)
    return {name.removeprefix(f"{kind} "): table[name].to_numpy() for name in names}


def _ints(table: pa.Table, column: str) -> Ints:
    return table[column].to_numpy()


def _as_json(value: Any) -> dict[str, Any]:
    return {"class": type(value).__name__} | {field.name: getattr(value, field.name) for field in fields(value)}


def _from_json(found: dict[str, Any]) -> Any:
    if "class" not in found:
        return found
    kind = _CLASSES[found.pop("class")]
    return kind(**{name: tuple(value) if isinstance(value, list) else value for name, value in found.items()})
