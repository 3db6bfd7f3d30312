"""report.html, summary.md and a notebook's view of a run."""

import re

from offby.report.digest import Digest
from offby.report.rendering import render
from offby.report.scores import scoreboard
from offby.report.sections.base import Section
from offby.report.sections.calibration import Calibration
from offby.report.sections.changes import Changes
from offby.report.sections.cost import Costs
from offby.report.sections.findings import Findings
from offby.report.sections.largest import Largest
from offby.report.sections.recommendation import Recommendation
from offby.report.sections.scoreboard import Scoreboard
from offby.report.sections.slices import Slices
from offby.report.sections.timeline import Timeline
from offby.results.run import Run

SUMMARY, REPORT = "summary.md", "report.html"

_SECTIONS = {
    "recommendation": Recommendation,
    "scoreboard": Scoreboard,
    "changes": Changes,
    "costs": Costs,
    "findings": Findings,
    "slices": Slices,
    "timeline": Timeline,
    "calibration": Calibration,
    "largest": Largest,
}


def pages(run: Run, with_report: bool) -> dict[str, str]:
    return {SUMMARY: markdown(run)} | ({REPORT: html(run)} if with_report else {})


def markdown(run: Run) -> str:
    return re.sub(r"\n{3,}", "\n\n", _page("summary.md.j2", Digest(run))).strip() + "\n"


def html(run: Run) -> str:
    digest = Digest(run)
    return _page("report.html.j2", digest, **{name: section(digest) for name, section in _SECTIONS.items()})


def notebook(run: Run) -> str:
    return _page("notebook.html.j2", Digest(run))


def _page(template: str, digest: Digest, **sections: Section) -> str:
    return render(template, d=digest, board=scoreboard(digest), colours=Section(digest).colours, **sections)
