from typing import Any

from xconform.conformance.known import KnownBug, distinct, shows
from xconform.conformance.known._strides import has_short_unit_stride
from xconform.kernels import DType, Problem
from xconform.reports.model.effects import WRONG


def trigger(problem: Problem) -> bool:
    short = any(x.overlaps or has_short_unit_stride(x) for x in (problem.a, problem.b))
    return problem.dtype is DType.I8 and short


def witness(device: Any) -> bool:
    import torch

    a, b = (torch.ones(rows, 256, dtype=torch.int8, device=device) for rows in (1, 256))
    views = (a.as_strided((1, 256), (0, 1)), a.expand(4, 256), a.as_strided((1, 256), (7, 1)))
    outs = [torch.full((len(x), 256), -1, dtype=torch.int32, device=device) for x in views]
    for x, out in zip(views, outs, strict=True):
        what = f"the sums of 256 ones, with strides {x.stride()} in A and -1 in out beforehand"
        if shows(what, distinct(torch._int_mm(x, b, out=out)), right=[256], wrong=[-1]):
            return True
    return False


BUG = KnownBug(
    title="torch._int_mm on CPUs with VNNI writes nothing when a stride is shorter than a row",
    package="torch",
    backends=("cpu",),
    effect=WRONG,
    when="i8, with rows or columns that overlap, or a short stride in a size-1 dimension",
    link="https://github.com/pytorch/pytorch/issues/195066",
    trigger=trigger,
    examples=["i8 1x256x256 a.unit=0"],
    witness=witness,
)
