"""Serving configs: each as a deployment with its schedule and its after-training trigger."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import prefect
from prefect.client.orchestration import get_client
from prefect.events import DeploymentEventTrigger
from prefect.schedules import Cron
from prefect.settings import get_current_settings
from prefect.types.entrypoint import EntrypointType

from offby.config.loading import load_config
from offby.config.settings import Config
from offby.errors import ConfigError
from offby.orchestration.flow import evaluation_flow
from offby.orchestration.names import EVENT, resource_id
from offby.orchestration.schedules import catch_up
from offby.orchestration.servers import check_answers, configured_or_local, local_url
from offby.orchestration.watching import watching
from offby.results.record import run_name
from offby.storage import redact
from offby.version import __version__
from offby.words import count, listing

# Only these two come from the event. A missing key must still start a run, which then fails where people look.
_FROM_EVENT = {
    name: {
        "__prefect_kind": "json",
        "value": {"__prefect_kind": "jinja", "template": f"{{{{ (event.payload.get('{name}') or {{}}) | tojson }}}}"},
    }
    for name in ("predictions", "labels")
}
# A run uses every core. One at a time also means that each is judged against all that were triggered before it.
_RUNS_AT_ONCE = 1
_LOCAL_POLL_SECONDS = 2  # elsewhere Prefect's ten stay, since a few failed polls in a row end the serving


def serve(paths: Sequence[Path], port: int, limit: int | None, say: Callable[[str], None]) -> None:
    """Run each config as a deployment, until the process is stopped. At most `limit` runs go at once."""
    configs = [(path.resolve(), load_config(path)) for path in paths]
    names = [run_name(config, path.stem) for path, config in configs]
    if repeated := {name for name in names if names.count(name) > 1}:
        raise ConfigError(f"Two configs are named {listing(repeated)}. Give each a `name` of its own.")
    schedules = [_schedules(path, config) for path, config in configs]
    with configured_or_local(port) as url:
        say(f"Prefect: {redact(url).removesuffix('/api')} (for other tools, PREFECT_API_URL={redact(url)})")
        deployments = []
        for name, (path, config), schedule in zip(names, configs, schedules, strict=True):
            deployments.append(deployment := _deployment(name, path, schedule))
            when = f'at "{config.schedule.cron}" ({config.schedule.timezone}) and ' if config.schedule else ""
            with get_client(sync_client=True) as client:
                missed = catch_up(client, name, config, deployment.parameters)
            deployment.apply()  # so that a trigger finds it as soon as this is said
            say(f"Serving {name}: {when}on `offby trigger PREDICTIONS --name {name}`")
            if missed:
                say(f"Catching up on {count(len(missed), 'run')}, due from {missed[0]:%Y-%m-%d %H:%M} UTC.")
        say("Stop with Ctrl-C.")
        _run(deployments, url, limit)


def _run(deployments: list[Any], url: str, limit: int | None) -> None:
    runner = get_current_settings().runner
    chosen = runner.model_dump(exclude_unset=True)  # by the user, in Prefect's own settings
    try:
        with watching():
            prefect.serve(
                *deployments,
                print_starting_message=False,
                limit=limit or chosen.get("process_limit", _RUNS_AT_ONCE),
                query_seconds=chosen.get("poll_frequency", _LOCAL_POLL_SECONDS if url == local_url() else None),
            )
    except Exception:
        check_answers(url)  # if the server is the cause, one line says so
        raise


def _schedules(path: Path, config: Config) -> list[Any]:
    if not config.schedule:
        return []
    if not config.predictions:
        raise ConfigError(f"{path} has a `schedule` but no `predictions` for the scheduled runs to read.")
    try:
        return [Cron(config.schedule.cron, timezone=config.schedule.timezone)]
    except ValueError:
        raise ConfigError(
            f'{path}: "{config.schedule.cron}" is no cron schedule. 6:00 each day is "0 6 * * *".'
        ) from None


def _deployment(name: str, path: Path, schedules: list[Any]) -> Any:
    on_event = DeploymentEventTrigger(
        name=f"offby {name}: after training",
        expect={EVENT},
        match={"prefect.resource.id": resource_id(name)},
        parameters=_FROM_EVENT,
    )
    return evaluation_flow.to_deployment(
        name,
        schedules=schedules,
        triggers=[on_event],
        parameters={"config": str(path), "name": name},  # the name is fixed, since it decides where results go
        version=__version__,
        entrypoint_type=EntrypointType.MODULE_PATH,
    )
