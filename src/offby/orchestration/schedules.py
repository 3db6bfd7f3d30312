"""When a run was due, and the runs that fell due while nothing was serving."""

import asyncio
from collections import deque
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import StateType
from prefect.client.schemas.sorting import FlowRunSort
from prefect.context import FlowRunContext
from prefect.exceptions import ObjectNotFound
from prefect.runtime import flow_run as current_run
from prefect.states import Scheduled

from offby.config.settings import Config, Schedule
from offby.orchestration.names import FLOW_NAME

MOST_CAUGHT_UP = 31

_ON_SCHEDULE = "auto-scheduled"  # the tag that Prefect gives such runs
_HANDOVER = timedelta(seconds=10)  # until the server's scheduler takes up a new deployment


def due_time() -> datetime | None:
    """The time for which the current run, or the flow that it is a subflow of, was scheduled or triggered."""
    context = FlowRunContext.get()
    if not (run := context and context.flow_run):
        return None
    if run.deployment_id:
        return run.expected_start_time
    if not run.parent_task_run_id:
        return None
    with get_client(sync_client=True) as client:
        root = client.read_flow_run(current_run.root_flow_run_id)
    return root.expected_start_time if _ON_SCHEDULE in root.tags else None


def catch_up(client: SyncPrefectClient, name: str, config: Config, parameters: dict[str, Any]) -> list[datetime]:
    """Queue the runs that the schedule has missed or lost since its last finished one. Call it before deploying.

    Without a window that moves with the date they would all read the same files, so then the latest is enough.
    """
    try:
        deployment = client.read_deployment_by_name(f"{FLOW_NAME}/{name}")
    except ObjectNotFound:
        return []
    cron = config.schedule and config.schedule.cron
    earlier = [each for each in deployment.schedules if each.active and getattr(each.schedule, "cron", None) == cron]
    if not (config.schedule and earlier and (created := earlier[0].created)):
        return []
    until = datetime.now(UTC) + _HANDOVER
    of_schedule = {
        "deployment_id": {"any_": [deployment.id]},
        "tags": {"all_": [_ON_SCHEDULE]},
        "expected_start_time": {"before_": until},
    }
    runs = client.read_flow_runs(
        flow_run_filter=FlowRunFilter.model_validate(of_schedule), sort=FlowRunSort.EXPECTED_START_TIME_DESC
    )
    state_when_due = [(run.expected_start_time, run.state_type) for run in runs if run.expected_start_time]
    finished = [due for due, state in state_when_due if state in (StateType.COMPLETED, StateType.FAILED)]
    covered = {*finished, *(due for due, state in state_when_due if state is StateType.SCHEDULED)}
    since = max(finished) if finished else min([created, *(due for due, _ in state_when_due)])
    moves = any(window.last or window.last_days for window in config.partitions.values())
    latest = deque(_times(config.schedule, since, until), MOST_CAUGHT_UP if moves else 1)
    missed = [due for due in latest if due not in covered]
    for due in missed:
        client.create_flow_run_from_deployment(
            deployment.id,
            parameters=parameters,
            state=Scheduled(scheduled_time=due),
            tags=[_ON_SCHEDULE],
            idempotency_key=f"missed {deployment.id} {due.timestamp():.0f}",
        )
    return missed


def _times(schedule: Schedule, since: datetime, until: datetime) -> Iterator[datetime]:
    """By the scheduler's own rules for time zones. It gives at most a thousand at once."""
    from prefect.server.schemas.schedules import CronSchedule

    cron = CronSchedule(cron=schedule.cron, timezone=schedule.timezone)
    while times := asyncio.run(cron.get_dates(start=since, end=until)):
        yield from (time.astimezone(UTC) for time in times)
        since = times[-1] + timedelta(seconds=1)
