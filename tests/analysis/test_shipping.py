"""What the verdict says to ship, and why."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import offby
from helpers import CONFIGS, row

RNG = np.random.default_rng(0)
ACTUAL, NOISE = RNG.normal(100, 30, 2000), RNG.normal(size=(4, 2000))
NOISE /= np.sqrt((NOISE**2).mean(axis=1, keepdims=True))
FRAME = pd.DataFrame({"actual": ACTUAL, "leak": ACTUAL, "rounded": ACTUAL.astype(np.float32)})
FRAME[["base", "near", "good", "best"]] = (ACTUAL + NOISE * [[5], [4.99], [3], [2]]).T  # these are their RMSEs


def failing(*models):
    return [{"model": model, "metric": "rmse", "max": 1} for model in models]


@pytest.mark.parametrize(
    ("models", "gates", "ship", "words"),
    [
        (["base"], [], "base", "Ship base: it has RMSE 5 (95% interval"),
        (["base"], failing("base"), None, "Ship nothing: base fails a gate"),
        (
            ["base", "near"],
            [],
            "base",
            "Keep base: no other model is clearly better than its RMSE of 5; near (4.99) cannot",
        ),
        (
            ["base", "good", "best"],
            [],
            "best",
            "Ship best: it has the lowest RMSE (2); good (3) and base (5) are clearly worse.",
        ),
        (["base", "good", "best"], failing("best"), "good", "The gates judged only best, which failed."),
        (["base", "near"], failing("base"), "near", "Ship near: it is the only model left"),
        (["base", "good"], [{"metric": "rmse", "max": 4}], "good", "The gates judged base and good, and base failed."),
        (["base", "good"], failing("base", "good"), None, "Ship nothing: every model fails a gate"),
        (["base", "leak"], [], "base", "leak seems to have seen the actuals"),
        (["rounded", "good"], [], "good", "rounded seems to have seen the actuals"),
        (["leak"], [], None, "Ship nothing: leak seems to have seen the actuals"),
    ],
)
def test_the_verdict_opens_with_what_to_ship(models, gates, ship, words):
    verdict = offby.evaluate(FRAME, prediction=models, gates=gates).verdict
    assert verdict["ship"] == ship
    assert words in verdict["sentences"][0]


@pytest.mark.parametrize("decide_by", ["rmse", "median_ae", "bias"])
def test_identical_models_are_called_identical(decide_by):
    verdict = offby.evaluate(FRAME.assign(copy=FRAME.base), prediction=["base", "copy"], decide_by=decide_by).verdict
    assert (verdict["ship"], verdict["standings"]) == ("base", {"copy": "identical"})
    assert "copy is identical to it" in verdict["message"] and "separated" not in verdict["message"]


@pytest.mark.parametrize(("rows", "decide_by"), [(6, "rmse"), (500, "mae"), (500, "p90_ae")])
def test_a_model_that_is_better_on_every_row_is_better(rows, decide_by):
    frame = pd.DataFrame({"actual": np.arange(rows) * 10.0}).assign(
        old=lambda f: f.actual + 2, new=lambda f: f.actual + 1
    )
    result = offby.evaluate(frame, prediction=["old", "new"], decide_by=decide_by)
    assert result.verdict["ship"] == "new" and "old (2) is worse on every row" in result.verdict["message"]
    assert row(result.comparisons, metric=decide_by).verdict == "better"


def test_a_tenfold_gap_over_four_days_is_clear_however_the_days_differ():
    scale = np.repeat([1, 1, 2, 8], 500)
    frame = pd.DataFrame({"actual": 10 * ACTUAL, "day": np.repeat(pd.date_range("2025-01-01", periods=4), 500)})
    frame = frame.assign(old=frame.actual + 10 * scale * NOISE[0], new=frame.actual + scale * NOISE[1])
    assert offby.evaluate(frame, prediction=["old", "new"], time="day").verdict["ship"] == "new"
    gate = {"metric": "rmse", "against": "baseline", "max_worse": 0.1}
    for clearly in (True, False):
        result = offby.evaluate(frame, prediction=["new", "old"], time="day", gates=[gate | {"clearly": clearly}])
        assert not result.passed and "within noise" not in result.gates.message[0] + result.verdict["message"]


def test_where_no_test_is_possible_it_says_so():
    verdict = offby.evaluate(FRAME[:8], prediction=["base", "good"]).verdict
    assert (verdict["ship"], verdict["best"], verdict["standings"]) == ("base", "good", {"base": "untested"})
    assert "is possible (fewer than 10 rows)" in verdict["message"] and "separated" not in verdict["message"]


def test_on_flights_the_offset_advice_names_the_cheapest_model_after_its_offset():
    verdict = offby.evaluate(config=CONFIGS / "flights.yaml", output=".").verdict
    [advice] = [sentence for sentence in verdict["sentences"] if "offset" in sentence]
    assert all(words in advice for words in ("gbm_l2", "72.13", "76.66")) and "route_mean" not in advice
    assert len(verdict["sentences"]) == 4


def test_there_is_no_offset_advice_without_a_clear_gain():
    assert "offset" not in offby.evaluate(FRAME, prediction=["base", "good"], cost={"under": 1.02}).verdict["message"]


@pytest.mark.parametrize("models", [["flat", "model"], ["model", "flat"], ["flat"]], ids=str)
def test_the_gain_of_an_offset_does_not_depend_on_the_actual_or_the_order_of_models(models):
    rng = np.random.default_rng(0)
    rate = rng.gamma(8, 0.25, 20_000)
    frame = pd.DataFrame({"actual": rng.poisson(rate), "flat": 2.0, "model": rate})
    found = row(offby.evaluate(frame, prediction=models, cost={"under": 3}).offsets, model="flat")
    before, after = (np.maximum(level - frame.actual, 3 * (frame.actual - level)).mean() for level in (2, 3))
    assert (found.offset, found.gain) == (1, approx(before - after, abs=0.05))
    assert found.measured_on == ("all rows" if models == ["flat"] else "other rows")


@pytest.mark.parametrize("decide_by", ["rmse", "r2", "mae"])
def test_a_huge_gap_is_clear_also_where_the_two_have_other_bad_days(decide_by):
    day = np.arange(2000) % 4
    old, new = ACTUAL + NOISE[0] * np.array([10, 20, 30, 140])[day], ACTUAL + NOISE[1] * np.array([5, 3, 6, 5])[day]
    frame = pd.DataFrame({"actual": ACTUAL, "old": old, "new": new, "day": day})
    assert offby.evaluate(frame, prediction=["old", "new"], time="day", decide_by=decide_by).verdict["ship"] == "new"


@pytest.mark.parametrize("role", [{"time": "part"}, {"id": ["part", "row"]}], ids=["period", "id"])
def test_a_stray_block_hides_no_gap(role):
    frame = FRAME.assign(part=np.minimum(FRAME.index, 1), row=FRAME.index)
    assert offby.evaluate(frame, prediction=["base", "good"], **role).verdict["ship"] == "good"


def test_a_lead_in_a_quantile_counts_when_mae_bears_it_out():
    verdict = offby.evaluate(FRAME, prediction=["base", "best"], decide_by="median_ae").verdict
    assert verdict["ship"] == "best" and "clearly so by MAE, since no test of median error" in verdict["message"]
    assert offby.evaluate(FRAME, prediction=["base", "near"], decide_by="median_ae").verdict["ship"] == "base"


def test_it_says_when_the_model_left_to_ship_is_no_better_than_a_constant():
    verdict = offby.evaluate(FRAME.assign(far=300.0), prediction=["far", "good"], gates=failing("good")).verdict
    assert verdict["ship"] == "far" and "far is no better than a constant" in verdict["message"]
