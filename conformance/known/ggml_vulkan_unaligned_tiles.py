from typing import Any

import numpy as np

from xconform.conformance.known import KnownBug, in_dtypes, shows
from xconform.conformance.known._ggml import is_vulkans, product
from xconform.kernels import Problem
from xconform.reports.model.effects import WRONG


def trigger(problem: Problem) -> bool:
    off = problem.dtype.itemsize == 2 and (problem.a.offset % 8 or problem.b.offset % 8)
    return bool(off) and problem.m > 8 and problem.n >= 64 and problem.k % 64 == 0


def witness(device: Any) -> bool:
    flat, identity = (np.arange(8 + 64 * 64) % 7).astype(np.float16), np.eye(64, dtype=np.float16)
    early, a = (flat[start : start + 64 * 64].reshape(64, 64) for start in (0, 1))
    result = product(device, a, b=identity.T)
    spoiled = shows("wrong elements of A times the identity", int((result != a).sum()), right=0)
    return spoiled and bool((product(device, early, b=identity.T) == early).all())


BUG = KnownBug(
    title="ggml's Vulkan back end loads whole tiles of an unaligned view as if it were aligned",
    package="ggml",
    backends=("ggml",),
    kernel=is_vulkans,
    effect=WRONG,
    when="an f16 or bf16 A or B that starts off 16 bytes, with M > 8, N >= 64 and K % 64 = 0",
    trigger=trigger,
    examples=in_dtypes("f16 bf16", "{} 64x64x64 b=column-major a.offset=1 out-dtype=f32"),
    witness=witness,
    witness_device="ggml:1",
)
