"""How much of each model's loss hangs on its worst rows, and whether the ranking does."""

import math
from functools import partial, reduce

import numpy as np

from offby.aggregates.plan import COUNTED
from offby.aggregates.samples import Histogram
from offby.evaluation.analysis import Analysis, Answer, FollowUp
from offby.evaluation.columns import rows_to_keep
from offby.evaluation.evidence import Evidence
from offby.evaluation.settings import ResolvedSettings
from offby.metrics.definition import score
from offby.metrics.expression import ONE, ZERO, Floats, Node
from offby.metrics.rows import Model
from offby.stats.plan import Plan
from offby.stats.scorer import Scorer
from offby.stats.view import OVERALL
from offby.tables import COUNT, MODEL, NUMBER, TEXT, Row, optional, required, schema

TAILS = schema(
    MODEL,
    required("loss", TEXT),
    optional("worst_share", NUMBER),
    optional("threshold", NUMBER),
    optional("n_under", COUNT),
    optional("n_over", COUNT),
    optional("mean_loss", NUMBER),
    optional("rank", COUNT),
    optional("n_removed", COUNT),
    optional("mean_loss_without", NUMBER),
    optional("rank_without", COUNT),
)

WORST = 0.01  # of the rows
_ROWS_PER_REMOVED = 10  # at least, so that the ranking without the large errors is still about the data


def needs(settings: ResolvedSettings, plan: Plan) -> None:
    if settings.config.large_errors.top and settings.point_models:
        plan.rows_to_keep = rows_to_keep(settings)
    for model in settings.models_with_loss:
        plan.value(score(settings.loss, model))
        plan.histogram(settings.errors_histogram(model))
        for beyond in _beyond_threshold(settings, model).values():
            plan.sum(beyond, COUNTED, sliced=False)


def answer(evidence: Evidence) -> Answer | FollowUp:
    settings, rows = evidence.settings, _on_all_rows(evidence)
    if not (ordinary := _is_ordinary(evidence)):
        return Answer({"tails": rows})
    means = [bound.mean_terms for bound in settings.scores(settings.loss)]
    losses = [Node(np.where, ordinary, terms.loss, ZERO) for terms in means]
    weights = [Node(np.where, ordinary, terms.counts, ZERO) for terms in means]

    def needs_again(plan: Plan) -> None:
        plan.sum(ordinary, COUNTED, sliced=False)
        for term in (*losses, *weights):
            plan.sum(term, sliced=False)

    def answer_then(scorer: Scorer) -> Answer:
        sums = scorer.sums
        removed = int(sums.overall(ONE, COUNTED) - sums.overall(ordinary, COUNTED))
        without = np.array(
            [sums.overall(loss) / sums.overall(weight) for loss, weight in zip(losses, weights, strict=True)]
        )
        for row, mean_loss, rank in zip(rows, without, _ranks(without), strict=True):
            row |= {"n_removed": removed, "mean_loss_without": mean_loss, "rank_without": rank}
        return Answer({"tails": rows})

    return FollowUp(needs_again, answer_then)


def _on_all_rows(evidence: Evidence) -> list[Row]:
    settings, overall = evidence.settings, evidence.overall
    losses, rows = np.array(list(map(overall.overall_value, settings.scores(settings.loss)))), []
    with_loss = settings.models_with_loss
    for model, mean_loss, rank in zip(settings.models, losses, _ranks(losses), strict=True):
        beyond = {
            name: int(overall.sums.overall(term, COUNTED)) for name, term in _beyond_threshold(settings, model).items()
        }
        rows.append(
            {
                "model": model.name,
                "loss": settings.loss.name,
                "worst_share": _worst_share(evidence.histogram(settings.errors_histogram(model)))
                if model in with_loss
                else None,
                "threshold": settings.config.large_errors.threshold if model.has_point else None,
                "mean_loss": mean_loss,
                "rank": rank,
                **beyond,
            }
        )
    return rows


def _beyond_threshold(settings: ResolvedSettings, model: Model) -> dict[str, Node]:
    if (threshold := settings.config.large_errors.threshold) is None or not model.has_point:
        return {}
    return {
        "n_under": Node(np.less, model.error, Node(-threshold)),
        "n_over": Node(np.greater, model.error, Node(threshold)),
    }


def _worst_share(errors: Histogram) -> float:
    """The share of the loss that the worst rows carry."""
    if not (errors.carried >= 0).all():
        return math.nan
    worst_first = np.argsort(-errors.carried / errors.weights)
    weight, loss = (np.append(0, np.cumsum(sums[worst_first])) for sums in (errors.weights, errors.carried))
    return float(np.interp(WORST * weight[-1], weight, loss) / loss[-1])


def _is_ordinary(evidence: Evidence) -> Node | None:
    """True on the rows that are no model's large error. None without a ranking, or with too few rows to remove any."""
    models, kept = evidence.settings.models, evidence.largest_rows
    if not kept or len(models) == 1 or not all(model.has_point for model in models):
        return None
    most = evidence.overall.sums.n[OVERALL] // (_ROWS_PER_REMOVED * len(models))
    if not (removed := min(evidence.settings.config.large_errors.top, most, kept.count - 1)):
        return None
    sizes = (Node(np.absolute, model.error) for model in models)
    small = [Node(np.less_equal, size, Node(float(np.sort(kept.evaluate(size))[-removed - 1]))) for size in sizes]
    return reduce(partial(Node, np.logical_and), small)


def _ranks(losses: Floats) -> list[int | None]:
    return [1 + int((losses < loss).sum()) if np.isfinite(losses).all() else None for loss in losses]


ANALYSIS = Analysis({"tails": TAILS}, needs, answer)
