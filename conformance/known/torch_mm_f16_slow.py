from typing import Any

from xconform.conformance.known._ways_round import loses_to_f32, slow_type
from xconform.kernels import DType


def witness(device: Any) -> bool:
    import torch

    return loses_to_f32(torch.mm, torch.float16, device)


BUG = slow_type(
    (DType.F16,),
    witness,
    title="torch.mm in f16 is many times slower than in f32 on processors with no f16 arithmetic",
    link="https://github.com/pytorch/pytorch/issues/146508",
    backends=("cpu",),
    examples=["f16 128x128x128"],
)
