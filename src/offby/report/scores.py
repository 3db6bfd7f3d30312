"""The models' scores side by side, as the terminal, the summary and the report show them."""

import math
from collections.abc import Iterator, Mapping

from offby.report.digest import Digest
from offby.report.grids import Cell, Grid, Row, heads, model_heads
from offby.words import amount, percent

_ROWS = "(rows)"  # in the place of a level


def scoreboard(digest: Digest) -> Grid:
    metric, several = digest.metric, len(digest.models) > 1
    compared = several and not digest.decided_at  # differences are stored for the rows alone
    differences = {row["model"]: row for row in digest.overall("comparisons") if row["metric"] == metric}
    biases = {row["model"]: row for row in digest.overall("bias")}

    def line(model: str) -> Iterator[Cell]:
        score, standing = digest.deciding_scores[model], _standing(digest, model)
        yield Cell(model, model=model)
        yield Cell(digest.shown(metric, score["value"]), digest.interval(metric, score), tone="strong")
        if compared and (row := differences.get(model)):
            yield Cell(digest.shown(metric, row["difference"], True), digest.interval(metric, row, True))
        elif compared:
            yield Cell("baseline")
        if several:
            tone = {"best": "good", "worse": "bad"}.get(standing, "")
            yield Cell(standing, "to ship" * (model == digest.verdict.get("ship")), tone=tone)
        if digest.gates:
            yield _gates(digest, model)
        yield Cell(_bias(biases[model], digest.unit))

    header = heads(
        "Model",
        digest.title(metric) + (f" at {digest.decided_at}" if digest.decided_at else ""),
        *["Against baseline"] * compared,
        *["Standing"] * several,
        *["Gates"] * bool(digest.gates),
        "Bias per row" if digest.decided_at else "Bias",
    )
    return Grid(header, [list(line(model)) for model in digest.models], numeric=range(1, 2 + compared))


def by_level(digest: Digest, models: list[str]) -> Grid | None:
    """The deciding metric on the rows and at each level."""
    metric, several = digest.metric, len(digest.models) > 1
    levels = {_ROWS: {model: digest.scores[model, metric] for model in digest.models}}
    for row in digest.rows("levels", metric=metric):
        levels.setdefault(row["level"], {})[row["model"]] = row

    def line(level: str, rows: Mapping[str, Row]) -> Iterator[Cell]:
        yield from heads(level, f"{rows[models[0]]['n']:,}")
        for model in models:
            standing = rows[model].get("standing") if several else None
            yield _score(digest, rows, model, standing or "")

    header = [*heads(f"{digest.title(metric)} by level", "Sums"), *model_heads(models)]
    lines = [list(line(*level)) for level in levels.items()]
    return Grid(header, lines, numeric=range(1, len(header))) if len(levels) > 1 else None


def all_metrics(digest: Digest, models: list[str], in_full: bool, level: str | None = None) -> Grid:
    """On the rows or at that level. `in_full` adds what each metric means, and the intervals."""
    scores = digest.scores_at(level)

    def line(metric: str) -> Iterator[Cell]:
        rows = {model: scores[model, metric] for model in digest.models}
        yield Cell(digest.title(metric), digest.meaning(metric) if in_full else "")
        for model in models:
            yield _score(digest, rows, model, digest.small_print(metric, rows[model]) if in_full else "")

    header = [Cell("Metric"), *model_heads(models)]
    return Grid(header, [list(line(metric)) for metric in digest.record["metrics"]], numeric=range(1, len(header)))


def _score(digest: Digest, rows: Mapping[str, Row], model: str, detail: str) -> Cell:
    """`rows` are those of one metric for all models. The best of several is strong."""
    metric, value = rows[model]["metric"], rows[model]["value"]
    best = min(digest.badness(metric, row["value"]) for row in rows.values())
    leads = len(rows) > 1 and digest.badness(metric, value) == best < math.inf
    return Cell(digest.shown(metric, value), detail, tone="strong" * leads)


def _standing(digest: Digest, model: str) -> str:
    verdict = digest.verdict
    if digest.deciding_scores[model]["value"] is None:
        return "not ranked"
    if model == verdict["best"]:
        return "in the lead" if verdict["tied_with"] else "best"
    otherwise = "not separated" if model in verdict["tied_with"] else "worse"
    return verdict.get("standings", {}).get(model, otherwise)


def _gates(digest: Digest, model: str) -> Cell:
    """A gate counts once, however many slices it judges, and not while it has nothing to compare with."""
    own = [row for row in digest.gates if row["model"] == model]
    failed = {row["gate"] for row in own if row["passed"] is False}
    judged = failed | {row["gate"] for row in own if row["passed"] and row["limit"] is not None}
    if failed:
        return Cell(f"failed {len(failed)} of {len(judged)}", tone="bad")
    return Cell(f"passed {len(judged)}", tone="good") if judged else Cell("not judged")


def _bias(row: Row, unit: str | None) -> str:
    if row["bias"] is None:
        return "no point prediction" if row["estimates"] == "bounds" else "undefined"
    lean = f"{'under' if row['bias'] < 0 else 'over'}predicts by {amount(abs(row['bias']), unit)}"
    if row["estimates"] != "mean":
        judged = {"unclear": "not clearly off", "under": "too low", "over": "too high"}[row["direction"]]
        due = 0.5 if row["estimates"] == "median" else 1 - float(row["estimates"].split()[0])
        shares = f"under in {percent(row['under_rate'])} of rows, aiming at {due * 100:.3g}%"
        return f"{lean} on average; {judged} for its aim ({shares})"
    if row["direction"] != "unclear" or not row["bias"]:
        return lean if row["bias"] else "none on average"
    return f"{lean}, {'within noise' if row['ci_low'] is not None else 'with no interval to judge by'}"
