"""On a real cluster of worker processes, which cannot see the client's temporary folder."""

import os
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from deltalake import write_deltalake
from distributed import LocalCluster

import offby
from helpers import assert_same_tables, cli, free_port, sample, write

SETTINGS = {"prediction": ["a", "b"], "id": "id", "time": "when", "slices": ["region", "size"], "cost": {"under": 3}}


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    pages, own = {"dashboard_address": "127.0.0.1:0"}, str(tmp_path_factory.mktemp("workers"))
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": own, "env": {"TMPDIR": own}}
    with LocalCluster(n_workers=2, threads_per_worker=1, scheduler_kwargs=pages, **options) as cluster:
        yield cluster.scheduler_address


@pytest.fixture(autouse=True)
def with_a_private_temporary_folder(address, monkeypatch):
    """Each process finds something else under /proc/self, so a worker could not open what the client stages."""
    os.mkdir("temporary")
    folder = os.open("temporary", os.O_RDONLY)
    monkeypatch.setattr(tempfile, "tempdir", f"/proc/self/fd/{folder}")
    yield
    os.close(folder)


@pytest.fixture
def frame(small_batches):
    small_batches(500)
    return sample(6000).assign(id=lambda f: "k" + f.id.astype(str))


def parts(frame, folder="in", count=12):
    for at, part in frame.groupby(np.arange(len(frame)) % count):
        write(f"{folder}/{at:02}.parquet", part)
    return folder


def separate_outcomes(frame):
    """Some have not arrived, and some were not predicted."""
    outcomes = frame[["id", "actual"]].sample(frac=0.9, random_state=0)
    return {"predictions": parts(frame[50:].drop(columns="actual")), "actuals": parts(outcomes, "outcomes", 5)}


def long(frame):
    rows = frame.melt(frame.columns.difference(["a", "b"]), ["a", "b"], "model", "p").sample(frac=1, random_state=0)
    return {"predictions": parts(rows), "model": "model", "prediction": "p"}


def per_model(frame):
    files = {model: parts(frame.assign(p=frame[model]).drop(columns=["a", "b"]), model, 3) for model in "ab"}
    return {"predictions": files, "prediction": "p"}


def delta(frame):
    write_deltalake("predicted", frame.drop(columns="actual"), partition_by=["region"])
    write_deltalake("outcomes", frame[["id", "actual"]])
    return {"predictions": "predicted", "actuals": "outcomes"}


def csv(frame):
    frame.drop(columns="actual").to_csv("p.csv", index=False)
    return {"predictions": "p.csv", "actuals": parts(frame[["id", "actual"]])}


def wide(frame):
    return {"predictions": parts(frame)}


@pytest.mark.parametrize("layout", [wide, separate_outcomes, long, per_model, delta, csv])
def test_a_cluster_gives_the_tables_of_one_process(address, frame, layout, monkeypatch):
    """With levels, and with the history of an earlier run."""
    settings = SETTINGS | {
        "name": "n",
        "report": False,
        "levels": {"weekly": ["region", {"column": "when", "by": "week"}]},
    }
    offby.evaluate(frame.assign(when=frame.when - pd.Timedelta(days=60)), **settings).save()
    settings |= layout(frame)
    here = offby.evaluate(**settings)
    if layout is not csv:  # which the client parses
        for reader in ("offby.engine.cluster.shares.OnCluster.__call__", "offby.reading.staging.Scratch.new_path"):
            monkeypatch.setattr(reader, lambda _: pytest.fail("rows passed through the client"))
    assert_same_tables(offby.evaluate(dask=address, **settings), here, skip=("trend",))
    assert len(here.levels) and here.changes.p_adjusted.count()


def test_a_worker_that_is_killed_mid_run_changes_nothing(address, frame, tmp_path):
    here, marker = os.getpid(), str(tmp_path / "killed")

    def fatal_once(rows):
        errors = np.asarray(rows.error)
        if os.getpid() != here and not os.path.exists(marker):
            open(marker, "w").close()
            os.kill(os.getpid(), 9)
        return np.abs(errors)

    settings = (
        SETTINGS | separate_outcomes(frame) | {"metrics": ["p90_ae", offby.Metric(name="fatal", loss=fatal_once)]}
    )
    on_cluster = offby.evaluate(dask=address, **settings)
    assert Path(marker).exists()
    assert_same_tables(on_cluster, offby.evaluate(**settings))


@pytest.mark.parametrize(
    ("layout", "id_of_one_row", "words"),
    [(wide, "k5990", "3 of 6,000 rows"), (separate_outcomes, "k5990", "id k5990"), (long, None, 'no value in "id"')],
)
def test_a_cluster_refuses_bad_input_with_the_same_message(address, frame, layout, id_of_one_row, words):
    frame.loc[55, "id"], frame.loc[[7, 800, 4001], "a"] = id_of_one_row, np.nan
    settings, messages = SETTINGS | layout(frame), []
    for dask in (address, None):
        with pytest.raises(offby.InputRefused, match=words) as refusal:
            offby.evaluate(dask=dask, **settings)
        messages.append(str(refusal.value))
    assert messages[0] == messages[1]


def test_a_file_that_only_the_client_can_see_is_named(address, frame):
    private = os.path.join(tempfile.gettempdir(), "p.parquet")
    frame.to_parquet(private)
    with pytest.raises(offby.InputRefused, match=r"p\.parquet.* on a Dask worker, which needs the same paths"):
        offby.evaluate(private, dask=address, **SETTINGS)


def test_a_local_cluster_reads_what_is_staged_here(monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", os.path.abspath("temporary"))
    sample().to_csv("p.csv")
    assert cli("evaluate", "p.csv", "--prediction", "a", "--dask", "local", "--threads", 1, "--no-report").code == 0


@contextmanager
def lone_scheduler():
    port = free_port()
    options = ["--host", "127.0.0.1", "--port", str(port), "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    command = [sys.executable, "-m", "distributed.cli.dask_scheduler", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            next(line for line in process.stderr if "Scheduler at" in line)
            yield process, f"tcp://127.0.0.1:{port}"
        finally:
            process.kill()


def test_no_workers_and_a_lost_scheduler_are_passing_faults(monkeypatch, caplog):
    monkeypatch.setattr("offby.engine.cluster.connection.PATIENCE", 2)
    with lone_scheduler() as (process, address):
        with pytest.raises(offby.PassingFault, match=f"cluster at {address} has no workers"):
            offby.evaluate(sample(), prediction="a", dask=address)
        threading.Timer(1, process.kill).start()
        with pytest.raises(offby.PassingFault, match=f"Lost the Dask cluster at {address}"):
            offby.evaluate(sample(), prediction="a", dask=address)
    assert not [record for record in caplog.records if record.exc_info]
