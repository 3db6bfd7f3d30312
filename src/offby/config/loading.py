"""From a YAML file, options and keywords to one checked `Config`."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import yaml
from pydantic import ValidationError

from offby.config.code import anchored
from offby.config.settings import Columns, Config
from offby.errors import ConfigError
from offby.storage import is_url, redact

MAX_CONFIG_BYTES = 1_000_000

ConfigSource = str | os.PathLike[str] | Mapping[str, Any] | None


class _Loader(yaml.SafeLoader):
    """Leaves every scalar but null as text for pydantic to type, so that `no`, `007` and `1.10` stay as typed."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f'"{key.value}" is set twice', problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


_Loader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile(r"^(?:~|null|Null|NULL|)$"), [*"~nN", ""])
_Loader.add_implicit_resolver("tag:yaml.org,2002:merge", re.compile(r"^<<$"), ["<"])


def load_config(source: ConfigSource = None, changes: Mapping[str, Any] | None = None, /, **overrides: Any) -> Config:
    """The settings of a file or mapping, with `changes` merged in and keywords on top.

    A keyword replaces a whole setting, and may also be a key of `columns`.
    """
    if source is None or isinstance(source, Mapping):
        given, where = dict(source or {}), "the settings"
    else:
        given, where = _from_file(Path(source).expanduser()), os.fspath(source)
    given = merged(given, changes or {})
    overrides = {key: value for key, value in overrides.items() if value is not None}
    roles = {key: overrides.pop(key) for key in list(overrides) if key in Columns.model_fields and key != "predictions"}
    if "prediction" in overrides:
        roles["predictions"] = overrides.pop("prediction")
    if isinstance(columns := given.get("columns") or {}, dict):
        given["columns"] = columns | overrides.pop("columns", {}) | roles
    if isinstance(given.get("labels"), dict):
        overrides["labels"] = given["labels"] | overrides.get("labels", {})
    try:
        return Config.model_validate(_anchored(given | overrides, Path.cwd()))
    except ValidationError as error:
        raise ConfigError(f"Cannot use {where}:\n" + "\n".join(_complaints(error))) from None


def assignments(texts: Sequence[str]) -> dict[str, Any]:
    """Settings from `KEY=VALUE`, where the key may have dots, as `columns.series` does, and the value is YAML."""
    settings: dict[str, Any] = {}
    for text in texts:
        path, equals, value = text.partition("=")
        *sections, key = path.split(".")
        target = settings
        for section in sections:
            target = target.setdefault(section, {}) if isinstance(target, dict) else target
        if not (equals and key and isinstance(target, dict)):
            raise ConfigError(redact(f'--set takes KEY=VALUE, once for each key, not "{text}".'))
        try:
            target[key] = yaml.load(value, _Loader) if value.startswith(("[", "{")) else value
        except (yaml.YAMLError, RecursionError):
            raise ConfigError(f"The value of --set {path} is not valid YAML.") from None
    return settings


def merged(given: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """The settings with the changes on top, section by section."""
    result = dict(given)
    for key, value in changes.items():
        both = isinstance(value, dict) and isinstance(result.get(key), dict)
        result[key] = merged(result[key], value) if both else value
    return result


def _from_file(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_CONFIG_BYTES + 1)
        if len(content) > MAX_CONFIG_BYTES:
            raise ConfigError(f"{path} is larger than {MAX_CONFIG_BYTES:,} bytes, the limit for a config.")
        given = yaml.load(content, _Loader)
        _check_size(given, path)
    except OSError as error:
        raise ConfigError(f"Cannot read the config {path}: {error.strerror}.") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        advice = " Indent with spaces, not tabs." if "\\t" in str(error.problem) else ""
        raise ConfigError(redact(f"{path}{line} is not valid YAML: {error.problem}.{advice}")) from None
    except (yaml.YAMLError, RecursionError) as error:
        raise ConfigError(f"{path} is not YAML in UTF-8: {str(error).splitlines()[0]}.") from None
    if not isinstance(given, dict | None):
        raise ConfigError(f"{path} must hold settings as `key: value` lines.")
    return _anchored(given or {}, path.absolute().parent)


def _check_size(given: Any, path: Path) -> None:
    """Aliases let a small file unfold into a huge one."""
    pending, entries = [given], 0
    while pending:
        value = pending.pop()
        if isinstance(value, dict | list):
            pending.extend(value.values() if isinstance(value, dict) else value)
            entries += len(value)
        if entries > MAX_CONFIG_BYTES:
            raise ConfigError(f"{path} unfolds to more than {MAX_CONFIG_BYTES:,} entries, the limit for a config.")


def _anchored(given: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The settings with every relative path and import path taken from `folder`."""

    def path(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: path(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [path(item) for item in value]
        if isinstance(value, str | os.PathLike) and not is_url(os.fspath(value)):
            return os.path.normpath(folder / os.path.expanduser(value))
        return value

    def code(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: code(item) if key in ("loss", "scenarios") or isinstance(item, dict) else item
                    for key, item in value.items()}  # fmt: skip
        return [code(item) for item in value] if isinstance(value, list) else anchored(value, folder)

    result = dict(given)
    result |= {key: path(given[key]) for key in ("predictions", "actuals", "output") if key in given}
    result |= {key: code(given[key]) for key in ("cost", "metrics", "schema") if key in given}
    if isinstance(training := given.get("training"), dict):
        result["training"] = training | {"path": path(training.get("path"))}
    return result


def _complaints(error: ValidationError) -> list[str]:
    """One line per setting. Where a setting may take several forms, pydantic complains once for each."""
    lines: dict[str, list[str]] = {}
    for problem in error.errors():
        steps = [step for step in problem["loc"] if not re.search(r"\[|^(int|float|str)$", str(step))]
        where = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps).lstrip(".")
        message = re.sub(r"^Value error, | or instance of \w+", "", problem["msg"])
        if isinstance(problem["input"], str):
            message += f' (got "{redact(problem["input"])[:60]}")'
        lines.setdefault(where, []).append(message)
    return [f"  {where}{': ' if where else ''}{messages[0]}" for where, messages in lines.items()]
