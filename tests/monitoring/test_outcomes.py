"""Missing outcomes cannot hide a failure."""

import numpy as np
import pytest
from pytest import approx

import offby
from helpers import row, sample, value, write

GATE = {"metric": "mae", "max": 99, "per": "region"}


def without(frame, rows):
    return frame.assign(actual=frame.actual.mask(rows))


@pytest.mark.parametrize("time", [None, "when"])
@pytest.mark.parametrize(
    "gate", [GATE, GATE | {"clearly": True}, {"metric": "mae", "against": "previous", "per": "region"}]
)
def test_a_slice_without_outcomes_stays_is_named_and_fails_its_gate(time, gate):
    frame = sample()
    result = offby.evaluate(
        without(frame, frame.region == "west"), prediction="a", time=time, gates=[gate], cost={"under": 2}
    )
    found = row(result.metrics, metric="mae", slice_value="west")
    assert (found.n, found.note) == (0, "no row has an outcome") and np.isnan(found.value)
    assert "Outcomes are missing where region = west" in result.verdict["message"]
    assert list(result.gates.passed) == [True, True, False] and "without an outcome" in result.gates.message[2]
    result.save()


def test_outcomes_that_stop_within_the_window_fail_too_and_are_dated():
    frame = sample(6000)
    frame = without(frame, (frame.region == "west") & (frame.when >= "2024-02-20"))
    result = offby.evaluate(frame, prediction="a", time="when", gates=[GATE | {"max": None, "against": "reference"}])
    assert list(result.gates.passed) == [True, True, False] and "since 20 February" in result.gates.message[2]


def test_a_slice_is_not_skipped_as_small_for_lack_of_outcomes():
    frame = sample()
    result = offby.evaluate(without(frame, (frame.region == "west") & (frame.id > 75)), prediction="a", gates=[GATE])
    assert 20 <= result.gates.n[2] < 30 and not result.passed


def test_outcomes_that_are_late_everywhere_are_provisional_and_fail_nothing():
    frame = sample(6000)
    gates = [GATE, GATE | {"per": {"column": "when", "by": "week"}}]
    result = offby.evaluate(without(frame, frame.when >= "2024-02-19"), prediction="a", time="when", gates=gates)
    assert result.passed and "Outcomes are missing" not in result.verdict["message"]
    assert list(result.periods.period[result.periods.provisional])[::10] == ["2024-02-19", "2024-02-29"]
    assert "2024-02-19 to 2024-02-29 are still filling" in " ".join(repr(result).split())


def test_a_label_that_comes_with_the_outcome_is_no_stopped_slice():
    frame = sample()
    frame = without(frame, frame.id < 100).assign(region=frame.region.mask(frame.id < 100))
    assert offby.evaluate(frame, prediction="a", gates=[GATE]).passed


@pytest.mark.parametrize("separate", [False, True])
def test_outcome_rate_by_hand(separate, small_batches):
    frame = sample(2000)
    frame = without(frame, (frame.region == "west") | (frame.id % 5 == 0))
    small_batches(300)
    given = {"actuals": write("y.parquet", frame[["id", "actual"]].dropna())} if separate else {}
    gate = {"metric": "outcome_rate", "min": 0.5, "per": "region"}
    path = write("p.parquet", frame.drop(columns=["actual"] * separate))
    settings = {"metrics": ["per_series(mae)"], "series": "store", "weight": "weight", "threads": 2}
    result = offby.evaluate(path, prediction="a", id="id", gates=[gate], **given, **settings)
    assert list(result.gates.value) == approx(list(frame.actual.notna().groupby(frame.region).mean()))
    assert value(result, "outcome_rate") == approx(frame.actual.notna().mean())
    assert list(result.gates.passed) == [True, True, False]


def test_a_small_slices_missing_outcomes_add_up_over_the_nights():
    frame = sample(2400).sort_values("when")
    frame = without(frame, (frame.region == "west") & (frame.when >= "2024-02-20"))
    settings = {"name": "n", "prediction": "a", "time": "when", "report": False}
    settings |= {"gates": [{"metric": "mae", "against": "reference", "per": "region"}]}
    offby.evaluate(frame[frame.when < "2024-02-23"], **settings).save()
    tonight = frame[frame.when.dt.strftime("%F") == "2024-02-23"]
    assert (tonight.region == "west").sum() < 20
    assert "since 20 February without an outcome" in offby.evaluate(tonight, **settings).gates.message[2]
