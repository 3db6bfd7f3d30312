"""The templates, and the escaping that keeps users' text as text in each kind of page."""

import base64
import hashlib
import re
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup, escape

from offby.report.charts import WIDTH
from offby.report.digest import rows_sentence
from offby.words import count, listing, metric_title, printable

_TEMPLATES = Path(__file__).with_name("templates")
_LONGEST_TEXT = 2000
_SHORT_NAME = 14  # letters


def render(template: str, **values: Any) -> str:
    return _environment(is_html=".html" in template).get_template(template).render(values)


def _as_markdown_text(value: object) -> str:
    """Text that no Markdown renderer takes for markup, a link, a mention or a formula."""
    text = printable(value, _LONGEST_TEXT).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    text = re.sub(r"[\\`*\[\]|$#~]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+=](?![\d.])", r"\\\g<0>", text)
    return text.replace("@", "@&#8203;")


def _as_html_text(value: object) -> object:
    return value if isinstance(value, Markup) else printable(value, _LONGEST_TEXT)


def _breakable(name: str) -> Markup:
    """A long name may wrap after each underscore."""
    text = escape(printable(name, _LONGEST_TEXT))
    return text.replace("_", Markup("_<wbr>")) if len(name) > _SHORT_NAME else text


@cache
def _environment(is_html: bool) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=is_html,
        finalize=_as_html_text if is_html else _as_markdown_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        extensions=["jinja2.ext.do"],
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False, "allow_nan": False}
    environment.filters |= {
        "rows_sentence": rows_sentence,
        "metric_title": metric_title,
        "listing": listing,
        "counted": count,
        "printable": printable,
        "breakable": _breakable,
    }
    if is_html:
        script = "".join(file.read_text("utf-8") for file in sorted(_TEMPLATES.glob("scripts/*.js")))
        environment.globals |= {
            "style": Markup((_TEMPLATES / "page.css").read_text("utf-8")),
            "script": Markup(script),
            "script_digest": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
            "chart_width": WIDTH,
        }
    return environment
