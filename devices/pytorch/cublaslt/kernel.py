"""The kernel `cublaslt`: every algorithm that the library's heuristic offers for a product.

torch takes the first. A tuner may take any, and so may a process that has fewer SMs to use.
cuBLAS is column-major, so it is asked for the transposed product: its A is our B.
"""

from collections.abc import Mapping, Sequence
from ctypes import c_int, c_int8, c_void_p
from dataclasses import replace
from functools import cached_property, lru_cache
from threading import Lock
from typing import NamedTuple
from zlib import crc32

import torch

from xconform.devices.pytorch.backend import TorchBackend
from xconform.devices.pytorch.cublaslt.binding import (
    ANY_REDUCTION,
    BIAS_EPILOGUE,
    FULL_REDUCTION,
    Algorithm,
    Attribute,
    Library,
    Matmul,
    Matrix,
)
from xconform.devices.pytorch.kernel import TorchKernel
from xconform.devices.pytorch.versions import cublaslt
from xconform.kernels import Arithmetic, Call, Capability, DType, Layout, Pace, Problem, View
from xconform.kernels.capability import COLUMNS, ROWS

_EITHER = (*ROWS, "column-major")
_USUAL = Capability(
    name="cuBLASLt",
    least=(1, 1, 1),
    layouts={"a": _EITHER, "b": _EITHER, "c": ROWS, "out": ROWS},
    calls=("batch", "bias", "addmm", "out=", "in-place update", "relaxed mode"),
)
_FP8 = Capability(
    name="cuBLASLt",
    least=(1, 16, 16),
    multiples=(1, 16, 16),
    layouts={"a": ROWS, "b": COLUMNS, "out": ROWS},
    aligned=dict.fromkeys(("a", "b", "out"), 16),
    calls=("out=", "relaxed mode"),
    outputs=(DType.BF16, DType.F16, DType.F32),
)
_DTYPES = (DType.F64, DType.F32, DType.TF32, DType.F16, DType.BF16, DType.E4M3)
_BEST_ALIGNMENT = 256  # bytes
# Beside the whole GPU, a problem gets one of these. A long sum gets all: each splits it anew.
_SHARES_OF_SMS, _LONG_SUM = (1 / 8, 1 / 6, 1 / 4, 1 / 2, 3 / 4), 2048
_ANY_ADDRESS = 2**20  # the heuristic wants one for a bias and for scales, and never reads there


class _Choice(NamedTuple):
    matmul: Matmul
    algorithm: Algorithm


