"""Confirms a rule on fresh problems: those inside it must all fail, and those just outside pass.

A problem that does otherwise becomes evidence, and another rule is proposed. So a rule is only
ever shown after it has held on problems that it was not made from.
"""

from collections.abc import Iterator
from itertools import chain, islice
from math import lcm
from random import Random

from xconform.conformance.engine.explain.minimising import (
    BATCH,
    dimensions,
    length,
    minimised,
    recipe_of,
    resized,
)
from xconform.conformance.engine.explain.probing import Probe
from xconform.conformance.engine.explain.rules import Rule
from xconform.conformance.engine.plan import sizes
from xconform.conformance.engine.plan.offers import offers
from xconform.conformance.engine.space.line import Line
from xconform.conformance.engine.space.traits import dropped, profile
from xconform.conformance.engine.verdicts import Unsupported
from xconform.kernels.operation import Recipe, Size
from xconform.reports.model.conditions import DIMENSIONS, relation_of, span_of

CONFIRMATIONS = 20
"""On each side. A rule that is wrong about a fifth of its problems then survives once in 100."""
_CHEAP_CONFIRMATIONS = 100  # inside, where they take milliseconds: each option then gets its turn
_CHEAP_SECONDS, _DEAR_SECONDS = 0.006, 0.02  # past the second, options are only drawn at random
_MOST_RULES = 12  # that are proposed in a row
_MOST_WIDENINGS = 3
_SURE = 16  # elements, which are not all right by luck
_FAR = 1100  # past 1024, where many libraries change their kernel
_TRIES = 30  # draws for each problem that is wanted


def confirmed_rule(probe: Probe) -> tuple[Rule, Probe] | None:
    """The widest rule that holds, with its evidence."""
    random = Random(0)
    found, widenings = _holding_inside(probe, random), 0
    while found:
        (rule, probe), passes, wider = found, 0, None
        others = [line for _, line in _with_new_traits(probe, rule, breaking=1)]
        others += _past_the_limits(probe, rule)
        for line in chain(others, _outside(probe, rule, random)):
            failed = probe.trials.fails(line)
            if failed and widenings < _MOST_WIDENINGS:
                widenings += 1
                more = probe.copy()
                more.failed.append(line)
                more.around(minimised(probe.trials, line))
                if wider := _holding_inside(more, random):
                    break
            if failed and not _is_another_fault(probe, rule, line):
                return None
            passes += failed is False and line not in others
            if passes == CONFIRMATIONS:
                break
        if not wider:
            return found if passes == CONFIRMATIONS or not probe.trials.spent else None
        found = wider
    return None


def _holding_inside(probe: Probe, random: Random) -> tuple[Rule, Probe] | None:
    trials = probe.trials
    is_cheap = probe.price < _CHEAP_SECONDS and not (probe.sparing or trials.draws_many)
    wanted = _CHEAP_CONFIRMATIONS if is_cheap else CONFIRMATIONS
    for _ in range(_MOST_RULES):
        if (rule := probe.evidence.rule()) is None:
            return None
        # Problems that no condition tells apart, such as two offsets, may have failed and passed.
        sure = (x for x in probe.passed if x.product.out.size >= _SURE and not trials.draws_many)
        if any(_meets(line, rule) for line in sure):
            return None
        failures = 0
        fresh = chain(
            _corners(probe, rule), _with_new_traits(probe, rule), _inside(probe, rule, random)
        )
        for origin, line in islice(fresh, 3 * wanted):
            failed = probe.run(line)
            if failed is False and trials.is_telling(line):
                _trace(probe, origin, line)
                break
            if failed and (failures := failures + 1) == wanted:
                return rule, probe
        else:  # a narrow rule, or a kernel that takes little, may leave only a few problems
            return (rule, probe) if failures >= CONFIRMATIONS or not trials.spent else None
    return None


def _trace(probe: Probe, failing: Line, passing: Line) -> None:
    """Find which one difference makes a problem pass, by making them one at a time."""
    trials, wanted = probe.trials, recipe_of(passing)
    if probe.run(trials.line({**recipe_of(failing), "size": wanted["size"]})) is False:
        for side in range(BATCH):
            step = trials.line(resized(probe.fit, failing, side, length(passing, side)))
            if (failed := probe.run(step)) is False:
                probe.along(failing, side, closely=True)
            elif step and failed:
                failing = step
        return
    recipe = {**recipe_of(failing), "size": wanted["size"]}
    for axis in [axis for axis in {**recipe, **wanted} if recipe.get(axis) != wanted.get(axis)]:
        others = {name: x for name, x in recipe.items() if name != axis}
        changed = {**others, axis: wanted[axis]} if axis in wanted else others
        if probe.run(trials.line(changed)) is not False:
            recipe = changed
        elif axis == "batch" and (line := trials.line(recipe)) and BATCH in dimensions(line):
            probe.along(line, BATCH, closely=True)


