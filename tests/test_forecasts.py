"""A real backtest of statsforecast's, against utilsforecast. It needs pandas 2, which `make test-lowest` has."""

import numpy as np
import pytest
from pytest import approx

import offby
from helpers import value

statsforecast = pytest.importorskip("statsforecast")


def test_a_backtest_as_it_is_written_has_the_bands_that_utilsforecast_finds():
    from statsforecast.models import Naive, SeasonalNaive
    from utilsforecast import losses
    from utilsforecast.data import generate_series
    from utilsforecast.evaluation import evaluate

    series = generate_series(12, min_length=120, max_length=150, seed=0)
    series["y"] = (series.y + np.random.default_rng(0).normal(size=len(series))) * (1 + series.unique_id.astype(int))
    forecaster = statsforecast.StatsForecast([Naive(), SeasonalNaive(7)], "D")
    backtest = forecaster.cross_validation(df=series, h=7, n_windows=3, step_size=4, level=[80, 95])
    result = offby.evaluate(backtest)

    def theirs(frame):
        metrics = [losses.coverage, losses.scaled_crps, losses.winkler_score, losses.rmse]
        return (
            evaluate(frame.drop(columns="cutoff"), metrics, level=[80, 95])
            .drop(columns="unique_id")
            .groupby("metric")
            .mean()
        )

    pooled, by_series = theirs(backtest.assign(unique_id=0)), theirs(backtest)
    names = {"rmse": "rmse", "scaled_crps": "scaled_crps"}
    for level in (80, 95):
        names |= {f"coverage(0.{level})".replace("0)", ")"): f"coverage_level{level}"}
        names |= {f"interval_score(0.{level})".replace("0)", ")"): f"winkler_score_level{level}"}
    for model in ("Naive", "SeasonalNaive"):
        assert [value(result, ours, model=model) for ours in names] == approx(list(pooled[model][names.values()]))
        assert value(result, "per_series(scaled_crps)", model=model) == approx(by_series[model]["scaled_crps"])
    assert (result.verdict["metric"], set(result.bias.estimates)) == ("rmse", {"mean"})
