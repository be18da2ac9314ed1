"""Names the cause of wrong elements, if computing the product that way gives their values.

Each hypothesis is another way to compute a sample of the wrong elements. One is named only if it
reproduces most of them, and so many more than any other does that chance is ruled out.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import ceil
from typing import Any, NamedTuple

import numpy as np

from xconform.kernels import Arithmetic, DType
from xconform.kernels.dtypes import Array, widen

_SAMPLE, _SAMPLE_TERMS = 256, 2**21  # the most elements and terms to try: about a second's work
# A narrow accumulator is chaotic: where one of its roundings falls the other way, the values part.
_LEAST_SHARE = 0.75
# An element that is reproduced is evidence, in bits: log2 of its error over what is left of it. A
# lead of 24 bits is one chance in 16 million. The cap keeps one or two elements from giving it.
_MOST_BITS, _LEAST_LEAD = 11, 24
_MOST_BLOCKS = 2**13  # of a running sum, which is followed in a Python loop

# What inputs may be rounded to: its name, and what to do about it.
_NARROW_INPUTS = {
    DType.F32: ("f32", ""),
    DType.TF32: (
        "tf32 or f16",
        'in Triton, tl.dot(a, b, input_precision="ieee"); to allow it, arithmetic="tf32"',
    ),
    DType.BF16: ("bf16", 'to allow it, arithmetic="bf16"'),
}
_ALLOW_PARTIALS = 'arithmetic={"full_partials": False} allows split-K partial sums'


def sample_size(k: int) -> int:
    """How many wrong elements `likely_cause` looks at."""
    return min(_SAMPLE, _SAMPLE_TERMS // max(k, 1))


def likely_cause(
    got: Array,
    wrong: Array,
    a: Array,
    b: Array,
    dtype: DType,
    out_dtype: DType,
    *,
    factor: Any = 1.0,
    addend: Any = 0.0,
    activation: Callable[[Array], Array] | None = None,
) -> str | None:
    """Why `got` is not activation(factor * (a @ b) + addend) where the mask `wrong` is set.

    `got` is (*batch, M, N). The batches of `a` and `b`, and all of `factor` and `addend`, broadcast
    against it. `dtype` is that of the inputs. It returns None unless a hypothesis is confirmed.
    """
    found = np.flatnonzero(wrong)
    count = min(sample_size(a.shape[-1]), found.size)
    if not a.shape[-1] or count * _MOST_BITS < _LEAST_LEAD:
        return None
    at = np.unravel_index(found[np.arange(count) * found.size // count], got.shape)
    *batch, rows, columns = at
    a, b = (np.broadcast_to(x, (*got.shape[:-2], *x.shape[-2:])) for x in (a, b.swapaxes(-1, -2)))
    sample = _Sample(
        widen(got[at]),
        widen(a[*batch, rows]).T,
        widen(b[*batch, columns]).T,
        dtype,
        out_dtype,
        np.broadcast_to(factor, got.shape)[at],
        np.broadcast_to(addend, got.shape)[at],
        activation or np.asarray,
    )
    with np.errstate(all="ignore"):
        return _confirmed(sample)


@dataclass(frozen=True)
class _Sample:
    """Some wrong elements. `a` and `b` are (K, elements): the factors of each one's terms."""

    got: Array
    a: Array
    b: Array
    dtype: DType
    out_dtype: DType
    factor: Array
    addend: Array
    activation: Callable[[Array], Array]

    def finish(self, sums: Array) -> Array:
        return self.activation(sums * self.factor + self.addend)

    def tolerance(self, sums: Array, squares: Array) -> Array:
        """What a kernel's other roundings typically add to `sums`, whose terms' squares are given.

        It comes from the hypothesis's own terms, so that an outlier left out does not widen it.
        The accumulator may truncate, and one operand and each step of the epilogue may be rounded.
        """
        u_acc = 2.0 ** -Arithmetic.standard(self.dtype).accumulator_bits
        u_out = 2.0**-self.out_dtype.bits
        size = (np.sqrt(squares) + 2 * abs(sums)) * abs(self.factor) + 2 * abs(self.addend)
        return np.asarray((u_out + u_acc * (len(self.a) / 4 + 4)) * size)


class _Hypotheses(NamedTuple):
    """Several that are computed together, with a row of `values` for each."""

    text: Callable[[int], str]
    values: Array
    tolerance: Array
    advice: str = ""


