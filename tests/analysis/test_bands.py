"""A band around a point prediction, and a band alone. `tests/test_forecasts.py` has a real backtest's."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import offby
from helpers import assert_same_tables, cli, row, sample, value, write, write_config
from offby.reading.bounds import bound_named

BAND = {0.1: "low", 0.9: "high"}


def banded(rows=3000):
    """The band of `a` is right, except in the north."""
    rng = np.random.default_rng(0)
    frame = sample(rows)
    frame["actual"] = frame.a + rng.normal(0, np.where(frame.region == "north", 12, 5))
    return frame.assign(low=frame.a - 1.2816 * 5, high=frame.a + 1.2816 * 5)


def covered(frame):
    return frame.actual.between(frame.low, frame.high).mean()


@pytest.mark.parametrize(
    ("column", "level"),
    {
        "m-lo-80": 0.1,
        "m-hi-99.5": 0.9975,
        "m_ql0.25": 0.25,
        "m-q-10": 0.1,
        "m_q05": 0.05,
        "m_upper_95": 0.975,
        "m_lower_0.9": 0.05,
        "m-median": 0.5,
        "m_q025": None,
        "m_q975": None,
        "m_upper": None,
    }.items(),
)
def test_a_bounds_name_gives_its_level_or_none(column, level):
    assert (bound_named(column).model, bound_named(column).level) == ("m", level)


def test_a_band_leaves_the_point_prediction_as_it_is():
    frame, settings = banded(), {"prediction": ["a", "b"], "id": "id", "metrics": ["rmse", "mae"]}
    with_band = offby.evaluate(frame, quantiles={"a": BAND}, **settings)
    assert_same_tables(with_band, offby.evaluate(frame, **settings))
    assert row(with_band.bias, model="a").estimates == "mean"


def test_a_band_that_fails_in_one_slice_is_a_finding_there_alone():
    frame = banded()
    result = offby.evaluate(frame, prediction="a", quantiles={"a": BAND}, slices=["region", "store"])
    assert (result.verdict["metric"], value(result, "coverage(0.8)")) == ("rmse", approx(covered(frame)))
    [finding] = result.findings.itertuples()
    assert f"too narrow in its 80% band, which covers {covered(frame[frame.region == 'north']):.1%}" in finding.message

    only_narrow = frame.assign(actual=frame.a + np.random.default_rng(1).normal(0, 5, len(frame)))
    only_narrow.loc[frame.region == "west", "low"] = frame.a
    found = offby.evaluate(only_narrow, prediction="a", quantiles={"a": BAND}, slices="region").findings
    assert list(zip(found.slice_value, found.kind, strict=True)) == [("west", "band_fails")]


def test_a_missing_bound_voids_the_bands_metrics_where_it_is_and_no_row():
    frame = banded()
    frame.loc[frame.index[frame.region == "east"][:3], "high"] = np.nan
    result = offby.evaluate(frame, prediction="a", quantiles={"a": BAND}, slices="region")
    assert (result.rows["scored"], row(result.metrics, metric="coverage(0.8)").note) == (
        3000,
        "3 rows with a missing bound",
    )
    assert value(result, "coverage(0.8)", slice_value="west") == approx(covered(frame[frame.region == "west"]))


def test_in_a_long_file_each_model_has_its_point_and_its_band():
    frame = banded(600)
    long = pd.concat([frame.assign(model="x"), frame.assign(model="y", low=frame.low - 99)])
    result = offby.evaluate(long, model="model", id="id", prediction="a", quantiles={"a": BAND})
    assert [value(result, "coverage(0.8)", model=m) for m in "xy"] == approx(
        [covered(frame), (frame.actual <= frame.high).mean()]
    )


@pytest.mark.parametrize("others", [[], ["b"]], ids=["alone", "beside a point"])
@pytest.mark.parametrize("more", [{}, {"cost": {"under": 2}}, {"decide_by": "coverage(0.8)"}, {"decide_by": "pinball"}])
def test_bounds_alone_have_no_point_metrics_anywhere(others, more):
    frame = banded(600)
    columns = {"predictions": others, "quantiles": {"band": BAND}, "time": "when", "weight": "weight"}
    config = write_config(columns=columns, slices=["region"], large_errors={"threshold": 5}, **more)
    assert cli("evaluate", write("p.parquet", frame), "-c", config).code == 0
    result = offby.load("results")
    mae = row(result.metrics, metric="mae", model="band")
    assert (np.isnan(mae.value), mae.note) == (True, "the model has bounds, and no point prediction")
    inside = frame.actual.between(frame.low, frame.high)
    assert value(result, "coverage(0.8)", model="band") == approx(np.average(inside, weights=frame.weight))
    assert result.bias.query("model == 'band'").bias.isna().all()
    for table in ("costs", "offsets", "large_errors", "error_distribution", "calibration"):
        assert "band" not in set(getattr(result, table).model)
