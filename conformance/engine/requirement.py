"""Requirements: the rows of the matrix."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import pytest

from xconform.kernels.dtypes import INPUTS, DType
from xconform.reports.model.results import CHAPTERS

if TYPE_CHECKING:
    from xconform.conformance.engine.case import Case
    from xconform.conformance.engine.fitting import Fit
    from xconform.kernels import Problem

Test = Callable[["Case"], None]
Scope = Literal["dtype", "kernel", "device"]
Sizes = Literal["own", "any", "filled", "given", "recorded"]
Kernels = Literal["ready", "all", "compiling"]
Ahead = Callable[["Fit"], Sequence["Problem"]]


@dataclass(frozen=True)
class Requirement:
    id: str
    sentence: str
    test: Test
    per: Scope
    dtypes: Sequence[DType]
    level: Literal["quick", "full"]
    sizes: Sizes
    kernels: Kernels
    ahead: Ahead | None
    spare: bool

    @property
    def chapter(self) -> str:
        return self.id.partition(".")[0]


def requirement(
    id: str,
    *,
    per: Scope = "dtype",
    dtypes: Sequence[DType] = INPUTS,
    level: Literal["quick", "full"] = "quick",
    sizes: Sizes = "own",
    kernels: Kernels = "ready",
    ahead: Ahead | None = None,
    spare: bool = False,
) -> Callable[[Test], Test]:
    """Make a test function a requirement. The first paragraph of its docstring is the sentence.

    per: there is a case for each device; for each of its kernels; or for each kernel and dtype.
        In the first two, `case.kernel` and `case.dtype` are the first that work, in the order of
        the device's kernels and of `dtypes`.
    sizes: `own` is left out under `--shape`; `any` follows it, and so does `filled`, less empty
        products. `given` runs only on its sizes, and `recorded` only on a model's GEMMs.
    kernels: those that are `compiling` for each problem, those that are `ready`, or `all`.
    ahead: its problems, for a kernel that can begin to compile them early.
    spare: a quick run spares a reference kernel this, on a device with a library of its own.
    """

    def declare(test: Test) -> Test:
        sentence = " ".join((inspect.getdoc(test) or "").split("\n\n")[0].split())
        made = Requirement(id, sentence, test, per, dtypes, level, sizes, kernels, ahead, spare)
        test.__dict__["requirement"] = made
        marked: Test = getattr(pytest.mark, made.chapter)(test)
        return marked

    return declare


def requirement_of(function: object) -> Requirement | None:
    found = getattr(function, "requirement", None)
    return found if isinstance(found, Requirement) else None


@cache
def catalogue() -> dict[str, Requirement]:
    """Every requirement of the suite by id, chapter by chapter."""
    found: dict[str, Requirement] = {}
    for chapter in CHAPTERS:
        for file in sorted((Path(__file__).parent.parent / chapter).glob("test_*.py")):
            module = importlib.import_module(f"xconform.conformance.{chapter}.{file.stem}")
            found |= {r.id: r for r in map(requirement_of, vars(module).values()) if r}
    return found
