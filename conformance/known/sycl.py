"""Bugs in dpnp, which the example plugin for SYCL multiplies with."""

from xconform.conformance.known import KnownBug
from xconform.kernels import DType, Problem

_VERSIONS = ">=0.20,<0.21"


def _has_broadcast_matrix(problem: Problem) -> bool:
    return any(
        step == 0 and side > 1
        for x in (problem.a, problem.b)
        for side, step in zip(x.shape[-2:], x.strides[-2:], strict=True)
    )


def _has_narrow_batch_with_gaps(problem: Problem) -> bool:
    has_gaps = problem.out.span > problem.out.size
    return problem.dtype in (DType.F16, DType.I8) and problem.batches > 1 and has_gaps


def _widens_outside_gemm(problem: Problem) -> bool:
    return problem.out_dtype is not problem.dtype and 1 in (problem.k, problem.out.size)


BUGS = [
    KnownBug(
        id="dpnp-matmul-broadcast",
        reason="dpnp.matmul takes a broadcast row or column for contiguous, and raises or is wrong",
        cases="*/sycl/native/*",
        package="dpnp",
        versions=_VERSIONS,
        when=_has_broadcast_matrix,
        symptom="not c-contiguous nor f-contiguous|elements wrong",
    ),
    KnownBug(
        id="dpnp-matmul-int8-wraps",
        reason="dpnp.matmul ignores dtype= when K is 1 or the result is one element, so int8 wraps",
        cases="*/sycl/native/*",
        package="dpnp",
        versions=_VERSIONS,
        when=_widens_outside_gemm,
        symptom="elements wrong",
    ),
    KnownBug(
        id="dpnp-matmul-f16-paths",
        reason="dpnp.matmul raises in f16 on a single row or column, and on A times its transpose",
        cases="*/sycl/native/f16",
        package="dpnp",
        versions=_VERSIONS,
        when=lambda problem: problem.dtype is DType.F16,
        symptom="No (gemv|dot|syrk) implementation is available",
    ),
    KnownBug(
        id="dpnp-matmul-batch-gaps",
        reason="dpnp.matmul in f16 and int8 overwrites the gaps in a batched out=",
        cases="*/sycl/native/*",
        package="dpnp",
        versions=_VERSIONS,
        when=_has_narrow_batch_with_gaps,
        symptom="outside the output were overwritten.*in a gap",
    ),
    KnownBug(
        id="dpnp-matmul-f16-truncates",
        kind="cpu",
        reason="on a CPU, dpnp.matmul truncates f16 results, and garbles subnormal ones",
        cases="tolerance.*/sycl/native/f16",
        package="dpnp",
        versions=_VERSIONS,
        when=lambda problem: problem.out_dtype is DType.F16,
        # Truncating at most doubles the error of rounding.
        symptom=(
            r"not rounded to nearest|with subnormal results|: (1(\.\d+)?|2) times the bound"
            r"|relative L2 error of 0\.000\d+"
            r"|expected -?([1-5]\S*e-05|\S+e-0[6-8]) within"  # subnormal in f16
        ),
        sporadic=True,
    ),
]
