import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import offby
from helpers import DATA, cli, sample, write, write_config


@pytest.mark.parametrize("names", [("actual", "prediction"), ("y_true", "y_pred")])
def test_conventional_columns_need_no_option(names):
    write("week 3.parquet", dict(zip(names, ([1, 2], [2, 4]), strict=True)))
    outcome = cli("evaluate", "week 3.parquet")
    [folder] = Path("results/week 3").glob("2*")
    assert (outcome.code, outcome.err) == (0, "")
    assert str(folder.absolute()) in outcome.out
    assert {"run.json", "report.html", "summary.md", "metrics.parquet"} <= {file.name for file in folder.iterdir()}


def test_options_override_the_config_and_json_is_the_record_alone():
    write("p.parquet", sample())
    config = write_config(predictions="gone.parquet", columns={"predictions": "size"}, slices=["store"], output="never")
    options = [
        "--prediction",
        "a",
        "--prediction",
        "b",
        "--slice",
        "region",
        "--out",
        "out",
        "--no-report",
        "--label",
        "v=3",
    ]
    record = json.loads(cli("evaluate", "p.parquet", "-c", config, "--json", *options).out)
    assert record == json.loads(Path(record["path"], "run.json").read_text())
    assert (record["models"], record["config"]["labels"]) == (["a", "b"], {"v": "3"})
    assert set(offby.load("out").bias.slice_by) == {"(all)", "region"}
    assert not Path(record["path"], "report.html").exists()


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["evaluate"], 2, "nothing to evaluate"),
        (["evaluate", "--nonsense"], 2, "No such option"),
        (["evaluate", "p.parquet", "-c", "none.yaml"], 2, "Cannot read the config"),
        (["evaluate", "p.parquet"], 3, "--prediction"),
        (["evaluate", "p.parquet", "--prediction", "a", "--slice", "regoin"], 3, 'Did you mean "region"'),
        (["evaluate", "p.parquet", "--prediction", "a", "--out", "p.parquet"], 1, "Could not write"),
        (["history"], 2, "no stored run"),
        (["report", "p.parquet"], 2, "no stored run"),
    ],
)
def test_exit_codes(arguments, code, words):
    write("p.parquet", sample())
    outcome = cli(*arguments)
    assert (outcome.code, outcome.out) == (code, "")
    assert words in outcome.err


def test_a_failed_gate_exits_4_with_all_results_written():
    write("p.parquet", sample())
    outcome = cli(
        "evaluate", "p.parquet", "--prediction", "a", "-c", write_config(gates=[{"metric": "mae", "max": 0.1}])
    )
    assert outcome.code == 4
    assert "beyond the limit of 0.1" in outcome.out
    assert not offby.load("results").passed


def imported_by(*arguments):
    log = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "offby", *arguments], capture_output=True, text=True, check=True
    )
    return {line.split("|")[-1].strip() for line in log.stderr.splitlines()}


def test_help_imports_nothing_heavy_and_evaluate_no_prefect():
    assert not imported_by("--help") & {"numpy", "pandas", "pyarrow", "pydantic", "numba", "prefect"}
    modules = imported_by("evaluate", str(write("p.parquet", sample())), "--prediction", "a")
    assert "pandera" in modules
    assert not modules & {"prefect", "distributed", "duckdb"}


@pytest.mark.parametrize(
    ("file", "columns", "said"),
    [
        (
            "flights",
            {"predictions": ["route_mean", "gbm_l2", "gbm_l1"], "time": "sched_dep", "id": "flight_id"},
            "Taken as models",
        ),
        ("bikes", {"predictions": ["prediction"], "model": "model", "time": "timestamp", "id": "id"}, "21 rows lack"),
    ],
)
def test_init_writes_a_config_that_runs_and_says_what_it_chose(file, columns, said):
    assert said in cli("init", DATA / f"{file}.parquet").out
    assert yaml.safe_load(Path("offby.yaml").read_text())["columns"] == {"actual": "actual"} | columns
    assert cli("evaluate", "-c", "offby.yaml").code == 0
    assert cli("init", DATA / f"{file}.parquet").code == 2


def test_init_asks_between_candidates():
    sample().assign(target=1.0).rename(columns={"region": "a: #b"}).to_csv("p.csv", index=False)
    outcome = cli("init", "p.csv")
    assert outcome.code == 2
    assert "actual or target" in outcome.err
    assert cli("init", "p.csv", "--actual", "actual", "--prediction", "a").code == 0
    assert cli("evaluate", "-c", "offby.yaml").code == 0


def test_a_long_file_is_never_pooled_by_convention():
    long = write("p.parquet", sample().melt(["id", "actual", "when"], ["a", "b"], "model", "prediction"))
    assert "--model model" in cli("evaluate", long).err
    assert "(--time)" in cli("validate", long, "--prediction", "prediction").out
    record = json.loads(cli("evaluate", long, "--model", "model", "--id", "id", "--time", "when", "--json").out)
    assert (record["models"], record["intervals"]["method"]) == (["a", "b"], "time")


def test_set_changes_one_key_of_any_setting():
    write("p.parquet", sample())
    config = write_config(columns={"predictions": "a"}, cost={"over": 2})
    changes = ["--set", "columns.series=store", "--set", "cost.under=5", "--set", "metrics=[mae, per_series(mae)]"]
    stored = json.loads(cli("evaluate", "p.parquet", "-c", config, "--json", *changes).out)["config"]
    assert (stored["columns"]["series"], stored["cost"]["over"], stored["cost"]["under"]) == ("store", 2, 5)
    assert cli("init", "p.parquet", "--prediction", "a", *changes).code == 0
    assert offby.evaluate(config="offby.yaml").record["config"]["metrics"] == stored["metrics"]
    assert cli("evaluate", "p.parquet", "--set", "cost").code == 2


@pytest.mark.parametrize("pattern", ["%d/%m/%Y %H:%m", "%-d/%-m/%Y"])
def test_a_mistyped_time_format_is_a_config_error(pattern):
    outcome = cli("evaluate", write("p.parquet", sample()), "--time-format", pattern)
    assert (outcome.code, "time_format" in outcome.err) == (2, True)


def test_init_with_separate_outcomes_and_a_typed_tab():
    sample()[["id", "a"]].to_csv("p.tsv", sep="\t")
    write("y.parquet", sample()[["id", "actual"]])
    assert cli("init", "p.tsv", "--delimiter", r"\t", "--set", "actuals=y.parquet").code == 0
    assert offby.evaluate(config="offby.yaml").rows["scored"] == 600
