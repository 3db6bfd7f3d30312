import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from pytest import approx
from scipy import stats
from statsmodels.stats.multitest import multipletests

import offby
import simulate
from helpers import row, sample, with_errors


def ends(found):
    return found.ci_low, found.ci_high


@pytest.mark.parametrize("level", [0.95, 0.8])
def test_independent_rows_give_scipys_t_tests(level):
    frame = sample()
    result = offby.evaluate(
        frame, prediction=["a", "b"], slices=["region"], cost={"under": 5}, intervals={"level": level}
    )
    for label, rows in (("(all)", frame), ("west", frame[frame.region == "west"])):
        a, b = rows.a - rows.actual, rows.b - rows.actual
        expected = stats.ttest_1samp(b, 0).confidence_interval(level)
        assert ends(row(result.bias, model="b", slice_value=label)) == approx(expected, rel=1e-8)
        losses = {"mae": np.abs, "mse": np.square, "bias": lambda e: e, "cost": lambda e: np.maximum(e, -5 * e)}
        for metric, loss in losses.items():
            test, found = stats.ttest_rel(loss(b), loss(a)), row(result.comparisons, metric=metric, slice_value=label)
            assert (*ends(found), found.p_value) == approx((*test.confidence_interval(level), test.pvalue), rel=1e-6)


def test_models_that_barely_differ_are_still_compared_exactly():
    frame = sample()
    frame["b"] = frame.a + np.random.default_rng(1).normal(0, 1e-6, len(frame))
    found = row(offby.evaluate(frame, prediction=["a", "b"]).comparisons, metric="mae")
    assert found.p_value == approx(
        stats.ttest_rel((frame.b - frame.actual).abs(), (frame.a - frame.actual).abs()).pvalue, rel=1e-3
    )


@pytest.mark.parametrize("dependence", [{}, {"time": "when"}, {"cluster": "store"}])
def test_identical_models_are_tied(dependence):
    result = offby.evaluate(sample().assign(b=lambda f: f.a), prediction=["a", "b"], **dependence)
    assert (result.verdict["best"], result.verdict["tied_with"]) == ("a", ["b"])
    assert result.comparisons.p_value.isna().all()


def test_weighted_and_ratio_intervals_match_robust_regression():
    frame = sample(5000).query("weight > 0")
    error = frame.a - frame.actual
    result = offby.evaluate(frame, prediction="a", weight="weight", metrics=["bias", "relative_bias"])
    for metric, y, weights in (
        ("bias", error, frame.weight),
        ("relative_bias", error / frame.actual, frame.weight * frame.actual),
    ):
        fit = sm.WLS(y.to_numpy(), np.ones(len(y)), weights.to_numpy()).fit(cov_type="HC1")
        low, high = ends(row(result.metrics, metric=metric))
        assert (high - low) / 2 == approx(1.96 * fit.bse[0], rel=1e-3)


def test_clusters_are_left_out_one_at_a_time():
    frame = sample()
    error = frame.a - frame.actual
    without = np.array([error[frame.store != store].mean() for store in range(12)])
    half = stats.t.ppf(0.975, 11) * np.sqrt(11 * without.var())
    found = row(offby.evaluate(frame, prediction="a", cluster="store").metrics, metric="bias")
    assert (*ends(found), found.method) == (approx(error.mean() - half), approx(error.mean() + half), "clusters")


def test_very_many_clusters_are_hashed_and_still_respected():
    rng = np.random.default_rng(0)
    effects = rng.normal(size=5000)
    frame = with_errors(np.repeat(effects, 8), customer=np.repeat([f"c{at}" for at in range(5000)], 8))
    low, high = ends(row(offby.evaluate(frame, cluster="customer").bias))
    assert (high - low) / 2 == approx(1.96 * stats.sem(effects), rel=0.08)


def test_per_series_intervals_take_each_series_as_one_observation():
    frame = sample()
    result = offby.evaluate(frame, prediction="a", series="store", metrics=["per_series(bias)"])
    expected = stats.ttest_1samp((frame.a - frame.actual).groupby(frame.store).mean(), 0).confidence_interval()
    assert ends(row(result.metrics, metric="per_series(bias)")) == approx(expected)


@pytest.mark.parametrize(
    ("span", "by"), [("20min", "minute"), ("1D", "hour"), ("90D", "day"), ("1000D", "week"), ("9000D", "month")]
)
def test_periods_are_fine_enough_to_give_twenty(span, by):
    times = pd.date_range("2024-01-01", pd.Timestamp("2024-01-01") + pd.Timedelta(span), periods=2001)[:-1]
    about = offby.evaluate(sample(2000).assign(when=times), prediction="a", time="when").record["intervals"]
    assert (about["method"], about["window"]["by"]) == ("time", by)
    assert about["window"]["from"].startswith("2024")


@pytest.mark.parametrize(
    ("frame", "settings", "why"),
    [
        (with_errors(np.arange(9.0)), {}, "fewer than 10 rows"),
        (with_errors(np.arange(99.0), c=np.zeros(99, int)), {"cluster": "c"}, "fewer than 3 clusters"),
        (with_errors(np.full(300_000, 0.1)), {}, "no variance"),
        (with_errors(np.full(999, 0.1), c=np.arange(999) % 40), {"cluster": "c"}, "no variance"),
    ],
)
def test_without_an_interval_a_note_says_why(frame, settings, why):
    found = row(offby.evaluate(frame, **settings).bias)
    assert np.isnan([*ends(found), found.p_adjusted]).all()
    assert (found.direction, found.note) == ("unclear", f"no interval: {why}")


