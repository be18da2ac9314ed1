from typing import Any

from xconform.conformance.known import KnownBug, in_dtypes, shows
from xconform.conformance.known._mlx import is_cpu
from xconform.reports.model.effects import WRONG


def witness(device: Any) -> bool:
    import mlx.core as mx

    def nans(k: int) -> Any:
        c, a, b = mx.full((2, 2), mx.nan), mx.ones((2, k)), mx.ones((k, 2))
        return mx.isnan(mx.addmm(c, a, b, beta=0, stream=mx.cpu)).sum().item()

    return shows("NaNs with K = 1 and K = 0", [nans(1), nans(0)], right=[0, 0], wrong=[0, 4])


BUG = KnownBug(
    title="MLX's addmm on the CPU lets a NaN in C through when beta = 0, but only if K = 0",
    package="mlx",
    backends=("mlx",),
    kernel=is_cpu,
    effect=WRONG,
    when="real numbers, beta = 0 and K = 0",
    trigger=lambda problem: (
        problem.c and not (problem.beta or problem.k or problem.dtype.is_complex)
    ),
    examples=in_dtypes("f64 f32 f16 bf16", "{} 2x2x0 allocate=yes bias=full beta=0"),
    witness=witness,
)
