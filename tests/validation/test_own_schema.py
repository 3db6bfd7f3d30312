import numpy as np
import pandas as pd
import pandera.pandas as pandera
import pytest
from pandera.pandas import Check, Column, DataFrameSchema, Index, MultiIndex

import offby
from helpers import row, sample, write


@pytest.fixture(autouse=True, params=["whole", "in batches"])
def in_batches(request, small_batches, monkeypatch):
    small_batches(100)
    if request.param == "in batches":
        monkeypatch.setattr("offby.validation.own_schema.WHOLE_CELLS", 0)
    return request.param == "in batches"


class Small(pandera.DataFrameModel):
    store: int = pandera.Field(lt=11)
    region: str


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        (Small, r'less_than\(11\) of your schema on store \("11" at row'),
        (pandera.DataFrameSchema({"shop": pandera.Column(int)}), "shop"),
        (pandera.DataFrameSchema({"store": pandera.Column(str)}), "store"),
        (pandera.DataFrameSchema(checks=pandera.Check(lambda frame: frame.store < 11)), "of your schema"),
    ],
)
def test_a_users_own_schema(schema, words):
    frame = sample()
    with pytest.raises(offby.InputRefused, match=words):
        offby.evaluate(frame, prediction="a", schema=schema)
    assert offby.evaluate(frame[frame.store < 11], prediction="a", schema=Small).passed


def holds(frame, schema):
    """offby's answer, which must be the same for the frame and for its file."""
    frame.to_parquet("p.parquet", row_group_size=100)
    answers = set()
    for source in (frame, "p.parquet"):
        try:
            answers.add(row(offby.evaluate(source, prediction="a", schema=schema).checks, check="own_schema").severity)
        except offby.InputRefused as refusal:
            answers.add("refused" if "of your schema" in str(refusal) else str(refusal))
    [answer] = answers
    return answer == "passed"


def pandera_accepts(frame, schema):
    try:
        schema.validate(frame, lazy=True)
    except pandera.errors.SchemaErrors:
        return False
    return True


FRAME = sample().assign(
    count=lambda f: f.store.astype("Int64").where(f.id != 7),
    small=lambda f: f.store.astype("Int8"),
    open=lambda f: (f.store > 3).astype("boolean").where(f.id != 7),
    name=lambda f: f.region.astype("string"),
    kind=lambda f: f.region.astype("category"),
)
REPEATED = FRAME.assign(id=np.append(np.arange(599), 0))
TWO_MISSING = FRAME.assign(id=FRAME.id.where(FRAME.id % 599 > 0))
ONE_NEGATIVE = FRAME.set_axis(np.append(np.arange(599), -1))


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        (DataFrameSchema({"id": Column(unique=True)}), FRAME, REPEATED),
        (DataFrameSchema({"id": Column(unique=True, nullable=True)}), TWO_MISSING[1:], TWO_MISSING),
        (DataFrameSchema({"^i.$": Column(unique=True, regex=True)}), FRAME, REPEATED),
        (DataFrameSchema(unique=["id", "k"]), REPEATED.assign(k=FRAME.id // 300), REPEATED.assign(k=1)),
        (DataFrameSchema(index=Index(int, unique=True, name="id")), FRAME.set_index("id"), REPEATED.set_index("id")),
        (DataFrameSchema(index=Index(int, unique=True)), FRAME, FRAME.set_axis(REPEATED.id.to_numpy())),
        (DataFrameSchema(index=Index(int, Check.ge(0))), FRAME, ONE_NEGATIVE),
        (DataFrameSchema(index=Index(int, Check.lt(600))), FRAME, FRAME.set_axis(pd.RangeIndex(1, 601))),
        (
            DataFrameSchema(index=MultiIndex([Index(str, name="region"), Index(int, Check.ge(0), name="id")])),
            FRAME.set_index(["region", "id"]),
            FRAME.assign(id=FRAME.id - 1).set_index(["region", "id"]),
        ),
        (DataFrameSchema({"count": Column("Int64", Check.ge(0), nullable=True)}), FRAME, FRAME.assign(count=0.5)),
        (DataFrameSchema({"a": Column(), "b": Column()}, ordered=True), FRAME, FRAME[FRAME.columns[::-1]]),
        (DataFrameSchema(index=Index(int, name="id")), FRAME.set_index("id"), FRAME),
        (
            DataFrameSchema({"m": Column(pd.PeriodDtype("M"))}),
            FRAME.assign(m=FRAME.when.dt.to_period("M")),
            FRAME.assign(m="x"),
        ),
        (DataFrameSchema({"small": Column("Int8")}), FRAME, FRAME.assign(small=FRAME.small.where(FRAME.id > 0))),
        (DataFrameSchema({"open": Column("boolean", nullable=True)}), FRAME, FRAME.assign(open="yes")),
        (DataFrameSchema({"count": Column(int, nullable=True)}), FRAME, FRAME.assign(count="7")),
        (DataFrameSchema({"name": Column("string"), "kind": Column("category")}), FRAME, FRAME.assign(kind=1)),
    ],
)
def test_offby_and_pandera_agree(schema, valid, invalid):
    assert [pandera_accepts(valid, schema), pandera_accepts(invalid, schema)] == [True, False]
    assert [holds(valid, schema), holds(invalid, schema)] == [True, False]


@pytest.mark.parametrize(
    "check", [Check(lambda ids: ids.is_monotonic_increasing), Check(lambda ids: ~ids.duplicated(), name="no_repeat")]
)
def test_a_check_on_all_rows_together_is_honoured_or_refused_by_name(check, in_batches):
    schema, twice = DataFrameSchema({"id": Column(checks=check)}), FRAME.assign(id=FRAME.id % 300)
    if in_batches:
        with pytest.raises(offby.ConfigError, match=f"{check.name} on id .* all rows together"):
            offby.evaluate(twice, prediction="a", schema=schema)
    else:
        assert [holds(FRAME, schema), holds(twice, schema)] == [True, False]


@pytest.mark.parametrize(
    "schema", [DataFrameSchema(drop_invalid_rows=True), DataFrameSchema({"a": Column(drop_invalid_rows=True)})]
)
def test_a_schema_that_drops_rows_is_refused(schema):
    with pytest.raises(offby.ConfigError, match="drop_invalid_rows"):
        offby.evaluate(FRAME, prediction="a", schema=schema)


@pytest.mark.parametrize(
    ("schema", "later", "words"),
    [
        (DataFrameSchema({"extra": Column(int, Check.gt(0), required=False)}), {"extra": 0}, "greater_than"),
        (DataFrameSchema(dict.fromkeys(sample(), Column()), strict=True), {"extra": 0}, "column_in_schema"),
        (DataFrameSchema({"store": Column(int)}), {"store": "x"}, "dtype"),
    ],
)
def test_a_later_file_that_differs_is_seen_and_blamed_alone(schema, later, words):
    write("in/a.parquet", sample(5))
    write("in/b.parquet", sample(3).assign(**later))
    with pytest.raises(offby.InputRefused, match=rf"Refused [^ ]*b\.parquet: 3 of 8 rows .*{words}"):
        offby.evaluate("in", prediction="a", schema=schema)


def test_unique_holds_across_files_that_differ():
    write("in/a.parquet", sample(5))
    write("in/b.parquet", sample(1).astype({"id": "int32"}))
    with pytest.raises(offby.InputRefused, match="2 of 6 rows have failed the check unique"):
        offby.evaluate("in", prediction="a", schema=DataFrameSchema({"id": Column(unique=True)}))
