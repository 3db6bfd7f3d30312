"""The history by period counts every row once, however the runs cut the data."""

import json
import logging
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

import offby
from helpers import DATA, ROOT, cli, row, sample

FRAME = sample(3000).sort_values("when", ignore_index=True)
FRAME["when"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(3000) * 240, unit="s")  # 8 days and a bit
SETTINGS = {"name": "n", "prediction": "a", "time": "when", "slices": ["region"], "metrics": ["mae", "rmse"]}
SETTINGS |= {"report": False, "large_errors": {"top": 0}}


def store(frame, **changed):
    result = offby.evaluate(frame, **SETTINGS | changed)
    result.save()
    return result


def assert_history_is_that_of(frame, folder="results"):
    found = offby.history(folder, by="period", slice="region").query("metric == 'mae'")
    sizes = (frame.a - frame.actual).abs().groupby([frame.when.dt.strftime("%Y-%m-%d"), frame.region])
    assert list(zip(found.period, found.slice_value, found.n, strict=True)) == [
        (*key, n) for key, n in sizes.count().items()
    ]
    assert list(found.value) == approx(list(sizes.mean()), nan_ok=True)


@settings(max_examples=12, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(st.integers(0, 29), st.integers(1, 12)), min_size=2, max_size=5), st.sampled_from([[], ["id"]])
)
def test_windows_that_overlap_anyhow_in_any_order(tmp_path_factory, windows, ids):
    output, covered = tmp_path_factory.mktemp("results"), np.zeros(len(FRAME), bool)
    for start, length in windows:
        rows = slice(100 * start, 100 * (start + length))
        covered[rows] = True
        store(FRAME[rows], output=str(output), id=ids)
    assert_history_is_that_of(FRAME[covered], output)


def test_late_outcomes_and_corrections_replace_and_a_stale_copy_does_not():
    early = FRAME.assign(actual=FRAME.actual.where(FRAME.index < 2000))
    store(early)
    assert_history_is_that_of(early)
    assert list(offby.history(by="period").query("metric == 'mae'").provisional) == [False] * 5 + [True] * 4
    store(FRAME[1500:])
    store(early[1000:])
    assert_history_is_that_of(FRAME)
    corrected = FRAME.assign(a=FRAME.b).drop(index=range(5, 3000, 50))
    store(corrected)
    assert_history_is_that_of(corrected)


def test_runs_over_the_same_times_with_other_ids_add_up():
    by_day = FRAME.assign(when=FRAME.when.dt.floor("D"))
    for region in ("east", "north", "west", "north"):
        store(by_day[by_day.region == region], id="id")
    assert_history_is_that_of(by_day)


def test_runs_that_could_not_see_each_other_count_no_row_twice_and_say_so(caplog):
    for result in [offby.evaluate(rows, **SETTINGS) for rows in (FRAME[:250], FRAME[150:360])]:
        result.save()
    with caplog.at_level(logging.WARNING):
        assert offby.history(by="period").n[0] == 250
    assert "overlap in part" in caplog.text


def test_flights_one_day_at_a_time_give_the_history_of_one_run():
    flights = pd.read_parquet(DATA / "flights.parquet")
    flights = flights[flights.sched_dep < pd.Timestamp("2013-11-06", tz="UTC")]
    both = {
        "prediction": "gbm_l2",
        "time": "sched_dep",
        "slices": ["origin"],
        "id": "flight_id",
        "metrics": ["mae", "rmse", "bias"],
    }
    whole = store(flights, output="whole", **both)
    for _, day in flights.groupby(flights.sched_dep.dt.tz_convert("UTC").dt.date):  # not the column's own days
        last = store(day, output="daily", **both)
    for slicing in (None, "origin"):
        pd.testing.assert_frame_equal(*(offby.history(folder, "period", slicing) for folder in ("daily", "whole")))
    pd.testing.assert_frame_equal(*(result.changes.drop(columns="run_id") for result in (last, whole)))
    assert whole.changes.p_adjusted.notna().all()


@pytest.mark.parametrize(("period", "label"), [("hour", "%Y-%m-%d %H:00"), ("week", "%G-W%V"), ("month", "%Y-%m")])
def test_other_periods_with_weights(period, label):
    for rows in (FRAME[1700:], FRAME[:1800]):
        store(rows, period=period, weight="weight")
    found, labels = offby.history(by="period").query("metric == 'rmse'"), FRAME.when.dt.strftime(label)
    expected = np.sqrt(
        (FRAME.weight * (FRAME.a - FRAME.actual) ** 2).groupby(labels).sum() / FRAME.weight.groupby(labels).sum()
    )
    assert (list(found.period), list(found.value)) == (list(expected.index), approx(list(expected)))