class _Score(NamedTuple):
    evidence: float
    """In bits."""
    reproduced: int
    text: str
    advice: str


def _confirmed(sample: _Sample) -> str | None:
    terms = sample.a * sample.b
    right = sample.finish(terms.sum(0))
    error = abs(sample.got - right)
    # Values that lie on a coarse grid, as whole numbers do, often meet by chance.
    last_bit = 2.0 ** (1 - sample.out_dtype.bits) * abs(sample.got)
    grid = np.maximum(_lowest_bit(terms.real) * abs(sample.factor), last_bit)
    # Repeats of an element are evidence only once, and a zero has too many causes to be any.
    counts = np.zeros(len(error), bool)
    counts[np.unique(np.stack([sample.got, right]), axis=1, return_index=True)[1]] = True
    counts &= sample.got != 0
    scores = []
    for propose in (_wrong_terms, _wrong_epilogues, _narrow_inputs, _narrow_sums, _controls):
        for text, values, tolerance, advice in propose(sample, terms):
            residual = abs(sample.got - _rounded(values, sample.out_dtype))
            matches = np.isfinite(error) & (residual <= tolerance) & (residual < error / 2)
            bits = np.clip(np.log2(error / (residual + grid)), 1, _MOST_BITS)
            evidence = np.where(matches & counts, bits, 0).sum(-1)
            for i in np.argsort(-evidence)[:2].tolist():
                scores.append(_Score(evidence[i], int(matches[i].sum()), text(i), advice))
    best = max(scores)
    runner_up = max((x.evidence for x in scores if x.text != best.text), default=0)
    leads = best.evidence - runner_up >= _LEAST_LEAD
    if not (best.text and leads and best.reproduced >= _LEAST_SHARE * len(error)):
        return None
    cause = f"{best.text}, which reproduces {best.reproduced} of {len(error)} wrong values tried"
    return f"{cause} ({best.advice})" if best.advice else cause


def _lowest_bit(terms: Array) -> Array:
    """For each element, the largest power of two of which all its terms are multiples."""
    fraction, exponent = np.frexp(terms)
    whole = (fraction * 2.0**DType.F64.bits).astype(np.int64)
    lowest = np.ldexp(whole & -whole, exponent - DType.F64.bits)
    return np.asarray(np.where(terms != 0, lowest, np.inf).min(0))


def _wrong_terms(sample: _Sample, terms: Array) -> Iterator[_Hypotheses]:
    k, squares = len(terms), abs(terms) ** 2
    (before, after), (squares_before, squares_after) = _around(terms), _around(squares)

    def hypotheses(text: Callable[[int], str], sums: Array, kept: Array) -> _Hypotheses:
        return _Hypotheses(text, sample.finish(sums), sample.tolerance(sums, kept))

    def tail(i: int) -> str:
        if i == 0:
            return "the product is left out"
        if i == k - 1:
            return f"the last of the {k} terms is left out (a K tail)"
        return f"the last {k - i} of the {k} terms are left out (a K tail)"

    def head(i: int) -> str:
        if i == 0:
            return f"the first of the {k} terms is left out"
        return f"the first {i + 1} of the {k} terms are left out"

    yield hypotheses(tail, before, squares_before)
    yield hypotheses(head, after[:-1], squares_after[:-1])
    yield hypotheses(
        lambda i: f"term {i + 2} of {k} is left out",
        (before + after)[1:-1],
        (squares_before + squares_after)[1:-1],
    )
    yield hypotheses(
        lambda i: f"term {i + 1} of {k} is added twice",
        terms.sum(0) + terms,
        squares.sum(0) + 3 * squares,
    )


def _around(terms: Array) -> tuple[Array, Array]:
    """For each term, the sum of those before it, and of those after it."""
    before, after = np.zeros_like(terms), np.zeros_like(terms)
    before[1:], after[:-1] = terms[:-1].cumsum(0), terms[:0:-1].cumsum(0)[::-1]
    return before, after


