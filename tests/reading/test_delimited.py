import gzip
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import offby
from helpers import assert_same_tables, cli, counts, sample, value
from offby.reading.text import delimited

FRAME = (
    sample(90)
    .round(dict.fromkeys(["actual", "a", "b", "size"], 2))
    .assign(region=lambda f: f.region.replace("east", "Zürich, Ost"), actual=lambda f: f.actual + 990)
)
FRAME = FRAME.round({"actual": 2}).assign(open=FRAME.store > 4)
SETTINGS = {"prediction": ["a", "b"], "id": "id", "time": "when", "slices": ["region", "store", "size", "open"]}


def text(**options):
    return FRAME.to_csv(index=False, lineterminator="\n", **options)


SAVED = {
    "plain": text(),
    "bom and crlf": "\ufeff" + text().replace("\n", "\r\n"),
    "old mac": text().replace("\n", "\r"),
    "tabs": text(sep="\t"),
    "semicolons and decimal commas": text(sep=";", decimal=","),
    "quoted decimal commas": text(decimal=","),
    "thousands": FRAME.assign(actual=FRAME.actual.map("{:,.2f}".format)).to_csv(index=False),
    "title rows": "Predictions; week 3, final\n\n" + text(),
    "padded title": "Predictions,,,,,,,,,\n,,,,,,,,,\n" + text(),
    "excel's separator line": "sep=;\n" + text(sep=";"),
    "blank rows": text().replace("\n", "\n\n,,,,,,,,,\n", 5) + "\n  \n",
    "upper case header": text(header=[f" {name.upper()} " for name in FRAME]),
    "all quoted": text(quoting=1),
    "index column": FRAME.to_csv(),
    "day first": text(date_format="%d/%m/%Y %H:%M"),
    "month first": text(date_format="%m/%d/%y %I:%M:%S %p"),
    "dotted": text(date_format="%d.%m.%Y %H:%M"),
    "month names": text(date_format="%b %d, %Y %H:%M"),
    "offset": text(date_format="%Y-%m-%dT%H:%M:%S-05:00"),
}


WITH_CONTEXT = SETTINGS | {"large_errors": {"context": "region"}}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return offby.evaluate(FRAME, output=str(tmp_path_factory.mktemp("clean")), **WITH_CONTEXT)


@pytest.mark.parametrize("saved", SAVED)
def test_a_csv_as_people_save_it_gives_the_tables_of_the_clean_data(saved, clean, small_batches):
    small_batches()
    Path("p.csv").write_bytes(SAVED[saved].encode())
    assert_same_tables(offby.evaluate("p.csv", **WITH_CONTEXT), clean)


def evaluate(content, **settings):
    Path("p.csv").write_text(content)
    return offby.evaluate("p.csv", **settings)


def test_compressed_and_other_encodings():
    Path("p.csv.gz").write_bytes(gzip.compress(text().encode("cp1252")))
    with pytest.raises(offby.InputRefused, match="encoding: cp1252"):
        offby.evaluate("p.csv.gz", **SETTINGS)
    assert "Zürich, Ost" in dict(counts(offby.evaluate("p.csv.gz", csv={"encoding": "cp1252"}, **SETTINGS)))


def test_types_come_from_all_rows():
    assert value(evaluate("actual,prediction\n" + "0,0\n" * 30_000 + "0,0.4\n"), "max_error") == 0.4


def test_codes_stay_as_typed():
    result = evaluate("actual,prediction,k,v\n1,2,007,1.1\n1,2,7,1.10\n1,2,NA,1.1\n1,2,,2\n", slices=["k", "v"])
    assert [label for label, _ in counts(result)] == ["007", "7", "NA", "(missing)", "1.1", "1.10", "2"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("actual,prediction\n1,2\n3\n4,5\n", r'1 of its rows do not have the header\'s 2 fields.*"3"'),
        ("actual,prediction\n1,2\n3,4,5\n", "do not have the header's 2 fields"),
        ("actual,prediction,actual\n1,2,3\n", 'names "actual" more than once'),
        ("actual;prediction\n1.234;2\n", "decimal mark"),
        ("actual;prediction\n1.5;2,5\n", "decimal mark"),
        ("actual,prediction\n1,2\n3,four\n", '"four" at row 2'),
        ("actual,prediction\n", "no rows"),
        ("", "empty"),
    ],
)
def test_a_broken_or_ambiguous_csv_is_refused(content, words):
    with pytest.raises(offby.InputRefused, match=words):
        evaluate(content)


