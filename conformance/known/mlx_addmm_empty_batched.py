from typing import Any

from xconform.conformance.known import Errors, KnownBug, in_dtypes, is_vendors, raised
from xconform.reports.model.effects import ERROR


def witness(device: Any) -> Errors:
    import mlx.core as mx

    return raised(lambda: mx.addmm(mx.ones(2), mx.ones((3, 2, 0)), mx.ones((0, 2))))


def trigger(problem: Any) -> bool:
    folds = len(problem.a.shape) > 2 and len(problem.b.shape) == 2
    return bool(problem.c and folds and not problem.k and not problem.dtype.is_complex)


BUG = KnownBug(
    title="MLX's addmm raises on a batch of A and a single B when K = 0, which matmul takes",
    package="mlx",
    backends=("mlx",),
    kernel=is_vendors,
    effect=ERROR,
    when="real numbers and K = 0, with a bias or C, a batch of A and a single B",
    trigger=trigger,
    examples=in_dtypes("f64 f32 f16 bf16", "{} 2x2x0 batch=3 bias=row call=linear"),
    witness=witness,
)
