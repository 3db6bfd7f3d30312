import numpy as np
import pandas as pd
import pytest
from pytest import approx

import offby
from helpers import assert_same_tables, row, sample, value, write

WIDE = sample(1500).assign(
    region=lambda f: f.region.where(f.id % 50 > 0), when=lambda f: f.when.dt.tz_localize("Asia/Tokyo")
)
WIDE.loc[::40, "actual"] = np.nan
SHARED = ["id", "actual", "region", "size", "weight", "when"]
LONG = WIDE.melt(SHARED, ["b", "a"], "model", "prediction").sample(frac=1, random_state=0)
SETTINGS = {"id": "id", "time": "when", "weight": "weight", "slices": ["region", "size"], "cost": {"under": 3}}


def of(model, columns=SHARED):
    return WIDE[columns].assign(prediction=WIDE[model]).sample(frac=1, random_state=ord(model))


LAYOUTS = {
    "long": lambda: {"predictions": write("long.parquet", LONG, row_group_size=400), "model": "model"},
    "long frame": lambda: {"predictions": LONG, "model": "model"},
    "partitioned by model": lambda: {
        "predictions": [write(f"in/model={model}/p.parquet", of(model)).parent for model in "ab"],
        "model": "model",
    },
    "a file per model": lambda: {"predictions": {model: write(f"{model}.parquet", of(model)) for model in "ab"}},
    "a frame and a file": lambda: {"predictions": {"a": of("a"), "b": write("b.parquet", of("b", ["id"]))}},
    "late outcomes": lambda: {
        "predictions": write("p.parquet", WIDE[["id", "a", "b", "region", "when"]]),
        "actuals": write("y.parquet", WIDE[["id", "actual", "size", "weight"]].dropna().astype({"id": str})),
        "prediction": ["a", "b"],
    },
    "long with late outcomes": lambda: {
        "predictions": LONG.drop(columns="actual"),
        "actuals": WIDE[["id", "actual"]].dropna(),
        "model": "model",
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_tables_of_the_wide_file(layout, small_batches):
    wide = offby.evaluate(WIDE, prediction=["a", "b"], **SETTINGS)
    small_batches(333)
    assert_same_tables(offby.evaluate(**LAYOUTS[layout](), **SETTINGS), wide)


def test_a_composite_id():
    long = LONG.assign(high=LONG.id // 100, low=(LONG.id % 100).astype(str))
    result = offby.evaluate(long, model="model", id=["high", "low"])
    assert value(result, "mae", model="b") == approx((WIDE.b - WIDE.actual).abs().mean())
    assert ", " in result.large_errors.id[0]


def test_unmatched_rows_on_each_side_are_counted():
    predictions, outcomes = (
        pd.DataFrame({"id": [1, 2, 3], "prediction": 5.0}),
        pd.DataFrame({"id": [3, 4, 5, 6], "actual": 4.0}),
    )
    result = offby.evaluate(predictions, actuals=outcomes, id="id")
    assert result.rows == {"read": 6, "scored": 1, "excluded": {"no_outcome": 2, "unmatched_outcome": 3}}


def test_a_model_that_lacks_ids_is_refused_or_all_are_scored_on_the_common_rows():
    files = {"a": write("a.parquet", of("a")), "b": write("b.parquet", of("b").query("id not in (1, 2)"))}
    with pytest.raises(offby.InputRefused, match=r"b.parquet: 2 of 1,500 rows have no prediction .*\(id 1, id 2\)"):
        offby.evaluate(files, id="id")
    result = offby.evaluate(files, id="id", missing_predictions="drop")
    assert result.rows["excluded"]["no_prediction"] == 2
    assert value(result, "mae", model="a") == approx((WIDE.a - WIDE.actual).drop([1, 2]).abs().mean())


def changed(column, to):
    long = LONG.copy()
    long.loc[(long.id == 7) & (long.model == "b"), column] = to
    return long


@pytest.mark.parametrize(
    ("long", "words"),
    [
        (changed("actual", 0.0), r'another "actual" than an earlier row with the same id \(id 7\)'),
        (changed("region", "south"), 'another "region"'),
        (changed("model", "a"), r"2 of 3,000 rows have an id \(id\) that another row has too \(id 7\)"),
        (changed("model", None), 'no value in "model"'),
        (changed("id", None), 'no value in "id"'),
        (LONG.assign(id=1), "that another row has too"),
        (LONG.assign(model=LONG.id), "more than 100 models"),
    ],
    ids=["actual", "slice", "repeat", "no model", "no id", "one id", "too many models"],
)
def test_rows_that_cannot_be_matched_are_refused(long, words, small_batches):
    small_batches()
    with pytest.raises(offby.InputRefused, match=words):
        offby.evaluate(write("long.parquet", long), model="model", id="id", slices=["region"])


def test_matching_needs_an_id():
    with pytest.raises(offby.ConfigError, match="never by position"):
        offby.evaluate({"a": of("a"), "b": of("b")})


def backtest(ds):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        [(f"s{s}", ds[cut + h], ds[cut]) for s in range(8) for cut in (12, 15) for h in (1, 2, 3)],
        columns=["unique_id", "ds", "cutoff"],
    )
    y = rng.normal(50, 5, len(frame))
    return frame.assign(y=y, ETS=y + rng.normal(0, 1, len(y)), Naive=y + 3, **{"ETS-lo-80": y - 2})


@pytest.mark.parametrize(
    "ds",
    [
        np.arange(20),
        *(
            pd.date_range("2023-03-01", periods=20, freq=each, tz="Europe/Paris")
            for each in ("MS", "ME", "W", "D", "h")
        ),
    ],
    ids=["steps", "month starts", "month ends", "weeks", "days", "hours"],
)
def test_a_nixtla_backtest_needs_no_column_settings(ds):
    frame = backtest(ds)
    result = offby.evaluate(frame, slices=["horizon"])
    assert result.record["models"] == ["ETS", "Naive"]
    assert "the models are ETS and Naive" in row(result.checks, check="columns").message
    assert result.record["intervals"]["method"] == "clusters"
    assert value(result, "mae", model="ETS", slice_value="3") == approx((frame.ETS - frame.y)[2::3].abs().mean())


def test_scales_come_from_the_training_file(small_batches):
    frame, rng = backtest(np.arange(20)), np.random.default_rng(1)
    training = pd.DataFrame(
        [(f"s{s}", t, rng.normal(50, s + 1)) for s in range(7) for t in range(12)], columns=["unique_id", "ds", "y"]
    )
    changes = training.groupby("unique_id").y.diff(4)
    mean, squared = (
        frame.unique_id.map(each.groupby(training.unique_id).mean()) for each in (changes.abs(), changes**2)
    )
    small_batches(10)
    result = offby.evaluate(frame, training={"path": write("train.parquet", training.sample(frac=1)), "season": 4})
    error = frame.ETS - frame.y
    assert value(result, "mase", model="ETS") == approx((error.abs() / mean).mean())
    assert value(result, "rmsse", model="ETS") == approx(np.sqrt((error**2 / squared).mean()))
    assert "6 rows with a missing or zero scale left out" in row(result.metrics, model="ETS", metric="mase").note
