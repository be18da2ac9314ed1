from typing import Any

from xconform.conformance.known import EVERY_BACKEND, KnownBug, in_dtypes
from xconform.conformance.known._timing import is_slower
from xconform.kernels import Problem
from xconform.reports.model.effects import SLOW


def trigger(problem: Problem) -> bool:
    a = problem.a
    rows_of_one_matrix = len(a.shape) == 3 and problem.m == 1 and len(problem.b.shape) == 2
    return problem.form == "matmul" and rows_of_one_matrix and a.strides[1] != a.strides[0]


def witness(device: Any) -> bool:
    import torch

    weights, tokens = (torch.ones(size, device=device) for size in ((1024, 1024), (256, 1, 1024)))
    same = tokens.as_strided((256, 1, 1024), (1024, 262144, 1))
    what = "a batch of rows with an odd stride, against the same rows with the usual one"
    return is_slower(what, lambda: same @ weights, lambda: tokens @ weights, 1.25)


BUG = KnownBug(
    title="torch.matmul runs one product as a batch when a size-1 dimension has an odd stride",
    package="torch",
    backends=EVERY_BACKEND,
    effect=SLOW,
    context="*",
    when="a batch of single rows times one matrix, with an odd stride between rows",
    link="https://github.com/pytorch/pytorch/issues/186148",
    trigger=trigger,
    examples=in_dtypes("f32 f16 bf16", "{} 1x512x512 a.unit=262144 batch=128/none call=matmul"),
    witness=witness,
)
