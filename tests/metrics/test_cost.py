import numpy as np
import pandas as pd
import pytest
from pytest import approx

import offby
from helpers import row, sample

ROWS = pd.DataFrame(
    {"actual": [10.0, 10, 30, 5], "prediction": [14.0, 7, 18, 40], "rate": [1.0, 2, 3, 4], "room": [99.0, 99, 20, 25]}
)


def quadratic(actual, prediction):
    return np.where(prediction < actual, 2, 1) * (prediction - actual) ** 2


@pytest.mark.parametrize(
    ("cost", "under", "over", "unavoidable", "clipped"),
    [
        ({"under": 5}, 5 * (3 + 12), 4 + 35, 0, 0),
        ({"under": 5, "capacity": 20}, 75, 4 + 15, 5 * 10, 1),
        ({"floor": 9}, 1 + 12, 39, 0, 1),
        ({"tolerance": 3.5}, 8.5, 0.5 + 31.5, 0, 0),
        ({"penalty": {"amount": 100, "beyond": 4}}, 15 + 100, 39 + 100, 0, 0),
        ({"over": 0, "penalty": {"amount": 100, "beyond": 2, "side": "under"}}, 15 + 200, 0, 0, 0),
        ({"under": "rate", "capacity": "room"}, 2 * 3 + 3 * 12, 4 + 20, 3 * 10, 1),
        ({"loss": quadratic}, 2 * (9 + 144), 16 + 35**2, 0, 0),
        ({"loss": quadratic, "capacity": 20}, 306, 16 + 15**2, 2 * 100, 1),
    ],
)
def test_cost_by_hand(cost, under, over, unavoidable, clipped):
    found = row(offby.evaluate(ROWS, cost=cost).costs)
    assert (found.under_part, found.over_part, found.unavoidable, found.n_clipped) == (
        under,
        over,
        unavoidable,
        clipped,
    )
    assert (found.total, found["mean"]) == (under + over, (under + over) / 4)


def test_capacity_clips_for_the_cost_only():
    assert row(offby.evaluate(ROWS, cost={"capacity": 20}).metrics, metric="max_error").value == 35


def test_scenarios_name_their_cheapest_model():
    frame = pd.DataFrame({"actual": [10.0] * 3, "high": 12.0, "low": 9.0})
    cost = {
        "under": 5,
        "rationale": "Stock-outs lose customers.",
        "scenarios": {"even": {"under": 1}, "steep": {"under": 9}},
    }
    result = offby.evaluate(frame, prediction=["high", "low"], cost=cost)
    assert result.scenarios[["scenario", "model", "changed"]].values.tolist() == [
        ["base", "high", False],
        ["even", "low", True],
        ["steep", "high", False],
    ]
    assert result.record["config"]["cost"]["rationale"] == "Stock-outs lose customers."


@pytest.mark.parametrize("extra", [{}, {"capacity": 60, "tolerance": 1}, {"penalty": {"amount": 9, "beyond": 15}}])
def test_the_cheapest_model_changes_exactly_at_each_break_even(extra):
    frame = sample().assign(c=lambda f: f.a - 6, d=lambda f: f.a + 7)
    settings = {"prediction": ["a", "b", "c", "d"], "large_errors": {"top": 0}}
    ranges = offby.evaluate(frame, cost={"over": 2, "under": 3} | extra, **settings).break_evens
    assert len(ranges) >= 2
    assert ranges.ratio_from[0] == 0 and np.isnan(ranges.ratio_to.iloc[-1])
    for at, ratio in enumerate(ranges.ratio_to[:-1]):
        sides = [
            offby.evaluate(frame, cost={"over": 2, "under": 2 * ratio * k} | extra, **settings)
            for k in (0.99999, 1.00001)
        ]
        assert [each.verdict["best"] for each in sides] == list(ranges.model[at : at + 2])


