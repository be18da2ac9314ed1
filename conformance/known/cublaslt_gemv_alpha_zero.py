import ctypes
import sys
from ctypes import byref, c_float, c_int, c_int64, c_size_t, c_uint64, c_void_p
from typing import Any

from xconform.conformance.known import KnownBug, in_dtypes, shows
from xconform.kernels import Problem
from xconform.reports.model.effects import ANYWHERE, WRONG


def trigger(problem: Problem) -> bool:
    is_apart = problem.c is not None and problem.output != "inplace"
    return is_apart and (problem.alpha, problem.beta) == (0, 1) and 1 in (problem.m, problem.n)


def witness(device: Any) -> bool:
    """D = 0 * AB + C in f16, with each algorithm that the heuristic offers for one row."""
    import torch

    a, b, c = (torch.full((count,), 7.0, device=device).half() for count in (5, 5 * 128, 128))
    major = str(torch.version.cuda).partition(".")[0]
    name = f"cublasLt64_{major}.dll" if sys.platform == "win32" else f"libcublasLt.so.{major}"
    library = ctypes.CDLL(name)

    def made(kind: str, *arguments: object) -> c_void_p:
        getattr(library, f"cublasLt{kind}Create")(byref(found := c_void_p()), *arguments)
        return found

    handle, product = made(""), made("MatmulDesc", 68, 0)  # CUBLAS_COMPUTE_32F and CUDA_R_32F
    half, sides = 2, ((1, 5), (5, 128), (1, 128), (1, 128))  # CUDA_R_16F
    layouts = [made("MatrixLayout", half, c_uint64(x), c_uint64(y), c_int64(x)) for x, y in sides]
    offered, count = (c_uint64 * 12 * 16)(), c_int()  # each is a cublasLtMatmulHeuristicResult_t
    asked = handle, product, *layouts, made("MatmulPreference"), len(offered)
    library.cublasLtMatmulAlgoGetHeuristic(*asked, offered, byref(count))
    got = set[float]()
    for algorithm in offered[: count.value]:
        d = torch.zeros_like(c)
        pointers = (c_void_p(x.data_ptr()) for x in (a, b, c, d))
        first, second, addend, result = zip(pointers, layouts, strict=True)
        operands = byref(c_float(0)), *first, *second, byref(c_float(1)), *addend, *result
        stream = c_void_p(torch.cuda.current_stream(device).cuda_stream)
        call = handle, product, *operands, algorithm, None, c_size_t(0), stream
        if not library.cublasLtMatmul(*call):
            got.update(d.tolist())
    return shows("the least of D, which held 0, by any algorithm", min(got), right=7, wrong=0)


BUG = KnownBug(
    title="cuBLASLt's kernels for a vector leave D unwritten when alpha is 0 and beta is 1",
    package="cuda",
    backends=("cuda",),
    kernel=lambda kernel: kernel.name == "cublaslt",
    effect=WRONG,
    context="*",
    when="one row or column, alpha = 0, beta = 1, and a C that is not the output",
    shows=["unwritten", *ANYWHERE],
    trigger=trigger,
    examples=in_dtypes("f32 f16 bf16", "{} 128x1x5 bias=full alpha=0"),
    witness=witness,
)
