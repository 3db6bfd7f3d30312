"""Train a model, evaluate it as a subflow, and promote it if its gates pass: python flows/train_and_evaluate.py."""

from pathlib import Path

import pandas as pd
from example_data import FLIGHTS
from prefect import flow, task

import offby

CONFIG = str(Path(__file__).with_name("training.yaml"))


@task
def train_and_predict(version: str) -> str:
    """Learn from October how far route_mean is off at each hour, and predict the rest of the year."""
    flights = pd.read_parquet(FLIGHTS)
    october = flights.sched_dep.dt.month == 10
    by_hour = (flights.actual - flights.route_mean)[october].groupby(flights.hour).mean()
    by_hour -= by_hour.mean()
    path = Path("results/_example_models", version, "predictions.parquet")
    path.parent.mkdir(parents=True, exist_ok=True)
    flights[~october].assign(candidate=lambda rows: rows.route_mean + rows.hour.map(by_hour)).to_parquet(path)
    return str(path)


@flow(log_prints=True)
def train_and_evaluate(version: str) -> None:
    predictions = train_and_predict(version)
    result = offby.evaluation_flow(CONFIG, predictions, labels={"version": version})  # raises offby.GateFailed
    print(f"Promoting {version}. {result.verdict['message']}")


if __name__ == "__main__":
    train_and_evaluate("v1")
