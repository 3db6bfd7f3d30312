"""The evaluation as a Prefect flow, with one task per stage."""

import logging
import re
import time
from collections.abc import Callable
from typing import Any, TypeVar

from prefect import flow, get_run_logger, task
from prefect.artifacts import create_markdown_artifact, create_table_artifact
from prefect.cache_policies import NO_CACHE
from prefect.states import Completed, Failed, State

from offby import pipeline
from offby.api import Result
from offby.config.loading import load_config
from offby.config.settings import Config
from offby.engine.runner import Progress
from offby.errors import ConfigError, GateFailed, OffbyError, PassingFault
from offby.orchestration.names import FLOW_NAME, state_name
from offby.orchestration.servers import configured_or_embedded
from offby.reading.inputs import locate
from offby.report.digest import Digest
from offby.report.pages import markdown
from offby.results import record
from offby.results.run import Run, read_run
from offby.storage import Location
from offby.words import printable

T = TypeVar("T")

RETRY_SECONDS = (2, 15, 60)
_ARTIFACT_ROWS = 200


def _without_false_alarms(entry: logging.LogRecord) -> bool:
    """Prefect logs a deployment's failed state once more, as an unexpected exception with a traceback."""
    error = entry.exc_info[1] if entry.exc_info else None
    if error is None:
        entry.exc_info = None
    return not (isinstance(error, OffbyError) and str(entry.msg).startswith("Engine execution exited"))


for _logger in ("prefect.flow_runs", "prefect.task_runs"):
    logging.getLogger(_logger).addFilter(_without_false_alarms)


@flow(name=FLOW_NAME, persist_result=False)
def evaluation_flow(
    config: str | None = None,
    predictions: str | None = None,
    labels: dict[str, Any] | None = None,
    partitions: dict[str, Any] | None = None,
    name: str | None = None,
    force: bool = False,
) -> Any:
    """Evaluate predictions by a config file, and store the results.

    The other parameters override the config. Called as a subflow it returns an `offby.Result`, or raises
    `offby.GateFailed`, `offby.InputRefused` or `offby.ConfigError`.
    """

    def settings() -> Config:
        if predictions == "":
            raise ConfigError('The run names no predictions. An event needs them in its payload, as "predictions".')
        return load_config(config, predictions=predictions, labels=labels, partitions=partitions, name=name)

    return _to_final_state(settings, force, None)


def run_here(config: Config, force: bool, progress: Progress | None) -> tuple[Run, str]:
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
    reused = f" {_UNCHANGED}" if _UNCHANGED in (state.message or "") else ""
    return result._run, f"Prefect flow run {state.state_details.flow_run_id} on {server}: {state.name}.{reused}"


_UNCHANGED = "Input, settings and version are unchanged, so this is the earlier result; --force evaluates again."


def _to_final_state(settings: Callable[[], Config], force: bool, progress: Progress | None) -> State:
    try:
        config = settings()
        run, reused = _with_retries(lambda: _evaluate(config, force, progress))
        _stage("publish", lambda: _publish(run))
    except OffbyError as error:
        return _failed(error)
    result, digest = Result(run, config.output), Digest(run)
    where = f"{_UNCHANGED} " * reused + f"Results: {run.record['path']}"
    if result.passed:
        return Completed(message=printable(f"{digest.verdict['sentences'][0]} {where}"), data=result)
    failures = " ".join([row["message"] for row in digest.gates if row["passed"] is False][:3])
    failure = GateFailed(printable(f"{digest.gates_sentence} {failures} {where}"))
    failure.result = result
    return _failed(failure)


def _failed(error: OffbyError) -> State:
    """A state in place of an exception, so that the UI and the log show the message and no traceback."""
    return Failed(name=state_name(error), message=str(error), data=error)


def _with_retries(attempt: Callable[[], T]) -> T:
    """Prefect's own flow retries would also repeat a refusal or a failed gate."""
    for seconds in RETRY_SECONDS:
        try:
            return attempt()
        except PassingFault as fault:
            get_run_logger().warning("%s Trying again in %s seconds.", fault, seconds)
            time.sleep(seconds)
    return attempt()


def _evaluate(config: Config, force: bool, progress: Progress | None) -> tuple[Run, bool]:
    inputs = _stage("find inputs", lambda: locate(config))
    history, key = pipeline.history_of(config, inputs), record.run_key(config, inputs)
    if key and not force and (earlier := history.same_as(key)) and history.folder:
        folder: Location = history.folder / earlier["run_id"]
        return _stage("load the earlier result", lambda: read_run(folder)), True
    run = pipeline.evaluate(config, inputs, history, progress, _stage)
    return _stage("write results", lambda: pipeline.save(run, config.output, config.report)), False


def _stage(name: str, work: Callable[[], T]) -> T:
    """Run `work` as a task. What it gives stays in this process: Prefect neither hashes, walks nor stores it."""
    outcome: list[T] = []

    @task(name=name, cache_policy=NO_CACHE, persist_result=False, retries=0)
    def step() -> State | None:
        try:
            outcome.append(work())
        except OffbyError as error:
            return _failed(error)
        return None

    step(return_state=True).result()
    return outcome[0]


def _publish(run: Run) -> None:
    digest, key = Digest(run), re.sub(r"[^a-z0-9]+", "-", run.record["name"].lower()).strip("-") or "offby"
    create_markdown_artifact(markdown(run), f"{key}-verdict", "Which model to ship, and how sure that is")
    create_table_artifact(run.record["scores"][: 10 * _ARTIFACT_ROWS], f"{key}-scoreboard", "Metrics over all rows")
    if digest.gates:
        columns = ("passed", "model", "metric", "slice_by", "slice_value", "value", "limit", "message")
        gates = [{name: row[name] for name in columns} for row in digest.gates[:_ARTIFACT_ROWS]]
        create_table_artifact(gates, f"{key}-gates", digest.gates_sentence)
