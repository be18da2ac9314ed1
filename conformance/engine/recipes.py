"""A problem's recipe as one line of JSON, so that a later run can check that problem again."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from xconform.kernels import DType
from xconform.kernels.arrangement import Arrangement
from xconform.kernels.operation import OPERATIONS, Recipe


@dataclass(frozen=True)
class Kept:
    """The problem of an earlier finding."""

    cases: tuple[str, ...]
    """Patterns for the ids of the cases that are to check it."""
    recipe: Recipe
    own_check: bool
    """Whether it takes more than whole numbers to show the fault."""

    def is_for(self, case_id: str) -> bool:
        return any(fnmatchcase(case_id.lower(), pattern.strip().lower()) for pattern in self.cases)


def kept(plain: Mapping[str, Any], cases: Sequence[str]) -> Kept:
    """Raises `ValueError` unless `plain` is what `dumps` writes."""
    try:
        recipe = {name: _choice(choice) for name, choice in plain.items()}
        operation, dtype = OPERATIONS[recipe.pop("operation")], DType.parse(recipe.pop("dtype"))
        own_check = recipe.pop("own check", False)
        if strays := recipe.keys() - {"size", "result scale", *operation.axes}:
            raise LookupError(min(strays))
        problem = operation.build(dtype, recipe)
        if (
            not all(isinstance(side, int) for side in problem.size)
            or min(problem.size) < 0
            or max(max(x.span, x.size) for x in problem.layouts.values()) > 2**30
        ):
            raise ValueError("a size is negative, or an operand is past 2^30 elements")
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError) as error:
        raise ValueError(f"{json.dumps(plain)[:80]} is not a problem: {error!r}") from None
    return Kept(tuple(cases), recipe, own_check)


def _choice(plain: Any) -> Any:
    if isinstance(plain, dict):
        return Arrangement(**plain)
    return tuple(map(_choice, plain)) if isinstance(plain, list) else plain


def dumps(problem: Any, own_check: bool) -> str:
    """Empty for a problem that has no recipe."""
    if not (recipe := getattr(problem, "recipe", None)):
        return ""
    named = {"operation": problem.operation, "dtype": problem.dtype}
    named |= {"own check": True} if own_check else {}
    return json.dumps(named | {axis: _plain(choice) for axis, choice in recipe.items()})


def _plain(choice: Any) -> Any:
    if not isinstance(choice, Arrangement):
        return choice
    return {name: x for name, x in choice._asdict().items() if x != choice._field_defaults[name]}
