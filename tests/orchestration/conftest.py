"""One `offby serve` with its own Prefect server, which asks for a password."""

import os
import signal
import subprocess
import time
import uuid
from datetime import UTC, datetime, timedelta

import httpx
import pytest

from helpers import OFFBY, eventually, free_port, sample, write, write_config

USER, PASSWORD = "admin", "two words"
# It keeps a run in its main pass while the file `hold` exists.
WAITING_LOSS = """
import os, time, numpy
def loss(y, p):
    while isinstance(y, numpy.ndarray) and len(y) > 100 and os.path.exists("hold"):
        open("holding", "w").close()
        time.sleep(0.05)
    return numpy.asarray(abs(p - y))
"""


class Patient(httpx.HTTPTransport):
    """The server answers 503 while its SQLite file is locked. Prefect's own client also asks again."""

    def handle_request(self, request):
        while (response := super().handle_request(request)).status_code == 503:
            response.close()
            time.sleep(0.2)
        return response


class Served:
    def __init__(self, folder):
        self.folder, self.port, self.log = folder, free_port(), folder / "serve.log"
        self.url, self.credential = f"http://127.0.0.1:{self.port}/api", f"{USER}:{PASSWORD}"
        self.api = httpx.Client(
            base_url=self.url, auth=(USER, PASSWORD), transport=Patient(), trust_env=False, timeout=60
        )
        self.environment = os.environ | {
            "PREFECT_HOME": str(folder / "home"),
            "PREFECT_RUNNER_POLL_FREQUENCY": "1",
            "PREFECT_SERVER_UI_ENABLED": "false",
            "PREFECT_SERVER_API_AUTH_STRING": self.credential,
            "PREFECT_API_AUTH_STRING": self.credential,
        }
        self.connected = self.environment | {"PREFECT_API_URL": self.url}
        self.due = (datetime.now(UTC) + timedelta(seconds=105)).replace(second=0, microsecond=0)
        self._write_configs()

    def _write_configs(self):
        folder, shared = (
            self.folder,
            {"columns": {"predictions": "a", "id": "id"}, "output": "results", "report": False},
        )
        write(folder / "champion.parquet", sample())
        (folder / "waiting.py").write_text(WAITING_LOSS)
        for ago in range(4):
            day = self.due.date() - timedelta(days=ago)
            write(folder / f"daily/date={day}/p.parquet", sample(100 + ago))
        self.configs = {
            "gated": {"gates": [{"metric": "mae", "max": 20}]},
            "previous": {"gates": [{"metric": "mae", "against": "previous"}], "cost": {"loss": "waiting:loss"}},
            "duel": {
                "predictions": {"champion": "champion.parquet"},
                "gates": [{"model": "challenger", "metric": "mae", "against": "baseline"}],
            },
            "timed": {
                "predictions": "daily",
                "partitions": {"date": {"last_days": 1}},
                "schedule": {"cron": f"{self.due.minute} {self.due.hour} * * *"},
            },
        }
        for name, settings in self.configs.items():
            write_config(folder / f"{name}.yaml", name=name, **settings, **shared)

    def start(self):
        options = [word for name in self.configs for word in ("-c", f"{name}.yaml")]
        with self.log.open("w") as output:
            self.process = subprocess.Popen(
                [*OFFBY, "serve", *options, "--port", str(self.port)],
                cwd=self.folder,
                env=self.environment,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        eventually(lambda: "Ctrl-C" in self.log.read_text() or self.process.poll() is not None)
        assert "Ctrl-C" in self.log.read_text(), self.log.read_text()
        ready = ["READY"] * len(self.configs)
        eventually(lambda: [each["status"] for each in self.api.post("deployments/filter").json()] == ready)

    def kill(self):
        """With the runs that it has started, as when a container is killed."""
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def runs(self, deployment):
        wanted = {"deployments": {"name": {"any_": [deployment]}}, "sort": "EXPECTED_START_TIME_ASC"}
        return self.api.post("flow_runs/filter", json=wanted).json()

    def finished(self, deployment, predictions):
        def found():
            runs = [run for run in self.runs(deployment) if run["parameters"].get("predictions") == predictions]
            return all(run["end_time"] for run in runs) and runs

        return eventually(found)

    def emit(self, payload, event_id=None, name="gated"):
        event = {
            "event": "offby.predictions.ready",
            "resource": {"prefect.resource.id": f"offby.evaluation.{name}"},
            "occurred": datetime.now(UTC).isoformat(),
            "payload": payload,
            "id": event_id or str(uuid.uuid4()),
        }
        self.api.post("events", json=[event]).raise_for_status()


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    served = Served(tmp_path_factory.mktemp("served"))
    try:
        served.start()
        yield served
    finally:
        served.process.terminate()
        served.process.wait()
    assert not (served.folder / "home/offby-server.url").exists()


@pytest.fixture
def connected(served, monkeypatch):
    """Points this process at that server."""
    from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, temporary_settings

    from offby.orchestration import stages

    for stage in (stages.find_earlier_result, stages.score):
        monkeypatch.setattr(stage, "retry_delay_seconds", 0)
    with temporary_settings({PREFECT_API_URL: served.url, PREFECT_API_AUTH_STRING: served.credential}):
        yield served
