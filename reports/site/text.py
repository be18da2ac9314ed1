"""Turns the values of a results file into text that is safe to show."""

import re
from urllib.parse import quote

import msgspec
from markupsafe import Markup

from xconform.reports.model.results import Value

# Control characters, which XML forbids, and the marks that reverse the direction of text.
_UNPRINTABLE = re.compile(
    "[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ufffe\uffff]"
)


def printable(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return _UNPRINTABLE.sub("\ufffd", value)
    return value


def clip(text: str, most: int = 4000) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def web_link(link: str | None) -> str:
    """`link` if it is an http or https address, or else nothing."""
    return link if link and re.fullmatch(r"(?i)https?://[^\s\0-\x1f]+", link) else ""


def markdown_target(link: str) -> str:
    return quote(link, safe="/:?#=&%+,;@")


def script_data(value: object) -> Markup:
    """JSON that cannot close the script element that holds it."""
    return Markup(msgspec.json.encode(value).decode().replace("<", "\\u003c"))


def figure(value: Value | None) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.3g}"
    return "" if value is None else str(value)
