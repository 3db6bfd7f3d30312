from pathlib import Path

import numpy as np
import pandas as pd
from pytest import approx

import offby
from browsers import PHONE, number
from helpers import cli, sample
from offby.report import history_page

INDEX = Path("results/shop/index.html")


def days(first, last):
    """The error in the west triples on 20 February, which is day 50."""
    rng, when = np.random.default_rng(0), pd.Timestamp("2025-01-01") + pd.to_timedelta(np.arange(18_000) // 300, "D")
    frame = pd.DataFrame({"actual": 0.0, "when": when, "region": ["east", "north", "west"] * 6000})
    frame["a"] = rng.normal(size=len(frame)) * np.where((frame.region == "west") & (when >= "2025-02-20"), 3, 1)
    return frame[first * 300 : last * 300]


def evaluated(frame, **changed):
    settings = {
        "name": "shop",
        "prediction": "a",
        "time": "when",
        "slices": ["region"],
        "metrics": ["mae", "max_error"],
    }
    return offby.evaluate(frame, decide_by="mae", **settings | changed)


def test_it_shows_the_state_the_changes_the_periods_the_slices_and_the_runs(browser):
    gates = [{"metric": "mae", "against": "reference", "per": "region"}]
    runs = [evaluated(days(*span), gates=gates).save() for span in ((0, 35), (30, 55), (55, 60))]
    browser.open(INDEX, PHONE)
    assert (browser.text(".lead"), browser.texts(".outcome")) == ("Ship nothing", ["Failed: a in 1 of 3 slices"])
    assert browser.js("return document.documentElement.scrollWidth <= innerWidth")

    frame = days(0, 60).assign(error=lambda f: f.a.abs())
    west, is_reference = frame[frame.region == "west"], frame.when < "2025-01-29"
    _, [[where], [before], [after], [change, _]] = browser.table("#changes details")
    assert (where, change) == ("region = west", "worse since 20 February")
    assert [number(before), number(after)] == approx([west.error[:2800].mean(), west.error[5000:].mean()], rel=1e-3)

    header, first, *_ = browser.table("#slices")
    assert first[0] == ["west", "worse since 20 February"] and header[-1] == ["03-01"]
    for heading, [text] in zip(header[2:], first[2:], strict=True):
        span = west.when.between(f"2025-{heading[0]}", f"2025-{heading[-1].removeprefix('to ')}")
        assert number(text) == approx(west.error[span].mean(), rel=6e-3)

    tips = []
    for _ in range(3):
        browser.press("#periods figure", "ArrowLeft")
        tips.append([text.removeprefix("a: ") for text in browser.texts(".tip div")])
    assert [(place, number(text)) for place, text in tips[1:]] == [
        ("Reference, 2025-01-01 to 2025-01-28", approx(frame.error[is_reference].mean(), rel=1e-3)),
        ("2025-03-01", approx(frame.error[-300:].mean(), rel=1e-3)),
    ]
    assert browser.texts("#by-run figcaption")[0].startswith("Largest error")
    links = browser.js("return [...document.querySelectorAll('#runs a')].map(a => a.href)")
    assert links == [Path(run, "report.html").as_uri() for run in reversed(runs)]


def test_a_backfill_fills_the_history_and_leaves_the_present_state(chromium):
    latest = evaluated(days(40, 60)).save()
    evaluated(days(0, 40)).save()
    chromium.open(INDEX)
    assert chromium.page.get_attribute("header a", "href") == f"{Path(latest).name}/report.html"
    assert "2025-01-01 to 2025-03-01" in chromium.page.text_content("#periods figure")
    assert "1 run scored earlier data" in chromium.text("#backfills")


def test_a_mistyped_year_does_not_freeze_the_present_state():
    evaluated(days(0, 10).assign(when=lambda f: f.when.mask(f.index == 0, pd.Timestamp("2252-01-01")))).save()
    latest = Path(evaluated(days(10, 20)).save())
    assert f'<a href="{latest.name}/report.html">run of' in INDEX.read_text()


def test_it_stays_right_when_two_runs_end_at_once(monkeypatch):
    """The second run is stored, and writes its page, while the first still holds a page that lacks it."""
    first, second, replace_file = evaluated(days(0, 30)), evaluated(days(30, 60)), history_page.replace_file

    def overtaken(file, content):
        monkeypatch.setattr(history_page, "replace_file", replace_file)
        second.save()
        replace_file(file, content)

    monkeypatch.setattr(history_page, "replace_file", overtaken)
    first.save()
    page = INDEX.read_text()
    assert all(run.record["run_id"] in page for run in (first, second)) and "2025-01-01 to 2025-03-01" in page
    assert [file.name for file in INDEX.parent.iterdir() if file.is_file()] == ["index.html"]


def test_a_run_without_a_report_renews_the_page_but_starts_none():
    evaluated(days(0, 10), report=False).save()
    assert not INDEX.exists() and cli("report", "results/shop").code == 0
    newest = Path(evaluated(days(10, 20), report=False).save())
    assert f"{newest.name}/summary.md" in INDEX.read_text()


def test_a_damaged_run_is_left_out_aloud():
    good, damaged = (Path(evaluated(days(*span)).save()) for span in ((0, 10), (10, 20)))
    (damaged / "changes.parquet").write_text("")
    assert cli("report", good).code == 0
    assert f'<a href="{good.name}/report.html">run of' in INDEX.read_text()
    assert "An earlier run was skipped" in INDEX.read_text()


def test_a_page_that_cannot_be_written_loses_no_run(caplog):
    INDEX.mkdir(parents=True)
    assert Path(evaluated(days(0, 10)).save(), "run.json").exists()
    assert "the history page is not renewed" in caplog.text


def test_without_a_time_column_it_goes_by_run(chromium):
    results = [offby.evaluate(sample(seed=seed), prediction="a", name="shop") for seed in range(2)]
    for result in results:
        result.save()
    chromium.open(INDEX).press("#by-run figure >> nth=0", "ArrowLeft")
    assert number(chromium.texts(".tip div")[-1][3:]) == approx(
        results[1].metrics.query("metric == 'rmse'").value.item(), rel=1e-3
    )
