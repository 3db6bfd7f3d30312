"""Arrays, lists and Series that stand in place of column names, made into one frame with the settings that name it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from offby.errors import ConfigError, InputRefused
from offby.words import count

USAGE = 'offby.evaluate(actual=y, prediction={"model": p})'

_ONE_COLUMN = ("actual", "weight", "time", "id", "series", "cluster", "scale", "rms_scale")
_BY_NAME = ("prediction", "slices", "discover")
_ROW = "row"  # the id of arrays that are given none


@dataclass(frozen=True)
class Framed:
    frame: Any
    settings: dict[str, Any]


def is_array(value: Any) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str | bytes | Mapping)


def with_arrays(frame: Any, settings: Mapping[str, Any]) -> Framed:
    """The frame with the arrays among the settings as columns. Without any, both stay as they are."""
    alone = frame is None and is_array(settings.get("actual"))
    keywords = (keyword for keyword in (*_BY_NAME, *_ONE_COLUMN) if keyword in settings)
    given = {keyword: settings[keyword] for keyword in keywords if _holds_rows(settings[keyword], frame, alone)}
    if not given:
        return Framed(frame, dict(settings))
    if not alone and not isinstance(frame, pd.DataFrame):
        raise ConfigError(f"Arrays go beside a pandas frame, or else beside the actuals as an array: {USAGE}.")
    if alone and "prediction" not in given:
        raise ConfigError(f"With the actuals as an array, the predictions must be arrays too: {USAGE}.")
    columns, named = _Columns(frame), dict(settings)
    for keyword, value in given.items():
        if keyword in _BY_NAME:
            named[keyword] = [columns.add(*entry) for entry in _by_name(keyword, value)]
        else:
            named[keyword] = columns.add(columns.free_name(keyword), keyword, value)
    if alone and settings.get("id") is None:
        named["id"] = columns.add_row_labels()
    return Framed(columns.frame(), named)


def _holds_rows(value: Any, frame: Any, alone: bool) -> bool:
    """As opposed to naming or describing columns."""
    if isinstance(value, Mapping):
        return not isinstance(value.get("column"), str)
    if not is_array(value):
        return False
    if alone:
        return True
    if len(value) == 0 or isinstance(value, pd.DataFrame):
        return isinstance(value, pd.DataFrame)
    first = next(iter(value))
    if isinstance(value, pd.Series) and isinstance(frame, pd.DataFrame) and len(value) == len(frame):
        return True
    if isinstance(first, str | Mapping | list | tuple):
        return False
    # A frame's columns may be named by numbers.
    return is_array(first) or not all(item in getattr(frame, "columns", ()) for item in value)


def _by_name(keyword: str, value: Any) -> list[tuple[str, str, Any]]:
    """Each array with its column's name, and the words by which a message knows it."""
    if isinstance(value, Mapping):
        return [(str(name), f'{keyword}["{name}"]', array) for name, array in value.items()]
    if keyword == "prediction":
        return [(keyword, keyword, value)]
    if isinstance(value, pd.DataFrame):
        return _by_name(keyword, dict(value.items()))
    if getattr(value, "name", None):
        return [(str(value.name), keyword, value)]
    raise ConfigError(f'Beside arrays, `{keyword}` takes arrays by name: {keyword}={{"region": region}}.')


class _Columns:
    """Arrays of one length and, where they have one, of one index."""

    def __init__(self, frame: pd.DataFrame | None) -> None:
        self._frame, self._arrays = frame, dict[str, Any]()
        self._lengths = {} if frame is None else {"the frame": len(frame)}
        self._indexes = {} if frame is None else {"the frame": frame.index}

    def add(self, name: str, what: str, value: Any) -> str:
        if self._is_taken(name):
            raise ConfigError(f'{what} has the name of another column, "{name}". Give it another.')
        series = _as_series(what, value)
        first, rows = next(iter(self._lengths.items()), (what, len(series)))
        if len(series) != rows:
            raise InputRefused(f"Refused: {what} has {count(len(series), 'value')}, and {first} has {rows:,}.")
        if isinstance(value, pd.Series | pd.DataFrame):
            self._check_index(what, value.index)
        self._lengths[what], self._arrays[name] = len(series), series.array
        return name

    def add_row_labels(self) -> str:
        """By which a large error can be found again: the shared index if that tells rows apart, else the position."""
        rows, index = next(iter(self._lengths.values())), next(iter(self._indexes.values()), None)
        usable = index is not None and index.nlevels == 1 and index.is_unique and not index.hasnans
        return self.add(self.free_name(_ROW), "the index", index if usable else np.arange(rows))

    def free_name(self, name: str) -> str:
        return self.free_name(f"{name}_") if self._is_taken(name) else name

    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(self._arrays, copy=False) if self._frame is None else self._frame.assign(**self._arrays)

    def _is_taken(self, name: str) -> bool:
        return name in self._arrays or (self._frame is not None and name in self._frame)

    def _check_index(self, what: str, index: pd.Index) -> None:
        first, known = next(iter(self._indexes.items()), (what, index))
        if not index.equals(known):
            raise InputRefused(
                f"Refused: {what} and {first} have different indexes, so their rows may not belong together. Align "
                "them with `.reindex()`, or pass `.to_numpy()` to pair them by position."
            )
        self._indexes[what] = index


def _as_series(what: str, value: Any) -> pd.Series:
    if not is_array(value):
        raise ConfigError(f"{what} must be an array, a list or a Series, not {type(value).__name__}: {USAGE}.")
    if hasattr(value, "to_pandas"):  # Polars and Arrow, whose time zones and categories NumPy would lose
        value = value.to_pandas()
    elif not isinstance(value, pd.Series | pd.DataFrame | pd.Index | pd.api.extensions.ExtensionArray):
        value = np.array(value, object) if isinstance(value, list | tuple) else np.asanyarray(value)
        value = np.asarray(value) if isinstance(value, np.matrix) else value  # whose columns stay two-dimensional
    if value.ndim == 2 and value.shape[1] == 1:
        value = value.iloc[:, 0] if isinstance(value, pd.DataFrame) else value[:, 0]
    if value.ndim != 1:
        raise ConfigError(
            f"{what} has the shape {value.shape}, and offby scores one target at a time. For several outputs, evaluate "
            'each: actual=y[:, 0], prediction=p[:, 0]. For several models: prediction={"a": p[:, 0], "b": p[:, 1]}.'
        )
    return pd.Series(value, copy=False).infer_objects()
