"""A search beyond the drawn problems."""

from contextlib import suppress
from random import Random

import hypothesis
import numpy as np
from hypothesis import strategies as st
from numpy.random import Generator

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.drawing import cost, effort
from xconform.conformance.engine.exact import exact
from xconform.conformance.engine.requirement import requirement
from xconform.conformance.engine.verdicts import Failure, Unsupported
from xconform.conformance.gemm.recipe import AXES, PLAIN, Recipe
from xconform.kernels import Problem

_SIDE = st.integers(0, 40) | st.integers(1, 300)
_RECIPES = st.builds(
    lambda size, choices: {"size": size, **dict(choices)},
    st.tuples(_SIDE, _SIDE, _SIDE),
    st.lists(
        st.sampled_from(
            [(axis, c) for axis in AXES for c in dict.fromkeys(AXES[axis]) if c != PLAIN[axis]]
        ),
        max_size=12,
    ),
)
_SEARCH_SECONDS, _SHRINK_SECONDS = 0.25, 4.0  # nominal


@requirement("gemm.search")
def test_search(case: Case) -> None:
    """Hypothesis finds no problem that is wrong; one that it finds is shrunk to a small one."""
    failing: list[Problem] = []
    budget, searched = _SEARCH_SECONDS * effort(case), 0

    def check(case: Case, problem: Problem, _: Generator) -> None:
        exact(case, problem, np.random.default_rng(case.seed))

    def fails(recipe: Recipe) -> bool:
        nonlocal budget, searched
        wanted = {axis: choice for axis, choice in recipe.items() if axis != "size"}
        try:
            problem = case.fit.problem(
                case.fit.mix({"size": case.fit.snap(recipe["size"])}, wanted)
            )
        except Unsupported:
            return False
        if case.known_crash(problem):  # the drawn requirements take these, where it costs least
            return False
        if problem in failing or (searched and cost(case, problem) > budget):
            return problem in failing
        budget, searched = budget - cost(case, problem), searched + 1
        finding = case.examine(problem, check, case.rng)
        if finding is None or finding.known:
            return False
        budget += 0 if failing else _SHRINK_SECONDS
        failing.append(problem)
        return True

    settings = hypothesis.settings(
        max_examples=round(60 * effort(case)),
        database=None,
        deadline=None,
        phases=(hypothesis.Phase.generate, hypothesis.Phase.shrink),
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    with suppress(hypothesis.errors.NoSuchExample, hypothesis.errors.Flaky):
        hypothesis.find(_RECIPES, fails, settings=settings, random=Random(case.seed))
    case.measurements["problems searched"] = searched
    if not searched:
        raise Unsupported("the kernel takes none of the problems searched")
    if failing:
        smallest = min(failing, key=lambda problem: (cost(case, problem), len(str(problem))))
        case.attempt(smallest, check)
        if not case.findings:
            raise Failure(f"{smallest} failed during the search, and then passed")
