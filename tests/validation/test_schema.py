"""`offby.schema` accepts what a run accepts, and refuses what it refuses."""

import numpy as np
import pandas as pd
import pytest
from pandera.errors import SchemaErrors

import offby
from helpers import CONFIGS, DATA, sample, value

SETTINGS = {
    "actual": "actual",
    "prediction": ["a", "b"],
    "id": "id",
    "weight": "weight",
    "slices": ["store"],
    "rules": [
        {"column": "size", "min": 0, "max": 100, "max_missing": 0.1},
        {"column": "region", "allowed": ["east", "north", "west"]},
    ],
}


def with_cells(**cells):
    frame = sample(50)
    for column, cell in cells.items():
        frame.loc[7, column] = cell
    return frame


def test_it_has_the_users_names_types_and_nullability():
    columns = offby.schema(**SETTINGS).columns
    assert set(columns) == {"actual", "a", "b", "weight", "size", "id", "region", "store"}
    assert (str(columns["a"].dtype), columns["actual"].nullable, columns["id"].nullable) == ("float64", True, False)


@pytest.mark.parametrize(
    "frame",
    [
        with_cells(a=np.inf),
        with_cells(b=np.nan),
        with_cells(weight=-1),
        with_cells(weight=np.nan),
        with_cells(size=101),
        with_cells(region="south"),
        with_cells(id=8),
        with_cells(id=np.nan),
        sample(50).assign(size=np.nan),
        sample(50).assign(a="many"),
        sample(50).drop(columns="store"),
    ],
)
def test_both_refuse(frame):
    with pytest.raises(SchemaErrors):
        offby.schema(**SETTINGS).validate(frame, lazy=True)
    with pytest.raises(offby.InputRefused):
        offby.evaluate(frame, **SETTINGS)


@pytest.mark.parametrize(
    ("frame", "settings", "scored"),
    [
        (with_cells(actual=np.nan, a=np.nan, weight=np.nan), {}, 49),
        (with_cells(b=np.nan), {"missing_predictions": "drop"}, 49),
        (with_cells(size=np.nan, region=None), {}, 50),
        (sample(50).astype({"a": "float32", "weight": int, "region": "category"}).set_index(np.arange(50) % 3), {}, 50),
    ],
)
def test_both_accept(frame, settings, scored):
    assert len(offby.schema(**SETTINGS | settings).validate(frame)) == 50
    assert offby.evaluate(frame, **SETTINGS | settings).rows["scored"] == scored


def test_a_long_table_repeats_an_id_once_per_model_and_may_lack_separate_outcomes():
    long = sample(20).melt(["id"], ["a", "b"], "model", "prediction")
    roles = {"actual": "actual", "prediction": "prediction", "id": "id", "model": "model"}
    schema = offby.schema(actuals="outcomes.parquet", baseline="b", **roles)
    assert len(schema.validate(long)) == 40
    with pytest.raises(SchemaErrors):
        schema.validate(long.assign(model="a"), lazy=True)


def test_the_flights_pass_their_configs_schema():
    flights = pd.read_parquet(DATA / "flights.parquet")
    assert len(offby.schema(CONFIGS / "flights.yaml").validate(flights)) == len(flights)


def test_a_schema_needs_the_columns_names():
    with pytest.raises(offby.ConfigError, match=r"columns\.actual"):
        offby.schema(prediction="a")


@pytest.mark.parametrize("name", ["index", "check", "column", "failure_case", "a (b)", "{x}"])
def test_a_column_may_have_a_name_that_pandera_uses(name):
    frame = pd.DataFrame({"actual": [1.0, 2.0], name: [2.0, 5.0], "level_0": ["x", "y"]})
    assert value(offby.evaluate(frame, prediction=name, id="level_0"), "mae") == 2
    for cell, words in ((np.nan, "no prediction"), (np.inf, "an infinite value")):
        with pytest.raises(offby.InputRefused, match=f"1 of 2 rows .* {words}"):
            offby.evaluate(frame.assign(**{name: [1.0, cell]}), prediction=name, id="level_0")


def test_a_listed_float32_value_is_allowed_in_a_column_that_is_scored():
    frame = sample(20).assign(weight=np.float32(0.1))
    rules = [{"column": "weight", "allowed": [0.1]}]
    assert offby.evaluate(frame, prediction="a", weight="weight", rules=rules).rows["scored"] == 20