def _is_another_fault(probe: Probe, rule: Rule, line: Line) -> bool:
    """Whether it still fails with the sizes that the rule names set to those of a pass."""
    named = [side for side in range(BATCH) if any(_names(x, DIMENSIONS[side]) for x in rule)]
    for spared in islice((x for x in probe.passed if not _meets(x, _of_sizes(rule))), 3):
        m, n, k = (length(spared if side in named else line, side) for side in range(BATCH))
        if probe.trials.fails(probe.trials.line({**recipe_of(line), "size": (m, n, k)})) is False:
            return False
    return True


def _corners(probe: Probe, rule: Rule) -> Iterator[tuple[Line, Line]]:
    """Each side as short as the rule allows, and long. Random draws seldom go that far."""
    origin = next((x for x in probe.failed if 0 not in x.product.size), None)
    conditions, seen = _of_sizes(rule), {line.product for line in (*probe.failed, *probe.passed)}
    for side in range(BATCH if origin else 0):
        assert origin is not None
        far = length(origin, side) + _FAR
        for lengths in (range(1, _FAR), range(far, far + _FAR)):
            size = next(
                filter(None, (_completed(origin, side, x, conditions) for x in lengths)), None
            )
            line = size and probe.trials.line({**recipe_of(origin), "size": probe.fit.snap(size)})
            if line and line.product not in seen and _meets(line, rule):
                yield origin, line


def _past_the_limits(probe: Probe, rule: Rule) -> Iterator[Line]:
    """One step past each limit of a side, with another side making up for it where it must."""
    origin = next((x for x in probe.failed if 0 not in x.product.size), None)
    for condition in rule if origin else ():
        assert origin is not None
        if (span := span_of(condition)) and span.name in DIMENSIONS[:BATCH] and span.period == 1:
            others = tuple(x for x in _of_sizes(rule) if x != condition)
            for to in (x for x in (span.least - 1, span.most + 1) if 0 < x < 2**24):
                size = _completed(origin, DIMENSIONS.index(span.name), to, others)
                line = size and probe.trials.line({**recipe_of(origin), "size": size})
                if line and _broken(line, rule) == 1:
                    yield line


def _with_new_traits(probe: Probe, rule: Rule, breaking: int = 0) -> Iterator[tuple[Line, Line]]:
    """One problem for each option that none has had yet, since any may take another path.

    Each meets all conditions but so many as it is `breaking`.
    """
    roomy = [x for x in probe.failed if min(x.product.size) > 2] or probe.failed
    origin = min(roomy, key=lambda line: line.product.flops)
    tried = (x for x in (*probe.failed, *probe.passed) if _broken(x, rule) == breaking)
    seen = {trait for line in tried for trait in profile(line.product).traits}
    for axis, some in (
        () if probe.sparing or probe.price > _DEAR_SECONDS else offers(probe.fit).items()
    ):
        for choice, beside in {offer.choice: offer.beside for offer in some}.items():
            line = probe.trials.line({**beside, **recipe_of(origin), axis: choice})
            if (
                line
                and not profile(line.product).traits <= seen
                and _broken(line, rule) == breaking
            ):
                seen |= profile(line.product).traits
                yield origin, line


def _completed(origin: Line, side: int, to: int, conditions: Rule) -> Size | None:
    """The size of `origin` with one side changed, and another too if the conditions need that."""
    spans = [span for span in map(span_of, conditions) if span]
    if not all(span.holds(to) for span in spans if span.name == DIMENSIONS[side]):
        return None
    own, size = profile(origin.product), origin.product.size
    for other in (x for x in range(BATCH) if x != side):
        in_proportion = size[other] * size[side] // to
        period = lcm(*(span.period for span in spans if span.name == DIMENSIONS[other]))
        near = (x + step for x in (to, in_proportion) for step in range(-period, period + 1))
        for x in (x for x in (size[other], *near) if x > 0):
            m, n, k = ({side: to, other: x}.get(i, size[i]) for i in range(BATCH))
            if own._replace(sizes=(m, n, k, own.sizes[BATCH])).meets(conditions):
                return m, n, k
    return None


