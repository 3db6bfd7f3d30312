"""What the report holds. `test_controls.py` drives it."""

import csv
import io
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from pytest import approx

import offby
from browsers import number
from helpers import CONFIGS, ROOT, cli, row, sample, with_errors, write, write_config
from offby.metrics import catalogue
from offby.report.glossary import meaning

NAMES = ["</script><script>alert(1)</script>", "=1+1", "a|b", "$x$", "[red]*x*_y_ \x1b[2J"]
CHART_MARKUP = ['<a href="javascript:alert(1)">x</a>', r"\(x^2\) & {y} @z"]


def report_of(*arguments, **settings):
    return Path(offby.evaluate(*arguments, **settings).save(), "report.html")


def test_the_flights_report_is_small_offline_and_in_a_managers_words(chromium, flights):
    assert flights.report.stat().st_size < 500_000
    chromium.open(flights.report).page.emulate_media(media="print")
    assert "underpredicts by 11.4 minutes" in chromium.text("#scoreboard")
    assert "Underpredicting costs 2 per unit and each error is free up to 15 minutes" in chromium.text("#cost")
    assert not re.search(r"quantile|inf\)|\(-inf|\[\d|_rate|_ae\b", chromium.text("main"))
    assert chromium.faults == []


def test_every_built_in_metric_is_explained():
    names = [
        *catalogue.PLAIN,
        "cost",
        *(f"{name}(0.5)" for name in catalogue.BY_NUMBER),
        "skill(mae)",
        "per_series(mae)",
    ]
    assert [name for name in names if meaning(name, {"best": "lowest"}) == "Lower is better."] == []


@pytest.mark.parametrize(
    ("settings", "lead", "sure", "outcomes"),
    [
        ({}, "Keep a", "Sure: every other model is worse", []),
        (
            {"gates": [{"metric": "bias", "min": 3, "per": "region"}]},
            "Ship b",
            "It is the only model that could ship",
            ["Failed: a in 3 of 3 slices", "Passed: b"],
        ),
        ({"gates": [{"metric": "mae", "max": 1}]}, "Ship nothing", None, ["Failed: a and b"]),
        (
            {"gates": [{"metric": "mae", "against": "previous"}]},
            "Keep a",
            "Sure",
            ["Nothing to compare with yet: a and b"],
        ),
    ],
)
def test_the_first_screen_follows_the_gates(chromium, settings, lead, sure, outcomes):
    chromium.open(report_of(sample(), prediction=["a", "b"], **settings))
    assert (chromium.text(".lead"), chromium.texts(".outcome")) == (lead, outcomes)
    assert [text.startswith(sure) for text in chromium.texts("#certainty")] == [True] * bool(sure)


def test_the_slider_starts_at_the_cost_that_was_set_also_from_a_column(chromium):
    result = offby.evaluate(sample(), prediction=["a", "b"], cost={"under": "size", "over": 2})
    chromium.open(Path(result.save(), "report.html"))
    assert sorted(map(number, chromium.texts("#ratio td"))) == approx(sorted(result.costs["mean"]), rel=1e-3)


def test_bands_levels_and_the_decomposition_have_their_sections(chromium):
    result = offby.evaluate(config=CONFIGS / "bikes_quantiles.yaml", output=".", columns={"time": None})
    chromium.open(Path(result.save(), "report.html"))
    _, [_, [promised], [held, _], [reading], [width], _] = chromium.table("#bands")
    assert (promised, reading) == ("80%", "too narrow") and "observed_level" not in chromium.text("main")
    stored = [row(result.metrics, metric=f"{name}(0.8)").value for name in ("coverage", "interval_width")]
    assert [number(held), number(width)] == approx(stored, rel=1e-3)

    result = offby.evaluate(sample(), prediction=["a", "b"], levels={"shop": ["store"]})
    chromium.open(Path(result.save(), "report.html"))
    assert number(chromium.table("#levels > .scroll")[2][3][0]) == approx(
        row(result.levels, model="b", metric="rmse").value, rel=1e-3
    )
    parts = row(result.decomposition, model="b")[["uncertainty", "discrimination", "miscalibration", "score"]]
    assert [number(cell[0]) for cell in chromium.table("#decomposition")[2][1:]] == approx(list(parts), rel=1e-3)


