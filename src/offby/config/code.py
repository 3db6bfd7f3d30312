"""Users' own losses, metrics and schemas, named in the settings by import path."""

import importlib.util
import runpy
from functools import lru_cache, reduce
from pathlib import Path
from typing import Any, NamedTuple

from offby.errors import ConfigError


def is_import_path(code: Any) -> bool:
    return isinstance(code, str) and ":" in code


def anchored(code: Any, folder: Path) -> Any:
    """An import path as a file's full path, where it names a file beside the config."""
    if not is_import_path(code):
        return code
    module, name = _split(code)
    file = folder / (module if module.endswith(".py") else module.replace(".", "/") + ".py")
    return f"{file.resolve()}:{name}" if file.is_file() else code


def load(code: Any) -> Any:
    """The object that `package.module:name` or `file.py:name` names. An object is returned as it is."""
    if not isinstance(code, str):
        return code
    module, name = _split(code)
    try:
        if module.endswith(".py"):
            return _run(module, Path(module).read_bytes())[name]
        return reduce(getattr, name.split("."), importlib.import_module(module))
    except Exception as error:
        raise ConfigError(f'Cannot load "{code}" ({error!r}). Write it as module:name or file.py:name.') from error


def source_of(code: Any) -> bytes | None:
    """The text of the file behind an import path, so that an edit counts as a change of settings."""
    if not isinstance(code, str):
        return None
    module = _split(code)[0]
    try:
        file = module if module.endswith(".py") else getattr(importlib.util.find_spec(module), "origin", None)
        return Path(file).read_bytes() if file else None
    except (ImportError, OSError, ValueError):  # `load` explains it
        return None


class _ImportPath(NamedTuple):
    module: str
    name: str


def _split(code: str) -> _ImportPath:
    module, _, name = code.rpartition(":" if ":" in code else ".")
    return _ImportPath(module, name)


@lru_cache(maxsize=32)
def _run(path: str, content: bytes) -> dict[str, Any]:
    """Outside `sys.modules`, so that Dask ships the code itself. `content` makes an edited file run again."""
    return runpy.run_path(path)
