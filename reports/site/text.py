"""Turns the values of a results file into text that is safe to show."""

import re
from collections.abc import Sequence
from urllib.parse import quote

import msgspec
from markupsafe import Markup

from xconform.reports.model.results import Value

# Control characters, which XML forbids, and the marks that reverse the direction of text.
_UNPRINTABLE = re.compile(
    "[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ufffe\uffff]"
)
_NUMBER = r"(\d{1,9}(?:\.\d{1,9})?)"
_TIMES = re.compile(
    rf"{_NUMBER} times the speed of .*(\n *it takes {_NUMBER} ms against {_NUMBER} ms, over .*)"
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


def fenced(text: str, language: str = "") -> str:
    """A block of code in Markdown, which nothing in `text` can end."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.strip(chr(10))}\n{fence}"


def script_data(value: object) -> Markup:
    """JSON that cannot close the script element that holds it."""
    return Markup(msgspec.json.encode(value).decode().replace("<", "\\u003c"))


def figure(value: Value | None) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:,.0f}" if 999 < abs(value) < 1e6 else f"{value:.3g}"
    return "" if value is None else str(value)


def duration(seconds: float) -> str:
    unit, scale = next((x for x in (("s", 1), ("ms", 1e-3)) if seconds >= x[1]), ("µs", 1e-6))
    return f"{figure(seconds / scale)} {unit}"


def message(text: str) -> str:
    """Earlier releases gave a ratio of speeds beside two times that were for unequal work."""
    if found := _TIMES.search(text := clip(text)):
        ratio, ours, theirs = map(float, found.group(1, 3, 4))
        if not 0.9 * theirs <= ratio * ours <= 1.1 * theirs:
            return text.replace(found[2], "")
    return text


def is_file_name(text: str) -> bool:
    """Whether `text` can be part of a path and of an address as it is."""
    return bool(re.fullmatch("[a-z0-9][a-z0-9-]{0,79}", text))


def size(sides: Sequence[int]) -> str:
    return "x".join(map(str, sides))
