"""The predictions as a trigger saw them. While its run is queued, the next training job may write to the same path."""

import socket
from collections.abc import Iterable

from pydantic import BaseModel

from offby.config.settings import Config
from offby.errors import InputRefused
from offby.reading.listing import list_files
from offby.storage import is_url


class Stamped(BaseModel):
    host: str
    fingerprints: dict[str, str]  # by path

    @classmethod
    def now(cls, paths: Iterable[str]) -> "Stamped":
        return cls(host=socket.gethostname(), fingerprints={path: _fingerprint(path) for path in paths})

    def refuse_if_rewritten(self) -> None:
        """Another machine may see other stamps on the same file, so there only URLs are compared."""
        for path, fingerprint in self.fingerprints.items():
            if (is_url(path) or self.host == socket.gethostname()) and _fingerprint(path) != fingerprint:
                raise InputRefused(
                    f"Refused {path}: it has changed since the trigger, so it may hold another model's predictions. "
                    "Give each model a path of its own."
                )


def _fingerprint(path: str) -> str:
    return list_files(path, Config()).fingerprint
