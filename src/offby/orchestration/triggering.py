"""A training job's last line: start the served evaluation, and hear what it says."""

import hashlib
import json
import logging
import os
import time
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import httpx
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas import FlowRun
from prefect.client.schemas.responses import DeploymentResponse
from prefect.exceptions import ObjectNotFound
from prefect.settings import PREFECT_CLIENT_MAX_RETRIES, temporary_settings

from offby.api import Result
from offby.errors import ConfigError, GateFailed, OffbyError
from offby.orchestration import liveness
from offby.orchestration.answers import answer_of
from offby.orchestration.names import FAILED_STATES, FLOW_NAME, UNCHANGED
from offby.orchestration.parameters import config_of
from offby.orchestration.servers import configured_url, local_url, talking_to
from offby.orchestration.stamps import Stamped
from offby.pipeline import history_of
from offby.reading.inputs import locate
from offby.results.record import run_key
from offby.results.replays import earlier_run
from offby.results.run import run_of
from offby.storage import Location, has_credentials, is_url, redact
from offby.words import printable

Path = str | os.PathLike[str]

_POLL_SECONDS = 0.5
_warn = logging.getLogger("offby").warning


@dataclass(frozen=True)
class Triggered:
    flow_run_id: str
    state: str
    message: str
    result: Result | None = field(default=None, repr=False, compare=False)  # after a wait


def trigger(
    predictions: Path | Mapping[str, Path],
    *,
    name: str,
    labels: Mapping[str, Any] | None = None,
    wait: bool = False,
    timeout: float | None = None,
    force: bool = False,
) -> Triggered:
    """Start the evaluation `name` on these predictions. Raises if no run could be created.

    `{model: path}` replaces only those models of the config. A repeated call gives the run of the first, unless `force`
    is set, the files, labels or config have changed, or its gates would be judged against other runs today.
    With `wait`, it returns when the evaluation has passed, and otherwise raises, such as `GateFailed`.
    """
    by_model = predictions if isinstance(predictions, Mapping) else {"": predictions}
    paths = {str(model): _as_sent(path) for model, path in by_model.items()}
    if not paths:
        raise ConfigError("There are no predictions to evaluate. Give a path, or {model: path}.")
    if not (url := configured_url() or local_url()):
        raise ConfigError("There is no Prefect server to tell. Start `offby serve`, or set PREFECT_API_URL.")
    parameters = {
        "predictions": paths if isinstance(predictions, Mapping) else paths[""],
        "labels": {key: str(value) for key, value in (labels or {}).items()},
        "force": force,
    }
    stamped = Stamped.now(paths.values())
    identity = [dict(parameters), stamped.fingerprints, uuid.uuid4().hex if force else ""]
    if labels:  # without them, the stored run claims nothing about whose predictions it read
        parameters["as_triggered"] = stamped.model_dump()
    try:
        with talking_to(url), get_client(sync_client=True) as client:
            call = _Call(client, name, timeout)
            run = call.start(parameters, identity)
            if is_repeat := _state(run).is_final():
                _warn(UNCHANGED)
            return call.outcome(run, is_repeat, stamped) if wait else _triggered(run)
    except httpx.HTTPError as error:
        cause = str(error).splitlines()[:3] or [type(error).__name__]
        raise OffbyError(printable(redact(f"The Prefect server at {url} failed: {' '.join(cause)}"), 500)) from None


def _as_sent(path: Path) -> str:
    location = os.fspath(path)
    if has_credentials(location):
        raise ConfigError("The URL holds credentials, which the server would store. Set them where the flow runs.")
    return location if is_url(location) else str(Location.at(location))


