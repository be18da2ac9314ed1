"""assert_gemm accepts what is sound, and says what is wrong with the rest."""

import random
import re
import tracemalloc
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from xconform.conformance import assert_gemm
from xconform.conformance.engine.explain.blaming import likely_cause
from xconform.conformance.engine.judge import comparing
from xconform.conformance.engine.judge.bounds import elementwise
from xconform.conformance.tolerance import blocks
from xconform.kernels import Arithmetic, DType, Problem
from xconform.kernels.dtypes import widen
from xconform.kernels.operations import Complex
from xconform.kernels.operations.fused import Fused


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
        (torch.float32, with_row(torch.nan), r"all in row 3 \(the last\); they are NaN\n[^\n]*$"),
        (torch.half, with_row(0), "they are zero\n[^\n]*$"),
        (torch.half, lambda a, b: sound(a, b).T, r"shape \(1024, 4\)"),
    ],
)
def test_a_fault_is_named(dtype, product, says):
    a, b = operands(dtype=dtype)
    assert_gemm(sound(a, b), a, b)
    with pytest.raises(AssertionError, match=says):
        assert_gemm(product(a, b), a, b)


def message(out, *arguments, **options):
    with pytest.raises(AssertionError) as caught:
        assert_gemm(out, *arguments, **options)
    return str(caught.value)


def to_nearest_tf32(x):
    return cut((x.view(torch.int32) + 4096).view(torch.float32))


def accumulated_in(dtype, block):
    def product(a, b):
        total = torch.zeros(len(a), b.shape[1], dtype=dtype)
        for x, y in zip(a.double().split(block, 1), b.double().split(block), strict=True):
            total = (total + x @ y).to(dtype)
        return total.to(a.dtype)

    return product


@pytest.mark.parametrize("data", [lambda x: x, torch.abs])
@pytest.mark.parametrize(
    ("dtype", "product", "says"),
    [
        (torch.float32, lambda a, b: a[:, :-4] @ b[:-4], "the last 4 of the 100 terms"),
        (torch.half, lambda a, b: sound(a[:, 32:], b[32:]), "the first 32 of the 100 terms"),
        (torch.half, lambda a, b: sound(a, b) + a[:, 6:7] * b[6], "term 7 of 100 is added twice"),
        (torch.float32, lambda a, b: cut(a) @ cut(b), "rounded to tf32"),
        (torch.float32, lambda a, b: to_nearest_tf32(a) @ to_nearest_tf32(b), "rounded to tf32"),
        (torch.float32, lambda a, b: a.bfloat16().float() @ b.bfloat16().float(), "inputs .* bf16"),
        (torch.float64, lambda a, b: a.float().double() @ b.float().double(), "inputs .* f32"),
        (torch.half, accumulated_in(torch.half, 1), "half-precision accumulator.* f16"),
        (torch.bfloat16, accumulated_in(torch.bfloat16, 16), "half-precision accumulator.* bf16"),
        (torch.float32, accumulated_in(torch.half, 32), "half-precision accumulator.* f16"),
        (torch.float64, accumulated_in(torch.float32, 8), "single-precision accumulator"),
    ],
)
def test_a_cause_that_reproduces_the_values_is_named(dtype, product, says, data):
    a, b = (data(x / 3).to(dtype) for x in operands(64, 96, 100, torch.float64))
    assert re.search(f"likely cause: .*{says}", message(product(a, b), a, b))


@pytest.mark.parametrize(
    ("result", "says"),
    [
        (lambda y, bias: (2 * y).relu(), "the bias is left out"),
        (lambda y, bias: (2 * y + 2 * bias).relu(), "the bias is added twice"),
        (lambda y, bias: (y + bias).relu(), "the product is not scaled"),
        (lambda y, bias: 2 * y + bias, "the activation is left out"),
    ],
)
def test_a_wrong_step_of_the_epilogue_is_named(result, says):
    a, b = operands(8, 40, 33, torch.float32, batch=(3,))
    bias = torch.linspace(-5, 5, 40)
    assert says in message(result(a @ b, bias), a, b, bias, "relu", alpha=2)


