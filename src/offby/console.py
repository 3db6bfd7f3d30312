"""What the command line prints, and where."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from offby.words import printable

_LOG_SECONDS = 10
if TYPE_CHECKING:
    from offby.engine.runner import Progress
    from offby.results.run import Run


def show_run(run: "Run", remark: str, as_json: bool) -> None:
    from offby.report import history_page, pages, terminal
    from offby.report.digest import Digest

    if as_json:
        show_json(run.record)
        for warning in Digest(run).faults:
            print(printable(warning), file=sys.stderr)
        return
    show(*terminal.summary(run), "")
    folder = run.record["path"]
    links = [f"Report:  {folder}/{pages.REPORT}", f"History: {folder.rpartition('/')[0]}/{history_page.INDEX}"]
    say(*filter(None, [remark, f"Results: {folder}", *links * run.record["config"]["report"]]))


def show_json(content: dict[str, Any]) -> None:
    from offby.results.run import as_json

    print(as_json(content), end="")


@contextmanager
def progress_bar() -> Iterator["Progress | None"]:
    """A bar on a terminal. In a log, a line every ten seconds."""
    if not sys.stderr.isatty():
        last = [time.monotonic()]

        def log(stage: str, done: int, total: int) -> None:
            if time.monotonic() - last[0] > _LOG_SECONDS and total:
                last[0] = time.monotonic()
                print(f"{stage}: {done:,} of {total:,} rows", file=sys.stderr)

        yield log
        return
    from rich import progress
    from rich.console import Console

    columns = progress.SpinnerColumn(), *progress.Progress.get_default_columns()[:3], progress.TimeElapsedColumn()
    with progress.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("Reading", total=None)
        yield lambda stage, done, total: bar.update(task, description=stage, completed=done, total=total or None)


def show(*parts: Any) -> None:
    from rich.console import Console

    console = Console(highlight=False, width=None if sys.stdout.isatty() else 100)
    for part in parts:
        console.print(part)


def say(*lines: str) -> None:
    print(*map(printable, lines), sep="\n", flush=True)
