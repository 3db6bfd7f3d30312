import re
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from pytest import approx
from scipy import stats

import offby
import trials
from helpers import cli, row, share_of, write, write_config
from offby.config.loading import load_config

NOISE = np.random.default_rng(0).normal(size=(3, 400))
NOISE = (NOISE - NOISE.mean(axis=1, keepdims=True)) / np.abs(NOISE).mean(axis=1, keepdims=True)
# base has an MAE of about 1 and a bias of 0.2; near about 1.03 and -0.2; far about 2 and 0.
FRAME = pd.DataFrame({"actual": np.linspace(0, 20, 400), "part": ["x"] * 200 + ["y"] * 190 + ["z"] * 10})
FRAME[["base", "near", "far"]] = (FRAME.actual.to_numpy() + NOISE * [[1], [1.03], [2]] + [[0.2], [-0.2], [0]]).T


def judge(frame=FRAME, **gate):
    return offby.evaluate(frame, prediction=["base", "near", "far"], gates=[gate])


@pytest.mark.parametrize(
    ("gate", "passed", "noise"),
    [
        ({"model": "far", "metric": "mae", "max": 3}, True, False),
        ({"model": "far", "metric": "mae", "max": 2.05}, True, True),
        ({"model": "far", "metric": "mae", "max": 2.05, "sure": True}, False, False),
        ({"model": "far", "metric": "mae", "max": 1.95}, False, True),
        ({"model": "far", "metric": "r2", "min": 0.99}, False, False),
        ({"model": "near", "metric": "bias", "max": 0.01}, False, False),
        ({"model": "near", "metric": "bias", "min": -1, "max": 0.01}, True, False),
        ({"model": "near", "metric": "mae", "against": "baseline"}, False, True),
        ({"model": "near", "metric": "mae", "against": "baseline", "max_worse": 0.08}, True, True),
        ({"model": "near", "metric": "mae", "against": "baseline", "max_worse": 0.08, "sure": True}, False, False),
        ({"model": "near", "metric": "mae", "against": "baseline", "max_worse": 0.3, "sure": True}, True, False),
        ({"model": "far", "metric": "r2", "against": "baseline", "max_worse": 0.05}, False, False),
        ({"model": "far", "metric": "r2", "against": "baseline", "max_worse": 0.3, "sure": True}, True, False),
        ({"model": "near", "metric": "bias", "against": "baseline", "max_worse": 0.1}, True, True),
        ({"model": "near", "metric": "bias", "against": "baseline", "max_worse": -0.1}, False, True),
        ({"model": "far", "metric": "max_error", "against": "baseline"}, False, False),
        ({"model": "far", "metric": "mae", "max": 3, "where": {"part": "y"}}, True, False),
    ],
)
def test_a_gate_judges_the_value_and_mentions_noise(gate, passed, noise):
    result = judge(**gate)
    [found] = result.gates.itertuples()
    assert (result.passed, found.passed, "within noise" in found.message) == (passed, passed, noise)


def test_the_limit_follows_the_metrics_direction():
    for metric, factor in (("mae", 1.1), ("r2", 0.9)):
        result = judge(model="far", metric=metric, against="baseline", max_worse=0.1)
        assert result.gates.limit[0] == approx(factor * row(result.metrics, model="base", metric=metric).value)


def test_small_slices_are_listed_as_skipped():
    result = judge(model="base", metric="mae", max=5, per="part")
    assert list(result.gates.passed.fillna(False)) == [True, True, False]
    assert result.passed and pd.isna(result.gates.passed[2]) and "skipped" in result.gates.message[2]
    assert not judge(model="base", metric="mae", max=5, per="part", min_rows=999).passed


def test_an_undefined_value_or_an_absent_slice_fails():
    assert (
        "is undefined"
        in judge(FRAME.assign(actual=1.0), model="base", metric="r2", min=-1e9).gates.query("~passed").message[0]
    )
    assert (
        "no row has part = q"
        in judge(model="base", metric="mae", max=9, where={"part": "q"}).gates.query("~passed").message[0]
    )
    assert not judge(FRAME[:5], model="base", metric="mae", max=99, sure=True).passed


def test_without_a_model_a_gate_holds_for_all():
    assert list(judge(metric="mae", max=1.5).gates.passed) == [True, True, False]


