"""Findings, large errors and the shapes behind the charts."""

import json

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import offby
import simulate
from helpers import CONFIGS, row, sample, with_errors


@pytest.mark.parametrize("kind", ["normal", "flights"])
def test_a_planted_pair_ranks_first_and_nothing_else_is_invented(kind):
    assert all(simulate.discovered(kind, True, seed)[0] for seed in range(3))
    assert sum(simulate.discovered(kind, False, seed, rows=20_000)[0] for seed in range(10)) <= 1


def noisy(rows=20_000):
    rng = np.random.default_rng(0)
    return with_errors(rng.normal(size=rows), shop=rng.integers(0, 10, rows), hour=rng.integers(0, 4, rows)), rng


def test_findings_rank_by_total_excess_loss_and_name_their_kind():
    frame, rng = noisy()
    frame["base"] = rng.normal(size=len(frame))
    frame.loc[frame.shop == 1, "prediction"] -= 2
    frame.loc[frame.shop == 2, ["prediction", "base"]] *= 1.7
    frame.loc[frame.shop == 3, "base"] /= 2
    frame.loc[:2, ["shop", "prediction"]] = 99, 12
    found = offby.evaluate(frame, prediction=["base", "prediction"], slices=["shop"]).findings.query(
        "model == 'prediction'"
    )
    assert found[["slice_value", "kind"]].values.tolist() == [
        ["1", "biased"],
        ["2", "worse_than_rest"],
        ["3", "worse_than_baseline"],
    ]
    assert "underpredicts by" in found.message.iloc[0]
    squared, inside = frame.prediction**2, frame.shop == 2
    assert found.excess_loss.iloc[1] == approx(inside.sum() * (squared[inside].mean() - squared[~inside].mean()))


def test_one_story_is_one_finding():
    frame, _ = noisy()
    frame.loc[frame.shop == 4, "prediction"] *= 2
    frame["shop_name"] = "n" + frame.shop.astype(str)
    frame["nearly"] = frame.shop.where(frame.index % 50 > 0, 0)
    found = offby.evaluate(frame, discover=["shop", "hour", "shop_name", "nearly"]).findings
    assert found[["slice_by", "slice_value"]].values.tolist() == [["shop", "4"]]


def test_findings_respect_clusters():
    frame, rng = noisy()
    frame["customer"] = frame.shop * 10 + rng.integers(0, 10, len(frame))
    frame["prediction"] += rng.normal(size=100)[frame.customer]
    assert len(offby.evaluate(frame, slices=["shop"]).findings)
    assert not len(offby.evaluate(frame, slices=["shop"], cluster="customer").findings)


def test_large_errors_carry_their_context():
    frame = sample()
    settings = {"large_errors": {"top": 7, "threshold": 20}, "cost": {"under": 3}, "slices": ["region"]}
    result = offby.evaluate(frame, prediction=["a", "b"], id="id", **settings)
    error = frame.b - frame.actual
    found, worst = result.large_errors.query("model == 'b'"), frame.loc[error.abs().nlargest(7).index]
    assert list(found.id) == list(worst.id.astype(str))
    assert list(found.cost) == approx(list(np.maximum(error, -3 * error)[worst.index]))
    assert json.loads(found.context.iloc[0]) == {"region": worst.region.iloc[0]}
    assert json.loads(found.predictions.iloc[0]) == {"a": worst.a.iloc[0], "b": worst.b.iloc[0]}
    assert list(result.extremes.query("model == 'b' and direction == 'under'").error) == list(error.nsmallest(7))
    tail, cost = row(result.tails, model="b"), np.maximum(error, -3 * error)
    assert (tail.n_under, tail.n_over) == ((error < -20).sum(), (error > 20).sum())
    assert tail.worst_share == approx(cost.nlargest(6).sum() / cost.sum())


def test_planted_faults_get_their_hints():
    frame = sample(20_000).assign(when=lambda f: pd.Timestamp("2024-01-01") + pd.to_timedelta(f.id % 182, unit="D"))
    week = frame.when.between("2024-03-04", "2024-03-10")
    frame.loc[week, "actual"] *= 2.5
    frame.loc[[1, 2], "actual"] = 9999, -999
    frame.loc[[3, 4], "actual"] *= [100, 1000]
    frame.loc[5, "a"] *= 1000
    result = offby.evaluate(frame, prediction="a", id="id", time="when")
    found = result.large_errors.set_index(result.large_errors.id.astype(int))
    assert set(found.index[found.hint == "data_error"]) == {1, 2, 3, 4, 5}
    assert "9,999" in found.evidence[1] and "1,000 times" in found.evidence[4]
    assert set(found.hint[found.index.isin(frame.id[week])]) == {"changed_process"}
    assert "2024-03-04 to 2024-03-10" in found.evidence[found.hint == "changed_process"].iloc[0]
    assert result.rows["scored"] == 20_000


def test_ordinary_extremes_get_no_alarming_hint():
    assert set(offby.evaluate(sample(20_000), prediction="a", time="when", slices=["store"]).large_errors.hint) == {
        "valid_extreme"
    }
    for name in ("flights", "bikes"):
        assert "data_error" not in set(offby.evaluate(config=CONFIGS / f"{name}.yaml", output=".").large_errors.hint)


