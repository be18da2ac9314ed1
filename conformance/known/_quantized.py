"""What the witnesses of torch's int8 linear layers share."""

import platform
from collections.abc import Callable
from typing import Any

from xconform.kernels import Kernel


def is_engine(*engines: str) -> Callable[[Kernel], bool]:
    return lambda kernel: kernel.name in [f"quantized-{engine}" for engine in engines]


def packed_ones(engine: str, n: int, k: int, bias: Any) -> Any:
    """A weight of ones for `quantized.linear`, which keeps the engine that packed it."""
    import torch

    quantized: Any = torch.backends.quantized
    if engine not in quantized.supported_engines:
        raise RuntimeError(f"this torch has no back end {engine}")
    before, quantized.engine = quantized.engine, engine
    try:
        weight = torch.quantize_per_tensor(torch.ones(n, k), 1.0, 0, torch.qint8)
        return torch.ops.quantized.linear_prepack(weight, bias)
    finally:
        if before in quantized.supported_engines:
            quantized.engine = before


def pointwise(x: Any, weight: Any, bias: Any = None, scales: Any = None) -> Any:
    """x @ weight.T * scales + bias in f32, with zero points of 0."""
    import torch

    if not torch.backends.mkldnn.is_available():
        raise RuntimeError("this torch has no back end onednn")
    packed = torch.ops.onednn.qlinear_prepack(weight, None)
    scales = torch.ones(len(weight)) if scales is None else scales
    operands = x, 1.0, 0, packed, scales, torch.zeros(len(weight), dtype=torch.long), bias
    return torch.ops.onednn.qlinear_pointwise(*operands, 1.0, 0, torch.float32, "none", [], "")


def no_terms_on_arm() -> int:
    """A K of 0, or of 1 on x86, where the same division by K would end the process."""
    return int(platform.machine().lower() not in ("aarch64", "arm64"))
