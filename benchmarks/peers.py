"""The job of job.yaml, hand-written for each peer: peers.py PEER FOLDER OUT.parquet [SHAPE].

Per model, overall and for five slices and one cross: n, MAE, MSE, RMSE, R2, bias, WAPE, share underpredicted,
largest error and cost (1 over, 5 under); the second moments behind intervals for MAE, MSE, bias, cost and the paired
MAE and cost differences from the baseline; and each model's 100 largest errors. No peer validates anything.

duckdb, polars                one aggregation per slicing, as a good engineer would write it
duckdb-rollup, polars-rollup  tuned to this data: the small slicings share one aggregation
"""

import sys

COLUMNS = ["channel", "region", "category", "city", "store"]
SLICINGS = [[], *[[c] for c in COLUMNS], ["region", "category"]]
FINEST = [["channel", "region", "category"], ["city"], ["store"]]
BASELINE = "champion"


def moments(models):
    """The pairs of terms whose products the intervals need. Unweighted, e² and |e|² are the term s itself."""
    pairs = [(f"{t}_{m}", f"{t}_{m}") for m in models for t in "sc"]
    return pairs + [(f"{t}_{m}", f"{t}_{BASELINE}") for m in models if m != BASELINE for t in "ac"]


def weighted_moments(models):
    """Under weights or clusters, a mean's variance also needs each term with itself and with the weight."""
    own = [(f"{t}_{m}", "w") for m in models for t in "easc"]
    return [*moments(models), *own, *((f"{t}_{m}", f"{t}_{m}") for m in models for t in "ea"), ("w", "w")]


def duckdb_sums(folder, slicings, models, shape):
    import duckdb

    source = f"read_parquet('{folder}/*.parquet')"
    if shape == "long":
        names = ", ".join(f"'{m}'" for m in models)
        duckdb.sql(f"create table wide as pivot {source} on model in ({names}) using first(prediction)")
        source = "wide"
    w = "weight * " if shape == "weights" else ""
    terms = {"w": f"{w}1", "y": f"{w}actual", "y2": f"{w}actual * actual", "volume": f"{w}abs(actual)"}
    for m in models:
        e = f"({m} - actual)"
        terms |= {f"e_{m}": f"{w}{e}", f"a_{m}": f"{w}abs{e}", f"s_{m}": f"{w}{e} * {e}"}
        terms |= {f"c_{m}": f"{w}greatest({e}, -5 * {e})", f"under_{m}": f"{w}({e} < 0)::int"}
    rows = f"(select *, {', '.join(f'{sql} {name}' for name, sql in terms.items())} from {source})"
    pairs = weighted_moments(models) if shape in ("weights", "clusters") else moments(models)
    sums, products = [f"sum({name}) {name}" for name in terms], [f"sum({a} * {b}) {a}_x_{b}" for a, b in pairs]
    first = ["count(*) n", *sums, *(f"max(abs({m} - actual)) max_{m}" for m in models)]

    def query(keys):
        if shape != "clusters":
            return f"select {', '.join(keys + first + products)} from {rows} group by all"
        again = ["sum(n) n", *sums, *(f"max(max_{m}) max_{m}" for m in models)]
        per_cluster = f"select {', '.join([*keys, 'customer', *first])} from {rows} group by all"
        return f"select {', '.join(keys + again + products)} from ({per_cluster}) group by all"

    tables = [duckdb.sql(query(keys)).df() for keys in slicings]
    worst = ", ".join(f"max_by(id, abs({m} - actual), 100)" for m in models)
    return tables, duckdb.sql(f"select {worst} from {source}").fetchall()


def polars_sums(folder, slicings, models, shape):
    import polars as pl

    y, c = pl.col("actual"), pl.col
    terms = {"y": y, "y2": y * y, "volume": y.abs()}
    for m in models:
        e = c(m) - y
        terms |= {f"e_{m}": e, f"a_{m}": e.abs(), f"s_{m}": e * e}
        terms |= {f"c_{m}": pl.max_horizontal(e, -5 * e), f"under_{m}": e < 0}
    if shape == "weights":
        terms = {"w": c("weight")} | {name: c("weight") * term for name, term in terms.items()}
    sizes = {m: f"size_{m}" if shape == "weights" else f"a_{m}" for m in models}
    rows = pl.scan_parquet(f"{folder}/*.parquet").with_columns(**{sizes[m]: (c(m) - y).abs() for m in models} | terms)
    pairs = weighted_moments(models) if shape in ("weights", "clusters") else moments(models)
    sums, products = [c(name).sum() for name in terms], [(c(a) * c(b)).sum().alias(f"{a}_x_{b}") for a, b in pairs]
    first = [pl.len().alias("n"), *sums, *(c(sizes[m]).max().alias(f"max_{m}") for m in models)]
    first += [] if shape == "weights" else [pl.len().cast(pl.Float64).alias("w")]

    def plan(keys):
        source, aggregates = rows, first + products
        if shape == "clusters":
            source = rows.group_by([*keys, "customer"]).agg(first)
            aggregates = [c("n", "w").sum(), *sums, *(c(f"max_{m}").max() for m in models), *products]
        return source.group_by(keys).agg(aggregates) if keys else source.select(aggregates)

    # One plan at a time beat collect_all here, in time and in memory.
    tables = [plan(keys).collect(engine="streaming").to_pandas() for keys in slicings]
    return tables, [rows.select("id", size).top_k(100, by=size).collect(engine="streaming") for size in sizes.values()]


def roll_up(finest):
    """Derive every slicing's sums from the finest table that holds its columns."""
    tables = []
    for slicing in SLICINGS:
        table = next(t for t in finest if set(slicing) <= set(t.columns))
        how = {c: "max" if c.startswith("max_") else "sum" for c in table if c not in COLUMNS}
        tables.append(table.groupby(slicing or (lambda _: 0)).agg(how).reset_index(drop=not slicing))
    return tables


def finish(tables, models):
    """One row of sums per slice to one row of metrics per slice and model."""
    import pandas as pd

    sums = pd.concat(tables, ignore_index=True)
    w, results = sums["w"], []
    for m in models:
        table = sums[[*COLUMNS, "n"]].assign(model=m)
        for name, t in [("mae", "a"), ("bias", "e"), ("mse", "s"), ("cost", "c"), ("under_rate", "under")]:
            table[name] = sums[f"{t}_{m}"] / w
        for a, b in (pair for pair in moments(models) if pair[0].endswith(f"_{m}")):
            table[f"{a[0]}_{'own' if a == b else 'paired'}_covariance"] = (
                sums[f"{a}_x_{b}"] / w - sums[a] * sums[b] / w**2
            )
        table["rmse"] = table.mse**0.5
        table["r2"] = 1 - table.mse / (sums["y2"] / w - (sums["y"] / w) ** 2)
        table["wape"] = sums[f"a_{m}"] / sums["volume"]
        table["max_error"] = sums[f"max_{m}"]
        results.append(table)
    return pd.concat(results, ignore_index=True)


def main(peer, folder, out, shape="plain"):
    engine, _, rollup = peer.partition("-")
    models = ["champion", "challenger", "naive", *(f"variant_{at}" for at in range(17 * (shape == "models")))]
    job = {"duckdb": duckdb_sums, "polars": polars_sums}[engine]
    tables, _worst = job(folder, FINEST if rollup else SLICINGS, models, shape)
    finish(roll_up(tables) if rollup else tables, models).to_parquet(out)


if __name__ == "__main__":
    main(*sys.argv[1:])
