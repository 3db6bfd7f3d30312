"""How soon and how truly `against: reference` sees a change, with offby run night by night: nights.py [RUNS]."""

import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

import offby
from trials import QUICK, dates, flights, persistent

REFERENCE, ROWS = 28, 2000
SHARES = np.array([0.25, 0.18, 0.14, 0.11, 0.09, 0.08, 0.06, 0.04, 0.03, 0.02])
SCALES = np.array([0.8, 0.9, 1.8, 1.0, 1.1, 1.0, 0.7, 1.2, 0.9, 1.3])  # of each slice's errors
DOUBLED, GROWN = 5, 2
GATES = [{"metric": "mae", "against": "reference"}, {"metric": "mae", "against": "reference", "per": "part"}]
SETTINGS = {"name": "n", "time": "day", "slices": ["part"], "metrics": ["mae"], "decide_by": "mae", **QUICK}


def simulated(change, seed, nights, correlation=0.3):
    """The reference's days and then so many nights. Days differ by 8%, and by up to 10% with their weekday."""
    rng, days = np.random.default_rng(seed), np.arange(REFERENCE + nights)
    effects = np.exp(0.08 * persistent(rng, len(days), correlation)) * (1 + 0.1 * np.sin(2 * np.pi * days / 7))
    day = np.repeat(days, ROWS)
    night, part = np.maximum(day - REFERENCE + 1, 0), rng.choice(len(SHARES), len(day), p=SHARES)
    if change == "mix":
        part = np.where((night > 0) & (rng.random(len(day)) < 0.5), GROWN, part)
    factors = {"slice": 1 + (night > 0) * (part == DOUBLED), "all": 1 + 0.25 * (night > 0), "drift": 1 + 0.01 * night}
    errors = (
        rng.choice(flights().prediction - flights().actual, len(day))
        * effects[day]
        * SCALES[part]
        * factors.get(change, 1)
    )
    return pd.DataFrame({"day": dates(day), "part": part, "actual": 0.0, "prediction": errors})


@dataclass(frozen=True)
class Night:
    overall: bool  # whether that gate failed
    per_slice: bool
    three_deviations: bool  # whether any slice, or all rows, lies that far above its reference
    doubled_dated: bool  # whether the doubled slice is worse since within two days of the truth
    put_down_to_mix: bool


def nights_of(change, nights, seed, **design):
    frame = simulated(change, seed, nights, **design)
    sizes = frame.prediction.abs()
    daily = sizes.groupby([frame.day, frame.part]).mean().unstack().assign(all=sizes.groupby(frame.day).mean())
    alarms = (daily > daily[:REFERENCE].mean() + 3 * daily[:REFERENCE].std()).any(axis=1)[REFERENCE:]
    found = []
    with tempfile.TemporaryDirectory() as output:
        offby.evaluate(frame[: REFERENCE * ROWS], output=output, **SETTINGS).save()
        for day, alarm in alarms.items():
            result = offby.evaluate(frame[frame.day == day], output=output, gates=GATES, **SETTINGS)
            result.save()
            failed, changes = set(result.gates.gate[~result.gates.passed.fillna(True)]), result.changes
            since = pd.Timestamp(changes.since[changes.slice_value == str(DOUBLED)].iloc[0])
            is_dated = pd.notna(since) and abs(since - alarms.index[0]) <= pd.Timedelta(days=2)
            found.append(
                Night(1 in failed, 2 in failed, alarm, is_dated, "the mix changed" in result.verdict["message"])
            )
    return pd.DataFrame(found)


def kept_failing(runs):
    """The share of the nights, from each run's first failure on, that fail."""
    return runs[np.maximum.accumulate(runs, axis=1)].mean()


def main(runs=100):
    with ProcessPoolExecutor() as pool:

        def trial(change, nights, count=runs, **design):
            frames = list(pool.map(partial(nights_of, change, nights, **design), range(count)))
            found = {column: np.array([frame[column] for frame in frames]) for column in frames[0]}
            return found | {"either": found["overall"] | found["per_slice"]}

        def line(change, measure, ours, rule=None):
            print(f"| {change} | {measure} | {ours:.1%} | {'' if rule is None else f'{rule:.1%}'} |", flush=True)

        def within(change, found, nights, gates):
            rule = found["three_deviations"]
            for gate, words in gates.items():
                soon = (failures[:, :nights].any(axis=1).mean() for failures in (found[gate], rule))
                line(change, f"Runs in which {words} fails within {nights} nights", *soon)
                change = ""
            line("", "Nights that keep failing", min(kept_failing(found[gate]) for gate in gates), kept_failing(rule))

        print(f"| Change ({runs} runs) | Measure | offby | Three standard deviations |\n|---|---|---|---|")
        for words, correlation in (("None", 0.3), ("None, with a correlation of 0.6", 0.6)):
            found = trial(None, 30, 2 * runs if correlation == 0.3 else runs, correlation=correlation)
            line(words, "Nights on which a gate fails", found["either"].mean(), found["three_deviations"].mean())
        both = {"overall": "the overall gate", "per_slice": "the `per` gate"}
        within("One slice of 8% doubles", found := trial("slice", 10), 2, {"per_slice": both["per_slice"]})
        line("", "Runs that date it within 2 days, on the second night", found["doubled_dated"][:, 1].mean())
        within("Everything +25%", trial("all", 16), 10, both)
        within("+1% a day", trial("drift", 34), 30, both)
        found = trial("mix", 7)
        line(
            "Only the mix shifts",
            "Runs that put it down to mix, on the 7th night",
            found["put_down_to_mix"][:, -1].mean(),
        )
        line("", "Nights on which the `per` gate fails", found["per_slice"].mean())


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
