"""A kernel is checked as it is: in its own tests, in its package, with its own signature."""

import ctypes
import sys

import pytest
import torch
import torch.nn.functional as F

from tests.catching import check_only
from tests.running import run_case
from xconform.conformance import check_kernel, checking
from xconform.conformance.engine.space.axes import FENCES
from xconform.devices.files import LoadError
from xconform.devices.user_kernel import load_kernel
from xconform.kernels import declare


def check(function, dtype="f32", **options):
    check_kernel(function, dtype=dtype, effort=0.15, **options)


@pytest.fixture
def first_failure(monkeypatch):
    """The check ends with the first case that fails."""
    monkeypatch.setattr(checking, "_SECONDS_ONCE_FAILED", 0)


def test_a_closure_with_a_k_tail_slip_is_one_finding():
    def tiled(tile):
        return lambda a, b: (
            a[:, : max(len(b) // tile * tile, tile)] @ b[: max(len(b) // tile * tile, tile)]
        )

    check(tiled(1))
    with pytest.raises(AssertionError, match="K % 8 != 0, K >= 9") as raised:
        check(tiled(8), torch.float32)
    assert str(raised.value).count("found ") == 1


@pytest.mark.usefixtures("few_trials")
def test_a_stray_read_is_found_and_the_caller_lives(monkeypatch):
    def peeks(a, b):
        if a.numel():
            ctypes.string_at(a.data_ptr() + a.nbytes, 1)
        return a @ b

    check_only(monkeypatch, lambda kernel, line: line.memory in FENCES)
    with pytest.raises(AssertionError, match="unmapped memory after A"):
        check(peeks)


def test_an_input_that_is_saved_outside_the_graph_is_found(monkeypatch):
    class Shared(torch.autograd.Function):
        @staticmethod
        def forward(ctx, a, b):
            Shared.saved = a, b
            return a @ b

        @staticmethod
        def backward(ctx, grad):
            a, b = Shared.saved
            return grad @ b.T, a.T @ grad

    check_only(monkeypatch, lambda kernel, line: line.product.operation == "backward")
    with pytest.raises(AssertionError, match="a second forward call"):
        check(lambda a, b: Shared.apply(a, b), autograd=True)


class Linear(torch.autograd.Function):
    """With `slip`, the weight's gradient loses the last token of an odd number."""

    @staticmethod
    def forward(ctx, x, weight, slip):
        ctx.save_for_backward(x, weight)
        ctx.slip = slip
        return F.linear(x, weight)

    @staticmethod
    def backward(ctx, grad):
        x, weight = ctx.saved_tensors
        kept = len(x) - ctx.slip * (len(x) % 2)
        return grad @ weight, grad[:kept].T @ x[:kept], None


def int4(x, q, scales, zeros, slip, group_size):
    rows = torch.arange(x.shape[1]) // (group_size << slip)
    return x @ ((q.T - zeros[rows]) * scales[rows])


def experts(x, weights, offsets, slip):
    owners = torch.bucketize(torch.arange(len(x)), offsets.contiguous(), right=not slip)
    out = x.new_zeros(len(x), weights.shape[1])
    for expert in owners.unique():
        out[owners == expert] = x[owners == expert] @ weights[expert].T
    return out


def mxfp8(a, b, scale_a, scale_b, slip):
    x, y = (s.float().repeat_interleave(32, 1) for s in (scale_a, scale_b))
    return ((a.float() * x) @ (b.float() * y.T.roll(slip, 0))).bfloat16()


SIGNATURES = {
    "linear with gradients": (
        lambda slip: lambda x, weight: Linear.apply(x, weight, slip),
        {"call": "linear", "autograd": True},
        "the gradient of B|gradient=b",
    ),
    "out": (
        lambda slip: lambda a, b, c: c[slip:].copy_((a @ b)[slip:]) is None or None,
        {"out": True},
        "poison",
    ),
    "packed int4": (
        lambda slip: lambda x, q, s, z, group_size: int4(x, q, s, z, slip, group_size),
        {
            "dtype": "w4a16",
            "activations": "f32",
            "group": 32,
            "zero_points": "subtracted",
            "pack": lambda q, scales, zeros: (q.float(), scales, zeros),
        },
        "quantized",
    ),
    "grouped": (
        lambda slip: lambda *operands: experts(*operands, slip),
        {"call": "linear", "ragged": "M"},
        "grouped",
    ),
    "block-scaled": (lambda slip: lambda *x: mxfp8(*x, slip), {"dtype": "mxfp8"}, "block-scaled"),
    "fused": (
        lambda slip: lambda a, b, bias=0: (a @ b + bias * (1 - slip)).relu(),
        {"activation": "relu", "epilogue": "bias"},
        "fused",
    ),
}


@pytest.mark.parametrize(("make", "declaration", "says"), SIGNATURES.values(), ids=SIGNATURES)
@pytest.mark.usefixtures("few_trials")
@pytest.mark.slow
def test_a_real_signature_passes_and_its_slip_is_found(make, declaration, says):
    check(make(0), **declaration)
    with pytest.raises(AssertionError, match=says):
        check(make(1), **declaration)


def only_halves(a, b):
    assert a.itemsize == 2
    return (a.float() @ b.float()).to(a.dtype)


def whole_tiles(a, b):
    assert len(b) % 16 == 0
    return a @ b


@pytest.mark.parametrize(
    ("function", "line"),
    [
        (F.linear, 'declare(call="linear")'),
        (lambda a, b, out: None, "declare(out=True)"),
        (only_halves, 'declare(dtypes=["f16", "bf16"])'),
        (whole_tiles, "declare(multiples=(1, 1, 16))"),
    ],
)
@pytest.mark.usefixtures("first_failure")
def test_the_message_gives_the_declaration_to_add(function, line):
    with pytest.raises((AssertionError, ValueError)) as raised:
        check(function)
    assert line in " ".join(str(raised.value).split())


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"device": "abacus"}, "abacus"),
        ({"dtype": "f17"}, "unknown dtype"),
        ({"call": "conv"}, "unknown call"),
        ({"dtype": "tf32"}, "nothing could be checked: the backend has no reduced"),
    ],
)
def test_bad_input_is_one_error(options, says):
    with pytest.raises(ValueError, match=says):
        check(torch.mm, **options)


