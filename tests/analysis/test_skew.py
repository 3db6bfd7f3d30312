"""Skewed and zero-heavy targets, and slices of very different size."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import offby
import trials
from helpers import row, sample, share_of


def test_rare_huge_errors_name_no_winner():
    assert share_of(trials.rare_huge_errors, 50)[0] <= 0.06


@pytest.mark.parametrize("rows", [200, 2000])
def test_the_interval_of_rmse_covers_and_sure_errs_on_the_safe_side(rows):
    covered, passed = share_of(partial(trials.lognormal_rmse, rows), 60)
    assert covered >= 0.87 and passed <= 0.05


@pytest.mark.parametrize(
    "trial",
    [trials.mostly_zeros, *(partial(trials.different_sizes, noise, None) for noise in ("Poisson", "proportional"))],
    ids=["zeros", "Poisson", "proportional"],
)
def test_a_perfect_model_has_no_findings(trial):
    assert share_of(trial, 40)[0] <= 0.1


def test_slices_without_a_claim_do_not_favour_the_lower_model():
    rng = np.random.default_rng(0)
    true = rng.uniform(40, 60, 6000)
    actual = (rng.random(6000) < 0.05) * 20 * true
    frame = pd.DataFrame({"part": np.arange(6000) // 60, "actual": actual, "low": 0.7 * true, "true": true})
    result = offby.evaluate(frame, prediction=["low", "true"], slices=["part"], metrics=["rmse"])
    assert (frame.groupby("part").actual.max() == 0).any()
    assert not len(result.findings.query("model == 'true'")) and "worse" not in set(result.comparisons.verdict)


@pytest.mark.parametrize("noise", ["Poisson", "proportional"])
@pytest.mark.parametrize("fault", ["over", "noisy"])
def test_a_fault_in_a_small_slice_ranks_first(noise, fault):
    assert share_of(partial(trials.different_sizes, noise, fault, faulty=0), 15)[0] >= 0.85


def test_where_the_loss_lies_is_shown_but_not_as_a_failure():
    rng = np.random.default_rng(0)
    level = np.repeat([10.0, 100, 1000], 2000) * rng.lognormal(0, 0.3, 6000)
    frame = pd.DataFrame(
        {"part": np.repeat([*"sml"], 2000), "actual": rng.normal(level, 0.1 * level), "prediction": level}
    )
    frame.loc[:4, "part"] = "tiny"
    result, squared = offby.evaluate(frame, slices=["part"]), (frame.prediction - frame.actual) ** 2
    large = row(result.slice_losses, slice_value="l")
    assert (large.share_of_loss, large.share_of_rows) == approx((squared[4000:].sum() / squared.sum(), 1 / 3))
    assert large.expected_loss == approx(np.mean((0.1 * level[4000:]) ** 2), rel=0.1)
    assert large.status == "no_failure" and not len(result.findings)
    tiny = row(result.slice_losses, slice_value="tiny")
    assert (tiny.status, tiny.note) == ("untested", "no interval: fewer than 10 rows")


def test_min_rows_keeps_slices_out_of_the_search():
    result = offby.evaluate(sample(), prediction="a", slices=["region"], min_rows=500)
    assert set(result.slice_losses.note[1:]) == {"untested: fewer than 500 rows"}


def test_slices_by_the_actual_claim_no_bias_and_say_why():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"prediction": rng.normal(size=3000)}).assign(actual=lambda f: rng.normal(f.prediction))
    result = offby.evaluate(frame, slices=[{"column": "actual", "bins": 4}], discover=["actual"])
    assert result.bias.bias[1] > 0.5 and set(result.bias.direction) == {"unclear"} and not len(result.findings)
    assert "regression to the mean" in result.bias.note[1]
    assert "regression to the mean" in Path(result.save(), "report.html").read_text()
