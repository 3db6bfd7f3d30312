"""Sums at a level, against the same calculation in pandas."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import offby
from helpers import assert_same_tables, row, value, write

DAYS = pd.date_range("2024-01-01", periods=26 * 7)  # from a Monday
WEEK = {"column": "ds", "by": "week"}
LEVELS = {"category_week": ["category", WEEK], "store_day": ["store", "ds"], "lead_time": ["unique_id"], "total": []}
KEYS = {"category_week": ["category", "week"], "store_day": ["store", "ds"], "lead_time": ["unique_id"], "total": []}


def sales(seed=0):
    """24 series, of which some are first sold late."""
    rng = np.random.default_rng(seed)
    items = pd.DataFrame(
        {"item": np.arange(24) % 8, "store": np.repeat(list("xyz"), 8), "price": rng.uniform(1, 9, 24)}
    )
    items = items.assign(unique_id=[f"s{n}" for n in range(24)], category=items.item // 2, mean=rng.uniform(2, 30, 24))
    frame = items.merge(pd.DataFrame({"ds": DAYS}), how="cross")
    launched = frame.ds >= DAYS[0] + pd.to_timedelta(9 * frame.category, "D")
    return frame.assign(y=rng.poisson(frame["mean"]) * launched * 1.0, week=frame.ds.dt.to_period("W"))


def backtest(frame, cutoffs=(-29, -22)):
    """Windows of three weeks that overlap. `low` has the smaller errors, and they all go one way."""
    rng = np.random.default_rng(1)
    windows = (frame[frame.ds.between(DAYS[day + 1], DAYS[day + 21])].assign(cutoff=DAYS[day]) for day in cutoffs)
    rows = pd.concat(windows, ignore_index=True)
    return rows.assign(low=rows.y - rng.uniform(0, 2, len(rows)), noisy=rows.y + rng.normal(0, 2, len(rows)))


def evaluate(rows, **settings):
    return offby.evaluate(rows, **{"prediction": ["low", "noisy"], "levels": LEVELS} | settings)


def summed(rows, level, *columns):
    return rows.groupby([*KEYS[level], "cutoff"])[["y", "low", "noisy", *columns]].sum()


def at(result, level, metric, model="noisy"):
    return row(result.levels, level=level, metric=metric, model=model)


@pytest.mark.parametrize("level", LEVELS)
def test_sums_stay_within_a_cutoff_and_hold_the_scored_rows_alone(level):
    rows = backtest(sales())
    rows.loc[::17, "y"], rows.loc[::23, "low"] = np.nan, np.nan
    result = evaluate(rows, missing_predictions="drop", cost={"under": 3})
    sums = summed(rows.dropna(), level)
    error = sums.noisy - sums.y
    expected = {
        "mae": error.abs().mean(),
        "rmse": np.sqrt((error**2).mean()),
        "wape": error.abs().sum() / sums.y.sum(),
        "median_ae": error.abs().median(),
        "cost": np.maximum(error, -3 * error).mean(),
    }
    assert {metric: at(result, level, metric).value for metric in expected} == approx(expected, rel=1e-9)
    assert at(result, level, "mae").n == len(sums)


def test_a_levels_values_and_intervals_are_those_of_its_sums_as_rows():
    rows = backtest(sales(), [-100])
    sums = summed(rows, "store_day").reset_index()
    alone = offby.evaluate(sums, actual="y", prediction=["low", "noisy"], series="store", time="ds", id=["store", "ds"])
    columns = ["model", "metric", "value", "ci_low", "ci_high", "n"]
    found = evaluate(rows).levels.query("level == 'store_day'")[columns].reset_index(drop=True)
    pd.testing.assert_frame_equal(found, alone.metrics[columns].merge(found[["model", "metric"]]), rtol=1e-9)


def test_weights_add_up_rates_average_and_a_row_without_weight_is_in_no_sum():
    rows = backtest(sales()).assign(w=lambda rows: rows.price * (rows.index % 5 > 0), room=lambda rows: rows["mean"])
    result = evaluate(rows, weight="w", cost={"under": "price", "capacity": "room"})
    sums = summed(rows[rows.w > 0].assign(n=1), "category_week", "w", "price", "room", "n")
    error = np.minimum(sums.noisy, sums.room) - sums.y
    cost = np.where(error > 0, error, -error * sums.price / sums.n)
    assert at(result, "category_week", "cost").value == approx(np.average(cost, weights=sums.w), rel=1e-9)


def history_of(frame, level, first_scored):
    """Per summed series, its sums in order of time. A lead time's count back from the end."""
    before = frame[frame.ds < first_scored]
    if level in ("lead_time", "total"):
        windows = (first_scored - before.ds - pd.Timedelta(days=1)).dt.days // 21
        before = before.assign(period=-windows)[windows < len(before.ds.unique()) // 21]
    else:
        before = before.assign(period=before[KEYS[level][1]])
    return before.assign(series=before[KEYS[level][0]] if KEYS[level] else 0).groupby(["series", "period"]).y.sum()


@pytest.mark.parametrize("from_first_sale", [False, True])
@pytest.mark.parametrize("level", [*LEVELS, "rows"])
def test_weighted_rmsse_takes_its_scales_from_the_history_summed_likewise(level, from_first_sale, monkeypatch):
    monkeypatch.setitem(KEYS, "rows", ["unique_id", "ds"])
    frame = sales()
    rows = backtest(frame)
    training = {"path": write("train.parquet", frame[["unique_id", "ds", "y"]]), "from_first_sale": from_first_sale}
    result = evaluate(
        rows,
        training=training,
        weight="price",
        metrics="per_series(rmsse)",
        levels={level: LEVELS.get(level, KEYS["rows"])},
    )

    def scale(history):
        return np.sqrt((history[(history != 0).cummax() | (not from_first_sale)].diff() ** 2).mean())

    scales = history_of(frame, level, rows.ds.min()).groupby("series").apply(scale)
    sums = summed(rows, level, "price")
    by_series = sums.assign(squared=sums.price * (sums.noisy - sums.y) ** 2).groupby(KEYS[level][:1] or (lambda _: 0))
    rmsse = np.sqrt(by_series.squared.sum() / by_series.price.sum()) / scales
    expected = np.average(rmsse, weights=by_series.price.mean())
    assert at(result, level, "per_series(rmsse)").value == approx(expected, rel=1e-9)
    assert level != "rows" or value(result, "per_series(rmsse)", model="noisy") == approx(expected, rel=1e-9)


def test_part_of_a_week_is_no_history_and_a_season_is_counted_in_weeks():
    frame = sales()
    rows = backtest(frame, [-26])  # scored from a Thursday
    training = {"path": write("train.parquet", frame[frame.ds > DAYS[1]][["unique_id", "ds", "y"]]), "season": 14}
    whole = frame[frame.ds.between(DAYS[7], DAYS[-29])].groupby(["category", "week"]).y.sum()
    scales = whole.groupby("category").diff(2).abs().groupby("category").mean()
    sums = summed(rows, "category_week")
    expected = (sums.noisy - sums.y).abs().div(scales, level="category").mean()
    assert at(evaluate(rows, training=training), "category_week", "mase").value == approx(expected, rel=1e-9)


def test_what_does_not_add_up_is_null_with_the_reason():
    frame = sales()
    rows = backtest(frame).assign(scale=1.0, promotion=lambda rows: rows.index % 2)
    rows = rows.assign(**{"noisy-lo-80": rows.noisy - 3, "noisy-hi-80": rows.noisy + 3})
    own = offby.Metric(name="by_price", loss=lambda rows: abs(rows.error) * rows.column("price"))
    result = evaluate(rows, scale="scale", metrics=["coverage(0.8)", "scaled_crps", "mase", "outcome_rate", own])
    found = result.levels.query("level == 'store_day' and model == 'noisy' and metric != 'rmse'")
    assert found.value.isna().all()
    assert list(found.note) == [
        *["quantiles do not add up"] * 2,
        "scales do not add up, so a level needs `training`",
        "only rows with an outcome are summed",
        'nothing says how "price" adds up',
    ]
    training = {"path": write("train.parquet", frame[["unique_id", "ds", "y"]])}
    varying = evaluate(rows, training=training, levels={"promotion": ["promotion", "ds"]})
    assert "keys change within a series" in at(varying, "promotion", "mase").note


def test_the_verdict_says_that_the_winner_depends_on_the_level_and_can_be_made_there():
    rows = backtest(sales(), range(-150, -21, 21))
    on_rows, at_level = evaluate(rows), evaluate(rows, decide_at="category_week")
    assert (on_rows.verdict["ship"], at_level.verdict["ship"]) == ("low", "noisy")
    assert (
        "The winner depends on the level: low leads on the rows, but noisy is clearly better at the levels"
        in on_rows.verdict["message"]
    )
    assert "at the level category_week" in at_level.verdict["sentences"][0]
    assert "low is clearly better on the rows" in at_level.verdict["message"]
    assert [at(on_rows, "category_week", "rmse", model).standing for model in ("low", "noisy")] == ["worse", "best"]
    assert "depends on the level" not in evaluate(rows.assign(low=rows.y - 9)).verdict["message"]


def test_gates_judge_a_levels_sums_and_its_slices():
    rows = backtest(sales())
    gates = [
        {"metric": "mae", "max": 20, "level": "category_week"},
        {"model": "low", "metric": "mae", "max": 5},
        {"model": "noisy", "metric": "mae", "against": "baseline", "per": "store", "level": "store_day"},
    ]
    result = evaluate(rows, gates=gates)
    assert (list(result.gates.gate), list(result.gates.passed)) == ([1, 1, 2, 3, 3, 3], [False, *[True] * 5])
    assert (result.verdict["ship"], list(result.gates.level.fillna(""))[1:4]) == (
        "noisy",
        ["category_week", "", "store_day"],
    )
    sums, gate = summed(rows, "store_day").loc["y"], row(result.gates, slice_value="y")
    assert [gate.value, gate.limit] == approx([(sums[model] - sums.y).abs().mean() for model in ("noisy", "low")])
    assert "where store = y at the level store_day" in gate.message


def test_a_gate_against_the_previous_run_reads_the_same_level():
    rows, gate = backtest(sales()), {"model": "low", "metric": "mae", "against": "previous", "level": "lead_time"}
    first = evaluate(rows, name="n", gates=gate)
    first.save()
    second = evaluate(rows.assign(low=rows.low - 1), name="n", gates=gate)
    assert (second.passed, second.gates.limit[0]) == (False, approx(at(first, "lead_time", "mae", "low").value))
    assert evaluate(rows.assign(low=rows.low - 1), name="n", gates=gate, levels={"lead_time": ["store"]}).passed


def test_totals_over_the_same_days_keep_the_uncertainty_of_those_days():
    rng, (series, day) = np.random.default_rng(0), np.indices((300, 28)).reshape(2, -1)
    errors = rng.normal(size=28)[day] + rng.normal(size=len(day))
    rows = pd.DataFrame({"unique_id": series, "ds": DAYS[day], "y": 50.0, "noisy": 50 + errors})
    result = offby.evaluate(rows, levels={"lead_time": ["unique_id"]})
    summed_width, width = (bias.ci_high - bias.ci_low for bias in (at(result, "lead_time", "bias"), row(result.bias)))
    assert summed_width == approx(28 * width, rel=0.01)
    assert summed_width / 2 > 1.96 * 28 * pd.Series(errors).groupby(day).mean().sem()


def test_order_files_spelling_and_threads_change_nothing(small_batches):
    frame = sales()
    rows, settings = backtest(frame).drop(columns="week"), {"decide_at": "store_day", "weight": "price"}
    whole = evaluate(rows, training={"path": write("train.parquet", frame[["unique_id", "ds", "y"]])}, **settings)
    rows.sample(frac=1, random_state=0).to_csv("p.csv", index=False, date_format="%d/%m/%Y")
    frame.sample(frac=1, random_state=0)[["unique_id", "ds", "y"]].to_csv(
        "train.csv", index=False, date_format="%d/%m/%Y"
    )
    small_batches(200)
    assert_same_tables(
        evaluate("p.csv", training={"path": "train.csv"}, threads=3, time_format="%d/%m/%Y", **settings),
        whole,
        skip=("checks", "trend", "large_errors", "extremes", "costliest_rows"),
    )


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"decide_at": "category_weak"}, "Did you mean"),
        ({"levels": {"l": ["y"]}}, "since it sums that"),
        (
            {"gates": {"metric": "mae", "max": 1, "level": "store_day", "per": "item"}},
            "can slice its sums by store, ds or cutoff",
        ),
        ({"gates": {"metric": "mae", "against": "reference", "level": "total"}}, "has no levels"),
        ({"levels": {"l": ["shop"]}}, 'no column "shop"'),
    ],
)
def test_a_wrong_level_is_named(settings, words):
    with pytest.raises(offby.OffbyError, match=words):
        evaluate(backtest(sales()), **settings)


