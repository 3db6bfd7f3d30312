"""Jobs that are large in models or slices, under a budget of 2 GB: memory.py DATA_FOLDER OUTPUT_FOLDER."""

import json
import os
import subprocess
import sys
import time
from multiprocessing import Process
from pathlib import Path

# Rows, models, slices and threads.
CASES = [
    (1_000_000, 40, 10, 2),
    (1_000_000, 100, 10, 2),
    (10_000_000, 3, 20_000, 32),
    (2_000_000, 2, 499_000, 2),
    (200_000, 100, 19_900, 2),
]


def make(file, rows, models, slices):
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq

    rng = np.random.default_rng(0)
    actual, at = rng.gamma(3, 10, rows), np.datetime64("2026-01-01", "s") + rng.integers(0, 60 * 86_400, rows)
    columns = {"id": np.arange(rows), "actual": actual, "store": rng.permutation(rows) % slices, "at": at}
    pq.write_table(pa.table(columns | {model: actual * rng.lognormal(0, 0.3, rows) for model in models}), file)


def main(folder, output):
    folder.mkdir(parents=True, exist_ok=True)
    for rows, count, slices, threads in CASES:
        file, models = folder / f"{rows}-{count}-{slices}.parquet", [f"m{number}" for number in range(count)]
        if not file.exists():  # in a process of its own, since a child's peak memory starts from its parent's
            (maker := Process(target=make, args=(file, rows, models, slices))).start()
            maker.join()
        columns = {"predictions": models, "id": "id", "time": "at"}
        config = {"columns": columns, "slices": ["store"], "threads": threads, "memory": "2GB", "output": str(output)}
        (output / "config.yaml").write_text(json.dumps(config))
        command, start = [sys.executable, "-m", "offby", "evaluate", file, "-c", output / "config.yaml"], time.time()
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        outcome = {0: "done", 3: "refused"}.get(os.waitstatus_to_exitcode(status), "FAILED")
        job = f"{rows:,} rows, {count} models, {slices:,} slices, {threads} threads"
        print(f"{job:60} {outcome:8} {time.time() - start:6.1f} s {usage.ru_maxrss / 1e3:7,.0f} MB", flush=True)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
