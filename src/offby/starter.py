"""A commented first config, written from a file's columns."""

import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa

from offby import pipeline
from offby.config.loading import load_config
from offby.config.settings import Config
from offby.errors import ConfigError, InputRefused
from offby.reading import roles
from offby.reading.inputs import locate, peek
from offby.reading.times import TimeFormat, to_times
from offby.reading.values import decoded, is_fractional, is_number, is_text, is_time
from offby.results.record import run_name
from offby.storage import is_url, redact, writing
from offby.words import listing

_ACTUAL = r"actuals?|y|y_true|target|label|truth|observed|outcome"
_PREDICTION = r"(.*[_ -])?(pred|preds|prediction|predictions|predicted|forecast|yhat|y_hat)([_ -].*)?"
_ID, _MODEL, _WEIGHT = r"(.*[_ -])?(id|key|uuid)", r"model([_ -]?(name|id))?", r"(.*_)?(weights?|exposure)"
_MOST_VALUES, _MOST_SLICES = 50, 8

_ENDING = """
# unit: minutes                 # of the actual, for sentences and axes
# cost:                         # with a cost, it decides which model is best; else RMSE does
#   over: 1
#   under: 5
#   rationale: Why running short costs five times as much.
# gates:                        # a failed gate gives exit code 4
#   - {{model: {model}, metric: mae, max: 10}}
#   - {{model: {model}, metric: mae, against: previous, max_worse: 0.05}}
# schedule: {{cron: "0 6 * * *", timezone: UTC}}   # for `offby serve`
"""


@dataclass
class _Draft:
    sample: pa.RecordBatch
    columns: dict[str, Any] = field(default_factory=dict)
    choices: list[str] = field(default_factory=list)  # everything that was not beyond doubt

    def free(self, pattern: str = ".*", test: Any = None) -> list[str]:
        """The columns that have no role yet, by name and type."""
        taken = {name for each in self.columns.values() for name in (each if isinstance(each, list) else [each])}
        fields = (f for f in self.sample.schema if f.name not in taken and (test is None or test(f.type)))
        return [each.name for each in fields if re.fullmatch(pattern, each.name, re.IGNORECASE | re.DOTALL)]

    def distinct(self, names: list[str]) -> int:
        return len(pa.table({name: decoded(self.sample[name]) for name in names}).group_by(names).aggregate([]))


def write_starter(
    predictions: str, target: Path, actual: str | None, prediction: list[str], encoding: str | None
) -> list[str]:
    """Write the config, after checking that the input passes with it. Gives the choices that the user should see."""
    if target.exists():
        raise ConfigError(f"{target} exists. Move it away, or choose another file with --to.")
    config = load_config(
        predictions=predictions, actual=actual, prediction=prediction or None, csv={"encoding": encoding}
    )
    draft = _Draft(peek(config))
    _choose_values(draft, actual, prediction)
    _choose_keys(draft)
    slices = [n for n in draft.free(test=_is_category) if 1 < draft.distinct([n]) <= _MOST_VALUES][:_MOST_SLICES]
    if weights := draft.free(_WEIGHT, is_number):
        draft.choices.append(f"Rows are not weighted. To weigh them, add `weight: {weights[0]}` under columns.")
    drop = _validate(draft, config)
    location = redact(predictions) if is_url(predictions) else os.path.relpath(predictions, target.absolute().parent)
    lines = [f"# Run it with: offby evaluate -c {json.dumps(target.name)[1:-1]}"]
    lines += [f"# {' '.join(choice.split())}" for choice in draft.choices]
    lines += [f"name: {_yaml(run_name(config))}", f"predictions: {_yaml(location)}", "output: results", "columns:"]
    lines += [f"  {role}: {_yaml(names)}" for role, names in draft.columns.items()]
    lines += [f"slices: {_yaml(slices)}   # also [a, b], {{column: c, bins: 5}} or {{column: t, by: month}}"]
    lines += [f"csv: {{encoding: {_yaml(encoding)}}}"] * bool(encoding)
    lines += ["missing_predictions: drop"] * drop
    model = draft.sample[draft.columns["model"]][0].as_py() if "model" in draft.columns else None
    with writing(target):
        text = "\n".join(lines) + "\n" + _ENDING.format(model=_yaml(model or draft.columns["predictions"][0]))
        target.write_text(text, "utf-8")
    return draft.choices


def _is_category(kind: pa.DataType) -> bool:
    return is_text(kind) or pa.types.is_boolean(kind) or pa.types.is_dictionary(kind)


