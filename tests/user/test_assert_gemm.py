"""assert_gemm accepts what is sound, and says what is wrong with the rest."""

import tracemalloc

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from xconform.conformance import assert_gemm, asserting


def operands(m=4, n=1024, k=4096, dtype=torch.bfloat16, batch=()):
    dice = torch.Generator().manual_seed(0)
    return (torch.randn(*x, generator=dice).to(dtype) for x in ((*batch, m, k), (k, n)))


def sound(a, b):
    return (a.float() @ b.float()).to(a.dtype)


def partial_sums(a, b):
    return sum(sound(x, y).float() for x, y in zip(a.chunk(4, 1), b.chunk(4), strict=True)).to(
        a.dtype
    )


def cut(x):
    return (x.view(torch.int32) & -8192).view(torch.float32)


def with_row(value):
    return lambda a, b: sound(a, b).index_fill(0, torch.tensor(3), value)


@pytest.mark.parametrize(
    ("dtype", "product", "says"),
    [
        (torch.bfloat16, lambda a, b: sound(a[:, :-1], b[:-1]), "last of the 4096 terms.*K tail"),
        (torch.half, lambda a, b: sound(a[:, :-32], b[:-32]), "last 32 of the 4096 terms"),
        (
            torch.bfloat16,
            lambda a, b: sound(a.index_fill(1, torch.tensor(99), 0), b),
            "term 100 of",
        ),
        (torch.bfloat16, partial_sums, "not correctly rounded(?s:.*)rounded to bf16"),
        (torch.half, partial_sums, "half-precision accumulator"),
        (torch.float32, lambda a, b: cut(a) @ cut(b), "rounded to tf32"),
        (torch.float32, with_row(torch.nan), r"all in row 3 \(the last\)(?s:.*)never written"),
        (torch.half, with_row(0), "never computed"),
        (torch.half, lambda a, b: sound(a, b).T, r"shape \(1024, 4\)"),
    ],
)
def test_a_fault_is_named(dtype, product, says):
    a, b = operands(dtype=dtype)
    assert_gemm(sound(a, b), a, b)
    with pytest.raises(AssertionError, match=says):
        assert_gemm(product(a, b), a, b)


def test_a_declared_arithmetic_allows_what_it_names_and_no_more():
    (a, b), (x, y) = operands(), operands(dtype=torch.float32)
    assert_gemm(partial_sums(a, b), a, b, arithmetic={"full_partials": False})
    assert_gemm(cut(x) @ cut(y), x, y, arithmetic="tf32")
    with pytest.raises(AssertionError, match="rounded to bf16"):
        assert_gemm(x.bfloat16().float() @ y.bfloat16().float(), x, y, arithmetic="tf32")


@settings(max_examples=60)
@given(
    st.tuples(*[st.sampled_from([0, 1, 2, 7, 33, 200])] * 3),
    st.sampled_from([torch.float64, torch.float32, torch.half, torch.bfloat16]),
    st.sampled_from([(), (3,), (2, 2)]),
    st.sampled_from([None, "relu", "gelu"]),
    st.sampled_from([lambda x: x, torch.abs, lambda x: x**3, lambda x: torch.full_like(x, 0.1)]),
)
def test_an_unfused_epilogue_passes_and_one_wrong_element_fails(
    size, dtype, batch, activation, data
):
    a, b = map(data, operands(*size, dtype, batch))
    bias = torch.linspace(-2, 2, size[1]).to(dtype)
    out = -0.3 * (sound(a, b) if dtype.itemsize == 2 else a @ b) + 2 * bias
    out = getattr(F, activation)(out) if activation else out
    assert_gemm(out, a, b, bias, activation, alpha=-0.3, beta=2)
    if out.numel():
        out.view(-1)[-1] += 5 + out.abs().max()
        with pytest.raises(AssertionError, match=r"^1 of"):
            assert_gemm(out, a, b, bias, activation, alpha=-0.3, beta=2)


