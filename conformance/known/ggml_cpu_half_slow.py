from functools import partial
from typing import Any

import numpy as np

from xconform.conformance.known import in_dtypes
from xconform.conformance.known._ggml import bf16_ones, lacks_avx, product
from xconform.conformance.known._timing import is_slower
from xconform.conformance.known._ways_round import slow_type
from xconform.kernels import DType


def witness(device: Any) -> bool:
    ones = np.ones((256, 256), np.float32), np.ones((256, 256), np.float16), bf16_ones(256, 256)
    wide, *halves = (partial(product, device, x, b=x.copy().T) for x in ones)
    named = zip(("f16", "bf16"), halves, strict=True)
    return lacks_avx() and any(is_slower(f"{x}, against f32", half, wide, 2) for x, half in named)


BUG = slow_type(
    (DType.F16, DType.BF16),
    witness,
    title="a build of ggml without AVX is several times slower in 16-bit types than in f32",
    kernel=lambda kernel: kernel.name == "cpu",
    package="ggml",
    backends=("ggml",),
    examples=in_dtypes("f16 bf16", "{} 128x128x128 b=column-major out-dtype=f32"),
)