def _choose_values(draft: _Draft, actual: str | None, predictions: list[str]) -> None:
    if not actual and len(found := draft.free(_ACTUAL)) != 1:
        options = listing(found or draft.free(test=is_number) or draft.free(), 25, "or")
        raise ConfigError(f"Which column holds the outcomes? Add --actual with {options}.")
    draft.columns["actual"] = actual or found[0]
    if not predictions:
        weights = draft.free(f"{_WEIGHT}|(.*_)?scale")
        named = draft.free(_PREDICTION, lambda kind: not is_time(kind))
        fractions = [name for name in draft.free(test=is_fractional) if name not in weights]
        predictions = named or fractions
        if left_out := [name for name in fractions if name not in predictions]:
            draft.choices.append(f"Not taken as models: {listing(left_out, 20)}. Add any that is one.")
        if not predictions:
            raise ConfigError(
                f"Which columns hold predictions? Add --prediction with {listing(draft.free(), 25, 'or')}."
            )
        if len(predictions) > 1 or predictions[0] not in roles.PREDICTION_NAMES:
            why = "by their names" if named else "since they hold fractions"
            draft.choices.append(f"Taken as models, {why}: {listing(predictions, 100)}. Remove any that is not one.")
    draft.columns["predictions"] = predictions


def _choose_keys(draft: _Draft) -> None:
    models = draft.free(_MODEL) if len(draft.columns["predictions"]) == 1 else []
    models = [name for name in models if draft.distinct([name]) > 1][:1]
    draft.columns |= {"model": models[0]} if models else {}
    backtest = [name for name in roles.BACKTEST_KEYS if name in draft.free()]
    times = [name for name in draft.free() if _holds_times(draft.sample[name])]
    named = [[name] for name in draft.free(_ID)]
    options = (
        [backtest] if len(backtest) > 1 else [*named, *([*each, t] for each in [[], *named] for t in times if models)]
    )
    ids = [each for each in options if draft.distinct([*each, *models]) == len(draft.sample)]
    if models and not ids:
        raise ConfigError(
            f'"{models[0]}" names several models, but no column looks like the id that matches their rows.'
        )
    if len(backtest) > 1:
        draft.columns["series"], times = backtest[0], backtest[1:2]
    if len(times) == 1:
        draft.columns["time"] = times[0]
    elif times:
        draft.choices.append(
            f"No `time` is set: it could be {listing(times, last='or')}. Intervals need it to be honest."
        )
    if ids:
        draft.columns["id"] = ids[0] if len(ids[0]) > 1 else ids[0][0]
    if len(others := [each[0] for each in ids if each in named]) > 1:
        draft.choices.append(f"The id is {others[0]}; {listing(others[1:], last='or')} could be too.")
    if named and not ids:
        draft.choices.append(
            f"No `id` is set: {listing(each[0] for each in named)} repeats, so copies of rows go unseen."
        )


def _holds_times(column: pa.Array) -> bool:
    if not is_text(column.type):
        return is_time(column.type)
    some = decoded(column.slice(0, 200))
    readings = (to_times(some, TimeFormat(day_first)) for day_first in (False, True))
    return any(times.unreadable is None and times.local.null_count < len(some) for times in readings)


def _validate(draft: _Draft, given: Config) -> bool:
    """Whether some predictions are missing. A guess that the whole input does not bear out is withdrawn."""
    config = load_config(
        predictions=given.predictions, csv=given.csv, columns=draft.columns, missing_predictions="drop"
    )
    try:
        missing = pipeline.validate(config, locate(config))["rows"]["excluded"].get("no_prediction")
    except InputRefused as refusal:
        names = {
            role: draft.columns.get(role) for role in ("time", "id") if role == "time" or "model" not in draft.columns
        }
        blamed = [
            r for r, n in names.items() if isinstance(n, str) and re.search(rf'["(]{re.escape(n)}[")]', str(refusal))
        ]
        if not blamed:
            raise
        draft.choices.append(f"No `{blamed[0]}` is set, since {draft.columns.pop(blamed[0])} would not do. {refusal}")
        return _validate(draft, given)
    if missing:
        draft.choices.append(
            f"{missing:,} rows lack some model's prediction. `missing_predictions: drop` leaves them out."
        )
    return bool(missing)


def _yaml(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_yaml, value))}]"
    plain = re.fullmatch(r"[\w./][\w./-]*", str(value)) and str(value).lower() != "null"
    return str(value) if plain else json.dumps(str(value), ensure_ascii=False)
