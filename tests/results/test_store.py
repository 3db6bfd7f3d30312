import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import duckdb
import pandas as pd
import pyarrow.parquet as pq
import pytest

import offby
from helpers import CONFIGS, ROOT, assert_same_tables, cli, sample, value, write, write_config
from offby.results.tables import SCHEMAS


def test_nothing_is_written_until_asked_and_what_is_saved_loads_the_same():
    result = offby.evaluate(sample(), prediction=["a", "b"], slices=["region"], cost={"under": 5})
    assert not os.listdir()
    folder = result.save("out")
    assert result.save("out") == folder
    assert_same_tables(offby.load(folder), result, skip=())
    assert "has the lowest cost" in repr(result)
    assert "<table" in result._repr_html_()


def test_every_table_has_the_same_columns_and_types_whatever_the_input():
    bare = offby.evaluate(pd.DataFrame({"actual": [1], "prediction": [1]}))
    full = offby.evaluate(config=CONFIGS / "flights.yaml", output=".")
    for name in SCHEMAS:
        assert pq.read_schema(f"{bare.save('.')}/{name}.parquet") == pq.read_schema(f"{full.save('.')}/{name}.parquet")
        assert dict(getattr(bare, name).dtypes) == dict(getattr(full, name).dtypes)


def test_a_run_stored_in_format_1_opens_whole():
    shutil.copytree(ROOT / "tests/results/format_1", "stored")
    result = offby.load("stored")
    assert (result.record["format_version"], result.verdict["best"], result.passed) == (1, "poisson_gbm", True)
    assert value(result, "mae", model="poisson_gbm") == pytest.approx(36.155741955162426)
    for file in Path(result.record["path"]).glob("*.parquet"):
        stored = pq.read_table(file)
        assert len(getattr(result, file.stem)) == len(stored) > 0
        assert set(getattr(result, file.stem)) >= set(stored.column_names)
    assert [cli(command, "stored").code for command in ("report", "export", "history")] == [0, 0, 0]


def test_a_newer_format_is_refused_by_name():
    record = Path(offby.evaluate(sample(), prediction="a").save(), "run.json")
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format_version": 99}))
    with pytest.raises(offby.InputRefused, match="newer format"):
        offby.load(record.parent)


def snapshot():
    return {file: file.read_bytes() for file in Path("results").glob("p/2*/*")}


def visible_runs():
    return duckdb.sql("select count(distinct run_id) from 'results/p/*/metrics.parquet'").fetchall()[0][0]


# Forks once per point, so that the imports are paid once. Each child is killed as it makes its nth call in offby.
KILLER = """
import os, sys, threading
import offby.pipeline, offby.cli, offby.validation.schema, scipy.special

def evaluate(trace):
    if child := os.fork():
        return os.waitpid(child, 0)[1]
    sys.argv = ["offby", "evaluate", "p.parquet", "--prediction", "a", "--no-report"]
    sys.setprofile(trace)
    threading.setprofile(trace)
    try:
        offby.cli.main()
    finally:
        os._exit(0)

def dying_at(function, nth):
    calls = iter(range(1, 10**9))
    def trace(frame, event, arg):
        name = frame.f_code.co_name if event == "call" else arg.__name__ if event == "c_call" else None
        if name == function and next(calls) == nth:
            os.kill(os.getpid(), 9)
    return trace

points = [(name, 1) for name in "locate measure answer_all assemble write_run _write_files as_json rename".split()]
points += [("write_table", nth) for nth in range(1, 19, 2)] + [("fsync", nth) for nth in (1, 9, 19)]
print(*(evaluate(dying_at(*point)) for point in points))
"""


def test_a_run_killed_at_any_of_20_points_leaves_no_trace():
    write("p.parquet", sample())
    assert cli("evaluate", "p.parquet", "--prediction", "a").code == 0
    before = snapshot()
    assert subprocess.check_output([sys.executable, "-c", KILLER], text=True).split() == ["9"] * 20
    assert (snapshot(), visible_runs(), offby.history().run_id.nunique()) == (before, 1, 1)
    assert cli("evaluate", "p.parquet", "--prediction", "a").code == 0
    assert visible_runs() == 2


def test_a_full_disk_or_a_refusal_leaves_earlier_runs_intact():
    """The kernel's limit on file size fails a write as a full disk does."""
    write("p.parquet", sample())
    arguments = ["evaluate", "p.parquet", "--prediction", "a"]
    assert cli(*arguments).code == 0
    before = snapshot()
    code = "import resource, offby.cli; resource.setrlimit(resource.RLIMIT_FSIZE, (6000, 6000)); offby.cli.main()"
    failed = subprocess.run(
        [sys.executable, "-B", "-c", code, *arguments, "--no-report"], capture_output=True, text=True
    )
    assert failed.returncode == 1
    assert failed.stderr.startswith("Could not write")
    assert cli(*arguments, "--slice", "none").code == 3
    assert (snapshot(), visible_runs(), os.listdir("results/p/.unfinished")) == (before, 1, [])
    assert cli(*arguments).code == 0


def test_history_and_trend_follow_the_runs():
    config = write_config(name="n", predictions="p.parquet", columns={"predictions": "a"}, slices=["size"])
    for seed in range(3):
        write("p.parquet", sample(seed=seed).assign(size=lambda f, seed=seed: f["size"] + 9 * seed))
        cli("evaluate", "-c", config, "--label", f"version={seed}")
    runs = offby.history("results/n").query("metric == 'mae'")
    assert list(runs.value) == pytest.approx(
        [(f.a - f.actual).abs().mean() for f in (sample(seed=seed) for seed in range(3))]
    )
    assert "version=2" in cli("history", "-c", config).out
    assert len(json.loads(cli("history", "--json", "--metric", "mae", "--last", 2).out)) == 2
    newest, oldest = offby.load("results/n"), offby.load(f"results/n/{runs.run_id.iloc[0]}")
    assert list(newest.trend.query("metric == 'mae'").value) == list(runs.value)
    assert list(newest.bias.slice_value) == list(oldest.bias.slice_value)
    assert "Since the last run" in Path(newest.record["path"], "report.html").read_text()


def test_a_damaged_run_does_not_stop_the_next():
    write("p.parquet", sample())
    Path(offby.evaluate("p.parquet", prediction="a").save(), "run.json").write_text("{")
    assert cli("evaluate", "p.parquet", "--prediction", "a").code == 0
    assert offby.history().run_id.nunique() == 1


def test_a_column_that_a_run_lacks_is_null_and_a_table_that_it_lost_is_refused():
    folder = Path(offby.evaluate(sample(), prediction="a").save())
    pd.read_parquet(folder / "bias.parquet").drop(columns=["n", "estimates"]).to_parquet(folder / "bias.parquet")
    bias = offby.load(folder).bias
    assert list(bias) == SCHEMAS["bias"].names
    assert bias[["n", "estimates"]].isna().all(axis=None)
    assert bias.bias.notna().all()
    (folder / "tails.parquet").unlink()
    with pytest.raises(offby.InputRefused, match=r"tails\.parquet"):
        offby.load(folder)
