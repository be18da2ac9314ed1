"""Reads TOML that anyone may have written, in a time that is linear in its length."""

import re
import tomllib
from typing import Any

# tomllib's time and memory grow with the square of the number of parts in a key or a table's
# header. The longest key of a baseline has five.
MOST_KEY_PARTS = 16

# A closing quote is optional, or each quote of a string that never ends would start a new scan.
_STRING_OR_COMMENT = re.compile(
    "|".join(
        [
            r'"""(?:[^"\\]++|\\[\s\S]|"(?!""))*+"{0,5}',
            r"'''(?:[^']++|'(?!''))*+'{0,5}",
            r'"(?:[^"\\\n]++|\\.)*+"?',
            r"'[^'\n]*+'?",
            r"#.*",
        ]
    )
)
# Outside strings and comments, only a key has several dots with no `=`, `,` or newline between.
_LONG_KEY = re.compile(rf"(?:\.[^.=,\n]*+){{{MOST_KEY_PARTS}}}")


def loads(text: str) -> dict[str, Any]:
    """Raises `ValueError`, or `RecursionError` for deep nesting. `files.blaming` words both."""
    bare = _STRING_OR_COMMENT.sub(lambda found: "\n" * found[0].count("\n"), text)
    if key := _LONG_KEY.search(bare):
        line = bare.count("\n", 0, key.start()) + 1
        raise ValueError(f"a dotted key on line {line} has more than {MOST_KEY_PARTS} parts")
    return tomllib.loads(text)
