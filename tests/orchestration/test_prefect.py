"""On real Prefect servers: the one that `offby serve` starts, and embedded ones."""

import json
import os
import re
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from pathlib import Path

import mlflow
import psutil
import pytest
from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, temporary_settings

import offby
from helpers import ROOT, cli, eventually, free_port, process, sample, write, write_config
from offby.orchestration import liveness

COLUMNS = {"predictions": "a"}


def documented(language, containing):
    blocks = re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "docs/prefect.md").read_text(), re.S | re.M)
    return next(block for block in blocks if containing in block)


def with_error(path, share):
    """Predictions whose errors are this share of the champion's."""
    frame = sample()
    return str(write(path, frame.assign(a=frame.actual + share * (frame.a - frame.actual))).absolute())


def test_a_trigger_starts_one_run_with_its_path(connected, caplog):
    served, path = connected, with_error("good.parquet", 1)
    command = ["trigger", "good.parquet", "--name", "gated", "--label", "version=7"]
    first = process(*command, "--json", env=served.environment)  # it finds the server by itself
    waited = cli(*command, "--wait")
    [run] = served.finished("gated", path)
    assert (waited.code, run["id"] in waited.out, json.loads(first.out)["flow_run_id"]) == (0, True, run["id"])
    record = offby.load(waited.out.split("Results: ")[1].strip()).record
    assert (record["inputs"][0]["path"], record["config"]["labels"]) == (path, {"version": "7"})
    assert Path(record["path"]).parent == served.folder / "results/gated"
    artifacts = served.api.post("artifacts/filter", json={"artifacts": {"flow_run_id": {"any_": [run["id"]]}}}).json()
    assert {each["key"] for each in artifacts} == {"gated-verdict", "gated-scoreboard", "gated-gates", None}
    tasks = {"flow_runs": {"id": {"any_": [run["id"]]}}}
    eventually(lambda: "validate and score" in served.api.post("task_runs/filter", json=tasks).text)

    assert (json.loads(cli(*command, "--wait", "--json").out), "This is a replay" in caplog.text) == (record, True)
    config = served.folder / "gated.yaml"
    original = config.read_text()
    try:
        config.write_text(original.replace("max: 20", "max: 1"))
        failed = cli(*command, "--wait")
    finally:
        config.write_text(original)
    assert failed.code == 4 and "beyond the limit of 1" in failed.err
    assert [run["state_name"] for run in served.finished("gated", path)] == ["Completed", "GateFailed"]
    assert "Traceback" not in served.log.read_text()


def test_runs_queue_and_an_old_pass_is_judged_again_after_a_better_model(connected, caplog):
    a, b = with_error("a.parquet", 1), with_error("b.parquet", 0.5)
    for path in (a, b):
        offby.trigger(path, name="previous")
    [first], [second] = (connected.finished("previous", path) for path in (a, b))
    assert (first["state_name"], second["state_name"]) == ("Completed", "Completed")
    assert first["end_time"] < second["start_time"]
    replays = [cli("trigger", a, "--name", "previous", "--wait", "--json") for _ in range(2)]
    record, again = (json.loads(replay.out) for replay in replays)
    assert ([replay.code for replay in replays], record["passed"], again) == ([4, 4], False, record)
    assert record["replay_of"] in first["state"]["message"] and f"replay of run {record['replay_of']}" in caplog.text
    assert len(connected.runs("previous")) == offby.history(connected.folder / "results/previous").run_id.nunique() == 3


