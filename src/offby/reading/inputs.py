"""The files and frames that the settings name, listed but not yet opened."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any

from offby.config.settings import MAX_MODELS, Config
from offby.errors import ConfigError
from offby.reading.listing import Listed, Listing, each_once, list_files
from offby.words import listing


@dataclass
class Input:
    """The files or the frame that play one role."""

    role: str  # predictions, actuals or training
    model: str | None = None
    listings: list[Listing] = field(default_factory=list)
    frame: Any = None
    rows: int | None = None

    @property
    def label(self) -> str:
        frame = f"the frame of {self.model or self.role}"
        return listing((listing.root for listing in self.listings), 3) if self.listings else frame

    @cached_property
    def files(self) -> list[Listed]:
        listed = [file for listing in self.listings for file in listing.files]
        return each_once(listed) if len(self.listings) > 1 else listed

    def describe(self) -> dict[str, Any]:
        return {
            "role": self.role,
            "model": self.model,
            "path": self.label if self.listings else None,
            "files": len(self.files),
            "rows": self.rows,
            "fingerprint": "+".join(listing.fingerprint for listing in self.listings) or None,
        }


def locate(config: Config, frames: Mapping[str, Any] | None = None, due: datetime | None = None) -> list[Input]:
    """List the inputs without opening them. `frames` replace the settings `predictions` and `actuals`.

    `due` is the time that a window of partitions counts back from, if not now.
    """
    frames = frames or {}

    def one(role: str, model: str | None, given: Any) -> Input:
        if not (isinstance(given, list) and all(isinstance(path, str) for path in given)):
            return Input(role, model, frame=given)
        return Input(role, model, [list_files(path, config, filtered=role == "predictions", due=due) for path in given])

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
