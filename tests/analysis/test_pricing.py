"""Totals, actual against expected, Gini and the decomposition."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import optimize, sparse
from sklearn import metrics as sk
from sklearn.isotonic import IsotonicRegression

import offby
from helpers import row, value

PARTS = ["score", "miscalibration", "discrimination", "uncertainty"]


def portfolio(rows=20_000, seed=0):
    """`fair` is each policy's true premium, `steep` has its order and not its level, and `area` knows less."""
    rng = np.random.default_rng(seed)
    area, exposure = rng.integers(0, 4, rows), rng.uniform(0.1, 1, rows)
    fair = np.round(100 * 1.3**area * rng.lognormal(0, 0.6, rows), -1) + 10
    claims = rng.poisson(exposure * fair / 500)
    frame = pd.DataFrame({"actual": rng.gamma(4 * claims, 125) / exposure, "exposure": exposure, "zone": area})
    return frame.assign(fair=fair, steep=fair**2 / 150, area=pd.Series(fair).groupby(area).transform("mean"))


@pytest.fixture(params=["exact", "on the grid"])
def tolerance(request, monkeypatch, small_batches):
    if request.param == "exact":
        return 1e-9
    monkeypatch.setattr("offby.engine.distribution.EXACT_ROWS", 0)
    small_batches(4096)
    return 0.01


def test_totals_and_their_ratio_per_slice():
    frame = portfolio()
    result = offby.evaluate(frame, prediction="steep", weight="exposure", slices="zone")
    two = frame[frame.zone == 2]
    totals = [two.exposure.sum(), two.exposure @ two.actual, two.exposure @ two.steep]
    assert list(row(result.bias, slice_value="2")[["total_weight", "total_actual", "total_prediction"]]) == approx(
        totals
    )
    ratio = row(result.metrics, metric="actual_to_expected", slice_value="2")
    assert ratio.ci_low < ratio.value == approx(totals[1] / totals[2]) and ratio.value < ratio.ci_high < 1


def test_gini_runs_straight_through_equal_predictions(tolerance):
    frame = portfolio().assign(flat=7.0, backwards=lambda rows: 1e4 - rows.fair)
    models = ["fair", "area", "flat", "backwards"]
    result = offby.evaluate(frame, prediction=models, weight="exposure", slices="zone")
    for model in models:
        curve = frame.assign(loss=frame.actual * frame.exposure).groupby(model)[["exposure", "loss"]].sum().cumsum()
        area = sk.auc(*(np.append(0, side / side.iloc[-1]) for _, side in curve.items()))
        assert value(result, "gini", model=model) == approx(1 - 2 * area, abs=tolerance / 10)
    assert row(result.metrics, metric="gini", model="fair", slice_value="2").note == "it is taken over all rows only"


def test_gini_is_no_default_for_negative_actuals_and_judges_no_slices():
    frame = portfolio(500).assign(actual=lambda rows: rows.actual - 1)
    assert "gini" not in offby.evaluate(frame, prediction="fair", weight="exposure").record["metrics"]
    assert (
        "a negative actual" in row(offby.evaluate(frame, prediction="fair", metrics="gini").metrics, metric="gini").note
    )
    with pytest.raises(offby.ConfigError, match="over all rows"):
        offby.evaluate(frame, prediction="fair", gates={"metric": "gini", "min": 0, "per": "zone"})


@pytest.mark.parametrize(("metric", "power"), [("rmse", 0), ("tweedie_deviance(1.5)", 1.5), ("poisson_deviance", 1)])
def test_a_loss_of_the_mean_is_decomposed_as_by_isotonic_regression(metric, power, tolerance):
    frame = portfolio()
    y, w = frame.actual, frame.exposure
    fitted = IsotonicRegression().fit_transform(frame.steep, y, sample_weight=w).clip(1e-30)
    own, left, constant = (
        sk.mean_tweedie_deviance(y, p, sample_weight=w, power=power)
        for p in (frame.steep, fitted, 0 * y + np.average(y, weights=w))
    )
    found = offby.evaluate(frame, prediction="steep", weight="exposure", decide_by=metric, report=False).decomposition
    assert list(found.loc[0, PARTS]) == approx([own, own - left, constant - left, constant], rel=tolerance)