def _wrong_epilogues(sample: _Sample, terms: Array) -> Iterator[_Hypotheses]:
    """A step that the product does not have gives the right values, and so reproduces nothing."""
    total = terms.sum(0)
    scaled, addend, activation = total * sample.factor, sample.addend, sample.activation
    values = {
        "the bias is left out": activation(scaled),
        "the bias is added twice": activation(scaled + 2 * addend),
        "the product is not scaled": activation(total + addend),
        "the activation is left out": scaled + addend,
    }
    stacked = np.stack(list(values.values()))
    tolerance = sample.tolerance(total, (abs(terms) ** 2).sum(0))
    yield _Hypotheses(list(values).__getitem__, stacked, tolerance)


def _narrow_inputs(sample: _Sample, terms: Array) -> Iterator[_Hypotheses]:
    for narrow, (name, advice) in _NARROW_INPUTS.items():
        bits = Arithmetic.standard(narrow).input_bits
        if bits < sample.dtype.bits and not sample.dtype.is_integer:
            sums = [
                (_cut(sample.a, bits, rounding) * _cut(sample.b, bits, rounding)).sum(0)
                for rounding in (np.rint, _half_away, np.trunc)
            ]
            yield _alike(f"the inputs are rounded to {name}", advice, sums, sample, terms)


def _cut(x: Array, bits: int, rounding: Callable[[Array], Array]) -> Array:
    if np.iscomplexobj(x):
        return np.asarray(_cut(x.real, bits, rounding) + 1j * _cut(x.imag, bits, rounding))
    fraction, exponent = np.frexp(x)
    return np.asarray(np.ldexp(rounding(fraction * 2.0**bits), exponent - bits))


def _half_away(x: Array) -> Array:
    return np.asarray(np.trunc(x + np.copysign(0.5, x)))


def _narrow_sums(sample: _Sample, terms: Array) -> Iterator[_Hypotheses]:
    """K is cut into blocks. Their sums, the running sum of those, or both are rounded."""
    if sample.dtype.is_integer or sample.dtype.is_complex:
        return
    k, prefixes = len(terms), terms.cumsum(0)
    splits = {ceil(k / parts / tile) * tile for parts in range(2, 17) for tile in (1, 32, 64)}
    sizes = splits | {2**power for power in range(k.bit_length())}
    blocks = [
        np.diff(prefixes[[*range(size - 1, k - 1, size), k - 1]], axis=0, prepend=0)
        for size in sizes
        if size < k <= size * _MOST_BLOCKS
    ]
    is_wide = sample.dtype is DType.F64
    for narrow in (DType.F32,) if is_wide else (DType.F16, DType.BF16):
        sums = []
        for exact in blocks:
            rounded = _rounded(exact, narrow)
            sums += [rounded.sum(0), *_running_sum(np.stack([exact, rounded], axis=1), narrow)]
        if sums:
            kind = "single" if is_wide else "half"
            text = f"a {kind}-precision accumulator, or partial sums rounded to {narrow}"
            advice = _ALLOW_PARTIALS if narrow is sample.out_dtype else ""
            yield _alike(text, advice, sums, sample, terms)


def _running_sum(blocks: Array, narrow: DType) -> Array:
    total = np.zeros(blocks.shape[1:], narrow.numpy)
    adder = np.float64 if narrow is DType.F32 else np.float32
    for block in blocks.astype(adder):
        total = (total.astype(adder) + block).astype(narrow.numpy)
    return widen(total)


def _controls(sample: _Sample, terms: Array) -> Iterator[_Hypotheses]:
    """One value, one offset or one ratio, fitted to the errors. These name no cause.

    Where the errors are all alike, any hypothesis that moves the values that way reproduces them.
    So it has to do better than these.
    """
    total, got = terms.sum(0), sample.got
    right = sample.finish(total)
    value, offset, ratio = np.median(np.nan_to_num([got, got - right, got / right]), axis=1)
    values = np.stack([value + 0 * right, right + offset, right * ratio])
    yield _Hypotheses(lambda _: "", values, sample.tolerance(total, (abs(terms) ** 2).sum(0)))


def _alike(text: str, advice: str, sums: list[Array], sample: _Sample, terms: Array) -> _Hypotheses:
    """Ways to round the same terms, which are all one cause."""
    tolerance = sample.tolerance(terms.sum(0), (abs(terms) ** 2).sum(0))
    return _Hypotheses(lambda _: text, sample.finish(np.stack(sums)), tolerance, advice)


def _rounded(x: Array, dtype: DType) -> Array:
    return widen(x.astype(dtype.numpy))