def test_slices_are_corrected_by_holms_method():
    rng = np.random.default_rng(0)
    errors = rng.normal(size=400)
    frame = with_errors(np.concatenate([errors + 0.2, -errors - 0.2]), part=np.arange(800) // 100)  # without skew
    plain = [stats.ttest_1samp(rows.prediction, 0).pvalue for _, rows in frame.groupby("part")]
    expected = np.minimum(2 * multipletests(plain, method="holm")[1], 1)
    assert list(offby.evaluate(frame, slices=["part"]).bias.p_adjusted[1:]) == approx(list(expected), rel=1e-6)


def test_bias_is_judged_by_what_the_model_estimates():
    actual = np.random.default_rng(0).exponential(size=4000)
    frame = pd.DataFrame({"actual": actual, "median": np.log(2), "q90": np.log(10), "mean": 1.0, "low": -1.0})

    def directions(**estimates):
        return list(offby.evaluate(frame, prediction=list(frame)[1:], estimates=estimates).bias.direction)

    assert directions() == ["under", "over", "unclear", "under"]
    assert directions(median="median", q90=0.9, mean="median", low=0.1) == ["unclear", "unclear", "over", "under"]


def test_the_sides_of_the_bias_by_hand():
    found = row(offby.evaluate(with_errors([-4.0, -2, 0, 9])).bias)
    assert (found.bias, found.under_rate, found.over_rate, found.mean_under, found.mean_over) == (0.75, 0.5, 0.25, 3, 9)


def test_bias_is_compared_by_its_size():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"actual": rng.normal(size=500), "base": -1.0, "nearer": 0.3, "mirrored": 1.0})
    frame[["nearer", "mirrored"]] += rng.normal(0, 0.1, (500, 2))
    table = offby.evaluate(frame, prediction=["base", "nearer", "mirrored"]).comparisons.query("metric == 'bias'")
    assert list(table.verdict) == ["better", "unclear"]


def test_a_model_that_is_a_constant_is_not_recommended_without_saying_so():
    rng = np.random.default_rng(0)
    claims = rng.exponential(1000, 3000) * (rng.random(3000) < 0.07)
    frame = pd.DataFrame({"actual": claims, "glm": rng.uniform(50, 90, 3000), "zero": 0.0, "w": rng.random(3000)})
    verdict = offby.evaluate(frame, prediction=["glm", "zero"], weight="w", decide_by="mae").verdict
    assert verdict["best"] == "zero"
    assert "zero is no better than a constant" in verdict["message"]
    assert "too low as often as too high, but glm and zero aim to be right on average" in verdict["message"]
    assert "constant" not in offby.evaluate(sample(), prediction=["a", "b"]).verdict["message"]


@pytest.mark.parametrize("name", list(simulate.COVERAGE)[:4])
def test_intervals_cover(name):
    """A quick guard. benchmarks/simulate.py has the runs for an exact figure."""
    assert 0.90 <= np.mean([simulate.covered(simulate.COVERAGE[name], seed) for seed in range(100)]) <= 0.985


def test_skewed_errors_do_not_make_slices_look_biased():
    assert sum(simulate.flagged("flights", 100, 0, seed)[0] for seed in range(30)) <= 3
    assert all(simulate.flagged("flights", 1000, shift, 0)[0] for shift in (-0.5, 0.5))


@pytest.mark.parametrize(
    "settings",
    [
        {"decide_by": "per_series(mae)", "series": "store"},
        {"decide_by": "pinball", "estimates": {"a": 0.5, "zero": 0.5}},
        {"decide_by": "median_ae"},
    ],
    ids=lambda settings: settings["decide_by"],
)
def test_a_constant_is_called_one_under_any_loss(settings):
    frame = sample().assign(actual=lambda f: f.actual * (f.id % 20 == 0), zero=0.0)
    assert (
        "zero is no better than a constant"
        in offby.evaluate(frame, prediction=["a", "zero"], **settings).verdict["message"]
    )


def test_the_best_constant_and_bins_hold_where_the_grid_is_coarser_than_the_data(monkeypatch):
    monkeypatch.setattr("offby.engine.distribution.EXACT_ROWS", 0)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"actual": rng.normal(1012, 1, 20_000), "x": np.append(rng.uniform(40, 41, 19_999), -9999)})
    result = offby.evaluate(frame.assign(prediction=0.0), decide_by="mae", slices=[{"column": "x", "bins": 4}])
    assert result.verdict["constant"]["value"] == approx((frame.actual - frame.actual.median()).abs().mean(), rel=1e-3)
    assert list(result.bias.n[1:]) == approx([5000] * 4, rel=0.25)


def test_a_week_of_hours_allows_for_whole_days_being_off():
    def covers(seed):
        rng = np.random.default_rng(seed)
        errors = np.repeat(rng.normal(size=7), 48) + rng.normal(size=336)
        frame = with_errors(errors, t=pd.date_range("2024-01-01", periods=336, freq="30min"))
        low, high = ends(row(offby.evaluate(frame, time="t", metrics=["bias"], decide_by="bias").bias))
        return low < 0 < high

    assert np.mean([covers(seed) for seed in range(100)]) >= 0.9


def test_few_series_fall_back_on_time_and_missing_times_are_counted():
    frame = sample().assign(when=lambda f: f.when.where(f.id > 9))
    result = offby.evaluate(frame, prediction="a", series="region", time="when")
    assert "between 60 days" in result.record["intervals"]["description"]
    assert row(result.checks, check="no_block").rows == 10
