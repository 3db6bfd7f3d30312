"""The page's controls in two browser engines, with every number that they show checked against the tables."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import offby
from browsers import DESKTOP, PAPER, PHONE, number
from helpers import DATA, row, sample

MODELS = ["route_mean", "gbm_l2", "gbm_l1"]
widths = pytest.mark.parametrize("width", [DESKTOP, PHONE])


def shown(value):
    return approx(value, rel=6e-4, abs=6e-5)


@widths
def test_the_first_screen_says_what_to_ship_how_sure_and_who_passed(browser, flights, width):
    browser.open(flights.report, width)
    assert browser.text(".lead") == "Keep route_mean"
    assert "the gap to gbm_l2 may be chance" in browser.text("#certainty")
    assert "No gate judged route_mean" in browser.text("#gates")
    assert browser.texts(".outcome") == ["Passed: gbm_l2", "Not judged: route_mean and gbm_l1"] * 2
    assert browser.js("return document.querySelector('#gates').getBoundingClientRect().bottom") < 600
    assert browser.js("return document.documentElement.scrollWidth <= innerWidth")
    assert browser.js("return [...document.querySelectorAll('nav a')].every(a => document.querySelector(a.hash))")


@widths
def test_choosing_searching_and_sorting_slices(browser, flights, width):
    browser.open(flights.report, width)
    browser.choose("[name=slicing]", "carrier, origin")
    browser.choose("[name=metric]", "WAPE")
    browser.click("fieldset label:nth-of-type(2) input")
    header, overall, *rows = browser.table("#explorer")
    assert [cell[0] for cell in header] == ["carrier, origin", "Rows", "route_mean", "gbm_l1", "Total actual"]
    stored = flights.metrics.query("slice_by == 'carrier, origin' and metric == 'wape'")
    assert {cells[0][0] for cells in rows} == set(stored.slice_value) and overall[1] == ["82,609", "100.0%"]
    for [label], [size, _], *cells, [total] in rows:
        assert number(total) == shown(row(flights.bias, model="gbm_l1", slice_value=label).total_actual)
        for model, (text, *below) in zip(["route_mean", "gbm_l1"], cells, strict=True):
            found = row(stored, model=model, slice_value=label)
            assert (number(size), number(text)) == (found.n, shown(found.value))
            if not np.isnan(found.ci_low):
                assert list(map(number, below[0].split(" to "))) == shown([found.ci_low, found.ci_high])

    browser.type("[name=search]", "ewr")
    in_order = stored[(stored.model == "gbm_l1") & stored.slice_value.str.contains("EWR")].sort_values("value")
    for expected in (in_order[::-1], in_order):
        browser.click("#explorer thead th:nth-child(4) button")
        assert browser.texts("#explorer tbody:not(.all) th") == list(expected.slice_value)

    browser.choose("[name=metric]", "Bias (minutes)")
    for [label], _, (text, words, *_), *_ in browser.table("#explorer")[2:]:
        bias = row(flights.bias, model="route_mean", slice_value=label).bias
        assert number(text) == shown(bias) and words.startswith("too low" if bias < 0 else "too high")


@widths
def test_moving_the_cost_ratio_changes_the_cheapest_model(browser, flights, width):
    frame = pd.read_parquet(DATA / "flights.parquet").dropna(subset="actual")
    errors, seen = frame[MODELS].sub(frame.actual, axis=0), []
    browser.open(flights.report, width)
    for ratio in (5, 4, 3, 2.5, 2, 1.5, 1.2, 1):
        costs = (errors.clip(lower=0) - ratio * errors.clip(upper=0)).mean()
        assert (f"costs {ratio} times" if ratio > 1 else "cost the same") in browser.text("#ratio .words")
        assert list(map(number, browser.texts("#ratio td"))) == shown(list(costs))
        seen.append(browser.text("#ratio .cheapest"))
        assert seen[-1] == costs.idxmin()
        browser.press("#ratio input", "ArrowLeft")
    assert list(dict.fromkeys(seen)) == MODELS


# Where the chart has drawn the points of the line in the colour of this model's name.
DRAWN = """
const [figure, model] = [document.querySelectorAll(args[0])[args[1]], args[2]];
figure.scrollIntoView({block: "center"});
const name = [...document.querySelectorAll(".name")].find(name => name.textContent === model);
const colour = getComputedStyle(name, "::before").color.replaceAll(" ", "");
return [...figure.querySelectorAll(`[clip-path] path[stroke="${colour}"]:not([stroke-dasharray])`)].map(path => {
  const numbers = path.getAttribute("d").match(/[-0-9.eE]+/g).map(Number), m = path.getScreenCTM();
  const points = numbers.filter((_, k) => k % 2 == 0).map((x, k) => [m.a * x + m.e, m.d * numbers[2 * k + 1] + m.f]);
  return points.filter((point, k) => !k || point[0] !== points[k - 1][0]);
});
"""


@widths
@pytest.mark.parametrize(("chart", "column"), [(0, "mean_prediction"), (1, "value")])
def test_any_point_of_a_chart_shows_its_value(browser, flights, width, chart, column):
    browser.open(flights.report, width)
    [points] = browser.js(DRAWN, "#time figure", chart, "gbm_l1")
    stored = flights.timeline.query("model == 'gbm_l1'")
    assert len(points) == len(stored) == 92
    for day in (0, 6, 65, 91):
        browser.point(*points[day])
        place, *lines = browser.texts(".tip div")
        values = {name: number(text) for name, text in (line.split(": ") for line in lines)}
        assert (place, values["gbm_l1"]) == (stored.period.iloc[day], shown(stored[column].iloc[day]))
        assert values.get("Actual") == (None if chart else shown(stored.mean_actual.iloc[day]))


def test_a_point_can_be_reached_by_keyboard(browser, flights):
    browser.open(flights.report)
    browser.press("#scoreboard figure", "ArrowRight")
    assert browser.texts(".tip div") == ["route_mean", "68.26 (51.35 to 90.74)"]


def test_a_gap_in_time_is_as_wide_as_it_is_long(chromium):
    frame = sample(3000)
    frame["when"] += pd.to_timedelta(180 * (frame.when >= "2024-01-31"), unit="D")
    chromium.open(Path(offby.evaluate(frame, prediction="a", time="when").save(), "report.html"))
    before, after = sorted(chromium.js(DRAWN, "#time figure", 1, "a"))
    assert (after[0][0] - before[-1][0]) / (before[-1][0] - before[0][0]) == approx(181 / 29, rel=1e-3)


def test_names_and_headings_stay_in_view_while_a_table_scrolls(browser, flights):
    browser.open(flights.report, PHONE)
    browser.choose("[name=slicing]", "carrier, origin")
    found = browser.js("""
        const frame = document.querySelector("#explorer .scroll");
        frame.scrollTo(9999, 500);
        const box = selector => frame.querySelector(selector).getBoundingClientRect();
        const {top, left} = frame.getBoundingClientRect(), [heading, name] = [box("th:last-child"), box("tbody th")];
        return [frame.scrollLeft > 0, frame.scrollTop, heading.top - top, name.left - left];
    """)
    assert found == [True, 500, approx(0, abs=1), approx(0, abs=1)]


LONG = [f"demand_forecast_lightgbm_v{version}" for version in range(1, 7)]


@pytest.fixture(scope="module")
def long_names(tmp_path_factory):
    frame = sample(6000).assign(store=lambda f: f.id % 150, actual=lambda f: f.actual * 1000)
    rng = np.random.default_rng(0)
    frame = frame.assign(**{name: frame.actual + rng.normal(0, 9000 + 500 * k, 6000) for k, name in enumerate(LONG)})
    settings = {"slices": ["store", "region"], "time": "when", "id": "id", "weight": "weight", "cost": {"under": 3}}
    result = offby.evaluate(frame, prediction=LONG, levels={"weekly": [{"column": "when", "by": "week"}]}, **settings)
    result.report = Path(result.save(tmp_path_factory.mktemp("results")), "report.html")
    return result


def test_long_names_are_whole_in_charts(chromium, long_names):
    chromium.open(long_names.report)
    for chart in ("#scoreboard figure", "#time figure"):
        labels = chromium.js(
            "return [...document.querySelector(args[0]).querySelectorAll('text')].map(e => e.textContent)", chart
        )
        assert all(name in re.sub(r"\s", "", "".join(labels)) for name in LONG)


@pytest.mark.parametrize("page", ["report.html", "../index.html"])
def test_in_print_no_table_is_wider_than_the_paper(chromium, long_names, page):
    chromium.open(long_names.report.parent / page, PAPER)
    if page == "report.html":
        chromium.choose("[name=metric]", "MSE")
    chromium.page.emulate_media(media="print")
    edges = chromium.js("return [...document.querySelectorAll('table')].map(e => e.getBoundingClientRect().right)")
    assert sum(edge > 0 for edge in edges) > 10 and max(edges) <= PAPER + 0.5


def test_on_paper_headings_repeat_and_every_column_is_there(browser, long_names):
    browser.open(long_names.report)
    browser.choose("[name=metric]", "MAE")
    sheets = ["".join(sheet.split()) for sheet in browser.printed()]
    stored = long_names.metrics.query("slice_by == 'store' and metric == 'mae'").sort_values(["slice_value", "model"])
    on_sheets = set()
    for _, rows in stored.groupby("slice_value"):
        texts = [f"{value:,.0f}" for value in rows.value]
        on_sheets.add(next(number for number, sheet in enumerate(sheets) if all(text in sheet for text in texts)))
    assert len(on_sheets) > 2 and all(name in sheets[number] for number in on_sheets for name in LONG)
    worst = long_names.extremes.query("model == @LONG[-1]").iloc[0]  # in a part that is folded on the screen
    assert any(f"{abs(worst.error):,.0f}toolow" in sheet for sheet in sheets)


def test_without_scripts_the_page_still_tells_the_story(chromium, flights):
    page = chromium.open(flights.report, scripts=False).page
    assert not page.is_visible("#explorer") and not page.is_visible("#ratio")
    assert page.locator("#time svg.chart").count() == 3 and "gbm_l2 up to 3.417" in page.inner_text("#cost")
    cells = page.locator("#slicings tbody").first.locator("tr").first.locator("th, td").all_inner_texts()
    label, _, *by_model = (cell.split("\n") for cell in cells)
    for model, (text, lean, *_) in zip(MODELS, by_model, strict=True):
        assert number(text) == shown(row(flights.metrics, model=model, metric="cost", slice_value=label[0]).value)
        bias = row(flights.bias, model=model, slice_value=label[0]).bias
        assert lean == f"{abs(bias):.3g} too {'low' if bias < 0 else 'high'}"