def test_code_that_cannot_be_edited_gets_declarations_from_outside():
    wide, narrow = (declare(dtypes=name)(torch.mm) for name in ("f64", "f16"))
    check_kernel(wide, effort=0.05)
    with pytest.raises(ValueError, match="nothing could be checked"):
        check_kernel(narrow, dtype="f64")


@pytest.fixture
def package(tmp_path, monkeypatch):
    (folder := tmp_path / "ourlib" / "ops").mkdir(parents=True)
    (folder.parent / "__init__.py").write_text("")
    (folder / "__init__.py").write_text("from .gemm import matmul")
    (folder / "tiles.py").write_text("def dot(a, b): return a @ b")
    (folder / "gemm.py").write_text(
        "import torch\nfrom .tiles import dot\n"
        "def matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor: return dot(a, b)\n"
        "torch.library.custom_op('ourlib::mm', matmul, mutates_args=())\n"
    )
    monkeypatch.chdir(tmp_path)
    yield
    for name in [name for name in sys.modules if name.startswith("ourlib")]:
        del sys.modules[name]


@pytest.mark.parametrize(
    "text",
    [
        "ourlib.ops.gemm:matmul",
        "ourlib.ops:gemm.matmul",
        "ourlib/ops/gemm.py:matmul",
        "ourlib.ops:torch.ops.ourlib.mm",
        "torch.ops.aten.mm",
        "torch.ops.aten:mm",
    ],
)
def test_a_kernel_is_named_by_its_module_its_file_or_its_operator(cpu, package, text):
    assert run_case("gemm.plain", cpu, "f32", load_kernel(cpu, text)).status == "pass"


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("ourlib.nowhere:mm", "No module named 'ourlib.nowhere'"),
        ("ourlib.ops.gemm:mm", "has no 'mm'; it defines matmul"),
        ("torch.ops.theirs.mm", "name the module that registers it"),
    ],
)
def test_a_name_that_leads_nowhere_is_one_error(cpu, package, text, says):
    with pytest.raises(LoadError, match=says):
        load_kernel(cpu, text)


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"activation": "relu", "autograd": True}, "gradients through an activation"),
        ({"activation": "relu", "ragged": "K"}, "groups along N or K"),
        ({"activation": "relu", "dtypes": "f64"}, "an activation in f64"),
        ({"ragged": "M", "batch_invariant": True}, "batch invariance of a grouped"),
        ({"ragged": "M", "dtypes": "c64"}, "groups in c64"),
        ({"dtypes": "w4a16", "takes": "groups of 512"}, "groups of 512"),
        ({"dtypes": "w8a16", "batch": True}, "a batch with"),
        ({"arithmetic": "tf32"}, "not by dtype"),
        ({"activations": "i8"}, "unknown type of activations 'i8'"),
        ({"dtypes": "w4a16", "takes": "a short group"}, "did you mean 'a short last group'"),
    ],
)
def test_what_would_go_unchecked_is_refused(options, says):
    with pytest.raises(ValueError, match=says):
        declare(**options)


