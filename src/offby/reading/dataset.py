"""From the opened inputs to one source of wide rows, whatever the layout of the user's files."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import pyarrow as pa

from offby.config.settings import MAX_MODELS, Config, SliceSpec
from offby.errors import InputRefused, PassingFault
from offby.reading import roles
from offby.reading.backtests.horizon import CUTOFF, TIME, horizon
from offby.reading.backtests.scales import Scales, by_series, scales_of
from offby.reading.backtests.training import Roles, Training
from offby.reading.batch import Derived
from offby.reading.files import Described, find_column
from offby.reading.inputs import Input
from offby.reading.matching.feeds import Feed
from offby.reading.matching.matcher import Matched, Matcher
from offby.reading.opening import Opened, Opener
from offby.reading.partitions import meaning
from offby.reading.source import Needs, Source, no_columns
from offby.reading.staging import MAX_THREADS, Scratch
from offby.reading.time_columns import with_times
from offby.reading.workers import Here, Workers, distinct_labels
from offby.signals import cleaning_up_on_sigterm
from offby.storage import Location, writing
from offby.words import listing, sentence

SCALE, RMS_SCALE = "(scale)", "(rms scale)"


class Dataset:
    """The opened inputs."""

    def __init__(
        self, config: Config, inputs: list[Input], threads: int, cleanup: ExitStack, cluster: Workers | None
    ) -> None:
        self.inputs, self._opener = inputs, Opener(config, Scratch(cleanup), min(threads, MAX_THREADS))
        self._workers = cluster or Here(self._opener.scratch, self._opener.threads)
        self._opened = list(map(self._opener.open, inputs))
        self.predictions = [opened for opened in self._opened if opened.given.role == "predictions"]
        self.outcomes = next((opened for opened in self._opened if opened.given.role == "actuals"), None)
        self.matched: Matched | None = None
        self.training: Training | None = None
        self.scales: Scales | None = None  # of its series
        outcomes = self.outcomes.files[0] if self.outcomes else None
        by_file = self.predictions[0].given.model is not None
        chosen = roles.resolve(config, self.predictions[0].files[0], outcomes, by_file)
        self.config, self.choice = (
            config.model_copy(update={"columns": chosen.columns, "levels": self._levels(config)}),
            chosen.explanation,
        )
        self.sides = self._sides()
        by_convention = not roles.prediction_columns(config.columns) and len(chosen.columns.predictions) == 1
        if by_convention and None in self.sides:
            self._refuse_pooled_models()

    @classmethod
    @contextmanager
    def opened(cls, config: Config, inputs: list[Input], threads: int, cluster: Workers | None) -> Iterator["Dataset"]:
        """At the end, what was staged on disk is removed, and a file that has changed voids the result or refusal."""
        with cleaning_up_on_sigterm(), ExitStack() as cleanup:
            dataset = None
            try:
                yield (dataset := cls(config, inputs, threads, cleanup, cluster))
            except InputRefused as refusal:
                _check_unchanged(inputs)
                if dataset and (likely_causes := dataset.mismatches()):
                    raise InputRefused(f"{likely_causes[0]}\n{refusal}") from None
                raise
            _check_unchanged(inputs)

    @property
    def skipped(self) -> list[Location]:
        """The files that lie among the data but hold no table."""
        notes = [file for given in self.inputs for found in given.listings for file in found.skipped]
        return notes + [file for opened in self._opened for file in opened.empty]

    def mismatches(self) -> list[str]:
        """A sentence for each side that shares few of its ids with the others."""
        overlaps = self.matched.poor_overlaps if self.matched else []
        return [sentence(overlap.describe(self.config.columns.id)) for overlap in overlaps]

    def source(self, needs: Needs, fallbacks: Mapping[str, str]) -> Source:
        """The wide rows with these columns. A model's columns go by the names in `sides`."""
        counts_horizon = roles.HORIZON in needs.all and not self._has(roles.HORIZON) and self._has(CUTOFF)
        stored = needs.only(set(needs.all) - {SCALE, RMS_SCALE, *([roles.HORIZON] if counts_horizon else [])})
        if counts_horizon:
            stored = replace(stored, times=tuple(dict.fromkeys([*stored.times, TIME, CUTOFF])))
        with writing("the temporary folder"):
            if self.outcomes or None not in self.sides:
                source = self._match(stored)
            else:
                source = self._alone(self.predictions[0], stored)
            derived = self._scales(source) if self.config.training else {}
        if counts_horizon:
            derived[roles.HORIZON] = horizon(source, self.config.columns.series)
        types = {**source.layout.types, **dict.fromkeys(derived, pa.float64())}
        layout = replace(source.layout, types=types, derived=derived, fallbacks=fallbacks)
        return replace(source, layout=layout, numeric=source.numeric | set(derived))

    def as_written(self, predictions: Opened, files: Sequence[Described], columns: Iterable[str]) -> Source:
        """Some files of one input, before any matching."""
        chosen = set(map(id, files))
        typed, text = (
            [f for f in predictions.typed if id(f) in chosen],
            [f for f in predictions.text if id(f) in chosen],
        )
        given = replace(predictions.given)  # whose count of rows is that of all its files
        return self._opener.source(Opened(given, typed, text), Needs(others=tuple(columns)))

    def columns_of(self, model: str) -> list[str]:
        """In the wide rows: that of its point prediction or else, without one, those of its quantiles."""
        columns, side = self.config.columns, model if model in self.sides else None
        name = columns.models[0] if side else model
        own = [name] if name in columns.predictions else columns.quantiles[name].values()
        return [self.sides[side][column] for column in own]

    def times_not_used(self) -> list[str]:
        """The columns of dates or times, where the settings say nothing of how rows depend on each other."""
        columns = self.config.columns
        if columns.time or columns.cluster or columns.series or self.config.intervals.independent:
            return []
        return self.predictions[0].files[0].time_columns()

    def _sides(self) -> dict[str | None, dict[str, str]]:
        """Per model that the data names, {its column in the file: its column in the wide rows}. Else one side, None."""
        columns, own = self.config.columns, roles.prediction_columns(self.config.columns)
        names = [opened.given.model for opened in self.predictions]
        if columns.model:
            source = self._opener.source(self.predictions[0], _only_models(columns.model))
            names = [*distinct_labels(source, columns.model, MAX_MODELS, self._workers)]
            if len(names) > MAX_MODELS:
                raise InputRefused(
                    f'Refused {source.label}: "{columns.model}" names more than {MAX_MODELS} models, the limit.'
                )
            if not names:
                raise InputRefused(f'Refused {source.label}: no row names a model in "{columns.model}".')
        return {name: {column: column if name is None else f"{column} ({name})" for column in own} for name in names}

    def _levels(self, config: Config) -> dict[str, list[SliceSpec]]:
        """A backtest is summed within each cutoff, so that windows which overlap are never added together."""
        cutoff = [SliceSpec(column=CUTOFF)] if config.levels and self._has(CUTOFF) else []
        return {name: list(dict.fromkeys([*specs, *cutoff])) for name, specs in config.levels.items()}

    def _refuse_pooled_models(self) -> None:
        """A long file that is read by convention alone would have its models scored as one."""
        opened, [column] = self.predictions[0], self.config.columns.predictions
        if "model" not in roles.mentioned(self.config) and all(find_column(file, "model") for file in opened.files):
            names = distinct_labels(self._opener.source(opened, _only_models("model")), "model", 1, self._workers)
            if len(names) > 1:
                raise InputRefused(
                    f'Refused {opened.given.label}: "model" has several values ({listing(names, 3)}). If they are the '
                    f"models to compare, add --model model --id COLUMN. If not, add --prediction {column}."
                )

    def _has(self, column: str) -> bool:
        return any(opened.has(column) for opened in self._opened if opened.given.role != "training")

    def _alone(self, opened: Opened, needs: Needs) -> Source:
        return with_times([self._opener.source(opened, needs)], self.config.time_format)[0]

    def _match(self, needs: Needs) -> Source:
        columns, inputs = self.config.columns, [*self.predictions, *filter(None, [self.outcomes])]
        of_models = {wide for names in self.sides.values() for wide in names.values()}
        shared = [name for name in needs.all if name not in of_models]
        if lacking := [name for name in shared if not self._has(name)]:
            raise no_columns({name: [opened.files[0] for opened in inputs] for name in lacking})
        sources = [self._opener.source(opened, self._needs_of(opened, needs.only(shared))) for opened in inputs]
        sources = with_times(sources, self.config.time_format)
        feeds = [
            Feed(source, model_column=columns.model) if columns.model else Feed(source, side)
            for side, source in enumerate(sources[: len(self.predictions)])
        ]
        if self.outcomes:
            feeds.append(Feed(sources[-1], in_window=self._in_window(self.outcomes.given)))
        sides = {name or "": names for name, names in self.sides.items()}
        self.matched = Matcher(feeds, sides, needs, self._workers).match()
        return self.matched.source

    def _needs_of(self, opened: Opened, shared: Needs) -> Needs:
        """The shared columns that one input of a match has, and those that it must have."""
        columns = self.config.columns
        present = {name for name in shared.all if name in columns.id or opened.has(name)}
        if opened is self.outcomes:
            return shared.only({*present, columns.actual or ""})
        if self.outcomes:  # their file alone decides the outcome
            present.discard(columns.actual or "")
        needs = shared.only(present)
        needs = replace(needs, numbers=(*needs.numbers, *roles.prediction_columns(columns)))
        model = (columns.model,) if columns.model else ()
        return replace(needs, groups=(*needs.groups, *model), names=model)

    def _in_window(self, outcomes: Input) -> frozenset[str] | None:
        """The files of outcomes that lie in a partition which the filter kept of the predictions."""
        if not self.config.partitions:
            return None
        kept = [file.partitions for opened in self.predictions for file in opened.given.files]
        inside = set[str]()
        for keys in {tuple(file.partitions) for file in outcomes.files}:
            if kept and set(self.config.partitions) <= set(common := [key for key in keys if key in kept[0]]):
                window = {tuple(meaning(partition.get(key)) for key in common) for partition in kept}
                alike = (file for file in outcomes.files if tuple(file.partitions) == keys)
                inside |= {str(f.location) for f in alike if tuple(meaning(f.partitions[k]) for k in common) in window}
        return frozenset(inside)

    def _scales(self, source: Source) -> dict[str, Derived]:
        columns = self.config.columns
        assert columns.series and columns.time and columns.actual and self.config.training
        needs = Needs(numbers=(columns.actual,), groups=(columns.series,), times=(columns.time,))
        roles, history = Roles(columns.series, columns.time, columns.actual), self._alone(self._opened[-1], needs)
        self.training = Training(source, history, roles, self._opener.scratch, self._opener.threads)
        self.scales = scales_of(self.training, self.config.training)
        return {
            name: by_series(self.training, values) for name, values in zip((SCALE, RMS_SCALE), self.scales, strict=True)
        }


def _only_models(column: str) -> Needs:
    return Needs(groups=(column,), names=(column,))


def _check_unchanged(inputs: list[Input]) -> None:
    if changed := [file for given in inputs for found in given.listings for file in found.changed()]:
        raise PassingFault(f"{listing(changed, 3)} changed while offby was reading. Nothing was written; run again.")
