"""An analysis is one module, which says all that it needs."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import offby
from helpers import ROOT, sample, write
from offby import pipeline
from offby.analyses import ANALYSES

NEAR_MISSES = """
import numpy as np

from offby.evaluation.analysis import Analysis, Answer
from offby.metrics.expression import Node
from offby.stats.view import OVERALL
from offby.tables import MODEL, NUMBER, required, schema


def is_near(model):
    return Node(np.less, Node(np.absolute, model.error), Node(2.0))


def needs(settings, plan):
    for model in settings.models:
        plan.sum(is_near(model))


def answer(evidence):
    sums, models = evidence.shown.sums, evidence.settings.models
    return Answer({"near_misses": [{"model": m.name, "rows": sums.total(is_near(m))[OVERALL]} for m in models]})


ANALYSIS = Analysis({"near_misses": schema(MODEL, required("rows", NUMBER))}, needs, answer)
"""
USE = """
import json, sys, offby
new = offby.load(offby.evaluate("p.parquet", prediction=["a", "b"]).save())
old = offby.load(sys.argv[1])
print(json.dumps([list(new.near_misses.rows), list(old.near_misses), len(old.near_misses), len(old.metrics)]))
"""


def test_a_new_analysis_takes_one_module_and_one_line_and_older_runs_still_open():
    package = Path(shutil.copytree(Path(offby.__file__).parent, "copy/offby"))
    (package / "analyses/near_misses.py").write_text(NEAR_MISSES)
    listed = package / "analyses/__init__.py"
    listed.write_text(listed.read_text().replace('    "tails",\n', '    "tails",\n    "near_misses",\n'))
    frame, stored = sample(), next((ROOT / "tests/results/format_1").rglob("run.json")).parent
    write("p.parquet", frame)
    environment = os.environ | {"PYTHONPATH": str(package.parent.resolve())}
    found = json.loads(subprocess.check_output([sys.executable, "-c", USE, stored], env=environment))
    near = [((frame[model] - frame.actual).abs() < 2).sum() for model in "ab"]
    assert found == [near, ["run_id", "model", "rows"], 0, len(pd.read_parquet(stored / "metrics.parquet"))]


@pytest.mark.parametrize("analysis", ANALYSES, ids=lambda analysis: analysis.answer.__module__.split(".")[-1])
@pytest.mark.parametrize("dependence", [{"time": "when"}, {"weight": "weight"}], ids=["time", "weight"])
def test_an_analysis_alone_gives_what_it_gives_among_all(analysis, dependence, monkeypatch):
    frame = sample(1500)
    settings = {"prediction": ["a", "b"], "slices": ["region"], "discover": ["store"], "metrics": ["rmse"]}
    settings |= dependence | ({"cost": {"under": 3}} if "time" in dependence else {})
    together = offby.evaluate(frame, **settings)
    monkeypatch.setattr(pipeline, "ANALYSES", [analysis])
    alone = offby.evaluate(frame, **settings)
    for name in analysis.tables:
        tables = (getattr(result, name).drop(columns="run_id") for result in (alone, together))
        pd.testing.assert_frame_equal(*tables, rtol=1e-9)
    assert alone.verdict["best"] == together.verdict["best"]
