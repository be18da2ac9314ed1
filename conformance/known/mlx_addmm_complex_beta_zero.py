from typing import Any

from xconform.conformance.known import KnownBug, is_vendors, shows
from xconform.reports.model.effects import WRONG


def witness(device: Any) -> bool:
    import mlx.core as mx

    def nans(dtype: Any) -> Any:
        c, ones = mx.full((2, 2), mx.nan, dtype), mx.ones((2, 2), dtype)
        return mx.isnan(mx.addmm(c, ones, ones, beta=0).real).sum().item()

    got = [nans(mx.float32), nans(mx.complex64)]
    return shows("NaNs in f32 and in c64", got, right=[0, 0], wrong=[0, 4])


BUG = KnownBug(
    title="MLX's addmm lets a NaN in C through when beta = 0 in complex numbers, unlike in f32",
    package="mlx",
    backends=("mlx",),
    kernel=is_vendors,
    operations=("complex",),
    effect=WRONG,
    context="*",
    when="c64 with beta = 0",
    trigger=lambda problem: problem.c and not problem.beta,
    examples=["complex c64 2x2x2 allocate=yes bias=full beta=0"],
    witness=witness,
)
