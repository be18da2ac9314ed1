"""Between the suite's views and torch's tensors."""

import torch

from xconform.kernels import DType, View
from xconform.kernels.dtypes import Array
from xconform.kernels.operation import Product

TORCH_DTYPES = {
    DType.F64: torch.float64,
    DType.TF32: torch.float32,
    DType.F32: torch.float32,
    DType.F16: torch.float16,
    DType.BF16: torch.bfloat16,
    DType.I8: torch.int8,
    DType.E4M3: torch.float8_e4m3fn,
    DType.E5M2: torch.float8_e5m2,
    DType.E4M3FNUZ: torch.float8_e4m3fnuz,
    DType.E5M2FNUZ: torch.float8_e5m2fnuz,
    DType.I32: torch.int32,
    DType.C64: torch.complex64,
    DType.C128: torch.complex128,
    DType.U8: torch.uint8,
    DType.E8M0: torch.float8_e8m0fnu,
    DType.I64: torch.int64,
}
DTYPES_OF_TORCH = {value: key for key, value in TORCH_DTYPES.items()}  # f32 comes after tf32


def host_tensor(data: Array, dtype: torch.dtype) -> torch.Tensor:
    """A CPU tensor over the bytes of `data`. torch knows none of ml_dtypes' types."""
    return torch.from_numpy(data.view(f"i{min(data.itemsize, 8)}")).view(dtype)


def tensor(view: View) -> torch.Tensor:
    """`view` as a tensor over the same memory."""
    buffer: torch.Tensor = view.buffer
    return buffer.as_strided(view.shape, view.strides, view.offset)


def view_of(result: torch.Tensor) -> View:
    """A tensor as a view of its whole storage."""
    result = result.resolve_conj()
    count = result.untyped_storage().nbytes() // result.element_size()
    return View(
        tuple(result.shape),
        result.stride(),
        int(result.storage_offset()),
        buffer=result.detach().as_strided((count,), (1,), 0),
        dtype=DTYPES_OF_TORCH[result.dtype],
    )


def factors(problem: Product) -> str:
    """A and B of a block-scaled product as source, where a byte stands for two numbers in fp4."""
    fp4 = ".view(torch.float4_e2m1fn_x2)"
    return ", ".join(name + fp4 * (problem.dtype_of(name) is DType.U8) for name in "ab")
