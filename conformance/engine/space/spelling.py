"""The words of a line for the choices along an operation's own axes."""

import difflib
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

from xconform.kernels.arrangement import Arrangement
from xconform.kernels.dtypes import DType

_LINES = {"apart": "", "same": "expanded", "overlap": "overlapping"}
_NUMBERED = {"round_to": "round", "pad": "pad", "step": "step"}
_LARGEST_NUMBER, _MOST_GROUPS = 2**32, 4096
# Along these axes any number will do, and not only those that are drawn.
_COUNTS = ("offset", "unit", "group", "groups", "ends", "experts", "gap")
_SCALARS = ("alpha", "beta")


def axis_word(axis: str) -> str:
    return re.sub("[ _]", "-", axis)


def choice_word(axis: str, choice: Any, dtype: DType) -> str:
    if isinstance(choice, Arrangement):
        return _arrangement_word(choice)
    if axis == "batch":
        a, b = ("x".join(map(str, dimensions)) or "none" for dimensions in choice)
        return a if a == b else f"{a}/{b}"
    if axis == "out_dtype":
        return str(dtype.outputs[choice % len(dtype.outputs)])
    if isinstance(choice, bool):
        return "yes" if choice else "no"
    if isinstance(choice, tuple):
        return "x".join(map(str, choice))
    if isinstance(choice, float):
        return repr(choice).removesuffix(".0")
    return "none" if choice in (None, "") else str(choice).replace(" ", "-")


def parse_choice(axis: str, word: str, choices: Sequence[Any], dtype: DType) -> Any:
    """Raises `ValueError` for a word that names no choice along the axis."""
    listed = {choice_word(axis, choice, dtype).lower(): choice for choice in reversed(choices)}
    word = {"true": "yes", "false": "no"}.get(word, word)
    if word in listed:
        return listed[word]
    if isinstance(choices[0], Arrangement):
        return _parse_arrangement(axis, word)
    if axis == "batch" and re.fullmatch(r"(none|\d{1,9}(x\d{1,9}){0,3})(/(none|[\dx]+))?", word):
        sides = [tuple(map(int, re.findall(r"\d+", side))) for side in word.split("/")]
        return sides[0], sides[-1]
    if axis == "out_dtype" and word.isdecimal():  # as findings that were kept as JSON have it
        return int(word)
    if axis.rpartition(".")[2] in _COUNTS and word.isdecimal():
        is_few = axis in ("groups", "ends", "experts")
        least, most = (1, _MOST_GROUPS) if is_few else (0, _LARGEST_NUMBER)
        if not least <= int(word) <= most:
            raise ValueError(f"{axis_word(axis)} must be from {least} to {most}")
        return int(word)
    if axis in _SCALARS and re.fullmatch(r"[-+.\de]+", word) and math.isfinite(float(word)):
        return float(word)
    raise unknown(f"choice for {axis_word(axis)}", word, reversed(listed))


def unknown(what: str, word: str, words: Iterable[str]) -> ValueError:
    words = list(words)
    if near := difflib.get_close_matches(word[:60], words, 1):
        return ValueError(f"unknown {what}: {word!r}; did you mean {near[0]!r}?")
    return ValueError(f"unknown {what}: {word!r}; choose from {', '.join(words)}")


def _arrangement_word(arrangement: Arrangement) -> str:
    parts = ["column-major"] if arrangement.column_major else []
    for field, word in _NUMBERED.items():
        if getattr(arrangement, field) != Arrangement._field_defaults[field]:
            parts.append(f"{word}{getattr(arrangement, field)}")
    return "+".join(filter(None, [*parts, _LINES[arrangement.lines]])) or "row-major"


def _parse_arrangement(axis: str, word: str) -> Arrangement:
    fields: dict[str, Any] = {}
    for part in word.split("+"):
        numbered = re.fullmatch(r"([a-z]+)(\d{1,9})", part)
        if part in ("row-major", "column-major"):
            fields["column_major"] = part == "column-major"
        elif part and part in _LINES.values():
            fields["lines"] = next(key for key, name in _LINES.items() if name == part)
        elif numbered and numbered[1] in _NUMBERED.values() and int(numbered[2]):
            field = next(key for key, name in _NUMBERED.items() if name == numbered[1])
            fields[field] = int(numbered[2])
        else:
            forms = ["row-major", "column-major", "pad4", "round64", "step2"]
            raise unknown(f"layout for {axis}", part, [*forms, "expanded", "overlapping"])
    return Arrangement(**fields)
