"""Time offby.evaluate() on frames in a warm process: frames.py FOLDER, which holds the shapes."""

import json
import statistics
import sys
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import offby
from make import MODELS, part
from shapes import polars_queries


def seconds(calls, repeat):
    """The median of each, taken in turn, after one untimed round."""
    rounds = [[timeit.timeit(call, number=1) for call in calls.values()] for _ in range(repeat + 1)]
    return dict(zip(calls, map(statistics.median, zip(*rounds[1:], strict=True)), strict=True))


small = partial(offby.evaluate, part(0, 1000, np.random.default_rng(0), "plain").to_pandas())
calls = {
    "one model": partial(small, prediction="champion"),
    "three models": partial(small, prediction=MODELS, id="id", slices=["region"], cost={"under": 5}),
}
for name, taken in seconds(calls, 30).items():
    print(f"{'1,000 rows':20} {name:14} {1000 * taken:6.1f} ms")

folder = Path(sys.argv[1])
holdout, config = pl.read_parquet(folder / "holdout"), json.loads((folder / "holdout.yaml").read_text())
del config["predictions"], config["name"]
calls = {
    "offby": partial(offby.evaluate, holdout, config=config),
    "polars": partial(polars_queries, holdout.lazy(), whole=True),
    "polars-core": partial(polars_queries, holdout.lazy(), whole=False),
}
for name, taken in (found := seconds(calls, 5)).items():
    print(f"{'holdout frame':20} {name:14} {taken:6.2f} s  {taken / found['offby']:.2f}x offby's time")
