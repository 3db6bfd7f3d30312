from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from pytest import approx

import offby
from helpers import cli, counts, row, value, write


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
    assert result.record["intervals"]["method"] == "clusters and time"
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


def series(**columns):
    y = np.array([12.0, 31, 18, 44])
    keys = {"unique_id": list("abab"), "ds": pd.to_datetime(["2025-03-03"] * 2 + ["2025-03-04"] * 2), "y": y}
    return pd.DataFrame(keys | {name: y + shift for name, shift in columns.items()})


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize(
    ("frame", "maes", "left_out"),
    [
        (series(**{"ETS": 2.5, "ETS-lo-99.5": -9, "ETS-hi-99.5": 0.5}), {"ETS": 2.5}, ["bands of ETS"]),
        (series(**{"Net-median": -4.5, "Net-lo-80.0": -8.5, "Net-hi-80.0": -0.5}), {"Net": 4.5}, ["bands of Net"]),
        (
            series(**{"Net": 2.5, "Net-median": 1.5, "Net-loc": 1.5, "Net-scale": 1.5}),
            {"Net": 2.5},
            ["Net-median", "Net-loc"],
        ),
        (series(**{"Net_ql0.5": 1.5, "Net_ql0.9": 0.5}), {"Net": 1.5}, ["bands of Net"]),
        (series(**{"TimeGPT": 2.5, "TimeGPT-q-10": 0.5, "TimeGPT-q-50": 1.5}), {"TimeGPT": 2.5}, ["bands of TimeGPT"]),
        (
            series(yhat=2.5, yhat_lower=0.5, trend=0.5, weekly=0.5, weekly_lower=0.5),
            {"yhat": 2.5},
            ["trend", "weekly,"],
        ),
        (
            series(yhat=2.5, yhat_lower=0.5, yhat_upper=1.5)[::2].drop(columns="unique_id"),
            {"yhat": 2.5},
            ["80%, Prophet's default"],
        ),
        (
            series(Smooth=2.5, Naive=1, fold=0).astype({"Naive": int, "fold": int}),
            {"Smooth": 2.5, "Naive": 1},
            ["fold"],
        ),
    ],
    ids=["statsforecast", "quantile loss", "distribution", "levels", "TimeGPT", "Prophet's parts", "Prophet", "whole"],
)
def test_evaluate_and_init_take_forecasts_as_models_and_name_what_they_leave_out(frame, maes, left_out, suffix):
    getattr(frame, f"to_{suffix}")(f"cv.{suffix}", index=False)
    for said in (cli("init", f"cv.{suffix}").out, cli("evaluate", f"cv.{suffix}").out):
        said = " ".join(said.split())
        assert all(name in said.replace(" and", ",") or name.rstrip(",") + "." in said for name in left_out)
    for result in (offby.load("results"), offby.evaluate(config="offby.yaml")):
        assert dict(result.metrics.query("metric == 'mae' and slice_by == '(all)'")[["model", "value"]].values) == maes


def test_init_takes_no_bound_for_a_model_in_any_file():
    write("p.parquet", {"actual": [1.5], "pred": [2.5], "pred_upper": [3.5], "pred_q10": [0.5], "rooms": [3]})
    assert "Not taken as models: rooms" in cli("init", "p.parquet").out
    assert yaml.safe_load(Path("offby.yaml").read_text())["columns"]["predictions"] == ["pred"]


def test_a_model_with_one_bad_cell_is_refused_and_not_left_out():
    series(Net=1.5, Other=2.5).astype({"Other": str}).replace("14.5", "#DIV/0!").to_csv("cv.csv", index=False)
    with pytest.raises(offby.InputRefused, match="#DIV/0!"):
        offby.evaluate("cv.csv")


def horizons(times, cutoffs, steps, shifts=(0,)):
    """The slices of a backtest on these times, where each row's error is its true step."""
    rows = [
        (f"s{s}", times[c] + s, times[c + h] + s, 0.0, float(h))
        for s in map(pd.Timedelta, shifts)
        for c in cutoffs
        for h in steps
    ]
    result = offby.evaluate(pd.DataFrame(rows, columns=["unique_id", "cutoff", "ds", "y", "Net"]), slices=["horizon"])
    return {label: value(result, "max_error", slice_value=label) for label, _ in counts(result)}


def times(frequency, **options):
    return pd.date_range("2025-03-03", periods=60, freq=frequency, **options)


