"""Puts a site into a folder that may hold an older site, and other people's files."""

import os
from collections.abc import Mapping
from pathlib import Path

from xconform.reports.model import files

_OURS = ("assets/*", "badges/*.svg", "devices/*.html", "devices/*.js", "findings/*.html")


def write(pages: Mapping[str, str], out: Path) -> None:
    """Write `pages`, by path, and remove what an earlier site had and this one has not.

    Each file ends with a stamp that holds its own path. A file without one, such as a renamed
    copy of a page, is neither replaced nor removed.
    """
    with files.blaming(out, "cannot be written"):
        for name in pages:
            if (out / name).exists() and not _stamped(out, name):
                raise files.BadInput(
                    f"{out / name} is in the way, and xconform report did not write it; "
                    "move it, or give another --out"
                )
        for name, text in pages.items():
            (out / name).parent.mkdir(parents=True, exist_ok=True)
            # Not `files.write`: to sync thousands of files takes longer than to build them again.
            draft = (out / name).with_name(f".draft.{os.getpid()}")
            draft.write_bytes(f"{text.rstrip()}\n\n{_stamp(name)}\n".encode())
            draft.replace(out / name)
        found = {path.relative_to(out).as_posix() for ours in _OURS for path in out.glob(ours)}
        for name in found - pages.keys():
            if _stamped(out, name):
                (out / name).unlink()


def _stamp(name: str) -> str:
    text = f"{name} is written by xconform report"
    return f"/* {text} */" if name.endswith((".css", ".js")) else f"<!-- {text} -->"


def _stamped(out: Path, name: str) -> bool:
    return (out / name).is_file() and _stamp(name).encode() in (out / name).read_bytes()
