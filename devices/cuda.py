"""NVIDIA GPUs, and AMD's through ROCm, which torch also calls cuda."""

import subprocess
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property

import torch

from xconform.devices.device import Facts
from xconform.devices.fences import CudaMemory
from xconform.devices.pytorch.backend import setting
from xconform.devices.pytorch.cublaslt.kernel import CublasLtKernel
from xconform.devices.pytorch.limits import (
    BLOCK_SCALED,
    INT4,
    MX,
    ODD_GROUPS,
    SCALED_GROUPED,
    SPARSE,
    usual_operation,
)
from xconform.devices.pytorch.tensors import TORCH_DTYPES, host_tensor
from xconform.devices.pytorch.versions import cuda_libraries
from xconform.devices.pytorch.workbench import CudaWorkbench
from xconform.devices.streams import Unsupported
from xconform.devices.torch_device import TorchDevice
from xconform.devices.workbench import Workbench
from xconform.kernels import Arithmetic, Capability, DType, Kernel, Problem
from xconform.kernels.capability import COLUMNS, ROWS
from xconform.kernels.dtypes import FNUZ, Array
from xconform.kernels.operations import Quantized

_MATMUL = torch.backends.cuda.matmul
_REDUCED_SUMS = {
    DType.F16: "allow_fp16_reduced_precision_reduction",
    DType.BF16: "allow_bf16_reduced_precision_reduction",
}
# The first compute capability with tensor cores for each type.
_TENSOR_CORES = {
    DType.F16: (7, 0),
    DType.I8: (7, 5),
    DType.BF16: (8, 0),
    DType.TF32: (8, 0),
    DType.E4M3: (8, 9),
    DType.E5M2: (8, 9),
}
# AMD's, by family.
_MATRIX_CORES = {
    **dict.fromkeys(
        (DType.F16, DType.I8, DType.BF16), ("gfx908", "gfx90a", "gfx94", "gfx95", "gfx11", "gfx12")
    ),
    DType.TF32: ("gfx94", "gfx95"),
    **dict.fromkeys((DType.E4M3, DType.E5M2), ("gfx95", "gfx12")),
    **dict.fromkeys(FNUZ, ("gfx94",)),
}


