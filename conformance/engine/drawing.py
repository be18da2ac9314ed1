"""Draws the problems of a case from its seed, as many as its share of the time allows."""

from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import count, cycle
from math import inf
from random import Random

from xconform.conformance.engine.case import TOO_SLOW, Case, Check, Spec
from xconform.conformance.engine.pacing import HOST_SECONDS, cost
from xconform.conformance.engine.sizes import PLAIN_SIZE, any_size
from xconform.devices import Unsupported
from xconform.kernels import Kernel, Problem
from xconform.kernels.dtypes import MOST_USED, SCHEMES
from xconform.kernels.operation import Axes, Recipe, Size
from xconform.kernels.operations import FAMILIES

Sizes = Callable[[Random], Size] | Sequence[Size]

_USUAL_SECONDS, SLOWEST_LISTED_SECONDS = 0.12, 0.45
_MOST_REFUSALS, SLOWEST_SUSPECT_SECONDS = 200, 3.0
_MEAN_PRICE = 2  # in the smallest problem's: it sets how many a budget buys at the least


def check_drawn(
    case: Case,
    check: Check,
    *variants: Recipe,
    sizes: Sizes = any_size,
    vary: Axes | None = None,
    seconds: float | None = None,
    shrink: bool = True,
) -> None:
    """Have `check` run on problems that take the `variants` in turn and draw the axes in `vary`.

    A list in a variant is a choice to draw from. `sizes` is a function to draw from, or a list to
    go through once, less what is too slow. Either ends when the nominal `seconds` are spent; where
    a few large draws spent them, small ones follow. The first failure is simplified, and with
    `shrink` also made smaller.
    """
    given, pace = _given_sizes(case), case.kernel.pace(case.dtype)
    if pace.compile:
        if not case.problems:
            check_plain(case, check)
        return
    case.replay(check)
    budget = (seconds or (_USUAL_SECONDS if callable(sizes) else inf)) * effort(case)
    slowest = budget / 2 if callable(sizes) else SLOWEST_LISTED_SECONDS * effort(case)
    if not callable(sizes):  # a brief check leaves out the largest first
        slowest *= min(case.settings.effort, 1) ** 0.5
    least_price = HOST_SECONDS + pace.launch
    slowest += 2 * least_price
    fewest = budget // (_MEAN_PRICE * least_price) if callable(sizes) and not given else 0
    if given:
        slowest = inf
        stream: Iterator[Size] = cycle(given) if callable(sizes) else iter(given)
    else:
        drawn = (sizes(case.random) for _ in count()) if callable(sizes) else sizes
        stream = map(case.fit.snap, drawn)

    refusal = Unsupported(TOO_SLOW)
    operation = case.fit.operation
    vary = operation.usual_axes if vary is None else vary
    spent, refused, taken = 0.0, 0, 0
    for size, variant in zip(stream, _in_turn(case.random, variants or ({},)), strict=False):
        # Each variant gets its turn, unless the kernel is very slow.
        out_of_time = spent >= budget * (1 if taken >= len(variants) else 3)
        if refused > _MOST_REFUSALS or (out_of_time and taken >= max(len(given), fewest)):
            break
        if out_of_time and not given:
            slowest = _MEAN_PRICE * least_price
        refused += 1
        needed = {**variant, "size": size}
        if case.fit.comes_to_nothing(needed):
            continue
        try:
            problem = case.fit.mix(needed, drawn_axes(case.random, vary, operation.common_axes))
        except Unsupported as reason:
            refusal = reason
            continue
        if not callable(sizes) and cost(pace, problem) > slowest:
            problem = case.fit.takes(needed) or problem
        price = cost(pace, problem)
        worth_it = not callable(sizes) and slowest < price <= SLOWEST_SUSPECT_SECONDS
        if price <= slowest or (worth_it and case.judge.is_suspect(problem)):
            case.drawn.append((problem, check, shrink))
            spent, refused, taken = spent + price, 0, taken + 1
    if not (case.drawn or case.problems):
        raise refusal


def check_plain(case: Case, check: Check) -> None:
    """Run `check` on the same few problems in every case, so that one compilation serves all."""
    for size in _given_sizes(case) or [case.fit.snap(PLAIN_SIZE)]:
        case.attempt(case.fit.problem({"size": size}), check)


def _given_sizes(case: Case) -> Sequence[Size]:
    """Those of `--shape` that the requirement follows."""
    given = case.settings.shapes if case.requirement.sizes != "own" else ()
    if not given or case.requirement.sizes != "filled":
        return given
    if filled := [size for size in given if 0 not in size]:
        return filled
    raise Unsupported("an empty product has no values to check")


def effort(case: Case) -> float:
    """How many times the usual work a case gets."""
    kernel = case.kernel
    share = 1.0
    if kernel.origin == "user":  # it is alone in its run
        share = 3
    elif kernel.origin == "reference" and kernel.interpreted and case.fit.operation in FAMILIES:
        share = 0.3
    elif is_second(case.spec, kernel):
        share = 0.06 if kernel.interpreted else 0.3  # it says less of the device than its library
    if case.fit.operation in FAMILIES:
        dense = kernel.capability_for(Problem.operation, case.dtype)
        share *= 1 if kernel.origin == "user" and not dense else 0.5  # it has few rows
    elif case.dtype not in MOST_USED:
        share *= 0.3
    return share * case.settings.effort * (2.5 if case.settings.level == "full" else 1)


def is_second(spec: Spec, kernel: Kernel) -> bool:
    """Whether it is a reference kernel beside a library that has the same operation."""
    library, operation = spec.device.kernels()[0], spec.requirement.operation
    alone = (
        spec.dtype
        and spec.dtype in SCHEMES
        and not library.capability_for(operation.operation, spec.dtype)
    )
    return kernel.origin == "reference" and library.origin == "vendor" and not alone


def _in_turn(random: Random, variants: Sequence[Recipe]) -> Iterator[dict[str, object]]:
    for _ in count():
        for variant in random.sample(variants, len(variants)):
            yield {k: random.choice(v) if isinstance(v, list) else v for k, v in variant.items()}


def drawn_axes(random: Random, vary: Axes, common: Collection[str]) -> Recipe:
    """Mostly few axes leave the plain choice, since that is where the fast paths are."""
    chance = random.choice((0.03, 0.1, 0.2, 0.45))
    chosen = [axis for axis in vary if random.random() < chance + 0.3 * (axis in common)]
    random.shuffle(chosen)
    return {axis: random.choice(vary[axis][1:] or vary[axis]) for axis in chosen}
