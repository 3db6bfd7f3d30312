"""The stages in order. The command line, the Python API and the Prefect flow all run these."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from offby.analysis import checks
from offby.analysis.answers import analyse
from offby.analysis.measuring import measure
from offby.analysis.study import ResolvedSettings
from offby.config.settings import Config
from offby.engine.passes import Nothing, Passes
from offby.engine.runner import Progress, Runner, Threads
from offby.errors import ConfigError
from offby.reading.dataset import Dataset
from offby.reading.files import find_column
from offby.reading.inputs import Input
from offby.report.pages import pages
from offby.results import record
from offby.results.history import History
from offby.results.run import Run, write_run
from offby.storage import Location
from offby.validation import own_schema
from offby.validation.validator import ValidationReport

T = TypeVar("T")
Stage = Callable[[str, Callable[[], T]], T]  # runs one named stage; the flow makes a task of it


def directly(name: str, work: Callable[[], T]) -> T:
    return work()


def evaluate(
    config: Config,
    inputs: list[Input],
    history: History,
    progress: Progress | None = None,
    stage: Stage[Any] = directly,
) -> Run:
    with ExitStack() as stack:
        dataset, study, passes, report = stage("read", lambda: stack.enter_context(_opened(config, inputs, progress)))
        settings = record.resolved(study)
        measurement = stage("validate and sum", lambda: measure(study, passes, report, history.bin_edges()))
        answers = stage("analyse", lambda: analyse(study, measurement, partial(history.last_passed, settings)))
    answers.tables["checks"] = [*checks.of_input(dataset, study.validator, report), *answers.tables["checks"]]
    return record.assemble(config, study, dataset, report, measurement, answers, history)


def history_of(config: Config, inputs: list[Input]) -> History:
    """A frame without a `name` has no history: nothing says which earlier runs are about the same thing."""
    return History(Location.at(config.output) / record.run_name(config) if config.name or inputs[0].listings else None)


def save(run: Run, output: str, with_report: bool) -> Run:
    folder = Location.at(output) / run.record["name"] / run.record["run_id"]
    run = Run(run.record | {"path": str(folder)}, run.tables)
    write_run(run, folder, pages(run, with_report))
    return run


def validate(config: Config, inputs: list[Input], progress: Progress | None = None) -> dict[str, Any]:
    """Only the input checks: the account of the rows, and the `checks` that need no score."""
    with _opened(config, inputs, progress) as (dataset, study, passes, report):
        passes.validating([], Nothing, report)
    return {"rows": record.rows(dataset, report), "checks": list(checks.of_input(dataset, study.validator, report))}


@contextmanager
def _opened(
    config: Config, inputs: list[Input], progress: Progress | None
) -> Iterator[tuple[Dataset, ResolvedSettings, Passes, ValidationReport]]:
    threads = config.threads or (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    with Dataset.opened(config, inputs, threads) as dataset, ExitStack() as stack:
        study, report = ResolvedSettings.of(dataset.config, dataset.sides), ValidationReport()
        source = dataset.source(study.needs)
        runner: Runner = Threads(threads, progress)
        if config.dask:
            if dataset.staged and config.dask != "local":
                raise ConfigError("A remote Dask cluster reads wide parquet only. Use `--dask local` for this layout.")
            from offby.engine.cluster import connect

            runner = stack.enter_context(connect(config.dask, threads, progress))
        passes = Passes(source, study.validator.for_source(source), runner, threads)
        if config.own_schema:
            _check_own_schema(dataset, passes, report)
        yield dataset, study, passes, report


def _check_own_schema(dataset: Dataset, passes: Passes, report: ValidationReport) -> None:
    schema = own_schema.load_schema(dataset.config.own_schema)
    for predictions in dataset.predictions:
        groups, unique_keys = own_schema.alike_files(schema, predictions.files), []
        for files in groups:
            own = own_schema.OwnSchema.on(schema, files[0])
            source = dataset.as_written(predictions, files, own.columns)
            if len(groups) == 1 and own.fits_in_memory(source):
                report.problems.merge(own.check_whole(source))
                continue
            report.schema_in_batches = True
            start = partial(own_schema.SchemaCheck, own.for_batches(source))
            report.problems.merge(passes.runner.fold("Checking", source, own.columns, start).problems)
            unique_keys += [columns for columns in own.unique_keys() if columns not in unique_keys]
        for columns in unique_keys:
            files = [file for file in predictions.files if all(find_column(file, name) for name in columns)]
            keyed = own_schema.with_key(dataset.as_written(predictions, files, columns), columns)
            if (tally := replace(passes, source=keyed).repeated([own_schema.KEY])).rows:
                report.problems.add(own_schema.not_unique(columns), tally)
