import os
import resource
import shutil
from datetime import datetime
from pathlib import Path

import openpyxl
import pytest
from pytest import approx

import offby
from helpers import ROOT, cli, process, row, sample


def exported(folder):
    assert cli("export", folder, "--to", "book.xlsx").code == 0
    return openpyxl.load_workbook("book.xlsx")


def lines(sheet):
    """By the headings, which are the last frozen row."""
    header, *rows = sheet.iter_rows(min_row=sheet[sheet.freeze_panes].row - 1)
    return [dict(zip((cell.value for cell in header), cells, strict=True)) for cells in rows]


def test_it_opens_with_what_a_manager_reads_and_the_raw_tables_follow(flights):
    book = exported(flights.record["path"])
    slicings = [f"By {title}" for title in ("carrier", "origin", "carrier, origin", "distance", "sched_dep")]
    assert book.sheetnames[:9] == ["Recommendation", "Scoreboard", *slicings, "Largest errors", "metrics"]
    words = [text for cells in book.active.values for text in cells if text]
    assert words[0] == "Keep route_mean" and any("Passed: gbm_l2. Not judged: route_mean" in text for text in words)

    wape = next(line for line in lines(book["Scoreboard"]) if line["Metric"].value == "WAPE")["gbm_l1"]
    assert wape.value == approx(row(flights.metrics, metric="wape", model="gbm_l1").value)
    assert (wape.number_format, wape.font.bold) == ("0.0%", True)

    by_carrier = lines(book["By carrier"])
    assert len(by_carrier) == 16
    for line in by_carrier:
        where = {"slice_by": "carrier", "slice_value": line["carrier"].value, "model": "gbm_l2"}
        assert line["Cost (mean)\ngbm_l2"].value == approx(row(flights.metrics, metric="cost", **where).value)
        assert line["Bias (minutes)\ngbm_l2"].value == approx(row(flights.bias, **where).bias)
        assert line["Rows"].value == row(flights.bias, **where).n

    errors, stored = lines(book["Largest errors"]), flights.large_errors
    assert [line["Error"].value for line in errors] == approx(list(stored.error))
    assert [errors[0][column].value for column in ("flight_id", "carrier", "distance")] == ["87238", "AA", 1085]


def test_context_keeps_its_type_and_any_slicing_gets_a_sheet():
    long = "a very long name of a column, [in brackets]/"
    frame = sample().assign(code=lambda f: f.store.map("{:03d}".format))
    frame = frame.assign(**{f"{long}{k}": frame.region for k in (1, 2)})
    result = offby.evaluate(frame, prediction="a", time="when", id="id", slices=["code", f"{long}1", f"{long}2"])
    book = exported(result.save())
    assert len([name for name in book.sheetnames if name.startswith("By a very long")]) == 2
    worst, source = lines(book["Largest errors"])[0], frame.loc[(frame.a - frame.actual).abs().idxmax()]
    assert (worst["code"].value, worst["when"].value) == (source.code, source.when)
    assert isinstance(worst["when"].value, datetime)


def test_a_run_stored_by_0_1_0_has_a_workbook():
    shutil.copytree(ROOT / "tests/results/format_1", "stored")
    book = exported("stored")
    mae = next(line for line in lines(book["Scoreboard"]) if line["Metric"].value == "MAE (rentals)")
    assert mae["poisson_gbm"].value == approx(36.155741955162426)


@pytest.mark.parametrize(
    ("to", "old", "room"), [("out/b.xlsx", "out/b.xlsx", 100_000), ("out", "out/bias.csv", 100_000)]
)
def test_a_failed_export_leaves_the_old_file_whole_with_one_line(flights, to, old, room):
    Path("out").mkdir()
    Path(old).write_text("last week's")

    def with_little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    outcome = process("export", flights.record["path"], "--to", to, preexec_fn=with_little_room)
    [message] = outcome.err.splitlines()
    assert outcome.code == 1 and message.startswith(f"Could not write to {to}")
    assert (os.listdir("out"), Path(old).read_text()) == ([Path(old).name], "last week's")
