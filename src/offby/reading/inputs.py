"""From the settings to one source of wide rows, whatever the layout of the user's files."""

import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

import pyarrow as pa

from offby.config.settings import MAX_MODELS, Config
from offby.errors import ConfigError, InputRefused, PassingFault
from offby.reading import backtest, delimited, roles
from offby.reading.files import BATCH_ROWS, File, find_column
from offby.reading.frames import FrameFile
from offby.reading.listing import Listed, Listing, each_once, list_files
from offby.reading.matching import Feed, Matcher
from offby.reading.parquet import ParquetFile
from offby.reading.source import Needs, Source, distinct_labels, no_columns
from offby.reading.time_columns import with_times
from offby.storage import Location, writing
from offby.words import listing

SCALE, RMS_SCALE = "(scale)", "(rms scale)"


@dataclass
class Input:
    """The files or the frame that play one role."""

    role: str  # predictions, actuals or training
    model: str | None = None
    listings: list[Listing] = field(default_factory=list)
    frame: Any = None
    sheets: list[File] = field(default_factory=list)
    rows: int | None = None

    @property
    def label(self) -> str:
        frame = f"the frame of {self.model or self.role}"
        return listing((each.root for each in self.listings), 3) if self.listings else frame

    @property
    def files(self) -> list[Listed]:
        listed = [file for each in self.listings for file in each.files]
        return each_once(listed) if len(self.listings) > 1 else listed

    def describe(self) -> dict[str, Any]:
        return {
            "role": self.role,
            "model": self.model,
            "path": self.label if self.listings else None,
            "files": len(self.files),
            "rows": self.rows,
            "fingerprint": "+".join(each.fingerprint for each in self.listings) or None,
        }


def locate(config: Config, frames: Mapping[str, Any] | None = None) -> list[Input]:
    """List the inputs without opening them. `frames` replace the settings `predictions` and `actuals`."""
    frames = frames or {}

    def one(role: str, model: str | None, given: Any) -> Input:
        if not (isinstance(given, list) and all(isinstance(each, str) for each in given)):
            return Input(role, model, frame=given)
        return Input(role, model, [list_files(each, config, filtered=role == "predictions") for each in given])

    predictions = frames.get("predictions", config.predictions or None)
    if predictions is None:
        raise ConfigError("There is nothing to evaluate. Name a file or folder, or set `predictions` in the config.")
    by_model: Mapping[Any, Any] = predictions if isinstance(predictions, dict) else {None: predictions}
    if len(by_model) > MAX_MODELS:
        raise ConfigError(f"`predictions` names {len(by_model)} models, and the limit is {MAX_MODELS}.")
    inputs = [one("predictions", model, given) for model, given in by_model.items()]
    if (actuals := frames.get("actuals", config.actuals or None)) is not None:
        inputs.append(one("actuals", None, actuals))
    return [*inputs, one("training", None, [config.training.path])] if config.training else inputs


def _check_unchanged(inputs: list[Input]) -> None:
    if changed := [file for each in inputs for found in each.listings for file in found.changed()]:
        raise PassingFault(f"{listing(changed, 3)} changed while offby was reading. Nothing was written; run again.")


