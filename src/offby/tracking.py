"""A run's scores, verdict and pages in MLflow."""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby
from typing import Any

from offby.errors import ConfigError, OffbyError
from offby.report.digest import Digest
from offby.report.pages import pages
from offby.results.run import RECORD, Run, as_json, replace_table
from offby.results.tables import conformed
from offby.storage import Location, redact, replace_file
from offby.validation.checks import Check, Severity
from offby.words import printable

RUN_LABEL = "mlflow_run_id"

_CHECK = "mlflow"
_FOLDER = "offby"  # among the MLflow run's artifacts
_LONGEST_NAME, _LONGEST_TAG = 100, 5000  # of each half of a metric's name; of a tag's value
# MLflow's own defaults keep trying a server that is down for about four minutes.
_PATIENCE = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2", "MLFLOW_HTTP_REQUEST_TIMEOUT": "30"}
_NO_LINKS = {"MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true"}  # they would show a password in the tracking address


def awaiting_log(run: Run) -> Run:
    """To be stored as such, so that a run which is cut short before it is logged says so, and is logged later."""
    is_asked = run.record["config"].get("mlflow")
    return _with_failure(run, "The results are stored, but not yet logged to MLflow.") if is_asked else run


def log_stored(run: Run, output: str) -> Run:
    """If it is `awaiting_log`. A failure stays as a warning in the stored run, until a later attempt succeeds."""
    if not is_unlogged(run):
        return run
    clean = _with_failure(run, None)
    try:
        with _mlflow() as mlflow:
            _log(mlflow, clean, run.record["config"]["labels"].get(RUN_LABEL))
        logged = clean
    except OffbyError as error:
        logged = _with_failure(run, f"The results are stored. {error}")
    folder = Location.at(output) / run.record["name"] / run.record["run_id"]
    replace_table(logged, folder, "checks")
    for name, text in pages(logged, run.record["config"]["report"]).items():
        replace_file(folder / name, text.encode())
    return logged


def is_unlogged(run: Run) -> bool:
    return _CHECK in run.tables["checks"]["check"].to_pylist()


def _with_failure(run: Run, message: str | None) -> Run:
    rows = [row for row in run.tables["checks"].drop_columns("run_id").to_pylist() if row["check"] != _CHECK]
    rows += [Check(_CHECK, Severity.WARNING, message).as_row()] if message else []
    return replace(run, tables={**run.tables, "checks": conformed("checks", rows, run.record["run_id"])})


def log_to(run: Run, run_id: str | None) -> str:
    """To that MLflow run or else the active one. Without either, as the settings say."""
    with _mlflow() as mlflow:
        active, config = mlflow.active_run(), run.record["config"]
        run_id = run_id or (active.info.run_id if active else config["labels"].get(RUN_LABEL))
        if not run_id and not config.get("mlflow"):
            raise ConfigError("No MLflow run is active. Log inside `with mlflow.start_run():`, or give a `run_id`.")
        return _log(mlflow, run, run_id)


@contextmanager
def _mlflow() -> Iterator[Any]:
    """The library. Whatever goes wrong in it, in its stores or in their plug-ins comes out as one line."""
    if "mlflow" not in sys.modules:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    try:
        import mlflow
    except ImportError:
        raise ConfigError("Could not log to MLflow: it is not installed. Install offby's `mlflow` extra.") from None
    defaults = {name: value for name, value in (_PATIENCE | _NO_LINKS).items() if name not in os.environ}
    os.environ |= defaults
    try:
        yield mlflow
    except OffbyError:
        raise
    except Exception as error:
        cause = printable(redact(str(error) or type(error).__name__), 300)
        raise OffbyError(f"Could not log to MLflow at {redact(mlflow.get_tracking_uri())}: {cause}") from None
    finally:
        for name in defaults:
            os.environ.pop(name, None)


def _log(mlflow: Any, run: Run, run_id: str | None) -> str:
    client, record = mlflow.MlflowClient(), run.record
    if run_id:
        _fill(mlflow, client, run_id, run)
        return run_id
    experiment = _experiment(mlflow, client, record["config"]["mlflow"]["experiment"] or record["name"])
    created = client.create_run(experiment, run_name=f"{record['name']} {record['run_id']}").info.run_id
    status = "FAILED"
    try:
        _fill(mlflow, client, created, run)
        status = "FINISHED"
    finally:
        client.set_terminated(created, status)
    return created


def _experiment(mlflow: Any, client: Any, name: str) -> str:
    if not client.get_experiment_by_name(name):
        try:
            return client.create_experiment(name)
        except mlflow.MlflowException:
            if not client.get_experiment_by_name(name):  # else another run has just created it
                raise
    return client.get_experiment_by_name(name).experiment_id


def _fill(mlflow: Any, client: Any, run_id: str, run: Run) -> None:
    now = mlflow.utils.time.get_current_time_millis()
    client.log_batch(
        run_id,
        metrics=[mlflow.entities.Metric(name, value, now, 0) for name, value in _metrics(run.record).items()],
        tags=[mlflow.entities.RunTag(f"offby.{name}", text[:_LONGEST_TAG]) for name, text in _tags(run).items()],
        synchronous=True,
    )
    for name, text in (pages(run, run.record["config"]["report"]) | {RECORD: as_json(run.record)}).items():
        client.log_text(run_id, text, f"{_FOLDER}/{name}")


def _metrics(record: Mapping[str, Any]) -> dict[str, float]:
    """As `MODEL/METRIC`, and that with `.ci_low` and `.ci_high`. An undefined value is left out."""
    models, metrics = _accepted(record["models"]), _accepted(list(record["metrics"]))
    endings = {"value": "", "ci_low": ".ci_low", "ci_high": ".ci_high"}
    return {
        f"{models[score['model']]}/{metrics[score['metric']]}{ending}": score[column]
        for score in record["scores"]
        for column, ending in endings.items()
        if score[column] is not None
    }


def _accepted(names: list[str]) -> dict[str, str]:
    """Each in the characters that MLflow takes, and still unlike the others, in stores that ignore case too."""
    spelled: dict[str, str] = {}
    for name in sorted(names, key=lambda name: (name != _plain(name), name)):
        taken = {other.lower() for other in spelled.values()}
        candidates = (_plain(name) + f"_{number}" * (number > 1) for number in range(1, len(names) + 1))
        spelled[name] = next(candidate for candidate in candidates if candidate.lower() not in taken)
    return spelled


def _plain(name: str) -> str:
    return re.sub(r"[^\w.-]+", "_", name)[:_LONGEST_NAME].strip("_.") or "_"


def _tags(run: Run) -> dict[str, str]:
    record, digest, labels = run.record, Digest(run), run.record["config"]["labels"]
    tags = {
        "ship": digest.verdict.get("ship") or "",
        "best": digest.verdict["best"] or "",
        "verdict": digest.verdict["message"],
        "passed": str(record["passed"]).lower(),
        "warnings": " ".join(digest.warnings),
        "run_id": record["run_id"],
        "path": record["path"] or "",
    }
    tags |= {f"label.{spelled}": labels[name] for name, spelled in _accepted(list(labels)).items()}
    for number, group in groupby(sorted(digest.gates, key=lambda row: row["gate"]), lambda row: row["gate"]):
        checks = list(group)  # failures first
        tags[f"gate.{number}"] = "failed" if checks[0]["passed"] is False else "passed"
        tags[f"gate.{number}.message"] = " ".join(
            row["message"] for row in checks if row["passed"] is checks[0]["passed"]
        )
    return tags
