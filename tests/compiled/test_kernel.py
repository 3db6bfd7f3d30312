import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import offby
from offby.compiled.histograms import CarryingHistogram
from offby.compiled.kernel import CellLayout, Instructions, Kernel, absorb
from offby.compiled.vectors import OPCODES, SUM_OVERALL


def test_compiled_code_is_cached_where_the_install_folder_cannot_be_written():
    """A file in the place of __pycache__ stops root too, which permissions would not."""
    package = shutil.copytree(Path(offby.__file__).parent, "site/offby", ignore=shutil.ignore_patterns("__pycache__"))
    Path(package, "compiled/__pycache__").touch()
    code = "import numpy, offby.compiled.index as m; m.Index().slots(numpy.arange(3)); "
    code += "print(len(m._look_up.stats.cache_hits))"
    environment = os.environ | {"PYTHONPATH": "site", "XDG_CACHE_HOME": os.path.abspath("cache"), "HOME": os.getcwd()}
    hits = [subprocess.check_output([sys.executable, "-c", code], env=environment, text=True) for _ in range(2)]
    assert hits == ["0\n", "1\n"]


ADD = f"""
import numpy as np
from offby.compiled.histograms import CarryingHistogram
from offby.compiled.kernel import CellLayout, Instructions, Kernel
code = Instructions(CellLayout(1), 9, [[{OPCODES[np.add]}, 0, 8, 8, 8]], {{}}, [8], [0])
print(Kernel(code).run([np.array([3.0])], [], np.zeros((0, 1), np.int32)).outputs[0, 0])
"""


def test_an_upgrade_of_what_the_kernel_inlines_is_never_served_from_the_cache():
    vectors = shutil.copytree(Path(offby.__file__).parent, Path("site/offby")) / "compiled/vectors.py"

    def added():
        return float(subprocess.check_output([sys.executable, "-c", ADD], env=os.environ | {"PYTHONPATH": "site"}))

    assert added() == 6
    vectors.write_text(vectors.read_text().replace("z: b.fadd(x, y)", "z: b.fmul(x, y) "))
    assert added() == 9


SUM = Instructions(CellLayout(1), register_count=8, steps=[], constants={}, inputs=[0], outputs=[])


def run(code=SUM, column=None, table=None, cells=(0, 1, 1), dtype=np.int32):
    table = np.zeros((2, 8)) if table is None else table
    Kernel(code).run([np.arange(1.0, 4) if column is None else column], [table], np.array([cells], dtype))
    return table[:, 0].tolist()


def test_rows_are_added_into_their_cells():
    assert run() == [1, 5]


@pytest.mark.parametrize(
    "wrong",
    [
        {"column": np.arange(3, dtype=np.float32)},
        {"column": np.arange(6.0)[::2]},
        {"column": np.arange(2.0)},
        {"table": np.zeros((2, 4))},
        {"table": np.frombuffer(bytes(128)).reshape(2, 8)},
        {"cells": (0, 1, 2)},
        {"cells": (0, -1, 1)},
        {"dtype": np.int64},
        {"code": replace(SUM, inputs=[8])},
        {"code": replace(SUM, inputs=[0, 1])},
        {"code": replace(SUM, register_count=4)},
        {"code": replace(SUM, steps=[[99, 0, 0, 0, 0]])},
        {"code": replace(SUM, steps=[[0, 0, 0, 0, 8]])},
        {"code": replace(SUM, steps=[[SUM_OVERALL, 0, 0, 0, 0]])},
    ],
)
def test_no_wrong_type_or_bound_becomes_an_address(wrong):
    with pytest.raises((TypeError, ValueError, IndexError)):
        run(**wrong)


@pytest.mark.parametrize(("cells", "rows"), [([0, 2], 2), ([0, 1], 1)])
def test_merging_cells_checks_its_bounds(cells, rows):
    with pytest.raises((ValueError, IndexError)):
        absorb(np.zeros((2, 8)), np.array(cells), np.zeros((rows, 8)), CellLayout(1))


@pytest.mark.parametrize("rows", [1, 7, 8, 129, 1000])
def test_tables_of_any_width_and_order_get_their_first_sums(rows):
    rng = np.random.default_rng(rows)
    columns, cells = rng.normal(size=(20, rows)), rng.integers(0, 3, (3, rows), np.int32)
    tables = [np.zeros((3, width)) for width in (8, 24, 16)]
    Kernel(replace(SUM, layout=CellLayout(20), register_count=24, inputs=range(20))).run(list(columns), tables, cells)
    for table, numbers in zip(tables, cells, strict=True):
        expected = np.transpose([np.bincount(numbers, column, 3) for column in columns])
        assert table[:, :20] == pytest.approx(expected[:, : table.shape[1]])


@pytest.mark.parametrize("carries", [1, 2, 3, 5])
def test_a_histogram_sums_what_it_carries_in_each_bucket_of_each_half(carries):
    rng = np.random.default_rng(carries)
    values = rng.choice([-1.0, 1.0], 5000) * 2.0 ** rng.integers(-200, 200, 5000)  # each alone in its bucket
    carried, weights, halves = rng.normal(size=(carries, 5000)), rng.integers(0, 3, 5000), rng.integers(0, 2, 5000)
    histogram = CarryingHistogram(carries)
    histogram.add(values, list(carried), weights.astype(float), halves.astype(np.int32))
    found = histogram.buckets()
    sums = pd.DataFrame((carried * weights).T)[weights > 0].groupby([values[weights > 0], halves[weights > 0]]).sum()
    order = np.lexsort([found.groups, found.values])
    assert list(zip(found.values[order], found.groups[order], strict=True)) == list(sums.index)
    assert found.carried.T[order] == pytest.approx(sums.to_numpy())
