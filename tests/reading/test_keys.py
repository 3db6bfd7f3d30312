import os
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import offby
from helpers import assert_same_tables, counts, process, sample, value, write, write_config


def table(**columns):
    rows = len(next(iter(columns.values())))
    return pa.table({"actual": np.ones(rows), "prediction": np.arange(rows) + 2.0} | columns)


def sliced(*parts, cut="k", **settings):
    for at, part in enumerate(parts):
        write(f"in/{at}.parquet", table(k=part))
    return offby.evaluate("in", slices=[cut], **settings)


def test_null_and_its_lookalikes_are_different_slices():
    result = sliced([None, "NA", "(missing)", None])
    assert counts(result) == [('"(missing)"', 1), ("NA", 1), ("(missing)", 2)]
    assert list(result.bias.slice_values) == [[], ["(missing)"], ["NA"], [None]]


def test_categories_are_grouped_by_value_and_only_where_they_occur():
    first, second = pd.Categorical(["b", "a"], ["b", "a", "never"]), pd.Categorical(["a", "a"], ["z", "a"])
    assert counts(sliced(pa.array(first), pa.array(second))) == [("a", 3), ("b", 1)]


def test_an_ordered_category_keeps_its_order():
    levels = ["low", "mid", "high"]
    parts = (pa.array(pd.Categorical(each, levels, ordered=True)) for each in (["high", "low"], ["mid"]))
    assert [label for label, _ in counts(sliced(*parts))] == levels


def test_slices_keep_their_natural_order():
    assert [label for label, _ in counts(sliced([10, -2, 9, None]))] == ["-2", "9", "10", "(missing)"]
    assert [label for label, _ in counts(sliced(["s10", "s9", "S1"]))] == ["S1", "s9", "s10"]
    assert [label for label, _ in counts(sliced([True, False]))] == ["false", "true"]


def test_keys_never_pass_through_a_float():
    assert len(counts(sliced(["007", "07", "7"]))) == 3
    big = [2**53, 2**53 + 1]
    assert counts(sliced([*big, None])) == [(str(big[0]), 1), (str(big[1]), 1), ("(missing)", 1)]
    assert set(offby.evaluate(table(id=big), id="id").large_errors.id) == set(map(str, big))


def test_an_integer_in_one_file_and_a_float_in_another_are_one_slice():
    assert counts(sliced([7, 8], [7.0, np.nan])) == [("7", 2), ("8", 1), ("(missing)", 1)]


def test_a_continuous_column_is_binned_with_readable_edges():
    labels = [label for label, _ in counts(sliced(np.linspace(0.003, 99.99, 1000)))]
    assert labels == ["(-inf, 20)", "[20, 40)", "[40, 60)", "[60, 80)", "[80, inf)"]


def test_bins_are_closed_on_the_left():
    result = sliced([499, 500, 999.9, 1000, None], cut={"column": "k", "bins": [500, 1000]})
    assert counts(result) == [("(-inf, 500)", 1), ("[500, 1000)", 2), ("[1000, inf)", 1), ("(missing)", 1)]


def test_a_cross_has_only_the_combinations_that_occur():
    result = offby.evaluate(table(x=["a", "a", "b"], y=[1, None, 1]), slices=[["x", "y"]])
    assert counts(result) == [("a, 1", 1), ("a, (missing)", 1), ("b, 1", 1)]
    assert list(result.bias.slice_by)[1] == "x, y"


@pytest.mark.parametrize("index", [[5, 9, 7], pd.RangeIndex(5, 11, 2)], ids=["stored", "range"])
def test_the_pandas_index_can_be_the_id(index):
    frame = table(k=[1, 2, 3]).to_pandas().set_axis(pd.Index(index, name="order"))
    frame.to_parquet("p.parquet")
    for source in (frame, "p.parquet"):
        assert list(offby.evaluate(source, id="order").large_errors.id) == [str(each) for each in index[::-1]]


