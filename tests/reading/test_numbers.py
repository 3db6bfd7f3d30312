from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from pytest import approx

import offby
from helpers import cli, row, value, write, write_config


def evaluate(actual, prediction, **more):
    columns = {name: more.pop(name) for name in ("part", "w") if name in more}
    return offby.evaluate(write("p.parquet", {"actual": actual, "prediction": prediction} | columns), **more)


@pytest.mark.parametrize(
    ("actual", "prediction", "metric", "expected"),
    [
        (pa.array([10, 20], pa.uint8()), pa.array([8, 22], pa.uint8()), "mae", 2),
        (pa.array([0, 0], pa.int32()), pa.array([70_000, -70_000], pa.int32()), "rmse", 70_000),
        (np.array([0, 0], np.float16), np.array([300, -300], np.float16), "rmse", 300),
        ([Decimal("1.00"), Decimal("2.00")], [Decimal("1.05"), Decimal("1.95")], "rmse", 0.05),
        ([100_000_001, 100_000_003], np.array([1e8, 1e8], np.float32), "mae", 2),
        ([-10], [-11], "mape", 0.1),
        ([1.0, 2.0], [[2.0], [4.0]], "mae", 1.5),
        (["1", " 2.5 ", "NA", ""], ["2", "1e0", "7", "8"], "mae", 1.25),
        ([True, False], [0.75, 0.25], "mae", 0.25),
    ],
    ids=["uint8", "int32", "float16", "decimal", "int64", "negative", "lists", "text", "booleans"],
)
def test_any_numeric_type_is_read_as_float64(actual, prediction, metric, expected):
    assert value(evaluate(actual, prediction), metric) == approx(expected, rel=1e-12)


def test_r2_is_exact_far_from_zero_and_far_from_the_overall_mean():
    far = 1e9 + np.array([0, 2, 4, 6])
    assert value(evaluate(far, far + 1), "r2") == approx(0.8, rel=1e-12)
    both = np.append(far - 1e9, far)
    result = evaluate(both, both + 1, part=["near"] * 4 + ["far"] * 4, slices=["part"])
    assert [value(result, "r2", slice_value=part) for part in ("near", "far")] == approx([0.8, 0.8], rel=1e-12)


@pytest.mark.parametrize("rows", [1, 3, 5000])
def test_r2_of_constant_actuals_is_null(rows):
    found = row(evaluate([0.1] * rows, [0.2] * rows).metrics, metric="r2")
    assert np.isnan(found.value)
    assert found.note == "the actuals do not vary"


def test_mape_leaves_zero_actuals_out_and_is_then_no_default():
    found = row(evaluate([0, 10], [1, 11], metrics=["mape"]).metrics, metric="mape")
    assert found.value == approx(0.1)
    assert "1 row with a zero actual left out" in found.note
    assert "mape" not in set(evaluate([0, 10], [1, 11]).metrics.metric)


def test_a_perfect_model_has_no_direction_and_draws_a_warning():
    result = evaluate(np.arange(50.0), np.arange(50.0))
    assert row(result.bias).direction == "unclear"
    assert np.isnan(row(result.bias).p_adjusted)
    assert row(result.checks, check="equals_actual").severity == "warning"


@pytest.mark.parametrize("scale", [np.log, lambda values: 100 * values], ids=["log", "cents"])
def test_predictions_on_another_scale_are_scored_with_a_warning(scale):
    actual = np.linspace(10, 60, 100)
    assert row(evaluate(actual, scale(actual)).checks, check="scale").severity == "warning"
    assert "scale" not in set(evaluate(actual, actual + 3).checks.check)


def test_rows_without_an_outcome_are_excluded_and_counted():
    result = evaluate([1, None, np.nan, 4], [2, 5, None, 5])
    assert result.rows == {"read": 4, "scored": 2, "excluded": {"no_outcome": 2}}
    assert value(result, "mae") == 1


def test_a_slice_of_zero_weight_is_null():
    result = evaluate([1, 2], [2, 4], part=["x", "y"], w=[0, 1], weight="w", slices=["part"])
    found = result.metrics.query("slice_value == 'x'")
    assert found.value.isna().all()
    assert set(found.note) == {"the slice has zero weight"}
    assert set(found.n) == {1}


def test_an_undefined_deciding_metric_names_no_model():
    result = evaluate([1, 1], [2, 4], decide_by="r2", cost={"under": 2})
    assert result.verdict["best"] is None
    assert result.save()


@pytest.mark.parametrize("size", [1e200, 1.7e308])
def test_overflow_is_null_with_a_note(size):
    result = evaluate(np.arange(20.0), [size, -size] * 10, cost={"under": 5})
    assert "the numbers are too large to sum" in row(result.metrics, metric="mse").note
    stored = offby.load(result.save())
    assert not np.isinf(stored.metrics[["value", "ci_low", "ci_high"]]).any().any()


@pytest.mark.parametrize(
    ("columns", "words"),
    [
        ({"prediction": [1, None, 3]}, '1 of 3 rows has no prediction in "prediction" (row 2)'),
        ({"prediction": [1, np.nan, np.nan]}, '2 of 3 rows have no prediction in "prediction" (row 2, row 3)'),
        ({"prediction": [1, 2, np.inf]}, 'an infinite value in "prediction" (row 3)'),
        ({"actual": [-np.inf, 2, 3]}, 'an infinite value in "actual" (row 1)'),
        ({"w": [1, -1, 1]}, 'a negative value in "w" ("-1" at row 2)'),
        ({"w": [0, 0, 0]}, '"w" is zero in every row'),
        ({"w": [1, None, 1]}, 'no value in "w" (row 2)'),
        ({"prediction": ["1", "two", "3"]}, 'other than one number in "prediction" ("two" at row 2)'),
        ({"prediction": [[1.0], [2.0, 3.0], [3.0]]}, 'other than one number in "prediction"'),
        ({"actual": pa.nulls(3, pa.float64())}, 'all 3 rows lack a value in "actual"'),
        ({"actual": np.array([1, 2, 3], "datetime64[s]")}, "must hold numbers"),
    ],
)
def test_bad_numbers_are_refused(columns, words):
    write("p.parquet", {"actual": [1, 2, 3], "prediction": [1, 2, 4], "w": [1, 1, 1]} | columns)
    outcome = cli("evaluate", "p.parquet", "-c", write_config(columns={"weight": "w"}))
    assert outcome.code == 3
    assert "p.parquet" in outcome.err
    assert words in outcome.err
