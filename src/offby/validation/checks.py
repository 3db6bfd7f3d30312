"""The rows of the `checks` table that need no score: what was verified of the input, and what was left out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from offby.reading.dataset import Dataset
from offby.reading.problems import BY_MODEL
from offby.tables import Row
from offby.validation.requirements import Requirements
from offby.validation.validator import NO_OUTCOME, NO_PREDICTION, ValidationReport
from offby.words import count, listing, percent


class Severity:
    PASSED, INFO, WARNING = "passed", "info", "warning"


@dataclass(frozen=True)
class Check:
    check: str
    severity: str
    message: str
    column: str | None = None
    rows: int = 0
    examples: Sequence[str] = field(default_factory=list)

    def as_row(self) -> Row:
        return {name: getattr(self, name) for name in ("check", "severity", "column", "rows", "examples", "message")}


def input_checks(dataset: Dataset, requirements: Requirements, report: ValidationReport) -> list[Check]:
    """For an input that was not refused."""
    checks = []
    if dataset.choice:
        checks.append(Check("columns", Severity.INFO, dataset.choice))
    if skipped := dataset.skipped:
        message = f"Not read, since they hold no table: {listing(skipped, 3)}."
        checks.append(Check("skipped_files", Severity.WARNING, message))
    checks += [*_gaps(requirements, report), *_fallbacks(dataset, report)]
    if times := dataset.times_not_used():
        message = (
            f"The intervals treat rows as independent, though the input has times in {listing(times, 3)}. If errors "
            "run in streaks they are too narrow: set `columns.time` (--time), or else `intervals: {independent: true}`."
        )
        checks.append(Check("dependence", Severity.WARNING, message, times[0]))
    return [*checks, *_unmatched(dataset, requirements), *_verified(dataset, requirements, report)]


def _gaps(requirements: Requirements, report: ValidationReport) -> Iterator[Check]:
    for violation in sorted(report.notices.found, key=lambda found: (found.column != requirements.actual, found)):
        column, tally, severity = violation.column, report.notices.found[violation], Severity.WARNING
        share = f"{count(tally.rows, 'row')} ({percent(tally.rows / report.read)})"
        if column == requirements.actual:
            check, message = NO_OUTCOME, f"{share} without an outcome, excluded for every model."
        elif column in requirements.predictions:
            check, message = NO_PREDICTION, f'{share} without a prediction in "{column}", excluded for every model.'
        elif column in requirements.blocks:
            check, message = "no_block", f"{share} with {violation.what}. The intervals count them as one group."
            message += " The history leaves them out." * (column in requirements.times)
        else:
            check, message, severity = "rule_max_missing", f"{share} with {violation.what}.", Severity.INFO
        yield Check(check, severity, message, column, tally.rows, list(tally.shown))


def _fallbacks(dataset: Dataset, report: ValidationReport) -> Iterator[Check]:
    scored = report.read - report.excluded.total()
    for model, other in dataset.config.fallback.items():
        columns = dataset.columns_of(model)
        rows = max(report.fell_back[column] for column in columns)
        share = f"{rows:,} of {count(scored, 'scored row')} ({percent(rows / scored)})"
        message = f"{model} takes the prediction of {other} in {share}."
        yield Check("fallback", Severity.INFO, message, columns[0], rows)


def _unmatched(dataset: Dataset, requirements: Requirements) -> Iterator[Check]:
    if not (matched := dataset.matched):
        return
    if inside := matched.unpredicted_in_window:
        message = f"{count(inside, 'outcome')} that no model predicted, excluded."
        yield Check("unmatched_outcome", Severity.WARNING, message, requirements.actual, inside)
    if outside := matched.unpredicted - inside:
        message = f"{count(outside, 'outcome')} without a prediction in the partitions that were read, excluded."
        yield Check("outside_window", Severity.INFO, message, requirements.actual, outside)
    for message in dataset.mismatches():
        yield Check("few_ids_match", Severity.WARNING, message, ", ".join(requirements.ids))


def _verified(dataset: Dataset, requirements: Requirements, report: ValidationReport) -> Iterator[Check]:
    yield Check("numbers", Severity.PASSED, "Every number is readable and finite.", ", ".join(requirements.numbers))
    no_id = "No id column is set, so repeated rows cannot be detected."
    if requirements.ids:
        message = "Every row has an id, and no id repeats."
        yield Check("id_unique", Severity.PASSED, message, ", ".join(requirements.ids))
    elif (pooled := len(dataset.inputs[0].listings)) > 1:
        yield Check("id_unique", Severity.WARNING, f"{no_id} The {pooled} inputs are pooled. {BY_MODEL}")
    else:
        yield Check("id_unique", Severity.INFO, no_id)
    for rule in requirements.rules:
        yield Check("rule", Severity.PASSED, f'Your rule on "{rule.column}" holds.', rule.column)
    if dataset.config.own_schema:
        scope = " in every batch of rows, and `unique` across them" if report.schema_in_batches else ""
        yield Check("own_schema", Severity.PASSED, f"Your pandera schema holds{scope}.")