def _inside(probe: Probe, rule: Rule, random: Random) -> Iterator[tuple[Line, Line]]:
    """Fresh problems that meet the rule, each after the failing one that it was made from."""
    seen, misses = {line.product for line in (*probe.failed, *probe.passed)}, 0
    origins = [x for x in probe.failed if 0 not in x.product.size] or list(probe.failed)
    while misses < _TRIES and not probe.trials.spent:
        origin, misses = random.choice(origins), misses + 1
        size = _other_size(origin, _of_sizes(rule), random)
        offered, chance = offers(probe.fit), random.choice((0, 0.1, 0.3))
        wanted = {x: random.choice(offered[x]).choice for x in offered if random.random() < chance}
        for choices in (wanted, {}):
            line = _mixed(probe, {**recipe_of(origin), "size": size}, choices)
            if line and line.product not in seen and _meets(line, rule):
                seen.add(line.product)
                misses = 0
                yield origin, line
                break


def _mixed(probe: Probe, recipe: Recipe, wanted: Recipe) -> Line | None:
    kept = {axis: choice for axis, choice in recipe.items() if axis not in wanted}
    try:
        mixed = probe.fit.mix({**kept, "size": probe.fit.snap(recipe["size"])}, wanted)
    except Unsupported:
        return None
    return probe.trials.line(recipe_of(mixed))


def _other_size(origin: Line, conditions: Rule, random: Random) -> Size:
    spans = [span for span in map(span_of, conditions) if span]
    for _ in range(_TRIES):
        sides = list(origin.product.size)
        for side in (side for side in range(BATCH) if sides[side] and random.random() < 0.7):
            own = [span for span in spans if span.name == DIMENSIONS[side]]
            low = max([1, *(span.least for span in own)])
            reach = max(2 * low, random.choice((40, 40, 300, 300, 300, 5000)))
            high = min([reach, *(span.most for span in own)])
            drawn = sizes.side(random, low, max(high, low), fast=False, thrift=0.7)
            lengths = range(drawn, drawn + max([1, *(span.period for span in own)]))
            sides[side] = next((x for x in lengths if all(s.holds(x) for s in own)), sides[side])
        for relation in (x for x in map(relation_of, conditions) if x and x.sign == "="):
            sides["MNK".index(relation.right)] = sides["MNK".index(relation.left)]
        m, n, k = sides
        if (
            profile(origin.product)
            ._replace(sizes=(m, n, k, length(origin, BATCH)))
            .meets(conditions)
        ):
            return m, n, k
    return origin.product.size


def _outside(probe: Probe, rule: Rule, random: Random) -> Iterator[Line]:
    """Fresh problems that each break one of the conditions, and only just."""
    seen = {line.product for line in (*probe.failed, *probe.passed)}
    inside = (line for _, line in _inside(probe, rule, random))
    for turn, line in enumerate(islice(inside, 4 * CONFIRMATIONS if rule else 0)):
        broken = rule[turn % len(rule)]
        others = tuple(condition for condition in rule if condition != broken)
        for near in filter(None, map(probe.trials.line, _steps(probe, line, broken, random))):
            if near.product not in seen and _meets(near, others) and not _meets(near, (broken,)):
                seen.add(near.product)
                yield near
                break


def _steps(probe: Probe, line: Line, condition: str, random: Random) -> list[Recipe]:
    """Changes of one size or one choice, that may break a condition."""
    recipe, span = recipe_of(line), span_of(condition)
    if not (span or relation_of(condition)):
        offered = offers(probe.fit)
        changes: list[Recipe] = [{**recipe, x: random.choice(offered[x]).choice} for x in offered]
        changes += [resized(probe.fit, line, x, length(line, x) + 1) for x in range(BATCH)]
        changes += dropped(recipe)
        return random.sample(changes, len(changes))
    steps = []
    for side in (side for side in dimensions(line) if _names(condition, DIMENSIONS[side])):
        own, beyond = length(line, side), random.choice((1, 1, 2, 3, 8))
        lengths = [
            own + beyond,
            own - beyond,
            *(x + random.randint(-1, 1) for x in line.product.size),
        ]
        if span and span.period > 1:
            lengths += [own + random.randrange(span.period), -(-own // span.period) * span.period]
            lengths += [lengths[-1] + x for x in range(span.period) if not span.holds(x)][:1]
        elif span:
            rest = max(profile(line.product).size(span.name) // max(own, 1), 1)
            lengths += [-(-span.least // rest) - beyond, min(span.most, 2**30) // rest + beyond]
        steps += [resized(probe.fit, line, side, x) for x in lengths if 0 <= x < 2**24]
    return random.sample(steps, len(steps))


def _meets(line: Line, rule: Rule) -> bool:
    return profile(line.product).meets(rule)


def _broken(line: Line, rule: Rule) -> int:
    return sum(not _meets(line, (condition,)) for condition in rule)


def _of_sizes(rule: Rule) -> Rule:
    return tuple(x for x in rule if span_of(x) or relation_of(x))


def _names(condition: str, dimension: str) -> bool:
    if span := span_of(condition):
        return dimension in span.name.split("*")
    return dimension in (relation_of(condition) or ())
