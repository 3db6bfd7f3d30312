"""How often offby is right about its own uncertainty: simulate.py [RUNS]. Seeded, and through the public API."""

import sys
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial

import numpy as np
import pandas as pd

import forecast_trials as more
import offby
import trials
from trials import QUICK


@cache
def flights_errors():
    errors = (trials.flights().prediction - trials.flights().actual).to_numpy()
    return (errors - errors.mean()) / errors.std()


# Each has mean 0 and variance 1.
ERRORS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "Laplace": lambda rng, n: rng.laplace(size=n) / np.sqrt(2),
    "flights": lambda rng, n: rng.choice(flights_errors(), n),
}


def mean_size(kind):
    return {"normal": np.sqrt(2 / np.pi), "Laplace": np.sqrt(0.5)}.get(kind) or np.abs(flights_errors()).mean()


def independent(kind, rows, rng):
    return ERRORS[kind](rng, rows), ERRORS[kind](rng, rows), mean_size(kind), {}


def clustered(rng):
    """40 clusters of lognormal size. A cluster's own effect is a fifth of the variance."""
    cluster = np.repeat(np.arange(40), np.ceil(rng.lognormal(3, 1, 40)).astype(int))
    a, b = (np.sqrt(0.2) * rng.normal(size=40)[cluster] + np.sqrt(0.8) * rng.normal(size=len(cluster)) for _ in "ab")
    return a, b, mean_size("normal"), {"cluster": cluster}


def daily(rng):
    """91 days of 50 rows. The days' effects, half of the variance, have a correlation of 0.4 from day to day."""

    def errors():
        effects = rng.normal(size=91)
        for at in range(1, 91):
            effects[at] = 0.4 * effects[at - 1] + np.sqrt(1 - 0.4**2) * effects[at]
        return np.sqrt(0.5) * (effects[day] + rng.normal(size=len(day)))

    day = np.repeat(np.arange(91), 50)
    time = np.datetime64("2025-01-01T00") + (24 * day + rng.integers(0, 24, len(day))).astype("timedelta64[h]")
    return errors(), errors(), mean_size("normal"), {"time": time.astype("datetime64[s]")}


def covered(draw, seed):
    """Whether the intervals of MAE, bias, MSE and the paired difference in MAE hold the true values."""
    a, b, size, columns = draw(np.random.default_rng(seed))
    frame = pd.DataFrame({"actual": 0.0, "a": a, "b": 1.2 * b, **columns})
    roles = {name: name for name in columns}
    result = offby.evaluate(
        frame, prediction=["a", "b"], metrics=["mae", "bias", "mse"], decide_by="bias", **roles, **QUICK
    )
    rows = [*result.metrics[:3].itertuples(), next(result.comparisons.itertuples())]
    return [row.ci_low <= truth <= row.ci_high for row, truth in zip(rows, (size, 0, 1, 0.2 * size), strict=True)]


def flagged(kind, rows, shift, seed):
    """Among 200 slices: with no shift, whether any is called biased; else whether the shifted one is."""
    part = np.repeat(np.arange(200), rows)
    errors = ERRORS[kind](np.random.default_rng(seed), len(part)) + shift * (part == 0)
    frame = pd.DataFrame({"actual": 0.0, "prediction": errors, "part": part})
    direction = offby.evaluate(frame, slices=["part"], metrics=["bias"], decide_by="bias", **QUICK).bias.direction
    return [direction[1] == ("over" if shift > 0 else "under") if shift else (direction != "unclear").any()]


def discovered(kind, planted, seed, rows=200_000, days=0):
    """With errors doubled in 2% of the rows, whether that slice ranks first; else whether anything is found."""
    rng = np.random.default_rng(seed)
    columns = {f"c{at}": rng.integers(0, size, rows) for at, size in enumerate([5, 10, 2, 3, 8, 20])}
    columns |= {"x": rng.normal(size=rows), "z": rng.uniform(size=rows)}
    errors = ERRORS[kind](rng, rows) * (1 + planted * ((columns["c0"] == 1) & (columns["c1"] == 7)))
    frame, roles = pd.DataFrame({"actual": 0.0, "prediction": errors, **columns}), {}
    if days:  # each day shifts and stretches all its errors
        frame["day"], roles = rng.integers(0, days, rows), {"time": "day"}
        frame["prediction"] = errors * rng.lognormal(0, 0.3, days)[frame.day] + rng.normal(0, 0.3, days)[frame.day]
    found = offby.evaluate(frame, discover=list(columns), metrics=["rmse"], **roles, **QUICK).findings
    return [len(found) > 0 and (not planted or (found.slice_by[0], found.slice_value[0]) == ("c0, c1", "1, 7"))]


