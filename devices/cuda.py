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
from xconform.devices.pytorch.limits import ODD_GROUPS, SCALED_GROUPED
from xconform.devices.pytorch.tensors import TORCH_DTYPES, host_tensor
from xconform.devices.pytorch.versions import cuda_libraries
from xconform.devices.pytorch.workbench import CudaWorkbench
from xconform.devices.streams import Unsupported
from xconform.devices.torch_device import TorchDevice
from xconform.devices.workbench import Workbench
from xconform.kernels import Arithmetic, Capability, DType, Kernel, Problem
from xconform.kernels.dtypes import FNUZ, Array
from xconform.kernels.operation import Product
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
                untried="an AMD GPU",
            )
        capability = (properties.major, properties.minor)
        return replace(
            shared,
            driver=_driver(),
            matrix_units=tuple(d for d, first in _TENSOR_CORES.items() if capability >= first),
            versions={**shared.versions, "cuda": str(torch.version.cuda), **cuda_libraries()},
            details={"compute capability": "{}.{}".format(*capability)},
            untried="" if properties.major == 9 else "an NVIDIA GPU other than Hopper",
        )

    def _is_amd(self, *families: str) -> bool:
        return self.facts.details.get("architecture", "").startswith(families)

    @property
    def _is_blackwell(self) -> bool:
        return self.facts.details.get("compute capability", "").startswith(("10.", "11."))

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
        if dtype is DType.TF32 and dtype not in self.facts.matrix_units:  # it would run in f32
            return f"this GPU has no {dtype} units"
        return None

    def native_capability(self, dtype: DType, usual: Capability) -> Capability:
        """The sizes that torch checks, and cuBLASLt's alignments: 4 bytes for int8, else 16."""
        if dtype is DType.I8:
            aligned = dict.fromkeys(("a", "b", "out"), 4)
            return replace(usual, multiples=(1, 8, 8), least=(17, 8, 8), aligned=aligned)
        if dtype.is_fp8:
            # Into any other `out`, torch adds the bias along the wrong side, or writes nothing.
            layouts = {"out": ("row-major", "offset")}
            aligned = dict.fromkeys(("a", "b", "c", "out"), 16)
            return replace(usual, multiples=(1, 16, 16), layouts=layouts, aligned=aligned)
        return usual

    def native_operation(self, operation: str, dtype: DType) -> Capability | None:
        if not (usual := super().native_operation(operation, dtype)):
            return None
        if usual.name == SCALED_GROUPED.name and self._is_blackwell:
            return None  # torch lets it launch a kernel built for Hopper: pytorch/pytorch PR 188063
        if "grouped" in operation:  # its kernel asserts these, which loses the device
            unfit = ODD_GROUPS if dtype.is_fp8 or operation != "grouped" else ODD_GROUPS[1:]
            return replace(usual, calls=[x for x in usual.calls or () if x not in unfit])
        if torch.version.hip:  # as torch's ScaledBlas.cpp checks it; older releases take more K
            is_mx = dtype in (DType.MXFP8, DType.MXFP4) and operation == "block-scaled"
            return replace(usual, multiples=(32, 32, 128)) if is_mx else usual
        if dtype is DType.MXFP4 and operation == "block-scaled":
            # torch hands any result to MSLK's f4f4bf16, which writes bf16 into it unchecked.
            return replace(usual, outputs=(DType.BF16,))
        return replace(usual, multiples=(1, 8, 32)) if dtype is DType.W4A16 else usual

    def arithmetic(self, dtype: DType) -> Arithmetic:
        standard = Arithmetic.standard(dtype)
        if dtype in _REDUCED_SUMS and self._is_amd("gfx11"):  # ROCm/rocm-systems issue 12056
            return replace(standard, exact_sums=False, accumulator_bits=22)
        # From torch's notes on numerical accuracy.
        if dtype in (*_REDUCED_SUMS, *Quantized.dtypes) and self._is_amd("gfx90a"):
            return replace(standard, subnormals=False)
        return standard

    def operation_refuses(self, problem: Product) -> str | None:
        return None  # torch has no fallback for it, so an operator that is absent raises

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


def _driver() -> str:
    """NVIDIA's driver version, which torch does not report."""
    try:
        asked = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
        return subprocess.check_output(asked, text=True, timeout=30).partition("\n")[0]
    except (OSError, subprocess.SubprocessError):
        return ""
