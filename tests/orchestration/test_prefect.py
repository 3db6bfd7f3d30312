"""On real Prefect servers: the one that `offby serve` starts, and embedded ones."""

import json
import os
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import httpx
import pytest

import offby
from helpers import OFFBY, ROOT, cli, eventually, free_port, process, sample, write, write_config

COLUMNS = {"predictions": "a"}


@dataclass
class Served:
    folder: Path
    api: httpx.Client
    environment: dict

    def runs(self, deployment):
        return self.api.post("flow_runs/filter", json={"deployments": {"name": {"any_": [deployment]}}}).json()

    def finished(self, deployment, predictions):
        def found():
            runs = [run for run in self.runs(deployment) if run["parameters"].get("predictions") == predictions]
            return all(run["end_time"] for run in runs) and runs

        return eventually(found)

    def emit(self, payload, event_id=None):
        event = {"event": "offby.predictions.ready", "resource": {"prefect.resource.id": "offby.evaluation.gated"}}
        self.api.post(
            "events",
            json=[
                event
                | {"occurred": datetime.now(UTC).isoformat(), "payload": payload, "id": event_id or str(uuid.uuid4())}
            ],
        ).raise_for_status()

    def connected(self):
        return self.environment | {"PREFECT_API_URL": str(self.api.base_url).rstrip("/")}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("served"), free_port()
    write(folder / "p.parquet", sample())
    shared = {"columns": COLUMNS, "output": "results"}
    write_config(folder / "gated.yaml", gates=[{"metric": "mae", "max": 20}], **shared)
    write_config(folder / "timed.yaml", name="timed", predictions="p.parquet", schedule={"cron": "* * * * *"}, **shared)
    quick = {"PREFECT_RUNNER_POLL_FREQUENCY": "1", "PREFECT_SERVER_UI_ENABLED": "false"}
    environment = os.environ | quick | {"PREFECT_HOME": str(folder / "home")}
    command = [*OFFBY, "serve", "-c", "gated.yaml", "-c", "timed.yaml", "--port", str(port)]
    log = folder / "serve.log"
    with (
        log.open("w") as output,
        subprocess.Popen(command, cwd=folder, env=environment, stdout=output, stderr=output) as server,
    ):
        try:
            eventually(lambda: "Ctrl-C" in log.read_text() or server.poll() is not None)
            assert f"http://127.0.0.1:{port}" in log.read_text(), log.read_text()
            api = httpx.Client(base_url=f"http://127.0.0.1:{port}/api", trust_env=False, timeout=60)
            eventually(lambda: [each["status"] for each in api.post("deployments/filter").json()] == ["READY"] * 2)
            yield Served(folder, api, environment)
        finally:
            server.terminate()
    assert not (folder / "home/offby-server.url").exists()


def test_a_trigger_starts_one_run_with_its_path(served):
    path = str(write("good.parquet", sample()).absolute())
    command = ["trigger", "good.parquet", "--name", "gated", "--label", "version=7"]
    assert process(*command, env=served.environment).code == 0
    waited = process(*command, "--wait", env=served.environment)
    [run] = served.finished("gated", path)
    assert waited.code == 0 and run["id"] in waited.out
    record = offby.load(waited.out.split("Results: ")[1].strip()).record
    assert (record["inputs"][0]["path"], record["config"]["labels"]) == (path, {"version": "7"})
    assert Path(record["path"]).parent == served.folder / "results/gated"
    artifacts = served.api.post("artifacts/filter", json={"artifacts": {"flow_run_id": {"any_": [run["id"]]}}}).json()
    assert {each["key"] for each in artifacts} == {"gated-verdict", "gated-scoreboard", "gated-gates"}
    tasks = {"flow_runs": {"id": {"any_": [run["id"]]}}}
    eventually(
        lambda: any(
            task["name"].startswith("validate and score")
            for task in served.api.post("task_runs/filter", json=tasks).json()
        )
    )

    write("good.parquet", sample().assign(a=0.0))  # retrained under the same name
    failed = process(*command, "--wait", env=served.environment)
    assert failed.code == 4 and "beyond the limit of 20" in failed.err
    assert sorted(run["state_name"] for run in served.finished("gated", path)) == ["Completed", "GateFailed"]
    assert not offby.load(failed.err.split("Results: ")[1].strip()).passed


def test_a_repeated_trigger_never_gives_a_stale_outcome(served):
    write("p.parquet", sample())
    config, command = served.folder / "gated.yaml", ["trigger", "p.parquet", "--name", "gated", "--wait"]
    original = config.read_text()
    assert process(*command, env=served.environment).code == 0
    try:
        config.write_text(original.replace("max: 20", "max: 1"))
        assert process(*command, env=served.environment).code == 4
    finally:
        config.write_text(original)
    assert "Traceback" not in (served.folder / "serve.log").read_text()


