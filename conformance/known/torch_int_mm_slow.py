from typing import Any

from xconform.conformance.known._ways_round import loses_to_f32, slow_type
from xconform.kernels import DType


def witness(device: Any) -> bool:
    import torch

    return loses_to_f32(torch._int_mm, torch.int8, device)


BUG = slow_type(
    (DType.I8,),
    witness,
    title="torch._int_mm is many times slower than mm in f32 on processors with no VNNI",
    backends=("cpu",),
    examples=["i8 128x128x128 b=column-major"],
)
