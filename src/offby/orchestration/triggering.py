"""A training job's last line: start the served evaluation."""

import hashlib
import json
import logging
import os
import time
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import httpx
from prefect.client.orchestration import get_client
from prefect.exceptions import ObjectNotFound

from offby.config.loading import load_config
from offby.config.settings import Config
from offby.errors import ConfigError, OffbyError
from offby.orchestration.names import FAILED_STATES, FLOW_NAME
from offby.orchestration.servers import configured_url, local_url, talking_to
from offby.pipeline import history_of
from offby.reading.inputs import locate
from offby.reading.listing import list_files
from offby.results.record import run_key
from offby.storage import Location, has_credentials, is_url, redact

_POLL_SECONDS = 1


@dataclass(frozen=True)
class Triggered:
    flow_run_id: str
    state: str
    message: str


def trigger(
    predictions: str | os.PathLike[str],
    *,
    name: str,
    labels: Mapping[str, Any] | None = None,
    wait: bool = False,
    timeout: float | None = None,
    force: bool = False,
) -> Triggered:
    """Start the evaluation `name` on these predictions. Raises if no run could be created.

    A repeated call with unchanged files, labels and config gives the run of the first, unless `force` is set.
    With `wait`, it returns when the evaluation has passed, and otherwise raises, such as `GateFailed`.
    """
    location = os.fspath(predictions)
    if has_credentials(location):
        raise ConfigError("The URL holds credentials, which the server would store. Set them where the flow runs.")
    if not (url := configured_url() or local_url()):
        raise ConfigError("There is no Prefect server to tell. Start `offby serve`, or set PREFECT_API_URL.")
    parameters = {
        "predictions": location if is_url(location) else str(Location.at(location)),
        "labels": {key: str(value) for key, value in (labels or {}).items()},
        "force": force,
    }
    identity = [parameters, list_files(location, Config()).fingerprint, uuid.uuid4().hex if force else ""]
    try:
        with talking_to(url), get_client(sync_client=True) as client:
            run = _start(client, name, parameters, identity)
            run = _passed(client, run, timeout) if wait else run
    except httpx.HTTPError as error:
        raise OffbyError(redact(f"The Prefect server at {url} failed: {error}")) from None
    return Triggered(str(run.id), run.state.name, run.state.message or "")


def _start(client: Any, name: str, parameters: dict[str, Any], identity: list[Any]) -> Any:
    try:
        deployment = client.read_deployment_by_name(f"{FLOW_NAME}/{name}")
    except (ObjectNotFound, ValueError):
        raise ConfigError(
            f'The server has no evaluation named "{name}". Serve it with `offby serve -c CONFIG`.'
        ) from None
    if deployment.paused or getattr(deployment.status, "value", None) == "NOT_READY":
        logging.getLogger("offby").warning("Nothing seems to be serving %s. The run waits until something is.", name)
    current = _current(deployment.parameters | parameters)
    key, stored = current.key, current.is_stored
    identity = [*identity, str(deployment.id), key]
    while True:
        digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
        run = client.create_flow_run_from_deployment(deployment.id, parameters=parameters, idempotency_key=digest)
        judged = stored if run.state.name in ("Completed", "GateFailed") else key and run.state.name == "InputRefused"
        if judged or not run.state.is_final():
            return run
        identity.append(str(run.id))  # that run's outcome may not hold today, so this call gets another


class _Current(NamedTuple):
    key: str | None = None  # None where this machine cannot tell
    is_stored: bool = False


def _current(parameters: dict[str, Any]) -> _Current:
    """The evaluation as it would run now.

    The config, the outcomes or the results may all have changed since an earlier call.
    """
    given = {name: parameters.get(name) for name in ("predictions", "labels", "partitions", "name")}
    if not os.path.isabs(parameters.get("config") or ""):
        return _Current()
    try:
        config = load_config(parameters["config"], **given)
        inputs = locate(config)
        key = run_key(config, inputs)
        return _Current(key, bool(key and history_of(config, inputs).same_as(key)))
    except OffbyError:
        return _Current()


def _passed(client: Any, run: Any, timeout: float | None) -> Any:
    """The run once it has completed. Any other end raises."""
    start = time.monotonic()
    while not run.state.is_final():
        if timeout is not None and time.monotonic() - start > timeout:
            raise OffbyError(f"Flow run {run.id} is still {run.state.name} after {timeout:g} seconds.")
        time.sleep(_POLL_SECONDS)
        run = client.read_flow_run(run.id)
    if not run.state.is_completed():
        raise FAILED_STATES.get(run.state.name, OffbyError)(run.state.message or f"The run ended {run.state.name}.")
    return run
