from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import offby
from helpers import assert_same_tables, cli, counts, process, sample, value, write
from offby import pipeline

TWO = {"actual": [1.0, 2.0], "prediction": [2.0, 4.0]}


def test_a_spark_folders_leftovers_are_skipped_at_every_level():
    for path in (
        "_in/part-0.parquet",
        "_in/deep/000000_0",
        "_in/_temporary/0/part-0.parquet",
        "_in/deep/.copy/p.parquet",
    ):
        write(path, TWO)
    for path in ("_in/_SUCCESS", "_in/.part-0.parquet.crc"):
        Path(path).touch()
    assert offby.evaluate("_in").rows["read"] == 4
    assert offby.evaluate("_in/**/*.parquet").rows["read"] == 2
    assert offby.evaluate(["_in/*", "_in/part-0.parquet"]).rows["read"] == 4


def test_each_file_is_converted_on_its_own():
    write("in/0.parquet", {"actual": [1], "prediction": [2]})
    write("in/1.parquet", {"prediction": [1.4], "actual": [1.0]})
    write("in/2.parquet", {"actual": pa.array([], pa.null()), "prediction": pa.array([], pa.string())})
    assert value(offby.evaluate("in"), "mae") == pytest.approx(0.7)


def damaged_page(path):
    write(
        path, {"actual": np.arange(999.0), "prediction": np.arange(999.0)}, write_page_checksum=True, compression="none"
    )
    content = bytearray(path.read_bytes())
    content[500] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: path.write_bytes(path.read_bytes()[:-30]),
        lambda path: path.write_bytes(b""),
        lambda path: path.write_text("actual,prediction\n1,2\n"),
        lambda path: write(path, {"actual": [1.0]}),
        damaged_page,
    ],
    ids=["truncated", "empty", "text", "lacks a column", "checksum"],
)
def test_a_bad_part_is_refused_by_name(spoil):
    write("in/a.parquet", TWO)
    spoil(write("in/b.parquet", TWO))
    outcome = cli("evaluate", "in")
    assert outcome.code == 3
    assert "in/b.parquet" in outcome.err
    assert not Path("results").exists()


@pytest.mark.parametrize("path", ["nowhere.parquet", "*.parquet", "."])
def test_no_file_is_refused(path):
    outcome = cli("evaluate", path)
    assert outcome.code == 3
    assert "does not exist" in outcome.err or "no data file" in outcome.err


@pytest.mark.parametrize(
    ("marker", "path"),
    [
        ("t/_delta_log/0.json", "."),
        ("t/_delta_log/0.json", "t/*/*.parquet"),
        ("t/metadata/v1.metadata.json", "t"),
        ("t/metadata/v1.metadata.json", "t/data"),
    ],
)
def test_a_tables_files_are_never_read_as_plain_parquet(marker, path):
    write("t/data/p.parquet", TWO)
    Path(marker).parent.mkdir()
    Path(marker).write_text("{}")
    with pytest.raises(offby.InputRefused, match=r"deleted rows"):
        offby.evaluate(path)


@pytest.mark.parametrize("output", ["in/results", "in"])
def test_results_inside_the_input_are_never_read(output):
    write("in/p.parquet", TWO)
    for _ in range(2):
        assert cli("evaluate", "in", "--out", output).code == 0
    assert offby.evaluate("in").rows["read"] == 2


def test_a_file_that_changes_while_it_is_read_voids_the_run(monkeypatch):
    path, analyse = write("p.parquet", TWO), pipeline.answer_all

    def rewrite_then_analyse(*arguments):
        write(path, TWO | {"prediction": [2.0, 5.0]})
        return analyse(*arguments)

    monkeypatch.setattr(pipeline, "answer_all", rewrite_then_analyse)
    with pytest.raises(offby.PassingFault, match="changed while"):
        offby.evaluate(path)


@pytest.mark.parametrize(
    "convert",
    [
        pa.Table.from_pandas,
        pl.from_pandas,
        lambda frame: pl.from_pandas(frame).with_columns(pl.col("region").cast(pl.Categorical)).lazy(),
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        lambda frame: frame.astype({"region": object, "store": "Int32", "actual": "Float64"}),
    ],
    ids=["arrow", "polars", "lazy", "arrow-backed", "nullable"],
)
def test_every_kind_of_frame_gives_the_tables_of_the_file(convert):
    frame = sample()
    frame.loc[3, "actual"] = np.nan
    settings = {"prediction": ["a", "b"], "id": "id", "time": "when", "slices": ["region", "store"]}
    assert_same_tables(
        offby.evaluate(convert(frame), **settings), offby.evaluate(write("p.parquet", frame), **settings)
    )


def test_pandas_bins_and_mixed_objects_are_slices():
    frame = pd.DataFrame(TWO).assign(cut=pd.cut([15, 1], [0, 5, 20]), mixed=[1, "x"], unused=[object(), object()])
    assert counts(offby.evaluate(frame, slices=["cut", "mixed"])) == [("(0, 5]", 1), ("(5, 20]", 1), ("1", 1), ("x", 1)]


@pytest.mark.parametrize("source", ["frame", "arrow", "parquet"])
def test_string_views_periods_and_intervals_work_in_every_source(source):
    frame = pd.DataFrame(
        {"actual": [1.0, np.nan, 3.0, 4.0], "prediction": 2.0, "shop": list("abba"), "id": list("wxyz")}
    )
    frame["month"] = pd.PeriodIndex(["2024-11", "2024-12", "2025-01", None], freq="M")
    frame["size"] = pd.IntervalIndex.from_tuples([(5, 20), (0, 5), (0, 5), (5, 20)])
    table = pa.Table.from_pandas(frame)
    for name in ("shop", "id"):
        table = table.set_column(table.column_names.index(name), name, table[name].cast(pa.string_view()))
    if source == "parquet":
        pytest.importorskip("pyarrow", "26", reason="some earlier versions crash on writing a string view")
    given = write("p.parquet", table) if source == "parquet" else {"frame": frame, "arrow": table}[source]
    for actuals in (None, given):
        result = offby.evaluate(
            given, actuals=actuals, id="id", slices=["shop", {"column": "month", "by": "year"}, "size"]
        )
        assert counts(result) == [
            ("a", 2),
            ("b", 1),
            ("2024", 1),
            ("2025", 1),
            ("(missing)", 1),
            ("(0, 5]", 1),
            ("(5, 20]", 2),
        ]


def test_periods_are_read_in_a_process_that_has_made_none():
    write("p.parquet", pd.DataFrame(TWO).assign(month=pd.period_range("2024-12", periods=2, freq="M")))
    assert process("evaluate", "p.parquet", "--time", "month").code == 0
    assert list(offby.load("results").timeline.period) == ["2024-12-01", "2025-01-01"]
