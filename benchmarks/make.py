"""Write the benchmark's prediction files: make.py FOLDER ROWS [SHAPE]."""

import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

SLICES = {"channel": 4, "region": 12, "category": 50, "city": 200, "store": 1000}
MODELS = ["champion", "challenger", "naive"]
MANY_MODELS = [*MODELS, *(f"variant_{at}" for at in range(17))]
ROWS_PER_FILE = 2_500_000


def part(start: int, rows: int, rng: np.random.Generator, shape: str) -> pa.Table:
    columns = {"id": np.arange(start, start + rows)}
    codes = {}
    for name, size in (SLICES | ({"store": 100_000} if shape == "wide-slice" else {})).items():
        share = 1 / np.arange(1, size + 1) ** 0.7
        codes[name] = rng.choice(size, rows, p=share / share.sum())
        columns[name] = pa.array([f"{name}_{i:04d}" for i in range(size)]).take(codes[name])
    level = np.exp(3 + 0.02 * codes["category"] + rng.normal(0, 0.5, rows))
    columns["actual"] = level * rng.gamma(20, 1 / 20, rows)
    columns["champion"] = level * rng.normal(1, 0.15, rows)
    columns["challenger"] = level * rng.normal(1 - 0.1 * (codes["region"] == 7), 0.12, rows)
    columns["naive"] = level * rng.lognormal(0, 0.35, rows)
    if shape == "models":
        columns |= {name: level * rng.normal(1, 0.2, rows) for name in MANY_MODELS[3:]}
    elif shape == "weights":
        columns["weight"] = rng.gamma(2, 1, rows)
    elif shape == "clusters":
        columns["customer"] = rng.integers(0, 1_000_000, rows)
    elif shape == "text-ids":
        scrambled = rng.permutation(columns["id"]).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        columns["id"] = pc.binary_join_element_wise("order-", pa.array(scrambled).cast(pa.string()), "")
    elif shape == "unused-columns":
        columns |= dict.fromkeys((f"feature_{at}" for at in range(300)), pa.array(rng.integers(0, 4, rows, np.int8)))
    return pa.table(columns)


def make(folder: Path, rows: int, shape: str = "plain") -> None:
    folder.mkdir(parents=True, exist_ok=True)
    rng, size = np.random.default_rng(0), rows // 5000 if shape == "small-files" else ROWS_PER_FILE
    parts = (part(start, min(size, rows - start), rng, shape) for start in range(0, rows, size))
    if shape == "one-row-group":
        pq.write_table(pa.concat_tables(parts), folder / "all.parquet", row_group_size=rows)
    elif shape == "long":
        wide = pa.concat_tables(parts)
        wide = pa.table(
            {
                n: c.dictionary_encode() if n in SLICES else c
                for n, c in zip(wide.column_names, wide.columns, strict=True)
            }
        )
        wide, values = wide.drop_columns(MODELS).combine_chunks(), np.concatenate([wide[model] for model in MODELS])
        for at, order in enumerate(np.array_split(rng.permutation(len(values)), 24)):
            table = wide.take(order % rows).append_column("model", pa.array(MODELS).take(order // rows))
            pq.write_table(
                table.append_column("prediction", [values[order]]),
                folder / f"part-{at:04d}.parquet",
                store_schema=False,
            )
    else:
        for at, table in enumerate(parts):
            pq.write_table(table, folder / f"part-{at:04d}.parquet", use_dictionary=shape != "plain-strings")


if __name__ == "__main__":
    make(Path(sys.argv[1]), int(sys.argv[2]), *sys.argv[3:])
