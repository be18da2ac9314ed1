"""A listed bug excuses a user's kernel only for what the library's own call got wrong.

The bugs are planted in torch's dispatcher, so no test rests on what this processor has.
"""

import ctypes
import warnings
from contextlib import ExitStack
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from tests.running import make_case, run_case
from xconform.conformance import check_kernel
from xconform.conformance.engine import examining
from xconform.conformance.engine.explain import trials
from xconform.conformance.engine.run.staging import Staged
from xconform.conformance.engine.settings import Settings
from xconform.conformance.engine.space.axes import ValueKind
from xconform.conformance.known import (
    KnownBug,
    raised,
    torch_int8pack_cpu_crash,
    torch_matmul_folded_out,
    torch_mm_amx_nan_leak,
)
from xconform.devices.pytorch import calls
from xconform.devices.pytorch.tensors import tensor
from xconform.devices.user_kernel import kernel_of
from xconform.kernels import Arithmetic, DType, Problem, declare
from xconform.kernels.arrangement import COLUMN
from xconform.kernels.operations import BlockScaled, Fused, Grouped, Quantized
from xconform.reports.model.effects import ERROR, WRONG

ODD_K = KnownBug(
    title="mm and _int_mm lose the last term of an odd K",
    package="torch",
    backends=["cpu"],
    effect=WRONG,
    context="*",
    when="odd K, in f32 and i8",
    trigger=lambda problem: problem.k % 2 and problem.dtype in (DType.F32, DType.I8),
    gives=lambda problem, values: values["a"][..., :-1] @ values["b"][..., :-1, :],
    witness=lambda device: True,
)


def product(a, b):
    """In NumPy, which no planted bug reaches."""
    with np.errstate(all="ignore"):
        return torch.from_numpy(a.detach().double().numpy() @ b.detach().double().numpy())


def loses_a_term(a, b):
    k = len(b) - (len(b) % 2 if a.dtype in (torch.float32, torch.int8) else 0)
    return product(a[:, :k], b[:k]).to(torch.int32 if a.dtype is torch.int8 else a.dtype)


@pytest.fixture
def plant(monkeypatch):
    """Lists a bug, and replaces torch's CPU kernels for some operators."""
    monkeypatch.setattr(trials, "_NOMINAL_SECONDS", -1)  # the rule of a fault does not matter here
    with ExitStack() as stack, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        library = stack.enter_context(torch.library._scoped_library("aten", "IMPL"))

        def planted(bug, **operators):
            monkeypatch.setattr(examining, "known_bugs", lambda: [bug])
            for name, kernel in operators.items():
                library.impl(name, kernel, "CPU")

        yield planted


def is_excused(cpu, function, dtype="f32", row="gemm.plain", values=ValueKind.WHOLE, **recipe):
    """Of a problem that must fail."""
    case = make_case(row, cpu, dtype, kernel_of(cpu, function, "mine"))
    line = case.fit.line({"size": (5, 6, 7), **recipe}, values=values)
    assert not all(case.attempt(replace(line, data=data)) for data in range(1, 9))
    case.ledger.examiner.state.close()
    return case.failures[0].known


