"""Stands in for a team's own prediction store, so that the flows run as they are."""

from pathlib import Path

import pandas as pd

FLIGHTS = Path(__file__).parent.parent / "data" / "flights.parquet"


def daily_partitions(folder: str = "results/_example_input") -> str:
    """The flights as FOLDER/date=2013-10-01/..., written on first use."""
    if not Path(folder).exists():
        flights = pd.read_parquet(FLIGHTS)
        flights.assign(date=flights.sched_dep.dt.strftime("%Y-%m-%d")).to_parquet(folder, partition_cols=["date"])
    return folder
