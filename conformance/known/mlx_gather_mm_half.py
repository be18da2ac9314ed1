from typing import Any

from xconform.conformance.known import Errors, KnownBug, in_dtypes, raised
from xconform.conformance.known._mlx import is_cpu
from xconform.kernels import DType
from xconform.reports.model.effects import ERROR


def witness(device: Any) -> Errors:
    import mlx.core as mx

    x, ids = mx.ones((1, 2, 2), mx.bfloat16), mx.array([0])
    return raised(lambda: mx.eval(mx.gather_mm(x, x, rhs_indices=ids, stream=mx.cpu)))


BUG = KnownBug(
    title="MLX's gather_mm on the CPU raises in f16 and bf16, a limit that it does not document",
    package="mlx",
    backends=("mlx",),
    kernel=is_cpu,
    operations=("routed",),
    effect=ERROR,
    context="*",
    when="f16 or bf16",
    ordinary=True,
    trigger=lambda problem: problem.dtype in (DType.F16, DType.BF16),
    examples=in_dtypes("f16 bf16", "routed {} 2x2x2"),
    witness=witness,
)
