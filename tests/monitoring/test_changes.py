"""Changes against the reference. benchmarks/nights.py has the runs for exact figures."""

import json

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import nights
import offby
from helpers import cli, row

SETTINGS = nights.SETTINGS | {"gates": nights.GATES}


def evaluate(frame, **changed):
    return offby.evaluate(frame, **SETTINGS | changed)


def failed(result):
    return list(result.gates.slice_value[~result.gates.passed.fillna(True)])


def test_with_nothing_changing_the_gates_pass():
    runs = [evaluate(nights.simulated(None, seed, 1 + seed % 20)) for seed in range(40)]
    assert sum(not result.passed for result in runs) <= 1
    assert "not clearly worse than the reference" in runs[0].gates.message[0]


def test_night_by_night_a_doubled_slice_fails_at_once_is_dated_and_keeps_failing():
    found = nights.nights_of("slice", 8, seed=0)
    assert found.per_slice[1:].all() and found.doubled_dated[1:].all()


@pytest.mark.parametrize(("change", "nights_on"), [("all", 12), ("drift", 32)])
def test_when_all_slices_worsen_both_gates_fail(change, nights_on):
    runs = [evaluate(nights.simulated(change, seed, nights_on)) for seed in range(8)]
    assert sum("(all)" in failed(result) and len(failed(result)) > 1 for result in runs) >= 7
    assert "not because of the mix" in runs[0].verdict["message"]


def test_an_old_change_keeps_failing_and_keeps_its_date():
    result = evaluate(nights.simulated("slice", 0, 90))
    found = row(result.changes, slice_value="5")
    assert (found.direction, found.since) == ("worse", "2025-02-03")
    assert found.recent_value / found.reference_value == approx(2, rel=0.1)
    assert "5" in failed(result) and "since 3 February" in result.verdict["message"].partition(". ")[0]


def test_the_gate_passes_again_once_the_change_has_ended():
    frame = nights.simulated(None, 0, 12)
    frame.loc[(frame.part == 5) & frame.day.between("2025-02-03", "2025-02-09"), "prediction"] *= 2
    assert failed(evaluate(frame[frame.day <= "2025-02-09"])) == ["5"]
    assert evaluate(frame).passed


def test_a_storm_on_top_of_a_change_does_not_end_it():
    frame = nights.simulated("all", 0, 14)
    frame.loc[frame.day == "2025-02-15", "prediction"] *= 4
    assert "(all)" in failed(evaluate(frame))


def test_a_shift_of_mix_is_put_down_to_mix_and_the_parts_add_up():
    frame = nights.simulated("mix", 0, 10)
    result = evaluate(frame)
    overall, slices = row(result.changes), result.changes[1:]
    assert failed(result) == ["(all)"]
    assert result.verdict["message"].startswith(
        f"MAE is up {overall.recent_value / overall.reference_value - 1:.0%} since 3 February"
    )
    share = (frame.part[56_000:] == 2).mean()
    assert (
        f"nearly all because the mix changed: the share of rows where part = 2 grew from 14% to {share:.0%}."
        in result.verdict["message"]
    )
    assert (slices.mix_part + slices.within_part).sum() == approx(overall.recent_value - overall.reference_value)
    sides = [rows.prediction.abs().groupby(rows.part) for rows in (frame[:56_000], frame[56_000:])]
    (old_share, new_share), (old, new) = (
        [side.size() / side.size().sum() for side in sides],
        [side.mean() for side in sides],
    )
    assert list(slices.mix_part) == approx(list((new_share - old_share) * (old + new) / 2))
    assert list(slices.within_part) == approx(list((new_share + old_share) / 2 * (new - old)))


def test_max_worse_allows_that_much():
    frame = nights.simulated("slice", 0, 10)
    gate = {"metric": "mae", "against": "reference", "where": {"part": "5"}}
    assert [evaluate(frame, gates=[gate | {"max_worse": share}]).passed for share in (0.5, 1.2)] == [False, True]


def test_every_kind_of_metric_knows_which_way_is_worse():
    frame = nights.simulated(None, 0, 10)
    later = frame.day >= "2025-02-03"
    metrics = ["bias", "within(20)", "rmse"]
    for sign in (1, -1):
        worse = frame.assign(prediction=frame.prediction + sign * 50 * later)
        assert set(evaluate(worse, metrics=metrics).changes.query("slice_by == '(all)'").direction) == {"worse"}
    better = evaluate(frame.assign(prediction=frame.prediction + 50 * ~later), metrics=metrics)
    assert set(better.changes.query("slice_by == '(all)'").direction) == {"better"}
    assert better.passed and better.verdict["message"].startswith("MAE is down")


def test_one_huge_error_in_a_slice_is_no_change_of_rmse():
    frame = nights.simulated(None, 0, 1)
    frame.loc[frame.index[frame.part == 8][-1], "prediction"] = 1500
    assert evaluate(frame, gates=[{"metric": "rmse", "against": "reference", "per": "part"}]).passed


