"""cuBLASLt by itself, for its bugs."""

import ctypes
import sys
from collections.abc import Iterator, Sequence
from ctypes import byref, c_float, c_int, c_int64, c_size_t, c_uint64, c_void_p
from typing import Any


def by_each_algorithm(alpha: float, matrices: Sequence[Any]) -> Iterator[Any]:
    """D = alpha * AB + C, with each algorithm that the heuristic offers. It gives D after each.

    `matrices` are A, B, C and D, as column-major tensors of f16.
    """
    import torch

    major = str(torch.version.cuda).partition(".")[0]
    name = f"cublasLt64_{major}.dll" if sys.platform == "win32" else f"libcublasLt.so.{major}"
    library, d = ctypes.CDLL(name), matrices[-1]

    def made(kind: str, *arguments: object) -> c_void_p:
        getattr(library, f"cublasLt{kind}Create")(byref(found := c_void_p()), *arguments)
        return found

    handle, product = made(""), made("MatmulDesc", 68, 0)  # CUBLAS_COMPUTE_32F and CUDA_R_32F
    half = 2  # CUDA_R_16F
    layouts = [
        made("MatrixLayout", half, *map(c_uint64, x.shape), c_int64(x.stride(1))) for x in matrices
    ]
    offered, count = (c_uint64 * 12 * 16)(), c_int()  # each is a cublasLtMatmulHeuristicResult_t
    asked = handle, product, *layouts, made("MatmulPreference"), len(offered)
    library.cublasLtMatmulAlgoGetHeuristic(*asked, offered, byref(count))
    pointers = (c_void_p(x.data_ptr()) for x in matrices)
    first, second, addend, result = zip(pointers, layouts, strict=True)
    operands = byref(c_float(alpha)), *first, *second, byref(c_float(1)), *addend, *result
    stream = c_void_p(torch.cuda.current_stream(d.device).cuda_stream)
    for algorithm in offered[: count.value]:
        d.zero_()
        call = handle, product, *operands, algorithm, None, c_size_t(0), stream
        if not library.cublasLtMatmul(*call):
            yield d.cpu()
