from pathlib import Path

import pytest

import offby
from helpers import value, write
from offby.config.loading import load_config

TEXT = """predictions: ../data/p.parquet
columns:
  actual: 007
  predictions: [no, 1.10]
slices: [on, [a, b], {column: c, bins: [1e3, 2000]}, {column: d, bins: 4}]
cost: {under: 2.5, over: price, capacity: null}
report: no
"""


def load(text, encoding="utf-8", **overrides):
    Path("configs").mkdir(exist_ok=True)
    Path("configs/c.yaml").write_bytes(text.encode(encoding))
    return load_config("configs/c.yaml", **overrides)


@pytest.mark.parametrize(("newline", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig"), ("\r\n", "utf-16")])
def test_names_stay_as_typed_and_numbers_become_numbers(newline, encoding):
    config = load(TEXT.replace("\n", newline), encoding)
    assert (config.columns.actual, config.columns.predictions, config.slices[0][0].column) == (
        "007",
        ["no", "1.10"],
        "on",
    )
    assert (config.slices[2][0].bins, config.slices[3][0].bins) == ((1000, 2000), 4)
    assert (config.cost.under, config.cost.over, config.cost.capacity, config.report) == (2.5, "price", None, False)


def test_paths_start_at_the_config_and_options_at_the_working_folder():
    assert load(TEXT).predictions == [str(Path("data/p.parquet").absolute())]
    config = load(TEXT + "output: out", predictions="here.parquet", actual="y")
    assert (config.predictions, config.output) == (
        [str(Path("here.parquet").absolute())],
        str(Path("configs/out").absolute()),
    )
    assert (config.columns.actual, config.columns.predictions) == ("y", ["no", "1.10"])


BOMB = "a: &a [x, x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"{new}: &{new} [{', '.join(['*' + old] * 10)}]\n" for old, new in zip("abcdefgh", "bcdefghi", strict=True)
)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("slice: [a]", 'unknown key "slice". Did you mean "slices"'),
        ("columns: {wieght: w}", 'columns: unknown key "wieght". Did you mean "weight"'),
        ("slices: [{colum: a}]", 'Did you mean "column"'),
        ("unit: a\nunit: b", 'line 2 .*"unit" is set twice'),
        ("columns:\n\tactual: y", "spaces, not tabs"),
        ("- a", "key: value"),
        ("name: ../up", "names a folder"),
        ("cost:\n  under: 2,5", "decimal point"),
        ("slices: [{column: a, bins: [2, 1]}]", "ascend"),
        ("slices: [{column: a, by: fortnight}]", "'hour', 'day'"),
        ("estimates: {a: 90}", "less than 1"),
        ("schedule: {cron: x, timezone: Mars/Base}", "unknown time zone"),
        ("columns: {predictions: [a, a]}", "listed twice"),
        (f"columns: {{predictions: {list(range(101))}}}", "at most 100"),
        ("#" * 1_000_001, "larger than"),
        (BOMB, "unfolds"),
        ("[" * 5000, "not YAML"),
    ],
    ids=lambda each: each[:24],
)
def test_a_wrong_config_names_its_fault(text, words):
    with pytest.raises(offby.ConfigError, match=words):
        load(text)


@pytest.mark.parametrize("spelling", ["1E3", "1e3", "1.0E+3", "+1000", "1000.", '" 1000 "'])
def test_an_amount_is_a_number_however_it_is_spelt(spelling):
    assert load(f"cost: {{over: {spelling}}}").cost.over == 1000


def test_null_is_a_missing_value_and_not_the_word_none():
    def run(text, regions):
        Path("c.yaml").write_text(text)
        return offby.evaluate({"actual": [1, 2], "prediction": [2, 5], "region": regions}, config="c.yaml")

    rule = "rules: {column: region, allowed: [east, null]}"
    assert run(rule, ["east", None]).passed
    with pytest.raises(offby.InputRefused, match=r"other than east or \(missing\)"):
        run(rule, ["east", "None"])
    gate = run("gates: {metric: mae, max: 9, where: {region: null}}", ["None", None]).gates
    assert (gate.value[0], gate.passed[0]) == (3, True)


def test_null_chooses_the_partition_without_a_value():
    for folder, error in (("__HIVE_DEFAULT_PARTITION__", 1.0), ("None", 10.0), ("east", 100.0)):
        write(f"data/region={folder}/p.parquet", {"actual": [0.0], "prediction": [error]})
    assert value(offby.evaluate("data", partitions={"region": [None, "east"]}), "mae") == 50.5
