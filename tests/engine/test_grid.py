"""Quantiles and histograms above a million rows, where values are counted on a grid."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import offby
from helpers import row, value, with_errors

ROWS = 20_000
RNG = np.random.default_rng(0)


@pytest.fixture
def on_grid(monkeypatch, small_batches):
    monkeypatch.setattr("offby.engine.distribution.EXACT_ROWS", 0)
    monkeypatch.setattr("offby.engine.exact._MOST_BINS", 8)
    small_batches(3000)


def p90(errors):
    return np.quantile(np.abs(errors), 0.9, method="averaged_inverted_cdf")


def test_whole_errors_pass_a_gate_at_their_largest():
    frame = with_errors(np.arange(1_000_001) % 3.0)
    result = offby.evaluate(frame, metrics=["p90_ae"], gates=[{"metric": "p90_ae", "max": 2}])
    assert result.passed and value(result, "p90_ae") == 2


@pytest.mark.usefixtures("on_grid")
@pytest.mark.parametrize("asked", [{"gates": [{"metric": "p90_ae", "max": 9, "per": "part"}]}, {"decide_by": "p90_ae"}])
def test_a_quantile_that_decides_something_is_exact_in_every_slice(asked):
    part = pd.Series(RNG.choice(["a", "b", "c"], ROWS)).mask(np.arange(ROWS) < 1000)
    frame = with_errors(RNG.lognormal(0, 2, ROWS), part=part, weight=RNG.integers(0, 3, ROWS))
    result = offby.evaluate(frame, slices=["part"], weight="weight", threads=2, **asked)
    for label, rows in [("(all)", frame), *frame.fillna("(missing)").groupby("part")]:
        found = row(result.metrics, metric="p90_ae", slice_value=label)
        assert found.value == approx(p90(rows.prediction.repeat(rows.weight)), rel=1e-15) and pd.isna(found.note)


@pytest.mark.usefixtures("on_grid")
@pytest.mark.parametrize(
    "errors",
    [
        RNG.integers(0, 5000, ROWS) * 1.0,
        RNG.normal(0, 300, ROWS).round(2),
        np.where(RNG.random(ROWS) < 0.5, 1 / 3, RNG.uniform(0, 0.35, ROWS)),
        np.repeat([1.0, 1e300], [18_000, 2000]),
    ],
    ids=["whole", "cents", "one among others", "between two"],
)
def test_repeated_values_come_out_exactly(errors):
    assert value(offby.evaluate(with_errors(errors), metrics=["p90_ae"]), "p90_ae") == p90(errors)


@pytest.mark.usefixtures("on_grid")
def test_no_quantile_lies_outside_its_slice():
    frame = with_errors(RNG.lognormal(size=ROWS), part=np.minimum(np.arange(ROWS) // 2, 200))
    table = offby.evaluate(frame, slices=["part"], metrics=["p90_ae", "max_error"]).metrics
    values = table.pivot(index="slice_value", columns="metric", values="value")
    assert (values.p90_ae <= values.max_error).all()


@pytest.mark.usefixtures("on_grid")
@pytest.mark.parametrize(
    "settings", [{"decide_by": "mae"}, {"cost": {"under": 4}}, {"decide_by": "huber(500)"}], ids=str
)
def test_the_best_constant_holds_far_from_zero(settings, monkeypatch):
    frame = pd.DataFrame({"actual": 1.7e9 + RNG.exponential(3600, ROWS), "prediction": 1.7e9})
    found = offby.evaluate(frame, **settings).verdict["constant"]["value"]
    monkeypatch.setattr("offby.engine.distribution.EXACT_ROWS", ROWS)
    assert found == approx(offby.evaluate(frame, **settings).verdict["constant"]["value"], rel=1e-4)
    if settings == {"decide_by": "mae"}:
        assert found == approx((frame.actual - frame.actual.median()).abs().mean(), rel=1e-4)
