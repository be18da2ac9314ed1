import platform
from typing import Any

import numpy as np

from xconform.conformance.known import index_of, shows
from xconform.devices.runtimes.alone.ggml import TYPES, devices, library, load, multiply
from xconform.kernels import DType, Kernel


def is_vulkans(kernel: Kernel) -> bool:
    return kernel.name.startswith("vulkan")


def ggml_lacks(device: str) -> str:
    """Why there is no such back end, or nothing if there is."""
    if not library():
        return "libggml is not found: set XCONFORM_GGML to its folder"
    return "" if index_of(device) < len(devices()) else f"ggml has no back end {device!r} here"


def product(device: Any, a: Any, b: Any, kind: str = "", **routing: Any) -> Any:
    """A @ B on the back end of that index, through ggml's C functions alone. See `multiply`."""
    rows = routing["ids"].shape if "ids" in routing else a.shape[:-1]
    out = np.full((*rows, b.shape[-2 if kind else -1]), 7, np.float32)
    multiply(index_of(device), 1, False, a, out, b, kind, **routing)
    return out


def bf16_ones(*shape: int) -> Any:
    """NumPy has no bf16, so these are its bits."""
    TYPES["uint16"] = TYPES["bfloat16"]
    return np.full(shape, 0x3F80, np.uint16)


def first_expert(tokens: int, times: int = 1) -> Any:
    """Ids that send every token to it."""
    return np.zeros((tokens, times), np.int32)


def has_few_rows(problem: Any) -> bool:
    """Whether the Vulkan back end takes its matrix-vector shaders."""
    if problem.operation == "routed" and problem.dtype is DType.BF16:
        return False
    return bool(0 < problem.m <= (8 if problem.batches == 1 else 1))


def lacks_avx() -> bool:
    lacks = not load().ggml_cpu_has_avx() if platform.machine() == "x86_64" else False
    return shows("whether it was built for x86-64 without AVX", lacks, right=False)
