"""One GEMM, described apart from any device and any data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Literal

from xconform.kernels.dtypes import DType
from xconform.kernels.layout import Layout

Form = Literal["mm", "addmm", "bmm", "baddbmm", "matmul", "matvec", "vecmat", "linear"]
Output = Literal["given", "fresh", "inplace"]

OPERANDS = ("a", "b", "c", "scale_a", "scale_b", "scale_out", "out")


@dataclass(frozen=True)
class Problem:
    """out = (alpha * scale_a * scale_b * (A @ B) + beta * C) * scale_out.

    A is (..., M, K), B is (..., K, N) and `out` is (*batch, M, N). The batch dimensions of A and
    B, and all of C and the scales, broadcast as in NumPy. C has the output's type; with beta = 0
    its contents must not matter, and without it alpha is 1. Only fp8 problems have scales, in
    f32: `scale_a` is () or (M, 1), `scale_b` is () or (1, N), and `scale_out`, which comes only
    with an fp8 output, is ().

    `form`, `output` and `relaxed` never change the right answer, so a kernel with a single entry
    point ignores them:

    - `form` is the library call. `matvec` and `vecmat` are `matmul` with a 1-D operand.
    - `output` is `given` (`out=`), `fresh` (the library may allocate the result) or `inplace`
      (C and `out` are the same view).
    - `relaxed` allows a faster, less precise reduction, such as fp8 fast accumulation.
    """

    dtype: DType
    out_dtype: DType
    a: Layout
    b: Layout
    out: Layout
    c: Layout | None = None
    alpha: float = 1.0
    beta: float = 0.0
    scale_a: Layout | None = None
    scale_b: Layout | None = None
    scale_out: Layout | None = None
    form: Form = "mm"
    output: Output = "given"
    relaxed: bool = False

    @property
    def m(self) -> int:
        return self.out.shape[-2]

    @property
    def n(self) -> int:
        return self.out.shape[-1]

    @property
    def k(self) -> int:
        return self.a.shape[-1]

    @property
    def batch(self) -> tuple[int, ...]:
        return self.out.shape[:-2]

    @property
    def batches(self) -> int:
        """The number of products: 1 when there is no batch."""
        return prod(self.batch)

    @property
    def flops(self) -> int:
        return 2 * self.out.size * self.k

    @cached_property
    def layouts(self) -> Mapping[str, Layout]:
        """The operands that it has, by name."""
        return {name: found for name in OPERANDS if (found := getattr(self, name)) is not None}

    def dtype_of(self, operand: str) -> DType:
        if operand in ("a", "b"):
            return self.dtype
        return self.out_dtype if operand in ("c", "out") else DType.F32

    def __str__(self) -> str:
        parts = [f"{self.form} {self.m}x{self.n}x{self.k}"]
        if self.batch:
            parts.append(f"batch {self.a.shape[:-2]} by {self.b.shape[:-2]}")
        if self.out_dtype is not self.dtype.outputs[0]:
            parts.append(f"to {self.out_dtype}")
        if self.c is not None:
            parts.append(f"alpha {self.alpha:g}, beta {self.beta:g}, C of shape {self.c.shape}")
        for name, layout in self.layouts.items():
            if traits := layout.traits():
                parts.append(f"{name.upper() if len(name) == 1 else name} {' and '.join(traits)}")
        flags = {
            "row-wise scales": self.scale_a is not None and self.scale_a.shape != (),
            "a result scale": self.scale_out is not None,
            "allocating": self.output == "fresh",
            "in place": self.output == "inplace",
            "relaxed reduction": self.relaxed,
        }
        return ", ".join(parts + [flag for flag, holds in flags.items() if holds])
