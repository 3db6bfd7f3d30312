import csv
import io
import shutil
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from playwright.sync_api import sync_playwright

import offby
from helpers import CONFIGS, cli, sample, write, write_config

NAMES = ["<script>alert(1)</script>", "=1+1", "a|b", "$x$", "[red]*x*_y_ \x1b[2J"]


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on PATH; .ci/run installs it")
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
        yield playwright.chromium.launch(executable_path=path, args=quiet)


def opened(browser, folder, width=1200):
    page, faults = browser.new_page(viewport={"width": width, "height": 900}), []
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: faults.append(dialog))
    page.on("request", lambda request: request.url.startswith(("file:", "data:")) or faults.append(request.url))
    page.goto(Path(folder, "report.html").as_uri())
    return page, faults


def test_the_flights_report_is_small_offline_and_sorts(browser):
    folder = offby.evaluate(config=CONFIGS / "flights.yaml", output=".").save()
    assert Path(folder, "report.html").stat().st_size < 500_000
    page, faults = opened(browser, folder)
    sections = page.locator("main > section, main > details").evaluate_all("all => all.map(each => each.id)")
    assert sections == ["verdict", "gates", "basis", "scoreboard", "cost", "slices", "errors", "largest", "method"]
    assert "underpredicts by 11.4 minutes" in page.inner_text("#scoreboard")
    assert "MSE (minutes²)" in page.inner_text("#scoreboard")
    page.get_by_text("Table of 16 slices").click()
    table = page.locator("table.sortable").first
    for descending in (True, False):
        table.get_by_role("button", name="Rows").click()
        rows = [int(text.replace(",", "")) for text in table.locator("tbody td:nth-child(2)").all_inner_texts()]
        assert len(rows) == 16 and rows == sorted(rows, reverse=descending)
    assert faults == []


def test_nothing_overflows_a_phone(browser):
    page, _ = opened(browser, offby.evaluate(config=CONFIGS / "bikes.yaml", output=".").save(), width=375)
    assert page.evaluate("document.documentElement.scrollWidth") == 375


def test_a_section_with_nothing_to_say_is_left_out():
    html = Path(offby.evaluate(config=CONFIGS / "outlier.yaml", output=".").save(), "report.html").read_text()
    assert not any(f'id="{section}"' in html for section in ("gates", "cost", "slices", "errors"))


def test_100_000_slices_stay_under_2_mb_and_the_cut_is_stated():
    frame = sample(200_000).assign(store=np.arange(200_000) // 2)
    page = Path(offby.evaluate(frame, prediction="a", slices=["store"], metrics=["rmse"]).save(), "report.html")
    assert page.stat().st_size < 2_000_000
    assert "largest of 100,000 slices" in page.read_text()


def test_the_report_is_rebuilt_from_the_stored_results_alone():
    source = write("p.parquet", sample())
    folder = Path(
        offby.evaluate(source, prediction=["a", "b"], time="when", slices=["region"], cost={"under": 2}).save()
    )
    pages = {name: (folder / name).read_text() for name in ("report.html", "summary.md")}
    for file in (source, *(folder / name for name in pages)):
        file.unlink()
    assert cli("report", folder).code == 0
    assert {name: (folder / name).read_text() for name in pages} == pages


@pytest.fixture
def hostile():
    frame = sample(1000).assign(region=NAMES * 200)
    models = {name: frame.a + at + 40 * (frame.region == name) for at, name in enumerate(NAMES)}
    write("p.parquet", pd.concat([frame, pd.DataFrame(models)], axis=1))
    settings = {
        "columns": {"predictions": NAMES},
        "slices": ["region"],
        "unit": NAMES[0],
        "labels": {NAMES[0]: NAMES[0]},
    }
    config = write_config(
        cost={"rationale": NAMES[0]}, gates=[{"metric": "mae", "max": 0, "per": "region"}], **settings
    )
    outcome = cli("evaluate", "p.parquet", "-c", config)
    assert outcome.code == 4
    return outcome.out, Path(offby.load("results").record["path"])


def test_names_stay_text_in_the_page_and_its_charts(hostile, browser):
    page, faults = opened(browser, hostile[1])
    assert (faults, page.locator("script").count()) == ([], 1)
    assert all(name in page.inner_text("#scoreboard table") for name in NAMES[:4])
    assert {"=1+1", "a|b", "$x$", "<script>alert(1)<…"} <= set(page.locator("svg text").all_text_contents())


def test_names_stay_text_in_markdown_and_the_terminal(hostile):
    terminal, folder = hostile
    assert "\x1b" not in terminal
    assert all(name in terminal for name in (*NAMES[:4], "[red]*x*_y_"))
    source = (folder / "summary.md").read_text()
    html = MarkdownIt("commonmark").enable("table").render(source)
    assert all(f"<td>{name}" in html for name in ("&lt;script&gt;", "=1+1", "a|b", "$x$", "[red]*x*_y_"))
    assert "<script" not in html and "<em>" not in html and "$x$" not in source


def test_names_stay_text_in_the_workbook_and_csv_files(hostile):
    assert cli("export", hostile[1], "--to", "book.xlsx").code == cli("export", hostile[1], "--to", "tables").code == 0
    book = openpyxl.load_workbook("book.xlsx")
    assert not [cell for sheet in book for cells in sheet for cell in cells if cell.data_type == "f"]
    sheet, stored = pd.read_excel("book.xlsx", "metrics", engine="openpyxl"), offby.load(hostile[1]).metrics
    assert set(NAMES[:4]) <= set(sheet.model)
    np.testing.assert_allclose(sheet.value, stored.value, rtol=1e-14)
    rows = list(csv.DictReader(io.StringIO(Path("tables/metrics.csv").read_text("utf-8-sig"))))
    assert "'=1+1" in {each["model"] for each in rows}
    assert [float(each["value"]) for each in rows] == list(stored.value)
