"""Renders self-contained HTML pages, and the Markdown form of a review."""

import re
from functools import cache
from http import HTTPStatus
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape
from markupsafe import Markup, escape

from monitor.report import assets, links
from monitor.report.alert_context import convert_state_reasons
from monitor.report.context import build_page_context, build_summary_context
from monitor.report.model_state import ModelState
from monitor.report.review import Review
from monitor.util import formatting
from monitor.util.errors import MonitorError

_SETTING_PATTERN = re.compile(r'`([\w ."=-]+)`')
# Any other suffix is part of the name, as in "review.2026-W10", and gets HTML.
_UNSUPPORTED_SUFFIXES = {
    *(".pdf", ".doc", ".docx", ".odt", ".rtf", ".ppt", ".pptx", ".txt", ".tex"),
    *(".png", ".jpg", ".jpeg", ".svg", ".csv", ".tsv", ".xls", ".xlsx", ".json", ".xml"),
    *(".yaml", ".yml", ".toml", ".db", ".parquet", ".zip", ".gz"),
}


def render_template(name: str, **variables: object) -> str:
    return _load_environment().get_template(name).render(variables)


def render_markdown(review: Review) -> str:
    """Return the short Markdown form."""
    return render_template("short.md", **build_summary_context(review))


def render_html(review: Review) -> str:
    """Return the page, which has links only if the review is served."""
    summary = build_summary_context(review)
    short_form = render_template("short.md", **summary)
    return render_template(
        "page.html", **summary, **build_page_context(review), short_form=short_form
    )


def render_error_page(
    status: HTTPStatus, message: str, urls: dict[str, str], state: ModelState | None
) -> str:
    """Return the page for `message`, with links to `urls` by title, and the model's `state`."""
    return render_template(
        "error.html",
        page_url=None,
        title=status.phrase.capitalize(),
        status_code=status.value,
        message=message,
        links=urls,
        conditions=convert_state_reasons(state.conditions if state else [], is_served=True),
    )


def write_review(review: Review, path: Path) -> None:
    """Write HTML or Markdown, by the suffix of `path`. Raises `MonitorError` for another format."""
    suffix = path.suffix.lower()
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise MonitorError(
            f"cannot write {path}: a review is .html or .md; for a PDF, print the page in a browser"
        )
    text = render_markdown(review) if suffix in (".md", ".markdown") else render_html(review)
    try:
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise MonitorError(f"cannot write {path}: {error.strerror}") from None


def _escape_markdown(text: object) -> str:
    """Return `text` on one line, with Markdown formatting, links and mentions disabled."""
    line = re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", str(text))
    line = re.sub(r"([\\`*\[\]<>|~&]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", line)
    return line.replace("@", "@\N{ZERO WIDTH SPACE}").replace("://", ":\N{ZERO WIDTH SPACE}//")


def _mark_up_commands(text: str) -> Markup:
    """Escape `text` as HTML, and wrap each backquoted `monitor` command in a code element."""
    return Markup(re.sub(r"`(monitor [a-z -]+)`", r"<code>\1</code>", str(escape(text))))


def _escape_markdown_prose(text: str) -> str:
    """Like `_escape_markdown`, but keep each backquoted setting as a code span."""
    parts = _SETTING_PATTERN.split(text)
    return "".join(
        f"`{part}`" if index % 2 else _escape_markdown(part) for index, part in enumerate(parts)
    )


def _mark_up_code(text: str) -> Markup:
    """Escape `text` as HTML, and wrap each backquoted setting or command in a code element."""
    parts = _SETTING_PATTERN.split(text)
    return Markup().join(
        Markup("<code>{}</code>").format(part) if index % 2 else part
        for index, part in enumerate(parts)
    )


@cache
def _load_environment() -> Environment:
    """Return the Jinja environment. HTML is autoescaped, and undefined names are errors."""
    environment = Environment(
        loader=PackageLoader("monitor.report"),
        autoescape=select_autoescape(["html"]),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "capitalise_first": formatting.capitalize_first,
        "escape_markdown": _escape_markdown,
        "escape_markdown_prose": _escape_markdown_prose,
        "mark_up_code": _mark_up_code,
        "mark_up_commands": _mark_up_commands,
    }
    environment.globals |= {
        "script": Markup(assets.SCRIPT),
        "content_security_policy": assets.CONTENT_SECURITY_POLICY,
        "fleet_url": links.FLEET_URL,
        "build_json_url": links.build_json_url,
    }
    return environment
