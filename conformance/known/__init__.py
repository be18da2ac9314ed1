"""Upstream bugs that the suite finds. Each module of this package lists some in `BUGS`."""

import importlib
import pkgutil
import re
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache

from packaging.specifiers import SpecifierSet

from xconform.devices import Facts
from xconform.kernels import Problem


@dataclass(frozen=True, kw_only=True)
class KnownBug:
    """One bug, confirmed by `docs/reproducers/<id>.py`, which uses the backend alone."""

    id: str
    reason: str
    link: str | None = None
    cases: str
    """A pattern for the ids of the cases in which it shows."""
    package: str
    """A key of the device's `Facts.versions`."""
    versions: str
    when: Callable[[Problem], bool] | None = None
    """The problems that it spoils. None for a bug that shows outside any problem."""
    symptom: str
    """A regular expression that its failure messages contain."""
    crashes: bool = False
    """If so, its problems run last in their case, so that the crash costs no others."""
    sporadic: bool = False
    """It spares some of those problems, or some chips: its absence does not mean a fix."""
    kind: str | None = None
    """The only `Facts.kind` of device that has it."""
    extension: str = ""
    """What the device's `Facts.details["extensions"]` must name."""

    def may_show(self, case_id: str, facts: Facts) -> bool:
        version = facts.versions.get(self.package)
        return (
            version is not None
            and self.kind in (None, facts.kind)
            and self.extension in facts.details.get("extensions", "")
            and fnmatchcase(case_id, self.cases)
            and SpecifierSet(self.versions).contains(version, prereleases=True)
        )

    def covers(self, problem: Problem | None) -> bool:
        return self.when is None or (problem is not None and self.when(problem))

    def explains(self, problem: Problem | None, message: str) -> bool:
        return self.covers(problem) and re.search(self.symptom, message) is not None


@cache
def known_bugs() -> list[KnownBug]:
    modules = (f"{__name__}.{module.name}" for module in pkgutil.iter_modules(__path__))
    return [bug for module in modules for bug in importlib.import_module(module).BUGS]
