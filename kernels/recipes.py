"""A product's recipe as JSON, as a recording has it for any operation but the dense one."""

import json
from collections.abc import Mapping
from typing import Any

from xconform.kernels.arrangement import Arrangement
from xconform.kernels.capability import require_known
from xconform.kernels.dtypes import DType
from xconform.kernels.operation import OPERATIONS, Product, Recipe

LARGEST = 2**30  # elements of an operand
_MOST_GROUPS = 4096


def problem_of(plain: Mapping[str, Any]) -> tuple[Product, Recipe]:
    """Raises `ValueError` unless `plain` is like what `plain_of` gives."""
    try:
        recipe = {name: _choice(choice) for name, choice in plain.items()}
        operation, dtype = OPERATIONS[recipe.pop("operation")], DType.parse(recipe.pop("dtype"))
        require_known("option", recipe, ["size", *operation.axes])
        for axis, word in ((axis, x) for axis, x in recipe.items() if isinstance(x, str)):
            require_known(axis, [word], list(map(str, operation.axes.get(axis, ()))))
        if not 0 < recipe.get("groups", 1) <= _MOST_GROUPS:
            raise ValueError(f"there must be 1 to {_MOST_GROUPS} groups")
        problem = operation.build(dtype, recipe)
        layouts = problem.layouts.values()
        if not all(isinstance(side, int) and side >= 0 for side in problem.size):
            raise ValueError("a size is negative or not whole")
        if max(layout.extent for layout in layouts) > LARGEST:
            raise ValueError("an operand is past 2^30 elements")
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError) as error:
        raise ValueError(f"{json.dumps(plain)[:80]} is not a problem: {error!r}") from None
    return problem, recipe


def _choice(plain: Any) -> Any:
    if isinstance(plain, dict):
        return Arrangement(**plain)
    return tuple(map(_choice, plain)) if isinstance(plain, list | tuple) else plain


def plain_of(operation: str, dtype: DType, recipe: Recipe) -> dict[str, Any]:
    named = {"operation": operation, "dtype": str(dtype)}
    return named | {axis: _plain(choice) for axis, choice in recipe.items()}


def _plain(choice: Any) -> Any:
    if not isinstance(choice, Arrangement):
        return choice
    return {name: x for name, x in choice._asdict().items() if x != choice._field_defaults[name]}
