"""As trials.py, for levels, weighted series, bands and prices."""

import numpy as np
import pandas as pd
from scipy import stats

import offby
from trials import BACKTEST, PAIR, QUICK, covers, dates, has_winner, persistent

LEVELS = {
    "group_day": ["group", "ds"],
    "group_week": ["group", {"column": "ds", "by": "week"}],
    "day": ["ds"],
    "series": ["unique_id"],
}


def at_level(level, draw, seed, bias=0.0):
    """Of two equal models: whether a winner is named there, and whether the bias's interval holds the truth."""
    frame = draw(np.random.default_rng(seed))
    frame["group"] = np.floor(np.log1p(frame.unique_id) * 2)  # of very different sizes
    frame[["a", "b"]] += bias
    result = offby.evaluate(frame, **BACKTEST, **PAIR, levels={level: LEVELS[level]}, decide_at=level)
    found = result.levels.query("model == 'a' and metric == 'bias'").iloc[0]
    return [has_winner(result), covers(found, bias * len(frame) / found.n)]


def weighted_series(spread, seed, series=200, days=28):
    """Lognormal weights, unrelated to a series' MAE: whether a winner is named, and the interval holds the mean."""
    rng = np.random.default_rng(seed)
    which, day = (grid.ravel() for grid in np.indices((series, days)))
    models = {name: rng.lognormal(-0.125, 0.5, series)[which] * rng.normal(size=len(day)) for name in "ab"}
    weight = rng.lognormal(0, spread, series)[which]
    frame = pd.DataFrame({"unique_id": which, "ds": dates(day), "y": 0.0, "w": weight, **models})
    metric = {"metrics": ["per_series(mae)"], "decide_by": "per_series(mae)"}
    result = offby.evaluate(frame, **BACKTEST, **PAIR | metric, weight="w")
    return [has_winner(result), covers(result.metrics.iloc[0], np.sqrt(2 / np.pi))]


def bands(narrow, seed, shared=0.0, counts=False, slices=40, days=28):
    """True 80% and 95% bands, in slices of 1 to 30 rows a day. With one `narrow`, whether it is found; else any."""
    rng = np.random.default_rng(seed)
    part = np.repeat(np.arange(slices), days * np.geomspace(30, 1, slices).astype(int))
    day = np.arange(len(part)) % days
    shocks = np.sqrt(shared) * persistent(rng, days, 0.5)[day] + np.sqrt(1 - shared) * rng.normal(size=len(day))
    truth = stats.poisson(rng.lognormal(-1, 1, slices)[part]) if counts else stats.lognorm(np.full(len(day), 0.5))
    shrunk = np.where(narrow & (part == slices // 2), 0.5, 1)
    levels = (0.025, 0.1, 0.9, 0.975)
    bounds = {f"q{level}": truth.ppf(stats.norm.cdf(stats.norm.ppf(level) * shrunk)) for level in levels}
    columns = {"part": part, "day": dates(day), "actual": truth.ppf(stats.norm.cdf(shocks)), "m": truth.mean()}
    found = offby.evaluate(
        pd.DataFrame(columns | bounds),
        prediction="m",
        quantiles={"m": dict(zip(levels, bounds, strict=True))},
        time="day",
        slices=["part"],
        metrics=["rmse"],
        **QUICK,
    ).findings.query("kind == 'band_fails'")
    return [str(slices // 2) in list(found.slice_value) if narrow else len(found) > 0]


def portfolio(rng, policies, tail, tariff=lambda risk: risk):
    """About 5% have a claim, whose size is lognormal with a σ of `tail`. The risk is the true pure premium."""
    frequency, exposure = 0.08 * rng.lognormal(0, 0.6, policies), rng.uniform(0.05, 1, policies)
    claims = rng.poisson(frequency * exposure)
    sizes = 1000 * rng.lognormal(-(tail**2) / 2, tail, claims.sum())
    paid = np.bincount(np.repeat(np.arange(policies), claims), sizes, policies)
    return pd.DataFrame({"actual": paid / exposure, "prediction": tariff(1000 * frequency), "weight": exposure})


def actual_to_expected(policies, tail, seed):
    frame = portfolio(np.random.default_rng(seed), policies, tail)
    return [covers(offby.evaluate(frame, weight="weight", metrics=["actual_to_expected"], **QUICK).metrics.iloc[0], 1)]


def _advises_recalibrating(frame, **settings):
    return ["ecalibrating" in offby.evaluate(frame, **settings, **QUICK).verdict["message"]]


def priced(policies, metric, exaggerated, seed):
    """An `exaggerated` tariff has the right order and about the right total, with relativities to the power 2.5."""
    tariff = (lambda risk: 30 * (risk / 80) ** 2.5) if exaggerated else (lambda risk: risk)
    frame = portfolio(np.random.default_rng(seed), policies, 1, tariff)
    return _advises_recalibrating(frame, weight="weight", metrics=[metric], decide_by=metric)


def weak_forecast(metric, seed, series=50, days=28):
    """Calibrated, but with little skill, and half of the errors' variance is shared per day."""
    rng = np.random.default_rng(seed)
    which, day = (grid.ravel() for grid in np.indices((series, days)))
    prediction = 0.3 * (persistent(rng, days, 0.7)[day] + rng.normal(size=series)[which])
    actual = prediction + persistent(rng, days, 0.5)[day] + rng.normal(size=len(day))
    frame = pd.DataFrame({"unique_id": which, "ds": dates(day), "y": actual, "m": prediction})
    return _advises_recalibrating(frame, **BACKTEST, prediction="m", metrics=[metric], decide_by=metric)
