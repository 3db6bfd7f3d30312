"""What the tests share: data, files, and the command line."""

import io
import socket
import subprocess
import sys
import time
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from offby import cli as command_line
from offby.results.tables import SCHEMAS

ROOT = Path(__file__).parent.parent
CONFIGS, DATA = ROOT / "configs", ROOT / "data"
OFFBY = [sys.executable, "-m", "offby"]


def sample(rows=600, seed=0):
    rng = np.random.default_rng(seed)
    actual = rng.gamma(4, 10, rows) + 1
    return pd.DataFrame(
        {
            "id": np.arange(rows),
            "actual": actual,
            "a": actual * rng.lognormal(0, 0.2, rows),
            "b": actual * rng.lognormal(0.1, 0.3, rows),
            "region": rng.choice(["east", "north", "west"], rows),
            "store": rng.integers(0, 12, rows),
            "size": rng.uniform(0, 100, rows),
            "weight": rng.integers(0, 4, rows).astype(float),
            "when": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 60 * 24, rows), unit="h"),
        }
    )


def with_errors(errors, **columns):
    """A frame whose one model has exactly these errors."""
    return pd.DataFrame({"actual": np.zeros(len(errors)), "prediction": errors, **columns})


def share_of(trial, runs):
    """Of the seeds from 0, for each truth that a simulated trial gives."""
    return np.mean([trial(seed) for seed in range(runs)], axis=0)


def write(path, data, **options):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(
        pa.Table.from_pandas(data, preserve_index=False) if isinstance(data, pd.DataFrame) else pa.table(data),
        path,
        **options,
    )
    return path


def write_config(path="config.yaml", **settings):
    Path(path).write_text(yaml.safe_dump(settings, sort_keys=False))
    return Path(path)


def row(table, **equal):
    """The one row with these values, over all rows unless a slice is named."""
    if "slice_value" in table and not {"slice_value", "slice_by"} & set(equal):
        equal["slice_by"] = "(all)"
    for column, wanted in equal.items():
        table = table[table[column] == wanted]
    assert len(table) == 1, table
    return table.iloc[0]


def value(result, metric, **equal):
    return row(result.metrics, metric=metric, **equal).value


def counts(result):
    """Rows per slice, in the order of the tables."""
    bias = result.bias[(result.bias.slice_by != "(all)") & (result.bias.model == result.bias.model[0])]
    return list(zip(bias.slice_value, bias.n, strict=True))


def assert_same_tables(one, other, skip=("checks", "trend")):
    for name in (name for name in SCHEMAS if name not in skip):
        frames = (getattr(result, name).drop(columns="run_id") for result in (one, other))
        pd.testing.assert_frame_equal(*frames, rtol=1e-6, atol=1e-9, obj=name)
    assert (one.verdict["message"], one.rows) == (other.verdict["message"], other.rows)


@dataclass
class Outcome:
    code: int
    out: str
    err: str


def cli(*arguments):
    """The command line in this process, which spares each test a second of imports."""
    out, err = io.StringIO(), io.StringIO()
    with patch.object(sys, "argv", ["offby", *map(str, arguments)]), redirect_stdout(out), redirect_stderr(err):
        try:
            command_line.main()
        except SystemExit as end:
            return Outcome(end.code, out.getvalue(), err.getvalue())
    raise AssertionError("the command line must exit")


def process(*arguments, **options):
    done = subprocess.run([*OFFBY, *map(str, arguments)], capture_output=True, text=True, timeout=240, **options)
    return Outcome(done.returncode, done.stdout, done.stderr)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.25)
    return found