def test_one_changed_element_gets_no_cause():
    dice = random.Random(0)
    for _ in range(100):
        dtype, k = dice.choice([torch.float32, torch.half, torch.bfloat16]), dice.randint(2, 300)
        a, b = operands(64, 96, k, dtype)
        out = sound(a, b)
        out[dice.randrange(64), dice.randrange(96)] += dice.choice([1, -3, 1e4, torch.nan])
        assert "cause" not in message(out, a, b)


@pytest.mark.parametrize("dtype", [torch.float32, torch.half, torch.bfloat16])
@pytest.mark.parametrize("channels", [[0], [-1], [77], [5, 100, -1]])
@pytest.mark.parametrize("size", [300, 1e4])
def test_a_kernel_that_clamps_outliers_gets_no_cause(dtype, channels, size):
    a, b = operands(32, 64, 256, dtype)
    a[:, channels] *= size
    b /= 50
    assert "cause" not in message(sound(a.clamp(-256, 256), b), a, b)


@pytest.mark.parametrize(
    "data", [lambda x: x, torch.sign, lambda x: 1 + x / 100, lambda x: torch.full_like(x, 0.3)]
)
@pytest.mark.parametrize(
    "spoil",
    [
        lambda y: y - 1,
        lambda y: y * 0.998,
        lambda y: y.clamp(max=y.max() - 0.7),
        lambda y: y + torch.randn(y.shape, generator=torch.Generator().manual_seed(1)).sign(),
    ],
)
def test_errors_that_only_resemble_a_cause_get_none(data, spoil):
    a, b = (data(x).half() for x in operands(40, 200, 64, torch.float32))
    assert "cause" not in message(spoil(a.float() @ b.float()).half(), a, b)


def test_a_cause_is_found_in_whole_numbers_from_plain_arrays():
    rng = np.random.default_rng(0)
    a, b = rng.choice([-3, -2, -1, 1, 2, 3], (2, 3, 65, 65)).astype(np.int8)
    got = (right := a.astype(np.int32) @ b[0]).copy()
    got[:, -1] = a[:, -1, :64].astype(np.int32) @ b[0, :64]
    assert "K tail" in likely_cause(got, got != right, a, b[0], DType.I8, DType.I32)
    assert likely_cause(right + 1, got != right, a, b[0], DType.I8, DType.I32) is None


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


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "_SIDE", 64)
    monkeypatch.setattr(blocks, "_PIECE", 2**13)


def test_memory_does_not_grow_with_the_product(small_blocks):
    a, b = (x.numpy() for x in operands(768, 768, 512, torch.float32))
    out = a @ b
    assert_gemm(out[:1], a[:1], b)  # loads what is imported on first use
    tracemalloc.start()
    assert_gemm(out, a, b)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < out.nbytes / 2


@pytest.mark.parametrize(
    ("place", "says"),
    [
        (np.s_[1, 101, 133], "^1 of .* all in batch 1 .* and row 101 and column 133"),
        (np.s_[..., 5], "^260 of .* all in column 5"),
        (np.s_[0, 129], r"^150 of .* all in batch 0 and row 129 \(the last\)"),
        (np.s_[:, 48:80, 48:80], "^2,048 of .* all in rows 48 to 79 and columns 48 to 79"),
    ],
)
def test_wrong_elements_are_counted_and_placed_across_blocks(small_blocks, place, says):
    a, b = operands(130, 150, 512, torch.float32, batch=(2,))
    out = a @ b
    out[place] += 1
    with pytest.raises(AssertionError, match=says):
        assert_gemm(out, a, b)


