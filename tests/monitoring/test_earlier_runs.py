"""Which earlier run a gate goes by, and what happens to a damaged one."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import offby
from helpers import cli, row, with_errors, write, write_config

PREVIOUS = {"metric": "mae", "against": "previous", "max_worse": 9}


def night(day, error, gates=(PREVIOUS,), **settings):
    times = pd.Timestamp("2025-01-01") + pd.to_timedelta(day * 24 + np.arange(24), unit="h")
    settings |= {"name": "n", "time": "t", "gates": list(gates), "report": False}
    result = offby.evaluate(with_errors(np.full(24, error), t=times), **settings)
    result.save()
    return result


def test_previous_goes_by_the_datas_window_and_then_by_run_time():
    night(10, 1.0)
    assert "no earlier run" in night(3, 2.0).gates.message[0]
    assert night(11, 3.0).gates.limit[0] == 10
    assert night(4, 4.0).gates.limit[0] == 20
    assert night(11, 5.0).gates.limit[0] == 30
    assert night(12, 6.0).gates.limit[0] == 50


@pytest.mark.parametrize("body", ["{k} * abs(y - p)", "{k} * np.clip(y - p, None, 0) ** 2"], ids=["traced", "called"])
@pytest.mark.parametrize("in_a_file", [True, False], ids=["file", "function"])
def test_previous_does_not_compare_across_an_edited_loss(body, in_a_file):
    def limit(k):
        source, names = f"import numpy as np\ndef loss(y, p):\n    return {body.format(k=k)}\n", {}
        Path("own.py").write_text(source)
        exec(source, names)
        cost = {"loss": "own.py:loss" if in_a_file else names["loss"]}
        return night(0, 1.0, [PREVIOUS | {"metric": "cost"}], cost=cost).gates.limit[0]

    assert list(map(np.isnan, map(limit, (2, 2, 3)))) == [True, False, True]


def truncate(file):
    file.write_bytes(file.read_bytes()[:100])


def edit(**changes):
    def damage(folder):
        record = folder / "run.json"
        record.write_text(json.dumps(json.loads(record.read_text()) | changes))

    return damage


DAMAGE = {
    "truncated metrics": lambda folder: truncate(folder / "metrics.parquet"),
    "lost metrics": lambda folder: (folder / "metrics.parquet").unlink(),
    "other metrics": lambda folder: write(folder / "metrics.parquet", {"x": [1]}),
    "truncated sums": lambda folder: truncate(folder / "period_sums.parquet"),
    "other sums": lambda folder: write(folder / "period_sums.parquet", {"x": [1]}),
    "lost record": lambda folder: (folder / "run.json").unlink(),
    "no config": edit(config={}),
    "scores as text": edit(scores="good"),
    "version as text": edit(format_version="one"),
    "an odd window": edit(intervals={"level": 0.95, "description": "", "window": {"from": "", "to": "x", "by": "day"}}),
    "renamed": lambda folder: folder.rename(folder.with_name(folder.name + "_old")),
    "renamed to a word": lambda folder: folder.rename(folder.with_name("kept")),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_or_renamed_run_is_skipped_with_a_warning_and_the_gates_say_so(damage):
    night(0, 1.0)
    DAMAGE[damage](Path(night(1, 2.0).record["path"]))
    result = night(2, 3.0, [PREVIOUS, {"metric": "mae", "against": "reference"}])
    assert row(result.checks, check="skipped_run").severity == "warning"
    assert result.gates.limit[0] == 10 and all("was skipped" in message for message in result.gates.message)
    assert cli("history").code == cli("history", "--by", "period").code == 0


def test_a_damaged_record_is_refused_by_name_when_it_is_opened():
    config = write_config(predictions=str(write("p.parquet", with_errors([1.0]))))
    folder = Path(offby.evaluate(config=config).save())
    edit(verdict=None)(folder)
    outcome = cli("report", folder)
    assert outcome.code == 3 and "it is damaged (verdict:" in outcome.err


def test_a_run_whose_outcomes_lag_is_no_backfill():
    night(5, 1.0)
    times = pd.date_range("2025-01-04", "2025-01-08", freq="h")
    frame = with_errors(np.ones(len(times)), t=times).assign(actual=np.where(times < "2025-01-05", 0, np.nan))
    assert offby.evaluate(frame, name="n", time="t", gates=[PREVIOUS]).gates.limit[0] == 10
