"""cuBLASLt's C interface, as far as a product with a chosen algorithm needs it.

NVIDIA's nvmath-python has bindings too. They look for a cuBLAS of their own, and the one under test
is the one that torch has loaded. The numbers here are those of cublasLt.h and library_types.h.
"""

import ctypes
import weakref
from ctypes import byref, c_int, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from enum import IntEnum
from typing import Any, NamedTuple

from xconform.kernels import DType

_TYPES = {DType.F32: 0, DType.TF32: 0, DType.F64: 1, DType.F16: 2, DType.BF16: 14, DType.E4M3: 28}
_COMPUTE_32F, _COMPUTE = 68, {DType.F64: 70, DType.TF32: 77}
_BATCH_COUNT, _BATCH_STRIDE = 5, 6
_MAX_WORKSPACE, _REDUCTION_MASK, _ALIGNMENT_OF_A = 1, 3, 5  # those of B, C and D follow
_ALGORITHM_ID, _SPLITS = 0, 2
_NOT_SUPPORTED = 15
_MOST_ALGORITHMS, _WORKSPACE_BYTES = 64, 32 * 2**20  # as much as torch gives it on Hopper
# Partial sums of split-K may be kept in the compute type, or in any.
FULL_REDUCTION, ANY_REDUCTION = 2, 7
BIAS_EPILOGUE = 4


class Attribute(IntEnum):
    TRANSPOSE_A = 3
    TRANSPOSE_B = 4
    EPILOGUE = 7
    BIAS = 8
    SM_COUNT_TARGET = 15
    SCALE_OF_A = 17
    SCALE_OF_B = 18
    FAST_ACCUMULATION = 25


class Matrix(NamedTuple):
    """Column-major."""

    dtype: DType
    rows: int
    columns: int
    leading: int
    batches: int
    batch_stride: int


class Algorithm(ctypes.Structure):
    """A `cublasLtMatmulHeuristicResult_t`, which begins with the algorithm itself."""

    _fields_ = (
        ("data", c_uint64 * 8),
        ("workspace", c_size_t),
        ("state", c_int),
        ("waves", ctypes.c_float),
        ("reserved", c_int * 4),
    )


class CublasError(RuntimeError):
    def __init__(self, function: str, status: int) -> None:
        super().__init__(f"cublasLt{function} returned status {status}")
        self.status = status


class Library:
    def __init__(self, library: ctypes.CDLL) -> None:
        self._library, self.handle = library, c_void_p()
        self.call("Create", byref(self.handle))

    def call(self, function: str, *arguments: object) -> None:
        if status := getattr(self._library, f"cublasLt{function}")(*arguments):
            raise CublasError(function, status)

    def descriptor(self, owner: object, kind: str, *arguments: object) -> c_void_p:
        """One that lives as long as `owner`."""
        made = c_void_p()
        self.call(f"{kind}Create", byref(made), *arguments)
        weakref.finalize(owner, self.call, f"{kind}Destroy", made).atexit = False
        return made

    def set(self, kind: str, descriptor: c_void_p, attribute: int, value: Any) -> None:
        size = c_size_t(ctypes.sizeof(value))
        self.call(f"{kind}SetAttribute", descriptor, attribute, byref(value), size)


class Matmul:
    """D = alpha * op(A) op(B) + beta * C, for one set of matrices."""

    def __init__(self, library: Library, dtype: DType, matrices: tuple[Matrix, ...]) -> None:
        """`matrices` are A, B, C and D."""
        self._library = library
        self._scalar = ctypes.c_double if dtype is DType.F64 else ctypes.c_float
        scalars = _TYPES[DType.F64 if dtype is DType.F64 else DType.F32]
        compute = _COMPUTE.get(dtype, _COMPUTE_32F)
        self._operation = library.descriptor(self, "MatmulDesc", compute, scalars)
        self._layouts = [self._layout(matrix) for matrix in matrices]

    def _layout(self, matrix: Matrix) -> c_void_p:
        sides = c_uint64(matrix.rows), c_uint64(matrix.columns), c_int64(matrix.leading)
        layout = self._library.descriptor(self, "MatrixLayout", _TYPES[matrix.dtype], *sides)
        if matrix.batches > 1:
            self._library.set("MatrixLayout", layout, _BATCH_COUNT, c_int(matrix.batches))
            self._library.set("MatrixLayout", layout, _BATCH_STRIDE, c_int64(matrix.batch_stride))
        return layout

    def set(self, attribute: Attribute, value: Any) -> None:
        self._library.set("MatmulDesc", self._operation, attribute, value)

    def algorithms(self, alignments: tuple[int, ...], reductions: int) -> list[Algorithm]:
        """All that the heuristic offers, its first choice first. `alignments` are in bytes."""
        library, kind = self._library, "MatmulPreference"
        preference = library.descriptor(self, kind)
        library.set(kind, preference, _MAX_WORKSPACE, c_uint64(_WORKSPACE_BYTES))
        library.set(kind, preference, _REDUCTION_MASK, c_uint32(reductions))
        for attribute, alignment in enumerate(alignments, _ALIGNMENT_OF_A):
            library.set(kind, preference, attribute, c_uint32(alignment))
        found, count = (Algorithm * _MOST_ALGORITHMS)(), c_int()
        asked = library.handle, self._operation, *self._layouts, preference, _MOST_ALGORITHMS
        try:
            library.call("MatmulAlgoGetHeuristic", *asked, found, byref(count))
        except CublasError as error:
            if error.status != _NOT_SUPPORTED:
                raise
        return [one for one in found[: count.value] if not one.state]

    def id_and_splits(self, algorithm: Algorithm) -> tuple[int, int]:
        numbers, written = (c_int(), c_int()), c_size_t()
        for attribute, number in zip((_ALGORITHM_ID, _SPLITS), numbers, strict=True):
            into = byref(number), c_size_t(ctypes.sizeof(number)), byref(written)
            self._library.call("MatmulAlgoConfigGetAttribute", byref(algorithm), attribute, *into)
        return numbers[0].value, numbers[1].value

    def launch(
        self,
        algorithm: Algorithm,
        scalars: tuple[float, float],
        addresses: list[int],
        workspace: int,
        stream: int,
    ) -> None:
        alpha, beta = (byref(self._scalar(x)) for x in scalars)
        a, b, c, d = zip(map(c_void_p, addresses), self._layouts, strict=True)
        operands = alpha, *a, *b, beta, *c, *d
        room = c_void_p(workspace), c_size_t(algorithm.workspace)
        library, chosen = self._library, byref(algorithm)
        library.call(
            "Matmul", library.handle, self._operation, *operands, chosen, *room, c_void_p(stream)
        )
