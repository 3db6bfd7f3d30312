"""The Prefect server to talk to: the configured one, or else one that offby starts on loopback."""

import logging
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
from filelock import FileLock
from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings

from offby.errors import ConfigError, OffbyError
from offby.storage import redact

_STARTUP_SECONDS = 180  # the first start migrates a new database
_ENDING_SECONDS = 10
_RESTART_SECONDS = 2
_PARTING_SECONDS = 1  # for a waiting trigger to hear that its run was stopped

Server = subprocess.Popen[bytes]


def configured_url() -> str | None:
    return get_current_settings().api.url


def local_url() -> str | None:
    """The server that a running `offby serve` has started for this Prefect home."""
    return _address_file().read_text() if _address_file().exists() else None


@contextmanager
def talking_to(url: str) -> Iterator[None]:
    """Send Prefect's calls there, and fail at once and in plain words if they would."""
    with temporary_settings({PREFECT_API_URL: url}):
        check_answers(url)
        yield


def check_answers(url: str) -> None:
    """The health check needs no credential, so it does not show that the server will do any work."""
    from prefect.client.orchestration import get_client

    with get_client(sync_client=True) as client:
        if error := client.api_healthcheck():
            raise _unusable(url, error)
        try:
            client.read_flows(limit=1)
        except (httpx.HTTPError, ValueError) as refusal:
            raise _unusable(url, refusal) from None


def _unusable(url: str, error: Exception) -> OffbyError:
    if isinstance(error, httpx.HTTPStatusError) and error.response.status_code in (401, 403):
        api = get_current_settings().api
        fault = "refuses the credential" if api.auth_string or api.key else "needs a credential"
        advice = "Set PREFECT_API_AUTH_STRING to its USER:PASSWORD or, for Prefect Cloud, PREFECT_API_KEY."
        return ConfigError(f"The Prefect server at {redact(url)} {fault}. {advice}")
    cause = next(iter(str(error).splitlines()), type(error).__name__)
    return OffbyError(redact(f"The Prefect server at {url} does not answer: {cause}"))


@contextmanager
def configured_or_embedded() -> Iterator[str]:
    """Gives a description of the server."""
    if url := configured_url():
        with talking_to(url):
            yield redact(url)
        return
    from prefect.server.api.server import SubprocessASGIServer

    server = SubprocessASGIServer()
    try:
        with _starting():
            server.start(timeout=_STARTUP_SECONDS)
        with talking_to(server.api_url):
            yield "an embedded server"
            _drain()
    finally:
        server.stop()


@contextmanager
def configured_or_local(port: int) -> Iterator[str]:
    """Gives the API's address. A server that offby starts has the UI and the scheduler, and ends with the block."""
    if url := configured_url():
        with talking_to(url):
            yield url
        return
    _await_free(port)
    url, log = f"http://127.0.0.1:{port}/api", _home() / "offby-server.log"
    options = ["--host", "127.0.0.1", "--port", str(port), "--analytics-off"]
    command = [sys.executable, "-m", "offby.orchestration.local_server", "server", "start", *options]
    with log.open("w") as output:
        environment = os.environ | {"PREFECT_API_URL": url}

        def start() -> Server:
            """In a session of its own, so that Ctrl-C leaves it up until the schedules are paused."""
            return subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=output, stderr=output, env=environment, start_new_session=True
            )

        with _starting():
            server = start()
            try:
                _await_health(url, server, log)
            except BaseException:
                server.kill()
                raise
        try:
            with _kept_alive(server, start, log):
                _address_file().write_text(url)
                with talking_to(url):
                    yield url
        finally:
            _address_file().unlink(missing_ok=True)


@contextmanager
def _kept_alive(server: Server, start: Callable[[], Server], log: Path) -> Iterator[None]:
    """Starts the server again whenever it dies, and ends it with the block."""
    ended = threading.Event()

    def keep() -> None:
        nonlocal server
        while not ended.wait(_RESTART_SECONDS):
            if server.poll() is not None:
                logging.getLogger("offby").warning("The local Prefect server died and is restarted. See %s.", log)
                server.communicate()
                server = start()

    keeper = threading.Thread(target=keep, name="offby-server", daemon=True)
    keeper.start()
    try:
        yield
    finally:
        ended.set()
        keeper.join()
        time.sleep(_PARTING_SECONDS)
        server.terminate()
        server.communicate()


def _await_free(port: int) -> None:
    """The server of an `offby serve` that was killed takes a moment to end."""
    deadline = time.monotonic() + _ENDING_SECONDS * _address_file().exists()
    while True:
        with socket.socket() as probe, suppress(OSError):
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind(("127.0.0.1", port))
            return
        if time.monotonic() > deadline:
            raise ConfigError(
                f"Port {port} is taken. Set PREFECT_API_URL to use that server, or choose another --port."
            )
        time.sleep(0.2)


def _home() -> Path:
    home = get_current_settings().home
    home.mkdir(parents=True, exist_ok=True)
    return home


def _address_file() -> Path:
    return _home() / "offby-server.url"


def _starting() -> FileLock:
    """Two servers that migrate one database at the same time both fail."""
    return FileLock(_home() / "offby-server.lock")


def _await_health(url: str, server: Server, log: Path) -> None:
    deadline = time.monotonic() + _STARTUP_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        try:
            httpx.get(f"{url}/health", trust_env=False).raise_for_status()
            return
        except httpx.HTTPError:
            time.sleep(0.2)
    raise OffbyError(f"The local Prefect server did not start. Its log is {log}.")


def _drain() -> None:
    """Deliver the logs and task states that Prefect sends in the background, before their server goes."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    for worker in (APILogWorker, EventsWorker):
        worker.drain_all(timeout=10)
