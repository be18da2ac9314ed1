"""The dense product, with a batch, an epilogue and, in fp8, scales."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any, Literal, Self

import numpy as np
from numpy.random import Generator

from xconform.kernels.arithmetic import Arithmetic
from xconform.kernels.arrangement import (
    COLUMN,
    INPUTS,
    OFFSETS,
    OUTPUTS,
    ROW,
    STACKS,
    UNIT_STRIDES,
    arranged,
)
from xconform.kernels.dtypes import Array, DType
from xconform.kernels.layout import Layout, View
from xconform.kernels.numbers import factors, nonzero
from xconform.kernels.operation import Axes, Factors, Operand, Product, Recipe, Values, defaults_of

Form = Literal["mm", "addmm", "bmm", "baddbmm", "matmul", "matvec", "vecmat", "linear"]
Output = Literal["given", "fresh", "inplace"]

TRANSPOSES = tuple({"a": a, "b": b} for a, b in ((COLUMN, ROW), (ROW, COLUMN), (COLUMN, COLUMN)))
BATCHES = tuple(((count,), (count,)) for count in (1, 2, 3, 4, 5, 8, 17))
# As a side does, a long batch comes in whole tiles of matrices, one over, and any remainder.
_LONG_BATCHES = (6, 7, 12, 16, 22, 32, 40, 65, 67, 101, 128, 257)
MANY = tuple(((count,), (count,)) for count in (*_LONG_BATCHES, 2**16 + 3))
BROADCASTS = (
    *(pair for count in (1, 3, 8) for pair in (((count,), ()), ((), (count,)))),
    ((1,), (4,)),
    ((4,), (1,)),
    ((1, 1), ()),
    ((2, 3), ()),
    ((2, 3), (2, 3)),
    ((2, 3), (2, 1)),  # multi-query attention
    ((2, 1), (3,)),
    ((3,), (2, 1)),
    ((2, 2, 3), (2, 2, 1)),  # grouped-query attention
)
BIASES = ("full", "row", "1xN", "Mx1", "scalar", "1x1", "matrix", "row per batch")
# Powers of two stay exact in any order of evaluation, such as beta * (alpha / beta * AB + C).
ALPHAS = (2.0, -1.0, 0.5, -2.0, -0.5, 0.0)
BETAS = (0.0, 2.0, -1.0, 0.5, -4.0)

AXES: Axes = {
    "allocate": (False, True),
    "a": INPUTS,
    "b": INPUTS,
    "a.unit": (None, *UNIT_STRIDES),
    "b.unit": (None, *UNIT_STRIDES),
    "a.offset": (0, *OFFSETS),
    "b.offset": (0, *OFFSETS),
    "batch": (((), ()), *BATCHES, *BATCHES, *BROADCASTS, *MANY[:-1]),
    "a.stack": ("dense", *STACKS, "expanded"),
    "b.stack": ("dense", *STACKS, "expanded"),
    "bias": (None, "full", "full", "row", "row", *BIASES),
    "alpha": (1.0, *ALPHAS),
    "beta": (1.0, 0.0, 0.0, *BETAS),
    "c": INPUTS,
    "c.offset": (0, *OFFSETS),
    "c.stack": ("dense", *STACKS, "expanded"),
    "row scales": (False, True),
    "out_dtype": (0, 1, 2, 3),  # counted round `DType.outputs`
    "out": OUTPUTS,
    "out.unit": (None, *UNIT_STRIDES),
    "out.offset": (0, *OFFSETS),
    "out.stack": ("dense", *STACKS),
    "inplace": (False, True),
    "call": ("blas", "matmul", "linear", "vector", "linear of vectors"),
    "relaxed": (False, True),
}
_PLAIN = defaults_of(AXES) | {"result scale": False}
_SCALES = ("scale_a", "scale_b", "scale_out")


def axes(*names: str) -> Axes:
    return {name: AXES[name] for name in names}


@dataclass(frozen=True)
class Problem(Product):
    """out = (alpha * scale_a * scale_b * (A @ B) + beta * C) * scale_out.

    A is (..., M, K), B is (..., K, N) and `out` is (*batch, M, N). The batch dimensions of A and
    B, and all of C and the scales, broadcast as in NumPy. C has the output's type; with beta = 0
    its contents must not matter, and without it alpha is 1. Only fp8 problems have scales, in
    f32: `scale_a` is () or (M, 1), `scale_b` is () or (1, N), and `scale_out`, which comes only
    with an fp8 output, is ().

    The last four fields never change the right answer, so a kernel with a single entry point
    ignores them:

    - `form` is the library call. `matvec` and `vecmat` are `matmul` with a 1-D operand.
    - `output` is `given` (`out=`), `fresh` (the library may allocate the result) or `inplace`
      (C and `out` are the same view).
    - `relaxed` allows a faster, less precise reduction, such as fp8 fast accumulation.
    - `vectors` are the operands that `linear` is given as 1-D: an A of one row, a B of one column.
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
    vectors: str = ""

    operation = "dense"
    axes = AXES
    common_axes = ("allocate", "a", "b", "batch", "bias", "alpha", "beta", "call")
    usual_axes = {"allocate": AXES["allocate"]}  # noqa: RUF012
    broadcasts = True

    @classmethod
    def build(cls, dtype: DType, recipe: Recipe) -> Self:
        chosen = {**_PLAIN, **recipe}
        m, n, k = chosen["size"]
        form, a_batch, b_batch = _call(chosen)
        batch = a_batch if a_batch == b_batch else np.broadcast_shapes(a_batch, b_batch)
        inplace = chosen["inplace"] and form in ("addmm", "baddbmm")
        fresh = form == "linear" or (chosen["allocate"] and not inplace)
        if "apart" not in (chosen["a"].lines, chosen["b"].lines):
            chosen["b"] = ROW  # exact checks need one operand whose elements can be set one by one
        if form in ("bmm", "baddbmm"):
            owns = {"a.stack": a_batch, "b.stack": b_batch}
            chosen |= {axis: "expanded" for axis, own in owns.items() if own != batch}
            a_batch = b_batch = batch
        out = arranged({} if fresh else chosen, "out", (*batch, m, n))
        out_dtype = dtype.outputs[chosen["out_dtype"] % len(dtype.outputs)]
        more: dict[str, Any] = {}
        if chosen["call"] == "linear of vectors":
            more["vectors"] = "a" * (m == 1 and not batch) + "b" * (n == 1)
        if bias := chosen["bias"]:
            if form == "linear" and bias != "scalar":  # it takes a bias of the weight's rank less 1
                bias = "scalar" if "b" in more.get("vectors", "") else "row"
            shape = _bias_shape(bias, batch, m, n)
            alpha, beta = (1.0, 1.0) if form == "linear" else (chosen["alpha"], chosen["beta"])
            if dtype.is_integer:  # odd ones too, since no bound checks these
                alpha, beta = (x if x.is_integer() else float(round(6 * x)) for x in (alpha, beta))
            c = out if inplace else arranged(chosen, "c", shape)
            more |= {"c": c, "alpha": alpha, "beta": beta}
        if dtype.is_fp8:
            shapes: list[tuple[int, ...]] = [(m, 1), (1, n)] if chosen["row scales"] else [(), ()]
            shapes += [()] * (chosen["result scale"] and out_dtype.is_fp8)
            more |= {name: Layout.dense(*x) for name, x in zip(_SCALES, shapes, strict=False)}
        a, b = arranged(chosen, "a", (*a_batch, m, k)), arranged(chosen, "b", (*b_batch, k, n))
        output: Output = "inplace" if inplace else "fresh" if fresh else "given"
        relaxed = chosen["relaxed"] and dtype.itemsize < 4 and not dtype.is_integer
        return cls(dtype, out_dtype, a, b, out, form=form, output=output, relaxed=relaxed, **more)

    @classmethod
    def default_candidates(cls, dtype: DType) -> Iterator[Recipe]:
        orders, names = (ROW, COLUMN), ("out_dtype", "a", "b", "allocate")
        for choices in product(range(len(dtype.outputs)), orders, orders, (False, True)):
            yield {axis: x for axis, x in zip(names, choices, strict=True) if x != _PLAIN[axis]}

    @property
    def k(self) -> int:
        return self.a.shape[-1]

    @property
    def allocates(self) -> bool:
        return self.output == "fresh"

    @property
    def parts(self) -> list[Problem]:
        return [self]

    def list_operands(self) -> Mapping[str, Operand]:
        found = {"a": Operand(self.a, self.dtype, "mk"), "b": Operand(self.b, self.dtype, "kn")}
        if self.c:
            inplace = self.output == "inplace"
            found["c"] = Operand(self.c, self.out_dtype, unread=not self.beta, in_output=inplace)
        found |= {name: Operand(x, DType.F32) for name in _SCALES if (x := getattr(self, name))}
        return found | {"out": Operand(self.out, self.out_dtype, unread=True)}

    def dtype_of(self, operand: str) -> DType:
        """Also of an operand that this problem does not have."""
        if operand in ("a", "b"):
            return self.dtype
        return self.out_dtype if operand in ("c", "out") else DType.F32

    @property
    def calls(self) -> list[str]:
        bias = self.c and self.c.shape == (self.n,) and self.alpha == self.beta == 1
        needs = {
            "batch": self.batch,
            "broadcast": not self.a.shape[:-2] == self.b.shape[:-2] == self.batch[:1],
            "bias": bias,
            "addmm": self.c and not bias,
            "row scales": self.scale_a and self.scale_a.shape,
            "result scale": self.scale_out,
            "out=": self.output == "given",
            "in-place update": self.output == "inplace",
            "relaxed mode": self.relaxed,
            "matmul": self.form in ("matmul", "matvec", "vecmat"),
            "linear": self.form == "linear",
        }
        return [name for name, needed in needs.items() if needed]

    @property
    def traits(self) -> Iterator[str]:
        yield f"through {self.form}"
        yield from (f"{name.upper()} 1-D" for name in self.vectors)
        if c := self.c:
            yield "a bias"
            yield "a full C" if c.shape == self.out.shape else f"a broadcast {len(c.shape)}-D C"
            for name, value in (("alpha", self.alpha), ("beta", self.beta)):
                kinds = {"other than 1": value != 1, "= 0": not value, "< 0": value.real < 0}
                kinds |= {"not whole": value.real % 1 != 0, "tiny": 0 < abs(value) < 2**-14}
                yield from (f"{name} {kind}" for kind, holds in kinds.items() if holds)

    def call(self, views: Mapping[str, View]) -> Call:
        return Call(self, variant="", **views)

    def whole_numbers(self, rng: Generator, arithmetic: Arithmetic) -> dict[str, Array]:
        operands = self.operands
        scales = (name for name in _SCALES if name in operands)
        values = {name: 2.0 ** rng.integers(-1, 2, operands[name].layout.shape) for name in scales}
        room = 2.0 ** min(self.out_dtype.bits, arithmetic.accumulator_bits - 1)
        if self.c is not None:
            # A quarter of the output's steps goes to C, and the rest to the product.
            least = most = 1.0
            for scale in (values[name] for name in _SCALES[:2] if name in values):
                least, most = least * scale.min(initial=1), most * scale.max(initial=1)
            room *= min(_step(self.alpha) * least, _step(self.beta), 1)
            largest = int(min(room / 4 / max(abs(self.beta), 1), 50))
            values["c"] = nonzero(rng, self.c, largest, self.out_dtype)
            room *= 0.75 / (max(abs(self.alpha), 1) * most)
        values["a"], values["b"] = factors(rng, self.a, self.b, self.dtype, room)
        return values

    @property
    def factors(self) -> Factors | None:
        plain = super().factors
        return plain and plain._replace(gain=abs(self.alpha))

    def inputs_for(self, factors: Factors, left: Array, right: Array) -> dict[str, Array]:
        values = {"a": left, "b": right}
        if self.c:
            values["c"] = np.zeros(self.c.shape)
        return values

    def terms(self, values: Values) -> tuple[Array, Array]:
        scale_out = values.get("scale_out", 1.0)
        with np.errstate(all="ignore"):
            total = values["a"] @ values["b"]
            if self.alpha != 1 or self.scale_a:
                total *= self.alpha * values.get("scale_a", 1.0) * scale_out
            if "scale_b" in values:
                total *= values["scale_b"]
            addend = self.beta * scale_out * values["c"] if self.beta else np.zeros(())
        return total, addend

    def magnitude(self, values: Values) -> Array:
        return np.abs(Problem.terms(self, {name: np.abs(x) for name, x in values.items()})[0])

    def settled(self, expected: Array) -> tuple[Array, Array | float]:
        return expected, 0.0

    def leeway(self, arithmetic: Arithmetic, values: Values, magnitude: Array) -> Array | float:
        # Of anything but two matrices, `linear` is by definition a product and then a sum.
        in_two_steps = self.form == "linear" and (self.batch or self.vectors)
        if self.c and (in_two_steps or not arithmetic.rounds_once):
            return np.asarray(
                2.0**-self.out_dtype.bits * sum(map(np.abs, Problem.terms(self, values)))
            )
        return 0.0

    def gradient_factors(self, name: str, plain: Factors) -> Factors:
        """Those of the gradient of `name`, from what they would be without alpha."""
        return plain._replace(gain=abs(self.alpha))

    def gradient(self, name: str, read: str, magnitude: bool) -> str:
        """As `formula`, before it is summed over what the operand was broadcast along."""
        a, b, grad = (f"{'abs' * magnitude}({read.format(x)})" for x in ("a", "b", "grad"))
        products = {"a": f"{grad} @ {b}.conj().swapaxes(-1, -2)", "c": grad}
        products["b"] = f"{a}.conj().swapaxes(-1, -2) @ {grad}"
        scalar = self.beta if name == "c" else self.alpha
        return f"{abs(scalar) if magnitude else scalar} * ({products[name]})"

    def formula(self, read: str, magnitude: bool = False) -> str:
        read = f"abs({read})" if magnitude else read
        alpha, beta = (abs(x) if magnitude else x for x in (self.alpha, self.beta))
        text = f"{read.format('a')} @ {read.format('b')}"
        if self.alpha != 1:
            text = f"{alpha} * ({text})"
        if self.scale_a:
            text = f"({text}) * {read.format('scale_a')} * {read.format('scale_b')}"
        if self.beta:
            text += f" + {beta} * {read.format('c')}"
        return f"({text}) * {read.format('scale_out')}" if self.scale_out else text

    def __str__(self) -> str:
        parts = [f"{self.form} {self.m}x{self.n}x{self.k}"]
        if self.batch:
            parts.append(f"batch {self.a.shape[:-2]} by {self.b.shape[:-2]}")
        if self.out_dtype is not self.dtype.outputs[0]:
            parts.append(f"to {self.out_dtype}")
        if self.c is not None:
            parts.append(f"alpha {self.alpha:g}, beta {self.beta:g}, C of shape {self.c.shape}")
        parts += self._layouts_told()
        flags = {
            "row-wise scales": self.scale_a is not None and self.scale_a.shape != (),
            "a result scale": self.scale_out is not None,
            "allocating": self.output == "fresh",
            "in place": self.output == "inplace",
            "relaxed reduction": self.relaxed,
            **{f"{name.upper()} 1-D": True for name in self.vectors},
        }
        return ", ".join(parts + [flag for flag, holds in flags.items() if holds])


