"""With a budget that is scaled down to a few thousand rows. `benchmarks/memory.py` has real sizes."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pytest import approx

import offby
from helpers import assert_same_tables, cli, sample, write
from offby import budget, machine
from offby.engine.runner import Threads

SETTINGS = {"prediction": ["a", "b", "c", "d"], "slices": ["shop", "region"], "time": "when", "threads": 4}


@pytest.fixture
def frame(small_batches):
    small_batches(5000)
    rows = sample(30_000).assign(shop=lambda f: f.id % 1500, c=lambda f: f.a + 1.1, d=lambda f: f.b - 0.7)
    return rows.assign(actual=rows.actual.mask(rows.shop == 7), when=rows.when.dt.floor("30D"))


@pytest.fixture
def room(monkeypatch):
    """Sets the megabytes that a job may take, and gives the stage and threads of each pass."""
    passes, fold = [], Threads.fold

    def noted(self, stage, *others):
        passes.append((stage, self.count))
        return fold(self, stage, *others)

    def leave(megabytes):
        monkeypatch.setattr(budget.Budget, "room", megabytes * 1e6)
        monkeypatch.setattr(budget, "_THREAD", 1e5)
        monkeypatch.setattr(budget, "_THREAD_PER_COLUMN", 0)
        monkeypatch.setattr(Threads, "fold", noted)
        return passes

    return leave


def test_fewer_threads_and_further_passes_give_the_same_tables(frame, room, monkeypatch):
    monkeypatch.setattr("offby.engine.distribution.EXACT_ROWS", 0)
    roomy = offby.evaluate(frame, **SETTINGS)
    passes = room(34)
    assert_same_tables(offby.evaluate(frame, **SETTINGS), roomy)
    assert ("Scoring", 4) in passes and [stage for stage, _ in passes].count("Fitting") > 2
    assert min(threads for _, threads in passes) < 4


def test_rows_that_cannot_be_kept_still_have_exact_quantiles(frame, room):
    passes = room(12)
    found = offby.evaluate(frame, prediction=["a", "b"], slices=["region"], large_errors={"top": 5}).metrics
    errors = (frame.a - frame.actual).abs().groupby(frame.region).median()
    assert list(found.query("model == 'a' and metric == 'median_ae'").value[1:]) == approx(list(errors), rel=1e-12)
    assert "Refining" in dict(passes)


def test_what_cannot_fit_is_refused_by_its_cause(frame, room):
    room(20)
    with pytest.raises(offby.InputRefused, match=r'or more slices by "shop" do not fit in memory.*2 GB \(`memory`\)'):
        offby.evaluate(frame, memory="2GB", **SETTINGS)


def test_the_setting_needs_its_unit_and_changes_no_key():
    write("p.parquet", sample())
    assert "1GB or more" in cli("evaluate", "p.parquet", "--prediction", "a", "--memory", "2000").err
    keys = {offby.evaluate("p.parquet", prediction="a", memory=size).record["key"] for size in (None, "2 GiB")}
    assert len(keys) == 1


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/pod/job",
            {"pod/cpu.max": "50000 100000", "pod/job/cpu.max": "max 100000", "pod/memory.max": "2000000000"},
        ),
        (
            "4:memory:/docker/unseen\n1:cpu,cpuacct:/docker/unseen",
            {
                "cpu/cpu.cfs_quota_us": "100000",
                "cpu/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": "2000000000",
            },
        ),
    ],
)
def test_a_containers_limits_count(membership, files, monkeypatch):
    for name, text in (files | {"membership": membership}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text + "\n")
    monkeypatch.setattr(machine, "_GROUPS", Path.cwd())
    monkeypatch.setattr(machine, "_MEMBERSHIP", Path("membership"))
    assert (machine.usable_cores(), budget.Budget.of(None).total) == (1, 1_500_000_000)


def test_too_many_large_errors_or_levels_are_refused_by_name():
    frame = pd.DataFrame(np.ones((10_000, 500))).add_prefix("model_").assign(actual=0.0)
    with pytest.raises(offby.ConfigError, match=r"Lower `large_errors\.top`"):
        offby.evaluate(frame, prediction=list(frame)[:100], large_errors={"top": 10_000})
    with pytest.raises(offby.ConfigError, match="499 levels are more than 199"):
        offby.evaluate(frame, quantiles={"m": {k / 500: f"model_{k}" for k in range(1, 500)}})


@pytest.mark.parametrize(("unit", "time"), [("us", "10000-01-01"), ("s", "400000-01-01"), ("D", "-0005-01-01")])
def test_a_time_beyond_the_calendar_is_refused_with_its_row(unit, time):
    times = np.array(["2025-01-01", time], f"datetime64[{unit}]")
    with pytest.raises(offby.InputRefused, match=r"(?s)1 of 2 rows .* at row 2.*from 1 to 9999"):
        offby.evaluate(pa.table({"actual": [1, 2], "prediction": [1, 3], "when": times}), time="when")


def test_the_last_day_of_the_calendar_works():
    times = np.array(["2025-01-01", "9999-12-31"], "datetime64[D]")
    table = pa.table({"actual": [1, 2], "prediction": [1, 3], "when": times})
    assert list(offby.load(offby.evaluate(table, time="when", period="month").save()).periods.period)[-1] == "9999-12"


def test_the_periods_of_earlier_runs_count(room):
    frame = sample(24_000).assign(shop=lambda f: f.id % 400)
    night = partial(offby.evaluate, prediction="a", slices=["shop"], time="when", metrics=["mae"], report=False)
    night(frame, name="old").save()
    tonight = frame[:400].assign(when=pd.Timestamp("2024-03-01"))
    room(3)
    assert night(tonight, name="new").passed
    with pytest.raises(offby.InputRefused, match="the results for 400 or more slices"):
        night(tonight, name="old")


def test_a_larger_budget_never_refuses_what_a_smaller_one_runs(room):
    """In between, the rows would fit, but not beside the results."""
    frame = sample(60_000).assign(shop=lambda f: f.id % 1000)
    for megabytes in (25, 27, 40):
        room(megabytes)
        assert offby.evaluate(frame, prediction=["a", "b"], slices=["shop"], threads=1).rows["read"] == 60_000
