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
from xconform.devices.pytorch.backend import setting
from xconform.devices.pytorch.device import TorchDevice
from xconform.devices.pytorch.dispatch import missing_operator
from xconform.devices.pytorch.limits import ODD_GROUPS, usual_operation
from xconform.devices.pytorch.operators import Source
from xconform.devices.pytorch.streams import TorchStreams
from xconform.devices.streams import Unsupported
from xconform.kernels import Arithmetic, Capability, DType, Problem
from xconform.kernels.capability import UNLIMITED
from xconform.kernels.operation import Product
from xconform.kernels.operations import Grouped, Quantized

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
# From ops-nn's aclnnWeightQuantBatchMatmulV2.md. As in torch-npu's example, the tables are
# transposed along with the weight.
_WEIGHT_QUANT = replace(
    _QUANT_MATMUL,
    name="npu_weight_quant_batchmatmul",
    least=(1, 2, 2),
    layouts={"a": _ROWS[:1], "q": _ROWS[:1], "scales": _COLUMNS[:1], "zeros": _COLUMNS[:1]},
    calls=(
        *("bf16 activations", "f16 activations", "no zero points", "subtracted zero points"),
        *("scales by channel", *(f"groups of {size}" for size in (32, 64, 128, 256))),
    ),
    tries=("f32 activations", "groups of 16", "groups of 48", "a short last group"),
)
# From torch-npu's _op_plugin_docs.py, for one A, one B and one output.
_GROUPED = replace(
    _QUANT_MATMUL,
    name="npu_grouped_matmul",
    multiples=(1, 8, 8),
    layouts={"a": _ROWS[:1], "b": ("row-major", "column-major"), "offsets": _ROWS},
    calls=("ragged in M", *ODD_GROUPS),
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

    def native_operation(self, operation: str, dtype: DType) -> Capability | None:
        if DType.BF16 not in self.facts.matrix_units or dtype.is_fp8:
            return None
        if dtype is DType.W4A16:
            return replace(_WEIGHT_QUANT, multiples=(1, 16, 32), least=(1, 16, 32))
        if operation in ("backward", "fused"):
            return usual_operation(operation, dtype)
        return {"quantized": _WEIGHT_QUANT, "grouped": _GROUPED}.get(operation)

    def native_source(self, problem: Product) -> Source:
        if isinstance(problem, Quantized):
            return _weight_quant(problem)
        if isinstance(problem, Grouped):
            options = "group_list=ends, split_item=2, group_type=0"
            call = f"torch.ops.npu.npu_grouped_matmul([a], [b], {options})[0]"
            return Source(call, ("ends = offsets.long()",))
        if problem.dtype is DType.I8:  # _int_mm would run on the CPU
            call = "torch.ops.npu.npu_quant_matmul(a, b, one, output_dtype=torch.int32)"
            return Source(call, ("one = torch.ones(1, device=a.device)",))
        return super().native_source(problem)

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


def _weight_quant(problem: Quantized) -> Source:
    """CANN adds its offset to a signed weight: for 4 bits, ours with the top bit flipped."""
    weight = "(q.view(torch.int32) ^ ~0x77777777)" if problem.middle else "q"
    offset = f"({problem.middle} - zeros.T).T" if problem.zeros else "None"
    group = problem.group * (problem.group < problem.k)  # one group counts as none
    arguments = f"a, weight, scales, offset, antiquant_group_size={group}"
    lines = (f"weight = {weight}.T", f"offset = {offset}")
    return Source(f"torch.ops.npu.{_WEIGHT_QUANT.name}({arguments})", lines)


def _scaled_mm_limit(problem: Problem) -> str | None:
    """As checked in op-plugin's ScaledMmKernelNpuOpApi.cpp."""
    if problem.dtype is DType.E5M2:
        return "_scaled_mm does not multiply two e5m2 matrices"
    if problem.out_dtype.is_fp8:
        return "_scaled_mm gives no fp8 output on npu"
    if problem.c and problem.out_dtype is DType.F32:
        return "_scaled_mm adds no bias to an f32 output"
    return None
