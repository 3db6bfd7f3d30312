"""What scikit-learn's users hold, in place of a frame."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.metrics import mean_absolute_error

import offby
from helpers import assert_same_tables, sample, value, write

Y, P = np.array([1.0, 2.0, 4.0]), np.array([2.0, 2.0, 1.0])
KINDS = {
    "Series": lambda column: column,
    "array": lambda column: column.to_numpy(),
    "list": list,
    "one column": lambda column: column.to_numpy().reshape(-1, 1),
    "matrix": lambda column: column.to_numpy().reshape(-1, 1).view(np.matrix),
    "a frame of one column": lambda column: column.to_frame(),
    "nested lists": lambda column: [[cell] for cell in column],
    "Polars": pl.from_pandas,
    "Arrow": pa.array,
}


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_arrays_give_the_tables_of_the_frame(kind):
    frame = sample(200).rename(columns={"when": "time"})
    y, a, b, region, weight, time = (kind(frame[name]) for name in ("actual", "a", "b", "region", "weight", "time"))
    result = offby.evaluate(actual=y, prediction={"a": a, "b": b}, slices={"region": region}, weight=weight, time=time)
    assert_same_tables(
        result, offby.evaluate(frame, prediction=["a", "b"], slices=["region"], weight="weight", time="time", id="id")
    )
    expected = mean_absolute_error(frame.actual, frame.b, sample_weight=frame.weight)
    assert value(result, "mae", model="b") == pytest.approx(expected)


def test_a_shuffled_split_pairs_with_its_array_and_names_large_errors_by_its_index():
    result = offby.evaluate(actual=pd.Series(Y, [70, 3, 12]), prediction=P)
    assert (list(result.large_errors.id), list(result.large_errors.error)) == (["12", "70", "3"], [-3, 1, 0])


@pytest.mark.parametrize("actual", [[1, None, 4], np.ma.masked_equal(Y, 2), pd.array([1, None, 4], "Int64")])
def test_a_missing_actual_is_excluded_however_it_is_marked(actual):
    assert offby.evaluate(actual=actual, prediction=P).rows["excluded"] == {"no_outcome": 1}


def test_arrays_join_a_frame_and_leave_it_as_it_was():
    frame = pd.DataFrame({"y": Y, "old": 0.0, "weight": 9.0}, index=[5, 6, 7])
    result = offby.evaluate(frame, actual="y", prediction={"new": P}, weight=[1, 1, 2], slices=[["old", "weight"]])
    assert (value(result, "mae"), list(frame)) == (7 / 4, ["y", "old", "weight"])


def test_a_list_of_names_as_long_as_the_frame_is_still_names():
    frame = pd.DataFrame({"actual": [1.0, 2.0], "a": 1.0, "b": 2.0})
    for names in (["a", "b"], ["A", "B"], frame.columns[1:], frame.columns[1:].to_numpy()):
        assert offby.evaluate(frame, prediction=names).record["models"] == list(names)


def test_a_model_or_slice_may_have_the_name_of_a_role():
    result = offby.evaluate(actual=Y, prediction={"actual": P}, slices={"row": list("aab"), "weight": Y}, weight=Y)
    assert value(result, "mae", model="actual") == pytest.approx(13 / 7)


@pytest.mark.parametrize("index", [[2, 1, 0], [1, 2, 3]])
def test_series_whose_indexes_disagree_are_refused(index):
    y, other = pd.Series(Y), pd.Series(P, index)
    for given in ({"prediction": other}, {"prediction": P, "weight": other}, {"prediction": P, "slices": {"s": other}}):
        with pytest.raises(offby.InputRefused, match="different indexes"):
            offby.evaluate(actual=y, **given)
    with pytest.raises(offby.InputRefused, match="different indexes"):
        offby.evaluate(y.to_frame("actual"), prediction={"a": other})


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: offby.evaluate(Y, P), r"evaluate\(actual=y, prediction="),
        (lambda: offby.evaluate(list(Y), list(P)), r"evaluate\(actual=y, prediction="),
        (lambda: offby.evaluate(P, actual=Y), r"evaluate\(actual=y, prediction="),
        (lambda: offby.evaluate(predictions=P, actuals=Y), r"evaluate\(actual=y, prediction="),
        (lambda: offby.evaluate(predictions={"a": P}, actual=Y), r"evaluate\(actual=y, prediction="),
        (lambda: offby.evaluate(actual=Y), "must be arrays too"),
        (lambda: offby.evaluate(prediction={"a": P}), "beside the actuals"),
        (lambda: offby.evaluate(write("p.parquet", sample(3)), prediction={"a": P}), "beside a pandas frame"),
        (lambda: offby.evaluate(actual=np.c_[Y, Y], prediction=np.c_[P, P]), r"\(3, 2\).*one target at a time"),
        (lambda: offby.evaluate(actual=Y, prediction=pd.DataFrame({"a": P, "b": P})), "For several models"),
        (lambda: offby.evaluate(actual=Y, prediction={"a": P[:2]}), r"actual has 3 values, and .*\"a\"\] has 2"),
        (lambda: offby.evaluate(actual=Y, prediction={"a": 2.0}), "must be an array"),
        (lambda: offby.evaluate(actual=Y, prediction=P, slices=Y), "takes arrays by name"),
        (lambda: offby.evaluate(actual=Y, prediction={"a": P}, slices={"a": Y}), "name of another column"),
    ],
)
def test_a_slip_gets_a_message_that_shows_the_way(call, words):
    with pytest.raises(offby.OffbyError, match=words):
        call()
