"""`assert_gemm`: one line in place of `assert_close`, with no tolerance to choose."""

import sys
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

import numpy as np

from xconform.conformance.engine.explain.blaming import likely_cause, sample_size
from xconform.conformance.engine.judge.bounds import Precision
from xconform.conformance.engine.judge.comparing import Comparison, Tally
from xconform.conformance.engine.judge.mismatch import places
from xconform.conformance.engine.judge.sums import Sums
from xconform.conformance.tolerance.blocks import Block, Gemm, broadcast
from xconform.kernels import Arithmetic, DType
from xconform.kernels.declaration import Promise, promised
from xconform.kernels.dtypes import SCHEMES, Array
from xconform.kernels.formats.epilogue import FUNCTIONS

# The first pass sizes the limits from every 8th term, which cuts three float64 products to 1.25.
# Under a K of 512 the products are not where the time goes.
_FIRST_PASS_EVERY, _FIRST_PASS_FROM = 8, 512
_WORST = sample_size(1)  # elements that are kept, to seek a cause in
# The settings that let cuBLAS keep less than the standard, and what it then keeps.
_TORCH_SETTINGS: dict[DType, tuple[str, Promise]] = {
    DType.F32: ("allow_tf32", "tf32"),
    DType.F16: ("allow_fp16_reduced_precision_reduction", {"full_partials": False}),
    DType.BF16: ("allow_bf16_reduced_precision_reduction", {"full_partials": False}),
}


def assert_gemm(
    out: Any,
    a: Any,
    b: Any,
    bias: Any = None,
    activation: str | None = None,
    *,
    alpha: complex = 1.0,
    beta: complex = 1.0,
    scale_a: Any = None,
    scale_b: Any = None,
    arithmetic: Promise | None = None,
) -> None:
    """Assert that out = activation(alpha * scale_a * scale_b * (a @ b) + beta * bias).

    The operands are torch tensors on any device, or NumPy arrays, with shapes as in `matmul`: `b`
    is (K, N). The bias and the scales broadcast against `out`. `activation` is "relu" or "gelu".
    `arithmetic` allows less than the standard of the inputs' type, as in `declare`: "tf32", or
    {"full_partials": False}. Raises `ValueError` or `TypeError` if these make no product.
    """
    __tracebackhide__ = True
    if activation is not None and str(activation).lower() not in FUNCTIONS:
        raise ValueError(f"unknown activation {activation!r}; choose from relu, gelu")
    given = {"bias": bias, "scale_a": scale_a, "scale_b": scale_b}
    others = {
        name: np.asarray(x) if isinstance(x, int | float | complex) else x
        for name, x in given.items()
        if x is not None
    }
    types = {name: _dtype(name, x) for name, x in {"a": a, "b": b, "out": out, **others}.items()}
    # Integer or fp8 weights are widened to the type of the activations.
    activations, weights = sorted("ab", key=lambda x: (types[x].itemsize == 1, types[x].bits))
    dtype, is_scaled = types[activations], scale_a is not None or scale_b is not None
    dequantises = is_scaled and dtype.itemsize > types[weights].itemsize == 1
    gemm = Gemm(
        *broadcast(out, a, b, others),
        alpha=_number("alpha", alpha),
        beta=_number("beta", beta),
        activation=FUNCTIONS.get(str(activation).lower()),
        dequantised=weights if dequantises else None,
    )
    standard = replace(Arithmetic.standard(dtype), rounds_once=False)  # as when nothing is fused
    precision = Precision(
        dtype,
        types["out"],
        depth=4 * a.shape[-1] if dtype.is_complex else a.shape[-1],
        arithmetic=promised(dtype, arithmetic, standard) if arithmetic else standard,
    )
    with np.errstate(all="ignore"):
        # Limits from fewer terms are tighter, so what passes those would pass the true ones.
        if a.shape[-1] >= _FIRST_PASS_FROM and _passes(gemm, precision, _FIRST_PASS_EVERY):
            return
        lines = _failure(gemm, precision)
        if lines and str(getattr(out, "device", "")).startswith("cuda"):
            lines += _torch_setting(gemm, precision)
    if lines:
        raise AssertionError("\n".join(lines))


def _dtype(name: str, operand: Any) -> DType:
    if not (isinstance(operand, np.ndarray | np.generic) or hasattr(operand, "detach")):
        raise TypeError(
            f"{name} is a {type(operand).__name__}, not a torch tensor or a NumPy array"
        )
    if str(getattr(operand, "device", "")) == "meta":
        raise ValueError(f"{name} is on the meta device, and has no values")
    text = str(operand.dtype).removeprefix("torch.")
    for dtype in (dtype for dtype in DType if dtype not in (*SCHEMES, DType.E8M0)):
        if dtype.numpy.name == text:
            return dtype
    raise TypeError(f"{name} is of type {text}, in which there is no product to check")


def _number(name: str, given: Any) -> complex:
    number = given.item() if getattr(given, "shape", None) in ((), (1,)) else given
    if not isinstance(number, int | float | complex):
        raise TypeError(f"{name} is a {type(given).__name__}, not one number")
    return number


