"""Wrong results and spurious errors in torch's own GEMM."""

from xconform.conformance.known import KnownBug
from xconform.kernels import Problem

_VERSIONS = ">=2.11,<2.15"


def _folds_into_strided_out(problem: Problem) -> bool:
    one_unbatched = bool(problem.batch) and 2 in (len(problem.a.shape), len(problem.b.shape))
    return (
        problem.form in ("matmul", "matvec", "vecmat")
        and one_unbatched
        and not problem.out.is_dense
    )


def _vector_into_strided_out(problem: Problem) -> bool:
    return problem.form == "vecmat" and not problem.batch and problem.out.strides[-1] != 1


BUGS = [
    KnownBug(
        id="torch-matmul-folded-out",
        reason="torch.matmul of a batch and one matrix raises on an out= that is not contiguous",
        cases="*/native/*",
        package="torch",
        versions=_VERSIONS,
        when=_folds_into_strided_out,
        symptom=r"The size of tensor a \(\d+\) must match the size of tensor b",
    ),
    KnownBug(
        id="torch-matmul-vector-out",
        reason="torch.matmul of a vector and a matrix ignores the stride of out=",
        cases="*/native/*",
        package="torch",
        versions=_VERSIONS,
        when=_vector_into_strided_out,
        symptom="outside the output were overwritten",
    ),
    KnownBug(
        id="torch-scaled-mm-result-scale",
        reason="torch._scaled_mm ignores scale_result on CUDA",
        link="https://github.com/pytorch/pytorch/issues/190449",
        cases="gemm.epilogue.result-scale/cuda*/native/*",
        package="torch",
        versions=_VERSIONS,
        when=lambda problem: problem.scale_out is not None,
        symptom="the result scale had no effect",
    ),
]