@pytest.mark.parametrize(("settings", "under", "over"), [({"decide_by": "mae"}, 1, 1), ({"cost": {"under": 9}}, 9, 1)])
def test_a_linear_loss_is_decomposed_nearly_as_by_a_linear_program(settings, under, over, tolerance):
    rng, rows = np.random.default_rng(0), 1500
    size = np.sort(rng.lognormal(3, 0.7, rows))
    y, p = size * rng.lognormal(0, 0.3, rows), size**1.5 / 8
    one, ascending = sparse.eye(rows), sparse.eye(rows - 1, 3 * rows) - sparse.eye(rows - 1, 3 * rows, 1)
    costs = np.repeat([0, under, over], rows)
    left = optimize.linprog(costs, ascending, np.zeros(rows - 1), sparse.hstack([one, one, -one]), y).fun / rows
    level = under / (under + over)
    own, constant = (
        (under + over) * sk.mean_pinball_loss(y, each, alpha=level) for each in (p, 0 * y + np.quantile(y, level))
    )
    found = offby.evaluate(actual=y, prediction=p, **settings).decomposition.loc[0]
    assert list(found[PARTS]) == approx([own, own - left, constant - left, constant], rel=0.04)
    assert found.score == approx(found.miscalibration - found.discrimination + found.uncertainty, rel=1e-12)


@pytest.mark.parametrize("metric", ["rmse", "mae"])
def test_bins_do_not_make_a_very_accurate_model_look_miscalibrated(metric, tolerance):
    rng = np.random.default_rng(0)
    p = rng.lognormal(3, 1, 20_000)
    result = offby.evaluate(actual=p + rng.normal(0, 0.01, len(p)), prediction=p, decide_by=metric)
    assert "recalibrating" not in result.verdict["message"].lower()


@pytest.mark.parametrize(
    ("models", "words"),
    [
        (["fair", "area"], None),
        (["steep"], "steep is miscalibrated: recalibrating it would cut"),
        (["area", "steep"], "steep orders the rows better than area, but is miscalibrated"),
        (["noise"], "so a better model is needed"),
    ],
)
def test_the_verdict_says_whether_recalibrating_would_do(models, words):
    frame = portfolio().assign(noise=lambda rows: rows.steep.sample(frac=1, random_state=0).to_numpy())
    message = offby.evaluate(frame, prediction=models, weight="exposure").verdict["message"]
    assert words in message if words else "recalibrating" not in message.lower()


def test_a_loss_that_reads_another_column_has_no_decomposition():
    found = offby.evaluate(portfolio(500), prediction="fair", cost={"under": "exposure"}).decomposition.loc[0]
    assert found.score > 0 and np.isnan(found.miscalibration) and "more than the actual" in found.note


def test_one_huge_claim_on_the_dearest_policy_is_no_reason_to_recalibrate():
    frame = portfolio(2000)
    frame.loc[frame.fair.idxmax(), "actual"] = 30_000
    result = offby.evaluate(frame, prediction="fair", weight="exposure")
    assert result.decomposition.miscalibration[0] > 0.05 * result.decomposition.score[0]
    assert "recalibrating" not in result.verdict["message"].lower()


@pytest.mark.parametrize("decide_by", ["gini", "actual_to_expected", "bias"])
def test_mostly_zero_claims_favour_no_price_of_nothing(decide_by):
    frame = portfolio().assign(junk=np.random.default_rng(0).uniform(1, 2, 20_000))
    verdict = offby.evaluate(frame, prediction=["junk", "fair"], weight="exposure", decide_by=decide_by).verdict
    assert (verdict["ship"], "recalibrating" in verdict["message"].lower()) == ("fair", False)
