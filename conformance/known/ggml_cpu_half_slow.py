from functools import partial
from typing import Any

import numpy as np

from xconform.conformance.known._ggml import lacks_avx, product
from xconform.conformance.known._timing import slowdown
from xconform.conformance.known._ways_round import slow_type
from xconform.kernels import DType


def witness(device: Any) -> bool:
    ones = (np.ones((256, 256), dtype.numpy) for dtype in (DType.F32, DType.F16, DType.BF16))
    wide, *halves = (partial(product, device, x, b=x.copy().T) for x in ones)
    return lacks_avx() and any(slowdown(half, wide) > 2 for half in halves)


BUG = slow_type(
    (DType.F16, DType.BF16),
    witness,
    title="a build of ggml without AVX is several times slower in 16-bit types than in f32",
    kernel=lambda kernel: kernel.name == "cpu",
    package="ggml",
    backends=("ggml",),
)