def test_every_model_has_its_findings_and_its_large_errors(chromium):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"actual": 0.0, "shop": np.repeat([f"shop {k}" for k in range(15)], 400)})
    models = {f"m{k}": rng.normal(size=len(frame)) + 4 * (frame.shop == f"shop {k}") for k in range(15)}
    result = offby.evaluate(frame.assign(**models), prediction=list(models), slices=["shop"])
    chromium.open(Path(result.save(), "report.html")).page.emulate_media(media="print")
    findings, largest = chromium.text("#findings"), chromium.text("#largest")
    for k, model in enumerate(models):
        assert f"Where shop = shop {k}, {model} overpredicts" in findings
        assert f"{model} at worst {models[model].max():.4g} too high" in largest
    assert "9 of 15 models in line charts" in chromium.text("#left-out")


def test_the_only_failing_slice_of_very_many_comes_first_and_the_cut_is_stated(chromium):
    store = np.concatenate([np.arange(400_000) // 20, np.full(15, 77_777)])
    frame = with_errors(np.random.default_rng(0).normal(size=len(store)) + 30 * (store == 77_777), store=store)
    report = report_of(frame, slices=["store"])
    assert report.stat().st_size < 1_000_000
    chromium.open(report)
    first = chromium.table("#explorer tbody:not(.all)")[0]
    assert first[0] == ["77777"] and first[2][-1] == "fails"
    assert "of 20,001 slices by store (none of them failing)" in chromium.text("#left-out")
    chromium.page.emulate_media(media="print")
    assert chromium.table("#slicings")[1][0] == ["77777"]


def test_neighbouring_findings_are_one_line(chromium):
    hour = np.arange(24_000) % 24
    errors = np.random.default_rng(0).normal(size=len(hour)) - 3 * ((hour >= 16) & (hour <= 19))
    chromium.open(report_of(with_errors(errors, hour=hour), slices=["hour"]))
    _, [[message], [rows], _] = chromium.table(".findings")
    assert message.startswith("Where hour is 16 to 19, prediction underpredicts") and rows == "4,000"


def test_a_run_stored_by_0_1_0_renders(chromium):
    shutil.copytree(ROOT / "tests/results/format_1", "bikes")
    assert cli("report", "bikes").code == 0
    result = offby.load("bikes")
    chromium.open(Path(result.record["path"], "report.html"))
    chromium.choose("[name=metric]", "MAE (rentals)")
    header, _, *rows = chromium.table("#explorer")
    stored = result.metrics[(result.metrics.metric == "mae") & (result.metrics.slice_by == header[0][0])]
    assert {
        (cells[0][0], model[0]): number(cell[0])
        for cells in rows
        for model, cell in zip(header[2:], cells[2:], strict=True)
    } == approx(dict(zip(zip(stored.slice_value, stored.model, strict=True), stored.value, strict=True)), rel=1e-3)
    assert (chromium.text(".lead"), chromium.faults) == ("poisson_gbm leads", [])
    assert chromium.open("bikes/index.html").text(".lead") == "poisson_gbm leads"


@pytest.mark.parametrize("size", [0, 1e-200, 1e100])
def test_charts_take_any_size_of_number(size, capfd):
    frame = sample(200).assign(actual=lambda f: f.actual * size, a=lambda f: f.a * size, b=lambda f: f.b * size)
    page = report_of(frame, prediction=["a", "b"], time="when", decide_by="mae").read_text()
    assert page.count("<figure>") == page.count('class="plt-container"') == page.count("#010203") // 3 > 2
    assert capfd.readouterr() == ("", "")


def test_a_run_without_a_report_loads_no_chart_library():
    write("p.parquet", sample())
    run = "import offby, sys; offby.evaluate('p.parquet', prediction=['a', 'b'], time='when', report=False).save()"
    subprocess.run([sys.executable, "-c", f"{run}; assert 'lets_plot' not in sys.modules"], check=True)


def test_a_section_with_nothing_to_say_is_left_out():
    html = Path(offby.evaluate(config=CONFIGS / "outlier.yaml", output=".").save(), "report.html").read_text()
    assert not any(f'id="{section}"' in html for section in ("changes", "time", "cost", "findings", "slices", "errors"))


def test_the_report_is_rebuilt_from_the_stored_results_alone():
    source = write("p.parquet", sample())
    folder = Path(
        offby.evaluate(source, prediction=["a", "b"], time="when", slices=["region"], cost={"under": 2}).save()
    )
    files = [folder / "report.html", folder / "summary.md", folder.parent / "index.html"]
    pages = [file.read_text() for file in files]
    for file in (source, *files):
        file.unlink()
    assert cli("report", folder).code == 0
    assert [file.read_text() for file in files] == pages


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    folder, names = tmp_path_factory.mktemp("hostile"), [*NAMES, CHART_MARKUP[0]]
    frame = sample(1200).assign(region=names * 200).rename(columns={"region": NAMES[0], "when": CHART_MARKUP[1]})
    models = {f"{name} m": frame.a + at + 40 * (frame[NAMES[0]] == name) for at, name in enumerate(names)}
    write(folder / "p.parquet", pd.concat([frame, pd.DataFrame(models)], axis=1))
    config = write_config(
        folder / "config.yaml",
        columns={"predictions": list(models), "time": CHART_MARKUP[1]},
        slices=[NAMES[0]],
        unit=CHART_MARKUP[0],
        labels={NAMES[0]: NAMES[0]},
        cost={"rationale": NAMES[0], "scenarios": {NAMES[0]: {"under": 9}}},
        gates=[{"metric": "mae", "max": 0, "per": NAMES[0]}],
    )
    outcome = cli("evaluate", folder / "p.parquet", "-c", config, "--out", folder / "results")
    assert outcome.code == 4
    return outcome.out, Path(offby.load(folder / "results").record["path"])


@pytest.mark.parametrize("page", ["report.html", "../index.html"])
def test_names_stay_text_in_the_page_its_data_and_its_charts(hostile, chromium, page):
    chromium.open(hostile[1] / page)
    if page == "report.html":
        chromium.type("[name=search]", "</script>")
        assert chromium.texts("#explorer tbody:not(.all) th") == [NAMES[0]]
        assert f"{NAMES[0]} m" in chromium.texts("#explorer thead th")
    chromium.page.locator("#time svg.chart, #periods svg.chart").first.hover()
    assert f"{CHART_MARKUP[0]} m: " in chromium.text(".tip")
    drawn = re.sub(r"[\s\u2060]", "", "".join(chromium.page.locator("svg text").all_text_contents()))
    assert all(name.replace(" ", "") in drawn for name in (*NAMES[:4], *CHART_MARKUP))
    assert chromium.texts("svg a, a[href^=javascript]") == chromium.faults == []
    assert chromium.page.locator("script:not([type='application/json'])").count() == 1


def test_names_stay_text_in_markdown_and_the_terminal(hostile):
    terminal, folder = hostile
    assert "\x1b" not in terminal
    assert all(name in terminal for name in (*NAMES[:4], "[red]*x*_y_"))
    source = (folder / "summary.md").read_text()
    html = MarkdownIt("commonmark").enable("table").render(source)
    assert all(f"<td>{name}" in html for name in ("&lt;/script&gt;", "=1+1", "a|b", "$x$", "[red]*x*_y_"))
    assert "<script" not in html and "<em>" not in html and "$x$" not in source


def test_names_stay_text_in_the_workbook_and_csv_files(hostile):
    assert cli("export", hostile[1], "--to", "book.xlsx").code == cli("export", hostile[1], "--to", "tables").code == 0
    book = openpyxl.load_workbook("book.xlsx")
    assert not [cell for sheet in book for cells in sheet for cell in cells if cell.data_type == "f"]
    sheet, stored = pd.read_excel("book.xlsx", "metrics", engine="openpyxl"), offby.load(hostile[1]).metrics
    assert {f"{name} m" for name in NAMES[:4]} <= set(sheet.model)
    np.testing.assert_allclose(sheet.value, stored.value, rtol=1e-14)
    rows = list(csv.DictReader(io.StringIO(Path("tables/metrics.csv").read_text("utf-8-sig"))))
    assert "'=1+1 m" in {each["model"] for each in rows}
    assert [float(each["value"]) for each in rows] == list(stored.value)
