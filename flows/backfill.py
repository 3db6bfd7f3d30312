"""Evaluate past weeks one by one, oldest first, to give a new evaluation a history: python flows/backfill.py.

A second start skips the weeks that are done, since their input and settings are unchanged.
"""

from datetime import date, timedelta
from pathlib import Path

from example_data import daily_partitions
from prefect import flow

import offby

CONFIG = str(Path(__file__).with_name("partitioned.yaml"))


@flow(log_prints=True)
def backfill(folder: str, first: date, weeks: int) -> None:
    for start in (first + timedelta(weeks=week) for week in range(weeks)):
        days = {"from": str(start), "to": str(start + timedelta(days=6))}
        try:
            offby.evaluation_flow(CONFIG, folder, partitions={"date": days}, labels={"week": str(start)})
        except offby.GateFailed as failure:  # a bad week is part of the history, and its results are stored
            print(f"Week of {start}: {failure}")


if __name__ == "__main__":
    backfill(daily_partitions(), date(2013, 10, 7), weeks=3)