@torch.library.custom_op("listed::mm", mutates_args=())
def custom_operator(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return a @ b


CALLERS = {
    "plain": lambda a, b: a @ b,
    "transposed": lambda a, b: torch.mm(b.T, a.T).T,
    "linear": lambda a, b: F.linear(a, b.T),
    "by rows": lambda a, b: torch.cat([a[:2] @ b, a[2:] @ b]),
    "scaled": lambda a, b: (a / 4) @ b * 4,
    "custom operator": lambda a, b: custom_operator(a, b),
    "compiled": torch.compile(lambda a, b: a @ b, backend="eager", fullgraph=True, dynamic=True),
}


@pytest.mark.parametrize("name", CALLERS)
def test_a_kernel_that_calls_into_a_bug_is_excused(cpu, plant, name):
    plant(ODD_K, mm=loses_a_term)
    assert is_excused(cpu, CALLERS[name])


@pytest.mark.parametrize(("dtype", "function"), [("f32", torch.matmul), ("i8", torch._int_mm)])
@pytest.mark.usefixtures("few_trials")
@pytest.mark.slow
def test_a_wrapper_shows_no_listed_bug_as_new(cpu, plant, dtype, function):
    plant(ODD_K, mm=loses_a_term, _int_mm=loses_a_term)
    kernel = kernel_of(cpu, declare(dtypes=dtype)(lambda a, b: function(a, b)), "mine")
    for row in ("gemm.shape.small", "gemm.values.int8" if dtype == "i8" else "gemm.values.zeros"):
        record = run_case(row, cpu, dtype, kernel, settings=Settings(effort=0.2))
        assert (record.status, record.known) == ("fail", ODD_K.title)


def test_it_is_the_call_that_must_meet_the_trigger_and_not_the_kernels_problem(cpu, plant):
    plant(ODD_K, mm=loses_a_term)
    assert is_excused(cpu, lambda a, b: (a.float() @ b.float()).half(), "f16")
    assert is_excused(cpu, lambda a, b: a[:, :1] @ b[:1] + a[:, 1:] @ b[1:], size=(5, 6, 8))


def test_a_gradient_is_excused_for_the_calls_that_autograd_makes(cpu, plant):
    plant(ODD_K, mm=loses_a_term)
    function = declare(dtypes="f32", autograd=True)(lambda a, b: a @ b)
    assert is_excused(cpu, function, row="gemm.backward.sizes", size=(5, 7, 9))


def spoiled(c, a):
    if a.shape[1] % 2 and c.numel():
        c[-1, -1] += 3
    return c


def overwrites_a(a, b):
    c = a @ b
    if a.shape[1] % 2:
        a.zero_()
    return c


OWN_FAULTS = {
    "the same fault, with no call": loses_a_term,
    "the same fault, beside a call that is not used": lambda a, b: (a @ b, loses_a_term(a, b))[1],
    "the same fault, in a call outside the trigger": lambda a, b: (
        a[:, : len(b) // 2 * 2] @ b[: len(b) // 2 * 2]
    ),
    "a second wrong element": lambda a, b: spoiled(a @ b, a),
    "a wrong argument": lambda a, b: a @ (b.flip(0) if len(b) % 2 else b),
    "a write to an input": overwrites_a,
}


@pytest.mark.parametrize("name", OWN_FAULTS)
def test_a_fault_of_the_kernels_own_is_not_excused(cpu, plant, name):
    plant(ODD_K, mm=loses_a_term)
    assert not is_excused(cpu, OWN_FAULTS[name])


@pytest.mark.parametrize(
    "change",
    [
        {"witness": lambda device: False},
        {"backends": ["cuda"]},
        {"operations": ["quantized"]},
        {"kernel": lambda kernel: kernel.name == "inductor"},
        {"gives": lambda problem, values: 0 * problem.reference(values)},
    ],
    ids=lambda change: next(iter(change)),
)
def test_the_call_must_be_that_very_bug(cpu, plant, change):
    plant(replace(ODD_K, **change), mm=loses_a_term)
    assert not is_excused(cpu, CALLERS["plain"])


def test_an_error_of_the_interceptor_is_not_hidden(cpu, plant, monkeypatch):
    def forgiving(a, b):
        try:
            return a @ b
        except ZeroDivisionError:
            return loses_a_term(a, b)

    plant(ODD_K, mm=loses_a_term)
    monkeypatch.setattr(calls, "_layout", lambda tensor: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        is_excused(cpu, forgiving)


@pytest.mark.parametrize("then", ["nothing", "a wrong element", "an error"])
def test_an_error_is_excused_if_the_kernel_is_right_without_it(cpu, plant, then):
    def raising(a, b):
        return torch.ones(2).view(3) if len(b) % 2 else loses_a_term(a, b)

    def kernel(a, b):
        c = a @ b
        if then == "an error":
            raising(a, b)
        return spoiled(c, a) if then == "a wrong element" else c

    errors = raised(lambda: torch.ones(2).view(3))
    plant(replace(ODD_K, effect=ERROR, gives=None, witness=lambda device: errors), mm=raising)
    assert is_excused(cpu, kernel) == (then == "nothing")


@pytest.mark.parametrize("effect", [ERROR, WRONG])
def test_outside_its_limits_the_library_may_raise_but_not_be_wrong(cpu, plant, monkeypatch, effect):
    def mm(a, b):
        return torch.ones(2).view(3) if effect == ERROR and len(b) % 2 else loses_a_term(a, b)

    errors = raised(lambda: torch.ones(2).view(3))
    plant(replace(ODD_K, effect=effect, witness=lambda device: errors), mm=mm)
    monkeypatch.setattr(cpu.native, "refuses", lambda problem: "K must be even")
    assert is_excused(cpu, CALLERS["plain"]) == (effect == WRONG)


@pytest.mark.parametrize("inner", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("operation", ["grouped", "quantized"])
def test_a_dense_bug_is_known_inside_another_operation(cpu, plant, operation, inner):
    """The library leaks NaN in both types, and the listed bug is of bf16."""

    def leaky(a, b):
        leak = 0 * a.roll(-1, 0).sum(1, keepdim=True) if len(a) > 16 and len(b) % 32 else 0
        return (product(a, b) + leak).to(a.dtype)

    @declare(dtypes="bf16", ragged="M")
    def grouped(a, b, offsets):
        groups = zip(b, pairwise([0, *offsets.tolist()]), strict=True)
        return torch.cat([a[i:j].to(inner) @ w.to(inner) for w, (i, j) in groups]).bfloat16()

    @declare(dtypes="w8a16", group=0, activations="bf16")
    def quantized(x, q, scales):
        return (x.to(inner) @ (q.T * scales).to(inner)).bfloat16()

    plant(replace(torch_mm_amx_nan_leak.BUG, witness=lambda device: True), mm=leaky)
    function, dtype = (grouped, "bf16") if operation == "grouped" else (quantized, "w8a16")
    row, one = f"gemm.values.nonfinite.{operation}", {"groups": 1} if operation == "grouped" else {}
    excused = is_excused(cpu, function, dtype, row, ValueKind.NONFINITE, size=(20, 6, 48), **one)
    assert excused == (inner is torch.bfloat16)


def segfault(device):
    ctypes.string_at(0)


def int8_weights(x, q, scales):
    """It crashes on a bf16 Linear(20, 4), as torch's does on some processors."""
    if x.dtype == torch.bfloat16 and x.shape[1] % 16 and x.shape[1] > 16 and min(q.shape) >= 4:
        ctypes.string_at(0)
    return (product(x, q.T) * scales.double().reshape(-1)).to(x.dtype)


@pytest.mark.parametrize("where", ["in its own code", "inside torch"])
def test_a_crash_is_never_excused_and_the_caller_lives(plant, where):
    def through_torch(x, q, scales):
        return torch._weight_int8pack_mm(x.contiguous(), q.contiguous(), scales.reshape(-1))

    plant(replace(torch_int8pack_cpu_crash.BUG, witness=segfault), _weight_int8pack_mm=int8_weights)
    function = through_torch if where == "inside torch" else int8_weights
    with pytest.raises(AssertionError, match="crash or hang"):
        check_kernel(function, dtype="w8a16", group=0, activations="bf16", effort=0.15)


SIZE = {"size": (32, 16, 64)}
CALLS = [
    *(
        Problem.build(DType.F32, SIZE | recipe)
        for recipe in (
            {"a": COLUMN, "out": COLUMN},
            {"bias": "row", "alpha": 2.0, "beta": 0.0},
            {"bias": "full", "inplace": True, "batch": ((2,), (2,))},
            {"call": "matmul", "batch": ((2, 3), ()), "out": COLUMN},
            {"call": "vector", "size": (1, 4, 3)},
            {"call": "vector", "size": (4, 1, 3), "allocate": True},
            {"call": "linear", "bias": "row"},
            {"call": "linear of vectors", "size": (3, 1, 5), "bias": "scalar"},
        )
    ),
    Problem.build(DType.I8, SIZE),
    Problem.build(DType.E4M3, SIZE | {"b": COLUMN, "row scales": True, "bias": "row"}),
    Fused.build(DType.F32, SIZE | {"bias": "row"}),
    Grouped.build(DType.BF16, SIZE | {"groups": 2}),
    Quantized.build(DType.W8A16, SIZE | {"group": 0, "activations": "f32"}),
    Quantized.build(DType.W4A16, SIZE | {"zero points": "added", "scales": COLUMN}),
    BlockScaled.build(DType.E4M3_BLOCK, {"size": (16, 256, 640), "b": COLUMN}),
]


@pytest.mark.parametrize("problem", CALLS, ids=str)
def test_each_operator_is_recognized_as_its_problem_and_mended(cpu, problem):
    """The library is not asked, so this holds for calls that it lacks or gets wrong here."""
    seen, arithmetic = [], Arithmetic.standard(problem.dtype)
    staged = Staged(cpu, problem, problem.whole_numbers(np.random.default_rng(0), arithmetic))
    run = cpu.native_source(problem).ready(staged.call)
    with cpu.intercept(problem, lambda one: not seen.append(one), mend=True):
        result = run()
    (found,) = seen
    assert (type(found), found.dtype, found.size) == (type(problem), problem.dtype, problem.size)
    assert set(found.calls) == set(problem.calls)
    assert getattr(found, "form", None) == getattr(problem, "form", None)
    result = result if problem.allocates else tensor(staged.call.out)
    expected = torch.tensor(staged.expected()).to(result.dtype)
    assert torch.equal(result.double(), expected.double())


def test_matmul_is_seen_whole_since_some_bugs_are_in_how_torch_splits_it(cpu):
    a, b, out = torch.ones(4, 3, 2), torch.ones(2, 5), torch.zeros(4, 5, 3).mT
    with cpu.intercept(CALLS[0], torch_matmul_folded_out.BUG.covers, mend=True):
        torch.matmul(a, b, out=out)
    assert out.eq(2).all()