def test_a_challenger_meets_the_served_champion(connected, caplog):
    better = offby.trigger({"challenger": Path(with_error("p.parquet", 0.5))}, name="duel", wait=True).result
    maes = better.metrics.query("metric == 'mae'").set_index("model").value
    assert (better.verdict["ship"], maes["challenger"]) == ("challenger", pytest.approx(maes["champion"] / 2))

    with_error("p.parquet", 0)  # retrained under the same name, and with the outcome among its features
    leaked = process(
        "trigger", "p.parquet", "--name", "duel", "--as", "challenger", "--wait", "--json", env=connected.connected
    )
    assert (leaked.code, json.loads(leaked.out)["verdict"]["ship"]) == (0, "champion")
    assert "Has the outcome leaked" in leaked.err

    config = str(connected.folder / "duel.yaml")
    with pytest.raises(offby.GateFailed) as failure:
        offby.evaluation_flow(config, {"challenger": with_error("p.parquet", 2)})
    assert failure.value.result.verdict["ship"] == "champion"
    with pytest.raises(offby.ConfigError, match=r'no model "chalenger"\. Did you mean'):
        offby.evaluation_flow(config, {"chalenger": "p.parquet"})


def test_the_documented_event_starts_one_run_and_the_documented_alert_sees_every_fault(served):
    alert = json.loads(documented("json", "offby needs attention")) | {"actions": [{"type": "do-nothing"}]}
    automation = served.api.post("automations/", json=alert).raise_for_status().json()["id"]
    path, event_id = str(write("bad.parquet", sample().assign(a=None)).absolute()), str(uuid.uuid4())
    curl = documented("sh", "curl").replace("flights", "gated").replace("/srv/models/v7/predictions.parquet", path)
    environment = served.connected | {"no_proxy": "127.0.0.1"}
    subprocess.run(["bash", "-c", curl], env=environment, check=True, capture_output=True)
    for _ in range(2):
        served.emit({"predictions": "x", "labels": ["v7"], "config": "other.yaml", "name": "other"}, event_id)
    served.emit({"predictions": path}, name="misspelt")
    served.emit({"predictions": path, "labels": {"too long": "x" * 600_000}})
    [wrong], [refused] = served.finished("gated", "x"), served.finished("gated", path)
    assert (wrong["state_name"], wrong["state_type"]) == ("ConfigError", "FAILED")
    assert (wrong["parameters"]["config"], wrong["parameters"]["name"]) == (str(served.folder / "gated.yaml"), "gated")
    assert (refused["state_name"], refused["state_type"], refused["run_count"]) == ("InputRefused", "FAILED", 1)
    tomorrow = {"type": "SCHEDULED", "state_details": {"scheduled_time": str(served.due + timedelta(days=1))}}
    queued = served.api.post(f"deployments/{refused['deployment_id']}/create_flow_run", json={"state": tomorrow}).json()
    served.api.post(f"flow_runs/{queued['id']}/set_state", json={"state": {"type": "CANCELLED", "message": "By hand."}})

    def alerts():
        about = {
            "event": {"name": ["prefect.automation.triggered"]},
            "resource": {"id": [f"prefect.automation.{automation}"]},
        }
        events = served.api.post("events/filter", json={"filter": about}).json()["events"]
        return len(events) >= 5 and json.dumps(events)

    seen = eventually(alerts, 30)
    for cause in (
        "rows have no prediction",
        "labels must be",
        "offby.evaluation.misspelt",
        "could not start",
        "By hand",
    ):
        assert cause in seen


def test_a_trigger_fails_loudly_when_no_run_can_be_created(served):
    write("p.parquet", sample())
    command = ["trigger", "p.parquet", "--name"]
    assert "no Prefect server" in cli(*command, "gated").err
    assert "credentials" in cli("trigger", "s3://key:secret@bucket/p", "--name", "gated").err
    with temporary_settings({PREFECT_API_URL: served.url, PREFECT_API_AUTH_STRING: served.credential}):
        unknown = cli(*command, "unknown")
    with temporary_settings({PREFECT_API_URL: f"http://127.0.0.1:{free_port()}/api"}):
        down = cli(*command, "gated")
    assert (unknown.code, 'no evaluation named "unknown"' in unknown.err) == (2, True)
    assert (down.code, "does not answer" in down.err) == (1, True)


