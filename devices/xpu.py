"""Intel GPUs, through torch.xpu and oneDNN."""

import os
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace

import torch

from xconform.devices.device import Facts, Unavailable
from xconform.devices.pytorch.backend import setting
from xconform.devices.pytorch.dispatch import missing_operator, usual_fp8
from xconform.devices.pytorch.int8 import POINTWISE, pointwise_source
from xconform.devices.pytorch.limits import (
    BLOCK_SCALED,
    INT4,
    INT8,
    MX,
    ODD_GROUPS,
    SCALED_GROUPED,
)
from xconform.devices.pytorch.operators import Source, older_scaled_mm
from xconform.devices.torch_device import TorchDevice
from xconform.devices.torch_streams import TorchStreams
from xconform.kernels import Capability, DType, Problem
from xconform.kernels.operation import Product
from xconform.kernels.operations import BlockScaled, Grouped, Quantized

_FALLBACK = "PYTORCH_ENABLE_XPU_FALLBACK"
_USABLE = 0.9  # of the free memory; the driver and oneDNN allocate beside torch
_HAS_TF32 = (  # torch has renamed it
    "has_subgroup_matrix_multiply_accumulate_tensor_float32",
    "has_subgroup_matrix_multiply_accumulate_tf32",
)
# Its int4 operator subtracts zero points, where torch's usual one adds them.
_INT4 = replace(
    INT4,
    name="_weight_int4pack_mm_with_scales_and_zeros",
    calls=[x.replace("added", "subtracted") for x in INT4.calls or ()],
    tries=("groups of 16", "groups of 48"),
)
_INT8 = replace(INT8, least=(1, 1, 1))
# qlinear.cpp gives int8 where it is asked for f16, and divides by K.
_POINTWISE = replace(POINTWISE, least=(1, 1, 1), outputs=(DType.BF16, DType.F32, DType.I8))
# ScaledBlas.cpp pads no table. oneDNN's blocks must divide their dimension.
_BLOCKS = replace(
    BLOCK_SCALED,
    name="_scaled_mm",
    multiples=(1, 128, 128),
    calls=(
        *("1x128 by 128x128 blocks", "1x128 by 1x128 blocks"),
        *("128x128 scales not in fours", "unswizzled scales"),
    ),
    tries=("128x128 by 1x128 blocks", "a short last block", "B in e5m2", "odd scale strides"),
)
_MX = replace(
    _BLOCKS, multiples=(1, 16, 32), calls=(*MX, "1x16 by 1x16 blocks", "no global scales"), tries=()
)
# GroupedBlas.cpp has only the newer operator, whose scales are shaped here for a 2-D A.
_SCALED_GROUPS = replace(
    SCALED_GROUPED,
    name="_scaled_grouped_mm_v2",
    least=(1, 16, 16),
    calls=("ragged in M", ODD_GROUPS[0], "a rest past the last group"),
)


class XpuStreams(TorchStreams):
    pool_size = 32
    handle_name = "sycl_queue"
    timing_serializes = True  # intel/torch-xpu-ops issue 4951


