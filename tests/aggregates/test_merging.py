import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import offby
from helpers import DATA, sample, write
from offby import pipeline
from offby.aggregates.arrow import from_arrow, to_arrow
from offby.aggregates.merging import merge
from offby.config.loading import load_config
from offby.evaluation.slices import SliceNames
from offby.reading.inputs import locate
from offby.results.history import History
from offby.stats.scorer import interval_of

METRICS = ["mae", "rmse", "bias", "r2", "max_error", "wape"]


def evidence_of(path, **settings):
    config = load_config(None, predictions=str(path), **settings)
    return pipeline.score(config, locate(config), History(None)).evidence


def stored_and_read(aggregates):
    pq.write_table(to_arrow(aggregates), "aggregates.parquet")
    return from_arrow(pq.read_table("aggregates.parquet"))


@np.errstate(all="ignore")
def assert_halves_give_the_whole(frame, in_first, **settings):
    settings |= {"metrics": METRICS}
    halves = [evidence_of(write(f"{side}.parquet", frame[in_first == side]), **settings) for side in (True, False)]
    merged = stored_and_read(merge(*(stored_and_read(half.aggregates) for half in halves)))
    scorer = halves[0].scorer(merged, halves[0].histogram, halves[0].slicings.shown)
    whole, names = offby.evaluate(frame, **settings).metrics, SliceNames.of(scorer.sums)
    assert whole.ci_low.notna().mean() > 0.5
    for metric in halves[0].settings.metrics:
        for score in halves[0].settings.scores(metric):
            expected = whole[(whole.model == score.model.name) & (whole.metric == metric.name)]
            assert [names.row(position)["slice_value"] for position in range(len(names))] == list(expected.slice_value)
            estimate = scorer.estimate(score)
            interval = interval_of(estimate, score, 0.95)
            found = np.column_stack([estimate.value, interval.low, interval.high, scorer.sums.n])
            np.testing.assert_allclose(found, expected[["value", "ci_low", "ci_high", "n"]], rtol=1e-8, atol=1e-10)
    return scorer


@pytest.mark.parametrize(
    "dependence", [{}, {"time": "sched_dep"}, {"time": "sched_dep", "series": "tailnum"}], ids=["rows", "time", "both"]
)
@pytest.mark.parametrize("split", ["by time", "at random"])
def test_two_stored_halves_of_the_flights_merge_into_the_whole(dependence, split):
    flights = pd.read_parquet(DATA / "flights.parquet")
    by_time = (flights.sched_dep < flights.sched_dep.median()).to_numpy()
    in_first = by_time if split == "by time" else np.random.default_rng(0).random(len(flights)) < 0.5
    slices = ["carrier", ["carrier", "origin"], {"column": "sched_dep", "by": "month"}]
    assert_halves_give_the_whole(flights, in_first, prediction=["route_mean", "gbm_l2"], slices=slices, **dependence)


def test_halves_with_weights_and_other_slices_and_clusters_merge_by_label():
    frame = sample(3000)
    frame.loc[::50, "region"] = None
    in_first = ((frame.store < 8) & (frame.region != "east")).to_numpy()
    assert_halves_give_the_whole(frame, in_first, prediction="a", weight="weight", cluster="store", slices=["region"])


def test_aggregates_of_other_terms_are_not_merged():
    path = write("p.parquet", sample())
    with pytest.raises(ValueError, match="differ"):
        merge(*(evidence_of(path, prediction=model).aggregates for model in "ab"))
