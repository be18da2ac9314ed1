"""Calls that are no product at all."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.judge.exact import assert_exact, assert_result
from xconform.conformance.engine.requirement import requirement
from xconform.conformance.engine.run.staging import Staged, download
from xconform.conformance.engine.verdicts import Failure, Unsupported, during
from xconform.kernels import Call, DType, Kernel, Problem, View
from xconform.kernels.operation import Recipe

_CALLS: list[Recipe] = [{}, {"bias": "row"}, {"batch": ((3,), (3,))}, {"call": "matmul"}]
# A compiler may drop a term whose scalar is 0, and make sums of tiny products and of vectors.
_REWRITTEN: list[Recipe] = [
    {"bias": "row", "beta": 0.0},
    {"bias": "row", "alpha": 0.0},
    {"size": (1, 6, 4)},
    {"size": (1, 6, 4), "bias": "row"},
    {"size": (1, 6, 4), "batch": ((3,), (3,))},
    {"size": (6, 1, 4)},
]


@requirement("gemm.errors", kernels="all")
def test_errors(case: Case) -> None:
    """Operands that do not match each other raise an error, in a kernel that promises to check.

    One that declares that it promotes may instead give the right product of inputs of two types.
    A compiled product must refuse what eager mode does.
    """
    if not case.kernel.validates:
        raise Unsupported("the kernel does not promise to check its operands")
    size = case.fit.snap((32, 48, 64))
    for call in [*_CALLS, *_REWRITTEN] if case.pace.compile else _CALLS:
        if problem := case.fit.takes({"size": size, **call, "allocate": True}):
            case.attempt(problem, _mismatches_raise)
    if not case.problems:
        case.attempt(case.fit.plain(*size), _mismatches_raise)


def _mismatches_raise(case: Case, problem: Problem, rng: Generator) -> None:
    staged = Staged(case.device, problem, problem.whole_numbers(rng, case.fit.arithmetic))
    eager = case.device.kernels()[0] if case.pace.compile else None
    for name, mismatched in _mismatches(case, staged):
        if (eager and _accepts(case, eager, replace(mismatched))) or not _accepts(
            case, case.kernel, mismatched
        ):
            continue
        if mismatched.b.dtype is staged.call.b.dtype or not case.fit.capability.promotes:
            raise Failure(f"{name} was accepted", shows=[f"accepts {name}"] if eager else ())
        result = mismatched.result or mismatched.out
        with during(f"{name} was accepted, and not promoted"):
            assert_exact(
                case.fit.arithmetic, result.over(download(case.device, result)), staged.expected()
            )
    staged.fill({})  # an error must leave the library working
    assert_result(case.fit.arithmetic, staged, staged.run(case.kernel))


def _accepts(case: Case, kernel: Kernel, call: Call) -> bool:
    try:
        kernel.launch(call)
        case.device.synchronize()
    except Exception:
        return False
    return True


def _mismatches(case: Case, staged: Staged) -> Iterator[tuple[str, Call]]:
    """Each is smaller than the operand it replaces, so a kernel that takes it stays in bounds."""
    call: Call = staged.call
    *batch, k, n = call.b.shape
    yield "B with another K", replace(call, b=replace(call.b, shape=(*batch, k // 2, n)))
    if batch:
        yield "B with another batch", replace(call, b=replace(call.b, shape=(2, k, n)))
    if call.c:
        yield "C with another N", replace(call, c=replace(call.c, shape=(n // 3,)))
    if call.problem.dtype is not DType.F64:
        yield "B of another type", replace(call, b=_retyped(case, staged, "b"))
        if call.c and case.pace.compile:  # libraries differ in what they take for a bias
            yield "C of another type", replace(call, c=_retyped(case, staged, "c"))


def _retyped(case: Case, staged: Staged, name: str) -> View:
    view: View = getattr(staged.call, name)
    other = DType.F16 if view.dtype.itemsize == 4 else DType.F32
    flat = np.zeros(view.offset + view.span, other.numpy)
    view.over(flat)[...] = staged.values.get(name, 0)
    case.device.upload(buffer := case.device.allocate(other, flat.size), flat)
    return replace(view, buffer=buffer, dtype=other)
