"""Train a challenger, compare it with the champion on the same rows, and promote it only if offby would ship it.

    python flows/train_and_evaluate.py v1 hour    # learns from the hour of departure, and is promoted
    python flows/train_and_evaluate.py v2 origin  # learns less from the airport, and is refused

Put your own model and registry in place of `Model`, `train` and `REGISTRY`. The rest can stay as it is.
"""

import json
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

import pandas as pd
from example_data import FLIGHTS
from prefect import flow, task

import offby

CONFIG = str(Path(__file__).with_name("training.yaml"))
REGISTRY = Path("results/_example_models")
CHAMPION = REGISTRY / "champion.json"


@dataclass(frozen=True)
class Model:
    """The mean delay for each value of one feature."""

    version: str
    feature: str
    means: dict[str, float]
    otherwise: float

    def predict(self, flights: pd.DataFrame) -> pd.Series:
        return flights[self.feature].astype(str).map(self.means).astype(float).fillna(self.otherwise)


@task
def train(version: str, feature: str) -> Model:
    october = pd.read_parquet(FLIGHTS).query("sched_dep.dt.month == 10")
    means = october.actual.groupby(october[feature].astype(str)).mean().dropna()
    return Model(version, feature, means.to_dict(), october.actual.mean())


@task
def load_champion() -> Model:
    """Until a model has been promoted, the one to beat says that every flight is on time."""
    return Model(**json.loads(CHAMPION.read_text())) if CHAMPION.exists() else Model("on-time", "hour", {}, 0.0)


@task
def predict(model: Model, path: Path) -> str:
    """On rows that neither model has seen. The champion predicts them anew, since they change from run to run."""
    holdout = pd.read_parquet(FLIGHTS).query("sched_dep.dt.month > 10")
    path.parent.mkdir(parents=True, exist_ok=True)
    holdout[["flight_id", "sched_dep", "carrier", "actual"]].assign(prediction=model.predict(holdout)).to_parquet(path)
    return str(path.absolute())


@task
def promote(model: Model) -> None:
    draft = REGISTRY / model.version / CHAMPION.name
    draft.write_text(json.dumps(asdict(model)))
    draft.replace(CHAMPION)


@flow(log_prints=True)
def train_and_evaluate(version: str = "v1", feature: str = "hour") -> bool:
    """Gives whether the new model was promoted."""
    models = {"champion": load_champion(), "challenger": train(version, feature)}
    predictions = {role: predict(model, REGISTRY / version / f"{role}.parquet") for role, model in models.items()}
    try:
        result = offby.evaluation_flow(CONFIG, predictions, {role: model.version for role, model in models.items()})
    except offby.GateFailed as failure:  # an answer like any other; a refused input or a wrong config still fails
        result = failure.result
    # Passing the gates is not enough: `ship` stays with the champion until the challenger is clearly better.
    # A champion that fails a gate cannot ship, which must not promote a model that is clearly worse.
    verdict = result.verdict
    if promoted := verdict["ship"] == "challenger" and verdict["standings"].get("challenger") != "worse":
        promote(models["challenger"])
    print(f"{'Promoted' if promoted else 'Refused'} {version}. {verdict['message']}")
    return promoted


if __name__ == "__main__":
    train_and_evaluate(*sys.argv[1:])
