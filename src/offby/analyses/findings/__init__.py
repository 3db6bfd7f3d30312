"""The slices where a model fails, ranked by the loss that they add, and where its loss lies, failing or not."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from offby.analyses.findings.kinds import BIASED, PINBALL, Test, Tests, bands_to_test
from offby.analyses.findings.neighbours import Neighbours, neighbours
from offby.analyses.findings.overlaps import Overlaps
from offby.evaluation.analysis import Analysis, Answer
from offby.evaluation.evidence import Evidence, Sliced
from offby.evaluation.settings import ResolvedSettings
from offby.evaluation.slices import Columns
from offby.metrics import point
from offby.metrics.definition import score
from offby.metrics.expression import Ints, Truths
from offby.metrics.rows import Model
from offby.stats.bias import BY_THE_ACTUAL, IN_ONE_PERIOD, plan_bias
from offby.stats.inference import Notes, holm
from offby.stats.plan import Plan
from offby.stats.view import OVERALL
from offby.tables import COUNT, MODEL, NOTE, NUMBER, ROWS, SLICE, TEXT, Row, optional, required, schema

FINDINGS = schema(
    MODEL,
    required("rank", COUNT),
    *SLICE,
    required("kind", TEXT),
    ROWS,
    optional("excess_loss", NUMBER),
    required("p_adjusted", NUMBER),
    required("message", TEXT),
    required("finding", COUNT),
    required("finding_message", TEXT),
)
SLICE_LOSSES = schema(
    MODEL,
    *SLICE,
    ROWS,
    optional("share_of_rows", NUMBER),
    optional("share_of_loss", NUMBER),
    optional("mean_loss", NUMBER),
    optional("expected_loss", NUMBER),
    required("status", TEXT),
    NOTE,
)

MOST_FINDINGS = 50  # per model
_STATUSES = np.array(["untested", "no_failure", "failing"], object)
_BIAS_PREFERENCE = 2  # bias names a finding if it explains half as much as another kind, since it says what to fix


@dataclass(frozen=True)
class _Failure:
    """A test that one slice clearly fails."""

    test: Test
    p_adjusted: float


def needs(settings: ResolvedSettings, plan: Plan) -> None:
    for model in settings.point_models:
        plan_bias(plan, model)
        plan.value(score(point.MSE, model))
    for model in settings.models:
        plan.estimate(score(settings.loss, model))
        for band in bands_to_test(model) if settings.slice_specs else ():
            plan.estimate(band, tested=True)
            plan.value(score(PINBALL, model))
    for model in settings.challengers:
        plan.contrast(score(settings.loss, model), score(settings.loss, settings.baseline), tested=True)


def answer(evidence: Evidence) -> Answer:
    """All kinds, models and slices form one family, so that the chance of any false finding is held to the level."""
    settings, searched = evidence.settings, evidence.searched
    if len(searched.names) == 1:
        return Answer()
    by_model, left_out = {model: Tests(evidence, model) for model in settings.models}, _left_out(evidence)
    tests = [test for of_model in by_model.values() for test in of_model]
    adjusted = holm([np.where(left_out.astype(bool), np.nan, test.p_value) for test in tests])
    overlaps = Overlaps(searched.sums)
    failures: dict[Model, dict[int, list[_Failure]]] = {model: {} for model in settings.models}
    tested, failing = ({model: np.zeros(len(searched.names), bool) for model in settings.models} for _ in range(2))
    for test, p_adjusted in zip(tests, adjusted, strict=True):
        clear = (p_adjusted < searched.scorer.alpha) & (test.excess_loss > 0)
        tested[test.model] |= ~np.isnan(p_adjusted)
        failing[test.model] |= clear
        for position in overlaps.distinct(test.excess_loss, clear):
            failures[test.model].setdefault(position, []).append(_Failure(test, p_adjusted[position]))
    left_out[searched.scorer.dependence.within_one_period & ~left_out.astype(bool)] = IN_ONE_PERIOD
    losses = {
        model.name: _losses(of_model, tested[model], failing[model], left_out, searched.sums.n)
        for model, of_model in by_model.items()
    }
    findings = [row for of_model in failures.values() for row in _ranked(of_model, searched)]
    return Answer({"findings": findings, "slice_losses": searched.names.table(losses)})


def _ranked(failures: Mapping[int, list[_Failure]], searched: Sliced) -> list[Row]:
    """One model's, with a row for all the ways in which it fails in one slice."""
    failures = {
        position: sorted(failures[position], key=lambda failure: -_importance(failure.test, position))
        for position in sorted(failures)
    }
    excess = {at: max(failure.test.excess_loss[at] for failure in of_slice) for at, of_slice in failures.items()}
    faults = {position: of_slice[0].test.fault(position) for position, of_slice in failures.items()}
    joined = sorted(
        neighbours(searched, faults), key=lambda some: (-sum(map(excess.__getitem__, some.positions)), some.positions)
    )
    rows = {}
    for number, some in enumerate(joined[:MOST_FINDINGS], 1):
        together = _message(some, failures)
        for position in some.positions:
            leading = failures[position][0]
            rows[position] = searched.names.row(position) | {
                "model": leading.test.model.name,
                "kind": leading.test.kind,
                "n": searched.sums.n[position],
                "excess_loss": excess[position],
                "p_adjusted": leading.p_adjusted,
                "message": _message(Neighbours([position], searched.names.describe(position)), failures),
                "finding": number,
                "finding_message": together,
            }
    worst_first = sorted(rows, key=lambda position: (-excess[position], position))
    return [rows[position] | {"rank": rank} for rank, position in enumerate(worst_first, 1)]


def _importance(test: Test, position: int) -> float:
    return test.excess_loss[position] * (_BIAS_PREFERENCE if test.kind == BIASED else 1)


def _message(some: Neighbours, failures: Mapping[int, list[_Failure]]) -> str:
    """It names the faults that all of these slices have."""
    tests, *others = ({f.test.fault(at): f.test for f in failures[at]} for at in some.positions)
    shared = [test for fault, test in tests.items() if all(fault in other for other in others)]
    return f"Where {some.where}, {shared[0].model.name} {'; it '.join(test.words(some.positions) for test in shared)}."


def _left_out(evidence: Evidence) -> Notes:
    """Why a slice is not searched, for those that are not."""
    sums, fewest = evidence.searched.sums, evidence.settings.config.min_rows or 0
    notes = np.full(len(sums), None, object)
    notes[sums.n < fewest] = f"untested: fewer than {fewest} rows"
    notes[sums.cut_by(evidence.settings.actual.op)] = BY_THE_ACTUAL
    return notes


def _losses(tests: Tests, tested: Truths, failing: Truths, left_out: Notes, rows: Ints) -> Columns:
    loss, found = tests.weight * tests.loss, tests.against_expected
    notes = np.where(left_out.astype(bool), left_out, found.excess.notes)
    notes[tested] = None
    return {
        "n": rows,
        "share_of_rows": tests.weight / tests.weight[OVERALL],
        "share_of_loss": loss / loss[OVERALL],
        "mean_loss": tests.loss,
        "expected_loss": found.expected,
        "status": _STATUSES[tested.astype(int) + failing],
        "note": notes,
    }


ANALYSIS = Analysis({"findings": FINDINGS, "slice_losses": SLICE_LOSSES}, needs, answer)
