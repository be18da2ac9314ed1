"""Problems past 2^31 elements or bytes, whose rows are picked from those of a small one."""

from collections.abc import Iterator
from dataclasses import replace

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.plan.prices import can_be_picked
from xconform.conformance.engine.requirement import in_each_family, requirement
from xconform.conformance.engine.run.room import why_too_large
from xconform.conformance.engine.space.line import Line
from xconform.conformance.engine.verdicts import Unsupported, describe
from xconform.devices.memory import tightest_limit
from xconform.kernels.operation import Recipe

LIMIT = 2**31
_SLOWEST_SECONDS = 60  # nominal
_GROUPS = 129


@requirement("gemm.huge", level="full")
def test_huge(case: Case) -> None:
    """Ragged products whose A, B, output or batch is past 2^31 elements, or bytes, are right."""
    _check(case)


@in_each_family("gemm.huge.{}", level="full")
def test_family(case: Case) -> None:
    """{} are right with an operand past 2^31 elements, or bytes."""
    _check(case)


def _check(case: Case) -> None:
    reasons, left_out = list[str](), 0
    past_bytes = LIMIT // case.dtype.itemsize
    for choices in zip(_recipes(case, LIMIT), _recipes(case, past_bytes), strict=True):
        for recipe in choices:
            try:
                line = _line(case, recipe)
            except Unsupported as reason:
                reasons.append(str(reason))
            else:
                case.attempt(line)
                break
        else:
            left_out += 1
    told = "; ".join(dict.fromkeys(reasons))
    if not case.problems:
        raise Unsupported(told)
    if left_out:
        case.measurements.update({"shapes left out": left_out, "why": told})


def _recipes(case: Case, elements: int) -> Iterator[Recipe]:
    """Each makes one operand so large, with the others as small as they can be."""
    snap, axes = case.fit.snap, case.fit.operation.axes
    long, side = elements // 1000 + 5, int(elements**0.5) + 301
    few = 3 if case.fit.multiples == (1, 1, 1) else 17
    for size in ((long, 3, 1003), (few, long, 1003), (side, side, 3)):
        yield {"size": snap(size)}
    if "batch" in axes:
        count = elements // (63 * 65) + 1000
        yield {"size": snap((63, 65, 3)), "batch": ((count,), (count,))}
    if "groups" in axes:  # where the weight or the output of the last group starts past the limit
        each, groups = elements // (_GROUPS - 1), {"groups": _GROUPS, "split": "even"}
        yield {**groups, "ragged": "M", "size": snap((240, each // 128 + 16, 128))}
        yield {**groups, "ragged": "K", "size": snap((each // 4096 + 16, 4096, 16))}


def _line(case: Case, recipe: Recipe) -> Line:
    line = case.fit.mix(recipe, {})
    product = line.product
    memory = sum(x.layout.span * x.dtype.itemsize for x in product.operands.values())
    if product.allocates or case.kernel.origin == "user":  # a second output
        memory += product.out.size * product.out_dtype.itemsize
    if not can_be_picked(line) or product.depth > 2**16:
        raise Unsupported("its answer cannot be picked from that of a small problem")
    if case.pace.seconds(product) >= _SLOWEST_SECONDS:
        raise Unsupported(f"it would take over {_SLOWEST_SECONDS} s")
    if too_large := why_too_large(case.device, memory):
        raise Unsupported(too_large)
    try:
        product.unguarded_call(case.device.allocate)
    except Exception as error:  # on Intel's Arc A-series, no buffer reaches 4 GB
        told = [f"the device does not allocate its operands: {describe(error)}", tightest_limit()]
        raise Unsupported("; ".join(str(x) for x in told if x)) from None
    return replace(line, picked=True)
