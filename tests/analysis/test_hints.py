from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import offby
import trials
from helpers import DATA, sample, share_of


def prices(rows=20_000):
    rng = np.random.default_rng(0)
    grade, day = rng.integers(0, 10, rows), rng.integers(0, 200, rows)
    level = 1e5 * np.exp(0.3 * grade + 0.01 * day)
    when = pd.Timestamp("2024-01-01") + pd.to_timedelta(day, unit="D")
    return pd.DataFrame(
        {"actual": level * rng.lognormal(0, 0.2, rows), "prediction": level, "grade": grade, "when": when}
    )


@pytest.mark.parametrize("time", [None, "when"])
def test_large_values_alone_are_no_changed_process(time):
    found = offby.evaluate(prices(), slices=["grade"], time=time).large_errors
    assert set(found.hint) == {"valid_extreme"} and found.evidence.str.contains("largest errors").any()


def test_a_negative_stand_in_among_prices_is_suspect():
    frame = prices()
    frame.loc[frame.prediction.idxmax(), "actual"] = -999
    found = offby.evaluate(frame).large_errors.query("hint == 'data_error'")
    assert list(found.actual) == [-999] and "suspect" in found.evidence.iloc[0]


@pytest.fixture
def flights():
    return pd.read_parquet(DATA / "flights.parquet", columns=["actual", "gbm_l2"]).dropna().reset_index(drop=True)


def test_the_verdict_says_when_a_suspect_row_moves_the_deciding_metric(flights):
    without = np.sqrt(((flights.gbm_l2 - flights.actual)[1:] ** 2).mean())
    flights.loc[0, "actual"] = 20_131_105
    result = offby.evaluate(flights, prediction="gbm_l2")
    assert list(result.large_errors.query("hint == 'data_error'").actual) == [20_131_105]
    assert f"1 suspect row moves the RMSE of gbm_l2 from {without:.2f}" in result.verdict["sentences"][1]
    assert "suspect" not in offby.evaluate(flights, prediction="gbm_l2", decide_by="median_ae").verdict["message"]


def test_delays_in_another_unit_are_caught(flights):
    slipped = [flights.index[flights.actual == minutes][0] for minutes in (25, 40, 60)]
    flights.loc[slipped, "actual"] *= 100
    found = offby.evaluate(flights, prediction="gbm_l2").large_errors.query("hint == 'data_error'")
    assert list(found.actual) == [6000, 4000, 2500]


@pytest.mark.parametrize("target", trials.TARGETS)
def test_a_clean_long_tail_is_no_data_error(target):
    assert share_of(partial(trials.clean_tail, target, rows=5000), 40)[0] <= 0.1


def test_a_count_that_happens_to_be_99_is_not_suspect():
    counts = np.concatenate([np.arange(2000) % 7, np.arange(60, 140, 3)])
    assert 99 in counts
    found = offby.evaluate(pd.DataFrame({"actual": counts, "prediction": 3.0})).large_errors
    assert list(found.hint[found.actual == 99]) == ["valid_extreme"]


def test_with_weights_it_lists_the_rows_that_cost_the_most(small_batches):
    frame = sample(3000).assign(weight=np.random.default_rng(0).lognormal(0, 2, 3000))
    small_batches(200)
    result = offby.evaluate(frame, prediction="a", id="id", weight="weight", cost={"under": 3}, large_errors={"top": 5})
    cost = frame.weight * np.maximum(frame.a - frame.actual, 3 * (frame.actual - frame.a))
    assert list(result.costliest_rows.id.astype(int)) == list(cost.nlargest(5).index)
    assert list(result.costliest_rows.share_of_loss) == approx(list(cost.nlargest(5) / cost.sum()))
    assert "Costliest, with their weights" in Path(result.save(), "report.html").read_text()
    assert not len(offby.evaluate(frame, prediction="a").costliest_rows)


def test_many_wrong_values_do_not_hide_each_other(flights):
    frame = flights[:200].copy()
    frame.loc[:11, "actual"] = 20_131_105 + np.arange(12)
    found = offby.evaluate(frame, prediction="gbm_l2").large_errors
    assert (found.hint == "data_error").sum() == 12