def test_a_setting_settles_what_is_ambiguous():
    assert value(evaluate("actual;prediction\n1.234;2\n", csv={"decimal": ","}), "mae") == 1232
    dates, monthly = "actual,prediction,t\n1,2,01/02/2024\n", [{"column": "t", "by": "month"}]
    with pytest.raises(offby.InputRefused, match="day or the month first"):
        evaluate(dates, slices=monthly)
    assert counts(evaluate(dates, slices=monthly, time_format="%d/%m/%Y")) == [("2024-02", 1)]
    with pytest.raises(offby.InputRefused, match='"2024-02-30" at row 1'):
        evaluate("actual,prediction,t\n1,2,2024-02-30\n", slices=monthly)


def test_a_total_row_is_never_scored():
    with pytest.raises(offby.InputRefused, match='last row says "Total"'):
        evaluate("shop,actual,prediction\na,1,2\nb,2,2\nTotal,3,4\n")


def test_values_that_look_alike_stay_apart_with_a_warning():
    result = evaluate("shop,actual,prediction\nwest,1,2\nWEST,2,2\neast,3,4\n", slices=["shop"])
    assert len(counts(result)) == 3
    assert list(result.checks.query("check == 'similar_values'").examples) == [["WEST", "west"]]


def items(*cells, place=2):
    """A file whose rows have these cells, as written, in the column `item`."""
    rows = [["actual", "prediction"], *([str(at), str(at + 1.5)] for at in range(len(cells)))]
    return "".join(
        ",".join([*row[:place], cell, *row[place:]]) + "\n" for row, cell in zip(rows, ["item", *cells], strict=True)
    )


@pytest.mark.parametrize("place", [0, 1, 2])
@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (r'"hose 3\""', 'hose 3"'),
        (r'"a \"b\", c"', 'a "b", c'),
        (r'"C:\dir\"', "C:\\dir\\"),
        ('hose 3"', 'hose 3"'),
        ('"3"" hose"', '3" hose'),
        ('"big" hose', "big hose"),
        ('"two\nlines, and, commas"', "two\nlines, and, commas"),
        (' "a, b"', "a, b"),
    ],
)
def test_quotes_lose_no_row(written, meant, place):
    result = evaluate(items("z", written, "z", written, "z", place=place), slices=["item"])
    assert (dict(counts(result)), value(result, "mae")) == ({meant: 2, "z": 3}, 1.5)


@pytest.mark.parametrize("place", [0, 1, 2])
@pytest.mark.parametrize("later", ["z", '"pipe', '"quoted"', '3"'])
def test_a_quote_that_does_not_close_is_refused_by_its_line(later, place):
    with pytest.raises(offby.InputRefused, match=r'line 4 opens a quote.*"hose'):
        evaluate("Title\n" + items("z", '"hose', "z", later, "z", place=place))


def test_a_file_that_ends_inside_a_quote_is_refused():
    with pytest.raises(offby.InputRefused, match="line 3 opens a quote"):
        evaluate('actual,prediction\n"1","2"\n"3","4.2')


@given(st.lists(st.text('ab",\n\r\\ ', max_size=8), min_size=1, max_size=30), st.integers(8, 100))
def test_any_text_that_is_written_by_the_standard_comes_back(cells, block_bytes):
    frame = pd.DataFrame({"item": [f"<{cell}>" for cell in cells], "actual": 1, "prediction": 2})
    frame.to_csv("p.csv", index=False, lineterminator="\r\n")
    with patch.object(delimited, "BLOCK_BYTES", block_bytes):
        assert dict(counts(offby.evaluate("p.csv", slices=["item"], metrics=["mae"]))) == dict(
            frame.item.value_counts()
        )


def test_a_row_with_only_unused_cells_is_counted():
    assert evaluate("shop,actual,prediction\na,1,2\nb,,\n,,\n").rows["excluded"] == {"no_outcome": 1}