def test_keywords_add_to_a_declaration_and_any_operation_may_return_f32():
    @declare(dtypes="bf16", activation="relu")
    def fused(a, b):
        assert a.numel()
        return (a.float() @ b.float()).relu()

    check_kernel(fused, empty=False, effort=0.2)


def test_a_wrong_signature_is_told_with_the_call_that_was_made():
    with pytest.raises(AssertionError, match=r"called as kernel\(a, q, scales\)"):
        check_kernel(lambda x, q: x, dtype="w4a16")


def when_large(change, least=(1024, 1024, 1024)):
    def gemm(a, b):
        sides = len(a), b.shape[1], len(b)
        return change(a, b) if all(map(int.__ge__, sides, least)) else a @ b

    return gemm


@pytest.mark.parametrize(
    ("function", "says"),
    [
        (when_large(lambda a, b: a.bfloat16().float() @ b), "less precise than declared"),
        pytest.param(
            when_large(lambda a, b: a[:, 1:] @ b[1:], (2, 2049, 2049)),
            "wrong answer",
            marks=pytest.mark.slow,
        ),
        pytest.param(
            when_large(lambda a, b: (a @ b).roll(1, 1), (16, 32769, 16)),
            "wrong answer",
            marks=pytest.mark.slow,
        ),
    ],
    ids=["bf16 in a prefill", "a term lost in a large layer", "columns moved in logits"],
)
@pytest.mark.usefixtures("few_trials", "first_failure")
def test_a_fault_that_needs_a_models_sizes_is_found(function, says):
    with pytest.raises(AssertionError, match=says):
        check(function)


def test_it_gets_the_sweep_of_its_own_operation(monkeypatch):
    ran = []
    monkeypatch.setattr(checking, "_run", lambda specs, *_: ran.extend(specs) or [])
    with pytest.raises(ValueError, match="nothing could be checked"):
        check(torch.mm, ("f32", "w4a16"))
    ids = {spec.requirement.id for spec in ran}
    assert {"gemm.sweep", "gemm.sweep.quantized", "tolerance.probe.quantized"} <= ids


def through_torch(x, q, scales):
    """A bf16 Linear(20, 4) is inside torch's listed crash, which not every CPU has."""
    if x.shape[1] % 16 and x.shape[1] > 16 and min(len(x), len(q)) >= 4:
        torch._weight_int8pack_mm(x, q, scales.reshape(-1))
        ctypes.string_at(0)
    return (x.float() @ q.float().T * scales.float()).to(x.dtype)


@pytest.mark.usefixtures("few_trials")
def test_a_crash_is_not_excused_by_a_listed_bug_and_the_caller_lives():
    with pytest.raises(AssertionError, match=r"(?s)crash or hang.*the process died"):
        check(through_torch, "w8a16", group=0, activations="bf16")
