"""Which column plays which part, where the settings leave that to convention. `init` guesses by the same rules."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from offby.config.settings import MAX_MODELS, Columns, Config
from offby.errors import ConfigError, InputRefused
from offby.reading.bounds import PROPHETS_BAND, bound_named, quantiles_among
from offby.reading.files import Described, find_column
from offby.reading.values import is_fractional, is_number, is_time
from offby.words import listing

ACTUAL_NAMES = ("actual", "y_true")
PREDICTION_NAMES = ("prediction", "y_pred")
BACKTEST_KEYS = ("unique_id", "ds", "cutoff")
HORIZON = "horizon"

WEIGHT_NAME = r"(.*_)?(weights?|exposure)"
_PREDICTION_NAME = re.compile(r"(?is)(.*[_ -])?(preds?|predictions?|predicted|forecast|yhat|y_hat)([_ -].*)?")

_PARAMETER = re.compile(r"(?s)(?P<model>.+)-(loc|scale|df|mu|log_mu|rho|total_count|logits|probs|(mu|std|lambda)-\d+)")
_PROPHET_PARTS = {"trend", "cap", "floor", "additive_terms", "multiplicative_terms"}
_NO_FORECAST = re.compile(
    rf"(?i){WEIGHT_NAME}|(.*_)?(scale|id)|h|horizon|step|lead|fold|window|split"
    r"|year|quarter|month|week|day|hour|weekday|dayofweek|index|level_\d|unnamed: \d+"
)


@dataclass(frozen=True)
class Resolved:
    columns: Columns
    explanation: str | None  # of any choice that the user should see


@dataclass(frozen=True)
class ModelGuess:
    """Every numeric column that has no other role is in one of these."""

    points: list[str] = field(default_factory=list)
    quantiles: dict[str, dict[float, str]] = field(default_factory=dict)  # the bands of those, and other models
    bounds: list[str] = field(default_factory=list)  # that belong to no model, or are of no known level
    others: list[str] = field(default_factory=list)

    @property
    def models(self) -> list[str]:
        return list(dict.fromkeys([*self.points, *self.quantiles]))

    @property
    def roles(self) -> dict[str, object]:
        """As keys of `columns`."""
        return {role: names for role, names in (("predictions", self.points), ("quantiles", self.quantiles)) if names}

    @property
    def left_out(self) -> list[str]:
        """In sentences."""
        bounds = f"Left out as bounds or quantiles: {listing(self.bounds, len(self.bounds))}."
        others = f"Not taken as models: {listing(self.others, len(self.others))}."
        return [words for words, names in ((bounds, self.bounds), (others, self.others)) if names]


def mentioned(config: Config) -> list[str]:
    """Every column that the settings name."""
    c = config.columns
    scenarios = [config.cost, *config.cost.scenarios.values()] if config.cost else []
    amounts = [v for s in scenarios for v in (s.over, s.under, s.capacity, s.floor, s.tolerance)]
    amounts += [v for s in scenarios if s.penalty for v in (s.penalty.amount, s.penalty.beyond)]
    names = [c.actual, *prediction_columns(c), c.model, *c.id, c.time, c.weight, c.series, c.scale, c.rms_scale]
    others = [*(spec.column for spec in config.slice_specs), *(rule.column for rule in config.rules)]
    return [name for name in [*names, *amounts, *others, *config.large_errors.context] if isinstance(name, str)]


def header_names(config: Config) -> set[str]:
    """In lower case, the names that tell a header from the title rows above it."""
    return {name.strip().casefold() for name in [*mentioned(config), *ACTUAL_NAMES, *PREDICTION_NAMES, *BACKTEST_KEYS]}


def prediction_columns(columns: Columns) -> list[str]:
    quantiles = (name for levels in columns.quantiles.values() for name in levels.values())
    return list(dict.fromkeys([*columns.predictions, *quantiles]))


def resolve(config: Config, predictions: Described, outcomes: Described | None, by_file: bool) -> Resolved:
    """The columns with the conventions filled in."""
    files = [file for file in (outcomes, predictions) if file]
    chosen = backtest(config, files) or Resolved(config.columns, None)
    columns = chosen.columns
    if not columns.actual:
        columns = columns.model_copy(update={"actual": _one_of(ACTUAL_NAMES, files, "the outcomes", "--actual")})
    if not prediction_columns(columns):
        found = _one_of(PREDICTION_NAMES, [predictions], "the predictions", "--prediction")
        columns = columns.model_copy(update={"predictions": [found]})
    _check(columns, config, by_file, outcomes is not None)
    return Resolved(columns, chosen.explanation)


def backtest(config: Config, files: Sequence[Described]) -> Resolved | None:
    """The roles in a frame of Nixtla's or Prophet's, or None for any other. The predictions are the last file."""
    given, file = config.columns, files[-1]

    def has(name: str) -> bool:
        return any(find_column(file, name) for file in files)

    is_prophets = has("yhat") and not prediction_columns(given)
    if given.id or not (has("ds") and has(given.actual or "y") and (has("unique_id") or is_prophets)):
        return None
    keys = [name for name in BACKTEST_KEYS if find_column(file, name)]
    found: dict[str, object] = {"id": keys, "actual": given.actual or "y", "time": given.time or "ds"}
    if has("unique_id"):
        found["series"] = given.series or "unique_id"
    elif given.series:
        found["id"] = keys = [given.series, *keys]
    words = f"Read as a backtest: the id is {listing(keys)}, the actual is {found['actual']}"
    if prediction_columns(given):
        numeric = (name for name in file.names if is_number(file.type_of(name)) and name not in given.predictions)
        bands = {} if given.quantiles else _bands_around(given.predictions, quantiles_among(numeric))
        found["quantiles"] = given.quantiles or bands
        return Resolved(given.model_copy(update=found), " ".join([f"{words}.", *_about_bands(bands)]))
    guess = guess_models(file, [*keys, "y", *mentioned(config)], is_backtest=True, sparse=config.fallback)
    if not guess.models:
        why = " ".join([f"Refused {file.label}: it has no numeric column to take as a model.", *guess.left_out])
        raise InputRefused(f"{why} Name one with --prediction.")
    if len(guess.models) > MAX_MODELS:
        raise InputRefused(f"Refused {file.label}: {len(guess.models)} models, and the limit is {MAX_MODELS}.")
    words = " ".join(
        [f"{words} and the models are {listing(guess.models, 30)}.", *_about_bands(guess.quantiles), *guess.left_out]
    )
    return Resolved(given.model_copy(update=found | guess.roles), words)


def guess_models(
    file: Described, taken: Collection[str], is_backtest: bool, sparse: Collection[str] = ()
) -> ModelGuess:
    """In a backtest, every numeric column that is no bound. Elsewhere, those named so, or else those of fractions.

    A `sparse` column may be empty, and so have no type.
    """
    used = {name.strip().casefold() for name in taken}
    free = [
        name for name in file.names if name.strip().casefold() not in used and not name.startswith("__index_level_")
    ]
    numeric = [name for name in free if is_number(file.type_of(name)) or name in sparse]
    bounds = [name for name in free if _is_bound(name, file.names)]
    candidates = [name for name in numeric if name not in bounds and not _is_no_forecast(name, file.names)]
    named = [n for n in free if _PREDICTION_NAME.fullmatch(n) and n not in bounds and not is_time(file.type_of(n))]
    points = candidates if is_backtest else named or [n for n in candidates if is_fractional(file.type_of(n))]
    found = quantiles_among(name for name in bounds if name in numeric)
    quantiles = _bands_around(points, found) if is_backtest else {}
    if is_backtest or not points:
        quantiles |= {
            model: levels
            for model, levels in found.items()
            if model not in file.names and min(levels) <= 0.5 <= max(levels)
        }
    bounds = [name for name in bounds if not any(name in levels.values() for levels in quantiles.values())]
    others = [name for name in numeric if name not in points and not _is_bound(name, file.names)]
    return ModelGuess(points, quantiles, bounds, others)


def _bands_around(points: Sequence[str], found: Mapping[str, dict[float, str]]) -> dict[str, dict[float, str]]:
    """A median beside a point prediction is no part of its band."""
    bands = {
        model: {level: name for level, name in found.get(model, {}).items() if not name.endswith("-median")}
        for model in points
    }
    return {model: levels for model, levels in bands.items() if len(levels) > 1}


def _about_bands(quantiles: Mapping[str, Mapping[float, str]]) -> list[str]:
    """In sentences."""
    sentences = [f"Bounds are read as the bands of {listing(quantiles, 30)}."] if quantiles else []
    if "yhat_lower" in quantiles.get("yhat", {}).values():
        sentences.append(
            f"That of yhat is taken to be {PROPHETS_BAND}%, Prophet's default; else set `columns.quantiles`."
        )
    return sentences


def _is_bound(name: str, names: list[str]) -> bool:
    """Whether a column describes another's uncertainty."""
    parameter = _PARAMETER.fullmatch(name)
    return bool(bound_named(name) or (parameter and parameter["model"] in names))


