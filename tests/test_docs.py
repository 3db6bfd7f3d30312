"""The docs' examples run, and their lists are the product's."""

import doctest
import math
import re
import shlex
import shutil
import typing

import duckdb
import pytest
import yaml

import offby
from helpers import ROOT, cli
from offby.config import settings
from offby.config.loading import load_config
from offby.metrics import catalogue, point
from offby.metrics.cost import Cost, cost_metric
from offby.results.tables import SCHEMAS
from offby.words import statistic

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NEEDS_A_SERVER = re.compile(r"offby (run|serve|trigger)|offby\.(trigger|evaluation_flow)|--dask")  # tests/orchestration


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_lead_somewhere(page):
    for folder in ("configs", "data"):
        shutil.copytree(ROOT / folder, folder)
    if re.search(
        r"offby(\.load|\.history|\.compare| history| compare| report| export| show)|results/", page.read_text()
    ):
        assert cli("evaluate", "-c", "configs/flights.yaml", "--no-report").code == 0
    for line in (line for block in blocks(page, "sh") for line in block.replace("\\\n", "").splitlines()):
        if line.startswith("offby ") and not NEEDS_A_SERVER.search(line):
            assert cli(*shlex.split(line, comments=True)[1:]).code == 0, line
    names = {}
    for block in blocks(page, "python"):
        code = compile(block, page.name, "exec")
        if not NEEDS_A_SERVER.search(block):
            exec(code, names)
    for block in blocks(page, "yaml"):
        assert load_config(yaml.safe_load(block))
    for block in blocks(page, "sql"):
        assert duckdb.sql(block).fetchall(), block
    for target in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text()):
        assert (page.parent / target).exists(), target


def test_the_readme_shows_real_output():
    [shown] = blocks(ROOT / "README.md", "text")
    printed = " ".join(cli("evaluate", "-c", ROOT / "configs/flights.yaml", "--out", ".").out.split())
    assert all(" ".join(line.split()) in printed for line in shown.splitlines() if line != "...")


def test_docstring_examples():
    assert doctest.testmod(offby.api) == (0, 5)


def metric_lines():
    made = {f"{name}(k)": make(1.5 if "tweedie" in name else 0.25) for name, make in catalogue.BY_NUMBER.items()}
    made |= {f"{name}(m)": make(point.MAE) for name, make in catalogue.BY_METRIC.items()}
    for name, metric in {**catalogue.PLAIN, "cost": cost_metric(Cost(1, 3)), **made}.items():
        ends = " to ".join(f"{end:g}" if math.isfinite(end) else "−∞" if end < 0 else "∞" for end in metric.range)
        best = (
            "k" if metric.nominal and "(k)" in name else {"zero": f"{metric.nominal:g}"}.get(metric.best, metric.best)
        )
        rewards = statistic(metric.rewarded_level) if metric.rewards else "–"
        rewards = rewards.replace("0.25", "k").replace("0.75", "under / (under + over)")
        if name.endswith("(m)"):
            ends, best, rewards = (*(("as m",) * 2 if metric.per_series else (ends, best)), "as m")
        yield f"| `{name}` | `{metric.formula}` | {ends} | {best} | {rewards} | {metric.summary} |"


def test_the_metrics_page_matches_the_definitions():
    listed = re.findall(r"^\| `.*`.* to .*|^\| `\w+\(m\)`.*", (ROOT / "docs/metrics.md").read_text(), re.M)
    assert listed == list(metric_lines())


def test_every_setting_table_column_and_public_name_is_documented():
    sections = [
        each for each in vars(settings).values() if isinstance(each, type) and issubclass(each, settings.Section)
    ]
    keys = [field.alias or name for each in sections for name, field in each.model_fields.items()]
    columns = [name for schema in SCHEMAS.values() for name in schema.names]
    expected = {
        "config.md": [*keys, *typing.get_args(settings.Period)],
        "results.md": [*SCHEMAS, *columns, *offby.evaluate(ROOT / "data/examples/outlier.csv").record],
        "python.md": offby.__all__,
    }
    for page, names in expected.items():
        in_code = " ".join(re.findall(r"`+([^`]+)`+", (ROOT / "docs" / page).read_text()))
        assert not set(names) - set(re.findall(r"\w+", in_code)), page
