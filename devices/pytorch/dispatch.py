"""Asks torch's dispatcher whether a backend has a product of its own.

An operator that it lacks either raises or is silently run on the CPU, where it would pass.
"""

from dataclasses import replace
from functools import cache

import torch

from xconform.kernels import Capability, DType, Problem
from xconform.kernels.operation import Product
from xconform.kernels.operations import Backward, Fused, Grouped

# What torch splits these forms into, on a backend that has no kernel for the whole.
_PARTS = {
    "matmul": ("mm", "bmm"),
    "vecmat": ("mm", "bmm"),
    "matvec": ("mv", "bmm"),
    "linear": ("mm", "addmm", "bmm"),
    "mv": ("addmv",),
}
# torch derives the other overloads of these from the one with `out=`.
_STRUCTURED = ("mm", "addmm", "bmm", "baddbmm", "addmv")
# Each of these serves an operation, or one format of weights.
_OPERATORS: dict[str, tuple[str, ...]] = {
    DType.W4A16: ("_weight_int4pack_mm", "_weight_int4pack_mm_with_scales_and_zeros"),
    DType.W8A16: ("_weight_int8pack_mm",),
    DType.SPARSE24: ("_cslt_sparse_mm", "_sparse_semi_structured_mm"),
    "block-scaled": ("_scaled_mm_v2", "_scaled_mm_v2.out", "_scaled_mm", "_scaled_mm.out"),
    "fused": ("_addmm_activation", "_addmm_activation.out"),
    "grouped": ("_grouped_mm", "mm.out"),  # torch has a loop over mm for every backend
}
_SCALED_GROUPS = ("_scaled_grouped_mm", "_scaled_grouped_mm_v2", "_scaled_grouped_mm_v2.out")


def missing_operator(device_type: str, problem: Product) -> str | None:
    """Why `problem` would not run on the backend's own kernels, or None."""
    if isinstance(problem, Backward):
        return missing_operator(device_type, problem.forward)
    if isinstance(problem, Problem) and not isinstance(problem, Fused):
        return _missing_dense(device_type, problem)
    names = _OPERATORS.get(problem.operation) or _OPERATORS.get(problem.dtype, ())
    if isinstance(problem, Grouped) and problem.dtype.is_fp8:
        names = _SCALED_GROUPS
    reasons = [_missing(device_type, name, "") for name in names]
    return reasons[0] if reasons and all(reasons) else None


def _missing_dense(device_type: str, problem: Problem) -> str | None:
    name, given = str(problem.form), problem.output == "given"
    if problem.dtype.is_fp8 or problem.dtype is DType.I8:
        name = "_scaled_mm" if problem.dtype.is_fp8 else "_int_mm"
    elif problem.out_dtype is not problem.dtype.outputs[0]:
        return _missing(device_type, name, ".dtype_out" if given else ".dtype")
    elif problem.vectors:
        name = {"a": "linear", "b": "mv", "ab": "dot"}[problem.vectors]
        added = problem.c and _missing(device_type, "add", ".out")
        return _missing(device_type, name, "") or added or None
    elif problem.output == "inplace":
        return _missing(device_type, name, "_")
    return _missing(device_type, name, ".out" if given else "")


def usual_fp8(dtype: DType, usual: Capability) -> Capability:
    """What torch's own backends for GPUs all ask of the operands of `_scaled_mm`."""
    dense = dict.fromkeys(("a", "scale_a", "scale_b"), ("row-major", "offset"))
    layouts = {**dense, "b": ("column-major", "offset")}
    return replace(usual, multiples=(1, 16, 16), layouts=layouts) if dtype.is_fp8 else usual


@cache
def _missing(device_type: str, name: str, overload: str) -> str | None:
    operator = "matmul" if name in ("matvec", "vecmat") else name
    if has_kernel(device_type, operator + overload):
        return None
    if name in _STRUCTURED and overload in ("", "_") and has_kernel(device_type, f"{name}.out"):
        return None
    if name in _PARTS:
        reasons = (_missing(device_type, part, overload) for part in _PARTS[name])
        return next(filter(None, reasons), None)
    return f"{device_type} has no {operator}{overload} of its own, and a CPU fallback is no test"


def has_kernel(device_type: str, operator: str) -> bool:
    """Intel registers its fallback as the kernel of some operators, from a file named for that."""
    key = torch._C._dispatch_key_for_device(device_type)
    return any(
        line.startswith(f"{key}: ") and "Fallback." not in line
        for line in torch._C._dispatch_dump(f"aten::{operator}").splitlines()
    )