def test_an_event_starts_one_run_and_chooses_no_output(served):
    path, event_id = str(write("bad.parquet", sample().assign(a=None)).absolute()), str(uuid.uuid4())
    for _ in range(2):
        served.emit({"predictions": path, "labels": {"v": 1}, "config": "other.yaml", "name": "other"}, event_id)
    served.emit({"path": path})
    [misnamed], [run] = served.finished("gated", ""), served.finished("gated", path)
    assert (misnamed["state_name"], misnamed["state_type"]) == ("ConfigError", "FAILED")
    assert (run["state_name"], run["state_type"], run["run_count"]) == ("InputRefused", "FAILED", 1)
    assert "600 of 600 rows have no prediction" in run["state"]["message"]
    assert run["parameters"] == {
        "predictions": path,
        "labels": {"v": 1},
        "config": str(served.folder / "gated.yaml"),
        "name": "gated",
    }


def test_a_trigger_fails_loudly_when_no_run_can_be_created(served):
    write("p.parquet", sample())
    down = served.environment | {"PREFECT_API_URL": f"http://127.0.0.1:{free_port()}/api"}
    cases = [
        ("p.parquet", "unknown", served.environment, 2, 'no evaluation named "unknown"'),
        ("p.parquet", "gated", down, 1, "does not answer"),
    ]
    for path, name, environment, code, words in cases:
        outcome = process("trigger", path, "--name", name, env=environment)
        assert (outcome.code, words in outcome.err, "Traceback" in outcome.err) == (code, True, False), outcome.err
    assert "no Prefect server" in cli("trigger", "p.parquet", "--name", "gated").err
    assert "credentials" in cli("trigger", "s3://key:secret@bucket/p", "--name", "gated").err


@pytest.fixture
def connected(served, monkeypatch):
    from prefect.settings import PREFECT_API_URL, temporary_settings

    from offby.orchestration import stages

    for stage in (stages.find_earlier_result, stages.score):
        monkeypatch.setattr(stage, "retry_delay_seconds", 0)
    with temporary_settings({PREFECT_API_URL: served.connected()["PREFECT_API_URL"]}):
        yield


def test_an_unchanged_run_points_to_the_earlier_result(connected):
    write("p.parquet", sample())
    Path("loss.py").write_text("def loss(y, p): return abs(p - y)")
    config = write_config(
        predictions="p.parquet", columns=COLUMNS, cost={"loss": "loss:loss"}, gates=[{"metric": "mae", "max": 1}]
    )

    def run(*options):
        outcome = cli("run", "-c", config, "--json", *options)
        assert outcome.code == 4
        return json.loads(outcome.out)["run_id"]

    seen = [run(), run(), run("--force")]
    stat = os.stat("p.parquet")
    Path("p.parquet").write_bytes(Path("p.parquet").read_bytes())
    os.utime("p.parquet", ns=(stat.st_atime_ns, stat.st_mtime_ns))
    seen.append(run())
    Path("loss.py").write_text("def loss(y, p): return 2 * abs(p - y)")
    seen.append(run())
    assert seen[0] == seen[1]
    assert len(set(seen)) == offby.history().run_id.nunique() == 4


def test_only_passing_faults_are_retried(connected, monkeypatch):
    from offby.reading import parquet

    real, attempts = parquet._open, []

    def flaky(*arguments, **options):
        attempts.append(1)
        if len(attempts) == 1:
            raise OSError(5, "Input/output error")
        return real(*arguments, **options)

    monkeypatch.setattr(parquet, "_open", flaky)
    assert cli("run", write("p.parquet", sample()), "--prediction", "a").code == 0
    del attempts[1:]
    Path("p.parquet").write_text("damaged")
    assert (cli("run", "p.parquet", "--prediction", "a").code, len(attempts)) == (3, 2)


def test_a_file_that_changes_while_it_is_read_is_scored_as_it_ends_up(connected, monkeypatch):
    from offby import pipeline

    real, rewrites = pipeline.answer_all, [sample(50)]

    def rewrite_once(*arguments):
        if rewrites:
            write("p.parquet", rewrites.pop())
        return real(*arguments)

    monkeypatch.setattr(pipeline, "answer_all", rewrite_once)
    outcome = cli("run", write("p.parquet", sample()), "--prediction", "a", "--json")
    assert json.loads(outcome.out)["rows"]["scored"] == 50


@pytest.mark.parametrize(("script", "runs"), [("train_and_evaluate.py", 1), ("nightly.py", 1), ("backfill.py", 3)])
def test_the_example_flows_run(served, script, runs):
    done = subprocess.run(
        [sys.executable, ROOT / "flows" / script], env=served.connected(), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert offby.history().run_id.nunique() == runs


def test_a_scheduled_run_fires(served):
    eventually(lambda: any(run["auto_scheduled"] and run["state_name"] == "Completed" for run in served.runs("timed")))
    assert offby.history(served.folder / "results/timed").run_id.nunique() == 1


def test_four_runs_at_once_on_a_new_prefect_home():
    environment = os.environ | {"PREFECT_HOME": os.path.abspath("home")}
    write("p.parquet", sample())

    def run(column):
        return process("run", "p.parquet", "--prediction", column, "--json", env=environment)

    with ThreadPoolExecutor(4) as pool:
        outcomes = list(pool.map(run, ["a", "b", "size", "weight"]))
    assert [(each.code, "Traceback" in each.err) for each in outcomes] == [(0, False)] * 4, [
        each.err for each in outcomes
    ]
    assert [offby.load(json.loads(each.out)["path"]).record["models"] for each in outcomes] == [
        ["a"],
        ["b"],
        ["size"],
        ["weight"],
    ]
