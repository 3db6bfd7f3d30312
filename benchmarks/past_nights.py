"""Store so many nightly runs, and write the next night's input and config: past_nights.py FOLDER DAYS."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import offby

ROWS, SLICES = 20_000, 2000


def day(number):
    rng = np.random.default_rng(number)
    times = np.datetime64("2025-01-01", "s") + 86_400 * number + rng.integers(0, 86_400, ROWS)
    level = rng.lognormal(3, 0.5, ROWS)
    columns = {"id": number * ROWS + np.arange(ROWS), "time": times, "store": rng.integers(0, SLICES, ROWS)}
    return pd.DataFrame(columns | {"actual": level * rng.gamma(20, 1 / 20, ROWS), "prediction": level})


def main(folder, days):
    config = {"name": "night", "output": str(folder), "columns": {"id": "id", "time": "time"}, "slices": ["store"]}
    for number in range(days):
        offby.evaluate(day(number), config=config, report=False).save()
    day(days).to_parquet(folder / "tonight.parquet")
    gates = [{"metric": "mae", "against": "reference", **per} for per in ({}, {"per": "store"})]
    (folder / "tonight.yaml").write_text(json.dumps(config | {"predictions": "tonight.parquet", "gates": gates}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