def test_one_element_of_a_large_product_with_an_activation_and_zero_rows_is_found():
    a, b = operands(2048, 2048, 2048, torch.float32)
    a[:16] = 0
    out = (a @ b).relu()
    out[1000, 1000], out[1001, 77] = 1e6, torch.nan
    with pytest.raises(AssertionError, match=r"^2 of 4,194,304 .* rows 1000 to 1001"):
        assert_gemm(out, a, b, activation="relu")


def _zero_rows(a, bias):
    a[:16] = 0


def _nan_row(a, bias):
    a[3, 7] = torch.nan


def _huge_row(a, bias):
    a[41] *= 1e30


def _mask(a, bias):
    bias[:, 50:] = -1e30


def _infinite_mask(a, bias):
    bias[:, 50:] = -torch.inf


@pytest.mark.parametrize("activation", [None, "relu", "gelu"])
@pytest.mark.parametrize("change", [_zero_rows, _nan_row, _huge_row, _mask, _infinite_mask])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_no_data_hides_a_gross_error(small_blocks, dtype, change, activation):
    a, b = operands(70, 70, 512, dtype)
    bias = torch.ones(70, 70, dtype=dtype)
    change(a, bias)
    out = sound(a, b) + bias
    out = getattr(F, activation)(out) if activation else out
    assert_gemm(out, a, b, bias, activation)
    for place in ((3, 3), (40, 20), (69, 69)):
        for value in (1e6, torch.inf):
            spoilt = out.clone()
            spoilt[place] = value
            with pytest.raises(AssertionError, match=r"^1 of"):
                assert_gemm(spoilt, a, b, bias, activation)


@pytest.mark.parametrize("data", [lambda x: x, torch.abs, lambda x: torch.full_like(x, 0.7)])
@pytest.mark.parametrize(
    ("dtype", "size_a", "size_b", "alpha"),
    [
        *((torch.float32, x, x, 1) for x in (1e-19, 1e-21, 1e-22, 1e-23, 1e-30, 1e17)),
        (torch.float32, 1e-22, 1e-22, 1e30),
        (torch.float32, 1e-42, 1e30, 1),
        (torch.float32, 1, 1, 1e-42),
        *((torch.float64, x, x, 1) for x in (1e-100, 1e-161, 1e-170, 1e100, 1e152)),
        (torch.float64, 1e-200, 1e200, 1),
        (torch.bfloat16, 1e-20, 1e-20, 1),
        (torch.bfloat16, 1e-39, 1e30, 1),
        (torch.half, 1e-4, 1e-4, 1),
        (torch.half, 1e-4, 1e-4, 1000),
        (torch.half, 1e-6, 100, 1),
        (torch.complex64, 1e-22, 1e-22, 1),
    ],
)
def test_the_ends_of_the_range_pass_and_hide_no_error(dtype, size_a, size_b, alpha, data):
    a, b = map(data, operands(24, 24, 600, torch.float64))
    a, b = (a * size_a).to(dtype), (b * size_b).to(dtype)
    wide = dtype if dtype.itemsize > 2 else torch.float32
    in_order = sum(x[:, None] * y for x, y in zip(a.T.to(wide), b.to(wide), strict=True))
    for product in (a @ b, in_order.to(dtype)):
        assert_gemm(out := product * alpha, a, b, alpha=alpha)
    out[5, 7] += 100 * out.abs().max() + 1e4 * torch.finfo(dtype).smallest_normal
    with pytest.raises(AssertionError, match=r"^1 of"):
        assert_gemm(out, a, b, alpha=alpha)


def flushed(x):
    return x * (x.abs() >= torch.finfo(x.dtype).smallest_normal)


@pytest.mark.parametrize(("size_a", "size_b"), [(1e-21, 1e-21), (1e-39, 1e30)])
def test_subnormals_may_be_flushed_only_where_that_is_declared(size_a, size_b):
    a, b = operands(24, 24, 600, torch.float32)
    a, b = a * size_a, b * size_b
    out = flushed(flushed(a) @ b)
    assert_gemm(out, a, b, arithmetic={"subnormals": False})
    with pytest.raises(AssertionError, match="they are zero"):
        assert_gemm(out, a, b)


