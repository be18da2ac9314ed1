"""Turns the values of a results file into text that is safe to show."""

import re
import shlex
from collections.abc import Sequence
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
        return f"{value:,.0f}" if 999 < abs(value) < 1e6 else f"{value:.3g}"
    return "" if value is None else str(value)


def is_file_name(text: str) -> bool:
    """Whether `text` can be part of a path and of an address as it is."""
    return bool(re.fullmatch("[a-z0-9][a-z0-9-]{0,79}", text))


def size(sides: Sequence[int]) -> str:
    return "x".join(map(str, sides))


def script_command(reproducer: str) -> str:
    """The command that runs a finding's reproducer, or nothing if it says why there is none."""
    if reproducer.startswith("python -m "):
        return reproducer
    path = f"./{reproducer}" if reproducer.startswith("-") else reproducer
    return shlex.join(["python", path]) if path.endswith(".py") else ""
