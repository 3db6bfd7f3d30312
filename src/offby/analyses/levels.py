"""Every metric of every model on each level's sums, and how the models stand there."""

from offby.evaluation.analysis import Analysis, Answer
from offby.evaluation.evidence import Evidence
from offby.evaluation.settings import ResolvedSettings
from offby.evaluation.standings import rivals_of
from offby.metrics.definition import score
from offby.stats.plan import Plan
from offby.stats.scorer import interval_of
from offby.stats.view import OVERALL
from offby.tables import INTERVAL, MODEL, NOTE, NUMBER, ROWS, TEXT, optional, required, schema

LEVELS = schema(
    required("level", TEXT),
    MODEL,
    required("metric", TEXT),
    optional("value", NUMBER),
    *INTERVAL,
    ROWS,
    NOTE,
    optional("standing", TEXT),
)


def needs(settings: ResolvedSettings, plan: Plan) -> None:
    """Nothing of the rows themselves."""


def needs_at_levels(settings: ResolvedSettings, plan: Plan) -> None:
    for metric in settings.metrics:
        for bound in settings.scores(metric):
            plan.estimate(bound)


def answer(evidence: Evidence) -> Answer:
    rows = []
    for name, level in evidence.levels.items():
        scorer, standings = level.overall, _standings(level)
        for model in level.settings.models:
            for bound in (score(metric, model) for metric in evidence.metrics):
                found = scorer.estimate(bound)
                interval = interval_of(found, bound, scorer.level)
                rows.append(
                    {
                        "level": name,
                        "model": model.name,
                        "metric": bound.metric.name,
                        "value": found.value[OVERALL],
                        "ci_low": interval.low[OVERALL],
                        "ci_high": interval.high[OVERALL],
                        "n": scorer.sums.n[OVERALL],
                        "note": found.notes[OVERALL],
                        "standing": standings.get(model.name),
                    }
                )
    return Answer({"levels": rows})


def _standings(level: Evidence) -> dict[str, str]:
    """By the deciding metric, against the best."""
    if not (ranking := level.ranking):
        return {}
    rivals = rivals_of(level, ranking[0], ranking)
    return {ranking[0].model.name: "best"} | {rival.model.name: rival.standing.value for rival in rivals}


ANALYSIS = Analysis({"levels": LEVELS}, needs, answer, needs_at_levels)