class XpuDevice(TorchDevice):
    type = "xpu"
    how_to_get = (
        "it needs an Intel GPU, its driver, and an XPU build of torch "
        "(pip install torch --index-url https://download.pytorch.org/whl/xpu)"
    )

    def __init__(self, index: int = 0) -> None:
        super().__init__(index)
        # torch reads this as it loads, so it is too late to unset it here.
        if os.environ.get(_FALLBACK, "0") != "0":
            raise Unavailable(f"unset {_FALLBACK}: with it, work may run on the CPU and pass")
        self._keep_to_free_memory()

    def _keep_to_free_memory(self) -> None:
        """Past that, some drivers lose the device where torch's allocator would raise an error.

        See pytorch/pytorch issue 177714. Not every driver tells what is free.
        """
        with suppress(AttributeError, RuntimeError):
            free, total = self.module.mem_get_info(self.index)
            self.module.set_per_process_memory_fraction(_USABLE * free / total, self.index)

    def make_streams(self) -> XpuStreams:
        return XpuStreams(self)

    def read_facts(self) -> Facts:
        shared, properties = super().read_facts(), self.module.get_device_properties(self.index)
        units = []
        if properties.has_subgroup_matrix_multiply_accumulate:
            units += [DType.F16, DType.BF16, DType.I8]
        if any(getattr(properties, name, False) for name in _HAS_TF32):
            units.append(DType.TF32)
        self._has_f64: bool = properties.has_fp64
        integrated = getattr(properties, "is_integrated_gpu", None)  # not in torch 2.11
        return replace(
            shared,
            kind="unknown" if integrated is None else "integrated" if integrated else "discrete",
            cores=properties.gpu_subslice_count,  # Xe cores
            matrix_units=tuple(units),
            versions={**shared.versions, "sycl": str(getattr(torch.version, "xpu", None))},
            details={
                "platform": properties.platform_name,
                "execution units": str(properties.gpu_eu_count),
            },
            untried="an Intel GPU",
        )

    def lacks(self, dtype: DType) -> str | None:
        if dtype in (DType.F64, DType.C128) and not self._has_f64:
            return "this GPU has no f64"
        if dtype is DType.TF32 and dtype not in self.facts.matrix_units:
            return "this GPU has no tf32 units"
        if dtype is DType.TF32 and not hasattr(torch.backends.mkldnn, "allow_tf32"):
            return "this torch has no switch for tf32 on xpu"
        return None

    def native_capability(self, dtype: DType, usual: Capability) -> Capability:
        # bmm leaves its inputs' types to oneDNN, which converts some.
        return replace(usual_fp8(dtype, usual), promotes=dtype.itemsize > 1)

    def native_operation(self, operation: str, dtype: DType) -> Capability | None:
        if operation == "block-scaled":
            # Before that, it mistakes the scales of one block along K for those of whole rows.
            blocks = _BLOCKS if torch.__version__ >= "2.13" else None
            return blocks if dtype is DType.E4M3_BLOCK else _MX
        if operation == "grouped" and dtype.is_fp8:
            return _SCALED_GROUPS
        if operation == "quantized":
            return {DType.W4A16: _INT4, DType.W8A16: _INT8, DType.W8A8: _POINTWISE}.get(dtype)
        usual = super().native_operation(operation, dtype)
        if usual and "grouped" in operation:  # torch's own loop over mm, as in GroupedMMUtils.h
            return replace(usual, calls=[x for x in usual.calls or () if x != ODD_GROUPS[1]])
        return usual

    def native_source(self, problem: Product) -> Source:
        if isinstance(problem, BlockScaled):
            # In some releases F.scaled_mm asks every backend for NVIDIA's swizzled scales.
            return older_scaled_mm(problem)
        if isinstance(problem, Grouped) and problem.dtype.is_fp8:
            scales = "scale_a.flatten(), by_row, scale_b.flatten(1), by_row"
            names = ("F = torch.nn.functional", "by_row = F.ScalingType.RowWise")
            return Source(f"F.scaled_grouped_mm(a, b, {scales}, offs=offsets)", names)
        if isinstance(problem, Quantized) and problem.dtype is DType.W8A8:
            return pointwise_source(problem)
        if not (isinstance(problem, Quantized) and problem.dtype is DType.W4A16):
            return super().native_source(problem)
        zeros = "zeros" if problem.zeros else "torch.full_like(scales, 8)"
        lines = ("packed = q.view(torch.int32)", f"points = {zeros}.to(torch.int8)")
        return Source(f"torch.{_INT4.name}(a, packed, {problem.group}, scales, points)", lines)

    def native_refuses(self, problem: Problem) -> str | None:
        if problem.scale_out:  # as stated in torch's native/mkldnn/xpu/ScaledBlas.cpp
            return "_scaled_mm does not apply a result scale on xpu"
        return missing_operator(self.type, problem)

    def operation_refuses(self, problem: Product) -> str | None:
        if problem.m == 1 and "1x128 by 1x128 blocks" in problem.calls:  # from the same file
            return "_scaled_mm tells blocks by their scales, and takes one row for 128"
        return super().operation_refuses(problem)

    def precision(self, problem: Problem) -> AbstractContextManager[object]:
        if problem.dtype is DType.TF32:
            return setting(torch.backends.mkldnn, "allow_tf32", True)
        return nullcontext()
