from typing import Any

from xconform.conformance.known import Errors, KnownBug, raised
from xconform.kernels import Problem
from xconform.reports.model.effects import ERROR


def trigger(problem: Problem) -> bool:
    return {"bias", "row scales", "relaxed mode"} <= set(problem.calls) and problem.k > 4096


def witness(device: Any) -> Errors:
    import torch

    a = torch.ones(16, 8192, device=device).to(torch.float8_e4m3fn)
    scales = torch.ones(16, 1, device=device), torch.ones(1, 16, device=device)
    options: dict[str, Any] = {"out_dtype": torch.bfloat16, "use_fast_accum": True}
    bias = torch.ones(16, dtype=torch.bfloat16, device=device)
    torch._scaled_mm(a, a.T, *scales, **options)
    return raised(lambda: torch._scaled_mm(a, a.T, *scales, bias=bias, **options))


BUG = KnownBug(
    title="torch._scaled_mm on CUDA raises on a long K with row scales, a bias and fast sums",
    package="torch",
    backends=("cuda",),
    effect=ERROR,
    context="*",
    when="fp8 with row-wise scales, a bias, fast accumulation and K over 4,096",
    trigger=trigger,
    examples=["e4m3 16x16x8192 b=column-major bias=row row-scales=yes relaxed=yes"],
    witness=witness,
)