def _is_no_forecast(name: str, names: list[str]) -> bool:
    is_part_of_prophets = "yhat" in names and name != "yhat" and (name in _PROPHET_PARTS or f"{name}_lower" in names)
    return is_part_of_prophets or bool(_NO_FORECAST.fullmatch(name))


def _one_of(names: Sequence[str], files: Sequence[Described], what: str, option: str) -> str:
    found = [name for name in names if any(find_column(file, name) for file in files)]
    if len(found) == 1:
        return found[0]
    why = f"both {listing(found)} could hold" if found else f"no column is named {listing(names, last='or')} for"
    raise InputRefused(
        f"Refused {files[0].label}: {why} {what}. Name the column with {option} or under `columns`. "
        f"It has {listing(files[0].names, 25)}."
    )


def _check(columns: Columns, config: Config, by_file: bool, separate_outcomes: bool) -> None:
    if columns.model and by_file:
        raise ConfigError("Models are named both by `columns.model` and under `predictions`. Keep one of the two.")
    if (columns.model or by_file) and len(columns.models) != 1:
        raise ConfigError("Where a column or a file names the model, `columns.predictions` must be one column.")
    if (columns.model or by_file or separate_outcomes) and not columns.id:
        raise ConfigError("Rows are matched on their id and never by position. Set `columns.id` (--id).")
    if config.training and not (columns.series and columns.time):
        raise ConfigError("Scales from `training` need `columns.series` and `columns.time`.")