COVERAGE = {
    "200 independent normal errors": partial(independent, "normal", 200),
    "200 independent Laplace errors": partial(independent, "Laplace", 200),
    "40 clusters of very unequal size": clustered,
    "91 days, day-to-day correlation 0.4": daily,
    "30 normal errors": partial(independent, "normal", 30),
    "10 normal errors": partial(independent, "normal", 10),
    "1,000 skewed (flights) errors": partial(independent, "flights", 1000),
    "200 skewed errors": partial(independent, "flights", 200),
    "30 skewed errors": partial(independent, "flights", 30),
}
CLAIMS = {
    "Any of 200 unbiased slices called biased: 100 normal errors each": partial(flagged, "normal", 100, 0),
    "The same: 100 flights errors each": partial(flagged, "flights", 100, 0),
    "The same: 1,000 flights errors each": partial(flagged, "flights", 1000, 0),
    "One of those 1,000-row slices found when shifted up by half a standard deviation": partial(
        flagged, "flights", 1000, 0.5
    ),
    "The same, shifted down": partial(flagged, "flights", 1000, -0.5),
    "A 100-row slice of flights errors found when shifted up as far": partial(flagged, "flights", 100, 0.5),
    "The same 100 rows, shifted down": partial(flagged, "flights", 100, -0.5),
    "Any finding in 200,000 rows and 8 columns with nothing planted: normal errors": partial(
        discovered, "normal", False
    ),
    "The same: flights errors": partial(discovered, "flights", False),
    "The same, with good and bad days and `time` set": partial(discovered, "flights", False, days=90),
    "A planted two-column slice (2% of rows, errors doubled) ranks first: normal errors": partial(
        discovered, "normal", True
    ),
    "The same planted slice: flights errors": partial(discovered, "flights", True),
}


BACKTESTS = {
    "200 series × 28 days; a fifth of the variance shared per day, a tenth per series": trials.panel,
    "The same with a day-to-day correlation of 0.7": partial(trials.panel, correlation=0.7),
    "The same with 4 series": partial(trials.panel, series=4),
    "The same with 4 days": partial(trials.panel, days=4),
    "The same with 2 series": partial(trials.panel, series=2),
    "50 series × 4 days, on each of which each model's errors have another size": trials.stormy,
    "50 series × 28 cutoffs with 7 overlapping horizons": partial(trials.overlapping, series=50),
}
sizes, by_day = trials.different_sizes, trials.daily_slices
FALSE_CLAIMS = {
    "A winner: 5 repeats of cross-validation, with `id: [row, repeat]`": trials.repeated_folds,
    "A winner: rare huge errors, by RMSE": trials.rare_huge_errors,
    "A finding: the backtest sliced by weekday": partial(trials.sliced_panel, [{"column": "ds", "by": "weekday"}]),
    "The same by day": partial(trials.sliced_panel, [{"column": "ds", "by": "day"}]),
    "The same by series": partial(trials.sliced_panel, ["unique_id"]),
    "A finding: 95% zeros, 100 slices of 60 rows, the true mean predicted": trials.mostly_zeros,
    "A finding: a perfect model, 30 slices of 1 to 1,000 in size, proportional noise": partial(
        sizes, "proportional", None
    ),
    "The same with Poisson noise": partial(sizes, "Poisson", None),
    "The same with overdispersed counts": partial(sizes, "overdispersed", None),
    "The same with lognormal noise of σ = 1": partial(sizes, "skewed", None),
    "The same with a floor of noise": partial(sizes, "with a floor", None),
    "The same in 8 slices, so that the floor shows in the smallest alone": partial(
        sizes, "with a floor", None, slices=8
    ),
    "A finding: 50 slices over 28 days, each drifting with a correlation of 0.7": partial(by_day, 0, correlation=0.7),
    "The same with 0.9": partial(by_day, 0, correlation=0.9),
    "A 10% gate on MAE fails: equal models, 50 slices of 60 rows": partial(trials.gate_per_slice, False, 1),
    "The same with `clearly`": partial(trials.gate_per_slice, True, 1),
    "A `data_error`: 20,000 clean lognormal rows": partial(trials.clean_tail, "lognormal"),
    "The same, Pareto": partial(trials.clean_tail, "Pareto"),
}
FAULTS = {
    "Ranks first: the third smallest of those 30 slices 50% over, proportional noise": partial(
        sizes, "proportional", "over"
    ),
    "The same with Poisson noise": partial(sizes, "Poisson", "over"),
    "Twice as noisy instead, proportional noise": partial(sizes, "proportional", "noisy"),
    "The same in the smallest slice": partial(sizes, "proportional", "noisy", faulty=0),
    "Twice as noisy, Poisson noise": partial(sizes, "Poisson", "noisy"),
    "Found: one of 50 slices off by half a standard deviation, 28 days of 10 rows": partial(by_day, 0.5),
    "The same with a fifth of the variance shared per day": partial(by_day, 0.5, shared=0.2),
    "Ranks first: one of 200 series off by 10 standard deviations, sliced by series": trials.one_series_off,
    "A `clearly` gate fails: one of 50 slices of 60 rows 2.5 times as bad": partial(trials.gate_per_slice, True, 2.5),
    "Called a `data_error`: 3 flights delays of 20 minutes or more, multiplied by 100": partial(
        trials.slipped_delays, 3
    ),
    "The same with 30 such delays": partial(trials.slipped_delays, 30),
}

