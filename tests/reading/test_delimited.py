import gzip
from pathlib import Path

import pytest

import offby
from helpers import assert_same_tables, counts, sample, value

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


@pytest.mark.parametrize("saved", SAVED)
def test_a_csv_as_people_save_it_gives_the_tables_of_the_clean_data(saved):
    Path("p.csv").write_bytes(SAVED[saved].encode())
    settings = SETTINGS | {"large_errors": {"context": "region"}}
    assert_same_tables(offby.evaluate("p.csv", **settings), offby.evaluate(FRAME, **settings))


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
