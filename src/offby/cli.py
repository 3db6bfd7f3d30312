"""The command line. Whatever is slow to import is imported by the command that needs it."""

import gc
import io
import os
import sys
from contextlib import redirect_stdout
from enum import StrEnum
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from offby import console
from offby.errors import ConfigError, GateFailed, OffbyError
from offby.garbage import keep_imports_for_good, without_collecting
from offby.options import option, with_input_options
from offby.signals import cleaning_up_on_sigterm
from offby.version import __version__
from offby.words import printable, suggestion

if TYPE_CHECKING:
    from offby.config.settings import Config
    from offby.engine.runner import Progress
    from offby.orchestration.flow import FlowOutcome
    from offby.results.run import Run

app = typer.Typer(
    help="Which regression model to ship, how sure that is, where it fails and what that costs.",
    epilog="Exit codes: 0 done, 1 unexpected fault, 2 bad usage or config, 3 input refused, 4 a gate failed.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


Predictions = Annotated[
    list[str] | None,
    Argument(metavar="[PREDICTIONS]...", help="Parquet, CSV, .xlsx or Delta: files, folders, patterns or URLs."),
]
ConfigFile = Annotated[
    Path | None, option("--config", "-c", metavar="FILE", help="YAML settings; options override them.")
]
Out = Annotated[str | None, option("--out", metavar="DIR", help="Where run folders go (default: results).")]
Labels = Annotated[list[str] | None, option("--label", metavar="KEY=VALUE", help="Stored with the run; repeatable.")]
Threads = Annotated[int | None, option("--threads", metavar="N", help="The cores to use (default: all).")]
Memory = Annotated[
    str | None, option("--memory", metavar="SIZE", help="The memory to stay within, such as 2GB (default: 75%).")
]
Dask = Annotated[str | None, option("--dask", metavar="local|ADDRESS", help="Read and sum on a Dask cluster.")]
NoReport = Annotated[bool, Option("--no-report", help="Skip report.html.")]
Json = Annotated[bool, Option("--json", help="Print JSON and nothing else.")]
Force = Annotated[bool, Option("--force", help="Evaluate even if input and settings are unchanged.")]
Stored = Annotated[
    str | None,
    Argument(metavar="[FOLDER]", help="A run's folder, or OUTPUT/NAME for its newest run (default: results)."),
]


OneRun = Annotated[str, Argument(metavar="RUN", help="A run's folder, or OUTPUT/NAME for its newest run.")]

_RUNS_SHOWN = 20


class Grain(StrEnum):
    RUN = "run"
    PERIOD = "period"


class Format(StrEnum):
    CSV = "csv"
    XLSX = "xlsx"


def _version(asked: bool) -> None:
    if asked:
        print(f"offby {__version__}")
        raise typer.Exit


@app.callback()
def _top(version: Annotated[bool, Option("--version", callback=_version, help="Print the version.")] = False) -> None:
    pass


def _scoring_command(name: str, help: str) -> None:
    """`run` and `evaluate` take the same options."""

    @app.command(name, help=help)
    @with_input_options
    def command(
        predictions: Predictions = None,
        config: ConfigFile = None,
        *,
        options: dict[str, Any],
        out: Out = None,
        label: Labels = None,
        no_report: NoReport = False,
        as_json: Json = False,
        threads: Threads = None,
        memory: Memory = None,
        dask: Dask = None,
        force: Annotated[
            bool, Option("--force", hidden=name != "run", help="Evaluate even if nothing changed.")
        ] = False,
    ) -> None:
        more = {"output": out, "labels": _pairs(label), "report": False if no_report else None, "threads": threads}
        settings = _settings(config, predictions, options, memory=memory, dask=dask, **more)
        with console.progress_bar() as progress, redirect_stdout(sys.stderr):  # whatever a user's own code prints
            run, remark = _as_flow(settings, force, progress) if name == "run" else (_directly(settings, progress), "")
        console.show_run(run, remark, as_json)
        raise typer.Exit(0 if run.record["passed"] else GateFailed.exit_code)


_scoring_command("evaluate", "Score predictions and write the results, without Prefect.")
_scoring_command("run", "The same as a Prefect flow: on the configured server, else on an embedded one.")


@app.command()
@with_input_options
def validate(
    predictions: Predictions = None, config: ConfigFile = None, *, options: dict[str, Any], as_json: Json = False
) -> None:
    """Check the input without scoring it."""
    settings = _settings(config, predictions, options)
    from offby import pipeline
    from offby.reading.inputs import locate
    from offby.report import terminal

    with console.progress_bar() as progress:
        outcome = pipeline.validate(settings, locate(settings), progress)
    if as_json:
        console.show_json(outcome)
    else:
        console.show(*terminal.validation(outcome))


@app.command()
@with_input_options
def init(
    predictions: Annotated[str, Argument(metavar="PREDICTIONS", help="A file, folder, pattern or URL.")],
    *,
    options: dict[str, Any],
    to: Annotated[Path, Option(metavar="FILE", help="The config to write.")] = Path("offby.yaml"),
) -> None:
    """Write a commented starter config from a file's columns. It keeps the options that are given."""
    from offby.starter import write_starter

    console.say(*write_starter(predictions, to, options), f"Wrote {to}. Next: offby evaluate -c {to}")


@app.command()
def serve(
    config: Annotated[list[Path], option("--config", "-c", metavar="FILE", help="A config to serve; repeatable.")],
    port: Annotated[int, Option(min=1, max=65535, help="Of the local server, where none is configured.")] = 4200,
    limit: Annotated[int | None, Option(min=1, metavar="N", help="Runs at once; others queue (default: 1).")] = None,
) -> None:
    """Serve the flow on its schedule and its after-training trigger."""
    from offby.orchestration import serving

    serving.serve(config, port, limit, console.say)


@app.command()
def trigger(
    predictions: Annotated[str, Argument(metavar="PREDICTIONS", help="A file, folder, pattern or URL.")],
    name: Annotated[str, option("--name", metavar="NAME", help="The served config's name.")],
    model: Annotated[str | None, option("--as", metavar="MODEL", help="Replace only this model's predictions.")] = None,
    label: Labels = None,
    wait: Annotated[bool, Option("--wait", help="Wait, and exit with the evaluation's code.")] = False,
    timeout: Annotated[float | None, option("--timeout", metavar="SECONDS", help="The longest to wait.")] = None,
    force: Force = False,
    as_json: Annotated[bool, Option("--json", help="Print JSON and nothing else: with --wait, run.json.")] = False,
) -> None:
    """Start the served evaluation: a training job's last line."""
    from offby.orchestration import triggering

    given = predictions if model is None else {model: predictions}
    try:
        run = triggering.trigger(given, name=name, labels=_pairs(label), wait=wait, timeout=timeout, force=force)
    except GateFailed as failure:
        if as_json and failure.result:
            console.show_json(failure.result.record)
        raise
    if as_json:
        console.show_json(run.result.record if run.result else {"flow_run_id": run.flow_run_id, "state": run.state})
    else:
        console.say(f"Flow run {run.flow_run_id}: {run.state}. {run.message}")


@app.command()
def history(
    folder: Annotated[
        str | None, Argument(metavar="[FOLDER]", help="OUTPUT or OUTPUT/NAME (default: results).")
    ] = None,
    config: ConfigFile = None,
    metric: Annotated[str | None, option("--metric", metavar="NAME", help="Default: the deciding one.")] = None,
    by: Annotated[Grain, Option(help="A line for each run, or for each period of the data.")] = Grain.RUN,
    slicing: Annotated[
        str | None, option("--slice", metavar="COLUMN", help="By period: for each of its slices.")
    ] = None,
    last: Annotated[int | None, Option(min=1, metavar="N", help="How many (default: 20 runs, or all periods).")] = None,
    as_json: Json = False,
) -> None:
    """Show a metric across the stored runs, or across the periods of their data."""
    from offby import api
    from offby.report import terminal
    from offby.results.history import History
    from offby.storage import Location

    folder = _stored(folder, config)
    if by is Grain.PERIOD or slicing:
        _history_by_period(folder, slicing, metric, last, as_json)
        return
    last = last or _RUNS_SHOWN
    histories = [
        records for of_name in History.under(Location.at(folder)) if (records := list(islice(of_name.records(), last)))
    ]
    known = list(dict.fromkeys(name for records in histories for run in records for name in run["metrics"]))
    metric = _known_metric(metric, known)
    if as_json:
        frame = api.history(folder, last=last)
        print((frame[frame.metric == metric] if metric else frame).to_json(orient="records", date_format="iso"))
    for records in [] if as_json else histories:
        console.show(*terminal.history(records[::-1], metric), "")


def _history_by_period(folder: str, slicing: str | None, metric: str | None, last: int | None, as_json: bool) -> None:
    from offby.report import terminal
    from offby.results.by_period import values_by_period
    from offby.results.history import History
    from offby.storage import Location

    histories = History.under(Location.at(folder))
    frame = values_by_period(histories, slicing, last)
    metric = _known_metric(metric, list(frame.metric.unique()))
    if as_json:
        print((frame[frame.metric == metric] if metric else frame).to_json(orient="records", double_precision=15))
        return
    for of_name in histories:
        if newest := next((record for record in of_name.records() if record.get("history")), None):
            console.show(*terminal.by_period(frame[frame.name == newest["name"]], metric, newest), "")


def _known_metric(metric: str | None, known: list[str]) -> str | None:
    metric = metric if metric in known else metric and metric.lower()
    if metric and metric not in known:
        raise ConfigError(f'These runs have no metric "{metric}". {suggestion(metric, known)}')
    return metric


@app.command()
def compare(before: OneRun, after: OneRun, as_json: Json = False) -> None:
    """Show what changed from one stored run to another, overall and per slice."""
    from offby import api
    from offby.report import terminal

    runs = api.load(before), api.load(after)
    changes = api.compare(*runs)
    if as_json:
        print(changes.to_json(orient="records", double_precision=15))
    else:
        console.show(*terminal.comparison(changes, *(run.record for run in runs)))


@app.command()
def report(folder: Stored = None, config: ConfigFile = None) -> None:
    """Rebuild a stored run's report.html and summary.md, and the history page."""
    from offby.report import history_page, pages
    from offby.results.history import latest
    from offby.results.run import read_run
    from offby.storage import Location, replace_file

    stored = latest(Location.at(_stored(folder, config)))
    run = read_run(stored)
    for name, text in pages.pages(run, with_report=True).items():
        replace_file(stored / name, text.encode())
        console.say(f"Wrote {stored / name}")
    if stored.name == run.record["run_id"] and stored.parent.name == run.record["name"]:
        history_page.publish(stored.parent, run)
        console.say(f"Wrote {stored.parent / history_page.INDEX}")


@app.command()
def export(
    folder: Stored = None,
    config: ConfigFile = None,
    kind: Annotated[Format | None, Option("--format", help="Default: xlsx if --to ends in that, else csv.")] = None,
    to: Annotated[
        Path | None, option("--to", metavar="PATH", help="The folder or workbook (default: NAME-RUN_ID).")
    ] = None,
) -> None:
    """Write a stored run as a workbook, or its tables as CSV files."""
    from offby.report.workbook import to_xlsx
    from offby.results.export import to_csv
    from offby.results.history import latest
    from offby.results.run import read_run
    from offby.storage import Location

    run = read_run(latest(Location.at(_stored(folder, config))))
    workbook = kind is Format.XLSX or (not kind and to is not None and to.suffix.lower() == ".xlsx")
    if to and not workbook and to.suffix.lower() in (".csv", ".xls", ".xlsx"):
        raise ConfigError(f"There are several tables, so --to takes a folder for CSV files or an .xlsx file, not {to}.")
    to = to or Path(f"{run.record['name']}-{run.record['run_id']}{'.xlsx' * workbook}")
    (to_xlsx if workbook else to_csv)(run, to)
    console.say(f"Wrote {to}")


def _settings(config: Path | None, predictions: list[str] | None, changes: dict[str, Any], **keywords: Any) -> "Config":
    from offby.config.loading import load_config

    sys.path.append(os.getcwd())  # for import paths in the settings
    return load_config(config, changes, predictions=predictions or None, **keywords)


def _stored(folder: str | None, config: Path | None) -> str:
    if folder or not config:
        return folder or "results"
    from offby.results.record import run_name

    settings = _settings(config, None, {})
    base, mark, query = settings.output.partition("?")
    return f"{base.rstrip('/')}/{run_name(settings, config.stem)}{mark}{query}"


def _pairs(labels: list[str] | None) -> dict[str, str]:
    if wrong := [label for label in labels or () if "=" not in label]:
        raise ConfigError(f'--label takes KEY=VALUE, not "{wrong[0]}".')
    return dict(label.split("=", 1) for label in labels or ())


def _directly(settings: "Config", progress: "Progress | None") -> "Run":
    with without_collecting():
        from offby import pipeline
        from offby.reading.inputs import locate

    inputs = locate(settings)
    run = pipeline.evaluate(settings, inputs, progress)
    return pipeline.deliver(run, settings.output, settings.report)


def _as_flow(settings: "Config", force: bool, progress: "Progress | None") -> "FlowOutcome":
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")  # the server still gets the log
    if progress:
        progress("Starting Prefect", 0, 0)
    with without_collecting():
        from offby.orchestration.flow import run_here

    return run_here(settings, force, progress)


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # offby does no linear algebra, and idle BLAS threads spin
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a terminal that is not UTF-8 must not fail a finished run
    keep_imports_for_good()
    try:
        with cleaning_up_on_sigterm():
            app()
    except OffbyError as error:
        print(*map(printable, str(error).splitlines()), sep="\n", file=sys.stderr)
        sys.exit(error.exit_code)
    finally:
        gc.freeze()  # spares the collection at exit
