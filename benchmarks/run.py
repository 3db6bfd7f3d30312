"""Time offby against hand-written queries, as whole processes taken in turn: run.py [CASE ...].

A case of the job first checks that the results agree. Each reports the median of each side's time and its peak memory.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import yaml

import shapes

HERE = Path(__file__).parent
OFFBY = [sys.executable, "-m", "offby"]
IMPORT = [sys.executable, "-c", "import pandas, pandera.pandas"]
FRESH = "(fresh)"  # in a command, a new folder each time, so that no run has the earlier ones as its history
PLAIN = ["polars", "duckdb"]


@dataclass
class Case:
    rows: int
    shape: str = "plain"
    peers: list = field(default_factory=lambda: PLAIN)
    columns: dict = field(default_factory=dict)
    settings: dict = field(default_factory=dict)


CASES = {
    "job": Case(50_000_000, peers=[*PLAIN, "polars-rollup", "duckdb-rollup"]),
    "rows-10m": Case(10_000_000),
    "rows-100m": Case(100_000_000, peers=[]),
    "wide-slice": Case(20_000_000, "wide-slice"),
    "models": Case(
        20_000_000,
        "models",
        columns={"predictions": ["champion", "challenger", "naive", *(f"variant_{at}" for at in range(17))]},
    ),
    "weights": Case(20_000_000, "weights", columns={"weight": "weight"}),
    "clusters": Case(20_000_000, "clusters", columns={"cluster": "customer"}),
    "text-ids": Case(20_000_000, "text-ids"),
    "plain-strings": Case(20_000_000, "plain-strings"),
    "small-files": Case(20_000_000, "small-files"),
    "one-row-group": Case(20_000_000, "one-row-group"),
    "unused-columns": Case(20_000_000, "unused-columns"),
    "long": Case(20_000_000, "long", ["duckdb"], {"predictions": "prediction", "model": "model"}),
    "dask": Case(100_000_000, peers=[], settings={"dask": "local"}),
}


def timed(command):
    """Seconds and peak megabytes of one process."""
    command = [str(part).replace(FRESH, uuid.uuid4().hex) for part in command]
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Failed: {' '.join(map(str, command))}")
    return time.perf_counter() - start, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def race(name, commands, repeats, check=None):
    """The first command against the others. An untimed run warms the caches, or a round gives the results to check."""
    for command in list(commands.values())[: None if check else 1]:
        timed(command)
    if check:
        check()
    rounds = [{side: timed(command) for side, command in commands.items()} for _ in range(repeats)]
    first = next(iter(commands))
    for side in commands:
        seconds, peak = statistics.median(r[side][0] for r in rounds), max(r[side][1] for r in rounds)
        ratio = statistics.median(r[side][0] / r[first][0] for r in rounds)
        print(
            f"{name:20} {side:14} {seconds:6.2f} s {peak:7,.0f} MB"
            + f"  {ratio:.2f}x {first}'s time" * (side != first),
            flush=True,
        )


def agree(results, *peers):
    """Every value of every slice, to 1e-9."""
    import numpy as np
    import pandas as pd

    ours = pd.read_parquet(max(results.glob("bench/*/metrics.parquet")))
    ours = ours.pivot(index=["model", "slice_value"], columns="metric", values="value")
    for peer in peers:
        theirs = pd.read_parquet(peer)
        keys = theirs[["channel", "region", "category", "city", "store"]].astype("str").fillna("").add(", ").sum(axis=1)
        theirs["slice_value"] = keys.str.replace(r"(, )+", ", ", regex=True).str.strip(", ").replace("", "(all)")
        theirs = theirs.set_index(["model", "slice_value"])
        assert len(theirs) == len(ours), f"{peer}: {len(theirs)} slices against {len(ours)}"
        for metric in set(ours) & set(theirs):
            expected = theirs[metric].astype(float)[theirs.n > 2 * (metric == "r2")]  # theirs cancels digits there
            np.testing.assert_allclose(
                ours[metric][expected.index], expected, 1e-7 if metric == "r2" else 1e-9, 1e-11, err_msg=metric
            )


def against_peers(name, options, scratch):
    case = CASES[name]
    rows = int(case.rows * options.scale)
    data = options.data / f"{case.shape}-{rows}"
    if not data.exists():
        subprocess.run(
            [sys.executable, HERE / "make.py", draft := data.with_suffix(".draft"), str(rows), case.shape], check=True
        )
        draft.rename(data)
    config = yaml.safe_load((HERE / "job.yaml").read_text()) | {"report": False} | case.settings
    config["columns"] |= case.columns
    (scratch / "job.yaml").write_text(json.dumps(config))
    commands = {"offby": [*OFFBY, "evaluate", data, "-c", scratch / "job.yaml", "--out", scratch]}
    commands |= {
        peer: [sys.executable, HERE / "peers.py", peer, data, scratch / f"{peer}.parquet", case.shape]
        for peer in case.peers
    }
    # In a process of its own, since a child's peak memory starts from its parent's.
    check = [sys.executable, __file__, "--agree", scratch, *(scratch / f"{peer}.parquet" for peer in case.peers)]
    race(name, commands, options.repeats, partial(timed, check))


def production(shape, options, scratch):
    """Default metrics, a time column and the report. `tests/` holds these layouts to the results of a wide file."""
    data, peers = shapes_folder(options), [*PLAIN, *(f"{peer}-core" for peer in PLAIN)]
    commands = {"offby": [*OFFBY, "evaluate", "-c", data / f"{shape}.yaml", "--out", scratch / FRESH]}
    commands |= {peer: [sys.executable, HERE / "shapes.py", peer, shape, data] for peer in peers}
    race(f"shape-{shape}", commands | ({"import": IMPORT} if shape == "holdout" else {}), options.repeats)


def shapes_folder(options):
    data = options.data / "shapes"
    if not data.exists():
        subprocess.run([sys.executable, HERE / "shapes.py", "make", draft := data.with_suffix(".draft")], check=True)
        draft.rename(data)
    return data


def levels(job, options, scratch):
    data, script, theirs = options.data / "m5", [sys.executable, HERE / "m5.py"], scratch / "peer.parquet"
    if not data.exists():
        subprocess.run([*script, "make", draft := data.with_suffix(".draft")], check=True)
        draft.rename(data)
    commands = {"offby": [*OFFBY, "evaluate", "-c", data / f"{job}.yaml", "--out", scratch]}
    commands["utilsforecast"] = [*script, "peer", data, job, theirs]
    race(f"m5-{job}", commands, options.repeats, partial(timed, [*script, "agree", scratch, theirs]))


def startup(options, scratch):
    flights = ["-c", HERE.parent / "configs/flights.yaml", "--out", scratch]
    commands = {"import": IMPORT, "--help": [*OFFBY, "--help"]}
    commands |= {"evaluate": [*OFFBY, "evaluate", *flights], "run": [*OFFBY, "run", *flights, "--force"]}
    os.environ["PREFECT_HOME"] = str(scratch / "prefect")
    timed(commands["run"])  # which makes Prefect's database
    race("startup", commands, options.repeats)
    seconds, _ = timed(["env", f"NUMBA_CACHE_DIR={scratch / 'compiled'}", *commands["evaluate"]])
    print(f"{'startup':20} {'first run':14} {seconds:6.2f} s")


def history(options, scratch):
    """A stored run is copied under new ids, since a thousand real ones would take a quarter of an hour."""
    evaluate = {
        n: [*OFFBY, "evaluate", "-c", HERE.parent / "configs/flights.yaml", "--out", scratch / str(n)]
        for n in (10, 1000)
    }
    for runs, command in evaluate.items():
        timed(command)
        [first] = (scratch / str(runs)).glob("flights/2*")
        for at in range(runs - 1):
            copy = shutil.copytree(first, first.with_name(f"20200101-000000-{at:06d}-copy"))
            (copy / "run.json").write_text((first / "run.json").read_text().replace(first.name, copy.name))
    race("history", {f"{n} runs": [*OFFBY, "history", scratch / str(n)] for n in evaluate}, options.repeats)
    race("next evaluation", {f"{n} runs": command for n, command in evaluate.items()}, options.repeats)


def night(options, scratch):
    """Tonight's 20,000 rows in 2,000 slices, after a month and a year of such nights."""
    commands = {}
    for days in (30, 365):
        subprocess.run([sys.executable, HERE / "past_nights.py", scratch / str(days), str(days)], check=True)
        commands[f"{days} nights"] = [*OFFBY, "evaluate", "-c", scratch / str(days) / "tonight.yaml"]
    race("night", commands, options.repeats)


def frames(options, scratch):
    subprocess.run([sys.executable, HERE / "frames.py", shapes_folder(options)], check=True)


def memory(options, scratch):
    subprocess.run([sys.executable, HERE / "memory.py", options.data / "memory", scratch], check=True)


def main():
    jobs = {name: partial(against_peers, name) for name in CASES} | {
        **{f"shape-{shape}": partial(production, shape) for shape in shapes.SHAPES},
        **{f"m5-{job}": partial(levels, job) for job in ("plain", "scaled")},
        "startup": startup,
        "history": history,
        "night": night,
        "frames": frames,
        "memory": memory,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(jobs)} (default: all)")
    parser.add_argument(
        "--data", type=Path, default=Path(tempfile.gettempdir()) / "offby-benchmark", help="kept for the next time"
    )
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="a factor on every number of rows")
    parser.add_argument("--agree", type=Path, nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.agree:
        agree(*options.agree)
        return
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    for name in options.cases or jobs:
        with tempfile.TemporaryDirectory() as scratch:
            jobs[name](options, Path(scratch))


if __name__ == "__main__":
    main()