def test_until_the_reference_is_long_enough_it_says_so():
    result = evaluate(nights.simulated(None, 0, 0)[:24_000])
    assert result.passed and set(result.changes.direction) == {"unclear"}
    for words in (result.gates.message[0], result.verdict["message"], result.changes.note[0]):
        assert "it has 12 of its 28 days" in words


def test_a_reference_by_its_dates_or_its_length():
    frame = nights.simulated("slice", 0, 20)
    assert evaluate(frame, reference={"from": "2025-02-03", "to": "2025-02-16"}).passed
    found = row(evaluate(frame, reference={"first": 10}).changes)
    assert found.reference_value == approx(frame[:20_000].prediction.abs().mean())


@pytest.mark.parametrize(
    ("changed", "words"),
    [
        ({"time": None}, "needs `columns.time`"),
        ({"gates": [{"metric": "p90_ae", "against": "reference"}]}, "ratio of two sums"),
        (
            {"gates": [{"metric": "mae", "against": "reference", "per": {"column": "day", "by": "month"}}]},
            "cannot follow",
        ),
        ({"reference": {"from": "2025-01-01"}}, "both `from` and `to`"),
        ({"reference": {"from": 1, "to": 9}}, "must be dates"),
    ],
)
def test_a_reference_that_cannot_work_is_a_config_error(changed, words):
    with pytest.raises(offby.ConfigError, match=words):
        evaluate(nights.simulated(None, 0, 0)[:4000], **changed)


def test_two_runs_are_compared_from_their_stored_tables():
    frame = nights.simulated(None, 0, 0).drop(columns="day")
    before, after = (
        frame[:28_000],
        frame[28_000:].assign(prediction=lambda f: f.prediction * np.where(f.part == 5, 2, 1)),
    )
    paths = [evaluate(rows, time=None, gates=[], metrics=["mae", "rmse"]).save() for rows in (before, after)]
    changes = offby.compare(*paths)
    mae = changes.query("metric == 'mae' and slice_by == 'part'")
    assert list(mae.slice_value[mae.direction == "worse"]) == ["5"]
    assert (mae.mix_part + mae.within_part).sum() == approx(
        after.prediction.abs().mean() - before.prediction.abs().mean()
    )
    assert changes.query("metric == 'rmse'").mix_part.isna().all()
    assert "part = 5" in cli("compare", *paths).out
    assert len(json.loads(cli("compare", *paths, "--json").out)) == len(changes)


def test_runs_with_other_costs_or_bins_are_not_compared():
    frame = nights.simulated(None, 0, 0)[:4000]
    runs = [
        evaluate(
            frame, cost={"under": k}, metrics=["mae", "cost"], gates=[], slices=[{"column": "part", "bins": [2, k]}]
        )
        for k in (4, 5)
    ]
    changes = offby.compare(*runs)
    assert "another meaning" in row(changes, metric="cost").note and pd.isna(row(changes, metric="mae").note)
    assert set(changes.query("metric == 'mae' and slice_by == 'part'").note) == {
        "not compared: the runs have other bins"
    }


def test_a_lasting_lack_of_outcomes_hides_no_change():
    frame = nights.simulated("slice", 0, 12)
    frame["actual"] = frame.actual.mask((frame.index >= 56_000) & (frame.index % 5 < 3))
    assert "5" in failed(result := evaluate(frame))
    assert "Most predictions since 3 February have no outcome yet." in result.verdict["sentences"]
    gone = frame.assign(actual=frame.actual.mask(frame.index >= 56_000))
    assert not evaluate(gone, gates=[{"metric": "outcome_rate", "against": "reference"}]).passed


def test_a_slice_without_any_loss_in_the_reference_can_get_worse():
    frame = nights.simulated(None, 0, 8)
    frame.loc[(frame.part == 9) & (frame.day < "2025-02-07"), "prediction"] = 0
    assert failed(evaluate(frame)) == ["9"]


def test_a_slice_that_got_worse_still_fails_on_a_night_without_its_rows():
    frame = nights.simulated("slice", 0, 5)
    evaluate(frame[:-2000]).save()
    assert "5" in failed(evaluate(frame[-2000:].query("part != 5")))


def test_one_undefined_period_leaves_the_rest_of_the_reference():
    frame = nights.simulated("all", 0, 20).assign(prediction=lambda f: f.prediction.abs() / 100)
    frame.loc[5, "prediction"] = -5
    assert not evaluate(frame, gates=[{"metric": "rmsle", "against": "reference"}]).passed


def test_rows_without_a_time_are_named_and_fail_the_gate_if_they_are_most():
    frame = nights.simulated(None, 0, 2)
    assert "10 rows without a time" in evaluate(frame.assign(day=frame.day.mask(frame.index < 10))).gates.message[0]
    assert not evaluate(frame.assign(day=frame.day.mask(frame.index > 9000))).passed


def test_a_shift_of_mix_is_named_though_another_slicing_shows_a_slice_getting_worse():
    frame = nights.simulated("mix", 0, 10)
    frame["site"] = np.where(frame.part.isin([2, 6]), "a", "b")
    assert (
        "mix changed: the share of rows where part = 2" in evaluate(frame, slices=["site", "part"]).verdict["message"]
    )
