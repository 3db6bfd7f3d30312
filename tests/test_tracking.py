"""Against a real MLflow store."""

import json
import shutil
import sys
from pathlib import Path

import mlflow
import pytest

import offby
from helpers import cli, free_port, row, sample, write, write_config

GATES = [{"model": "a", "metric": "mae", "max": 99}, {"model": "b", "metric": "mae", "max": 1, "per": "region"}]


@pytest.fixture(scope="module")
def empty_store(tmp_path_factory):
    path = tmp_path_factory.mktemp("mlflow") / "store.db"
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(path.parent)
        mlflow.MlflowClient(f"sqlite:///{path}").search_experiments()
    return path


@pytest.fixture
def client(empty_store, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{Path(shutil.copy(empty_store, '.')).absolute()}")
    return mlflow.MlflowClient()


def runs_in(client, experiment):
    return client.search_runs([client.get_experiment_by_name(experiment).experiment_id])


def configured(**settings):
    write("p.parquet", sample())
    columns = {"predictions": ["a", "b"]}
    return write_config(predictions="p.parquet", columns=columns, mlflow={"experiment": "e"}, **settings)


def test_a_run_is_logged_with_its_intervals_verdict_gates_and_pages(client):
    outcome = cli("evaluate", "-c", configured(gates=GATES), "--label", "version (new)=7")
    result, [run] = offby.load("results"), runs_in(client, "e")
    assert (outcome.code, run.info.status) == (4, "FINISHED")
    mae, frame = row(result.metrics, model="b", metric="mae"), sample()
    logged = [run.data.metrics[f"b/mae{ending}"] for ending in ("", ".ci_low", ".ci_high")]
    assert logged == pytest.approx([(frame.b - frame.actual).abs().mean(), mae.ci_low, mae.ci_high])
    tags = {"ship": "a", "passed": "false", "gate.1": "passed", "gate.2": "failed", "label.version_new": "7"}
    assert {name: run.data.tags[f"offby.{name}"] for name in tags} == tags
    assert run.data.tags["offby.verdict"] == result.verdict["message"]
    assert "beyond the limit of 1" in run.data.tags["offby.gate.2.message"]
    artifacts = Path(client.download_artifacts(run.info.run_id, "offby", "."))
    for name in ("report.html", "summary.md", "run.json"):
        assert (artifacts / name).read_text() == Path(result.record["path"], name).read_text()


def test_the_label_names_the_run_to_log_to_and_leaves_it_running(client):
    training = client.create_run(client.create_experiment("training")).info.run_id
    assert cli("evaluate", "-c", configured(), "--label", f"mlflow_run_id={training}").code == 0
    run = client.get_run(training)
    assert (run.info.status, "a/rmse" in run.data.metrics, client.get_experiment_by_name("e")) == (
        "RUNNING",
        True,
        None,
    )


def test_a_result_logs_to_the_active_run_under_names_that_mlflow_takes(client):
    frame, names = sample(), ["gbm (v2)", "gbm_v2", "GBM [v2]", "../..", "模型 α", "x" * 300]
    predictions = {name: frame.a + shift for shift, name in enumerate(names)}
    result = offby.evaluate(actual=frame.actual, prediction=predictions, metrics=["bias", "huber(0.9)"])
    with pytest.raises(offby.ConfigError, match="No MLflow run is active"):
        result.log_to_mlflow()
    with mlflow.start_run(experiment_id=client.create_experiment("e")) as active:
        assert result.log_to_mlflow() == active.info.run_id
    metrics = client.get_run(active.info.run_id).data.metrics
    biases = sorted(found - metrics["gbm_v2/bias"] for name, found in metrics.items() if name.endswith("/bias"))
    assert biases == pytest.approx([-1, 0, 1, 2, 3, 4])
    assert "gbm_v2/huber_0.9.ci_low" in metrics
    with pytest.raises(offby.OffbyError, match=r"Could not log to MLflow.*not found"):
        result.log_to_mlflow("0" * 32)


@pytest.mark.parametrize("fault", ["down", "not installed"])
def test_a_failure_loses_no_result_and_the_run_says_so(client, monkeypatch, fault):
    with monkeypatch.context() as broken:
        broken.setenv("MLFLOW_TRACKING_URI", f"http://user:secret@127.0.0.1:{free_port()}")
        broken.setenv("MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR", "0")
        if fault == "not installed":
            broken.setitem(sys.modules, "mlflow", None)
        outcome = cli("evaluate", "-c", configured(), "--json")
    stored = offby.load(json.loads(outcome.out)["path"])
    said = [
        outcome.err,
        row(stored.checks, check="mlflow").message,
        Path(stored.record["path"], "report.html").read_text(),
    ]
    assert outcome.code == 0
    assert all("Could not log to MLflow" in text and "secret" not in text for text in said)
    assert stored.log_to_mlflow() == runs_in(client, "e")[0].info.run_id
