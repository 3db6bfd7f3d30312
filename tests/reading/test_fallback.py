"""A model with gaps that takes another's predictions there."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import offby
from helpers import assert_same_tables, cli, row, sample, value, write, write_config

FALLBACK = {"planner": "system"}


def overrides():
    """The planner touches 90 of 600 rows. 10 of the others, and 5 of these, have no outcome."""
    frame = sample().rename(columns={"b": "system"})[["id", "actual", "a", "system", "region"]]
    frame["planner"] = frame.pop("a").where(frame.id < 90)
    frame.loc[85:99, "actual"] = np.nan
    return frame


def wide(frame):
    return {"predictions": frame, "prediction": ["planner", "system"]}


def long(frame):
    rows = frame.melt(["id", "actual", "region"], ["planner", "system"], "model", "prediction")
    return {"predictions": rows.dropna(subset="prediction"), "model": "model"}


def by_file(frame):
    files = {name: frame[["id", name]].dropna().rename(columns={name: "prediction"}) for name in ("planner", "system")}
    return {"predictions": files, "actuals": frame[["id", "actual", "region"]]}


def text(frame):
    frame.to_csv("p.csv", index=False)
    return wide("p.csv")


@pytest.mark.parametrize("layout", [wide, long, by_file, text])
def test_overrides_are_scored_as_the_filled_column_and_counted(layout):
    frame = overrides()
    result = offby.evaluate(**layout(frame), id="id", slices="region", fallback=FALLBACK, decide_by="mae")
    scored = frame.dropna(subset="actual")
    planner, system = ((p - scored.actual).abs().mean() for p in (scored.planner.fillna(scored.system), scored.system))
    assert value(result, "skill(mae)", model="planner") == approx(1 - planner / system)
    assert (row(result.checks, check="fallback").rows, result.rows["scored"]) == (500, 585)
    assert "planner takes the prediction of system in 500 of 585 scored rows (85.5%)" in " ".join(repr(result).split())
    assert result.verdict["ship"] == "planner"


def test_every_table_is_that_of_the_filled_frame_through_a_chain_and_in_batches(small_batches):
    frame = overrides().assign(manager=lambda rows: (rows.actual + 1).where(rows.id % 50 == 0))
    filled = frame.assign(planner=frame.planner.fillna(frame.system))
    filled["manager"] = filled.manager.fillna(filled.planner)
    settings = {"prediction": ["system", "planner", "manager"], "id": "id", "metrics": "mae", "cost": {"under": 3}}
    small_batches(64)
    chained = offby.evaluate(write("p.parquet", frame), fallback=FALLBACK | {"manager": "planner"}, **settings)
    assert_same_tables(chained, offby.evaluate(filled, **settings))


def test_a_cell_that_is_no_number_is_refused_and_not_filled():
    frame = overrides().astype({"planner": object})
    frame.loc[3, "planner"] = "ask Sam"
    with pytest.raises(offby.InputRefused, match="ask Sam"):
        offby.evaluate(**text(frame), fallback=FALLBACK)


def test_a_row_that_neither_predicts_is_still_refused_or_dropped():
    frame = overrides()
    frame.loc[200, "system"] = np.nan
    with pytest.raises(offby.InputRefused, match="1 of 600 rows has no prediction"):
        offby.evaluate(**wide(frame), fallback=FALLBACK)
    dropped = offby.evaluate(**wide(frame), fallback=FALLBACK, missing_predictions="drop")
    assert (dropped.rows["excluded"]["no_prediction"], row(dropped.checks, check="fallback").rows) == (1, 499)


def test_the_schema_and_validate_let_the_gaps_pass():
    frame = overrides()
    config = write_config(columns={"actual": "actual", "predictions": ["planner", "system"]}, fallback=FALLBACK)
    pd.testing.assert_frame_equal(offby.schema(config).validate(frame), frame)
    assert "in 500 of 585" in cli("validate", write("p.parquet", frame), "-c", config).out


@pytest.mark.parametrize(
    ("fallback", "words"),
    [
        ({"planer": "system"}, "Did you mean"),
        ({"system": "system"}, "circle"),
        (FALLBACK | {"system": "planner"}, "circle"),
    ],
)
def test_a_wrong_fallback_is_named(fallback, words):
    with pytest.raises(offby.ConfigError, match=words):
        offby.evaluate(**wide(overrides()), fallback=fallback)
