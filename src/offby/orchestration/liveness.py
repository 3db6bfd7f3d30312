"""Telling a live flow run from one whose process was killed, which Prefect would show as running for good.

A run of a deployment counts up one of its labels. Whoever watches it needs only their own clock. Prefect's own
heartbeats are events, minutes apart, that nothing acts on unless an automation is set up for it.
"""

import threading
import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from itertools import count

import httpx
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas import FlowRun
from prefect.client.schemas.objects import StateType
from prefect.context import FlowRunContext
from prefect.states import Crashed

BEAT_SECONDS = 2
DEAD_SECONDS = 30  # without a beat
STARTING_SECONDS = 120  # for a served run's process to load, before its first beat
UNSERVED_SECONDS = 75  # without a poll; the server notes one at most every 30 seconds
UNDER_WAY = (StateType.PENDING, StateType.RUNNING, StateType.CANCELLING)

_BEAT = "offby.beat"
_LONGEST_LOOK = 10  # seconds; a longer gap is the watcher's or the server's absence, and no silence of the run


@contextmanager
def beating() -> Iterator[None]:
    """Show that the current flow run is alive, until the block ends."""
    context, ended = FlowRunContext.get(), threading.Event()
    if not (context and (run := context.flow_run) and run.deployment_id):
        yield
        return

    def beat(client: SyncPrefectClient) -> None:
        for number in count(1):
            with suppress(httpx.HTTPError):
                client.update_flow_run_labels(run.id, {_BEAT: number})
            if ended.wait(BEAT_SECONDS):
                return

    with get_client(sync_client=True) as client:
        threading.Thread(target=beat, args=(client,), name="offby-beat", daemon=True).start()
        try:
            yield
        finally:
            ended.set()


def sign_of_life(run: FlowRun) -> Hashable:
    """It changes with every beat and every new state."""
    return run.state_id, run.labels.get(_BEAT)


def can_be_watched(run: FlowRun) -> bool:
    """A work pool may take any time to start a run."""
    return run.state_type in UNDER_WAY and not (run.state_type is StateType.PENDING and run.work_pool_name)


class Silence:
    """For how long one thing has shown the same sign, over a series of looks at it."""

    def __init__(self) -> None:
        self._sign: Hashable = object()
        self._seconds, self._looked_at = 0.0, time.monotonic()

    def seconds(self, sign: Hashable) -> float:
        now = time.monotonic()
        self._seconds = self._seconds + min(now - self._looked_at, _LONGEST_LOOK) if sign == self._sign else 0
        self._sign, self._looked_at = sign, now
        return self._seconds


def crash_if_dead(client: SyncPrefectClient, run: FlowRun, silence: Silence) -> None:
    """Take another look at the run. A dead one ends as `Crashed`, which alerts see and a repeated trigger passes by."""
    limit = STARTING_SECONDS if run.state_type is StateType.PENDING else DEAD_SECONDS
    if silence.seconds(sign_of_life(run)) > limit and can_be_watched(run):
        message = f"The run gave no sign of life for {limit:g} seconds: its process was killed, or lost the server."
        client.set_flow_run_state(run.id, Crashed(message=message), force=run.state_type is StateType.CANCELLING)
