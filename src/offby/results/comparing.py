"""The changes from one stored run to another. It needs only their `metrics`, which every release has stored."""

import json
import re
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from offby.errors import ConfigError
from offby.metrics.definition import Best
from offby.monitoring.tables import CHANGES, DIRECTIONS
from offby.results.history import meaning_in
from offby.results.run import Run
from offby.results.tables import conformed, to_pandas
from offby.stats.inference import holm, special
from offby.stats.mix import split_change
from offby.words import listing

_SLICE = ["slice_by", "slice_key"]
_BIN = re.compile(r"[\[(]-?(?:inf|[\d.]+), (?:inf|-?[\d.]+)\)")
_ADDS_UP = 1e-9  # of the slices' values


@np.errstate(all="ignore")
def changes_between(before: Run, after: Run) -> pa.Table:
    """The two runs count as independent samples, so it errs on the safe side where they share rows."""
    old, new = _scores(before), _scores(after)
    if len(before.record["models"]) == len(after.record["models"]) == 1:  # a lone model may change its name
        old["model"] = after.record["models"][0]
    if not set(old.model) & set(new.model):
        models = (listing(run.record["models"]) for run in (before, after))
        raise ConfigError(f"The runs have no model in common: one has {', and the other '.join(models)}.")
    both = new.merge(old, "outer", ["model", "metric", *_SLICE], suffixes=("", "_before"), indicator="side")
    both = both.sort_values(["order", "order_before"], ignore_index=True)
    both["slice_value"] = both.slice_value.fillna(both.slice_value_before)
    overall = {key: rows.iloc[0] for key, rows in both[both.slice_key == "[]"].groupby(["model", "metric"])}
    parts = [
        _compared(rows, overall[model, metric], before.record, after.record)
        for (model, metric, _), rows in both.groupby(["model", "metric", "slice_by"], sort=False)
    ]
    table = pd.concat(parts).sort_index()
    table["slice_values"] = table.slice_key.map(json.loads)
    rows = table[CHANGES.names[1:]].astype(object).where(table[CHANGES.names[1:]].notna(), None)
    return conformed("changes", rows.to_dict("records"), after.record["run_id"])


def _scores(run: Run) -> pd.DataFrame:
    """With each slice's `weight`, where it is known."""
    scores, losses = (to_pandas(name, run.tables[name]) for name in ("metrics", "slice_losses"))
    for frame in (scores, losses):
        frame["slice_key"] = frame.pop("slice_values").map(json.dumps).astype(str)
    scores["order"], scores["weight"] = np.arange(len(scores)), scores.n
    if run.record["config"]["columns"]["weight"]:
        shares = losses.drop_duplicates(_SLICE)[[*_SLICE, "share_of_rows"]]
        scores["weight"] = scores.merge(shares, "left", _SLICE).share_of_rows.where(scores.slice_key != "[]", 1)
    return scores


def _compared(rows: pd.DataFrame, overall: pd.Series, before: dict[str, Any], after: dict[str, Any]) -> pd.DataFrame:
    """One model, metric and slicing."""
    metric, unknown = rows.metric.iloc[0], np.full(len(rows), np.nan)
    old, new = rows.value_before.to_numpy(), rows.value.to_numpy()
    found = rows.assign(reference_value=old, recent_value=new, direction="unclear", since=None)
    found = found.assign(p_adjusted=unknown, mix_part=unknown, within_part=unknown)
    if obstacle := _obstacle(rows, before, after):
        return found.assign(note=obstacle)
    rising = new > old  # each side's interval counts where it faces the other
    reach_new = np.where(rising, new - rows.ci_low, rows.ci_high - new) / _critical(after)
    reach_old = np.where(rising, rows.ci_high_before - old, old - rows.ci_low_before) / _critical(before)
    found["p_adjusted"] = holm(2 * special().ndtr(-np.abs(new - old) / np.hypot(reach_new, reach_old)))
    about = after["metrics"][metric]
    badness = [Best(about["best"]).badness(values, about["nominal"]) for values in (old, new)]
    is_clear = found.p_adjusted < 1 - after["intervals"]["level"]
    found["direction"] = DIRECTIONS[np.where(is_clear, np.sign(badness[1] - badness[0]), 0).astype(int)]
    reasons = {
        "only the later run has this slice": rows.side == "left_only",
        "only the earlier run has this slice": rows.side == "right_only",
        "a run has no value or no interval here": found.p_adjusted.isna(),
    }
    found["note"] = np.select(list(reasons.values()), np.array(list(reasons), object), None)  # type: ignore[call-overload]
    weights = [rows[column].fillna(0).to_numpy(float) for column in ("weight_before", "weight")]
    totals = [np.where(weight > 0, weight * values, 0) for weight, values in zip(weights, (old, new), strict=True)]
    means = [total.sum() / weight.sum() for total, weight in zip(totals, weights, strict=True)]
    size = _ADDS_UP * np.nansum(np.abs([old, new]))
    if len(rows) > 1 and np.allclose(means, [overall.value_before, overall.value], 0, size):  # so the metric is a mean
        split = split_change(totals[0], weights[0], totals[1], weights[1])
        found["mix_part"], found["within_part"] = split.mix, split.within
    return found


def _obstacle(rows: pd.DataFrame, before: dict[str, Any], after: dict[str, Any]) -> str | None:
    first = rows.iloc[0]
    if not (rows.side != "left_only").any():
        return "not compared: the earlier run lacks this model, metric or slicing"
    if not (rows.side != "right_only").any():
        return "not compared: the later run lacks this model, metric or slicing"
    if meaning_in(before, first.metric) != meaning_in(after, first.metric):
        return f"not compared: {first.metric} has another meaning in each run"
    earlier, later = (
        set(_BIN.findall(" ".join(rows.slice_key[rows.side != side]))) for side in ("left_only", "right_only")
    )
    if earlier - later and later - earlier:  # on one side alone, a bin may just be empty on the other
        return "not compared: the runs have other bins"
    return None


def _critical(record: dict[str, Any]) -> float:
    return special().ndtri((1 + record["intervals"]["level"]) / 2)
