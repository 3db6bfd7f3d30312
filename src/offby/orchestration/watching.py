"""What `offby serve` watches for beside serving: faults that Prefect alone would tell no alert of."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from datetime import UTC, datetime, timedelta
from uuid import UUID

import httpx
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.actions import FlowRunCreate
from prefect.client.schemas.filters import FlowFilter, FlowRunFilter
from prefect.events import Automation, EventTrigger, Posture, ReceivedEvent, ResourceSpecification
from prefect.states import Failed, State, to_state_create

from offby.errors import ConfigError
from offby.orchestration.liveness import UNDER_WAY, Silence, crash_if_dead
from offby.orchestration.names import EVENT, FLOW_NAME, state_name
from offby.storage import redact
from offby.words import printable

_LOOK_SECONDS = 3
_ACTION_FAILED = "prefect.automation.action.failed"
_EVENTS_SINCE = timedelta(days=1)  # an event's time is its sender's, and it may have come while nothing was served


@contextmanager
def watching() -> Iterator[None]:
    ended = threading.Event()

    def watch() -> None:
        dead_runs, lost_events = DeadRuns(), LostEvents()
        with get_client(sync_client=True) as client:
            while not ended.wait(_LOOK_SECONDS):
                for look in (dead_runs.look, lost_events.look):
                    try:
                        with suppress(httpx.HTTPError):  # the serving loop reports a server that is away
                            look(client)
                    except Exception:
                        logging.getLogger("offby").exception("Could not look for dead runs and lost events.")

    threading.Thread(target=copy_context().run, args=(watch,), name="offby-watch", daemon=True).start()
    try:
        yield
    finally:
        ended.set()


class DeadRuns:
    def __init__(self) -> None:
        self._silences: dict[UUID, Silence] = {}

    def look(self, client: SyncPrefectClient) -> None:
        earlier, self._silences = self._silences, {}  # so that a look that fails starts the count again
        runs = client.read_flow_runs(
            flow_filter=FlowFilter.model_validate({"name": {"any_": [FLOW_NAME]}}),
            flow_run_filter=FlowRunFilter.model_validate(
                {"state": {"type": {"any_": UNDER_WAY}}, "deployment_id": {"is_null_": False}}
            ),
        )
        self._silences = {run.id: earlier.get(run.id) or Silence() for run in runs}
        for run in runs:
            crash_if_dead(client, run, self._silences[run.id])


class LostEvents:
    """Each event that started no run gets a failed one, which names the cause."""

    def __init__(self) -> None:
        self._seen: set[UUID] = set()

    def look(self, client: SyncPrefectClient) -> None:
        if not (events := list(self._new_events(client))):
            return
        triggers = list(filter(_starts_evaluations, client.read_automations()))
        for event in events:
            if cause := _why_lost(event, triggers):
                _report(client, event, cause)
            self._seen.add(event.id)

    def _new_events(self, client: SyncPrefectClient) -> Iterator[ReceivedEvent]:
        now = datetime.now(UTC)
        window = {"since": (now - _EVENTS_SINCE).isoformat(), "until": (now + _EVENTS_SINCE).isoformat()}
        wanted = {"event": {"name": [EVENT, _ACTION_FAILED]}, "occurred": window, "order": "DESC"}
        page = client.request("POST", "/events/filter", json={"filter": wanted}).json()
        while events := [new for new in map(ReceivedEvent.model_validate, page["events"]) if new.id not in self._seen]:
            yield from events
            if not page["next_page"]:
                return
            page = client.request("GET", "/events/filter/next", params=dict(httpx.URL(page["next_page"]).params)).json()


def _starts_evaluations(automation: Automation) -> bool:
    trigger = automation.trigger
    is_on_event = isinstance(trigger, EventTrigger) and EVENT in trigger.expect and trigger.posture is Posture.Reactive
    return automation.enabled and is_on_event and any(action.type == "run-deployment" for action in automation.actions)


def _why_lost(event: ReceivedEvent, triggers: list[Automation]) -> str | None:
    if event.event == _ACTION_FAILED:
        is_ours = any(event.resource.id == f"prefect.automation.{automation.id}" for automation in triggers)
        return f'"{event.resource.name}" could not start a run: {event.payload.get("reason")}' if is_ours else None
    matches = (automation.trigger.match for automation in triggers if isinstance(automation.trigger, EventTrigger))
    if any(ResourceSpecification.model_validate(match).matches(event.resource) for match in matches):
        return None
    return f'An event for "{event.resource.id}" started no run, since no evaluation is served under that resource id.'


def _report(client: SyncPrefectClient, event: ReceivedEvent, cause: str) -> None:
    failure: State = Failed(name=state_name(ConfigError()), message=printable(redact(cause), 1000))
    run = FlowRunCreate(
        flow_id=client.create_flow_from_name(FLOW_NAME),
        name="lost event",
        state=to_state_create(failure),
        idempotency_key=f"lost event {event.id}",  # once, however many servers watch or restart
    )
    client.request("POST", "/flow_runs/", json=run.model_dump(mode="json", exclude_unset=True))
