"""One simulated evaluation each, on dependent, skewed and zero-heavy data. A trial gives one or more truths."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

import offby

QUICK = {"large_errors": {"top": 0}, "threads": 1, "report": False}
PAIR = {"prediction": ["a", "b"], "metrics": ["rmse", "bias"], **QUICK}
FIRST_DAY = np.datetime64("2025-01-06", "s")


def dates(days):
    return FIRST_DAY + days * np.timedelta64(1, "D")


def persistent(rng, shape, correlation):
    """AR(1) along the last axis, with variance 1."""
    effects = rng.normal(size=shape)
    for day in range(1, effects.shape[-1]):
        effects[..., day] = correlation * effects[..., day - 1] + np.sqrt(1 - correlation**2) * effects[..., day]
    return effects


def has_winner(result):
    return not result.verdict["tied_with"]


def covers(row, truth):
    return bool(row.ci_low <= truth <= row.ci_high)


def panel(rng, series=200, days=28, correlation=0.0):
    """Two equal models. A fifth of each one's error variance is shared per day, and a tenth per series."""
    which, day = (grid.ravel() for grid in np.indices((series, days)))

    def errors():
        shared = np.sqrt(0.2) * persistent(rng, days, correlation)[day] + np.sqrt(0.1) * rng.normal(size=series)[which]
        return shared + np.sqrt(0.7) * rng.normal(size=len(day))

    actual = rng.normal(100, 10, len(day))
    return pd.DataFrame(
        {"unique_id": which, "ds": dates(day), "y": actual, "a": actual + errors(), "b": actual + errors()}
    )


def stormy(rng, series=50, days=4):
    """Two equal models, each of whose errors has its own size on each day."""
    frame = panel(rng, series, days)
    day = np.tile(np.arange(days), series)
    return frame.assign(
        **{name: frame.y + rng.lognormal(0, 0.5, days)[day] * rng.normal(size=len(day)) for name in "ab"}
    )


def overlapping(rng, series=200, days=28, horizon=7):
    """A cutoff every day. An error is the sum of the shocks since its cutoff, a fifth of which all series share."""
    which, cutoff, step = (grid.ravel() for grid in np.indices((series, days, horizon)))

    def errors():
        shocks = np.sqrt(0.2) * rng.normal(size=days + horizon) + np.sqrt(0.8) * rng.normal(
            size=(series, days + horizon)
        )
        walk = shocks.cumsum(axis=1)
        return walk[which, cutoff + step + 1] - walk[which, cutoff]

    times = {"ds": dates(cutoff + step + 1), "cutoff": dates(cutoff)}
    return pd.DataFrame({"unique_id": which, **times, "y": 100.0, "a": 100 + errors(), "b": 100 + errors()})


BACKTEST = {"actual": "y", "series": "unique_id", "time": "ds"}


def backtest(draw, seed, **settings):
    """Whether a winner is named, and whether the bias's interval holds zero."""
    result = offby.evaluate(draw(np.random.default_rng(seed)), **BACKTEST, **PAIR, **settings)
    return [has_winner(result), covers(result.bias.iloc[0], 0)]


def sliced_panel(slices, seed, **shape):
    frame = panel(np.random.default_rng(seed), **shape)
    return [len(offby.evaluate(frame, **BACKTEST, **PAIR, slices=slices).findings) > 0]


def one_series_off(seed, series=200):
    frame = panel(np.random.default_rng(seed), series)
    frame["a"] += 10 * (frame.unique_id == 1)
    found = offby.evaluate(frame, **BACKTEST, prediction="a", slices=["unique_id"], **QUICK).findings
    return [list(found.slice_value[:1]) == ["1"]]


def repeated_folds(seed, rows=500, repeats=5):
    """Each model's error on a row is mostly the same in every repeat."""
    rng = np.random.default_rng(seed)
    row, repeat = (grid.ravel() for grid in np.indices((rows, repeats)))
    models = {name: rng.normal(size=rows)[row] + 0.3 * rng.normal(size=len(row)) for name in "ab"}
    frame = pd.DataFrame({"row": row, "repeat": repeat, "actual": rng.normal(size=rows)[row], **models})
    return [has_winner(offby.evaluate(frame, id=["row", "repeat"], **PAIR))]


def with_rare_huge_errors(rng, rows, share=0.001):
    return {name: rng.normal(size=rows) * np.where(rng.random(rows) < share, 300, 1) for name in "ab"}


def rare_huge_errors(seed, rows=2000):
    frame = pd.DataFrame({"actual": 0.0, **with_rare_huge_errors(np.random.default_rng(seed), rows)})
    return [has_winner(offby.evaluate(frame, **PAIR))]


def findings_of(frame, **settings):
    return offby.evaluate(frame, slices=["part"], **{"metrics": ["rmse"], **QUICK, **settings}).findings


def mostly_zeros(seed, slices=100, rows=60, **settings):
    """The chance of a claim differs by slice around 5%, and the model predicts the true mean."""
    rng = np.random.default_rng(seed)
    part = np.repeat(np.arange(slices), rows)
    chance = rng.uniform(0.03, 0.07, slices)[part]
    actual = (rng.random(len(part)) < chance) * rng.exponential(1000, len(part))
    return [
        len(findings_of(pd.DataFrame({"part": part, "actual": actual, "prediction": 1000 * chance}), **settings)) > 0
    ]


