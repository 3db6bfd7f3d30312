"""The evaluation as a Prefect flow, with one task per stage."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar, cast

from prefect import flow
from prefect.states import Completed, Failed, State
from prefect.utilities.annotations import quote

from offby import tracking
from offby.api import Result
from offby.config.settings import Config
from offby.engine.runner import Progress
from offby.errors import GateFailed, OffbyError
from offby.orchestration import stages
from offby.orchestration.liveness import beating
from offby.orchestration.names import FLOW_NAME, UNCHANGED, state_name
from offby.orchestration.parameters import config_of
from offby.orchestration.schedules import due_time
from offby.orchestration.servers import configured_or_embedded
from offby.orchestration.stamps import Stamped
from offby.report.digest import Digest
from offby.results import record
from offby.results.run import Run
from offby.words import printable

T = TypeVar("T")


def _without_false_alarms(entry: logging.LogRecord) -> bool:
    """offby's errors name their cause, so they get no traceback, and a failed state is not logged a second time."""
    error = entry.exc_info[1] if entry.exc_info else None
    if error is None or isinstance(error, OffbyError):
        entry.exc_info = None
    return not (isinstance(error, OffbyError) and str(entry.msg).startswith("Engine execution exited"))


for _logger in ("prefect.flow_runs", "prefect.task_runs"):
    logging.getLogger(_logger).addFilter(_without_false_alarms)


@flow(name=FLOW_NAME, persist_result=False)
def evaluation_flow(
    config: str | None = None,
    predictions: Any = None,
    labels: Any = None,
    partitions: dict[str, Any] | None = None,
    name: str | None = None,
    force: bool = False,
    as_triggered: Stamped | None = None,
) -> Any:
    """Evaluate predictions by a config file, and store the results.

    The other parameters override the config. `predictions` is a path, or `{model: path}` to replace those models
    alone. Called as a subflow it returns an `offby.Result`, or raises `offby.GateFailed`, `offby.InputRefused` or
    `offby.ConfigError`. `as_triggered` is set by `offby trigger`.
    """
    # Prefect would start no run for an event whose payload has the wrong types, so `config_of` checks those.
    with beating():
        settings = partial(config_of, config, predictions, labels, partitions, name)
        return _to_final_state(settings, force, None, as_triggered)


class FlowOutcome(NamedTuple):
    run: Run
    sentence: str


def run_here(config: Config, force: bool, progress: Progress | None) -> FlowOutcome:
    """Run the flow in this process. Gives the run, even with a failed gate, and a sentence on the flow run.

    The settings are no flow parameter, since the server would store any credential in them.
    """

    @flow(name=FLOW_NAME, persist_result=False)
    def local(predictions: Any, force: bool) -> Any:
        return _to_final_state(lambda: config, force, progress)

    with configured_or_embedded() as server:
        state = local(record.settings(config)["predictions"], force, return_state=True)
        outcome = state.result(raise_on_failure=False)
    if isinstance(outcome, BaseException) and not isinstance(outcome, GateFailed):
        raise outcome
    result = outcome.result if isinstance(outcome, GateFailed) else outcome
    reused = f" {UNCHANGED}" if UNCHANGED in (state.message or "") else ""
    return FlowOutcome(
        result._run, f"Prefect flow run {state.state_details.flow_run_id} on {server}: {state.name}.{reused}"
    )


def _to_final_state(
    settings: Callable[[], Config], force: bool, progress: Progress | None, as_triggered: Stamped | None = None
) -> State:
    try:
        config = settings()
        run, reused = _evaluate(config, force, progress, as_triggered)
        stages.publish(_as_it_is(run), reused)
    except OffbyError as error:
        return _failed(error)
    result, digest = Result(run, config.output), Digest(run)
    where = " ".join([*digest.faults, *[UNCHANGED] * reused, f"Results: {run.record['path']}"])
    if result.passed:
        return Completed(message=printable(f"{digest.verdict['sentences'][0]} {where}"), data=result)
    failures = " ".join([row["message"] for row in digest.gates if row["passed"] is False][:3])
    failure = GateFailed(printable(f"{digest.gates_sentence} {failures} {where}"))
    failure.result = result
    return _failed(failure)


def _failed(error: OffbyError) -> State:
    """A state in place of an exception, so that the UI and the log show the message and no traceback."""
    return Failed(name=state_name(error), message=str(error), data=error)


class Evaluated(NamedTuple):
    run: Run
    reused: bool


def _evaluate(config: Config, force: bool, progress: Progress | None, as_triggered: Stamped | None) -> Evaluated:
    settings, due = _as_it_is(config), due_time()
    found = stages.Found() if force else stages.find_earlier_result(settings, due)
    run = found.standing or stages.decide(_as_it_is(stages.score(settings, due, _as_it_is(progress))), found.outdated)
    if as_triggered:
        as_triggered.refuse_if_rewritten()
    if not found.standing:
        run = stages.save(_as_it_is(run), settings)
    if tracking.is_unlogged(run):
        run = stages.log_to_mlflow(_as_it_is(run), settings)
    return Evaluated(run, reused=bool(found.standing))


def _as_it_is(argument: T) -> T:
    """Keeps Prefect from walking through, and copying, what a task is given. The task gets the plain value."""
    return cast(T, quote(argument))
