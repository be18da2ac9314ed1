"""The file of `--keep`: on each line, the problem of a finding and the cases to check it in."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import msgspec

from xconform.reports.model import files
from xconform.reports.model.migration import migrated_problem
from xconform.reports.model.results import Finding

_LARGEST = 2**20


class Line(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    title: str = ""
    cases: Annotated[list[str], msgspec.Meta(min_length=1)]
    """Shell patterns for ids."""
    problem: str | dict[str, Any]
    """Its line. Files of format 2 have JSON, which `load` turns into one."""


def load(path: Path) -> dict[int, Line]:
    """By the number of each in the file."""
    lines = {}
    for number, text in enumerate(files.read(path, _LARGEST).splitlines(), 1):
        if text.strip() and not text.lstrip().startswith("#"):
            with files.blaming(path, f"has no kept finding on line {number}"):
                line = lines[number] = msgspec.json.decode(text, type=Line)
                if not isinstance(line.problem, str):
                    line.problem = migrated_problem(line.problem, line.cases[0])
    return lines


def add(path: Path, findings: Iterable[Finding]) -> None:
    """Append those that have a problem and are not there yet. The file is made if need be."""
    before = files.read(path, _LARGEST) if path.exists() else ""
    lines, new = list(load(path).values()) if before else [], []
    for finding in (finding for finding in findings if finding.recipe):
        # For each dtype, the first case that met it.
        firsts = {id.partition("/")[2]: id for id in reversed(finding.cases)}
        problem = finding.recipe
        line = Line(title=finding.title, cases=sorted(firsts.values()), problem=problem)
        held = {id.partition("/")[2] for x in lines if x.problem == problem for id in x.cases}
        if not held >= firsts.keys():
            new.append(msgspec.json.encode(line).decode() + "\n")
    if new or not path.exists():
        gap = "\n" * (before[-1:] not in ("", "\n"))
        files.write(path, (before + gap + "".join(new)).encode())
