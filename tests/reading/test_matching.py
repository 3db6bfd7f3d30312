import re
from decimal import Decimal
from unittest.mock import patch

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import offby
from helpers import assert_same_tables, counts, row, sample, value, write
from offby.reading import shuffle

WIDE = sample(1500).assign(
    region=lambda f: f.region.where(f.id % 50 > 0), when=lambda f: f.when.dt.tz_localize("Asia/Tokyo")
)
WIDE.loc[::40, "actual"] = np.nan
SHARED = ["id", "actual", "region", "size", "weight", "when"]
LONG = WIDE.melt(SHARED, ["b", "a"], "model", "prediction").sample(frac=1, random_state=0)
SETTINGS = {"id": "id", "time": "when", "weight": "weight", "slices": ["region", "size"], "cost": {"under": 3}}


def of(model, columns=SHARED):
    return WIDE[columns].assign(prediction=WIDE[model]).sample(frac=1, random_state=ord(model))


LAYOUTS = {
    "long": lambda: {"predictions": write("long.parquet", LONG, row_group_size=400), "model": "model"},
    "long frame": lambda: {"predictions": LONG, "model": "model"},
    "partitioned by model": lambda: {
        "predictions": [write(f"in/model={model}/p.parquet", of(model)).parent for model in "ab"],
        "model": "model",
    },
    "a file per model": lambda: {"predictions": {model: write(f"{model}.parquet", of(model)) for model in "ab"}},
    "a frame and a file": lambda: {"predictions": {"a": of("a"), "b": write("b.parquet", of("b", ["id"]))}},
    "late outcomes": lambda: {
        "predictions": write("p.parquet", WIDE[["id", "a", "b", "region", "when"]]),
        "actuals": write("y.parquet", WIDE[["id", "actual", "size", "weight"]].dropna().astype({"id": str})),
        "prediction": ["a", "b"],
    },
    "long with late outcomes": lambda: {
        "predictions": LONG.drop(columns="actual"),
        "actuals": WIDE[["id", "actual"]].dropna(),
        "model": "model",
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_tables_of_the_wide_file(layout, small_batches):
    wide = offby.evaluate(WIDE, prediction=["a", "b"], **SETTINGS)
    small_batches(333)
    assert_same_tables(offby.evaluate(**LAYOUTS[layout](), **SETTINGS), wide)


def test_a_composite_id():
    long = LONG.assign(high=LONG.id // 100, low=(LONG.id % 100).astype(str))
    result = offby.evaluate(long, model="model", id=["high", "low"])
    assert value(result, "mae", model="b") == approx((WIDE.b - WIDE.actual).abs().mean())
    assert ", " in result.large_errors.id[0]


def test_unmatched_rows_on_each_side_are_counted():
    predictions, outcomes = (
        pd.DataFrame({"id": [1, 2, 3], "prediction": 5.0}),
        pd.DataFrame({"id": [3, 4, 5, 6], "actual": 4.0}),
    )
    result = offby.evaluate(predictions, actuals=outcomes, id="id")
    assert result.rows == {"read": 6, "scored": 1, "excluded": {"no_outcome": 2, "unmatched_outcome": 3}}


def test_a_model_that_lacks_ids_is_refused_or_all_are_scored_on_the_common_rows():
    files = {"a": write("a.parquet", of("a")), "b": write("b.parquet", of("b").query("id not in (1, 2)"))}
    with pytest.raises(offby.InputRefused, match=r"b.parquet: 2 of 1,500 rows have no prediction .*\(id 1, id 2\)"):
        offby.evaluate(files, id="id")
    result = offby.evaluate(files, id="id", missing_predictions="drop")
    assert result.rows["excluded"]["no_prediction"] == 2
    assert value(result, "mae", model="a") == approx((WIDE.a - WIDE.actual).drop([1, 2]).abs().mean())


def changed(column, to):
    long = LONG.copy()
    long.loc[(long.id == 7) & (long.model == "b"), column] = to
    return long


@pytest.mark.parametrize(
    ("long", "words"),
    [
        (
            changed("actual", 0.0),
            r'another "actual" than an earlier row with the same id \(id 7: "18.6\d+" in a but "0" in b',
        ),
        (changed("region", "south"), 'another "region"'),
        (changed("model", "a"), r"2 of 3,000 rows have an id \(id\) that another row has too \(id 7\)"),
        (changed("model", None), 'no value in "model"'),
        (changed("id", None), 'no value in "id"'),
        (LONG.assign(id=1), "that another row has too"),
        (LONG.assign(model=LONG.id), "more than 100 models"),
    ],
    ids=["actual", "slice", "repeat", "no model", "no id", "one id", "too many models"],
)
def test_rows_that_cannot_be_matched_are_refused(long, words, small_batches):
    small_batches()
    with pytest.raises(offby.InputRefused, match=words):
        offby.evaluate(write("long.parquet", long), model="model", id="id", slices=["region"])


def test_matching_needs_an_id():
    with pytest.raises(offby.ConfigError, match="never by position"):
        offby.evaluate({"a": of("a"), "b": of("b")})


def matched(predicted_ids, outcome_ids, **settings):
    """MAE is 1 only if each prediction meets the outcome in its own place. A list of texts is saved as CSV."""
    files, count = [], len(predicted_ids)
    for name, ids, shift in (("prediction", predicted_ids, 1), ("actual", outcome_ids, 0)):
        rows = pa.table({"id": ids, name: np.arange(len(ids)) * 10.0 + shift})
        rows = rows.take(np.arange(len(ids))[:: 1 if shift else -1])
        if isinstance(ids, list):
            rows.to_pandas().to_csv(f"{name}.csv", index=False)
        files.append(f"{name}.csv" if isinstance(ids, list) else write(f"{name}.parquet", rows))
    result = offby.evaluate(files[0], actuals=files[1], id="id", **settings)
    assert (result.rows, value(result, "mae")) == ({"read": count, "scored": count, "excluded": {}}, 1)
    return result


AUTUMN = pd.date_range("2025-10-25 21:00", periods=6, freq="h", tz="UTC")
PARIS = AUTUMN.tz_convert("Europe/Paris")
DAYS = pd.date_range("2025-01-11", periods=4)


def spelled(times, pattern):
    return list(times.strftime(pattern))


@pytest.mark.parametrize("as_time", [True, False], ids=["time", "only an id"])
@pytest.mark.parametrize(
    ("predicted", "outcomes"),
    [
        ([each.isoformat() for each in PARIS], [each.isoformat() for each in AUTUMN]),
        (spelled(PARIS, "%d %b %Y %H:%M %z"), spelled(AUTUMN, "%Y-%m-%dT%H:%M:%S.%fZ")),
        (pa.array(spelled(PARIS, "%Y-%m-%d %H:%M:%S%z")), pa.array(AUTUMN.tz_convert("Asia/Kathmandu"))),
        (pa.array(PARIS.as_unit("ns")), spelled(AUTUMN.tz_convert("America/New_York"), "%m/%d/%Y %I:%M %p %z")),
        (pa.array(PARIS), pa.array(AUTUMN.as_unit("ms"))),
        (pa.array(AUTUMN), spelled(AUTUMN, "%Y-%m-%d %H:%M")),
        (spelled(DAYS, "%Y-%m-%d"), spelled(DAYS, "%Y-%m-%d 00:00:00")),
        (spelled(DAYS, "%d/%m/%Y"), spelled(DAYS, "%m/%d/%Y")),
        (pa.array(DAYS.tz_localize("Asia/Tokyo")), pa.array(DAYS.date)),
    ],
)
def test_a_time_is_an_instant_whatever_its_spelling(predicted, outcomes, as_time):
    matched(predicted, outcomes, time="id" if as_time else None)


def test_days_are_still_cut_at_the_predictions_own_offset():
    times = [[each.isoformat() for each in index] for index in (PARIS, AUTUMN)]
    result = matched(*times, slices=[{"column": "id", "by": "day"}])
    assert counts(result) == [("2025-10-25", 1), ("2025-10-26", 5)]


def test_one_instant_in_two_spellings_is_a_repeat_and_the_repeated_hour_is_none():
    frame = pd.DataFrame({"at": [each.isoformat() for each in PARIS], "actual": 1.0, "prediction": 2.0})
    assert offby.evaluate(frame, id="at", time="at").rows["scored"] == 6
    frame.loc[0, "at"] = AUTUMN[1].isoformat()
    with pytest.raises(offby.InputRefused, match="another row has too"):
        offby.evaluate(frame, id="at")


def test_a_time_without_a_zone_is_never_paired_with_local_time():
    with pytest.raises(offby.InputRefused, match=r'actual\.csv: 5 of 12 rows have a time without a zone in "id"'):
        matched(pa.array(PARIS), spelled(AUTUMN, "%Y-%m-%d %H:%M"))


@pytest.mark.parametrize(
    ("predicted", "pattern"),
    [
        (["01/02/2024", "02/02/2024"], "%d/%m/%Y"),
        (["20240201", "20240202"], "%Y%m%d"),
        (pa.array([1022024, 2022024]), "%d%m%Y"),
    ],
)
@pytest.mark.parametrize(
    "outcomes", [["2024-02-01", "2024-02-02"], pa.array(pd.to_datetime(["2024-02-01", "2024-02-02"]))]
)
def test_time_format_applies_to_every_column_of_times_that_has_it(predicted, pattern, outcomes):
    result = matched(predicted, outcomes, time_format=pattern, slices=[{"column": "id", "by": "month"}])
    assert counts(result) == [("2024-02", 2)]
    matched(predicted, outcomes, time_format=pattern)


@pytest.mark.parametrize(
    ("predicted", "outcomes"),
    [
        (["1.0", "2.0"], ["1", "2"]),
        (["99999", "1e+05"], pa.array([99_999, 100_000])),
        (pa.array(["1.0", "-2.00"]), pa.array([1, -2])),
        (pa.array([1.0, 2.5], pa.float32()), ["1", "2.50"]),
        (pa.array([Decimal("1.00"), Decimal("2.00")]), pa.array([1.0, 2.0])),
        ([f"{2**53}.0", f"{2**53 + 1}.0"], pa.array([2**53, 2**53 + 1])),
        (["007", "7", "07"], pa.array(["007", "7", "07"])),
        (["1.1", "1.10", "1.2"], ["1.1", "1.10", "1.2"]),
        (["1.2.10", "1.02.10"], ["1.2.10", "1.02.10"]),
        ([f"2025-01-01 10:00:00.00000000{n}" for n in (1, 2)],) * 2,
        (["A-1", "2.0"], ["A-1", "2"]),
        (["01/02/2024", "02/02/2024"], ["01/02/2024", "02/02/2024"]),
    ],
)
def test_numbers_match_as_numbers_and_codes_as_text(predicted, outcomes):
    matched(predicted, outcomes)


@pytest.mark.parametrize(
    ("predicted", "outcomes", "shown"),
    [(["A-0", "A-1"], ["B-0", "B-1"], '"A-0".*"B-0"'), (["007", "008"], pa.array([7, 8]), '"007".*"7"')],
)
def test_when_no_ids_match_the_refusal_shows_one_from_each_side(predicted, outcomes, shown):
    with pytest.raises(offby.InputRefused, match=f"no ids match in id: .*{shown}"):
        matched(predicted, outcomes)


def test_when_few_ids_match_the_output_says_so():
    padded = WIDE.assign(id=WIDE.id.map("{:04}".format))[:1200]
    result = offby.evaluate(padded, actuals=WIDE[:1200], id="id", prediction="a")
    words = r'Only 200 of 1,200 ids match in id: .* has "0000", and .* has "0"'
    assert re.match(words, row(result.checks, check="few_ids_match").message)
    assert "Only 200" in repr(result)
    with pytest.raises(offby.InputRefused, match=words):
        offby.evaluate({"a": padded, "b": WIDE[:1200]}, id="id", prediction="a")
    for predictions, outcomes in ((WIDE, WIDE[:50]), (WIDE[:50], WIDE)):  # late outcomes; a long history of them
        assert "few_ids_match" not in set(
            offby.evaluate(predictions, actuals=outcomes, id="id", prediction="a").checks.check
        )


@pytest.mark.parametrize(
    "rounded",
    [
        lambda y: np.nextafter(y, np.inf),
        lambda y: y.astype(np.float32),
        lambda y: y.astype(np.float32).astype(float),
        lambda y: pd.Series([float(str(each)) for each in y.to_numpy(np.float32)], y.index),
        lambda y: y.map("{:.15g}".format).astype(float),
    ],
    ids=["last bit", "float32", "once a float32", "a printed float32", "15 digits"],
)
def test_actuals_that_differ_by_rounding_agree_in_any_order_of_the_models(rounded):
    files = {"a": of("a").assign(actual=lambda f: rounded(f.actual)), "b": of("b")}
    found = [
        value(offby.evaluate(dict(order), id="id"), "mae", model="b")
        for order in (files.items(), reversed(files.items()))
    ]
    assert found == approx([(WIDE.b - WIDE.actual).abs().mean()] * 2, rel=1e-12)


@pytest.mark.parametrize(("one", "other"), [(1e9, 1e9 + 1), (1e13, 1e13 + 1), (1e6, 1e6 + 0.01), (1e-20, 2e-20)])
def test_a_small_but_real_disagreement_shows_both_values(one, other):
    files = {name: pd.DataFrame({"id": [1], "actual": y, "prediction": 1.0}) for name, y in (("a", one), ("b", other))}
    with pytest.raises(offby.InputRefused, match="another") as refusal:
        offby.evaluate(files, id="id")
    assert list(map(float, re.findall(r'"([-+\d.e]+)" in the frame', str(refusal.value)))) == [one, other]


def test_outcomes_outside_the_window_raise_no_warning():
    for day in (1, 2):
        ids = np.arange(100) + 100 * day
        write(f"p/d=2025-03-0{day}/p.parquet", {"id": ids, "prediction": ids + 1.0})
        write(f"y/d=2025-03-0{day}/y.parquet", {"id": ids, "actual": ids + 0.0})

    def warnings():
        result = offby.evaluate("p", actuals="y", id="id", partitions={"d": {"last": 1}})
        assert result.rows["scored"] == 100
        return dict(result.checks.query("severity == 'warning'")[["check", "rows"]].values)

    assert warnings() == {}
    write("y/d=2025-03-02/more.parquet", {"id": [999], "actual": [1.0]})
    assert warnings() == {"unmatched_outcome": 1}


@given(st.data())
def test_matching_agrees_with_a_pandas_merge(data):
    ids = st.lists(st.integers(0, 30), unique=True, max_size=20).map(lambda drawn: [*drawn, 99])
    spell = data.draw(st.sampled_from([int, float, "k{}".format]))
    a, b, y = (
        pd.DataFrame({"id": list(map(spell, drawn := data.draw(ids))), name: np.sin(np.multiply(drawn, at))})
        for at, name in enumerate(["prediction", "prediction", "actual"], 1)
    )
    with patch.object(shuffle, "PARTITION_BYTES", 256):
        result = offby.evaluate({"a": a, "b": b}, actuals=y, id="id", missing_predictions="drop", metrics=["mae"])
    merged = b.merge(a[["id"]]).merge(y)
    assert (result.rows["read"], result.rows["scored"]) == (len({*a.id, *b.id, *y.id}), len(merged))
    assert value(result, "mae", model="b") == approx((merged.prediction - merged.actual).abs().mean())


def test_ids_whose_hashes_collide_are_kept_apart(monkeypatch):
    monkeypatch.setattr("offby.reading.matching.join.hash_rows", lambda columns: np.zeros(len(columns[0]), np.uint64))
    matched(pa.array(["a", "b", "c"]), pa.array(["a", "b", "c"]))
