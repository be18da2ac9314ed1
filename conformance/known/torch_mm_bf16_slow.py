from typing import Any

from xconform.conformance.known._ways_round import loses_to_f32, slow_type
from xconform.kernels import DType


def witness(device: Any) -> bool:
    import torch

    return loses_to_f32(torch.mm, torch.bfloat16, device)


BUG = slow_type(
    (DType.BF16,),
    witness,
    title="torch.mm in bf16 is many times slower than in f32 on processors with no AVX-512",
    backends=("cpu",),
    examples=["bf16 128x128x128"],
)
