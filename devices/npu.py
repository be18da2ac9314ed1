"""Huawei Ascend NPUs, through torch-npu and CANN."""

import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from xconform.devices.device import Facts, Unavailable
from xconform.devices.pytorch.backend import setting
from xconform.devices.pytorch.device import TorchDevice
from xconform.devices.pytorch.dispatch import missing_operator
from xconform.devices.pytorch.native import NativeKernel
from xconform.devices.pytorch.streams import TorchStreams
from xconform.devices.pytorch.tensors import tensor
from xconform.devices.streams import Unsupported
from xconform.kernels import Arithmetic, Call, Capability, DType, Problem
from xconform.kernels.capability import UNLIMITED

_DRIVER = Path("/dev/davinci_manager")
# Values of c10_npu::SocVersion. Those of the 310B, an edge chip, lie between the 910B's and A3's.
_910B, _310B, _A3, _950 = 220, 240, 250, 260
# aclnnQuantMatmul takes no gaps, and no line past this length (ops-nn, aclnnQuantMatmulV4.md).
_LONGEST_LINE = 65535
_ROWS, _COLUMNS = ("row-major", "offset"), ("column-major", "offset")
_QUANT_MATMUL = Capability(
    name="npu_quant_matmul",
    calls=(),
    least=(1, 1, 1),
    most=(UNLIMITED, _LONGEST_LINE, _LONGEST_LINE),
    layouts=dict.fromkeys("ab", (*_ROWS, "column-major")),
)


class NpuStreams(TorchStreams):
    pool_size = 32
    query_lags = query_blocks = True  # launches pass through a queue on the host

    def priorities(self) -> Sequence[int]:
        raise Unsupported("torch-npu reports no stream priorities")

    def generic_event(self) -> Any:
        raise Unsupported("torch-npu does not serve torch.Event")

    def from_handle(self, handle: int) -> Any:
        raise Unsupported("torch-npu's ExternalStream cannot be waited for or queried")

    def capture(self, stream: Any, work: Callable[[], None]) -> Callable[[Any], None]:
        try:
            with self.use(self.current()):  # a capture that cannot begin leaves `stream` current
                return super().capture(stream, work)
        except RuntimeError as error:
            if "Failed to find function aclmdlRICapture" in str(error):
                raise Unsupported("this CANN has no graph capture") from error
            raise


class NpuNative(NativeKernel):
    def compute(self, call: Call) -> torch.Tensor | None:
        if call.problem.dtype is not DType.I8:
            return super().compute(call)
        multiply = import_module("torch_npu").npu_quant_matmul  # _int_mm would run on the CPU
        a, b = tensor(call.a), tensor(call.b)
        result: torch.Tensor = multiply(a, b, self._one, output_dtype=torch.int32)
        return result

    @cached_property
    def _one(self) -> torch.Tensor:
        return torch.ones(1).to(self.device.place)


class NpuDevice(TorchDevice):
    type = "npu"
    how_to_get = (
        "it needs an Ascend card, its driver, the CANN toolkit (source its set_env.sh), "
        "and the torch-npu that matches this torch (pip install torch-npu)"
    )

    def __init__(self, index: int = 0) -> None:
        if not find_spec("torch_npu"):
            raise Unavailable(f"torch-npu is not installed, so there is no npu: {self.how_to_get}")
        os.environ["TORCH_NPU_FALLBACK_CPU_DISABLE"] = "1"
        try:
            self._package = import_module("torch_npu")  # in case torch's autoload is off
        except ImportError as error:
            raise Unavailable(f"torch-npu does not load ({error}): {self.how_to_get}") from error
        super().__init__(index)
        # A result in the private NZ format could not be read as a strided buffer.
        self.module.config.allow_internal_format = False
        # Before the 910B, CANN would otherwise compile an operator for each new shape.
        self.module.set_compile_mode(jit_compile=False)

    def make_streams(self) -> NpuStreams:
        return NpuStreams(self)

    @cached_property
    def native(self) -> NpuNative:
        return NpuNative(self)

    def read_facts(self) -> Facts:
        shared, version = super().read_facts(), self.module.utils.get_cann_version
        soc, cann = self._package._C._npu_get_soc_version(), version("CANN")
        units = [DType.F16]
        if _910B <= soc < _310B or soc >= _A3:
            units += [DType.BF16, DType.F32, DType.TF32, DType.I8]
        if soc >= _950:
            units += [DType.E4M3, DType.E5M2]
        return replace(
            shared,
            driver=version("DRIVER"),
            kind="integrated" if _310B <= soc < _A3 else "discrete",
            # multi_processor_count is the number of vector cores, which multiply no matrices.
            cores=self.module.get_device_properties(self.index).cube_core_num,
            matrix_units=tuple(units),
            versions={**shared.versions, "torch-npu": self._package.__version__, "cann": cann},
            stand_in=not (cann and _DRIVER.exists()),  # CANN's own simulator counts as one
        )

    def libraries(self) -> Sequence[Path]:
        return [Path(self._package.__path__[0]) / "lib", *super().libraries()]

    def lacks(self, dtype: DType) -> str | None:
        if dtype is DType.F32 or dtype in self.facts.matrix_units:
            return None
        return f"torch-npu multiplies no {dtype} on this chip"

    def native_capability(self, dtype: DType, usual: Capability) -> Capability:
        if dtype.is_fp8:  # _scaled_mm comes down to aclnnQuantMatmul too
            return replace(usual, layouts={"a": _ROWS, "b": _COLUMNS})
        # Neither op-plugin's mm nor aclnnMm asks for inputs of one type.
        return _QUANT_MATMUL if dtype is DType.I8 else replace(usual, promotes=True)

    def native_refuses(self, problem: Problem) -> str | None:
        if problem.dtype is DType.I8:
            too_tall = not problem.a.is_dense and problem.m > _LONGEST_LINE
            return f"a column-major A has at most {_LONGEST_LINE} rows" if too_tall else None
        limit = _scaled_mm_limit(problem) if problem.dtype.is_fp8 else None
        return limit or missing_operator(self.type, problem)

    def arithmetic(self, dtype: DType) -> Arithmetic:
        standard = Arithmetic.standard(dtype)
        if dtype is DType.F32 and dtype not in self.facts.matrix_units:
            # torch-npu lets CANN cast f32 to f16 where the cube cores have no f32.
            standard = replace(Arithmetic.standard(DType.F16), subnormals=False)
        return replace(standard, nonfinite=self.module.utils.is_support_inf_nan())

    def native_arithmetic(self, dtype: DType) -> Arithmetic:
        # The product and beta * C are tensors of their own (ops-nn, aclnn_baddbmm.cpp).
        return replace(self.arithmetic(dtype), rounds_once=dtype.itemsize != 2)

    def precision(self, problem: Problem) -> AbstractContextManager[object]:
        if problem.dtype is DType.TF32:
            return setting(self.module.matmul, "allow_hf32", True)
        return nullcontext()


def _scaled_mm_limit(problem: Problem) -> str | None:
    """As checked in op-plugin's ScaledMmKernelNpuOpApi.cpp."""
    if problem.dtype is DType.E5M2:
        return "_scaled_mm does not multiply two e5m2 matrices"
    if problem.out_dtype.is_fp8:
        return "_scaled_mm gives no fp8 output on npu"
    if problem.c and problem.out_dtype is DType.F32:
        return "_scaled_mm adds no bias to an f32 output"
    return None
