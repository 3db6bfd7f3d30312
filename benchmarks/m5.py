"""A job of M5's size: 30,490 series × 28 days and 4 models, scored at 12 levels. The sales are made up.

    m5.py make FOLDER                    writes the forecasts, 1,913 days of history, and offby's two configs
    m5.py peer FOLDER plain|scaled OUT   sums in pandas and scores with utilsforecast
    m5.py agree RESULTS OUT              holds offby's `levels` to the peer's values

`plain` is MAE, RMSE and bias per series. `scaled` adds RMSSE, which with the weights is the competition's WRMSSE.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd

ITEMS, STORES, HISTORY, HORIZON = 3049, 10, 1913, 28
MODELS = ["ets", "lightgbm", "croston", "naive"]
PLAIN = ["mae", "rmse", "bias"]
LEVELS = {
    "_".join(keys) or "total": list(keys)
    for keys in [
        *([], ["state"], ["store"], ["category"], ["department"]),
        *([place, group] for place in ("state", "store") for group in ("category", "department")),
        *(["item"], ["item", "state"], ["item", "store"]),
    ]
}


def make(folder):
    import pyarrow as pa
    import pyarrow.parquet as pq

    folder.mkdir(parents=True)
    rng, (store, item) = np.random.default_rng(0), np.divmod(np.arange(ITEMS * STORES), ITEMS)
    codes = {"item": item, "store": store, "state": store % 3, "department": item % 7, "category": item % 7 % 3}
    series = pd.DataFrame({name: [f"{name}_{code}" for code in column] for name, column in codes.items()})
    series = series.assign(unique_id=series.item + "_" + series.store).astype("category")
    rates, days = rng.lognormal(-0.5, 1.2, len(series)), pd.date_range("2011-01-29", periods=HISTORY + HORIZON)
    weekly = 1 + 0.2 * np.sin(2 * np.pi * days.day_of_week.to_numpy() / 7)
    for number, chosen in enumerate(np.array_split(np.arange(len(series)), STORES)):
        sales = rng.poisson(np.outer(rates[chosen], weekly[:HISTORY])).astype(float).ravel()
        names = pa.array(series.unique_id.astype(str).iloc[chosen]).dictionary_encode()
        history = {"unique_id": names.take(np.repeat(np.arange(len(chosen)), HISTORY)), "y": sales}
        (folder / "history").mkdir(exist_ok=True)
        pq.write_table(
            pa.table(history | {"ds": np.tile(days[:HISTORY], len(chosen))}), folder / f"history/{number}.parquet"
        )
    rows = series.assign(weight=rates * rng.uniform(1, 9, len(series))).merge(
        pd.DataFrame({"ds": days[HISTORY:]}), how="cross"
    )
    means = np.outer(rates, weekly[HISTORY:]).ravel()
    rows["y"] = rng.poisson(means).astype(float)
    for number, model in enumerate(MODELS, 1):
        rows[model] = means * np.repeat(rng.lognormal(0, 0.1 * number, len(series)), HORIZON)
    rows.to_parquet(folder / "forecasts.parquet")
    config = {
        "name": "m5",
        "predictions": "forecasts.parquet",
        "columns": {"predictions": MODELS, "weight": "weight"},
        "levels": {name: [*keys, "ds"] for name, keys in LEVELS.items()},
        "metrics": [f"per_series({metric})" for metric in PLAIN],
        "decide_by": "per_series(rmse)",
        "report": False,
    }
    scaled = {"training": {"path": "history"}, "metrics": [*config["metrics"], "per_series(rmsse)"]}
    (folder / "plain.yaml").write_text(json.dumps(config))
    (folder / "scaled.yaml").write_text(json.dumps(config | scaled | {"decide_by": "per_series(rmsse)"}))


def peer(folder, job, out):
    from functools import partial

    from utilsforecast import losses
    from utilsforecast.evaluation import evaluate

    rows = pd.read_parquet(folder / "forecasts.parquet")
    series = rows.drop_duplicates("unique_id").sort_values("unique_id")
    metrics = [getattr(losses, name) for name in PLAIN] + [partial(losses.rmsse, seasonality=1)] * (job == "scaled")
    history = pd.read_parquet(folder / "history") if job == "scaled" else None
    if history is not None:
        history["unique_id"] = history.unique_id.cat.set_categories(rows.unique_id.cat.categories)

    def summed(frame, groups, columns):
        frame = frame.assign(unique_id=groups[frame.unique_id.cat.codes])
        is_bottom = groups.max() + 1 == len(groups)
        return (
            frame[["unique_id", "ds", *columns]]
            if is_bottom
            else frame.groupby(["unique_id", "ds"], as_index=False)[columns].sum()
        )

    found = {}
    for name, keys in LEVELS.items():
        groups = series.groupby(keys, observed=True).ngroup().to_numpy() if keys else np.zeros(len(series), int)
        past = None if history is None else summed(history, groups, ["y"])
        scores = evaluate(summed(rows, groups, ["y", *MODELS]), metrics, MODELS, past)
        weights = np.bincount(groups, series.weight)[scores.unique_id]
        found[name] = scores[MODELS].mul(weights, axis=0).groupby(scores.metric).sum() / series.weight.sum()
    pd.concat(found, names=["level"]).to_parquet(out)


def agree(results, out):
    theirs = pd.read_parquet(out).stack()
    ours = pd.read_parquet(max(results.glob("m5/*/levels.parquet")))
    ours["metric"] = ours.metric.str.removeprefix("per_series(").str.removesuffix(")")
    np.testing.assert_allclose(ours.set_index(["level", "metric", "model"]).value[theirs.index], theirs, 1e-9)


if __name__ == "__main__":
    command, path, *more = sys.argv[1:]
    {"make": make, "peer": peer, "agree": agree}[command](Path(path), *more)