@dataclass
class Call:
    """A problem with its operands on the device. It may be launched many times."""

    problem: Problem
    a: View
    b: View
    out: View
    c: View | None = None
    scale_a: View | None = None
    scale_b: View | None = None
    scale_out: View | None = None
    result: View | None = None
    """Set by a kernel that allocates its result instead of writing to `out`."""
    prepared: Any = None
    """Where a kernel may keep what it packs of the operands. New contents clear it."""
    variant: str = ""
    """Which of the kernel's `variants` to launch. With none, it chooses for itself."""


def _call(chosen: Recipe) -> tuple[Form, tuple[int, ...], tuple[int, ...]]:
    """The form of the call, and the batch dimensions of A and B."""
    (m, n, _), (a_batch, b_batch), call = chosen["size"], chosen["batch"], chosen["call"]
    if call.startswith("linear"):
        return "linear", a_batch or b_batch, ()
    if chosen["bias"]:
        return "baddbmm" if a_batch or b_batch else "addmm", a_batch[-1:], b_batch[-1:]
    if call == "blas" and max(len(a_batch), len(b_batch)) < 2:
        return "bmm" if a_batch or b_batch else "mm", a_batch, b_batch
    if call == "vector" and n == 1:
        return "matvec", a_batch, ()
    if call == "vector" and m == 1:
        return "vecmat", (), b_batch
    return "matmul", a_batch, b_batch


def _bias_shape(bias: str, batch: tuple[int, ...], m: int, n: int) -> tuple[int, ...]:
    shapes = {"row": (n,), "1xN": (1, n), "Mx1": (m, 1), "scalar": (), "1x1": (1, 1)}
    batched = {"matrix": (m, n), "row per batch": (*batch, 1, n), "full": (*batch, m, n)}
    return {**shapes, **batched}[bias]


def _step(scalar: float) -> float:
    """The largest power of two, up to 1, of which `scalar` is a multiple."""
    return 1 / float(scalar).as_integer_ratio()[1]
