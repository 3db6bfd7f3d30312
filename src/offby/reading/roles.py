"""Which column plays which part, where the settings leave that to convention."""

from collections.abc import Sequence

from offby.config.settings import MAX_MODELS, Columns, Config
from offby.errors import ConfigError, InputRefused
from offby.reading.files import File, find_column
from offby.reading.values import is_fractional
from offby.words import listing

ACTUAL_NAMES = ("actual", "y_true")
PREDICTION_NAMES = ("prediction", "y_pred")
BACKTEST_KEYS = ("unique_id", "ds", "cutoff")
HORIZON = "horizon"


def mentioned(config: Config) -> list[str]:
    """Every column that the settings name."""
    c = config.columns
    scenarios = [config.cost, *config.cost.scenarios.values()] if config.cost else []
    amounts = [v for s in scenarios for v in (s.over, s.under, s.capacity, s.floor, s.tolerance)]
    amounts += [v for s in scenarios if s.penalty for v in (s.penalty.amount, s.penalty.beyond)]
    names = [c.actual, *prediction_columns(c), c.model, *c.id, c.time, c.weight, c.series, c.scale, c.rms_scale]
    others = [*(cut.column for cut in config.cuts), *(rule.column for rule in config.rules)]
    return [name for name in [*names, *amounts, *others, *config.large_errors.context] if isinstance(name, str)]


def prediction_columns(columns: Columns) -> list[str]:
    quantiles = (name for levels in columns.quantiles.values() for name in levels.values())
    return list(dict.fromkeys([*columns.predictions, *quantiles]))


def resolve(config: Config, predictions: File, outcomes: File | None, by_file: bool) -> tuple[Columns, str | None]:
    """The columns with the conventions filled in, and a sentence on any choice that the user should see."""
    given, choice = config.columns, None
    files = [file for file in (outcomes, predictions) if file]
    found: dict[str, object] = {}
    if not given.id and _is_backtest(config, files):
        found, choice = _backtest(config, predictions)
    if not given.actual and "actual" not in found:
        found["actual"] = _one_of(ACTUAL_NAMES, files, "the outcomes", "--actual")
    if not prediction_columns(given) and "predictions" not in found:
        found["predictions"] = [_one_of(PREDICTION_NAMES, [predictions], "the predictions", "--prediction")]
    columns = given.model_copy(update=found)
    _check(columns, config, by_file, outcomes is not None)
    return columns, choice


def _is_backtest(config: Config, files: Sequence[File]) -> bool:
    needed = [*BACKTEST_KEYS[:2], config.columns.actual or "y"]
    return all(any(find_column(file, name) for file in files) for name in needed)


def _backtest(config: Config, file: File) -> tuple[dict[str, object], str]:
    """Nixtla's frame: `unique_id`, `ds` and `cutoff` are the id, `y` the outcome and other floats the models."""
    given, keys = config.columns, [name for name in BACKTEST_KEYS if find_column(file, name)]
    found: dict[str, object] = {"id": keys, "actual": given.actual or "y"}
    found |= {"series": given.series or "unique_id", "time": given.time or "ds"}
    choice = f"Read as a backtest: the id is {listing(keys)}, the actual is {found['actual']}"
    if prediction_columns(given):
        return found, f"{choice}."
    used = {name.casefold() for name in [*keys, "y", *mentioned(config)]}
    floats = [name for name in file.names if name.casefold() not in used and is_fractional(file.type_of(name))]
    if not floats:
        raise InputRefused(f"Refused {file.label}: it has no float column to take as a model. Set --prediction.")
    bounds = [name for name in floats if _is_bound(name, floats)]
    models = [name for name in floats if name not in bounds]
    if len(models) > MAX_MODELS:
        raise InputRefused(f"Refused {file.label}: {len(models)} float columns, and the limit is {MAX_MODELS} models.")
    left_out = f" Interval bounds such as {bounds[0]} are left to `columns.quantiles`." if bounds else ""
    return found | {"predictions": models}, f"{choice} and the models are {listing(models, 30)}.{left_out}"


def _is_bound(name: str, names: list[str]) -> bool:
    """Whether a column is a bound of another, as `ETS-lo-80` is of `ETS`."""
    model, *rest = name.rsplit("-", 2)
    return len(rest) == 2 and rest[0] in ("lo", "hi") and model in names


def _one_of(names: Sequence[str], files: Sequence[File], what: str, option: str) -> str:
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
    if (columns.model or by_file) and len(columns.predictions) + len(columns.quantiles) != 1:
        raise ConfigError("Where a column or a file names the model, `columns.predictions` must be one column.")
    if (columns.model or by_file or separate_outcomes) and not columns.id:
        raise ConfigError("Rows are matched on their id and never by position. Set `columns.id`.")
    if config.training and not (columns.series and columns.time):
        raise ConfigError("Scales from `training` need `columns.series` and `columns.time`.")
