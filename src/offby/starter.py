"""A commented first config, written from a file's columns."""

import json
import os
import re
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa

from offby import pipeline
from offby.config.loading import load_config
from offby.config.settings import Columns, Config
from offby.errors import ConfigError, InputRefused
from offby.reading import roles
from offby.reading.files import Described, find_column
from offby.reading.inputs import locate
from offby.reading.opening import Opener
from offby.reading.staging import Scratch
from offby.reading.times import FormatFinder
from offby.reading.values import decoded, is_number, is_text, is_time, to_text
from offby.results.record import run_name
from offby.storage import is_url, redact, writing
from offby.words import listing

_ACTUAL = r"actuals?|y|y_true|target|label|truth|observed|outcome"
_ID, _MODEL = r"(.*[_ -])?(id|key|uuid)", r"model([_ -]?(name|id))?"
_MOST_VALUES, _MOST_SLICES = 50, 8

_ENDING = """
# unit: minutes                 # of the actual, for sentences and axes
# cost:                         # with a cost, it decides which model is best; else RMSE does
#   over: 1
#   under: 5
#   rationale: Why running short costs five times as much.
# gates:                        # a failed gate gives exit code 4
#   - {{model: {model}, metric: mae, max: 10}}
{gates}# schedule: {{cron: "0 6 * * *", timezone: UTC}}   # for `offby serve`
"""


@dataclass
class _Draft:
    file: Described
    sample: pa.RecordBatch
    given: Config
    columns: dict[str, Any]
    choices: list[str] = field(default_factory=list)  # everything that was not beyond doubt

    @property
    def taken(self) -> list[str]:
        return roles.mentioned(self.given.model_copy(update={"columns": Columns(**self.columns)}))

    def free(self, pattern: str = ".*", test: Any = None) -> list[str]:
        """The columns that have no role yet, by name and type."""
        taken = {name.strip().casefold() for name in self.taken}
        fields = (
            f for f in self.sample.schema if f.name.strip().casefold() not in taken and (not test or test(f.type))
        )
        return [field.name for field in fields if re.fullmatch(pattern, field.name, re.IGNORECASE | re.DOTALL)]

    def values(self, name: str) -> pa.Array:
        return decoded(self.sample[find_column(self.file, name) or name])

    def distinct(self, names: list[str]) -> int:
        return len(pa.table({name: self.values(name) for name in names}).group_by(names).aggregate([]))


def write_starter(predictions: str, target: Path, options: Mapping[str, Any]) -> list[str]:
    """Write the config, after checking that the input passes with it. Gives the choices that the user should see.

    `options` are settings from the command line, which the config keeps.
    """
    if target.exists():
        raise ConfigError(f"{target} exists. Move it away, or choose another file with --to.")
    config = load_config(None, options, predictions=predictions)
    settings = config.model_dump(mode="json", exclude_unset=True, exclude_none=True)
    draft = _first_draft(config, {role: names for role, names in settings.pop("columns").items() if names})
    if backtest := roles.backtest(config, [draft.file]):
        draft.columns = backtest.columns.model_dump(exclude_defaults=True)
        draft.choices.append(backtest.explanation or "")
    else:
        _choose_values(draft)
        _choose_keys(draft)
    slices = [n for n in draft.free(test=_is_category) if 1 < draft.distinct([n]) <= _MOST_VALUES][:_MOST_SLICES]
    if (weights := draft.free(roles.WEIGHT_NAME, is_number)) and "weight" not in draft.columns:
        draft.choices.append(f"Rows are not weighted. To weigh them, add `weight: {weights[0]}` under columns.")
    if _validate(draft):
        settings["missing_predictions"] = "drop"
    settings = {"name": run_name(config), "predictions": predictions, "output": "results"} | settings
    settings |= {key: _relative(settings[key], target) for key in ("actuals", "training") if key in settings}
    settings["predictions"] = _relative(predictions, target)
    with writing(target):
        target.write_text(_text(target, draft, settings, settings.pop("slices", slices)), "utf-8")
    return draft.choices


def _first_draft(config: Config, columns: dict[str, Any]) -> _Draft:
    with ExitStack() as cleanup:
        opener = Opener(config, Scratch(cleanup), threads=1)
        opened = opener.open(locate(config)[0])
        return _Draft(opened.files[0], opener.first_rows(opened), config, columns)


def _relative(location: Any, target: Path) -> Any:
    if isinstance(location, dict):
        return location | {"path": _relative(location["path"], target)}
    if isinstance(location, list):
        return [_relative(path, target) for path in location]
    return redact(location) if is_url(location) else os.path.relpath(location, target.absolute().parent)


def _text(target: Path, draft: _Draft, settings: dict[str, Any], slices: list[Any]) -> str:
    lines = [f"# Run it with: offby evaluate -c {json.dumps(target.name)[1:-1]}"]
    lines += [f"# {' '.join(choice.split())}" for choice in draft.choices]
    lines += [f"{key}: {_yaml(value)}" for key, value in settings.items()]
    lines += ["columns:", *(f"  {role}: {_yaml(names)}" for role, names in draft.columns.items())]
    lines += [f"slices: {_yaml(slices)}   # also [a, b], {{column: c, bins: 5}} or {{column: t, by: month}}"]
    models = [*draft.columns.get("predictions", ()), *draft.columns.get("quantiles", ())]
    model = draft.values(draft.columns["model"])[0].as_py() if "model" in draft.columns else models[0]
    gates = _gates(_yaml(model), _yaml(slices[0]) if slices else None, "time" in draft.columns)
    return "\n".join(lines) + "\n" + _ENDING.format(model=_yaml(model), gates=gates)