class _Call:
    def __init__(self, client: SyncPrefectClient, name: str, timeout: float | None) -> None:
        self._client, self._name, self._timeout, self._began = client, name, timeout, time.monotonic()

    def start(self, parameters: dict[str, Any], identity: list[Any]) -> FlowRun:
        """A new run, or else one of an earlier call with this identity that is alive or whose outcome still holds."""
        deployment = self._deployment()
        if deployment.paused or not _is_ready(deployment):
            _warn("Nothing seems to be serving %s. The run waits until something is.", self._name)
        current = _current(deployment.parameters | parameters)
        identity = [*identity, str(deployment.id), current.key]
        while True:
            key = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
            run = self._client.create_flow_run_from_deployment(
                deployment.id, parameters=parameters, idempotency_key=key
            )
            if _state(run).is_final() and self._holds(run, current):
                return run
            if not _state(run).is_final() and self._is_alive(run):
                return run
            identity.append(str(run.id))

    def outcome(self, run: FlowRun, is_repeat: bool, stamped: Stamped) -> Triggered:
        """Once the run has completed. Any other end raises."""
        run = run if _state(run).is_final() else next(run for run in self._looks(run) if _state(run).is_final())
        state, answer = _state(run), answer_of(self._client, run.id)
        if answer:
            stamped.refuse_if_rewritten()
        for warning in answer.warnings if answer else ():
            if not (is_repeat and warning == UNCHANGED):
                _warn("%s", printable(warning))
        result = Result(run_of(answer.record)) if answer else None
        if state.is_completed():
            return _triggered(run, result)
        kind = FAILED_STATES.get(state.name)
        error = (
            kind(state.message) if kind else OffbyError(f"Flow run {run.id} ended {state.name}. {state.message or ''}")
        )
        if isinstance(error, GateFailed):
            error.result = result
        raise error

    def _deployment(self) -> DeploymentResponse:
        try:
            return self._client.read_deployment_by_name(f"{FLOW_NAME}/{self._name}")
        except (ObjectNotFound, ValueError):
            raise ConfigError(
                f'The server has no evaluation named "{self._name}". Serve it with `offby serve -c CONFIG`.'
            ) from None

    def _holds(self, finished: FlowRun, current: "_Current") -> bool:
        if _state(finished).name == "InputRefused":
            return current.key is not None
        if _state(finished).name not in ("Completed", "GateFailed") or not current.standing_run:
            return False
        answer = answer_of(self._client, finished.id)
        return bool(answer and answer.record["run_id"] == current.standing_run and not answer.is_unlogged)

    def _is_alive(self, run: FlowRun) -> bool:
        """A run that is under way must show it, or this call would be lost with it."""
        if not liveness.can_be_watched(run):
            return True
        later = next(later for later in self._looks(run) if liveness.sign_of_life(later) != liveness.sign_of_life(run))
        return not any(ended() for ended in (_state(later).is_crashed, _state(later).is_cancelled))

    def _looks(self, run: FlowRun) -> Iterator[FlowRun]:
        """The run again and again, for as long as anything could still finish it."""
        of_run, of_server, answered_at = liveness.Silence(), liveness.Silence(), time.monotonic()
        while True:
            if self._timeout is not None and time.monotonic() - self._began > self._timeout:
                raise OffbyError(f"Flow run {run.id} is still {_state(run).name} after {self._timeout:g} seconds.")
            time.sleep(_POLL_SECONDS)
            try:
                with temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 0}):  # its retries would outlast a timeout
                    run, answered_at = self._look(run, of_run, of_server), time.monotonic()
            except httpx.HTTPError:
                if time.monotonic() - answered_at > liveness.UNSERVED_SECONDS:
                    raise
            else:
                yield run

    def _look(self, run: FlowRun, of_run: liveness.Silence, of_server: liveness.Silence) -> FlowRun:
        try:
            run = self._client.read_flow_run(run.id)
        except ObjectNotFound:
            raise OffbyError(f"Flow run {run.id} has been deleted.") from None
        liveness.crash_if_dead(self._client, run, of_run)
        if _state(run).is_scheduled() and of_server.seconds(self._last_poll()) > liveness.UNSERVED_SECONDS:
            raise OffbyError(f"Nothing is serving {self._name}. Flow run {run.id} stays queued until something is.")
        return run

    def _last_poll(self) -> object:
        """A work pool that is ready counts as polled just now, since not every kind of pool polls."""
        deployment = self._deployment()
        return time.monotonic() if deployment.work_pool_name and _is_ready(deployment) else deployment.last_polled


def _is_ready(deployment: DeploymentResponse) -> bool:
    return getattr(deployment.status, "value", None) != "NOT_READY"


def _state(run: FlowRun) -> Any:
    assert run.state
    return run.state


def _triggered(run: FlowRun, result: Result | None = None) -> Triggered:
    return Triggered(str(run.id), _state(run).name, _state(run).message or "", result)


class _Current(NamedTuple):
    key: str | None = None  # None where this machine cannot tell
    standing_run: str | None = None  # the id of the stored run whose outcome would be the same today


def _current(parameters: dict[str, Any]) -> _Current:
    """The evaluation as it would run now. The config, the outcomes or the history may have changed since a call."""
    if not os.path.isabs(parameters.get("config") or ""):
        return _Current()
    try:
        config = config_of(
            **{name: value for name, value in parameters.items() if name not in ("force", "as_triggered")}
        )
        inputs = locate(config)
        key = run_key(config, inputs)
        earlier = earlier_run(history_of(config, inputs), key)
        return _Current(key, earlier.record["run_id"] if earlier and earlier.stands else None)
    except OffbyError:
        return _Current()