@pytest.mark.parametrize(
    ("gate", "words"),
    [
        ({"metric": "median_ae", "max": 1, "sure": True}, "has no interval"),
        ({"metric": "median_ae", "max": 1, "clearly": True}, "has no interval"),
        ({"metric": "mae", "max": 1, "clearly": True, "sure": True}, "not both"),
        ({"metric": "mae"}, "needs either"),
        ({"metric": "maee", "max": 1}, 'Did you mean "mae"'),
        ({"metric": "mae", "max": 1, "model": "neer"}, 'Did you mean "near"'),
        ({"metric": "mae", "model": "base", "against": "baseline"}, "with itself"),
    ],
)
def test_a_wrong_gate_is_a_config_error(gate, words):
    with pytest.raises(offby.ConfigError, match=words):
        judge(**gate)


def test_against_previous_means_the_last_run_that_passed():
    gates = [{"metric": "mae", "against": "previous", "max_worse": 0.1}]
    config = write_config(predictions="p.parquet", gates=gates)

    def run(error):
        write("p.parquet", {"actual": [0.0], "prediction": [error]})
        return cli("evaluate", "-c", config).code, offby.load("results").gates.iloc[0]

    code, gate = run(1.0)
    assert code == 0 and "no earlier run has passed" in gate.message
    assert [(code, gate.limit) for code, gate in map(run, (2.0, 1.9, 1.05, 1.15))] == [
        (4, 1.1),
        (4, 1.1),
        (0, 1.1),
        (0, approx(1.155)),
    ]
    assert len(offby.history()["run_id"].unique()) == 5


def test_a_previous_value_that_meant_something_else_is_not_compared():
    settings = {"name": "n", "prediction": "base", "gates": [{"metric": "mase", "against": "previous"}]}
    frame = FRAME.assign(one=1.0, hundred=100.0)
    offby.evaluate(frame, scale="one", **settings).save()
    assert offby.evaluate(frame, scale="one", **settings).gates.limit.notna().all()
    assert offby.evaluate(frame, scale="hundred", **settings).gates.limit.isna().all()


def test_clearly_lets_equal_models_pass_over_many_slices_and_still_fails_a_bad_slice():
    assert share_of(partial(trials.gate_per_slice, False, 1), 10)[0] >= 0.8
    assert share_of(partial(trials.gate_per_slice, True, 1), 40)[0] <= 0.05
    assert share_of(partial(trials.gate_per_slice, True, 2.5), 10)[0] >= 0.9


def test_clearly_is_a_one_sided_t_test():
    error = (FRAME.far - FRAME.actual).abs()
    limit = error.mean() - stats.t.ppf(0.95, 399) * error.sem()
    beyond, near = (judge(model="far", metric="mae", max=limit * factor, clearly=True) for factor in (0.999, 1.001))
    assert (beyond.passed, near.passed) == (False, True)
    assert near.gates.message[0].endswith("but not clearly.")


def test_clearly_fails_a_slice_that_is_wrong_by_the_same_amount_and_skips_one_without_an_interval():
    frame = FRAME.assign(part=FRAME.part.where(FRAME.index > 3, "w"))
    frame.loc[frame.part.isin(["y", "w"]), "base"] = frame.actual + 50
    gates = judge(frame, model="base", metric="mae", max=2, per="part", min_rows=1, clearly=True).gates
    assert list(gates.passed.astype(object).fillna("skipped")) == ["skipped", True, False, True]
    assert not judge(frame[:4], model="base", metric="mae", max=2, clearly=True).passed


def test_clearly_allows_for_the_noise_of_the_previous_run_too():
    gates = [{"metric": "mae", "against": "previous", "clearly": True}]
    settings = {"name": "n", "prediction": "base", "gates": gates}
    offby.evaluate(FRAME, **settings).save()

    def passes(factor):
        return offby.evaluate(FRAME.assign(base=FRAME.actual + factor * (FRAME.base - FRAME.actual)), **settings).passed

    assert passes(1.08) and not passes(1.15)  # the standard error of one run is about 3.8%


@pytest.mark.parametrize("where", [{}, {"part": "x"}])
def test_too_few_rows_fail_a_gate_without_per(where):
    result = judge(model="base", metric="mae", max=5, min_rows=1000, where=where)
    assert not result.passed and "fewer than 1000" in result.gates.message[0]
    assert judge(model="base", metric="mae", max=5, min_rows=200, where=where).passed


def test_init_offers_a_gate_per_slice_that_fails_only_clearly():
    assert cli("init", write("p.parquet", FRAME), "--prediction", "base").code == 0
    text = re.sub(r"(?m)^# (gates:|  - )", r"\1", Path("offby.yaml").read_text())
    assert [gate.clearly for gate in load_config(yaml.safe_load(text)).gates if gate.per] == [True]
