"""When a stored outcome stands. The flow and the trigger that act on it are in tests/orchestration."""

import shutil

import pandas as pd
import pytest

import offby
from helpers import sample, write
from offby.results.history import History
from offby.results.replays import earlier_run
from offby.storage import Location

PREVIOUS = [{"metric": "MAE", "against": "previous"}]
REFERENCE = [{"metric": "mae", "against": "reference"}]


def store(path, gates, error=None, week=0):
    if error is not None:
        frame = sample(70)[["id", "actual"]].assign(prediction=lambda rows: rows.actual + error)
        write(path, frame.assign(when=pd.date_range("2024-01-01", periods=700, freq="144min")[70 * week :][:70]))
    result = offby.evaluate(path, name="n", time="when", gates=gates, metrics="mae", report=False)
    result.save()
    return result


def stands(result):
    return earlier_run(History(Location.at("results/n")), result.record["key"]).stands


def test_a_pass_stands_until_another_run_becomes_its_previous():
    first = store("a.parquet", PREVIOUS, 2)
    assert not store("worse.parquet", PREVIOUS, 3).passed
    store("later.parquet", PREVIOUS, 1, week=1)
    assert stands(first)
    better = store("b.parquet", PREVIOUS, 1)
    assert (stands(first), stands(better)) == (False, True)
    again = store("a.parquet", PREVIOUS)
    assert (again.passed, stands(again), stands(better)) == (False, True, True)
    shutil.rmtree(better.record["path"])
    assert not stands(again)


def test_a_reference_stands_until_earlier_data_arrives():
    second = store("1.parquet", REFERENCE, 1, week=1)
    store("2.parquet", REFERENCE, 1, week=2)
    assert stands(second)
    store("0.parquet", REFERENCE, 1, week=0)
    assert not stands(second)
    store("1.parquet", REFERENCE)
    store("0.parquet", REFERENCE)
    assert stands(second)


@pytest.mark.parametrize("gates", [[], [{"metric": "mae", "max": 5}]])
def test_an_outcome_that_reads_no_other_run_always_stands(gates):
    first = store("a.parquet", gates, 2)
    store("b.parquet", gates, 1)
    assert stands(first)
