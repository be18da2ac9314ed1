"""Users' functions for each format and for routing. They are written from the manual, in torch."""

import runpy

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from tests.catching import hasten
from tests.running import make_case, run_case
from xconform.conformance import check_kernel
from xconform.conformance.engine.explain.script import standalone
from xconform.conformance.engine.settings import Settings
from xconform.conformance.engine.space.line import Line
from xconform.conformance.engine.subject import Spec
from xconform.devices.cpu import CpuDevice
from xconform.devices.user_kernel import kernel_of, load_kernel
from xconform.kernels import declare
from xconform.kernels.declaration import declared

# As the QLoRA paper prints them.
NF4 = [-1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453]
NF4 += [-0.28444138169288635, -0.18477343022823334, -0.09105003625154495, 0.0]
NF4 += [0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224]
NF4 += [0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0]


@pytest.fixture(scope="module")
def cpu():
    device = CpuDevice()
    yield device
    device.close()


def along_k(table, group, k):
    return table.repeat_interleave(group, -2)[..., :k, :]


def times(x, weights):
    """With f32 sums, and the weights rounded as a GPU's kernel would round them."""
    return (x.float() @ weights.to(x.dtype).float()).to(x.dtype)


def as_given(*weights):
    return weights


def two_bits(x, q, scales, zeros, bias=None):
    scales, zeros = (along_k(table, 32, x.shape[1]) for table in (scales, zeros))
    y = times(x, q.T * scales + zeros)
    return F.silu(y if bias is None else y + bias)


def half_scales(x, q, scales):
    assert (x.dtype, scales.dtype) == (torch.float32, torch.float16)
    return times(x, (q.T - 8.0) * along_k(scales, 128, x.shape[1]))


def looked_up(x, q, scales, codebook=None):
    numbers = torch.tensor(NF4) if codebook is None else codebook
    return times(x, numbers[q.T.long()] * along_k(scales, 64, x.shape[1]))


def k_quant(x, q, scales, zeros, super_scales, super_zeros):
    k = x.shape[1]
    steps = along_k(scales, 32, k) * along_k(super_scales.float(), 256, k)
    return times(x, q.T * steps - along_k(zeros, 32, k) * along_k(super_zeros.float(), 256, k))


def sparse(x, weight):
    assert weight.unflatten(1, (-1, 4)).count_nonzero(2).le(2).all()
    return times(x, weight.T)


def with_step(step_of, low=-128, high=127):
    def w8a8(x, q, scales):
        step = step_of(x.float().abs().amax(1, keepdim=True)).clamp(min=1e-30)
        rounded = (x.float() / step).round().clamp(low, high)
        return (rounded.double() @ q.double().T * step * scales.double()).to(x.dtype)

    return w8a8


def seven_bits_by_tensor(x, q, scales):
    low, high = x.min().clamp(max=0).float(), x.max().clamp(min=0).float()
    step = ((high - low) / 127).clamp(min=1e-30)
    zero = (-low / step).round()
    rounded = ((x.float() / step).round() + zero).clamp(0, 127) - zero
    return (rounded.double() @ q.double().T * step * scales.double()).to(x.dtype)


def given_in_int8(x, q, scales, scale_a, zero_a, bias=None, *, out_dtype):
    sums = x.double() @ q.double().T - zero_a * q.double().sum(1)
    y = sums.float() * scale_a * scales
    return (y if bias is None else y + bias).to(out_dtype)


def requantised(x, q, scales, scale_a, step_out, zero_out):
    y = (x.double() @ q.double().T).float() * (scale_a * scales / step_out)
    return (y.round() + zero_out).clamp(-128, 127).char()


def in_three_bits(weight):
    """With one scale for the tensor, which no other format has beside a zero point by row."""
    low = weight.amin(-1, keepdim=True).float()
    step = ((weight - low).max() / 7).clamp(min=1e-20)
    return ((weight - low) / step).round().byte(), step, low


def from_three_bits(codes, step, low):
    return codes * step + low


def own_format(x, codes, step, low):
    return (x.float() @ codes.T.float() * step + x.float().sum(1, keepdim=True) * low.T).to(x.dtype)


def experts(x, weights, ids, gates=None, bias=None):
    """Each result is rounded, weighted and added in the type of `x`."""
    each = x.new_zeros(*ids.shape, weights.shape[-1])
    for expert in ids[ids >= 0].unique():
        tokens, slots = (ids == expert).nonzero(as_tuple=True)
        y = times(x[tokens, slots] if x.ndim == 3 else x[tokens], weights[expert])
        each[tokens, slots] = y if bias is None else y + bias[expert]
    return each if gates is None else sum((each * gates.to(x.dtype)[..., None]).unbind(1))