def _add(tally: Tally, gemm: Gemm, block: Block, every: int = 1) -> tuple[Array, Comparison]:
    sums = Sums.of(gemm.pieces(block), tally.precision.least_input, every)
    if tally.precision.dtype in (DType.F64, DType.C128):
        sums = sums.without_overflow(gemm.pieces(block))
    got = gemm.result(block)
    return got, tally.add(got, sums, gemm.epilogue(block))


def _passes(gemm: Gemm, precision: Precision, every: int = 1) -> bool:
    tally, size = Tally(precision), prod(gemm.out.shape)
    for block in gemm.blocks():
        _add(tally, gemm, block, every)
        if tally.wrong or tally.too_many_off(size):
            return False
    return True


class _Element(NamedTuple):
    """One that is past a limit. The worst sorts last."""

    is_wrong: bool
    times_typical: float
    times_bound: float
    place: list[int]
    got: complex
    expected: complex


def _failure(gemm: Gemm, precision: Precision) -> list[str]:
    """The lines of the message: none if the product is right."""
    tally = Tally(precision)
    marks = [np.zeros(side, bool) for side in gemm.out.shape]
    worst: list[_Element] = []
    all_nan = all_zero = True
    for block in gemm.blocks():
        got, comparison = _add(tally, gemm, block)
        for marked, indices in zip(marks, block.indices(comparison.wrong.nonzero()).T, strict=True):
            marked[indices] = True
        all_nan &= bool(np.isnan(got[comparison.wrong]).all())
        all_zero &= not got[comparison.wrong].any()
        worst += _worst_elements(block, got, comparison)
        worst = sorted(worst, key=lambda x: x[:2], reverse=True)[:_WORST]
    if not (tally.wrong or tally.is_imprecise):
        return []
    if not tally.is_imprecise:  # then those that are only past the typical error may be sound
        worst = [element for element in worst if element.is_wrong]
    # Where most of the errors are small ones, their share says more than the few large ones.
    if tally.is_imprecise and tally.off > 4 * tally.wrong:
        share = tally.off / tally.checked
        summary = f"{share:.1%} of {tally.checked:,} elements are not correctly rounded"
    else:
        summary = f"{tally.wrong:,} of {tally.checked:,} elements wrong{places(marks)}"
        if all_nan or all_zero:
            summary += "; they are NaN" if all_nan else "; they are zero"
    lines = [summary, _describe(worst[0], precision.out_dtype)]
    if cause := _cause(gemm, precision, worst):
        lines.append(f"likely cause: {cause}")
    return lines


def _worst_elements(block: Block, got: Array, comparison: Comparison) -> list[_Element]:
    expected, miss, limits, wrong, off = comparison
    found = np.nonzero(off)
    times_typical = miss[found] / limits.typical[found]
    order = np.lexsort((-times_typical, ~wrong[found]))[:_WORST]
    at = tuple(x[order] for x in found)
    columns = (wrong[at], times_typical[order], miss[at] / limits.bound[at], block.indices(at))
    lists = (x.tolist() for x in (*columns, got[at], expected[at]))
    return [_Element(*fields) for fields in zip(*lists, strict=True)]


def _describe(element: _Element, out_dtype: DType) -> str:
    digits = ".17g" if out_dtype.bits > DType.F32.bits else ".9g"
    text = f"out{element.place} = {element.got:{digits}}, expected {element.expected:{digits}}"
    if np.isinf(element.times_typical):
        return text
    if element.times_bound > 1:
        return f"{text}: {element.times_bound:.3g} times the bound"
    return f"{text}: {element.times_typical:.3g} times what rounding explains"


def _cause(gemm: Gemm, precision: Precision, worst: list[_Element]) -> str | None:
    """Each of the worst elements is handed over as a product of one row and one column."""
    sample = worst[: sample_size(gemm.a.shape[-1])]
    if not sample:
        return None
    a, b, epilogue = gemm.elements(np.array([x.place for x in sample]))
    got = np.array([x.got for x in sample]).reshape(-1, 1, 1)
    return likely_cause(
        got,
        np.ones(got.shape, bool),
        a[:, None, :],
        b[:, :, None],
        precision.dtype,
        precision.out_dtype,
        factor=np.reshape(epilogue.factor, (-1, 1, 1)),
        addend=np.reshape(epilogue.addend, (-1, 1, 1)),
        activation=epilogue.activation,
    )


def _torch_setting(gemm: Gemm, precision: Precision) -> list[str]:
    """Names the setting of torch that is on, if the result is within what that allows."""
    if precision.dtype not in _TORCH_SETTINGS or "torch" not in sys.modules:
        return []
    setting, promise = _TORCH_SETTINGS[precision.dtype]
    if not getattr(sys.modules["torch"].backends.cuda.matmul, setting):
        return []
    allowed = promised(precision.dtype, promise, precision.arithmetic)
    if not _passes(gemm, replace(precision, arithmetic=allowed)):
        return []
    return [
        f"it is within what torch.backends.cuda.matmul.{setting} allows: "
        "if torch computed it, set that to False"
    ]
