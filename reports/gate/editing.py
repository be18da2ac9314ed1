"""Edits a baseline table by table, so that all else stays where and as its authors put it."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import tomlkit
from tomlkit.items import String, StringType, Trivia

_HEADER = re.compile(r"\s*\[\[\s*(expect|record)\s*\]\]\s*(#.*)?$")


@dataclass(eq=False)
class Block:
    """An `[[expect]]` or `[[record]]` with the comments above it, or what precedes the first."""

    kind: str
    text: str

    def update(self, values: Mapping[str, Any]) -> None:
        """Set keys, and remove those whose value is None."""
        document: Any = tomlkit.parse(self.text)
        _assign(document[self.kind][0], values, depth=0)
        self.text = tomlkit.dumps(document)

    def remove(self) -> None:
        """Comments on lines of their own stay: they may be about more than this table."""
        comments = [line for line in self.text.splitlines() if line.lstrip().startswith("#")]
        self.text = "\n".join(comments)


def blocks_of(text: str) -> list[Block]:
    """A whole document goes through tomlkit with its tables regrouped, and comments astray."""
    blocks, kind, lines = [], "", list[str]()
    for line in text.replace("\r\n", "\n").split("\n"):
        if (header := _HEADER.match(line)) and _is_whole(lines):
            end = len(lines)
            while end and lines[end - 1].lstrip().startswith("#") and _is_outside(lines[end - 1]):
                end -= 1
            blocks.append(Block(kind, "\n".join(lines[:end]).strip("\n") + "\n"))
            kind, lines = header[1], lines[end:]
        lines.append(line)
    return [*blocks, Block(kind, "\n".join(lines).strip("\n") + "\n")]


def new_block(kind: str, values: Mapping[str, Any]) -> Block:
    block = Block(kind, f"[[{kind}]]\n")
    block.update(values)
    return block


def text_of(blocks: list[Block]) -> str:
    return "\n\n".join(text for block in blocks if (text := block.text.strip("\n"))) + "\n"


def _is_whole(lines: list[str]) -> bool:
    """False within a string of several lines, where a header is only text."""
    try:
        tomllib.loads("\n".join(lines))
    except tomllib.TOMLDecodeError:
        return False
    return True


def _is_outside(line: str) -> bool:
    return not line.rstrip().endswith(('"""', "'''"))


def _assign(table: Any, values: Mapping[str, Any], depth: int) -> None:
    for key, value in values.items():
        if value is None:
            table.pop(key, None)
        elif isinstance(value, dict) and depth == 0:
            if key not in table:
                table[key] = tomlkit.table()
            _assign(table[key], dict.fromkeys(table[key]) | value, depth + 1)
        elif table.get(key) != value:
            table[key] = _item(value)


def _item(value: Any) -> Any:
    if isinstance(value, dict):
        inline = tomlkit.inline_table()
        inline.update(value)
        return inline
    if isinstance(value, str) and "\n" in value:
        escaped = tomlkit.string(value, multiline=True).as_string()[3:-3]
        return String(StringType.MLB, value, "\n" + escaped, Trivia())
    return value
