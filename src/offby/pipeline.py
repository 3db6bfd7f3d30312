"""The stages of a run. The command line and the Python API call them in order, and the flow makes a task of each."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from offby import machine, tracking, warming
from offby.analyses import ANALYSES
from offby.budget import Budget
from offby.config.settings import Config
from offby.decision import stored as decision
from offby.engine.passes import Nothing, Passes
from offby.engine.runner import Progress, Runner, Threads
from offby.evaluation.answers import Answers, answer_all
from offby.evaluation.columns import needs_of, requirements_of
from offby.evaluation.evidence import Evidence
from offby.evaluation.level_sums import measure_levels
from offby.evaluation.levels import Level, levels_of
from offby.evaluation.measuring import design_of, measure
from offby.evaluation.models import fallbacks_of
from offby.evaluation.settings import ResolvedSettings
from offby.monitoring import summing
from offby.monitoring.changes import Monitor
from offby.monitoring.checks import history_checks
from offby.monitoring.panel import DataHistory
from offby.monitoring.stored import RunSums
from offby.monitoring.tables import changes_table, periods_table
from offby.reading.dataset import Dataset
from offby.reading.inputs import Input
from offby.report import history_page
from offby.report.pages import pages
from offby.results import record
from offby.results.history import History
from offby.results.period_sums import read_period_sums
from offby.results.replays import judged_against
from offby.results.run import PERIOD_SUMS, Run, write_run
from offby.storage import Location
from offby.validation.checks import Check, input_checks
from offby.validation.validator import ValidationReport, Validator


@dataclass(frozen=True)
class Scored:
    """All that needs the rows. The stages after it read no input."""

    evidence: Evidence
    answers: Answers
    provenance: record.Provenance


def evaluate(config: Config, inputs: list[Input], progress: Progress | None = None) -> Run:
    history = history_of(config, inputs)
    return decide(score(config, inputs, history, progress), history)


def history_of(config: Config, inputs: list[Input]) -> History:
    """A frame without a `name` has no history: nothing says which earlier runs are about the same thing."""
    return History(Location.at(config.output) / record.run_name(config) if config.name or inputs[0].listings else None)


def score(config: Config, inputs: list[Input], history: History, progress: Progress | None = None) -> Scored:
    """Read, validate and sum every row, and run the analyses."""
    with open_rows(config, inputs, progress) as rows:
        design = design_of(
            rows.settings, rows.passes, history.bin_edges(), history.cuts() if rows.settings.config.columns.time else ()
        )
        if design.history:
            design = replace(design, history=replace(design.history, earlier_periods=history.periods_to_read()))
        needs = [*(analysis.needs for analysis in ANALYSES), summing.needs, decision.needs]
        rows.await_libraries()
        evidence = measure(rows.settings, design, needs, rows.passes, rows.report, rows.checks)
        at_levels = [*(analysis.needs_at_levels for analysis in ANALYSES), decision.needs]
        summed = measure_levels(evidence, rows.levels, at_levels, rows.dataset, rows.passes, history.bin_edges())
        evidence, design = (
            replace(evidence, levels=summed.evidence),
            replace(design, bin_edges={**summed.bin_edges, **design.bin_edges}),
        )
        answers = answer_all(ANALYSES, evidence, rows.passes)
    return Scored(evidence, answers, record.Provenance(config, inputs, record.rows(rows.dataset, rows.report), design))


@np.errstate(all="ignore")  # an undefined value is NaN here, and becomes null on the way out
def decide(scored: Scored, history: History) -> Run:
    """Set the run beside the earlier ones, judge the gates and choose the model."""
    evidence, opened = scored.evidence, record.opening(scored.provenance, scored.evidence)
    tonight = summing.tonight(evidence, opened["config"], opened["run_id"])
    opened["history"] = tonight.sums.outline if tonight else None
    history.look_for_renamed()

    def decided(earlier: list[RunSums]) -> Run:
        contents, monitor = scored.answers.tables, None
        if tonight:
            monitor = Monitor(DataHistory([tonight.sums, *earlier]), evidence.settings.config.reference)
            metrics = {metric.name: metric for metric in [evidence.settings.loss, *evidence.metrics]}
            contents |= {
                "changes": changes_table(monitor, metrics, _threads(evidence.settings.config)),
                "periods": periods_table(monitor.history),
            }
        without_sums = sum(not found.get("history") for found in history.records()) if tonight else 0
        contents["checks"] = [
            *contents.get("checks", ()),
            *history_checks(evidence, monitor, without_sums),
            *record.replay_checks(scored.provenance),
        ]
        made = decision.decide(evidence, scored.answers, partial(history.last_passed, opened), monitor, history.skipped)
        opened["judged_against"] = judged_against(history, opened, evidence.settings.all_gates)
        return record.assemble(opened, contents | {"gates": made.gates}, made, history, tonight)

    return history.with_sums(decided) if tonight else decided([])


def save(run: Run, output: str, with_report: bool) -> Run:
    folder = Location.at(output) / run.record["name"] / run.record["run_id"]
    if run.record.get("history") and run.period_sums is None:  # a stored run that is saved elsewhere
        run = replace(run, period_sums=read_period_sums(Location.at(run.record["path"]) / PERIOD_SUMS))
    run = replace(run, record=run.record | {"path": str(folder)})
    write_run(run, folder, pages(run, with_report))
    history_page.keep_current(folder.parent, run, with_report)
    return run


def deliver(run: Run, output: str, with_report: bool) -> Run:
    """Store the run, and only then log it, if the settings ask for that."""
    return tracking.log_stored(save(tracking.awaiting_log(run), output, with_report), output)


def validate(config: Config, inputs: list[Input], progress: Progress | None = None) -> dict[str, Any]:
    """Only the input checks: the account of the rows, and the `checks` that need no score."""
    with open_rows(config, inputs, progress) as rows:
        rows.await_libraries()
        rows.passes.validating([], Nothing, rows.report)
    return {"rows": record.rows(rows.dataset, rows.report), "checks": [check.as_row() for check in rows.checks()]}


@dataclass(frozen=True)
class OpenRows:
    dataset: Dataset
    settings: ResolvedSettings
    levels: list[Level]
    passes: Passes
    report: ValidationReport
    await_libraries: Callable[[], object]  # before the pass that validates

    def checks(self) -> list[Check]:
        return input_checks(self.dataset, requirements_of(self.settings), self.report)


@contextmanager
def open_rows(config: Config, inputs: list[Input], progress: Progress | None = None) -> Iterator[OpenRows]:
    """The input as wide rows that can be read again and again, until the block ends."""
    threads, report, budget = _threads(config), ValidationReport(), Budget.of(config.memory)
    with ExitStack() as stack:
        await_libraries = stack.enter_context(warming.warming_up())
        cluster = None
        if config.dask:
            from offby.engine.cluster.connection import connect
            from offby.engine.cluster.runner import Cluster

            cluster = Cluster(stack.enter_context(connect(config.dask, threads)), progress)
        dataset = stack.enter_context(Dataset.opened(config, inputs, threads, cluster))
        settings = ResolvedSettings.of(dataset.config, dataset.sides)
        requirements, levels = requirements_of(settings), levels_of(settings)
        source = dataset.source(needs_of(settings, requirements), fallbacks_of(settings.models, dataset.config))
        runner: Runner = cluster or Threads(threads, progress)
        passes = Passes(source, Validator.for_source(requirements, source), runner, threads, budget)
        if config.own_schema:
            await_libraries()
            from offby.engine.schema_pass import check_own_schema

            check_own_schema(dataset, passes, report)
        yield OpenRows(dataset, settings, levels, passes, report, await_libraries)


def _threads(config: Config) -> int:
    return Budget.of(config.memory).threads(config.threads or machine.usable_cores())
