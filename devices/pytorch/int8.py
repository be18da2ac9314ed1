"""torch's linear layers with int8 weights and int8 activations: the dtype w8a8.

Each engine of `torch.backends.quantized` is a kernel, since each has limits and bugs of its own.
oneDNN's operator on plain tensors, which `torch.compile` calls, is part of the kernel `native`.
"""

import os
import platform
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch

from xconform.devices.pytorch.backend import TorchBackend
from xconform.devices.pytorch.kernel import TorchKernel
from xconform.devices.pytorch.operators import Source
from xconform.devices.pytorch.tensors import TORCH_DTYPES
from xconform.kernels import Arithmetic, Call, Capability, DType
from xconform.kernels.operations import Quantized

_ONE_SCALE = "one scale for all weights"
_CALLS = (
    *("int8 activations by tensor", "activation zero points", "no activation zero points"),
    *("scales by channel", _ONE_SCALE, "f32 scales", "tiny scales", "no zero points"),
    *("bias", "relu", "an int8 result"),
)
# It has 16-bit results too. With AVX2 they come from a reference loop, 200 times slower.
POINTWISE = Capability(
    name="qlinear_pointwise", calls=(*_CALLS, "gelu"), outputs=(DType.F32, DType.I8)
)
_ENGINE = Capability(
    name="quantized.linear",
    calls=(*_CALLS, "f32 activations"),
    tries=("subtracted zero points", "negative scales"),
    outputs=(DType.F32, DType.I8),
)
# The rows of a quick run. Linear layers are the same code in x86 and fbgemm, so one gets few.
_FEW_ROWS = (
    *("tolerance.bound.quantized", "gemm.quantized.recorded", "gemm.problem.quantized"),
    "performance.layers.quantized",
)
_ROWS = (*_FEW_ROWS, "gemm.quantized.sizes", "gemm.sweep.quantized", "gemm.fence.quantized")
_WITHOUT_VNNI = ("SSE41", "AVX", "AVX2", "AVX512_CORE")  # as ONEDNN_MAX_CPU_ISA names them
_CHOOSING = threading.Lock()  # the engine is one setting for all threads


def is_x86() -> bool:
    return platform.machine().lower() in ("x86_64", "amd64")


def onednn_saturates() -> bool:
    """Whether oneDNN on this CPU needs activations of 7 bits, as `get_default_qconfig` warns."""
    if not is_x86():
        return False
    most = os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA", "")
    return most.upper() in _WITHOUT_VNNI or not torch.cpu._is_vnni_supported()


def pointwise_source(problem: Quantized) -> Source:
    """It takes int8 as it is, and the scales and zero points of A and the result as numbers."""
    is_int8 = problem.out_dtype is DType.I8
    lines = (
        "packed = torch.ops.onednn.qlinear_prepack(q, None)",
        "weight = packed, scales[0].float(), torch.zeros_like(scales[0], dtype=torch.int64)",
        f"of_a = scale_a.item(), {'zero_a.item()' if 'zero_a' in problem.operands else 0}",
        f"of_out = {'step_out.item(), zero_out.item()' if is_int8 else '1.0, 0'}",
    )
    form = "none" if problem.activation == "gelu" else ""  # which is the one with erf
    epilogue = f"{TORCH_DTYPES[problem.out_dtype]}, {problem.activation or 'none'!r}, [], {form!r}"
    operands = f"a, *of_a, *weight, {'c' if problem.c else None}, *of_out"
    return Source(f"torch.ops.onednn.qlinear_pointwise({operands}, {epilogue})", lines)


def cpu_pointwise_source(problem: Quantized) -> Source:
    usual = pointwise_source(problem)
    return replace(usual, prepare=(*_with_room(problem), *usual.prepare))


def _with_room(problem: Quantized) -> Iterator[str]:
    """Moves an operand whose elements share memory, with its strides, to a longer buffer.

    On the CPU it is taken for a contiguous one, as two listed bugs say. The answer stays wrong, but
    the read past its end can no longer end the run by chance.
    """
    for name in ("q", "scales"):
        if (layout := problem.layouts[name]).span < layout.size:
            flat = f"{name}.as_strided([{layout.span}], [1])"
            longer = f"torch.cat([{flat}, {name}.new_zeros({layout.size})])"
            yield f"{name} = {longer}.as_strided({name}.shape, {name}.stride())"