def int4_experts(x, q, scales, zeros, ids, gates):
    scales, zeros = (along_k(table, 128, x.shape[-1]) for table in (scales, zeros))
    return experts(x, (q.mT - zeros) * scales, ids, gates)


def int8_groups(x, q, scales, offsets):
    ids = torch.searchsorted(offsets, torch.arange(len(x), dtype=offsets.dtype), right=True)
    return experts(x, q.mT * scales, ids[:, None])[:, 0]


def own_experts(x, codes, step, low, ids):
    return experts(x, from_three_bits(codes, step, low).mT, ids)


W8A8 = {"dtypes": "w8a8", "group": 0, "activations": ("bf16", "f32")}
OWN = {"call": "linear", "pack": in_three_bits, "dequantize": from_three_bits}
ALL_ROUTING = ("weights", "sum", "own inputs", "padding", "repeats")
KERNELS = {
    "2 bits, a bias and silu": (
        two_bits,
        {"dtypes": "w2a16", "group": 32, "zero_points": "minimum"}
        | {"epilogue": "bias", "activation": "silu"},
    ),
    "f16 scales under f32": (
        half_scales,
        {"dtypes": "w4a16", "activations": "f32", "scale_type": "f16", "pack": as_given},
    ),
    "tf32 under f32": (
        lambda x, q, scales: (x.view(torch.int32) & -(2**13)).view(x.dtype) @ (q.T * scales),
        {"dtypes": "w8a16", "group": 0, "activations": "f32"}
        | {"arithmetic": {"w8a16": {"input_bits": 11}}},
    ),
    "nf4": (looked_up, {"dtypes": "nf4", "group": 64, "scale_type": "f32", "pack": as_given}),
    "any codebook": (looked_up, {"dtypes": "lut4", "group": 64, "pack": as_given}),
    "a K-quant": (k_quant, {"dtypes": "q5_k"}),
    "2:4": (sparse, {"dtypes": "sparse24", "call": "linear"}),
    "a step of 1/127.5": (with_step(lambda largest: largest / 127.5), W8A8),
    "the same, declared as w8a16": (
        with_step(lambda largest: largest / 127.5),
        W8A8 | {"dtypes": "w8a16", "arithmetic": {"w8a16": {"keeps_activations": False}}},
    ),
    "a power of two for a step": (with_step(lambda x: (x / 127).log2().ceil().exp2()), W8A8),
    "7 bits by tensor": (seven_bits_by_tensor, W8A8),
    "activations in int8": (
        given_in_int8,
        W8A8
        | {"activation_scales": ("token", "tensor"), "activation_zero_points": True}
        | {"epilogue": "bias", "scale_type": "f32"},
    ),
    "an int8 result": (
        requantised,
        W8A8 | {"activation_scales": "tensor", "scale_type": "f32", "takes": "an int8 result"},
    ),
    "a format of its own": (own_format, OWN),
    "experts": (experts, {"dtypes": "bf16", "top_k": (2, 8), "routing": ("weights", "sum")}),
    "int4 experts": (
        int4_experts,
        {"dtypes": "w4a16", "zero_points": "subtracted", "pack": as_given}
        | {"top_k": (1, 2, 4), "routing": ALL_ROUTING},
    ),
    "int8 groups": (int8_groups, {"dtypes": "w8a16", "group": 0, "ragged": "M"}),
    "experts in a format of their own": (own_experts, OWN | {"top_k": 2}),
}


def records(cpu, function, options, rows):
    own = declared(empty=False, **options)
    kernel = kernel_of(cpu, function, "function:it", declared=own)
    operation = "routed" if "routed" in own.own_calls else "quantized"
    settings = Settings(effort=0.1, problems=12)
    return [run_case(row.format(operation), cpu, own.dtypes[0], kernel, settings) for row in rows]


@pytest.mark.parametrize("name", KERNELS)
def test_a_sound_kernel_passes(cpu, name):
    for record in records(cpu, *KERNELS[name], ["gemm.sweep.{}", "tolerance.bound.{}"]):
        is_unbounded = "no bound" in record.message and name == "an int8 result"
        assert record.status == "pass" or is_unbounded, record.message


