"""Local paths and object-storage URLs behind one type that never shows a credential."""

import errno
import os
import posixpath
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

from offby.errors import ConfigError, InputRefused, OffbyError, PassingFault

if TYPE_CHECKING:
    from pyarrow.fs import FileSystem

# A secret key may hold a slash, so the user information runs up to the @ wherever a colon opens it.
_USER = re.compile(r"(?<=://)[^\s/@:]*(:[^\s@]*)?@")
_QUERY = re.compile(r"(://[^\s?]*)\?[\w.-]+=[^\s'\"]*")
_SECRET_OPTION = re.compile(r"(?i)[?&][\w-]*(secret|token|key|sig|password)[\w-]*=")
_AZURE_CONTAINER = re.compile(r"(?i)\b(?:abfs|wasb)s?://[a-z0-9$-]{1,63}(@[^\s/?@]+)")

# Storage libraries raise one type for every fault, so only an error's code or text tells what it was.
_PASSING_CODES = {errno.EIO, errno.EAGAIN, errno.EBUSY, errno.ESTALE, errno.ETIMEDOUT, errno.ECONNRESET}
_STATUS = r"\b(?:status(?: code)?:? |http_status_code=|Azure Error: \[\w*\] )"
_PASSING_CAUSES = {
    "the storage is throttling requests": (
        rf"slow_?down|throttl|too ?many ?requests|ServerBusy|RESOURCE_EXHAUSTED|{_STATUS}429"
    ),
    "the request timed out": rf"time[d_ ]*out|DEADLINE_EXCEEDED|{_STATUS}(408|504)",
    "the access token has expired": r"expired|TokenRefreshRequired",
    # S3 answers an expired token with 400, and the answer to a HEAD request has no body that could say so.
    "the storage rejected the request, as it does when an access token has expired": (
        rf"{_STATUS}400\) during (Head|Get)"
    ),
    "the storage cannot be reached": (
        rf"NETWORK_CONNECTION|INTERNAL_FAILURE|UNAVAILABLE|curlCode|error sending request|{_STATUS}5"
    ),
}
_NO_ACCESS = re.compile(
    "(?i)access_?denied|permission[_ ]denied|INVALID_ACCESS_KEY_ID|SIGNATURE_DOES_NOT_MATCH|UNAUTHENTICATED"
    rf"|Authorization\w*(Failure|Mismatch)|AuthenticationFailed|{_STATUS}40[13]"
)
_FROM_A_SERVICE = re.compile("AWS Error|Azure Error|google::cloud")
_NAMES = re.compile(r"'[^']*'|\"[^\"]*\"|\S*/\S*")  # a file may well be called timeouts.parquet


def is_url(location: str) -> bool:
    return "://" in location


def has_credentials(location: str) -> bool:
    return _without_user(location) != location or bool(_SECRET_OPTION.search(location))


def redact(text: str) -> str:
    """The text without the user information and the query of any URL in it."""
    return _QUERY.sub(r"\1", _without_user(text))


def _without_user(text: str) -> str:
    """In Azure's `abfss://container@account`, what stands in the user's place is part of the address."""
    containers = {found.start(1) for found in _AZURE_CONTAINER.finditer(text)}
    return _USER.sub(lambda user: user[0] if user.end() - 1 in containers else "", text)


@dataclass(frozen=True)
class Location:
    """A file or folder on some file system. Its `str` is safe to store and to log."""

    fs: "FileSystem" = field(repr=False, compare=False)
    path: str
    scheme: str = ""
    account: str = ""  # on Azure, the `@account.host` that follows the container

    @classmethod
    def at(cls, location: str | os.PathLike[str]) -> "Location":
        from pyarrow import ArrowException, fs

        text = os.fspath(location)
        if file_url := re.fullmatch(r"(?is)file://(?:localhost(?=/))?(.*)", text):
            text = unquote(file_url[1])
        if not is_url(text):
            return cls(fs.LocalFileSystem(), os.path.abspath(os.path.expanduser(text)).replace(os.sep, "/"))
        try:
            system, path = fs.FileSystem.from_uri(text)
        except (ArrowException, OSError) as error:
            reason = redact(str(error).replace(text, redact(text)))
            raise ConfigError(f"Cannot open {redact(text)}: {reason}") from None
        azure = _AZURE_CONTAINER.match(text)
        return cls(system, path.rstrip("/"), text.partition("://")[0] + "://", azure[1] if azure else "")

    def __str__(self) -> str:
        container, slash, rest = self.path.partition("/")
        return self.scheme + container + self.account + slash + rest

    def __truediv__(self, name: str) -> "Location":
        return self.with_path(posixpath.join(self.path, name))

    def with_path(self, path: str) -> "Location":
        return replace(self, path=path)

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


def _passing_cause(error: BaseException) -> str | None:
    """Why the same request may work next time. pyarrow raises a plain OSError for a corrupt page too."""
    if isinstance(error, MemoryError):
        return "there is not enough memory"
    if getattr(error, "errno", None) in _PASSING_CODES:
        return "the storage did not answer"
    words = "" if isinstance(error, ValueError | TypeError) else _NAMES.sub("", str(error))
    return next((cause for cause, signs in _PASSING_CAUSES.items() if re.search(signs, words, re.IGNORECASE)), None)


def read_failure(location: object, error: BaseException, advice: str = "") -> OffbyError:
    """A library's error as a fault worth a retry, a lack of access, or else a refusal with `advice` on the file."""
    reason = redact(str(error)).strip().rstrip(".")
    if cause := _passing_cause(error):
        return PassingFault(f"Could not read {location} this time: {cause} ({reason}).")
    if isinstance(error, PermissionError) or _NO_ACCESS.search(_NAMES.sub("", reason)):
        return InputRefused(
            f"Refused {location}: there is no access to it ({reason}). Check the credentials and their permissions."
        )
    if isinstance(error, FileNotFoundError):
        return InputRefused(f"Refused {location}: it does not exist.")
    advice = "" if _FROM_A_SERVICE.search(reason) else advice
    return InputRefused(f"Refused {location}: it cannot be read ({reason}). {advice}".rstrip())


@contextmanager
def reading(location: object, advice: str = "") -> Iterator[None]:
    """Turn what a library raises while it reads `location` into a `read_failure`."""
    from pyarrow import ArrowException

    try:
        yield
    except (OSError, ArrowException) as error:
        raise read_failure(location, error, advice) from None


@contextmanager
def writing(location: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        kind = PassingFault if _passing_cause(error) else OffbyError
        raise kind(f"Could not write to {location}: {redact(str(error))}. Earlier results are untouched.") from None


def replace_file(file: Location, content: bytes) -> None:
    """A reader sees the old file or the new one, whole, and a failure leaves the old one."""
    with writing(file):
        if file.local:
            with replacing(Path(file.path)) as draft:
                draft.write_bytes(content)
        else:
            file.write(content)  # an object appears only once it is complete


@contextmanager
def replacing(file: Path) -> Iterator[Path]:
    """Where to write what takes the file's place and permissions, if the block ends without an error."""
    file = file.resolve()  # a link stays one
    draft = file.with_name(f".{secrets.token_hex(8)}.new")
    try:
        yield draft
        with draft.open("r+b") as written:
            os.fsync(written.fileno())
        with suppress(FileNotFoundError):
            shutil.copymode(file, draft)
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)