@pytest.mark.parametrize(("credential", "words"), [(None, "needs a credential"), ("admin:guess", "refuses the")])
def test_a_missing_or_wrong_credential_gives_one_line(served, credential, words):
    config = write_config(predictions=str(write("p.parquet", sample())), columns=COLUMNS)
    with temporary_settings({PREFECT_API_URL: served.url, PREFECT_API_AUTH_STRING: credential}):
        outcomes = cli("serve", "-c", config), cli("run", "-c", config), cli("trigger", "p.parquet", "--name", "gated")
    for outcome in outcomes:
        [line] = outcome.err.splitlines()
        assert (outcome.code, outcome.out, words in line, "guess" in line) == (2, "", True, False)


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


def run_script(served, script, *arguments, **environment):
    command = [sys.executable, ROOT / "flows" / script, *arguments]
    done = subprocess.run(command, env=served.connected | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(("script", "runs"), [("nightly.py", 1), ("backfill.py", 3)])
def test_the_example_flows_run(served, script, runs):
    run_script(served, script)
    assert offby.history().run_id.nunique() == runs


def test_the_recipe_promotes_a_better_model_and_refuses_a_worse_one_with_both_in_mlflow(connected, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{Path('store.db').absolute()}")
    monkeypatch.syspath_prepend(ROOT / "flows")
    from train_and_evaluate import CHAMPION, train_and_evaluate

    assert (train_and_evaluate(), train_and_evaluate("v2", "origin")) == (True, False)
    assert json.loads(CHAMPION.read_text())["version"] == "v1"
    client = mlflow.MlflowClient()
    logged = client.search_runs([client.get_experiment_by_name("flight delays").experiment_id])
    tags = [
        [run.data.tags[f"offby.{name}"] for name in ("label.champion", "label.challenger", "ship")] for run in logged
    ]
    assert sorted(tags) == [["on-time", "v1", "challenger"], ["v1", "v2", "champion"]]


def test_predictions_that_are_rewritten_after_the_trigger_are_refused(connected, monkeypatch):
    from offby.orchestration import triggering
    from offby.orchestration.stamps import Stamped

    config, path = str(connected.folder / "duel.yaml"), with_error("reused.parquet", 2)
    stamped, stored = Stamped.now([path]), list(connected.folder.glob("results/duel/*/run.json"))
    with_error(path, 0.5)
    with pytest.raises(offby.InputRefused, match="changed since the trigger"):
        offby.evaluation_flow(config, {"challenger": path}, {"version": 1}, as_triggered=stamped)
    assert list(connected.folder.glob("results/duel/*/run.json")) == stored

    start = triggering._Call.start
    monkeypatch.setattr(triggering._Call, "start", lambda *given: (with_error(path, 0.25), start(*given))[1])
    with pytest.raises(offby.InputRefused, match="changed since the trigger"):
        offby.trigger({"challenger": path}, name="duel", wait=True)


def test_a_run_that_is_cut_short_before_mlflow_has_it_is_logged_by_the_next(connected, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{Path('store.db').absolute()}")
    config = str(write_config("c.yaml", predictions=with_error("p.parquet", 1), columns=COLUMNS, mlflow={}, name="cut"))
    with monkeypatch.context() as cut, pytest.raises(ZeroDivisionError):
        cut.setattr("offby.tracking.log_stored", lambda *_: 1 / 0)
        offby.evaluation_flow(config)
    [stored] = Path("results/cut").glob("*/summary.md")
    assert "not yet logged" in stored.read_text()
    offby.evaluation_flow(config)
    assert "not yet logged" not in stored.read_text()
    assert list(mlflow.search_runs(experiment_names=["cut"])["tags.offby.run_id"]) == [stored.parent.name]


def rows_by_day_due(served):
    """The partition of `served.due` has 100 rows, and each day before it has one more."""
    done = (run for run in served.runs("timed") if run["state_name"] == "Completed" and run["deployment_id"])
    return {
        (served.due - datetime.fromisoformat(run["expected_start_time"])).days: offby.load(found[1]).rows["scored"]
        for run in done
        if (found := re.search("Results: (.*)", run["state"]["message"] or ""))
    }


def test_a_scheduled_run_fires(served):
    assert eventually(lambda: rows_by_day_due(served)) == {0: 100}


def test_after_a_hard_kill_a_trigger_evaluates_and_the_schedule_catches_up(connected, monkeypatch):
    served, path = connected, with_error("best.parquet", 0.1)
    eventually(lambda: rows_by_day_due(served))
    [today] = (run for run in served.runs("timed") if run["state_name"] == "Completed")
    served.api.delete(f"flow_runs/{today['id']}").raise_for_status()  # as if the last had been two days ago
    state = {"type": "SCHEDULED", "state_details": {"scheduled_time": str(served.due - timedelta(days=2))}}
    (served.folder / "hold").touch()
    killed = offby.trigger(path, name="previous").flow_run_id
    eventually((served.folder / "holding").exists)
    last = served.api.post(
        f"deployments/{today['deployment_id']}/create_flow_run", json={"state": state, "tags": ["auto-scheduled"]}
    ).json()
    served.api.post(f"flow_runs/{last['id']}/set_state", json={"state": {"type": "COMPLETED"}, "force": True})
    served.kill()
    (served.folder / "hold").unlink()
    served.start()
    assert "Catching up on 2 runs" in served.log.read_text()

    monkeypatch.setattr(liveness, "DEAD_SECONDS", 3 * liveness.BEAT_SECONDS)
    again = offby.trigger(path, name="previous", wait=True)
    assert (again.flow_run_id != killed, again.result.passed) == (True, True)
    assert [run["state_name"] for run in served.finished("previous", path)] == ["Crashed", "Completed"]
    assert rows_by_day_due(served) == {1: 101, 0: 100}


def test_a_wait_ends_when_nothing_can_answer_and_a_dead_run_is_crashed_without_one(connected, monkeypatch):
    from prefect.client.orchestration import get_client

    from offby.orchestration.watching import DeadRuns

    flow = connected.api.post("flows/", json={"name": "offby"}).json()
    connected.api.post("deployments/", json={"name": "abandoned", "flow_id": flow["id"]}).raise_for_status()
    monkeypatch.setattr(liveness, "UNSERVED_SECONDS", 0)
    monkeypatch.setattr(liveness, "DEAD_SECONDS", 0)
    unserved = cli("trigger", with_error("p.parquet", 1), "--name", "abandoned", "--wait")
    assert (unserved.code, "Nothing is serving abandoned" in unserved.err) == (1, True)
    [run] = connected.runs("abandoned")
    connected.api.post(f"flow_runs/{run['id']}/set_state", json={"state": {"type": "RUNNING"}, "force": True})
    with get_client(sync_client=True) as client:
        watcher = DeadRuns()
        watcher.look(client)
        watcher.look(client)
    assert [run["state_name"] for run in connected.runs("abandoned")] == ["Crashed"]


def test_a_local_server_that_dies_is_restarted_and_a_wait_times_out_meanwhile(connected):
    from prefect.client.orchestration import get_client

    from offby.orchestration.triggering import _Call

    with get_client(sync_client=True) as client:
        run = client.read_flow_runs(limit=1)[0]
        [server] = (child for child in psutil.Process(connected.process.pid).children() if "server" in child.cmdline())
        server.kill()
        with pytest.raises(offby.OffbyError, match="after 1 seconds"):
            list(_Call(client, "gated", timeout=1)._looks(run))
        assert next(_Call(client, "gated", timeout=None)._looks(run)).id == run.id
    assert "died and is restarted" in connected.log.read_text()


def test_two_runs_at_once_on_a_new_prefect_home():
    environment = os.environ | {"PREFECT_HOME": os.path.abspath("home")}
    write("p.parquet", sample())

    def run(column):
        return process("run", "p.parquet", "--prediction", column, "--json", env=environment)

    with ThreadPoolExecutor(2) as pool:
        outcomes = list(pool.map(run, "ab"))
    assert [(each.code, "Traceback" in each.err) for each in outcomes] == [(0, False)] * 2, outcomes
    assert [offby.load(json.loads(each.out)["path"]).record["models"] for each in outcomes] == [["a"], ["b"]]
