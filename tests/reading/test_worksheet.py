import sys
from pathlib import Path

import openpyxl
import pytest

import offby
from helpers import assert_same_tables, cli, counts, sample, value

FRAME = sample(90).round(dict.fromkeys(["actual", "a", "b", "size"], 3)).assign(open=lambda f: f.store > 4)
SETTINGS = {"prediction": ["a", "b"], "id": "id", "time": "when", "slices": ["region", "store", "size", "open"]}
ROWS = [list(FRAME), *map(list, FRAME.itertuples(index=False))]


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save("p.xlsx")
    return "p.xlsx"


@pytest.mark.parametrize(
    "sheets",
    [
        {"data": ROWS},
        {"empty": [], "notes": [["Made on", "Monday"]], "data": ROWS},
        {"data": [[], [None, "Week 3"], [], *([None, *row] for row in ROWS[:9]), [], *([None, *r] for r in ROWS[9:])]},
        {"data": [ROWS[0], *([r[0], str(r[1]).replace(".", ","), *r[2:]] for r in ROWS[1:60]), *ROWS[60:], [" "]]},
    ],
    ids=["plain", "other sheets", "title and margin", "some numbers as text"],
)
def test_a_workbook_gives_the_tables_of_the_clean_data(sheets):
    assert_same_tables(offby.evaluate(workbook(**sheets), **SETTINGS), offby.evaluate(FRAME, **SETTINGS))


def test_codes_stay_as_typed():
    rows = [["actual", "prediction", "k"], [1, 2, "007"], [1, 2, 7], [1, 2, None]]
    assert counts(offby.evaluate(workbook(data=rows), slices=["k"])) == [("007", 1), ("7", 1), ("(missing)", 1)]


@pytest.mark.parametrize(
    ("last", "words"),
    [
        (["b", "#DIV/0!", 2], '1 of 2 rows has .*"#DIV/0!"'),
        (["Total", 1, 2], "last row says"),
        (["b", "1,234", 2], "mark"),
    ],
)
def test_what_a_csv_is_refused_for_refuses_a_workbook(last, words):
    with pytest.raises(offby.InputRefused, match=words):
        offby.evaluate(workbook(data=[["shop", "actual", "prediction"], ["a", 1.5, 2], last]))


def test_between_two_sheets_of_rows_the_user_chooses():
    book = workbook(May=[["actual", "prediction"], [1, 2]], June=[["actual", "prediction"], [1, 4]])
    assert "the sheets May and June" in cli("evaluate", book).err
    assert 'Did you mean "June"' in cli("evaluate", book, "--sheet", "Juni").err
    assert cli("init", book, "--sheet", "June").code == 0
    assert value(offby.evaluate(config="offby.yaml"), "mae") == 3


def test_a_damaged_workbook_and_a_missing_extra_are_named(monkeypatch):
    Path("p.xlsx").write_text("actual,prediction")
    assert "not an .xlsx workbook" in cli("evaluate", "p.xlsx").err
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    assert ".[xlsx]" in cli("evaluate", "p.xlsx").err
