"""A problem's recipe as one line of JSON, so that a later run can check that problem again."""

import json
from typing import Any

from xconform.kernels.arrangement import Arrangement


def dumps(problem: Any) -> str:
    """Empty for a problem that has no recipe."""
    if not (recipe := getattr(problem, "recipe", None)):
        return ""
    named = {"operation": problem.operation, "dtype": problem.dtype}
    return json.dumps(named | {axis: _plain(choice) for axis, choice in recipe.items()})


def _plain(choice: Any) -> Any:
    if not isinstance(choice, Arrangement):
        return choice
    return {name: x for name, x in choice._asdict().items() if x != choice._field_defaults[name]}
