"""Huawei Ascend NPUs, through torch-npu and CANN."""

import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from xconform.devices.device import Facts, Unavailable
from xconform.devices.pytorch import ascend
from xconform.devices.pytorch.backend import setting
from xconform.devices.pytorch.dispatch import missing_operator
from xconform.devices.pytorch.operators import Source
from xconform.devices.streams import Unsupported
from xconform.devices.torch_device import TorchDevice
from xconform.devices.torch_streams import TorchStreams
from xconform.kernels import Arithmetic, Capability, DType, Problem
from xconform.kernels.operation import Product

_DRIVER = Path("/dev/davinci_manager")
# Values of c10_npu::SocVersion. Those of the 310B, an edge chip, lie between the 910B's and A3's.
_910B, _310B, _A3, _950 = 220, 240, 250, 260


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
            untried="an Ascend card",
        )

    def libraries(self) -> Sequence[Path]:
        return [Path(self._package.__path__[0]) / "lib", *super().libraries()]

    def lacks(self, dtype: DType) -> str | None:
        if dtype is DType.F32 or dtype in self.facts.matrix_units:
            return None
        return f"torch-npu multiplies no {dtype} on this chip"

    def native_capability(self, dtype: DType, usual: Capability) -> Capability:
        return ascend.dense_capability(dtype, usual)

    def native_operation(self, operation: str, dtype: DType) -> Capability | None:
        usual = DType.E4M3 if operation == "block-scaled" else DType.BF16
        needed = dtype if dtype.is_fp8 else usual
        return ascend.capability(operation, dtype) if needed in self.facts.matrix_units else None

    def native_source(self, problem: Product) -> Source:
        return ascend.source(problem) or super().native_source(problem)

    def native_refuses(self, problem: Problem) -> str | None:
        if problem.dtype is DType.I8:  # it goes to an operator of torch-npu's own
            return ascend.int8_limit(problem)
        return missing_operator(self.type, problem)

    def operation_refuses(self, problem: Product) -> str | None:
        return None  # these are torch-npu's own, and its fallback is turned off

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
