"""offby from Python."""

import logging
import os
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from offby import pipeline, tracking
from offby.arrays import USAGE, is_array, with_arrays
from offby.config.loading import ConfigSource, load_config
from offby.errors import ConfigError
from offby.reading.inputs import locate
from offby.report import pages, terminal
from offby.results import tables
from offby.results.by_period import values_by_period
from offby.results.comparing import changes_between
from offby.results.history import History, latest
from offby.results.run import Run, read_run
from offby.storage import Location

if TYPE_CHECKING:
    from pandera.pandas import DataFrameSchema

Path = str | os.PathLike[str]


class Result:
    """One evaluation. Each result table is an attribute that gives a pandas frame, such as `result.metrics`."""

    def __init__(self, run: Run, output: str | None = None) -> None:
        self._run, self._output = run, output

    def __getattr__(self, name: str) -> pd.DataFrame:
        if name not in tables.SCHEMAS:
            raise AttributeError(f"A result has no {name}. Its tables are {', '.join(tables.SCHEMAS)}.")
        vars(self)[name] = tables.to_pandas(name, self._run.tables[name])
        return vars(self)[name]

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *tables.SCHEMAS})

    @property
    def record(self) -> dict[str, Any]:
        """Everything that run.json holds."""
        return self._run.record

    @property
    def verdict(self) -> dict[str, Any]:
        return self.record["verdict"]

    @property
    def rows(self) -> dict[str, Any]:
        """How many rows were `read`, `scored` and, by reason, `excluded`."""
        return self.record["rows"]

    @property
    def passed(self) -> bool:
        """Whether no gate failed."""
        return self.record["passed"]

    def save(self, output: Path | None = None) -> str:
        """Write the run folder OUTPUT/NAME/RUN_ID, unless it is there already, and return its path."""
        output = os.fspath(output or self._output or "results")
        if self.record["path"] != str(Location.at(output) / self.record["name"] / self.record["run_id"]):
            self._run = pipeline.deliver(self._run, output, self.record["config"]["report"])
            vars(self).pop("checks", None)
            if tracking.is_unlogged(self._run):
                logging.getLogger("offby").warning("%s", self.checks.message.iloc[-1])
        return self.record["path"]

    def log_to_mlflow(self, run_id: str | None = None) -> str:
        """Log the scores, the verdict and the pages to that MLflow run, or the active one, and return its id."""
        return tracking.log_to(self._run, run_id)

    def __repr__(self) -> str:
        return terminal.plain_summary(self._run)

    def _repr_html_(self) -> str:
        return pages.notebook(self._run)


def evaluate(
    predictions: Any = None, *misplaced: Any, config: ConfigSource = None, actuals: Any = None, **settings: Any
) -> Result:
    """Score predictions. Nothing is written until `Result.save`.

    `predictions` is a pandas, Arrow or Polars frame, or a dict of columns; a file, folder, pattern or URL, or a list
    of them; or a dict of these by model.

    `actuals` is a separate frame or path of outcomes. `config` is a YAML file or a dict. Any other keyword is a
    setting or a key of `columns`, and overrides the config; `prediction` names the models' columns. Arrays,
    lists and Series may stand in place of the columns' names, and then no frame is needed.

    >>> import pandas as pd
    >>> frame = pd.DataFrame({"y": [10, 20], "a": [8, 22], "b": [10, 25]})
    >>> evaluate(frame, actual="y", prediction=["a", "b"], decide_by="mae").verdict["best"]
    'a'
    >>> evaluate(actual=[10, 20], prediction={"a": [8, 22], "b": [10, 25]}, decide_by="mae").verdict["best"]
    'a'
    """
    if misplaced or any(_is_bare_array(value) for value in (predictions, actuals)):
        raise ConfigError(f'Arrays go by keyword: {USAGE}. So do a frame\'s columns: actual="y", prediction="p".')
    if isinstance(predictions, dict) and not _is_path(predictions) and all(map(_is_column, predictions.values())):
        if is_array(settings.get("actual")) and "prediction" not in settings:
            raise ConfigError(f"Beside the actuals as an array, the keyword is `prediction`: {USAGE}.")
        predictions = pd.DataFrame(predictions)
    framed = with_arrays(predictions, settings)
    given, settings = {"predictions": framed.frame, "actuals": actuals}, framed.settings
    frames = {role: value for role, value in given.items() if value is not None and not _is_path(value)}
    checked = load_config(config, **{role: value for role, value in given.items() if role not in frames}, **settings)
    checked = checked.model_copy(update=dict.fromkeys(frames))
    inputs = locate(checked, {role: _with_path_lists(value) for role, value in frames.items()})
    return Result(pipeline.evaluate(checked, inputs), checked.output)


def schema(config: ConfigSource = None, **settings: Any) -> "DataFrameSchema":
    """The pandera schema that a table of predictions must pass under this config. It reads no data.

    >>> list(schema(actual="y", prediction="a", id="order").columns)
    ['y', 'a', 'order']
    """
    from offby.evaluation.input_schema import input_schema

    return input_schema(load_config(config, **settings))


def _is_path(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return all(map(_is_path, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str | os.PathLike)


def _is_column(value: Any) -> bool:
    return isinstance(value, list) or getattr(value, "ndim", None) == 1


def _is_bare_array(value: Any) -> bool:
    return isinstance(value, np.ndarray | pd.Series | list | tuple) and not _is_path(value)


def _with_path_lists(value: Any) -> Any:
    """Frames by model may have paths among them."""
    if isinstance(value, dict):
        return {str(name): _with_path_lists(source) for name, source in value.items()}
    return [os.fspath(value)] if isinstance(value, str | os.PathLike) else value


def load(folder: Path) -> Result:
    """A stored run, given its folder or, for the newest, the folder OUTPUT/NAME."""
    return Result(read_run(latest(Location.at(folder))))


def compare(before: "Path | Result", after: "Path | Result") -> pd.DataFrame:
    """The `changes` from one run to another. Each is a `Result`, or a folder as `load` takes it."""
    runs = ((run if isinstance(run, Result) else load(run))._run for run in (before, after))
    return tables.to_pandas("changes", changes_between(*runs))


def history(
    folder: Path = "results", by: Literal["run", "period"] = "run", slice: str | None = None, *, last: int | None = None
) -> pd.DataFrame:
    """The metrics of the runs in OUTPUT or OUTPUT/NAME, oldest first.

    By run, one row per run, model and metric. By period, one per period of the data, model and metric, with every row
    counted once; and with `slice`, which names one of the slicings, per slice too. `last` counts runs or periods.
    """
    if by == "period":
        return values_by_period(History.under(Location.at(folder)), slice, last)
    if by != "run" or slice is not None:
        raise ConfigError('The history is by "run" or by "period", and only that by period has slices.')
    records = [
        run for of_name in History.under(Location.at(folder)) for run in reversed(list(islice(of_name.records(), last)))
    ]
    rows = [
        {key: run[key] for key in ("name", "run_id", "created_at", "passed")}
        | {"best": run["verdict"]["best"], "labels": run["config"]["labels"], "n": run["rows"]["scored"]}
        | score
        for run in records
        for score in run["scores"]
    ]
    about = ["name", "run_id", "created_at", "passed", "best", "labels"]
    frame = pd.DataFrame(rows, columns=[*about, "model", "metric", "value", "ci_low", "ci_high", "n"])
    return frame.astype(dict.fromkeys(["value", "ci_low", "ci_high"], float) | {"created_at": "datetime64[s, UTC]"})