class _Opener:
    """Opens an input's files as sheets, and owns the temporary folder that conversions need."""

    def __init__(self, config: Config, cleanup: ExitStack) -> None:
        self.config, self._cleanup, self._copies = config, cleanup, count()

    @property
    def staged(self) -> bool:
        return "scratch" in vars(self)

    @cached_property
    def scratch(self) -> Path:
        return Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="offby-")))

    def sheets(self, given: Input) -> list[File]:
        if not given.listings:
            return [FrameFile(given.frame, given.label)]
        partitions, problems = {file.location: file.constants for file in given.files}, list[str]()
        files = list(partitions)
        if len({delimited.is_delimited(file) for file in files}) > 1:
            odd = min(([f for f in files if delimited.is_delimited(f) == each] for each in (True, False)), key=len)
            raise InputRefused(
                f"Refused {given.label}: it mixes text and parquet files, such as {odd[0]}. "
                "Choose one kind with a pattern, such as FOLDER/*.parquet."
            )

        def open_one(file: Location) -> File | None:
            try:
                if other := re.search(r"(?i)\.(ya?ml|xlsx?|zip|feather|arrow|orc|jsonl?|pkl)$", file.name):
                    advice = "Give a config with -c." if other[1].lower().endswith("ml") else "Save it as one of those."
                    raise InputRefused(f"Refused {file}: offby reads parquet and CSV files, not {other[0]}. {advice}")
                return ParquetFile(
                    self._converted(file) if delimited.is_delimited(file) else file, partitions[file], str(file)
                )
            except InputRefused as problem:
                problems.append(str(problem))
                return None

        if files[0].local:
            sheets = list(map(open_one, files))
        else:
            with ThreadPoolExecutor(1 if delimited.is_delimited(files[0]) else 16) as pool:
                sheets = list(pool.map(open_one, files))
        if problems:
            raise InputRefused("\n".join(sorted(problems)[:10] + ["(and more files)"] * (len(problems) > 10)))
        return [sheet for sheet in sheets if sheet]

    def _converted(self, file: Location) -> Location:
        columns = self.config.columns
        wanted = [*roles.mentioned(self.config), *roles.ACTUAL_NAMES, *roles.PREDICTION_NAMES, *roles.BACKTEST_KEYS]
        with writing("the temporary folder"):
            target = Location.at(self.scratch / f"converted-{next(self._copies)}.parquet")
            delimited.convert(file, target, self.config.csv, wanted, [*columns.id, columns.model or ""])
        return target


def peek(config: Config) -> pa.RecordBatch:
    """The first rows of the predictions, with all their columns."""
    with ExitStack() as cleanup:
        given = locate(config)[0]
        for sheet in _Opener(config, cleanup).sheets(given):
            for fragment in sheet.fragments(sheet.names):
                return next(fragment.read(sheet.names, [], BATCH_ROWS))
    raise InputRefused(f"Refused {given.label}: it has no rows.")