@pytest.mark.parametrize("name", KERNELS)
def test_a_lost_term_shows_in_a_long_sum(cpu, name, monkeypatch):
    function, options = KERNELS[name]
    own = declared(**options)
    kernel = kernel_of(cpu, function, "function:it", declared=own)
    operation = "routed" if "routed" in own.own_calls else "quantized"
    case = make_case(f"gemm.{operation}.sizes", cpu, own.dtypes[0], kernel)
    line = case.fit.mix({"size": (32, 16, 4096)}, {})
    assert case.ledger.examiner.examine(line) is None

    def faulty(x, *rest, **options):
        return function(torch.cat([x[..., :-1], 0 * x[..., -1:]], -1), *rest, **options)

    monkeypatch.setattr(kernel, "function", faulty)
    assert "elements wrong" in case.ledger.examiner.examine(line).message


def of_the_first_columns(x, q, scales):
    step = (x[:, : max(x.shape[1] // 2, 1)].float().abs().amax(1, keepdim=True) / 127).clamp(1e-3)
    return with_step(lambda largest: step)(x, q, scales)


@pytest.mark.parametrize(
    "function",
    [
        with_step(lambda largest: largest / 7, -8, 7),
        with_step(lambda largest: torch.full_like(largest, 3 / 127)),
        with_step(lambda largest: largest.roll(1, 0).clamp(min=0.1) / 127),
        of_the_first_columns,
    ],
    ids=["coarse", "fixed", "another token's", "of half the row"],
)
def test_an_unsound_step_is_wrong(cpu, function, monkeypatch):
    hasten(monkeypatch, explains=False)
    assert records(cpu, function, W8A8, ["tolerance.bound.{}"])[0].status == "fail"


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"dequantize": abs}, "declare both"),
        ({"dtypes": "custom"}, "needs pack and dequantize"),
        (OWN | {"dtypes": "nf4"}, "leave dtypes out"),
        ({"routing": "sum"}, "routing needs top_k"),
        ({"top_k": 2, "routing": "summed"}, "unknown word in routing 'summed'"),
        ({"top_k": 2, "ragged": "M"}, "both ids and offsets"),
        ({"top_k": 2, "dtypes": "i8"}, "routed experts in i8"),
        ({"dtypes": "w4a16", "ragged": "K"}, "groups along N or K"),
        ({"dtypes": "w4a16", "activation_scales": "token"}, "needs the dtype w8a8"),
        ({"dtypes": "w8a8", "activation_zero_points": True}, "needs activation_scales"),
        ({"dtypes": "w4a16", "scale_type": "i8"}, "unknown scale_type"),
        ({"activation": "silu"}, "silu after a dense product"),
    ],
)
def test_a_bad_declaration_is_refused_in_one_line(options, told):
    with pytest.raises(ValueError, match=told) as refusal:
        declare(**options)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(
    ("dequantize", "told"),
    [
        (lambda *packed: from_three_bits(*packed).flatten(), "dequantize gives"),
        (lambda *packed: from_three_bits(*packed) + torch.rand(()), "another weight each time"),
    ],
)
def test_a_dequantize_that_gives_no_reference_is_named(dequantize, told):
    with pytest.raises(AssertionError, match=told):
        check_kernel(own_format, **OWN | {"dequantize": dequantize}, empty=False)


_FILE = """
import os, torch
from tests.user.test_layers import *

@declare(empty=False, **KERNELS[{0!r}][1])
def kernel(*operands):
    return KERNELS[{0!r}][0](*operands) * int(os.environ["GAIN"])
"""


@pytest.mark.parametrize("name", ["a format of its own", "int4 experts", "2:4", "nf4"])
def test_a_reproducer_fails_only_while_the_fault_is_there(cpu, tmp_path, monkeypatch, name):
    (file := tmp_path / "layer.py").write_text(_FILE.format(name))
    monkeypatch.setenv("GAIN", "2")
    kernel = load_kernel(cpu, named := f"{file}:kernel")
    operation = "routed" if "experts" in name else "quantized"
    case = make_case(f"gemm.{operation}.sizes", cpu, kernel.declaration.dtypes[0], kernel)
    case.subject.spec = Spec(case.requirement, cpu, "cpu", kernel, case.dtype, ("cpu", named))
    line = case.fit.mix({"size": (5, 16, 128)}, {"routing": "top2"} if "experts" in name else {})
    made = standalone(case.subject, case.ledger.examiner.examine(line))
    (script := tmp_path / "script.py").write_text(made.text)
    np.savez(script.with_suffix(".npz"), **made.stored)
    with pytest.raises(AssertionError, match="elements wrong"):
        runpy.run_path(str(script))
    monkeypatch.setenv("GAIN", "1")
    runpy.run_path(str(script))


def test_a_routed_line_is_read_back():
    text = "routed w4a16 96x512x256 routing=top2 experts=8 values=normal data=17"
    assert str(Line.parse(text.upper())) == text
    with pytest.raises(ValueError, match="there is quantized and routed"):
        Line.parse("grouped w4a16 96x512x256")