def test_a_planner_without_any_override_is_the_system():
    backtest(sales()).drop(columns="week").assign(planner=None).to_csv("p.csv", index=False)
    result = offby.evaluate("p.csv", fallback={"planner": "low"})
    assert value(result, "mae", model="planner") == value(result, "mae", model="low")


def test_rates_are_not_added_up():
    result = evaluate(backtest(sales()), weight="price", metrics=["gini", "actual_to_expected"])
    pricing = result.levels.query("metric != 'rmse'")
    assert (pricing.value.count(), set(pricing.note.str.contains("rates do not add up"))) == (0, {True})


def test_a_single_sum_proves_nothing():
    rows = pd.DataFrame({"actual": 10, "low": [11] * 4, "noisy": [15, 5, 15, 5]})
    assert evaluate(rows, levels={"total": []}, decide_at="total").verdict["standings"] == {"low": "untested"}


@pytest.mark.parametrize("days_known", [0, 4])
def test_a_slice_that_lost_its_outcomes_fails_a_levels_gate(days_known):
    rows = backtest(sales(), cutoffs=[-22])
    rows.loc[(rows.category == 1) & (rows.ds >= DAYS[days_known - 21]), "y"] = np.nan
    gate = {"model": "low", "metric": "wape", "level": "category_week", "per": "category", "max": 1}
    gates = evaluate(rows, gates=gate).gates
    assert sorted(zip(gates.slice_value, gates.passed, strict=True)) == [(label, label != "1") for label in "0123"]
    assert "without an outcome" in row(gates, slice_value="1").message