def _gates(model: str, slicing: str | None, has_time: bool) -> str:
    """For a schedule. Without a time column there is no history of the data, and only the last run to go by."""
    against = "reference" if has_time else "previous, max_worse: 0.1"
    why = (
        "fails while the recent days are clearly worse than the first 28"
        if has_time
        else "with columns.time, prefer against: reference"
    )
    opening = f"#   - {{model: {model}, metric: mae, against: {against}"
    per_slice = f"{opening}, per: {slicing}, clearly: true}}\n" if slicing else ""
    return f"{opening}}}   # {why}\n{per_slice}"


def _is_category(kind: pa.DataType) -> bool:
    return is_text(kind) or pa.types.is_boolean(kind) or pa.types.is_dictionary(kind)


def _choose_values(draft: _Draft) -> None:
    if (
        "actual" not in draft.columns and not draft.given.actuals
    ):  # their file has a conventional name for it, or is refused
        if len(found := draft.free(_ACTUAL)) != 1:
            options = listing(found or draft.free(test=is_number) or draft.free(), 25, "or")
            raise ConfigError(f"Which column holds the outcomes? Add --actual with {options}.")
        draft.columns = {"actual": found[0]} | draft.columns
    if draft.columns.keys() & {"predictions", "quantiles"}:
        return
    guess = roles.guess_models(draft.file, draft.taken, is_backtest=False)
    if not guess.models:
        raise ConfigError(f"Which columns hold predictions? Add --prediction with {listing(draft.free(), 25, 'or')}.")
    if len(guess.models) > 1 or guess.models[0] not in roles.PREDICTION_NAMES:
        draft.choices.append(f"Taken as models: {listing(guess.models, 100)}. Remove any that is not one.")
    draft.choices += guess.left_out
    draft.columns |= guess.roles


def _choose_keys(draft: _Draft) -> None:
    """The model column, the time and the id, as far as the command line has not named them."""
    if len(draft.columns.get("predictions", ())) == 1 and "model" not in draft.columns:
        naming = [name for name in draft.free(_MODEL) if draft.distinct([name]) > 1]
        draft.columns |= {"model": naming[0]} if naming else {}
    times = [name for name in draft.free() if _holds_times(draft.values(name), draft.given.time_format)]
    if "id" not in draft.columns:
        _choose_id(draft, [*times, *filter(None, [draft.columns.get("time")])])
    if "time" in draft.columns:
        return
    if len(times) == 1:
        draft.columns["time"] = times[0]
    elif times:
        draft.choices.append(
            f"No `time` is set: it could be {listing(times, last='or')}. Intervals need it to be honest."
        )


def _choose_id(draft: _Draft, times: list[str]) -> None:
    models = [draft.columns["model"]] if "model" in draft.columns else []
    named = [[name] for name in draft.free(_ID)]
    options = [*named, *([*option, time] for option in [[], *named] for time in times if models)]
    ids = [option for option in options if draft.distinct([*option, *models]) == len(draft.sample)]
    if models and not ids:
        raise ConfigError(
            f'"{models[0]}" names several models, but no column looks like the id that matches their rows. Add --id.'
        )
    if ids:
        draft.columns["id"] = ids[0] if len(ids[0]) > 1 else ids[0][0]
    if len(others := [option[0] for option in ids if option in named]) > 1:
        draft.choices.append(f"The id is {others[0]}; {listing(others[1:], last='or')} could be too.")
    if named and not ids:
        draft.choices.append(
            f"No `id` is set: {listing(option[0] for option in named)} repeats, so copies of rows go unseen."
        )


def _holds_times(column: pa.Array, pattern: str | None) -> bool:
    if not is_text(column.type):
        return is_time(column.type)
    times = FormatFinder(pattern).read(to_text(column[:200]))
    return times.unreadable is None and times.local.null_count < len(times.local)


def _validate(draft: _Draft) -> bool:
    """Whether some predictions are missing. A guess that the whole input does not bear out is withdrawn."""
    config = draft.given.model_copy(update={"columns": Columns(**draft.columns), "missing_predictions": "drop"})
    try:
        missing = pipeline.validate(config, locate(config))["rows"]["excluded"].get("no_prediction")
    except InputRefused as refusal:
        guesses = [role for role in ("time", "id") if not getattr(draft.given.columns, role)]
        names = {role: draft.columns.get(role) for role in guesses if role == "time" or "model" not in draft.columns}
        blamed = [
            r for r, n in names.items() if isinstance(n, str) and re.search(rf'["(]{re.escape(n)}[")]', str(refusal))
        ]
        if not blamed or "--time-format" in str(refusal).splitlines()[0]:  # that is the user's to answer
            raise
        draft.choices.append(f"No `{blamed[0]}` is set, since {draft.columns.pop(blamed[0])} would not do. {refusal}")
        return _validate(draft)
    if missing:
        draft.choices.append(
            f"{missing:,} rows lack some model's prediction. `missing_predictions: drop` leaves them out."
        )
    return bool(missing)


def _yaml(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{{', '.join(f'{_yaml(key)}: {_yaml(item)}' for key, item in value.items())}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_yaml, value))}]"
    plain = re.fullmatch(r"[\w./][\w./-]*", str(value)) and str(value).lower() != "null"
    return str(value) if plain else json.dumps(str(value), ensure_ascii=False)