class CublasLtKernel(TorchKernel):
    name = "cublaslt"
    sample = dict.fromkeys(("gemm.sweep", "gemm.shape.deep"), (DType.F16, DType.E4M3))

    def __init__(self, device: TorchBackend) -> None:
        super().__init__(device)
        self._choices = lru_cache(256)(self._ask_heuristic)
        self._launching = Lock()  # a launch sets its pointers in a descriptor that others share

    @cached_property
    def _library(self) -> Library:
        library = cublaslt()
        assert library is not None
        return Library(library)

    def capability_for(self, operation: str, dtype: DType) -> Capability | None:
        if operation != Problem.operation or dtype not in _DTYPES:
            return None
        return _FP8 if dtype.is_fp8 else _USUAL

    def refuses(self, problem: Problem) -> str | None:
        if reason := super().refuses(problem):
            return reason
        if problem.c and problem.c.shape != problem.out.shape and not _has_bias(problem):
            return "cuBLASLt adds a whole matrix, or one row of the inputs' type as it is"
        if not self._choices(problem, _declared_alignments(problem), 0):
            return "cuBLASLt's heuristic has no algorithm for it"
        return None

    def arithmetic(self, dtype: DType) -> Arithmetic:
        return self.device.native_arithmetic(dtype)

    def pace(self, dtype: DType) -> Pace:
        """Of all variants together: about a dozen."""
        return replace(super().pace(dtype), launch=0.004)

    def variants(self, problem: Problem) -> Sequence[str]:
        one = _SHARES_OF_SMS[crc32(repr(problem.size).encode()) % len(_SHARES_OF_SMS)]
        shares = _SHARES_OF_SMS if problem.k >= _LONG_SUM else [one]
        targets = [0, *(max(round(share * self.device.facts.cores), 1) for share in shares)]
        alignments = _declared_alignments(problem)
        return [name for sms in targets for name in self._choices(problem, alignments, sms)]

    def compute(self, call: Call) -> None:
        problem, views = call.problem, _operands(call)
        addresses = list(map(_address, views))
        starts = {name: _address(getattr(call, name)) for name in problem.operands}
        sms = int(call.variant.partition("-sms")[2] or 0)
        choices = self._choices(problem, _alignments(problem, starts), sms)
        if not choices:
            raise RuntimeError("cuBLASLt's heuristic has no algorithm for these addresses")
        # At a fence an operand may be less aligned than its problem says, and have other choices.
        matmul, algorithm = choices.get(call.variant) or next(iter(choices.values()))
        workspace = torch.empty(algorithm.workspace, dtype=torch.uint8, device=self.device.place)
        stream = torch.cuda.current_stream(self.device.place).cuda_stream
        scalars = problem.alpha, 0.0 if _has_bias(problem) else problem.beta
        pointers = {Attribute.SCALE_OF_A: call.scale_b, Attribute.SCALE_OF_B: call.scale_a}
        pointers[Attribute.BIAS] = call.c if _has_bias(problem) else None
        with self._launching:
            for attribute, view in pointers.items():
                if view:
                    matmul.set(attribute, c_void_p(_address(view)))
            matmul.launch(algorithm, scalars, addresses, workspace.data_ptr(), stream)

    def _ask_heuristic(
        self, problem: Problem, alignments: tuple[int, ...], sms: int
    ) -> dict[str, _Choice]:
        """By the name of each variant. With 0 for `sms`, the library counts on all SMs."""
        c = problem.c if problem.c and not _has_bias(problem) else problem.out
        layouts = (problem.b, problem.a, c, problem.out)
        dtypes = (problem.dtype, problem.dtype, problem.out_dtype, problem.out_dtype)
        matmul = Matmul(self._library, problem.dtype, tuple(map(_matrix, layouts, dtypes)))
        matmul.set(Attribute.TRANSPOSE_A, c_int(not _is_by_row(problem.b)))
        matmul.set(Attribute.TRANSPOSE_B, c_int(not _is_by_row(problem.a)))
        matmul.set(Attribute.SM_COUNT_TARGET, c_int(sms))
        if _has_bias(problem):
            matmul.set(Attribute.EPILOGUE, c_int(BIAS_EPILOGUE))
            matmul.set(Attribute.BIAS, c_void_p(_ANY_ADDRESS + alignments[3]))
        if problem.dtype.is_fp8:
            matmul.set(Attribute.FAST_ACCUMULATION, c_int8(problem.relaxed))
        choices, reductions = {}, ANY_REDUCTION if problem.relaxed else FULL_REDUCTION
        for rank, algorithm in enumerate(matmul.algorithms(alignments, reductions), 1):
            id, splits = matmul.id_and_splits(algorithm)
            parts = [f"choice{rank}-algo{id}"]
            if splits > 1:
                parts.append(f"splitk{splits}")
            if sms:
                parts.append(f"sms{sms}")
            choices["-".join(parts)] = _Choice(matmul, algorithm)
        return choices


def _has_bias(problem: Problem) -> bool:
    """Whether C goes in as the epilogue's bias."""
    is_row = problem.c is not None and problem.c.shape == (problem.n,)
    return is_row and problem.beta == 1 and problem.out_dtype is problem.dtype.outputs[0]


def _operands(call: Call) -> list[View]:
    """The library's A, B, C and D."""
    return [
        call.b,
        call.a,
        call.c if call.c and not _has_bias(call.problem) else call.out,
        call.out,
    ]


def _address(view: View) -> int:
    return int(view.buffer.data_ptr()) + view.offset * view.dtype.itemsize


def _alignment(address: int) -> int:
    address |= _BEST_ALIGNMENT
    return address & -address


def _declared_alignments(problem: Problem) -> tuple[int, ...]:
    starts = {name: x.layout.offset * x.dtype.itemsize for name, x in problem.operands.items()}
    return _alignments(problem, starts)


def _alignments(problem: Problem, starts: Mapping[str, int]) -> tuple[int, ...]:
    """Of the library's A, B, C and D, from where each operand starts. A bias counts with D."""
    c = starts.get("c", starts["out"])
    own = starts["b"], starts["a"], starts["out"] if _has_bias(problem) else c, starts["out"] | c
    return tuple(map(_alignment, own))


def _is_by_row(layout: Layout) -> bool:
    return layout.strides[-1] == 1 and layout.strides[-2] >= layout.shape[-1]


def _matrix(layout: Layout, dtype: DType) -> Matrix:
    """As it lies in memory. The rows of a row-major operand are the library's columns."""
    by_column = layout.transposed() if _is_by_row(layout) else layout
    *batch, rows, columns = by_column.shape
    count, stride = (batch[0], layout.strides[0]) if batch else (1, 0)
    return Matrix(dtype, rows, columns, by_column.strides[-1], count, stride)
