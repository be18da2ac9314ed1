from typing import Any

from xconform.conformance.known import in_dtypes
from xconform.conformance.known._ways_round import loses_to_f32, slow_type
from xconform.kernels import DType


def witness(device: Any) -> bool:
    import torch

    def scaled(a: Any, b: Any) -> Any:
        one = torch.ones((), device=device)
        return torch._scaled_mm(a, b, one, one, out_dtype=torch.bfloat16)

    return loses_to_f32(scaled, torch.float8_e4m3fn, device)


BUG = slow_type(
    (DType.E4M3, DType.E5M2),
    witness,
    title="torch._scaled_mm is many times slower than mm in f32 on processors with AMX",
    backends=("cpu",),
    examples=in_dtypes("e4m3 e5m2", "{} 64x64x64 b=column-major"),
)