@pytest.mark.parametrize(
    ("rows", "shown"),
    [
        (['"1,200.5"'] * 7 + ["#DIV/0!"], "#DIV/0!"),
        (['"1,5"'] * 7 + ["1.5"], "1.5"),
        (["1.5"] * 7 + ['"1,5"'], "1,5"),
        (["1.5"] * 7 + ["TRUE"], "TRUE"),
    ],
)
def test_only_the_cell_at_fault_is_blamed(rows, shown):
    with pytest.raises(offby.InputRefused, match=rf'1 of 8 rows has .*\("{shown}" at row 8\)'):
        evaluate("actual,prediction\n" + "".join(f"1,{cell}\n" for cell in rows))


def test_a_decimal_comma_after_many_whole_numbers(small_batches):
    small_batches(16_384)
    assert value(evaluate("actual;prediction\n" + "0;0\n" * 300_000 + "0;0,4\n"), "max_error") == 0.4


def test_na_among_numbers_is_missing_and_among_codes_a_value(small_batches):
    small_batches(8)
    rows = "actual,prediction,floor,land\n" + "1,2,1,1\n" * 20 + "1,2,NA,NA\n" * 20 + "1,2,1.0,DE\n"
    assert counts(evaluate(rows, slices=["floor", "land"])) == [
        ("1", 21),
        ("(missing)", 20),
        ("1", 20),
        ("DE", 1),
        ("NA", 20),
    ]
    with pytest.raises(offby.InputRefused, match='20 of 41 rows have no value in "floor"'):
        evaluate(rows, rules=[{"column": "floor", "max_missing": 0.05}])


def test_empty_parts_and_sidecar_files_are_skipped_aloud():
    Path("out").mkdir()
    parts = {"0.csv": "", "1.csv": text(), "1.csv.metadata": "\nid", "2.csv": text().splitlines()[0]}
    for name, content in parts.items():
        Path("out", name).write_text(content)
    result = offby.evaluate("out", **SETTINGS)
    assert result.rows["scored"] == len(FRAME)
    assert "0.csv" in result.checks.query("check == 'skipped_files'").message.item()


@pytest.mark.parametrize("name", ["batch.csv.out", "part-00000", "p.dat"])
def test_a_csv_is_read_under_another_ending(name):
    Path(name).write_text(text())
    assert offby.evaluate(name, **SETTINGS).rows["scored"] == len(FRAME)


@pytest.mark.parametrize(
    ("content", "option", "setting", "mae"),
    [
        (b"actual;prediction\n1.234;2\n", "--decimal", ",", 1232),
        (b"actual,prediction,shop\n1,2,Z\xfcrich\n", "--encoding", "cp1252", 1),
        (b"actual,prediction,t\n1,2,01/02/2024\n", "--time-format", "%d/%m/%Y", 1),
        (b"actual,prediction\n1,2\n1,\n", "--missing-predictions", "drop", 1),
    ],
)
def test_a_setting_that_a_refusal_asks_for_is_an_option_of_every_command(content, option, setting, mae):
    Path("p.csv").write_bytes(content)
    given = ["p.csv", *(["--time", "t"] if b",t\n" in content else [])]
    assert option in cli("evaluate", *given).err
    assert [cli(command, *given, option, setting).code for command in ("validate", "evaluate", "init")] == [0, 0, 0]
    assert value(offby.load("results"), "mae") == value(offby.evaluate(config="offby.yaml"), "mae") == mae


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("actual,prediction\n1,2\nactual,prediction,note\n1,20,a\n", "a header in line 1 and another in line 3"),
        ('actual,prediction,item\n1,2,"big, red\n5,60,nail 6"\n', "line 2 opens a quote"),
        ('item,actual,prediction\n"big,NA,2\nnail 6",5,60\n', "line 2 opens a quote"),
        ("shop,actual,prediction\na,1,2\nb,2,2\nTotal,3,4\nSource: ledger,,\n", 'last row says "Total"'),
    ],
)
def test_no_row_is_skipped_or_added_without_a_word(content, words):
    with pytest.raises(offby.InputRefused, match=words):
        evaluate(content)
