"""The requirements of the suite."""

import importlib
from functools import cache
from pathlib import Path

from xconform.conformance.engine.requirement import Requirement, requirement_of
from xconform.reports.model.results import CHAPTERS


@cache
def catalogue() -> dict[str, Requirement]:
    """Every requirement of the suite by id, chapter by chapter."""
    found: dict[str, Requirement] = {}
    for chapter in CHAPTERS:
        for file in sorted((Path(__file__).parent / chapter).glob("test_*.py")):
            module = importlib.import_module(f"xconform.conformance.{chapter}.{file.stem}")
            found |= {r.id: r for r in map(requirement_of, vars(module).values()) if r}
    return found
