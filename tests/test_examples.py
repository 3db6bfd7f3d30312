"""The configs in configs/ against hand calculations and scikit-learn."""

import math

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn import metrics as sk

import offby
from helpers import CONFIGS, DATA, cli, row, value


def evaluate(name, **settings):
    return offby.evaluate(config=CONFIGS / f"{name}.yaml", output="results", **settings)


@pytest.fixture(scope="module")
def flights(tmp_path_factory):
    return offby.evaluate(config=CONFIGS / "flights.yaml", output=tmp_path_factory.mktemp("flights"))


def test_three_models():
    result = evaluate("three_models")
    assert [value(result, "mae", model=m) for m in "ABC"] == [2, 3, 2]
    assert [value(result, "rmse", model=m) for m in "ABC"] == approx([math.sqrt(20), 3, math.sqrt(20)])
    assert result.metrics.query("metric == 'r2'").value.isna().all()
    totals = {name: list(rows.total) for name, rows in result.costs.groupby("scenario")}
    assert totals == {"base": [10, 15, 50], "milder": [10, 15, 20], "capped": [5, 15, 20]}


def test_one_outlier():
    plain, outlier = evaluate("outlier"), evaluate("outlier", actual="actual_with_outlier")
    assert [value(plain, m) for m in ("mae", "mse", "rmse", "r2")] == approx([6.4, 48, 6.93, 0.6], abs=0.005)
    assert [value(outlier, m) for m in ("mae", "mse", "rmse")] == approx([13.6, 336, 18.33], abs=0.005)


def test_same_mae():
    result = evaluate("same_mae")
    found = [value(result, metric, model=model) for metric in ("mae", "rmse") for model in ("steady", "spiky")]
    assert found == approx([5.6, 5.6, 5.62, 9.12], abs=0.005)


def test_five_rows_claim_nothing():
    result = evaluate("three_models")
    assert result.metrics.ci_low.isna().all()
    assert set(result.bias.direction) == set(result.comparisons.verdict) == {"unclear"}
    assert result.verdict["tied_with"] == ["B", "C"]
    assert "fewer than 10 rows" in result.verdict["message"]


def assert_matches_scikit_learn(result, model, y, p):
    expected = {
        "mae": sk.mean_absolute_error(y, p),
        "mse": sk.mean_squared_error(y, p),
        "r2": sk.r2_score(y, p),
        "bias": np.mean(p - y),
    }
    assert {metric: value(result, metric, model=model) for metric in expected} == approx(expected, rel=1e-9)


def test_flights_figures(flights):
    assert flights.rows == {"read": 84_292, "scored": 82_609, "excluded": {"no_outcome": 1_683}}
    rows = pd.read_parquet(DATA / "flights.parquet").dropna(subset="actual")
    for model in ("route_mean", "gbm_l2", "gbm_l1"):
        assert_matches_scikit_learn(flights, model, rows.actual, rows[model])
        assert value(flights, "cost", model=model) == approx(
            6 * sk.mean_pinball_loss(rows.actual, rows[model], alpha=5 / 6)
        )
    assert "mape" not in set(flights.metrics.metric)


def test_flights_verdict(flights):
    verdict = flights.verdict
    assert (verdict["metric"], verdict["best"], verdict["tied_with"]) == ("cost", "route_mean", ["gbm_l2"])
    assert row(flights.comparisons, model="gbm_l1", metric="cost").verdict == "worse"
    assert list(flights.break_evens.model) == ["gbm_l1", "gbm_l2", "route_mean"]
    assert list(flights.break_evens.ratio_from) == approx([0, 1.2846, 3.4166], abs=5e-5)
    for words in ("always predicting 24 minutes", "62.16 against 68.26", "An offset would help", "MAE picks gbm_l1"):
        assert words in verdict["message"]


def test_flights_intervals_by_day():
    def half_width(table, **equal):
        return (row(table, **equal).ci_high - row(table, **equal).ci_low) / 2

    by_day = {"column": "sched_dep", "by": "day"}
    result, against_l2 = (
        evaluate("flights", cluster=by_day),
        evaluate("flights", cluster=by_day, baseline="gbm_l2", gates=[]),
    )
    assert half_width(result.bias, model="gbm_l2") == approx(2.73, rel=0.03)
    assert half_width(against_l2.comparisons, model="gbm_l1", metric="mae") == approx(0.751, rel=0.03)
    assert half_width(result.comparisons, model="gbm_l2", metric="cost") == approx(1.60, rel=0.03)


def test_bikes_are_scored_on_the_common_rows():
    result = evaluate("bikes")
    wide = pd.read_parquet(DATA / "bikes.parquet").pivot(index=["id", "actual"], columns="model", values="prediction")
    wide = wide.dropna().reset_index()
    assert result.rows == {"read": 6578, "scored": 6557, "excluded": {"no_prediction": 21}}
    for model in ("seasonal_naive", "poisson_gbm", "linear"):
        assert_matches_scikit_learn(result, model, wide.actual, wide[model])


def test_bikes_are_refused_without_drop():
    with pytest.raises(
        offby.InputRefused, match=r"bikes.parquet: 21 of 6,578 rows have no prediction in .*seasonal_naive"
    ):
        evaluate("bikes", missing_predictions="refuse")


def test_bikes_quantiles():
    result = evaluate("bikes_quantiles")
    assert value(result, "coverage(0.8)") == approx(0.683, abs=5e-4)
    assert row(result.checks, check="crossed_quantiles").rows == 282


@pytest.mark.parametrize("config", sorted(CONFIGS.glob("*.yaml")), ids=lambda path: path.stem)
def test_every_config_runs_from_the_command_line(config):
    outcome = cli("evaluate", "-c", config, "--out", "out")
    assert (outcome.code, outcome.err) == (0, "")
    assert "report.html" in outcome.out
