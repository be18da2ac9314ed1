"""The problem of a finding, as it is kept for later runs."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from xconform.kernels.operation import Recipe
from xconform.kernels.recipes import plain_of, problem_of

_OWN_CHECK = "own check"


@dataclass(frozen=True)
class Kept:
    cases: tuple[str, ...]
    """Patterns for the ids of the cases that are to check it."""
    operation: str
    recipe: Recipe
    own_check: bool
    """Whether it takes more than whole numbers to show the fault."""

    def is_for(self, case_id: str) -> bool:
        return any(fnmatchcase(case_id.lower(), x.strip().lower()) for x in self.cases)


def kept(plain: Mapping[str, Any], cases: Sequence[str]) -> Kept:
    """Raises `ValueError` unless `plain` is what `dumps` writes."""
    if not isinstance(plain, Mapping):
        raise ValueError("a problem is a JSON object")
    problem = problem_of({name: x for name, x in plain.items() if name != _OWN_CHECK})
    return Kept(tuple(cases), problem.operation, problem.recipe, bool(plain.get(_OWN_CHECK)))


def dumps(problem: Any, own_check: bool) -> str:
    """Empty for a problem that has no recipe."""
    if not (recipe := getattr(problem, "recipe", None)):
        return ""
    plain = plain_of(problem.operation, problem.dtype, recipe)
    return json.dumps(plain | ({_OWN_CHECK: True} if own_check else {}))
