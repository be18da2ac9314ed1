"""Reads and writes results files."""

from __future__ import annotations

from pathlib import Path

import msgspec

from xconform.reports.results import Results


class BadInput(Exception):
    """A file or argument that cannot be used. The message is one line that names the cause."""


def load(path: Path) -> Results:
    try:
        return msgspec.json.decode(path.read_text("utf-8-sig"), type=Results)
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise BadInput(f"{path}: {error}") from None


def save(results: Results, path: Path) -> None:
    path.write_bytes(msgspec.json.encode(results))