def test_it_says_when_the_ranking_hangs_on_a_few_rows():
    frame = sample(2000)
    frame.loc[0, "a"] = 1e30
    tails = offby.evaluate(frame, prediction=["a", "b"], large_errors={"top": 3}).tails
    assert (list(tails["rank"]), list(tails.rank_without)) == ([2, 1], [1, 2])


def test_the_charts_numbers_match_pandas():
    frame = sample(1000)
    result, error = offby.evaluate(frame, prediction="a", time="when"), frame.a - frame.actual
    assert list(result.calibration.mean_actual) == approx(list(frame.actual.groupby(pd.qcut(frame.a, 10)).mean()))
    assert list(result.timeline.bias) == approx(list(error.groupby(frame.when.dt.date).mean()))
    bars = result.error_distribution.fillna({"error_from": -np.inf, "error_to": np.inf})
    assert list(bars.share) == approx(
        [error.between(a, b, "left").mean() for a, b in zip(bars.error_from, bars.error_to, strict=True)]
    )


def test_tied_errors_are_not_all_called_large():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"actual": 0, "a": rng.integers(-1, 2, 600), "b": rng.integers(-1, 2, 600)})
    assert list(offby.evaluate(frame, prediction=["a", "b"]).tails.n_removed) == [0, 0]


def test_a_slice_that_is_wrong_by_the_same_amount_everywhere_is_found():
    frame, _ = noisy()
    frame.loc[frame.shop == 4, "prediction"] = -50
    assert list(offby.evaluate(frame, slices=["shop"]).findings.slice_value) == ["4"]


@pytest.mark.parametrize(
    ("metric", "shown", "by_hand"),
    [
        ("rmse", "rmse", lambda day: np.sqrt(np.mean((day.a - day.actual) ** 2))),
        ("median_ae", "median_ae", lambda day: np.median(abs(day.a - day.actual))),
        ("r2", "r2", lambda day: 1 - np.mean((day.a - day.actual) ** 2) / np.var(day.actual)),
        ("per_series(mae)", "mae", lambda day: np.mean(abs(day.a - day.actual))),
    ],
)
def test_the_timeline_has_both_sides_and_the_deciding_metric(metric, shown, by_hand):
    frame = sample(2000).assign(when=lambda f: f.when + pd.to_timedelta(f.id, unit="ms"))
    found = offby.evaluate(frame, prediction="a", time="when", series="store", decide_by=metric).timeline
    days = [day for _, day in frame.groupby(frame.when.dt.date)]
    assert set(found.metric) == {shown} and list(found.value) == approx(list(map(by_hand, days)))
    assert list(found.mean_actual) == approx([day.actual.mean() for day in days])
    assert list(found.mean_prediction) == approx([day.a.mean() for day in days])


def test_neighbouring_slices_with_the_same_fault_are_one_finding():
    rng = np.random.default_rng(0)
    hour, shop = rng.integers(0, 24, 48_000), rng.choice(list("abcd"), 48_000)
    shift = np.select([(hour >= 16) & (hour <= 19), hour == 20, hour == 3], [14.0 - hour, 3, -6], 0)
    frame = with_errors(rng.normal(size=len(hour)) + shift, hour=hour, shop=shop)
    found = offby.evaluate(frame, slices=["hour"]).findings
    assert found.groupby("finding").slice_value.apply(sorted).tolist() == [["16", "17", "18", "19"], ["3"], ["20"]]
    means = frame.groupby("hour").prediction.mean().abs()
    expected = f"Where hour is 16 to 19, prediction underpredicts by {means[16]:.3g} to {means[19]:.3g} on average"
    assert row(found, slice_value="17").finding_message.startswith(expected)
    assert row(found, slice_value="17").message.startswith("Where hour = 17, ")


@pytest.mark.parametrize(
    ("slicing", "where"),
    [
        ({"column": "size", "bins": [20, 40, 60, 80]}, "size is 60 or more"),
        (["region", {"column": "size", "bins": [20, 40, 60, 80]}], "region = east and size is 60 or more"),
        ({"column": "when", "by": "weekday"}, "when is Thursday to Saturday"),
        ({"column": "when", "by": "week"}, "when is 2024-W03 to 2024-W04"),
        ({"column": "when", "by": "hour_of_day"}, "when is 07:00 to 09:00"),
    ],
)
def test_bins_and_periods_have_neighbours(slicing, where):
    frame = sample(20_000)
    inside = {
        "size": frame["size"] >= 60,
        "region": (frame["size"] >= 60) & (frame.region == "east"),
        "weekday": frame.when.dt.day_of_week.between(3, 5),
        "week": frame.when.dt.isocalendar().week.between(3, 4).astype(bool),
        "hour_of_day": frame.when.dt.hour.between(7, 9),
    }["region" if isinstance(slicing, list) else slicing.get("by", "size")]
    frame["a"] = frame.actual + np.random.default_rng(1).normal(size=len(frame)) + 5 * inside
    found = offby.evaluate(frame, prediction="a", slices=[slicing]).findings
    assert {message.partition(", a ")[0] for message in found.finding_message} == {f"Where {where}"}