class Dataset:
    """The opened inputs."""

    def __init__(self, config: Config, inputs: list[Input], threads: int, cleanup: ExitStack) -> None:
        self.config, self.inputs, self.threads = config, inputs, threads
        self._opener, self.unpredicted = _Opener(config, cleanup), 0
        for each in inputs:
            each.sheets = self._opener.sheets(each)
        self.predictions = [each for each in inputs if each.role == "predictions"]
        self.outcomes = next((each for each in inputs if each.role == "actuals"), None)
        outcomes = self.outcomes.sheets[0] if self.outcomes else None
        by_file = self.predictions[0].model is not None
        columns, self.choice = roles.resolve(config, self.predictions[0].sheets[0], outcomes, by_file)
        self.config = config.model_copy(update={"columns": columns})
        self.sides = self._sides()
        if not roles.prediction_columns(config.columns) and len(columns.predictions) == 1 and None in self.sides:
            self._refuse_pooled_models()

    @classmethod
    @contextmanager
    def opened(cls, config: Config, inputs: list[Input], threads: int) -> Iterator["Dataset"]:
        """At the end, what was staged on disk is removed, and a file that has changed voids the result or refusal."""
        with ExitStack() as cleanup:
            try:
                yield cls(config, inputs, threads, cleanup)
            except InputRefused:
                _check_unchanged(inputs)
                raise
            _check_unchanged(inputs)

    @property
    def staged(self) -> bool:
        """Whether the rows are read from copies on this machine's disk."""
        return self._opener.staged

    def source(self, needs: Needs) -> Source:
        """The wide rows with these columns. A model's columns go by the names in `sides`."""
        derived = [SCALE, RMS_SCALE] if self.config.training else []
        if roles.HORIZON in needs.all and not self._has(roles.HORIZON) and self._has("cutoff"):
            derived.append(roles.HORIZON)
            needs = replace(needs, times=(*needs.times, "ds", "cutoff"))
        stored = needs.only(set(needs.all) - set(derived))
        with writing("the temporary folder"):
            source = self._matched(stored) if self.outcomes or None not in self.sides else self._wide(stored)
            return self._with_derived(source, derived)

    def as_written(self, columns: Iterable[str] | None) -> Iterator[Source]:
        """Each input of predictions before any matching, with those of the columns that it has, or with all."""
        for each in self.predictions:
            names = [name for name in columns or () if find_column(each.sheets[0], name)] or each.sheets[0].names
            yield self._source(each, Needs(others=tuple(names)))

    def _sides(self) -> dict[str | None, dict[str, str]]:
        """Per model that the data names, {its column in the file: its column in the wide rows}. Else one side, None."""
        columns, own = self.config.columns, roles.prediction_columns(self.config.columns)
        names = [each.model for each in self.predictions]
        if columns.model:
            source = self._source(self.predictions[0], Needs(groups=(columns.model,)))
            names = [*distinct_labels(source, columns.model, MAX_MODELS)]
            if len(names) > MAX_MODELS:
                raise InputRefused(
                    f'Refused {source.label}: "{columns.model}" names more than {MAX_MODELS} models, the limit.'
                )
            if not names:
                raise InputRefused(f'Refused {source.label}: no row names a model in "{columns.model}".')
        return {name: {column: column if name is None else f"{column} ({name})" for column in own} for name in names}

    def _refuse_pooled_models(self) -> None:
        """A long file that is read by convention alone would have its models scored as one."""
        given, [column] = self.predictions[0], self.config.columns.predictions
        if "model" not in roles.mentioned(self.config) and all(find_column(sheet, "model") for sheet in given.sheets):
            names = distinct_labels(self._source(given, Needs(groups=("model",))), "model", 1)
            if len(names) > 1:
                raise InputRefused(
                    f'Refused {given.label}: "model" has several values ({listing(names, 3)}). If they are the models '
                    f"to compare, add --model model --id COLUMN. If not, add --prediction {column}."
                )

    def times_not_used(self) -> list[str]:
        """The columns of dates or times, where the settings say nothing of how rows depend on each other."""
        columns, sheet = self.config.columns, self.predictions[0].sheets[0]
        if columns.time or columns.cluster or columns.series or self.config.intervals.independent:
            return []
        return sheet.time_columns()

    def _has(self, column: str) -> bool:
        return any(find_column(each.sheets[0], column) for each in self.inputs if each.role != "training")

    def _source(self, given: Input, needs: Needs) -> Source:
        source = with_times([Source.of(given.label, given.sheets, needs)], self.config.time_format)[0]
        given.rows = source.rows or given.rows
        return source

    def _wide(self, needs: Needs) -> Source:
        return self._source(self.predictions[0], needs)

    def _matched(self, needs: Needs) -> Source:
        columns = self.config.columns
        spread = {wide for names in self.sides.values() for wide in names.values()}
        shared = [name for name in needs.all if name not in spread]
        sheets = [each.sheets[0] for each in self.inputs if each.role != "training"]
        if lacking := [name for name in shared if not self._has(name)]:
            raise no_columns(dict.fromkeys(lacking, sheets))

        def feed(given: Input, required: list[str], **side: Any) -> Feed:
            has = [n for n in shared if n in columns.id or any(find_column(sheet, n) for sheet in given.sheets)]
            if self.outcomes and given is not self.outcomes:  # the file of outcomes alone decides the outcome
                has = [name for name in has if name != columns.actual]
            own, model = needs.only(has), [side["model"]] if side.get("model") else []
            own = replace(own, numbers=(*own.numbers, *required), groups=(*own.groups, *model))
            return Feed(self._source(given, own), **side)

        own = roles.prediction_columns(columns)
        feeds = [
            feed(each, own, side=None if columns.model else at, model=columns.model)
            for at, each in enumerate(self.predictions)
        ]
        if self.outcomes:
            feeds.append(feed(self.outcomes, [columns.actual or ""]))
        matcher = Matcher(feeds, {name or "": names for name, names in self.sides.items()}, columns.id, needs)
        source = matcher.match(self._opener.scratch, self.threads)
        self.unpredicted = matcher.unpredicted
        return source

    def _with_derived(self, source: Source, names: list[str]) -> Source:
        derived, c = {}, self.config.columns
        if roles.HORIZON in names:
            derived[roles.HORIZON] = backtest.horizon(source)
        if self.config.training:
            assert c.series and c.time and c.actual
            training = self._source(self.inputs[-1], Needs((c.actual,), (c.series,), (c.time,)))
            derived[SCALE], derived[RMS_SCALE] = backtest.scales(
                training, c.series, c.time, c.actual, self.config.training.season, self._opener.scratch, self.threads
            )
        types = {**source.layout.types, **dict.fromkeys(derived, pa.float64())}
        layout = replace(source.layout, types=types, derived=derived)
        return replace(source, layout=layout, numeric=source.numeric | set(derived))
