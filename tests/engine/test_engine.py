import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import offby
from helpers import assert_same_tables, row, sample, value, with_errors, write
from offby.aggregates.plan import AggregationPlan
from offby.compiled import vectors
from offby.engine.program import Machine, program_for
from offby.metrics.expression import Node
from offby.reading.batch import Batch, Layout
from offby.reading.frames import FrameFile


@given(st.lists(st.tuples(*[st.floats() | st.sampled_from([0.0, 1.0])] * 3), min_size=1, max_size=150))
def test_every_instruction_computes_what_numpy_does(rows):
    sheet = FrameFile(pd.DataFrame(rows, columns=list("xyz")))
    batch = Batch(next(sheet.fragments("xyz")[0].read(list("xyz"), [], 999)), Layout({}))
    nodes = [Node(op, *map(Node, "xyz"[: getattr(op, "nin", 3)])) for op in vectors.OPCODES]
    machine = Machine(program_for(AggregationPlan(Node("x")), nodes))
    outputs = machine.run(batch, [], np.zeros((0, len(rows)), np.int32)).outputs
    for node in nodes:
        np.testing.assert_array_equal(outputs[node], node.evaluate(batch.numbers), err_msg=repr(node))


@pytest.mark.parametrize(
    "dependence", [{}, {"time": "when"}, {"cluster": "customer"}], ids=["rows", "time", "clusters"]
)
@pytest.mark.parametrize("grid", [False, True], ids=["exact", "grid"])
def test_no_table_depends_on_order_files_batches_or_threads(dependence, grid, small_batches, monkeypatch):
    monkeypatch.setattr("offby.engine.cells.CELL_BUDGET", 300)
    monkeypatch.setattr("offby.engine.distribution.EXACT_ROWS", 0 if grid else 10**6)
    frame = sample(6000).assign(customer=lambda f: f.id % 2000).round({"a": 0, "actual": 0})
    settings = {"prediction": ["a", "b"], "id": "id", "cost": {"under": 3}, **dependence}
    settings |= {"slices": ["region", "store", ["region", "store"], "size"], "discover": ["store", "size"]}
    whole = offby.evaluate(frame, threads=1, **settings)
    for at, (_, part) in enumerate(frame.sample(frac=1, random_state=0).groupby("store")):
        write(f"in/{at}.parquet", part, row_group_size=300)
    small_batches(400)
    assert_same_tables(offby.evaluate("in", threads=3, **settings), whole)


def test_one_huge_row_group_is_shared_between_threads(small_batches):
    frame = sample(5000)
    small_batches(100)
    result = offby.evaluate(write("p.parquet", frame), prediction="a", id="id", threads=4)
    assert (result.rows["scored"], value(result, "bias")) == (5000, pytest.approx((frame.a - frame.actual).mean()))


def test_quantiles_are_exact_to_a_million_rows_and_within_half_a_percent_above():
    rng = np.random.default_rng(0)
    frame = with_errors(rng.lognormal(0, 2, 1_000_001), part=rng.integers(0, 3, 1_000_001))
    for rows, tolerance, note in ((frame[1:], 0, None), (frame, 0.005, "approximate, within 0.5%")):
        table = offby.evaluate(rows, slices=["part"], metrics=["p90_ae"]).metrics
        expected = np.quantile(rows.prediction[rows.part == 1], 0.9, method="averaged_inverted_cdf")
        found = row(table, metric="p90_ae", slice_value="1")
        assert found.value == pytest.approx(expected, rel=tolerance, abs=0)
        assert found.note == note if note else pd.isna(found.note)


@pytest.mark.parametrize("id_column", ["id", None])
def test_tied_large_errors_rank_by_id_and_then_by_content(id_column, small_batches):
    frame = pd.DataFrame({"id": np.arange(2000)[::-1], "actual": np.arange(2000.0)})
    frame["prediction"] = frame.actual + np.where(frame.id % 2, 1, -1)
    small_batches(300)
    found = offby.evaluate(frame.sample(frac=1, random_state=0), id=id_column, large_errors={"top": 5}).large_errors
    assert list(found.actual) == ([1999, 1998, 1997, 1996, 1995] if id_column else [0, 1, 2, 3, 4])
    assert list(found["rank"]) == [1, 2, 3, 4, 5]
