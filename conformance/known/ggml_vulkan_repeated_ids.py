from typing import Any

import numpy as np

from xconform.conformance.known import KnownBug, distinct, shows
from xconform.conformance.known._ggml import first_expert, has_few_rows, is_vulkans, product
from xconform.reports.model.effects import WRONG

_SMALLEST_TILE = 32


def trigger(problem: Any) -> bool:
    """Each expert gets only the tiles that one row for each token would fill."""
    overflows = problem.m * problem.top_k > _SMALLEST_TILE
    return "repeated ids" in problem.calls and overflows and not has_few_rows(problem)


def witness(device: Any) -> bool:
    a, weights = np.ones((64, 1), np.float32), np.ones((1, 1, 1), np.float32)
    result = product(device, a, weights, ids=first_expert(64, times=8))
    return shows("1 * 1, in an output that held 7", distinct(result), right=[1], wrong=[1, 7])


BUG = KnownBug(
    title="ggml's Vulkan back end leaves rows of mul_mat_id unwritten if a token repeats an expert",
    package="ggml",
    backends=("ggml",),
    kernel=is_vulkans,
    operations=("routed",),
    effect=WRONG,
    when="repeated ids, over 32 ids in all, and M over 8 or bf16 weights",
    trigger=trigger,
    examples=["routed f32 64x2x8 routing=top8 experts=1 order-of-ids=repeated b=column-major"],
    witness=witness,
    witness_device="ggml:1",
)