def test_numpy_vectors_integers_scales_complex_numbers_and_nan():
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((2, 40, 40)).astype(np.float32)
    for x, y in ((a, b[0]), (a[0], b), (a[0], b[0]), (a + 1j * b, b - 1j * a)):
        assert_gemm(x @ y, x, y)
    x, y = rng.integers(-128, 128, (2, 40, 40), dtype=np.int8)
    assert_gemm(whole := x.astype(np.int32) @ y, x, y)
    with pytest.raises(AssertionError, match="1,600 of 1,600"):
        assert_gemm(whole + 1, x, y)
    (x, y), rows = operands(8, 16, 64, torch.float8_e4m3fn), torch.rand(8, 1)
    out = (x.float() @ y.float() * rows * 0.7).bfloat16()
    assert_gemm(out, x, y, scale_a=rows, scale_b=0.7)
    with pytest.raises(AssertionError):
        assert_gemm(out, x, y, scale_a=rows)
    a[3, 5], a[7, 0] = np.nan, np.inf
    assert_gemm(a @ b, a, b)
    with pytest.raises(AssertionError):
        assert_gemm(np.nan_to_num(a @ b, posinf=np.inf, neginf=-np.inf), a, b)


@pytest.mark.parametrize("place", [np.s_[601, 333], np.s_[:, 5], np.s_[77], np.s_[64:96, 32:64]])
def test_a_large_product_is_sampled_in_bounded_memory_and_no_place_hides(monkeypatch, place):
    monkeypatch.setattr(asserting, "_WHOLE_FLOPS", 2**23)
    monkeypatch.setattr(asserting, "_ELEMENTS", 2**15)
    a, b = (x.numpy() for x in operands(1024, 1024, 128, torch.float32))
    out = a @ b
    tracemalloc.start()
    assert_gemm(out, a, b)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < out.nbytes * 2
    out[place] += 1
    with pytest.raises(AssertionError, match="checked elements wrong"):
        assert_gemm(out, a, b)


ONES = np.ones((2, 3))


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ((ONES, ONES, ONES), r"do not multiply; b is \(K, N\)"),
        ((ONES, [[1.0]], ONES), "a is a list"),
        ((ONES, ONES > 0, ONES.T), "a is of type bool"),
        ((ONES, np.ones((2, 2, 3)), np.ones((3, 3, 2))), "do not broadcast"),
        ((ONES @ ONES.T, ONES, ONES.T, np.ones(3)), r"bias of shape \(3,\)"),
        ((ONES @ ONES.T, ONES, ONES.T, None, "tanh"), "unknown activation"),
        ((ONES, torch.ones(2, 3, device="meta"), ONES.T), "has no values"),
    ],
)
def test_bad_input_is_one_error(arguments, says):
    with pytest.raises((TypeError, ValueError), match=says):
        assert_gemm(*arguments)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_integer_weights_may_be_scaled_before_or_after_the_product(dtype):
    a, _ = operands(16, 64, 512, dtype)
    q, scales = torch.randint(-128, 128, (512, 64), dtype=torch.int8), torch.rand(64).to(dtype) / 64
    for out in (a @ (q * scales), (a @ q.to(dtype)) * scales):
        assert_gemm(out, a, q, scale_b=scales)
    with pytest.raises(AssertionError, match="K tail"):
        assert_gemm(a[:, :-8] @ (q * scales)[:-8], a, q, scale_b=scales)


def test_each_scale_may_be_applied_in_a_step_of_its_own():
    a, b = operands(128, 128, 512)
    rows, columns = torch.rand(128, 1).bfloat16(), torch.rand(128).bfloat16()
    assert_gemm(sound(a, b) * rows * columns * 0.3, a, b, alpha=0.3, scale_a=rows, scale_b=columns)


@pytest.mark.parametrize(("dtype", "k"), [(torch.bfloat16, 4096), (torch.float32, 16384)])
def test_one_row_that_loses_a_term_fails_under_a_bound_that_would_allow_it(dtype, k):
    a, b = operands(64, 64, k, dtype)
    a[-1, -1], out = 1.5, sound(a, b)
    out[-1] = sound(a[-1:, :-1], b[:-1])[0]
    with pytest.raises(AssertionError, match="all in row 63"):
        assert_gemm(out, a, b)


def test_small_terms_may_be_lost_after_an_outlier():
    a, b = np.ones((1, 16384), np.float32), np.full((16384, 1), 0.99, np.float32)
    b[0] = 2**24
    assert_gemm(np.cumsum(b, 0, dtype=np.float32)[-1:], a, b)