def test_an_offset_is_fitted_on_earlier_rows_and_measured_on_later_ones():
    frame = sample(2000)
    later = frame.when >= "2024-01-31"
    found = row(offby.evaluate(frame, prediction="a", time="when", cost={"under": 4}).offsets)
    offset = np.quantile((frame.actual - frame.a)[~later], 0.8, method="averaged_inverted_cdf")
    before, after = (np.maximum(e, -4 * e).mean() for e in ((frame.a + k - frame.actual)[later] for k in (0, offset)))
    assert (found.offset, found.gain, found.n) == approx((offset, before - after, later.sum()))


def test_offsets_and_constants_are_searched_for_where_no_formula_gives_them():
    frame = sample(2000).assign(a=lambda f: f.a + 100)
    result = offby.evaluate(frame, prediction="a", cost={"loss": lambda y, p: (p - y) ** 2})
    assert row(result.offsets).offset == approx((frame.actual - frame.a).mean(), abs=0.6)
    assert result.verdict["constant"]["prediction"] == approx(frame.actual.mean(), abs=0.1)


@pytest.mark.parametrize(
    ("cost", "error", "words"),
    [
        ({"loss": quadratic, "under": 2}, offby.ConfigError, "keep one"),
        ({"floor": 5, "capacity": 4}, offby.ConfigError, "above its `capacity`"),
        ({"under": -1}, offby.ConfigError, "must not be negative"),
        ({"loss": "nowhere:loss"}, offby.ConfigError, "Cannot load"),
        ({"under": "rates"}, offby.InputRefused, 'Did you mean "rate"'),
    ],
)
def test_a_wrong_cost_is_explained(cost, error, words):
    with pytest.raises(error, match=words):
        offby.evaluate(ROWS, cost=cost)


def test_a_function_that_reads_a_variable_is_read_anew_each_time():
    def loss(actual, prediction):
        return rate * abs(actual - prediction)

    for rate in (5, 50):
        assert row(offby.evaluate(ROWS, cost={"loss": loss}).metrics, metric="cost").value == rate * 54 / 4


@pytest.mark.parametrize(
    "loss",
    [
        lambda y, p: 1 * (p - y > 1) + 1.0 * (p - y > 5),
        lambda y, p: (p - y > 1) + (p - y > 5),
        lambda y, p: np.where(p > y, p > 20, y > 20) + (p > 0),
        lambda y, p: (2 * (p > y)) | (1 * (p > 10)),
        lambda y, p: ((p > y) ^ (p > 10)) * np.clip(p, 8, 20),
    ],
)
def test_a_loss_means_what_it_means_in_numpy(loss):
    assert (
        row(offby.evaluate(ROWS, cost={"loss": loss}).costs).total
        == loss(ROWS.actual.values, ROWS.prediction.values).sum()
    )


def test_a_scenario_can_remove_a_setting():
    result = offby.evaluate(ROWS, cost={"capacity": 20, "scenarios": {"unlimited": {"capacity": None}}})
    assert list(result.costs.total) == [34, 54]
    assert result.record["config"]["cost"]["scenarios"] == {"unlimited": {"capacity": None}}


@pytest.mark.parametrize("cost", [{"loss": quadratic}, {"over": 0, "under": "rate"}])
def test_a_cost_need_not_be_among_the_metrics(cost):
    result = offby.evaluate(ROWS, cost=cost, metrics=["mae"], decide_by="mae")
    assert row(result.costs).total == row(offby.evaluate(ROWS, cost=cost).costs).total


def test_a_cost_line_gives_the_mean_cost_at_any_ratio():
    frame = sample()
    line = offby.evaluate(frame, prediction="a", cost={"over": 2, "under": 3, "tolerance": 1}).cost_lines.iloc[0]
    error = frame.a - frame.actual
    for ratio in (0.1, 7):
        by_hand = 2 * (error - 1).clip(lower=0) + 2 * ratio * (-error - 1).clip(lower=0)
        assert line.intercept + line.slope * ratio == pytest.approx(by_hand.mean())
