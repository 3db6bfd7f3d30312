"""Every registered metric is held to the same laws, so that a new one cannot escape them."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from sklearn import metrics as sk

import offby
from helpers import sample, value, write
from offby.metrics import catalogue

ARGUMENTS = {
    "pinball": 0.1,
    "observed_level": 0.9,
    "tweedie_deviance": 1.3,
    "huber": 4,
    "within": 5,
    "within_share": 0.2,
}
NAMES = [
    *catalogue.PLAIN,
    *(f"{name}({ARGUMENTS.get(name, 0.8)})" for name in catalogue.BY_NUMBER),
    *(f"{name}({inner})" for name in catalogue.BY_METRIC for inner in ("rmse", "median_ae")),
    "pinball",
    "cost",
]
SETTINGS = {
    "prediction": "a",
    "quantiles": {"q": {0.1: "low", 0.5: "b", 0.9: "high"}},
    "scale": "scale",
    "series": "store",
    "metrics": NAMES,
    "cost": {"under": 3, "capacity": 70},
    "slices": ["region"],
    "intervals": {"independent": True},
}


def rows(count=600, seed=0):
    frame = sample(count, seed)
    return frame.assign(low=frame.a * 0.8, high=frame.b * 1.3, scale=frame.store + 1.0)


def scores(data, columns=("value",), **settings):
    table = offby.evaluate(data, **SETTINGS | settings).metrics
    found = table.set_index(["model", "slice_value", "metric"])
    assert found.xs(("q", "(all)")).value.notna().all(), "a law would hold of nulls too"
    return found[list(columns)]


def assert_equal(one, other):
    pd.testing.assert_frame_equal(one, other, rtol=1e-9, atol=1e-12)


EVERYTHING = ("value", "ci_low", "ci_high", "n", "note")


def test_every_metric_has_a_value_here():
    found = scores(rows()).xs("q")
    assert set(found.index.get_level_values("metric")) == set(NAMES)
    assert found.query("metric != 'gini' or slice_value == '(all)'").value.notna().all()


@pytest.mark.parametrize("weight", [None, "weight"])
def test_order_files_batches_and_threads_change_nothing(weight, small_batches):
    frame = rows(3000)
    whole = scores(frame, EVERYTHING, weight=weight)
    for at, part in frame.sample(frac=1, random_state=1).groupby(np.arange(len(frame)) % 7):
        write(f"parts/{at}.parquet", part, row_group_size=150)
    for batch, threads in ((64, 1), (500, 4)):
        small_batches(batch)
        assert_equal(scores("parts", EVERYTHING, weight=weight, threads=threads), whole)


@given(st.integers(0, 10_000), st.integers(30, 120))
def test_integer_weights_give_the_value_of_repeated_rows(seed, count):
    frame = rows(count, seed)
    repeated = scores(frame.loc[frame.index.repeat(frame.weight)])
    repeated = repeated.query("not metric.str.startswith('per_series')")  # repeats make no series count more
    assert_equal(scores(frame, weight="weight").loc[repeated.index], repeated)


@pytest.mark.parametrize("factor", [1e-6, 0.1, 1e9])
def test_the_scale_of_weights_changes_nothing(factor):
    frame = rows()
    scaled = scores(frame.assign(weight=frame.weight * factor), EVERYTHING, weight="weight")
    pd.testing.assert_frame_equal(scaled, scores(frame, EVERYTHING, weight="weight"), rtol=1e-7)


def test_a_row_of_zero_weight_affects_no_value_or_interval():
    frame = rows()
    frame.loc[frame.weight == 0, ["a", "b"]] = -1e200
    columns = ("value", "ci_low", "ci_high", "note")
    assert_equal(scores(frame, columns, weight="weight"), scores(frame[frame.weight > 0], columns, weight="weight"))


@pytest.mark.parametrize("weight", [None, "weight"])
def test_a_slice_equals_the_filtered_data(weight):
    frame = rows()
    sliced = scores(frame, EVERYTHING, weight=weight).xs("north", level="slice_value")
    alone = scores(frame[frame.region == "north"], EVERYTHING, weight=weight).xs("(all)", level="slice_value")
    assert_equal(sliced.drop("gini", level="metric"), alone.drop("gini", level="metric"))


def test_values_and_intervals_stay_in_the_range():
    for count in (12, 40):
        for (_, _, name), found in scores(rows(count), ("value", "ci_low", "ci_high")).iterrows():
            low, high = (0, np.inf) if name == "cost" else catalogue.find(name, {}).range
            assert all(low <= each <= high for each in found.dropna()), name


NUMBERS = st.floats(-1e6, 1e6).map(lambda number: round(number, 6))


@given(st.lists(st.tuples(NUMBERS, NUMBERS), min_size=1, max_size=60))
def test_rmse_is_never_below_mae_and_quantiles_are_numpys(pairs):
    frame = pd.DataFrame(pairs, columns=["actual", "prediction"])
    result, sizes = offby.evaluate(frame), (frame.prediction - frame.actual).abs()
    assert value(result, "rmse") >= value(result, "mae") * (1 - 1e-15)
    expected = np.quantile(sizes, [0.5, 0.9], method="averaged_inverted_cdf")
    assert [value(result, "median_ae"), value(result, "p90_ae")] == list(expected)


SCIKIT_LEARN = {
    "mae": sk.mean_absolute_error,
    "mse": sk.mean_squared_error,
    "rmse": sk.root_mean_squared_error,
    "r2": sk.r2_score,
    "mape": sk.mean_absolute_percentage_error,
    "median_ae": sk.median_absolute_error,
    "rmsle": sk.root_mean_squared_log_error,
    "poisson_deviance": sk.mean_poisson_deviance,
    "gamma_deviance": sk.mean_gamma_deviance,
    "tweedie_deviance(1.3)": lambda *data, **options: sk.mean_tweedie_deviance(*data, power=1.3, **options),
    "max_error": lambda y, p, sample_weight: sk.max_error(y[sample_weight > 0], p[sample_weight > 0]),
}


@pytest.mark.parametrize("weight", [None, "weight"])
def test_values_match_independent_formulas(weight):
    frame = rows()
    y, p, w = frame.actual, frame.b, frame.weight if weight else frame.weight * 0 + 1
    e, low, high = p - y, frame.low, frame.high

    def mean(values):
        return np.average(values, weights=w)

    pinball = [sk.mean_pinball_loss(y, q, sample_weight=w, alpha=a) for q, a in ((low, 0.1), (p, 0.5), (high, 0.9))]

    def quantile(sizes, level):
        return np.quantile(sizes.repeat(w[sizes.index].astype(int)), level, method="averaged_inverted_cdf")

    short = np.minimum(p, 70) - y
    by_store = frame.assign(w=w, squared=w * e**2).groupby("store")[["w", "squared"]].sum()
    of_stores = w[w > 0].groupby(frame.store).mean()
    expected = {name: metric(y, p, sample_weight=w) for name, metric in SCIKIT_LEARN.items()} | {
        "outcome_rate": 1,
        "actual_to_expected": mean(y) / mean(p),
        "gini": 1 - 2 * sk.auc(*(np.append(0, np.cumsum(part[p.argsort()])) / part.sum() for part in (w, w * y))),
        "bias": mean(e),
        "under_rate": mean(e < 0),
        "over_rate": mean(e > 0),
        "wape": mean(abs(e)) / mean(y),
        "relative_bias": mean(e) / mean(y),
        "smape": mean(2 * abs(e) / (y + p)),
        "huber(4)": mean(np.where(abs(e) <= 4, e**2 / 2, 4 * abs(e) - 8)),
        "within(5)": mean(abs(e) <= 5),
        "within_share(0.2)": mean(abs(e) <= 0.2 * y),
        "mase": mean(abs(e) / frame.scale),
        "rmsse": np.sqrt(mean((e / frame.scale) ** 2)),
        "pinball(0.1)": pinball[0],
        "pinball": np.mean(pinball),
        "scaled_crps": 2 * np.mean(pinball) / mean(y),
        "observed_level(0.9)": mean(y <= high),
        "coverage(0.8)": mean((low <= y) & (y <= high)),
        "interval_width(0.8)": mean(high - low),
        "interval_score(0.8)": mean(high - low + 10 * ((low - y).clip(0) + (y - high).clip(0))),
        "crossed_rate": mean((low > p) | (p > high)),
        "skill(rmse)": 1 - np.sqrt(mean(e**2) / mean((frame.a - y) ** 2)),
        "per_series(rmse)": np.average(np.sqrt(by_store.squared / by_store.w), weights=of_stores),
        "p90_ae": quantile(abs(e), 0.9),
        "skill(median_ae)": 1 - quantile(abs(e), 0.5) / quantile(abs(frame.a - y), 0.5),
        "per_series(median_ae)": np.average(
            [quantile(sizes, 0.5) for _, sizes in abs(e).groupby(frame.store)], weights=of_stores
        ),
        "cost": mean(np.maximum(short, -3 * short)),
    }
    found = scores(frame, weight=weight).xs(("q", "(all)")).value
    assert set(expected) == set(NAMES), "every metric needs an expected value from an independent source"
    assert dict(found) == approx(expected, rel=1e-9)