NOISE = {  # each gives actuals whose mean is the level
    "Poisson": lambda rng, level: rng.poisson(level),
    "proportional": lambda rng, level: level * rng.lognormal(-0.045, 0.3, len(level)),
    "skewed": lambda rng, level: level * rng.lognormal(-0.5, 1, len(level)),
    "overdispersed": lambda rng, level: rng.poisson(rng.gamma(5, level / 5)),
    "with a floor": lambda rng, level: rng.normal(level, np.hypot(0.5, 0.2 * level)),
}


def different_sizes(noise, fault, seed, slices=30, rows=200, smallest=1.0, faulty=2, **settings):
    """A perfect model, on slices of `smallest` to 1,000 times that. With a fault: whether its slice ranks first."""
    rng = np.random.default_rng(seed)
    part = np.repeat(np.arange(slices), rows)
    level = smallest * np.geomspace(1, 1000, slices)[part] * rng.lognormal(0, 0.2, len(part))
    actual = NOISE[noise](rng, level)
    at_fault = part == faulty
    prediction = np.where(at_fault & (fault == "over"), 1.5 * level, level)
    actual = np.where(at_fault & (fault == "noisy"), 2 * actual - level, actual)
    found = findings_of(pd.DataFrame({"part": part, "actual": actual, "prediction": prediction}), **settings)
    return [list(found.slice_value[:1]) == [str(faulty)] if fault else len(found) > 0]


def daily_slices(shift, seed, shared=0.0, correlation=0.0, slices=50, days=28, rows=10):
    """With a shift, in standard deviations, whether its slice is found; else whether anything is.

    A fifth of the variance is each slice's own effect of the day, where that has a `correlation` from day to day.
    """
    rng = np.random.default_rng(seed)
    part, day, _ = (grid.ravel() for grid in np.indices((slices, days, rows)))
    own = 0.2 * bool(correlation)
    errors = np.sqrt(shared) * rng.normal(size=days)[day] + np.sqrt(1 - shared - own) * rng.normal(size=len(day))
    errors += np.sqrt(own) * persistent(rng, (slices, days), correlation)[part, day] + shift * (part == 0)
    actual = rng.normal(100, 10, len(day))
    frame = pd.DataFrame({"part": part, "day": dates(day), "actual": actual, "prediction": actual + errors})
    found = findings_of(frame, time="day")
    return ["0" in list(found.slice_value) if shift else len(found) > 0]


def lognormal_rmse(rows, seed):
    """Whether the interval holds the true RMSE, and whether a `sure` gate passes with that as its limit."""
    rng = np.random.default_rng(seed)
    level = rng.lognormal(0, 1, rows)
    truth = np.sqrt(np.exp(2) * np.expm1(0.25))
    frame = pd.DataFrame({"actual": level * rng.lognormal(-0.125, 0.5, rows), "prediction": level})
    result = offby.evaluate(frame, metrics=["rmse"], gates=[{"metric": "rmse", "max": truth, "sure": True}], **QUICK)
    return [covers(result.metrics.iloc[0], truth), result.passed]


def gate_per_slice(clearly, worse, seed, slices=50, rows=60):
    """Whether a gate that allows 10% worse fails. The models are equal, but for the factor `worse` in one slice."""
    rng = np.random.default_rng(seed)
    part = np.repeat(np.arange(slices), rows)
    a, b = rng.normal(size=(2, len(part)))
    frame = pd.DataFrame({"part": part, "actual": 0.0, "a": a, "b": b * np.where(part == 0, worse, 1)})
    gate = {"metric": "mae", "against": "baseline", "max_worse": 0.1, "per": "part", "clearly": clearly}
    return [not offby.evaluate(frame, gates=[gate], **PAIR).passed]


TARGETS = {
    "lognormal": lambda rng, rows: rng.lognormal(0, 1.5, rows),
    "Pareto": lambda rng, rows: 1 + rng.pareto(1.5, rows),
}


def clean_tail(target, seed, rows=20_000):
    """Whether any row of clean data is called a data error."""
    rng = np.random.default_rng(seed)
    level = rng.lognormal(3, 0.5, rows)
    frame = pd.DataFrame({"actual": level * TARGETS[target](rng, rows), "prediction": 2 * level})
    return ["data_error" in set(offby.evaluate(frame, metrics=["rmse"], threads=1, report=False).large_errors.hint)]


@cache
def flights():
    rows = pd.read_parquet(Path(__file__).parent.parent / "data/flights.parquet", columns=["actual", "gbm_l2"])
    return rows.dropna().reset_index(drop=True).rename(columns={"gbm_l2": "prediction"})


def slipped_delays(count, seed):
    """The share of so many delays of 20 minutes or more that are called data errors, once multiplied by 100."""
    frame = flights().assign(id=lambda rows: rows.index)
    slipped = np.random.default_rng(seed).choice(frame.index[frame.actual.abs() >= 20], count, replace=False)
    frame.loc[slipped, "actual"] *= 100
    found = offby.evaluate(frame, id="id", metrics=["rmse"], threads=1, report=False).large_errors
    return [np.isin(slipped, found.id[found.hint == "data_error"].astype(int)).mean()]
