"""Copies of the user's rows do not outlive their run."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from helpers import OFFBY, eventually, process, sample, write, write_config

# The loss is computed while the staged rows are being read.
WAITING_LOSS = """
import os, time, numpy
def loss(y, p):
    if isinstance(y, numpy.ndarray) and len(y) > 100:
        open("scoring", "w").close()
        while os.path.exists("hold"):
            time.sleep(0.05)
    return numpy.asarray(abs(p - y))
"""
COMMAND = [*OFFBY, "evaluate", "-c", "config.yaml"]
LIBRARY = [sys.executable, "-c", "import offby; offby.evaluate(config='config.yaml')"]


def staged():
    return list(Path("temporary").rglob("*.arrow"))


@pytest.fixture
def environment():
    Path("temporary").mkdir()
    return os.environ | {"TMPDIR": os.path.abspath("temporary")}


def start_and_hold(command, environment):
    sample().to_csv("p.csv")
    Path("waiting.py").write_text(WAITING_LOSS)
    Path("hold").touch()
    write_config(predictions="p.csv", columns={"predictions": "a"}, cost={"loss": "waiting:loss"})
    run = subprocess.Popen(command, env=environment)
    eventually(lambda: Path("scoring").exists() or run.poll() is not None)
    assert staged()
    return run


@pytest.mark.parametrize("command", [COMMAND, LIBRARY], ids=["command", "library"])
def test_sigterm_removes_them(command, environment):
    with start_and_hold(command, environment) as run:
        run.terminate()
    assert (run.returncode, os.listdir("temporary")) == (-signal.SIGTERM, [])


def test_a_later_run_clears_what_a_hard_kill_left_and_spares_a_live_run(environment):
    later = ["validate", write("p.parquet", sample()), "--prediction", "a"]
    with start_and_hold(COMMAND, environment) as run:
        assert process(*later, env=environment).code == 0
        run.kill()
    assert staged()
    assert process(*later, env=environment).code == 0
    assert os.listdir("temporary") == []
