from typing import Any

from xconform.conformance.known import Errors, KnownBug, in_dtypes, raised
from xconform.conformance.known._strides import has_short_unit_stride
from xconform.kernels import Problem
from xconform.reports.model.effects import ERROR


def trigger(problem: Problem) -> bool:
    return has_short_unit_stride(problem.out)


def witness(device: Any) -> Errors:
    import torch

    a, b, c = (torch.ones(size, device=device).half() for size in ((1, 3), (3, 13), (1, 13)))
    c.addmm_(a, b)
    return raised(lambda: c.as_strided((1, 13), (7, 1)).addmm_(a, b))


BUG = KnownBug(
    title="torch on CUDA passes the stride of a size-1 dimension of out to cuBLAS as ldc",
    package="torch",
    backends=("cuda",),
    effect=ERROR,
    when="M or N = 1, with a stride there that is shorter than a row of the output",
    trigger=trigger,
    examples=in_dtypes("f64 f32 f16 bf16", "{} 1x13x3 bias=full out.unit=7 inplace=yes"),
    witness=witness,
)