def test_odd_column_names_work_in_every_layout():
    names = {"id": 'the "id"', "actual": "real.value", "prediction": "预测 x", "region": "re'gion; --", "model": "a.b"}
    long = sample().melt(["id", "actual", "region"], ["a", "b"], "model", "prediction").rename(columns=names)
    long.to_csv("p.csv", index=False)
    for source in (write("p.parquet", long), "p.csv"):
        roles = {role: name for role, name in names.items() if role != "region"}
        result = offby.evaluate(source, slices=[names["region"]], **roles)
        assert value(result, "mae", model="a") == pytest.approx((sample().a - sample().actual).abs().mean())


def test_days_are_cut_in_the_columns_zone_whatever_the_machines():
    times = pd.to_datetime(["2013-11-03 03:30", "2013-11-03 05:30", "2013-11-03 06:30"], utc=True)
    write("p.parquet", table(k=pa.array(times.tz_convert("America/New_York"))))
    config = write_config(slices=[{"column": "k", "by": "day"}, {"column": "k", "by": "hour"}])
    assert process("evaluate", "p.parquet", "-c", config, env=os.environ | {"TZ": "Asia/Tokyo"}).code == 0
    assert counts(offby.load("results")) == [
        ("2013-11-02", 1),
        ("2013-11-03", 2),
        ("2013-11-02 23:00-04:00", 1),
        ("2013-11-03 01:00-04:00", 1),
        ("2013-11-03 01:00-05:00", 1),
    ]


def test_int96_and_the_year_9999():
    write(
        "p.parquet", table(k=[datetime(9999, 12, 31), datetime(1600, 1, 1), None]), use_deprecated_int96_timestamps=True
    )
    result = offby.evaluate("p.parquet", slices=[{"column": "k", "by": "month"}], time="k")
    assert counts(result) == [("1600-01", 1), ("9999-12", 1), ("(missing)", 1)]


@pytest.mark.parametrize(
    ("by", "label"),
    [("week", "2025-W01"), ("quarter", "2024-Q4"), ("year", "2024"), ("weekday", "Monday"), ("hour_of_day", "23:00")],
)
def test_period_labels(by, label):
    times = pa.array(pd.to_datetime(["2024-12-30 23:50"]).tz_localize("Asia/Kathmandu"))
    assert counts(sliced(times, cut={"column": "k", "by": by})) == [(label, 1)]


def test_files_in_different_zones_are_refused():
    time = pd.to_datetime(["2024-01-01"])
    with pytest.raises(offby.InputRefused, match="2 time zones"):
        sliced(pa.array(time), pa.array(time.tz_localize("Asia/Tokyo")), cut={"column": "k", "by": "day"})


def test_an_id_used_as_a_slice_is_refused_by_name():
    with pytest.raises(offby.InputRefused, match=r'slicing by "k" gives more than 500,000 slices.*an id'):
        offby.evaluate(table(k=np.arange(600_000)), slices=["k"], metrics=["mae"])


def test_keys_that_are_floats_in_one_file_change_no_table():
    frame = sample(6000).assign(c=lambda f: f.id % 3000).round({"actual": 0, "a": 0})
    write("in/0.parquet", frame[:3000])
    write("in/1.parquet", frame[3000:].astype({"id": float, "c": float}))
    assert_same_tables(*(offby.evaluate(each, prediction="a", id="id", cluster="c") for each in ("in", frame)))


def test_float32_meets_the_bounds_that_it_was_typed_as():
    frame = table(id=[0, 1, 2], k=np.array([0.6, 0.7, 0.8], np.float32))
    settings = {"id": "id", "slices": [{"column": "k", "bins": [0.7]}], "rules": [{"column": "k", "max": 0.8}]}
    for actuals in (None, frame.select(["id", "actual"])):
        assert [n for _, n in counts(offby.evaluate(frame, actuals=actuals, **settings))] == [1, 2]


@pytest.mark.parametrize(
    ("role", "values"), [("time", [True]), ("time", [pd.Timedelta(1)]), ("cluster", [[1]]), ("id", [[1]])]
)
def test_a_column_of_the_wrong_kind_is_refused(role, values):
    with pytest.raises(offby.InputRefused, match='"k" holds'):
        offby.evaluate(table(k=values), **{role: "k"})