@pytest.mark.parametrize(
    ("calendar", "cutoffs", "steps"),
    [
        (times("B"), range(2, 7), [1, 2]),
        (times("B"), [3], [1, 2, 3]),
        (times("B"), range(10), [3]),
        (times("B").delete(6), range(12), [1, 2]),
        (times(pd.offsets.CustomBusinessDay(weekmask="Sun Mon Tue Wed Thu")), range(0, 30, 3), range(1, 8)),
        (times("bh"), range(20), [1, 2, 3]),
        (times("BME"), [0, 5], [1, 2, 3]),
        (times("D", tz="Europe/Paris"), range(22, 30), [3]),
        (times("D"), range(4), [7, 14]),
        (times("D"), [0], [1]),
        (times("h"), [0, 24], [1, 2, 3, 24]),
        (times("h"), [0, 24], [1, 24]),
        (times("MS"), range(3), [3]),
        (times("QS"), range(3), [1, 2]),
        (times("W"), range(3), [3]),
        (times("2D"), [0], [1, 2, 3]),
        (pd.date_range("2025-10-25 20:00", periods=20, freq="h", tz="Europe/Paris"), range(8), [1, 2, 3]),
    ],
)
def test_the_horizon_counts_steps(calendar, cutoffs, steps):
    assert horizons(calendar, cutoffs, steps) == {str(step): step for step in steps}


def test_weekly_series_may_start_on_different_days():
    assert horizons(times("W"), range(3), [1, 2], shifts=["0D", "2D"]) == {"1": 1, "2": 2}


@pytest.mark.parametrize(
    ("frequency", "cutoffs", "steps"),
    [
        ("D", [0], [3]),
        ("D", [0, 3, 6], [3]),
        ("D", [0, 7], [7]),
        ("MS", [0], [3]),
        ("W", [1], [4]),
        ("D", [0], [3, 6]),
        ("D", [4, 11], [3]),
        ("B", [4, 9], [3]),
    ],
)
def test_a_horizon_that_cannot_be_known_is_refused(frequency, cutoffs, steps):
    with pytest.raises(offby.InputRefused, match="how long a step is"):
        horizons(times(frequency), cutoffs, steps)


def lead_counts(cutoffs, ds):
    frame = pd.DataFrame({"unique_id": "a", "cutoff": cutoffs, "ds": ds, "y": 1.0, "Net": 2.0})
    return counts(offby.evaluate(frame, slices=["horizon"]))


def test_a_window_that_lacks_a_step_keeps_the_others_numbers():
    days = times("D")
    assert lead_counts(days[[0, 0, 7, 7, 14, 14]], days[[1, 2, 8, 9, 16, 17]]) == [("1", 2), ("2", 3), ("3", 1)]


def test_step_numbers_may_be_fractions_but_not_dates():
    assert lead_counts(2020.0, [2020.25, 2020.5, 2020.75]) == [("1", 1), ("2", 1), ("3", 1)]
    with pytest.raises(offby.InputRefused, match="looks like dates"):
        lead_counts(202411, [202412, 202501, 202502])


def scaled(calendar, training_rows, season, **settings):
    """MASE of an error of 1 at the 41st time, by offby and by hand."""
    y = pd.Series(np.random.default_rng(0).normal(50, 5, len(calendar)))
    history = pd.DataFrame({"unique_id": "a", "ds": calendar, "y": y})
    training = {"path": write("train.parquet", history.iloc[training_rows].sample(frac=1)), "season": season}
    result = offby.evaluate(history[40:42].assign(Net=y + 1), training=training, **settings)
    return value(result, "mase"), 1 / y.where(y.index.isin(training_rows))[:40].diff(season).abs().mean()


@pytest.mark.parametrize("season", [1, 5])
@pytest.mark.parametrize(
    "calendar",
    [
        np.arange(60) * 10,
        times("D", tz="Europe/Paris"),
        times("B"),
        times("ME"),
        times("h"),
        times("W"),
        times("SMS"),
        times("D", tz="Europe/Berlin").tz_convert("UTC"),
        times("h") + pd.to_timedelta(np.arange(60) % 7, "s"),
    ],
    ids=["steps", "days", "business days", "months", "hours", "weeks", "half months", "local days in UTC", "jitter"],
)
def test_a_scale_pairs_values_by_time_and_only_before_the_scored_rows(calendar, season):
    found, expected = scaled(calendar, np.setdiff1d(np.arange(60), [3, 11, 12, 25]), season)
    assert found == approx(expected)


def test_months_saved_as_numbers_need_their_format():
    months = times("MS").strftime("%Y%m").astype(int)
    with pytest.raises(offby.InputRefused, match="looks like dates"):
        scaled(months, range(40), 12)
    found, expected = scaled(months, range(40), 12, time_format="%Y%m")
    assert found == approx(expected)


@pytest.mark.parametrize(
    ("rows", "words"), [([0, 1, 5, 9, 13, 20, 21], "no two values one season apart"), (range(40, 60), "first scored")]
)
def test_a_history_that_gives_no_scale_is_refused(rows, words):
    with pytest.raises(offby.InputRefused, match=words):
        scaled(times("D"), rows, 3)