def test_a_scale_may_be_applied_first_although_that_underflows():
    a, b = operands(24, 24, 64, torch.float32)
    a, b = a * 1e-30, b * 1e20
    assert_gemm((a * 1e-13) @ b, a, b, alpha=1e-13)
    x, q = next(operands(24, 24, 64, torch.half)) * 100, b.sign().to(torch.int8)
    assert_gemm(x @ (q * 1e-7).half(), x, q, scale_b=1e-7)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_sum_that_overflows_in_one_order_may_be_infinite_or_right(dtype):
    big = np.finfo(dtype).max * dtype(0.75)
    a, b = np.array([big, big, -big], dtype), np.ones(3, dtype)
    for out in (big, np.inf):
        assert_gemm(np.array(out, dtype), a, b)
    with pytest.raises(AssertionError, match=r"^1 of"):
        assert_gemm(np.array(big / 2, dtype), a, b)


def test_a_result_past_the_largest_number_is_infinite_or_in_fp8_may_saturate():
    a, b = torch.full((1, 4), 200.0).half(), torch.full((4, 1), 100.0).half()
    assert_gemm(torch.full((1, 1), torch.inf).half(), a, b)
    for value in (65504, -torch.inf, torch.nan):
        with pytest.raises(AssertionError, match=r"^1 of"):
            assert_gemm(torch.full((1, 1), value).half(), a, b)
    a, b = a.to(fp8 := torch.float8_e4m3fn), b.to(fp8)
    for value in (448.0, torch.nan):
        assert_gemm(torch.full((1, 1), value).to(fp8), a, b)
    with pytest.raises(AssertionError, match=r"^1 of"):
        assert_gemm(torch.zeros(1, 1).to(fp8), a, b)


def test_a_nan_may_be_dropped_by_relu_or_by_an_alpha_of_zero():
    a, b = operands(4, 4, 4, torch.float32)
    a[0, 0], bias = torch.nan, torch.ones(4, 4)
    assert_gemm(torch.fmax(a @ b, torch.zeros(())), a, b, activation="relu")
    for out in (bias, 0 * (a @ b) + bias):
        assert_gemm(out, a, b, bias, alpha=0)
    with pytest.raises(AssertionError, match=r"^16 of"):
        assert_gemm(2 * bias, a, b, bias, alpha=0)


ADDMM = {"bias": "full", "alpha": -2.5, "beta": 0.3}


@pytest.mark.parametrize(
    ("operation", "dtype", "recipe", "declared", "size"),
    [
        *((Problem, x, ADDMM, {}, 1) for x in ("f64", "f32", "f16", "bf16")),
        (Problem, "f32", {}, {"input_bits": 11, "nearest": False}, 1),
        (Problem, "f16", {"out_dtype": 1}, {"full_partials": False}, 1),
        (Problem, "bf16", {"bias": "row"}, {"rounds_once": False}, 1),
        (Problem, "e4m3", {"row scales": True}, {}, 1),
        (Problem, "f32", {}, {}, 1e-43),
        (Problem, "bf16", {}, {}, 1e-38),
        (Complex, "c64", ADDMM, {}, 1),
        *((Fused, "bf16", {"bias": "row", "activation": x}, {}, 1) for x in ("relu", "gelu")),
    ],
)
def test_the_bound_is_the_suites(monkeypatch, operation, dtype, recipe, declared, size):
    problem = operation.build(DType(dtype), {"size": (9, 10, 300), **recipe})
    arithmetic = replace(Arithmetic.standard(problem.dtype), **declared)
    real = problem.real_numbers(np.random.default_rng(0), arithmetic)
    real["a"] = widen(real["a"]) * size
    stored = {name: x.astype(problem.dtype_of(name).numpy) for name, x in real.items()}
    values = {name: widen(x) for name, x in stored.items()}
    suite = elementwise(problem, arithmetic, values, correlated=True)
    compare, seen = comparing.compare, []
    monkeypatch.setattr(comparing, "compare", lambda *x: seen.append(compare(*x)) or seen[-1])
    assert_gemm(
        suite.expected.astype(problem.out_dtype.numpy),
        stored.pop("a"),
        stored.pop("b"),
        stored.pop("c", None),
        recipe.get("activation"),
        alpha=problem.alpha,
        beta=problem.beta,
        arithmetic=arithmetic,
        **stored,
    )
    np.testing.assert_allclose(seen[-1].limits.bound, suite.total, rtol=1e-9)


