"""On a real cluster of worker processes."""

import os
from pathlib import Path

import numpy as np
import pytest
from distributed import LocalCluster

import offby
from helpers import assert_same_tables, cli, sample, write

SETTINGS = {"prediction": ["a", "b"], "id": "id", "time": "when", "slices": ["region", "size"], "cost": {"under": 3}}


@pytest.fixture(scope="module")
def address():
    pages = {"dashboard_address": "127.0.0.1:0"}
    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, scheduler_kwargs=pages
    ) as cluster:
        yield cluster.scheduler_address


@pytest.fixture
def frame(small_batches):
    small_batches(500)
    return sample(6000).assign(id=lambda f: "k" + f.id.astype(str))


def parts(frame):
    for at, part in frame.groupby(np.arange(len(frame)) % 12):
        write(f"in/{at:02}.parquet", part)
    return "in"


def test_a_cluster_gives_the_tables_of_one_process(address, frame):
    folder = parts(frame)
    assert_same_tables(
        offby.evaluate(folder, dask=address, **SETTINGS), offby.evaluate(folder, **SETTINGS), skip=("trend",)
    )


def test_a_worker_that_is_killed_mid_run_changes_nothing(address, frame, tmp_path):
    folder, here, marker = parts(frame), os.getpid(), str(tmp_path / "killed")

    def fatal_once(rows):
        errors = np.asarray(rows.error)
        if os.getpid() != here and not os.path.exists(marker):
            open(marker, "w").close()
            os.kill(os.getpid(), 9)
        return np.abs(errors)

    settings = SETTINGS | {"metrics": ["p90_ae", offby.Metric(name="fatal", loss=fatal_once)]}
    on_cluster = offby.evaluate(folder, dask=address, **settings)
    assert Path(marker).exists()
    assert_same_tables(on_cluster, offby.evaluate(folder, **settings))


def test_a_cluster_refuses_bad_input_with_the_same_message(address, frame):
    frame.loc[5, "id"], frame.loc[[7, 800, 4001], "a"] = "k5990", np.nan
    folder, messages = parts(frame), []
    for dask in (address, None):
        with pytest.raises(offby.InputRefused) as refusal:
            offby.evaluate(folder, dask=dask, **SETTINGS)
        messages.append(str(refusal.value))
    assert messages[0] == messages[1]
    assert "id k5990" in messages[0] and "3 of 6,000 rows" in messages[0]


def test_only_a_local_cluster_reads_what_is_staged_here(address):
    sample().to_csv("p.csv")
    assert cli("evaluate", "p.csv", "--prediction", "a", "--dask", address).code == 2
    assert cli("evaluate", "p.csv", "--prediction", "a", "--dask", "local", "--threads", 1).code == 0
