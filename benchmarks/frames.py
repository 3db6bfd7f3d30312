"""Time offby.evaluate() on 1,000 rows in a warm process, as in a tuning loop."""

import statistics
import timeit

import numpy as np

import offby
from make import MODELS, part

frame = part(0, 1000, np.random.default_rng(0), "plain").to_pandas()
calls = {
    "one model": {"prediction": "champion"},
    "three models": {"prediction": MODELS, "id": "id", "slices": ["region"], "cost": {"under": 5}},
}
for name, settings in calls.items():
    seconds = timeit.repeat(lambda settings=settings: offby.evaluate(frame, **settings).metrics, number=1, repeat=31)
    print(f"small-frame     {name:14} {1000 * statistics.median(seconds[1:]):6.1f} ms")