class OnCuda(np.ndarray):
    device = "cuda:0"


def test_a_setting_of_torch_is_named_only_if_it_allows_the_result(monkeypatch):
    setting = "allow_fp16_reduced_precision_reduction"
    monkeypatch.setattr(torch.backends.cuda, "matmul", SimpleNamespace(**{setting: True}))
    a, b = operands(4, 256, 1024, torch.half)
    for out, named in ((partial_sums(a, b), True), (sound(a[:, 1:], b[1:]), False)):
        with pytest.raises(AssertionError) as caught:
            assert_gemm(out.numpy().view(OnCuda), a, b)
        assert (setting in str(caught.value)) == named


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


@pytest.mark.parametrize(
    ("dtype", "product"),
    [(torch.bfloat16, lambda a, b: sound(a[:, :-1], b[:-1])), (torch.half, partial_sums)],
)
def test_a_fault_under_the_last_bit_of_a_positive_sum_shows_in_the_share_that_is_off(
    dtype, product
):
    dice = torch.Generator().manual_seed(0)
    a, b = (torch.rand(*x, generator=dice).to(dtype) for x in ((16, 4096), (4096, 512)))
    assert_gemm(sound(a, b), a, b)
    with pytest.raises(AssertionError, match="not correctly rounded"):
        assert_gemm(product(a, b), a, b)


@pytest.mark.parametrize("data", [lambda x: x, torch.abs, lambda x: torch.full_like(x, 0.1)])
@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16])
def test_a_matrix_unit_may_truncate_its_running_sum(dtype, data):
    a, b = map(data, operands(32, 64, 4096, dtype))
    total = torch.zeros(32, 64, dtype=torch.float64)
    for x, y in zip(a.double().split(4, 1), b.double().split(4), strict=True):
        total = ((total + x @ y).view(torch.int64) & -(2**29)).view(torch.float64)
    assert_gemm(total.float(), a, b)
    assert_gemm(total.to(dtype), a, b)


def test_a_sum_that_is_large_early_may_lose_part_of_every_later_term():
    a, b = (x.abs() for x in operands(16, 64, 2048, torch.half))
    a[:, 256:] /= 64
    total = torch.zeros(16, 64, dtype=torch.float64)
    for x, y in zip(a.double().T, b.double(), strict=True):
        total = ((total + x[:, None] * y).view(torch.int64) & -(2**29)).view(torch.float64)
    assert_gemm(total.half(), a, b)


@pytest.mark.parametrize("k", [1, 16, 4096])
def test_equal_inputs_may_all_lose_the_most_in_tf32(k):
    a = torch.full((8, k), 1 + 2.0**-10 - 2.0**-23)
    assert_gemm(cut(a) @ cut(a).T, a, a.T, arithmetic="tf32")


def test_small_terms_may_be_lost_after_an_outlier():
    a, b = np.ones((1, 16384), np.float32), np.full((16384, 1), 0.99, np.float32)
    b[0] = 2**24
    assert_gemm(np.cumsum(b, 0, dtype=np.float32)[-1:], a, b)