def test_steps_are_periods_too():
    steps = FRAME.assign(when=FRAME.index // 250)
    for rows in (steps[2000:], steps[:2500]):
        store(rows)
    assert list(offby.history(by="period").query("metric == 'mae'").period) == list(map(str, range(12)))


def loss_file(factor, comment=""):
    Path("own.py").write_text(
        f"{comment}\ndef loss(actual, prediction):\n    return {factor} * abs(actual - prediction)\n"
    )
    return {"cost": {"loss": "own.py:loss"}, "metrics": ["mae", "cost"]}


@pytest.mark.parametrize("edit", ["rate", "loss file", "bins"])
def test_sums_that_mean_something_else_are_never_mixed(edit, caplog):
    def chosen(number):
        bins = {"slices": [{"column": "size", "bins": [30 + number * (edit == "bins")]}], "metrics": ["mae", "cost"]}
        return bins | (
            loss_file(2 + number) if edit == "loss file" else {"cost": {"under": 2 + number * (edit == "rate")}}
        )

    store(FRAME[:1440], **chosen(0))
    result = store(FRAME[1440:], **chosen(1))
    assert "could not be compared with 1 earlier run" in row(result.checks, check="not_compared").message
    with caplog.at_level(logging.WARNING):
        periods = offby.history(by="period", slice="size").groupby("metric").period.nunique()
    assert dict(periods) == {"cost": 5, "mae": 5 if edit == "bins" else 9} and "Not compared" in caplog.text


def test_a_comment_in_the_loss_and_a_lone_models_new_name_change_nothing():
    store(FRAME[:1440], **loss_file(2))
    store(FRAME[1440:].rename(columns={"a": "v2"}), prediction="v2", **loss_file(2, "# a remark"))
    assert offby.history(by="period").query("metric == 'cost' and model == 'v2'").n.sum() == 3000


def test_a_slicing_beyond_the_budget_is_left_out_aloud_and_keeps_its_intervals(monkeypatch):
    inside = offby.evaluate(FRAME, **SETTINGS | {"slices": ["store"]})
    monkeypatch.setattr("offby.engine.cells.HISTORY_SUMS", 50)
    result = store(FRAME, slices=["region", "store"], gates=[{"metric": "mae", "against": "reference", "per": "store"}])
    assert "The slices by store have no history" in row(result.checks, check="history_budget").message
    assert not result.passed and "more than the history keeps" in result.gates.message[0]
    assert list(result.metrics.query("slice_by == 'store'").ci_low) == approx(list(inside.metrics.ci_low[2:]))
    with pytest.raises(offby.ConfigError, match='no slices by "store"'):
        offby.history(by="period", slice="store")


def test_a_run_of_the_first_release_stays_in_the_history_of_runs():
    stored = next((ROOT / "tests/results/format_1").rglob("run.json"))
    shutil.copytree(stored.parent, f"results/n/{json.loads(stored.read_text())['run_id']}")
    assert "1 earlier run without sums" in row(store(FRAME).checks, check="not_compared").message
    assert offby.history().run_id.nunique() == 2
    assert_history_is_that_of(FRAME)


def test_the_command_line_shows_periods_and_slices():
    store(FRAME)
    shown = cli("history", "results/n", "--by", "period", "--slice", "region", "--metric", "mae", "--last", 1).out
    last = FRAME[(FRAME.when >= "2024-01-09") & (FRAME.region == "west")]
    assert f"2024-01-09 west {len(last)} {(last.a - last.actual).abs().mean():.4g} provisional" in " ".join(
        shown.split()
    )
    assert len(json.loads(cli("history", "--by", "period", "--json").out)) == 9 * 2
    assert cli("history", "--by", "period", "--slice", "regoin").code == 2


def test_rolling_windows_that_start_at_any_hour_lose_no_late_outcome():
    for end in (1100, 1475, 1810, 2190, 2530, 2900):
        window = FRAME[max(end - 1080, 0) * (end > 1100) : end]
        store(window.assign(actual=window.actual.where(window.index < end - 540)))
    assert_history_is_that_of(FRAME.assign(actual=FRAME.actual.where(FRAME.index < 2360))[:2900])


def test_other_id_columns_double_nothing():
    for ids in (["id"], ["id", "region"]):
        store(FRAME, id=ids)
    assert_history_is_that_of(FRAME)


def test_another_zone_is_another_history():
    utc = FRAME.when.dt.tz_localize("UTC")
    store(FRAME.assign(when=utc))
    result = store(FRAME.assign(when=utc.dt.tz_convert("America/New_York"))[1000:])
    assert result.periods.n.sum() == 2000 and "zone" in row(result.checks, check="not_compared").message


def test_runs_that_share_some_of_their_ids_say_that_rows_are_lost(caplog):
    for region in ("east", "west"):
        store(FRAME[FRAME.region != region], id="id")
    with caplog.at_level(logging.WARNING):
        offby.history(by="period")
    assert "overlap in part" in caplog.text


def test_a_promoted_challenger_does_not_inherit_the_champions_past():
    for rows, models in ((FRAME[:1000], ["a"]), (FRAME[1000:2000], ["a", "b"]), (FRAME[2000:], ["b"])):
        store(rows, prediction=models)
    assert offby.history(by="period").query("metric == 'mae'").n.sum() == 2000


def test_fitted_bins_outlast_a_run_without_them():
    edges = store(FRAME[:500], slices=["size"]).record["bin_edges"]
    store(FRAME[500:1000])
    assert store(FRAME[1000:].assign(size=FRAME["size"] / 2), slices=["size"]).record["bin_edges"] == edges


def test_a_stored_run_that_is_saved_elsewhere_takes_its_sums_along():
    offby.load(store(FRAME).record["path"]).save("elsewhere")
    assert_history_is_that_of(FRAME, "elsewhere")


def test_a_model_without_rows_in_a_dated_reference_waits():
    frame = sample(2000)
    settings = {"name": "m", "time": "when", "reference": {"from": "2024-01-01", "to": "2024-01-20"}}
    offby.evaluate(frame[frame.when < "2024-02-01"], prediction="a", **settings).save()
    later = offby.evaluate(frame[frame.when >= "2024-02-01"], prediction=["a", "b"], slices=["region"], **settings)
    later.save()
    notes = later.changes.query("slice_by == '(all)' and metric == 'mae'").set_index("model").note
    assert pd.isna(notes["a"]) and "reference is not long enough" in notes["b"]
