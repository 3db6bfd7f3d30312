"""The pipeline's stages as Prefect tasks. What they take and give stays in the process: it is not hashed or stored."""

import re
from dataclasses import replace
from datetime import datetime
from typing import Any, NamedTuple

from prefect import task
from prefect.artifacts import create_markdown_artifact, create_table_artifact
from prefect.cache_policies import NO_CACHE
from prefect.states import State

from offby import pipeline, tracking
from offby.config.settings import Config
from offby.engine.runner import Progress
from offby.errors import PassingFault
from offby.orchestration.answers import Answer, post
from offby.orchestration.names import UNCHANGED
from offby.reading.inputs import locate
from offby.report.digest import Digest
from offby.report.pages import markdown
from offby.results import record
from offby.results.replays import earlier_run
from offby.results.run import Run, read_run

RETRY_SECONDS = [2.0, 15.0, 60.0]
_ARTIFACT_GATES, _ARTIFACT_SCORES = 200, 2000  # rows; the stored tables have them all


def is_passing_fault(task: Any, task_run: Any, state: State) -> bool:
    """A refusal or a wrong config would only happen again."""
    return isinstance(state.data, PassingFault)


_STAGE: dict[str, Any] = {
    "retries": len(RETRY_SECONDS),
    "retry_delay_seconds": RETRY_SECONDS,
    "retry_condition_fn": is_passing_fault,
    "cache_policy": NO_CACHE,
    "persist_result": False,
}


class Found(NamedTuple):
    standing: Run | None = None
    outdated: str | None = None  # the id of a run of the same files, whose gates would judge against other runs today


@task(name="find an earlier result", **_STAGE)
def find_earlier_result(config: Config, due: datetime | None) -> Found:
    """The stored run of the same files, settings, code and version."""
    inputs = locate(config, due=due)
    history = pipeline.history_of(config, inputs)
    if not (earlier := earlier_run(history, record.run_key(config, inputs))) or not history.folder:
        return Found()
    run_id = earlier.record["run_id"]
    with history.skipping(run_id):
        return Found(standing=read_run(history.folder / run_id)) if earlier.stands else Found(outdated=run_id)
    return Found()


@task(name="validate and score", **_STAGE)
def score(config: Config, due: datetime | None, progress: Progress | None) -> pipeline.Scored:
    """It lists the inputs itself, so that a retry sees a file that changed while it was being read."""
    inputs = locate(config, due=due)
    return pipeline.score(config, inputs, pipeline.history_of(config, inputs), progress)


@task(name="decide", **_STAGE)
def decide(scored: pipeline.Scored, replay_of: str | None) -> Run:
    given = replace(scored.provenance, replay_of=replay_of)
    return pipeline.decide(replace(scored, provenance=given), pipeline.history_of(given.config, given.inputs))


@task(name="write results", **_STAGE)
def save(run: Run, config: Config) -> Run:
    return pipeline.save(tracking.awaiting_log(run), config.output, config.report)


@task(name="log to MLflow", **_STAGE)
def log_to_mlflow(run: Run, config: Config) -> Run:
    return tracking.log_stored(run, config.output)


@task(name="publish", **_STAGE)
def publish(run: Run, reused: bool) -> None:
    digest, key = Digest(run), re.sub(r"[^a-z0-9]+", "-", run.record["name"].lower()).strip("-") or "offby"
    post(Answer(run.record, [*digest.warnings, *[UNCHANGED] * reused], tracking.is_unlogged(run)))
    create_markdown_artifact(markdown(run), f"{key}-verdict", "Which model to ship, and how sure that is")
    create_table_artifact(run.record["scores"][:_ARTIFACT_SCORES], f"{key}-scoreboard", "Metrics over all rows")
    if digest.gates:
        columns = ("passed", "model", "metric", "slice_by", "slice_value", "value", "limit", "message")
        gates = [{name: row[name] for name in columns} for row in digest.gates[:_ARTIFACT_GATES]]
        create_table_artifact(gates, f"{key}-gates", digest.gates_sentence)