SUMMED = {
    "The first backtest, summed to 10 unequal groups by day": partial(more.at_level, "group_day", trials.panel),
    "To those groups by week": partial(more.at_level, "group_week", trials.panel),
    "To the total by day, with a correlation of 0.7": partial(
        more.at_level, "day", partial(trials.panel, correlation=0.7)
    ),
    "To each series' total": partial(more.at_level, "series", trials.panel),
    "The same with both models over by half a standard deviation": partial(
        more.at_level, "series", trials.panel, bias=0.5
    ),
    "Overlapping horizons, to each series' total per cutoff": partial(
        more.at_level, "series", partial(trials.overlapping, series=50)
    ),
    "`per_series(mae)` of 200 series, lognormal weights of σ = 1": partial(more.weighted_series, 1),
    "The same with σ = 2": partial(more.weighted_series, 2),
}
BANDS_AND_PRICES = {
    "`band_fails` in any of 40 unequal slices: true bands, lognormal actuals": partial(more.bands, False),
    "The same with a third of the variance shared per day": partial(more.bands, False, shared=1 / 3),
    "The same with counts, most of them zero": partial(more.bands, False, shared=1 / 3, counts=True),
    "A slice of 140 rows found whose band is half as wide": partial(more.bands, True),
    "`actual_to_expected` covered: 20,000 policies, 5% with a lognormal claim of σ = 1": partial(
        more.actual_to_expected, 20_000, 1
    ),
    "The same with 1,000 policies": partial(more.actual_to_expected, 1000, 1),
    "The same with 5,000 policies and σ = 2": partial(more.actual_to_expected, 5000, 2),
    "Recalibrating advised: the true premium of 20,000 policies, by Tweedie deviance": partial(
        more.priced, 20_000, "tweedie_deviance(1.5)", False
    ),
    "The same with 2,000 policies": partial(more.priced, 2000, "tweedie_deviance(1.5)", False),
    "The same by RMSE": partial(more.priced, 2000, "rmse", False),
    "The same for a weak but calibrated forecast with shared days, by RMSE": partial(more.weak_forecast, "rmse"),
    "The same by MAE": partial(more.weak_forecast, "mae"),
    "The same for 20,000 policies whose relativities are raised to the power 2.5": partial(
        more.priced, 20_000, "tweedie_deviance(1.5)", True
    ),
}


def main(runs=2400):
    with ProcessPoolExecutor() as pool:

        def line(name, trial, count):
            rates = np.mean(list(pool.map(trial, range(count), chunksize=25)), axis=0)
            print(f"| {name} | {' | '.join(f'{rate:.1%}' for rate in rates)} |", flush=True)

        print(f"| Data ({runs:,} runs) | MAE | Bias | MSE | Paired MAE difference |\n|---|---|---|---|---|")
        for name, draw in COVERAGE.items():
            line(name, partial(covered, draw), runs)
        print(f"\n| Claim ({runs // 6:,} runs) | Share of runs |\n|---|---|")
        for name, trial in CLAIMS.items():
            line(name, trial, runs // 6)
        print(f"\n| Backtest of equal models ({runs // 3:,} runs) | A winner | Bias covered |\n|---|---|---|")
        for name, draw in BACKTESTS.items():
            line(name, partial(trials.backtest, draw), runs // 3)
        print(f"\n| Lognormal target ({runs:,} runs) | RMSE covered | `sure` passes at the truth |\n|---|---|---|")
        for rows in (200, 2000):
            line(f"{rows:,} rows", partial(trials.lognormal_rmse, rows), runs)
        for title, table in (("Nothing to find", FALSE_CLAIMS), ("Something to find", FAULTS)):
            print(f"\n| {title} ({runs // 3:,} runs) | Share of runs |\n|---|---|")
            for name, trial in table.items():
                line(name, trial, runs // 3)
        print(f"\n| Levels and weighted series ({runs // 6:,} runs) | A winner | Covered |\n|---|---|---|")
        for name, trial in SUMMED.items():
            line(name, trial, runs // 6)
        print(f"\n| Bands and prices ({runs // 6:,} runs) | Share of runs |\n|---|---|")
        for name, trial in BANDS_AND_PRICES.items():
            line(name, trial, runs // 6)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