class CudaDevice(TorchDevice):
    type = "cuda"
    how_to_get = (
        "it needs an NVIDIA or AMD GPU, its driver, and a CUDA or ROCm build of torch "
        "(https://pytorch.org/get-started/locally/)"
    )

    def __init__(self, index: int = 0) -> None:
        super().__init__(index)
        # torch lets cuBLAS round split-K partial sums by default. Relaxed problems test that
        # mode; all others are held to a full-precision sum.
        for flag in _REDUCED_SUMS.values():
            setattr(_MATMUL, flag, False)
        self._scratch = self.allocate(DType.F32, 1)

    def synchronize(self) -> None:
        """A launch that failed unchecked is told of by the next one, so there is one more here."""
        self._scratch.fill_(1)
        super().synchronize()

    def queue_upload(self, buffer: torch.Tensor, data: Array) -> None:
        """CUDA takes its own copy of pageable memory before it returns."""
        waits = bool(torch.version.hip) or self.facts.stand_in
        buffer[: data.size].copy_(host_tensor(data, buffer.dtype), non_blocking=not waits)

    def read_facts(self) -> Facts:
        shared = super().read_facts()
        properties = torch.cuda.get_device_properties(self.index)
        shared = replace(shared, kind="integrated" if properties.is_integrated else "discrete")
        if torch.version.hip:
            family = properties.gcnArchName.partition(":")[0]
            return replace(
                shared,
                matrix_units=tuple(d for d, gfx in _MATRIX_CORES.items() if family.startswith(gfx)),
                versions={**shared.versions, "hip": torch.version.hip, **cuda_libraries()},
                details={"architecture": family},
            )
        capability = (properties.major, properties.minor)
        return replace(
            shared,
            driver=_driver(),
            matrix_units=tuple(d for d, first in _TENSOR_CORES.items() if capability >= first),
            versions={**shared.versions, "cuda": str(torch.version.cuda), **cuda_libraries()},
            details={"compute capability": "{}.{}".format(*capability)},
        )

    def _is_amd(self, *families: str) -> bool:
        return self.facts.details.get("architecture", "").startswith(families)

    def allocate_fenced(self, dtype: DType, count: int) -> torch.Tensor:
        if torch.version.hip or self.facts.stand_in:
            raise Unsupported("fences are made with NVIDIA's driver")
        memory = CudaMemory(count * dtype.itemsize, self.index)
        return torch.as_tensor(memory, device=self.place).view(TORCH_DTYPES[dtype])

    def kernels(self) -> Sequence[Kernel]:
        return [*super().kernels(), *self._cublaslt]

    @cached_property
    def _cublaslt(self) -> list[Kernel]:
        has_library = "cublas" in self.facts.versions and not self.facts.stand_in
        return [CublasLtKernel(self)] if has_library else []

    def workbench(self) -> Workbench:
        return super().workbench() if self.facts.stand_in else CudaWorkbench(self)

    def lacks(self, dtype: DType) -> str | None:
        if (dtype is DType.TF32 or dtype.is_fp8) and dtype not in self.facts.matrix_units:
            return f"this GPU has no {dtype} units"
        return None

    def native_capability(self, dtype: DType, usual: Capability) -> Capability:
        """As torch checks it, and with cuBLASLt's alignments: 4 bytes for int8, else 16."""
        if dtype is DType.I8:
            layouts = {**usual.layouts, "a": (*ROWS, "column-major"), "b": (*ROWS, "column-major")}
            usual = replace(usual, layouts=layouts, aligned=dict.fromkeys(layouts, 4))
            return replace(usual, multiples=(1, 8, 8), least=(17, 8, 8))
        if dtype.is_fp8:
            layouts = {
                "a": ROWS,
                "b": COLUMNS,
                **dict.fromkeys(("c", "out"), ("row-major", "offset")),
            }
            aligned = dict.fromkeys(layouts, 16)
            return replace(usual, multiples=(1, 16, 16), layouts=layouts, aligned=aligned)
        return usual

    def native_operation(self, operation: str, dtype: DType) -> Capability | None:
        usual = usual_operation(operation, dtype)
        major = 0 if torch.version.hip else torch.cuda.get_device_properties(self.index).major
        if operation == "block-scaled":
            return _amd_mx(dtype) if self._is_amd("gfx950") else _block_scaled(dtype, major)
        if operation == "quantized" and dtype is DType.SPARSE24:
            return SPARSE if major >= 8 and torch.backends.cusparselt.is_available() else None
        if operation == "quantized" and dtype is DType.W4A16:
            calls = [x for x in INT4.calls or () if "f32" not in x and x != "f16 activations"]
            if self._is_amd("gfx90a", "gfx942", "gfx950"):  # torch's int4mm.cu: N in tiles of 16
                return replace(INT4, calls=calls)
            return replace(INT4, calls=calls, multiples=(1, 8, 32)) if major >= 8 else None
        has_mslk = self._is_amd("gfx942", "gfx950") and "USE_MSLK" in torch.__config__.show()
        if operation == "grouped" and dtype.is_fp8 and (major == 9 or has_mslk):
            usual = SCALED_GROUPED if dtype in self.facts.matrix_units else None
        if usual and "grouped" in operation:  # its kernel asserts these, which loses the device
            unfit = ODD_GROUPS[operation == "grouped" and not dtype.is_fp8 :]
            return replace(usual, calls=[x for x in usual.calls or () if x not in unfit])
        return usual

    def native_refuses(self, problem: Problem) -> str | None:
        if problem.dtype is DType.I8 and problem.dtype not in self.facts.matrix_units:
            # It has only cuBLASLt and hipBLASLt to call (ROCm/TheRock issue 6175).
            return "_int_mm needs int8 matrix units"
        return _scaled_mm_limit(problem) if problem.dtype.is_fp8 else None

    def arithmetic(self, dtype: DType) -> Arithmetic:
        standard = Arithmetic.standard(dtype)
        if dtype in _REDUCED_SUMS and self._is_amd("gfx11"):  # ROCm/rocm-systems issue 12056
            return replace(standard, exact_sums=False, accumulator_bits=22)
        # From torch's notes on numerical accuracy.
        if dtype in (*_REDUCED_SUMS, *Quantized.dtypes) and self._is_amd("gfx90a"):
            return replace(standard, subnormals=False)
        return standard

    def native_arithmetic(self, dtype: DType) -> Arithmetic:
        return replace(
            self.arithmetic(dtype),
            # Some cuBLASLt epilogues round the product before they add C.
            rounds_once=dtype not in _REDUCED_SUMS,
            # There tf32 is split into two bf16, which makes NaN of Inf (rocm-libraries PR 10233).
            nonfinite=not (dtype is DType.TF32 and self._is_amd("gfx95")),
        )

    def precision(self, problem: Problem) -> AbstractContextManager[object]:
        if problem.dtype is DType.TF32:
            return setting(_MATMUL, "allow_tf32", True)
        if problem.relaxed and problem.dtype in _REDUCED_SUMS:
            return setting(_MATMUL, _REDUCED_SUMS[problem.dtype], True)
        return nullcontext()


