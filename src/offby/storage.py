"""Local paths and object-storage URLs behind one type that never shows a credential."""

import errno
import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from offby.errors import ConfigError, InputRefused, OffbyError, PassingFault

if TYPE_CHECKING:
    from pyarrow.fs import FileSystem

# A secret key may hold a slash, so the user information runs up to the @ wherever a colon opens it.
_USER = re.compile(r"(?<=://)[^\s/@:]*(:[^\s@]*)?@")
_QUERY = re.compile(r"(://[^\s?]*)\?[\w.-]+=[^\s'\"]*")
_PASSING_CODES = {errno.EIO, errno.EAGAIN, errno.EBUSY, errno.ESTALE, errno.ETIMEDOUT, errno.ECONNRESET}
_PASSING_WORDS = re.compile(
    "NETWORK_CONNECTION|REQUEST_TIMEOUT|SLOW_DOWN|THROTTLING|INTERNAL_FAILURE|SERVICE_UNAVAILABLE"
    "|UNAVAILABLE|DEADLINE_EXCEEDED|HTTP status 5|curlCode"
)


def is_url(location: str) -> bool:
    return "://" in location


def has_credentials(location: str) -> bool:
    return bool(_USER.search(location) or re.search(r"(?i)[?&][\w-]*(secret|token|key|sig|password)[\w-]*=", location))


def redact(text: str) -> str:
    """The text without the user information and the query of any URL in it."""
    return _QUERY.sub(r"\1", _USER.sub("", text))


@dataclass(frozen=True)
class Location:
    """A file or folder on some file system. Its `str` is safe to store and to log."""

    fs: "FileSystem" = field(repr=False, compare=False)
    path: str
    scheme: str = ""

    @classmethod
    def at(cls, location: str | os.PathLike[str]) -> "Location":
        from pyarrow import ArrowException, fs

        text = os.fspath(location).removeprefix("file://")
        if not is_url(text):
            return cls(fs.LocalFileSystem(), os.path.abspath(os.path.expanduser(text)).replace(os.sep, "/"))
        try:
            system, path = fs.FileSystem.from_uri(text)
        except (ArrowException, OSError) as error:
            reason = redact(str(error).replace(text, redact(text)))
            raise ConfigError(f"Cannot open {redact(text)}: {reason}") from None
        return cls(system, path.rstrip("/"), text.partition("://")[0] + "://")

    def __str__(self) -> str:
        return self.scheme + self.path

    def __truediv__(self, name: str) -> "Location":
        return self.with_path(posixpath.join(self.path, name))

    def with_path(self, path: str) -> "Location":
        return Location(self.fs, path, self.scheme)

    @property
    def local(self) -> bool:
        return not self.scheme

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> "Location":
        return self.with_path(posixpath.dirname(self.path))

    def read(self) -> bytes:
        with self.fs.open_input_stream(self.path) as stream:
            return stream.read()

    def write(self, content: bytes) -> None:
        with self.fs.open_output_stream(self.path) as stream:
            stream.write(content)


def is_passing(error: BaseException) -> bool:
    """pyarrow raises a plain OSError for a corrupt page too, so the type alone does not tell."""
    return isinstance(error, OSError) and (error.errno in _PASSING_CODES or bool(_PASSING_WORDS.search(str(error))))


@contextmanager
def reading(place: object, advice: str = "") -> Iterator[None]:
    """Turn what a library raises while it reads `place` into a refusal, or into a fault worth a retry."""
    from pyarrow import ArrowException

    try:
        yield
    except (OSError, ArrowException) as error:
        reason = redact(str(error)).strip().rstrip(".")
        if is_passing(error) or isinstance(error, MemoryError):
            raise PassingFault(f"Could not read {place} this time: {reason}.") from None
        raise InputRefused(f"Refused {place}: it cannot be read ({reason}). {advice}".rstrip()) from None


@contextmanager
def writing(place: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        kind = PassingFault if is_passing(error) else OffbyError
        raise kind(f"Could not write to {place}: {redact(str(error))}. Earlier results are untouched.") from None
