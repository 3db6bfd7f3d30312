"""From the measurement to every result table and the verdict."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from offby.analysis import bias, checks, costs, findings, gates, large_errors, scores
from offby.analysis.hindsight import Hindsight
from offby.analysis.measuring import Measurement
from offby.analysis.scorer import Scorer
from offby.analysis.shapes import Shapes
from offby.analysis.slices import MISSING, SliceNames
from offby.analysis.study import ResolvedSettings
from offby.analysis.sums import SliceSums
from offby.analysis.verdict import Verdict, ranking
from offby.metrics import point
from offby.metrics.definition import Metric, score

_MANY_SLICES = 10_000  # from here on, NumPy releases the GIL for long enough that threads pay


@dataclass(frozen=True)
class Answers:
    tables: dict[str, Any]  # each an Arrow table or a list of rows
    verdict: dict[str, Any]
    metrics: list[Metric]


@np.errstate(all="ignore")  # an undefined value is NaN here, and gets its note and becomes null on the way out
def analyse(study: ResolvedSettings, measurement: Measurement, previous: gates.Previous) -> Answers:
    measured, level, summary = measurement.measured, study.config.intervals.level, measurement.measured.summary

    def scorer_of(groupings: range, by_series: range) -> tuple[Scorer, SliceNames]:
        sums = measured.view(groupings)
        scorer = Scorer(sums, level, measured.view(by_series) if by_series else None)
        return scorer, SliceNames.of(sums, measurement.titles[: len(groupings)])

    scorer, names = scorer_of(measurement.shown, measurement.by_series)
    searcher = (
        scorer_of(measurement.searched, range(0)) if measurement.searched != measurement.shown else (scorer, names)
    )
    overall = Scorer(
        measured.overall, level, measured.view(measurement.by_series[:1]) if measurement.by_series else None
    )
    timeline = measured.view(measurement.timeline) if measurement.timeline else None
    shapes, metrics = Shapes(study, summary.shapes), scores.suitable(study, scorer)

    tables: dict[str, Any] = {}
    bars: list[float] = []
    if kept := summary.largest and summary.largest.rows():
        views = [(searcher[0].sums, at, title, False) for at, title in enumerate(measurement.titles) if at]
        largest = large_errors.LargeErrors(study, kept, shapes, views + ([(timeline, 0, "", True)] if timeline else []))
        tables["large_errors"], tables["extremes"] = largest.tables()
        bars = largest.bars(scorer.sums.n[0])

    ranked, pairwise = ranking(study, overall, study.deciding), scores.pairwise_p(study, overall)
    hindsight = Hindsight(study, shapes, ranked[0][0] if ranked else None, bars, measurement.halves, measurement.again)
    hindsight.run(measured.job.blocks)
    per_slice = {
        "comparisons": partial(scores.comparisons_table, study, metrics, scorer, names, pairwise),
        "metrics": partial(scores.metrics_table, study, metrics, scorer, names),
        "findings": partial(findings.findings, study, *searcher),
        "bias": partial(bias.bias_table, study, scorer, names),
        "costs": partial(costs.costs_table, study, scorer.sums, names),
    }
    with ThreadPoolExecutor(measurement.passes.threads if len(names) > _MANY_SLICES else 1) as pool:
        tables |= zip(
            per_slice, pool.map(lambda build: np.errstate(all="ignore")(build)(), per_slice.values()), strict=True
        )
    tables |= {
        "scenarios": costs.scenarios(study, scorer.sums),
        "break_evens": costs.break_evens(study, scorer.sums),
        "offsets": hindsight.offsets(),
        "gates": gates.gates(study, scorer, names, previous),
        "tails": large_errors.tails(study, overall, shapes, hindsight.without_large_errors()),
        "timeline": list(_timeline(study, timeline)) if timeline else [],
        "error_distribution": list(shapes.error_bars()),
        "calibration": list(shapes.calibration()),
        "checks": list(checks.of_predictions(study, scorer.sums, shapes)),
    }
    verdict = Verdict(study, overall, pairwise, hindsight.constant(), tables["offsets"], tables["scenarios"])
    return Answers(tables, verdict.record(), metrics)


def _timeline(study: ResolvedSettings, sums: SliceSums) -> Iterator[dict[str, Any]]:
    [labels] = sums.labels(0).values()
    for model in study.models:
        mae, mean_error = (score(metric, model).value(sums).tolist() for metric in (point.MAE, point.BIAS))
        for period, n, *values in zip(labels.to_pylist(), sums.n.tolist(), mae, mean_error, strict=True):
            yield {"model": model.name, "period": period or MISSING, "n": n, "mae": values[0], "bias": values[1]}
