from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn import metrics as sk

import offby
from helpers import cli, row, sample, value, write, write_config
from offby.engine.program import Program


@pytest.mark.parametrize("metric", ["rmsle", "poisson_deviance", "gamma_deviance", "tweedie_deviance"])
def test_outside_its_domain_a_metric_is_null_with_a_note(metric):
    frame = pd.DataFrame({"actual": [1.0, 2, 3], "prediction": [1.5, -2, 3], "part": ["in", "out", "in"]})
    table = offby.evaluate(frame, metrics=[metric], slices=["part"]).metrics
    assert row(table, metric=metric, slice_value="in").value > 0
    for label in ("out", "(all)"):
        assert np.isnan(row(table, metric=metric, slice_value=label).value)
        assert "1 row with" in row(table, metric=metric, slice_value=label).note


def test_deviances_take_zero_actuals():
    y, p = [0, 0, 5.0], [1, 2, 3.0]
    result = offby.evaluate(
        pd.DataFrame({"actual": y, "prediction": p}), metrics=["poisson_deviance", "tweedie_deviance"]
    )
    assert value(result, "poisson_deviance") == approx(sk.mean_poisson_deviance(y, p))
    assert value(result, "tweedie_deviance") == approx(sk.mean_tweedie_deviance(y, p, power=1.5))


def test_a_tolerance_includes_its_decimal_edge():
    frame = pd.DataFrame({"actual": [1.0, 1.0], "prediction": [1.1, 1.11]})
    assert value(offby.evaluate(frame, metrics=["within(0.1)"]), "within(0.1)") == 0.5


def test_a_point_model_has_no_quantile_metrics():
    found = row(offby.evaluate(sample(), prediction="a", metrics=["coverage(0.8)"]).metrics, metric="coverage(0.8)")
    assert np.isnan(found.value)
    assert "0.1 quantile" in found.note


@pytest.mark.parametrize(
    "loss",
    [lambda rows: np.abs(rows.error) ** 3, lambda rows: np.array([abs(each) ** 3 for each in rows.error])],
    ids=["traced", "called"],
)
def test_a_users_metric_gets_slices_intervals_comparisons_and_gates(loss):
    cubed = offby.Metric(name="cubed", loss=loss)
    frame, gate = sample(), {"metric": "cubed", "against": "baseline", "sure": True}
    result = offby.evaluate(
        frame, prediction=["a", "b"], metrics=[cubed], decide_by="cubed", slices=["region"], gates=[gate]
    )
    east = frame[frame.region == "east"]
    found = row(result.metrics, model="b", slice_value="east")
    assert found.ci_low < found.value == approx(((east.b - east.actual).abs() ** 3).mean())
    assert (result.verdict["best"], row(result.comparisons).verdict, result.passed) == ("a", "worse", False)


def test_a_term_that_looks_at_other_rows_is_refused():
    centred = offby.Metric(name="centred", loss=lambda rows: rows.error - rows.error.mean())
    with pytest.raises(offby.ConfigError, match="from that row alone"):
        offby.evaluate(sample(), prediction="a", metrics=[centred])


def test_a_config_names_a_users_metric_beside_it():
    frame = sample()
    write("project/p.parquet", frame)
    Path("project/mine.py").write_text(
        "import offby\nSIZED = offby.Metric(name='sized', loss=lambda rows: abs(rows.error) * rows.column('size'))"
    )
    write_config("project/c.yaml", predictions="p.parquet", columns={"predictions": "a"}, metrics=["mine:SIZED"])
    assert cli("evaluate", "-c", "project/c.yaml").code == 0
    assert value(offby.load("results"), "sized") == approx(((frame.a - frame.actual).abs() * frame["size"]).mean())


def test_a_metric_that_is_not_asked_for_is_not_computed(monkeypatch):
    operations = set()
    monkeypatch.setattr("offby.engine.program._program", lambda *terms: note(Program(*terms)))

    def note(program):
        operations.update(node.op for node in [*program.computed, *program.inputs])
        return program

    offby.evaluate(sample(), prediction="a", metrics=["mae"])
    assert not operations & {np.log, np.log1p, np.divide, np.power}
    offby.evaluate(sample(), prediction="a", metrics=["rmsle"])
    assert np.log1p in operations


def test_skill_of_a_mean_over_series_is_refused():
    with pytest.raises(offby.ConfigError, match=r"per_series\(skill"):
        offby.evaluate(sample(), prediction=["a", "b"], series="store", metrics=["skill(per_series(mae))"])


def test_quantile_levels_need_not_be_round():
    result = offby.evaluate(sample(), quantiles={"q": {1 / 3: "a", 2 / 3: "b"}})
    of_the_band = result.metrics[result.metrics.metric.str.contains("pinball|coverage|interval|crps")]
    assert len(of_the_band) >= 4 and of_the_band.value.notna().all()


def test_a_scale_with_another_role_must_be_present():
    frame = sample().assign(s=lambda f: f["size"].where(f.id > 0))
    with pytest.raises(offby.InputRefused, match='no value in "s"'):
        offby.evaluate(frame, prediction="a", scale="s", weight="s")
    assert len(offby.evaluate(frame[1:], prediction="a", scale="s", cost={"tolerance": "s"}).large_errors) == 100


@pytest.mark.parametrize("grid", [False, True], ids=["exact", "grid"])
def test_a_quantile_skips_the_rows_outside_its_domain(grid, monkeypatch):
    monkeypatch.setattr("offby.engine.distribution.EXACT_ROWS", 0 if grid else 10**6)
    metric = offby.Metric(
        name="median_of_large",
        value=lambda sums: sums.quantile(lambda rows: abs(rows.error), 0.5),
        domain=offby.Domain(lambda rows: rows.actual > 40, "an actual up to 40", skipped=True),
    )
    frame = sample(2001)
    result, large = offby.evaluate(frame, prediction="a", metrics=[metric], slices=["region"]), frame[frame.actual > 40]
    sizes, close = (large.a - large.actual).abs(), 0.01 if grid else 1e-12
    assert value(result, metric.name) == pytest.approx(sizes.median(), rel=close)
    east = sizes[large.region == "east"].median()
    assert value(result, metric.name, slice_value="east") == pytest.approx(east, rel=close)


def test_lambdas_inside_a_value_may_go_beyond_operators_and_stay_apart():
    def clipped(sums):
        low, high = (sums.mean(lambda rows, end=end: np.clip(rows.error, end, 5)) for end in (-1.0, -2.0))
        ends = [0, 3]
        return low - 2 * high + sums.max(lambda rows: np.clip(rows.error, *ends))

    frame = sample()
    errors = frame.a - frame.actual
    result = offby.evaluate(frame, prediction="a", metrics=[offby.Metric(name="clipped", value=clipped)])
    assert value(result, "clipped") == pytest.approx(errors.clip(-1, 5).mean() - 2 * errors.clip(-2, 5).mean() + 3)


def test_a_term_that_uses_a_sum_is_refused():
    def capped(sums):
        cap = sums.mean(lambda rows: rows.actual)
        return sums.mean(lambda rows: np.clip(rows.error, 0, cap))

    with pytest.raises(offby.ConfigError, match="uses a sum"):
        offby.evaluate(sample(), prediction="a", metrics=[offby.Metric(name="capped", value=capped)])
