from typing import Any

from xconform.conformance.known import in_dtypes
from xconform.conformance.known._executorch import exported
from xconform.conformance.known._timing import is_slower
from xconform.conformance.known._ways_round import slow_type
from xconform.kernels import DType


def witness(device: Any) -> bool:
    import torch

    halves, wide = (
        (torch.ones(128, 128).to(x), torch.ones(128, 128).to(x)) for x in (torch.half, torch.float)
    )
    slow, quick = (exported(torch.mm, inputs, xnnpack=False) for inputs in (halves, wide))
    return is_slower("f16, against f32", lambda: slow(*halves), lambda: quick(*wide), 2)


BUG = slow_type(
    (DType.F16, DType.BF16),
    witness,
    title="ExecuTorch's mm without a delegate is many times slower in f16 and bf16 than in f32",
    kernel=lambda kernel: kernel.name == "portable",
    package="executorch",
    backends=("executorch",),
    examples=in_dtypes("f16 bf16", "{} 64x64x64 allocate=yes"),
)
