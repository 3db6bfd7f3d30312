"""Each night, evaluate the newest week of a folder that is partitioned by date.

The history keeps the earlier days, so the gates compare with their reference without reading it. A week, not a day,
lets late outcomes in.

Run it once with `python flows/nightly.py`, or on its schedule with `python flows/nightly.py serve`.
"""

import sys
from pathlib import Path

from example_data import daily_partitions
from prefect import flow

import offby

CONFIG = str(Path(__file__).with_name("partitioned.yaml"))


@flow(log_prints=True)
def nightly(folder: str, days: int = 7) -> None:
    # `last` takes the newest partitions that exist. `last_days` would count back from today, and refuse a stale folder.
    result = offby.evaluation_flow(CONFIG, folder, partitions={"date": {"last": days}})
    print(result.verdict["message"])


if __name__ == "__main__":
    if sys.argv[1:] == ["serve"]:
        nightly.serve(cron="0 6 * * *", parameters={"folder": daily_partitions()})
    else:
        nightly(daily_partitions())
