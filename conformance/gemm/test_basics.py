"""What every other requirement rests on."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.judge.exact import assert_exact, assert_result
from xconform.conformance.engine.plan.sizes import PLAIN_SIZE
from xconform.conformance.engine.requirement import requirement
from xconform.conformance.engine.run.staging import Staged, download
from xconform.conformance.engine.run.transfer import assert_round_trip
from xconform.conformance.engine.verdicts import Failure, Unsupported, during
from xconform.kernels import DType, Problem
from xconform.kernels.operation import Recipe


@requirement("gemm.transfer", per="kernel", sizes="any")
def test_transfer(case: Case) -> None:
    """Uploads and downloads keep every bit, whole and in ranges."""
    for dtype in dict.fromkeys((case.dtype, case.fit.plain(64, 64, 64).out_dtype)):
        assert_round_trip(case.device, dtype, case.rng)


@requirement("gemm.plain", kernels="all")
def test_plain(case: Case) -> None:
    """A small, dense, aligned product is right."""
    case.attempt(case.fit.mix({"size": case.fit.snap(PLAIN_SIZE)}, {}))


@requirement("gemm.errors")
def test_errors(case: Case) -> None:
    """Operands that do not match each other raise an error, in a kernel that promises to check.

    One that declares that it promotes may instead give the right product of inputs of two types.
    """
    if not case.kernel.validates:
        raise Unsupported("the kernel does not promise to check its operands")
    size = case.fit.snap((32, 48, 64))
    calls: list[Recipe] = [{}, {"bias": "row"}, {"batch": ((3,), (3,))}, {"call": "matmul"}]
    for call in calls:
        if problem := case.fit.takes({**call, "size": size, "allocate": True}):
            case.attempt(problem, _mismatches_raise)
    if not case.problems:
        case.attempt(case.fit.plain(*size), _mismatches_raise)


def _mismatches_raise(case: Case, problem: Problem, rng: Generator) -> None:
    staged = Staged(case.device, problem, problem.whole_numbers(rng, case.fit.arithmetic))
    call = staged.call
    # Each is smaller than the operand it replaces, so a kernel that takes it stays in bounds.
    *batch, k, n = call.b.shape
    mismatches = {"B with another K": replace(call, b=replace(call.b, shape=(*batch, k // 2, n)))}
    if batch:
        mismatches["B with another batch"] = replace(call, b=replace(call.b, shape=(2, k, n)))
    if call.c:
        mismatches["C with another N"] = replace(call, c=replace(call.c, shape=(n // 3,)))
    if problem.dtype is not DType.F64:
        other = DType.F16 if problem.dtype.itemsize == 4 else DType.F32
        flat = np.zeros(call.b.offset + call.b.span, other.numpy)
        call.b.over(flat)[...] = staged.values["b"]
        case.device.upload(buffer := case.device.allocate(other, flat.size), flat)
        mismatches[f"B in {other}"] = replace(call, b=replace(call.b, buffer=buffer, dtype=other))
    for name, mismatched in mismatches.items():
        try:
            case.kernel.launch(mismatched)
            case.device.synchronize()
        except Exception:
            continue
        if mismatched.b.dtype is call.b.dtype or not case.fit.capability.promotes:
            raise Failure(f"{name} was accepted")
        result = mismatched.result or mismatched.out
        with during(f"{name} was accepted, and not promoted"):
            assert_exact(
                case.fit.arithmetic, result.over(download(case.device, result)), staged.expected()
            )
    staged.fill({})  # an error must leave the library working
    assert_result(case.fit.arithmetic, staged, staged.run(case.kernel))