class QuantizedEngine(TorchKernel):
    """`quantized.linear` for int8 activations, and `linear_dynamic` for those in f32."""

    validates = True

    def __init__(self, device: TorchBackend, engine: str) -> None:
        super().__init__(device)
        self.name, self.engine = f"quantized-{engine}", engine
        self.sample = dict.fromkeys(_FEW_ROWS if engine == "fbgemm" else _ROWS, (DType.W8A8,))
        if engine == "onednn" and not is_x86():  # under QEMU it crashes, for no known cause
            self.sample = {}

    def capability_for(self, operation: str, dtype: DType) -> Capability | None:
        if (operation, dtype) != (Quantized.operation, DType.W8A8):
            return None
        if self.engine == "onednn":  # "ONEDNN only supports symmetric quantization of weight"
            return _ENGINE
        calls = (*_CALLS, "f32 activations", "subtracted zero points")
        return replace(_ENGINE, calls=calls, tries=("negative scales",))

    def refuses(self, problem: Any) -> str | None:
        if reason := super().refuses(problem):
            return reason
        if "scale_a" in problem.operands and problem.out_dtype is not DType.I8:
            return "quantized.linear gives only an int8 result"
        return None

    def arithmetic(self, dtype: DType) -> Arithmetic:
        """`get_default_qconfig` keeps the activations of x86 and fbgemm to 7 bits on any CPU.

        torch defines a quantised value as round(x / scale), which NaN and a scale of 0 have not.
        """
        saturates = onednn_saturates() if self.engine == "onednn" else self.engine != "qnnpack"
        usual = Arithmetic.standard(dtype)
        return replace(usual, full_activations=not saturates, nonfinite=False, zero_scales=False)

    def source(self, problem: Any) -> Source:
        setup = (f"torch.backends.quantized.engine = {self.engine!r}",)
        lines = _packing(problem)
        linear = "torch.ops.quantized.linear" + ("_relu" if problem.activation else "")
        if "scale_a" not in problem.operands:  # torch's modules reduce the range for every engine
            return Source(f"{linear}_dynamic(a, packed, reduce_range=True)", lines, setup)
        # torch's quint8 is int8 plus 128, which is int8 with its top bit flipped.
        zero = "zero_a.item() + 128" if "zero_a" in problem.operands else "128"
        lines += (f"of_a = scale_a.item(), {zero}",)
        lines += ("of_out = step_out.item(), zero_out.item() + 128",)
        a = "torch._make_per_tensor_quantized_tensor(a.view(torch.uint8) ^ 128, *of_a)"
        call = f"({linear}({a}, packed, *of_out).int_repr() ^ 128).view(torch.int8)"
        return Source(call, lines, setup)

    def compute(self, call: Call) -> torch.Tensor:
        """A packed weight keeps its engine, so only the packing needs the setting."""
        quantized: Any = torch.backends.quantized
        with _CHOOSING:
            before, quantized.engine = quantized.engine, self.engine
            try:
                multiply = self.source(call.problem).ready(call)
            finally:
                with suppress(RuntimeError):  # a build may start with an engine that it lacks
                    quantized.engine = before
        result: torch.Tensor = multiply()
        return result


def _packing(problem: Quantized) -> tuple[str, ...]:
    zeros = "zeros[0].long()" if problem.zeros else "torch.zeros(scales.shape[1], dtype=torch.long)"
    weight = f"torch._make_per_channel_quantized_tensor(q, scales[0].double(), {zeros}, 0)"
    if _ONE_SCALE in problem.calls:
        zero = "int(zeros)" if problem.zeros else "0"
        weight = f"torch._make_per_tensor_quantized_tensor(q, scales.item(), {zero})"
    bias = "c" if problem.c else None
    return f"weight = {weight}", f"packed = torch.ops.quantized.linear_prepack(weight, {bias})"


def engine_kernels(device: TorchBackend) -> list[QuantizedEngine]:
    """A build for Arm may list x86 and fbgemm too, which refuse an "unknown architecure" there."""
    left_out = {"none"} if is_x86() else {"none", "x86", "fbgemm"}
    engines = set(torch.backends.quantized.supported_engines) - left_out
    return [QuantizedEngine(device, engine) for engine in sorted(engines)]
