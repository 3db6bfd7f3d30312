"""Rows that depend on each other in more than one way. benchmarks/simulate.py has the runs for exact figures."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

import offby
import trials
from helpers import DATA, row, share_of


@pytest.mark.parametrize(
    "draw",
    [partial(trials.panel, series=50), partial(trials.overlapping, series=10), partial(trials.panel, series=4)],
    ids=["panel", "overlapping horizons", "4 series"],
)
def test_equal_models_on_a_backtest_have_no_winner_and_bias_is_covered(draw):
    winners, covered = share_of(partial(trials.backtest, draw), 50)
    assert winners <= 0.1 and covered >= 0.88


def test_a_per_series_metric_allows_for_shared_days():
    assert share_of(partial(trials.backtest, trials.panel, decide_by="per_series(mae)"), 25)[0] <= 0.12


def test_repeats_of_one_row_are_not_new_evidence():
    assert share_of(trials.repeated_folds, 50)[0] <= 0.12


def test_two_way_clusters_by_hand():
    frame = trials.panel(np.random.default_rng(0), 30, 12).assign(day=lambda f: f.ds.astype(str))
    error = frame.a - frame.y
    by_series, by_day = (error.groupby(frame[column]).mean().sem() ** 2 for column in ("unique_id", "day"))
    df = (by_series + by_day) / (by_series / 29 + by_day / 11)
    half = stats.t.ppf(0.975, df) * np.sqrt(by_series + by_day - error.sem() ** 2)
    found = row(offby.evaluate(frame.drop(columns="ds"), actual="y", prediction="a", id=["unique_id", "day"]).bias)
    assert (found.ci_low, found.ci_high) == approx((error.mean() - half, error.mean() + half), rel=1e-3)


@pytest.mark.parametrize("role", ["series", "cluster"])
def test_naming_the_aircraft_does_not_hide_the_bad_days(role):
    settings = {"prediction": "gbm_l2", "time": "sched_dep", "metrics": ["bias"], **trials.QUICK}
    result = offby.evaluate(DATA / "flights.parquet", **settings, **{role: "tailnum"})
    assert (row(result.bias).ci_low, row(result.bias).ci_high) == approx((-5.3, 3.9), abs=0.1)
    assert result.record["intervals"]["method"] == "clusters and time"


def test_independent_overrides_the_series_the_id_and_the_time():
    frame = trials.panel(np.random.default_rng(0), 5)
    result = offby.evaluate(frame, **trials.BACKTEST, prediction="a", intervals={"independent": True})
    assert result.record["intervals"]["method"] == "rows"


def test_a_slice_that_is_one_series_gets_its_interval_from_its_rows():
    frame = trials.panel(np.random.default_rng(0), 6).drop(columns="ds")
    result = offby.evaluate(frame, actual="y", prediction="a", series="unique_id", slices=["unique_id"])
    found, rows = row(result.bias, slice_value="2"), frame[frame.unique_id == 2]
    assert (found.ci_low, found.ci_high) == approx(stats.ttest_1samp(rows.a - rows.y, 0).confidence_interval())


@pytest.mark.parametrize(
    "slicing", [{"column": "ds", "by": "weekday"}, {"column": "ds", "by": "day"}, "unique_id"], ids=str
)
def test_a_sliced_panel_has_no_findings(slicing):
    assert share_of(partial(trials.sliced_panel, [slicing], series=50), 25)[0] <= 0.12


def test_two_weeks_of_hours_sliced_by_weekday_are_untested():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"t": pd.date_range("2024-01-01", periods=336, freq="h"), "actual": 0.0})
    frame["prediction"] = np.repeat(rng.normal(size=14), 24) + 0.1 * rng.normal(size=336)
    result = offby.evaluate(frame, time="t", slices=[{"column": "t", "by": "weekday"}])
    assert set(result.slice_losses.status[1:]) == {"untested"} and not len(result.findings)
    assert "7 of 7 slices could not be tested: fewer than 3 periods." in repr(result)


@pytest.mark.parametrize(
    "trial",
    [
        partial(trials.daily_slices, 0.5),
        partial(trials.one_series_off, series=50),
        partial(trials.one_series_off, series=4),
    ],
    ids=["one slice in 28 days", "one of 50 series", "one of 4 series"],
)
def test_a_planted_fault_is_found(trial):
    assert share_of(trial, 15)[0] >= 0.85


def test_slices_that_drift_from_day_to_day_are_no_findings():
    assert share_of(partial(trials.daily_slices, 0, correlation=0.7), 25)[0] <= 0.12


@pytest.mark.parametrize("days", [4, 7])
def test_a_weekday_that_is_one_day_gets_no_claim(days):
    frame = trials.panel(np.random.default_rng(0), days=days)
    result = offby.evaluate(frame, **trials.BACKTEST, **trials.PAIR, slices=[{"column": "ds", "by": "weekday"}])
    assert not len(result.findings) and set(result.bias.direction[1 : days + 1]) == {"unclear"}
    assert "within one period" in result.bias.note[1] and "within one period" in result.slice_losses.note[1]


@pytest.mark.parametrize("stores", [2, 3])
def test_a_slice_of_few_series_that_is_far_off_in_each_fails(stores):
    rng, store = np.random.default_rng(0), np.arange(3000) % 30
    errors = rng.normal(0, 5, 3000) + (store < stores) * np.array([300, 1000, 600])[store % 3]
    frame = pd.DataFrame({"actual": 0.0, "prediction": errors, "store": store, "region": store // stores})
    gate = {"metric": "mae", "max": 10, "per": "region", "clearly": True}
    result = offby.evaluate(frame, series="store", gates=[gate])
    assert not result.passed and list(result.findings.slice_value) == ["0"]
