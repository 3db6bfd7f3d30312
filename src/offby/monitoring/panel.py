"""The history as one matrix per model, metric and slicing: a row for each slice and a column for each period."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offby.aggregates.sums import ROWS, WITHOUT_OUTCOME
from offby.metrics.expression import Floats, Ints, Truths
from offby.metrics.ratios import Form
from offby.monitoring import meaning
from offby.monitoring.ledger import Ledger, Period
from offby.monitoring.stored import RunSums, evaluate
from offby.words import natural_key

OVERALL = meaning.of_slicing(())


@dataclass(frozen=True)
class Series:
    """`slicing` goes by its meaning."""

    model: str
    metric: str
    slicing: str


@dataclass(frozen=True)
class Panel:
    labels: pa.Array  # of the slices, joined
    form: Form
    rows: Floats
    without_outcome: Floats
    numerator: Floats  # NaN where the metric is undefined
    denominator: Floats
    squares: Floats

    @property
    def values(self) -> Floats:
        return self.form.value(self.numerator, self.denominator)

    def pooled(self, chosen: Truths) -> Floats:
        """Each slice's value over the chosen periods in which it has one."""
        counts = chosen & ~np.isnan(self.numerator)
        return self.form.value(*(matrix.sum(axis=1, where=counts) for matrix in (self.numerator, self.denominator)))


@dataclass(frozen=True)
class _Cells:
    """Of one slicing, from runs that have the same recipes."""

    run: RunSums  # one of them
    table: pa.Table  # of all slicings
    rows: Ints
    places: Ints  # in a panel's flattened matrix


class DataHistory:
    """The newest run says what each metric and slicing means. Sums that mean something else are left out."""

    def __init__(self, runs: Sequence[RunSums], leading: RunSums | None = None) -> None:
        """The newest first. A `leading` one says in its place what things mean, and its rows count as any other's."""
        self.newest, self._runs = leading or runs[0], runs
        kinds: dict[str, RunSums] = {}
        self._kinds = [kinds.setdefault(_kind(run), run) for run in runs]
        self._examples = list(kinds.values())
        self._ledger, self._tables, self._cells = cache(self._new_ledger), cache(self._read), cache(self._of_slicing)

    def series(self) -> Iterator[Series]:
        for model, recipes in self.newest.contents.recipes.items():
            yield from (
                Series(model, metric, slicing) for metric in recipes for slicing in self.newest.outline["slicings"]
            )

    def ledger(self, series: Series) -> Ledger:
        return self._ledger(frozenset(run for run in self._examples if not self._difference(run, series)))

    def ledger_of_rows(self) -> Ledger:
        """Of all the runs with this time column and period, whatever they summed."""
        return self._ledger(frozenset(run for run in self._examples if _clock(run) == _clock(self.newest)))

    def left_out(self, series: Series) -> dict[str, int]:
        """Why earlier runs cannot be compared, and how many."""
        reasons = ((self._difference(run, series), run) for run in self._examples)
        found: dict[str, int] = {}
        for reason, example in reasons:
            found |= {reason: found.get(reason, 0) + self._kinds.count(example)} if reason else {}
        return found

    def panel(self, series: Series, periods: Sequence[Period]) -> Panel:
        """The periods are those of the series' ledger."""
        labels, parts = self._cells(tuple(periods), series.slicing)
        shape = len(labels), len(periods)
        sums = np.zeros((5, shape[0] * shape[1]))
        for cells in parts:
            recipe = cells.run.contents.recipe(self._name_in(cells.run, series.model) or "", series.metric)
            numerator, denominator, squares, outside = (
                evaluate(total, cells.table, cells.rows)
                for total in (recipe.numerator, recipe.denominator, recipe.squares, recipe.outside)
            )
            counts = (cells.table[name].to_numpy().take(cells.rows) for name in (ROWS, WITHOUT_OUTCOME))
            for total, values in zip(
                sums, (*counts, np.where(outside > 0, np.nan, numerator), denominator, squares), strict=True
            ):
                total += np.bincount(cells.places, values, len(total))
        return Panel(labels, self.newest.contents.recipe(series.model, series.metric).form, *sums.reshape(5, *shape))

    def _difference(self, run: RunSums, series: Series) -> str | None:
        theirs, ours = run.outline, self.newest.outline
        if _clock(run) != _clock(self.newest):
            return "another time column, zone or period"
        if not (model := self._name_in(run, series.model)):
            return f"no model {series.model}"
        if series.metric not in theirs["models"][model]:
            return f"no {series.metric}"
        if theirs["metrics"][series.metric] != ours["metrics"][series.metric]:
            return f"another meaning of {series.metric}"
        return None if series.slicing in theirs["slicings"] else "other slices or bins"

    def _name_in(self, run: RunSums, model: str) -> str | None:
        """What a run calls a model of the newest. A lone model may change its name, unless some run has both."""
        first, *others = names = list(run.outline["models"])
        if model in names:
            return model
        are_two = any({first, model} <= set(other.outline["models"]) for other in self._examples)
        return None if others or are_two or len(self.newest.outline["models"]) > 1 else first

    def _new_ledger(self, examples: frozenset[RunSums]) -> Ledger:
        return Ledger([run for run, example in zip(self._runs, self._kinds, strict=True) if example in examples])

    def _read(self, periods: tuple[Period, ...]) -> list[tuple[RunSums, pa.Table]]:
        """The chosen cells with their `column` in a panel, in one table for each set of recipes."""
        columns: dict[RunSums, Ints] = {}
        for column, period in enumerate(periods):
            for piece in period.pieces:
                if piece.run not in columns:
                    columns[piece.run] = np.full(len(piece.run.contents.pieces), -1)
                columns[piece.run][piece.number] = column
        found = []
        for _, alike in groupby(sorted(columns, key=lambda run: run.run_id), lambda run: run.contents.recipes):
            runs, tables = list(alike), []
            for run in runs:
                table = run.read_cells(np.flatnonzero(columns[run] >= 0).tolist())
                column = columns[run][table["piece"].to_numpy()]
                table = table.append_column("column", pa.array(column))
                tables.append(table if (column >= 0).all() else table.filter(column >= 0))
            found.append((runs[0], pa.concat_tables(tables).unify_dictionaries().combine_chunks()))
        return found

    def _of_slicing(self, periods: tuple[Period, ...], slicing: str) -> tuple[pa.Array, list[_Cells]]:
        tables = self._tables(periods)
        chosen = [np.flatnonzero(pc.equal(table["slicing"], slicing).to_numpy()) for _, table in tables]
        named = [table["labels"].take(rows).combine_chunks() for (_, table), rows in zip(tables, chosen, strict=True)]
        distinct = {label for part in named for label in part.unique().to_pylist()}
        distinct |= {""} if slicing == OVERALL else set()  # also where no period has rows
        labels = pa.array(sorted(distinct, key=natural_key), pa.string())
        parts = []
        for (run, table), rows, part in zip(tables, chosen, named, strict=True):
            slices = pc.index_in(part.dictionary, labels).take(part.indices).to_numpy().astype(np.int64)
            parts.append(_Cells(run, table, rows, slices * len(periods) + table["column"].to_numpy().take(rows)))
        return labels, parts


def _clock(run: RunSums) -> tuple[str, ...]:
    return run.outline["time"], run.outline["zone"], run.period


def _kind(run: RunSums) -> str:
    """Equal for runs whose sums mean the same."""
    return repr([run.outline[key] for key in ("time", "zone", "period", "models", "metrics", "slicings")])