def _block_scaled(dtype: DType, major: int) -> Capability | None:
    """Blocks of 128 need Hopper, and the others Blackwell."""
    if major != 9 if dtype is DType.E4M3_BLOCK else major < 10:
        return None
    if dtype is not DType.E4M3_BLOCK:
        calls: tuple[str, ...] = (
            "1x32 by 1x32 blocks",
            "1x16 by 1x16 blocks",
            "swizzled scales",
            "global scales",
        )
        calls = (*calls, "no global scales")
        return replace(BLOCK_SCALED, multiples=(1, 16, 32), least=(1, 16, 32), calls=calls)
    blocks = ("1x128 by 128x128 blocks", "1x128 by 1x128 blocks", "128x128 by 1x128 blocks")
    return replace(
        BLOCK_SCALED,
        multiples=(4, 16, 128),
        least=(4, 16, 128),
        calls=(*blocks, "unswizzled scales", "scales filled with NaN"),
        tries=(
            "128x128 scales not in fours",
            "a short last block",
            "B in e5m2",
            "odd scale strides",
        ),
    )


def _amd_mx(dtype: DType) -> Capability | None:
    """As torch's ScaledBlas.cpp checks it for ROCm. Older releases take more values of K."""
    if dtype not in (DType.MXFP8, DType.MXFP4):
        return None
    outputs = (DType.BF16, DType.F16)
    return replace(BLOCK_SCALED, multiples=(32, 32, 128), calls=MX, outputs=outputs)


def _driver() -> str:
    """NVIDIA's driver version, which torch does not report."""
    try:
        asked = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
        return subprocess.check_output(asked, text=True, timeout=30).partition("\n")[0]
    except (OSError, subprocess.SubprocessError):
        return ""


def _scaled_mm_limit(problem: Problem) -> str | None:
    row_wise = problem.scale_a and problem.scale_a.shape
    e4m3 = problem.dtype in (DType.E4M3, DType.E4M3FNUZ)
    if torch.version.hip and row_wise and not (e4m3 and problem.out_dtype is DType.BF16):
        return "hipBLASLt takes row-wise scales only from e4m3 to bf16"
    if problem.dtype is DType.E5M2 and not torch.version.hip:
        return "cuBLASLt does not multiply two e5m2 matrices"
    if problem.c and problem.out_dtype not in (DType.F16, DType.BF16):
        return "_scaled_mm adds a bias of the output's type only in f16 and bf16"
    if row_wise and problem.out_dtype.is_fp8:
        return "row-wise scales give no fp8 output"
    return None
