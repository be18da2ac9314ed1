"""The native libraries of a wheel or folder, and their sizes."""

import os
import re
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from tabulate import tabulate

from xconform.reports.model.files import BadInput, blaming

IMAGE_LIMIT = 2**31 - 1
"""Windows loads no image of 2 GiB or more."""
WARN_FROM = 0.8

_LIBRARY = re.compile(r"\.(dll|pyd|dylib|so(\.\d\w*)*)\Z", re.IGNORECASE)
_SIZE = re.compile(r"\s*(\d{1,20}(?:\.\d*)?)\s*(?:([kmgt])(i?b?)|b)?\s*", re.IGNORECASE)


@dataclass(frozen=True)
class Library:
    name: str
    bytes: int
    file: Path | None = None
    """None inside a wheel."""


def libraries_in(path: Path) -> list[Library]:
    """Largest first. Of a wheel only the index is read."""
    with blaming(path, "cannot be read"):
        if path.is_dir():
            found = list(_in_folder(path))
        elif _LIBRARY.search(path.name):
            found = [Library(path.name, path.stat().st_size, path.resolve())]
        else:
            found = _in_wheel(path)
    return sorted(found, key=lambda library: (-library.bytes, library.name))


def _in_wheel(path: Path) -> list[Library]:
    try:
        with zipfile.ZipFile(path) as wheel:
            members = wheel.infolist()
    except (zipfile.BadZipFile, NotImplementedError):
        raise BadInput(f"{path} is neither a folder, a library nor a whole wheel") from None
    return [Library(m.filename, m.file_size) for m in members if _LIBRARY.search(m.filename)]


def _in_folder(folder: Path) -> Iterator[Library]:
    def refuse(error: OSError) -> NoReturn:
        raise OSError(f"{error.filename}: {error.strerror}")

    walk = os.walk(folder, onerror=refuse)
    paths = [Path(root, name) for root, _, names in walk for name in names if _LIBRARY.search(name)]
    seen = set()
    # libfoo.so and libfoo.so.1 are mostly links to libfoo.so.1.2, and count once.
    for path in sorted(paths, key=lambda path: (path.is_symlink(), path)):
        if path.is_file() and (file := path.resolve()) not in seen:
            seen.add(file)
            yield Library(path.relative_to(folder).as_posix(), file.stat().st_size, file)


def parse_size(text: str) -> int:
    """Bytes. GB is a power of 1000; GiB, and G alone, of 1024."""
    size = 0
    if found := _SIZE.fullmatch(text):
        base = 1000 if (found[3] or "").lower() == "b" else 1024
        size = int(float(found[1]) * base ** " kmgt".index((found[2] or " ").lower()))
    if not size:
        raise BadInput(f"--limit={text} is not a size over 0, such as 2GiB or 500MB")
    return size


def size_text(size: float) -> str:
    for unit, scale in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if abs(size) >= scale:
            return f"{size / scale:.2f} {unit}"
    return f"{size:.0f} B"


def standing(library: Library, limit: int) -> str:
    if library.bytes > limit:
        return "OVER"
    return "warning" if library.bytes >= WARN_FROM * limit else ""


def listing(path: Path, libraries: Sequence[Library], limit: int) -> str:
    if not libraries:
        return f"{path} has no native libraries (.so, .dll, .pyd, .dylib)"
    rows = [_row(library, limit) for library in libraries]
    headers = ["size", "of limit", "headroom", "", "library"]
    total = size_text(sum(library.bytes for library in libraries))
    lines = [f"{path}", tabulate(rows, headers, colalign=["right"] * 3, disable_numparse=True)]
    lines.append(f"{len(libraries)} in all, {total}; the limit for each is {size_text(limit)}")
    marks = [standing(library, limit) for library in libraries]
    if near := marks.count("warning"):
        lines.append(f"warning: {near} at {WARN_FROM:.0%} of the limit or more")
    if over := marks.count("OVER"):
        lines.append(f"RED: {over} over the limit")
    return "\n".join(lines)


def _row(library: Library, limit: int) -> list[str]:
    size, name = library.bytes, "".join(c if c.isprintable() else "?" for c in library.name)
    share, headroom = f"{size / limit:.1%}", size_text(limit - size)
    return [size_text(size), share, headroom, standing(library, limit), name]
