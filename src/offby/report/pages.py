"""report.html and summary.md."""

import re
from functools import cache
from pathlib import Path

import jinja2

from offby.report.digest import Digest, rows_sentence
from offby.report.sections.base import Section
from offby.report.sections.cost import Costs
from offby.report.sections.errors import Errors
from offby.report.sections.scoreboard import Scoreboard
from offby.report.sections.slices import Slices
from offby.results.run import Run
from offby.words import listing, metric_title, number, printable

SUMMARY, REPORT = "summary.md", "report.html"
_LONGEST_TEXT = 600


def pages(run: Run, with_report: bool) -> dict[str, str]:
    return {SUMMARY: markdown(run)} | ({REPORT: html(run)} if with_report else {})


def markdown(run: Run) -> str:
    text = _template("summary.md.j2").render(d=Digest(run))
    return re.sub(r"\n{3,}", "\n\n", text).strip() + "\n"


def html(run: Run, template: str = "report.html.j2") -> str:
    d = Digest(run)
    sections = {"board": Scoreboard(d), "costs": Costs(d), "slices": Slices(d), "errors": Errors(d)}
    return _template(template).render(d=d, s=Section(d), **sections)


def as_markdown_text(value: object) -> str:
    """Text that no Markdown renderer takes for markup, a link, a mention or a formula."""
    text = printable(value, _LONGEST_TEXT).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    text = re.sub(r"[\\`*\[\]|$#~]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+=](?![\d.])", r"\\\g<0>", text)
    return text.replace("@", "@&#8203;")


@cache
def _template(name: str) -> jinja2.Template:
    is_html = ".html" in name

    def finalize(value: object) -> object:
        if not is_html:
            return as_markdown_text(value)
        return value if hasattr(value, "__html__") else printable(value, _LONGEST_TEXT)

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=is_html,
        finalize=finalize,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"rows_sentence": rows_sentence, "metric_title": metric_title, "listing": listing}
    environment.filters["amount"] = lambda value: f'the value of "{value}"' if isinstance(value, str) else number(value)
    return environment.get_template(name)
