"""The pipeline's stages as Prefect tasks. What they take and give stays in the process: it is not hashed or stored."""

import re
from typing import Any

from prefect import task
from prefect.artifacts import create_markdown_artifact, create_table_artifact
from prefect.cache_policies import NO_CACHE
from prefect.states import State

from offby import pipeline
from offby.config.settings import Config
from offby.engine.runner import Progress
from offby.errors import PassingFault
from offby.reading.inputs import locate
from offby.report.digest import Digest
from offby.report.pages import markdown
from offby.results import record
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


@task(name="find an earlier result", **_STAGE)
def find_earlier_result(config: Config) -> Run | None:
    """The stored run of the same files, settings, code and version."""
    inputs = locate(config)
    history, key = pipeline.history_of(config, inputs), record.run_key(config, inputs)
    earlier = history.same_as(key) if key else None
    if earlier and history.folder:
        with history.skipping(earlier["run_id"]):
            return read_run(history.folder / earlier["run_id"])
    return None


@task(name="validate and score", **_STAGE)
def score(config: Config, progress: Progress | None) -> pipeline.Scored:
    """It lists the inputs itself, so that a retry sees a file that changed while it was being read."""
    inputs = locate(config)
    return pipeline.score(config, inputs, pipeline.history_of(config, inputs), progress)


@task(name="decide", **_STAGE)
def decide(scored: pipeline.Scored) -> Run:
    return pipeline.decide(scored, pipeline.history_of(scored.provenance.config, scored.provenance.inputs))


@task(name="write results", **_STAGE)
def save(run: Run, config: Config) -> Run:
    return pipeline.save(run, config.output, config.report)


@task(name="publish", **_STAGE)
def publish(run: Run) -> None:
    digest, key = Digest(run), re.sub(r"[^a-z0-9]+", "-", run.record["name"].lower()).strip("-") or "offby"
    create_markdown_artifact(markdown(run), f"{key}-verdict", "Which model to ship, and how sure that is")
    create_table_artifact(run.record["scores"][:_ARTIFACT_SCORES], f"{key}-scoreboard", "Metrics over all rows")
    if digest.gates:
        columns = ("passed", "model", "metric", "slice_by", "slice_value", "value", "limit", "message")
        gates = [{name: row[name] for name in columns} for row in digest.gates[:_ARTIFACT_GATES]]
        create_table_artifact(gates, f"{key}-gates", digest.gates_sentence)
