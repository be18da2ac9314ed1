"""An unedited function or module as a kernel."""

import re

import pytest

from tests.running import make_case, run_case
from xconform.conformance.catalogue import catalogue
from xconform.conformance.engine.settings import Settings
from xconform.conformance.engine.space.fitting import fit
from xconform.conformance.harness.options import Options
from xconform.conformance.harness.worker.planning import Target
from xconform.devices.files import LoadError
from xconform.kernels import Arithmetic, DType, declare
from xconform.kernels.arrangement import COLUMN, Arrangement
from xconform.kernels.kernel import KernelUnusable

GIVEN = Settings(shapes=((5, 7, 3), (8, 8, 8), (1, 9, 33), (4, 4, 0), (0, 3, 2), (5, 7, 3)))

SOUND = {
    "operator": "gemm = torch.matmul",
    "f32 result": "def gemm(a, b): return a.float() @ b.float()",
    "f64 result": "def gemm(a, b): return a.double() @ b.double()",
    "transposed result": "def gemm(a, b): return (b.T @ a.T).T",
    "negated view": "def gemm(a, b): return torch._neg_view(-a @ b)",
    "numpy": "def gemm(a, b): return torch.from_numpy(a.numpy() @ b.numpy())",
    "prints": "def gemm(a, b): print(a); return a @ b",
    "module": """
        class gemm(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.one = torch.nn.Parameter(torch.ones(()))
            def forward(self, a, b): return a @ b * self.one
    """,
    "cropped result": """
        def gemm(a, b):
            wide = a.new_zeros(len(a) + 3, b.shape[1] + 5)
            wide[3:, 5:] = a @ b
            return wide[3:, 5:]
    """,
    "counts on a new tensor's offset": """
        def gemm(a, b):
            c = a.new_empty(len(a), b.shape[1])
            c.as_strided((c.numel(),), (1,), 0).copy_((a @ b).flatten())
            return c
    """,
    "keeps a clean workspace": """
        kept = {}
        def gemm(a, b):
            shape = len(a), b.shape[1]
            if shape not in kept:
                kept[shape] = a.new_zeros(shape)
            c = kept[shape].add_(a @ b).clone()
            kept[shape].zero_()
            return c
    """,
}


@pytest.mark.parametrize("source", SOUND.values(), ids=SOUND)
def test_sound_kernel_passes(cpu, load, source):
    kernel = load(source)
    for requirement in ("gemm.shape.given", "gemm.state.shared-input"):
        record = run_case(requirement, cpu, "f16", kernel, GIVEN)
        assert record.status == "pass", record.message


@pytest.mark.parametrize(
    ("body", "says"),
    [
        ("c = a.new_empty(m, n); c[1:] = a[1:] @ b", "still hold the poison"),
        ("c = torch.empty(m * n).view(m, n); c[1:] = a[1:] @ b", "NaN"),
        ("c = torch.empty(m, n); c[:] = a @ b; past(c)", "outside the output.*1 past its end"),
        ("c = torch.zeros(m, n); c += a @ b; past(c)", "outside the output.*1 past its end"),
        ("c = a @ b; b.neg_()", "of the input b were changed"),
        ("assert m > 5, 'too few rows'; c = a @ b", "too few rows"),
        ("c = a @ b if m > 5 else sys.exit(0)", r"sys.exit\(0\)"),
    ],
)
@pytest.mark.usefixtures("few_trials")
def test_fault_is_an_ordinary_failure(cpu, load, body, says):
    kernel = load(f"""
        import ctypes, sys
        def past(c): ctypes.memset(c.data_ptr() + c.nbytes, 0, 4)
        def gemm(a, b):
            m, n = len(a), b.shape[1]
            {body}
            return c
    """)
    case = make_case("gemm.shape.given", cpu, "f32", kernel)
    case.attempt(case.fit.plain(5, 7, 3))
    assert re.search(says, case.failures[0].fault.message)


@pytest.mark.parametrize(
    ("result", "says"),
    [
        ("None", "returned None, not a torch.Tensor"),
        ("(a @ b,)", "returned a tuple"),
        ("(a @ b).T", r"shape \(128, 64\) for \(64, 96\) @ \(96, 128\)"),
        ("(a @ b).int()", "returned i32, not f32"),
        ("(a @ b).to('meta')", "on meta, not on cpu"),
        ("(a @ b).short()", "torch.int16"),
        ("undefined", "NameError at mine0.py:3"),
    ],
)
def test_unusable_kernel_gives_one_message_for_all_dtypes(load, result, says):
    kernel = load(f"def gemm(a, b): return {result}")
    messages = set()
    for dtype in (DType.F32, DType.F16, DType.BF16):
        with pytest.raises(KernelUnusable, match=says) as raised:
            fit(kernel, dtype)
        messages.add(str(raised.value))
    assert len(messages) == 1


def test_fault_of_the_very_first_call_is_not_lost(cpu, load):
    kernel = load("calls = []\ndef gemm(a, b): calls.append(1); return a @ b * (len(calls) > 1)")
    record = run_case("gemm.plain", cpu, "f32", kernel)
    assert record.status == "flaky"
    assert "its first call" in record.message


def test_one_unusable_dtype_leaves_the_others(cpu, load):
    kernel = load("def gemm(a, b): assert a.dtype is torch.half; return a @ b")
    assert run_case("gemm.plain", cpu, "f32", kernel).status == "fail"
    assert run_case("gemm.plain", cpu, "f16", kernel).status == "pass"


@pytest.mark.parametrize(
    ("source", "says"),
    [
        ("gemm = 3", "is of type int"),
        ("def gemm(a, b, c): pass", r"takes \(a, b, c\)"),
        ("class gemm(torch.nn.Module):\n def forward(self, x): pass", r"takes \(self, x\)"),
        ("class gemm:\n def __init__(self, tile): pass", "cannot be made without arguments"),
        ("@declare(layouts='diagonal')\ndef gemm(a, b): pass", "unknown layout 'diagonal'"),
        ("@declare(multiples=0)\ndef gemm(a, b): pass", "multiples=0"),
        ("@declare(arithmetic={'f32': {'bits': 3}})\ndef gemm(a, b): pass", "field 'bits'"),
    ],
)
def test_what_is_no_kernel_is_refused_at_load(load, source, says):
    with pytest.raises(LoadError, match=says):
        load(source)


def test_loading_calls_nothing(load):
    kernel = load("calls = []\ndef gemm(a, b): calls.append(1)")
    kernel.pace(DType.F32), kernel.arithmetic(DType.F32)
    assert (kernel.name, kernel.origin) == ("mine0.py:gemm", "user")
    assert kernel.source.__globals__["calls"] == []


@pytest.mark.parametrize(
    ("declared", "recipe"),
    [
        ("layouts=('row-major', 'column-major')", {"b": COLUMN}),
        ("layouts={'a': 'padded'}", {"a": Arrangement(pad=3)}),
        ("layouts='Offset'", {"b.offset": 1}),
        ("layouts='any'", {"a": Arrangement(step=2)}),
        ("batch=True", {"batch": ((3,), (3,))}),
        ("batch='broadcast'", {"batch": ((2, 3), ())}),
        ("epilogue='bias'", {"bias": "row"}),
        ("epilogue='addmm'", {"bias": "full", "alpha": 2.0, "beta": -3.0}),
    ],
)
def test_only_what_is_declared_is_taken(cpu, load, declared, recipe):
    source = """
        def gemm(a, b, c=0, alpha=1, beta=1):
            return alpha * (a @ b) + beta * c
    """
    recipe = {"size": (5, 6, 7), **recipe}
    assert not fit(load(source), DType.F32).takes(recipe)
    kernel = load(f"\n        @declare({declared}){source}")
    case = make_case("gemm.plain", cpu, "f32", kernel)
    case.attempt(case.fit.problem(recipe))
    assert case.failures == []


def test_fp8_kernel_gets_its_scales_layout_and_multiples(cpu, load):
    kernel = load("""
        @declare(dtypes="fp8", layouts={"b": "column-major"}, multiples=(1, 16, 32), empty=False)
        def gemm(a, b, scale_a, scale_b):
            assert b.T.is_contiguous() and b.shape[0] % 32 == b.shape[1] % 16 == 0
            return a.float() @ b.float() * scale_a * scale_b
    """)
    assert fit(kernel, DType.E4M3).multiples == (1, 16, 32)
    assert run_case("gemm.plain", cpu, "e4m3", kernel).status == "pass"
    assert run_case("gemm.plain", cpu, "f32", kernel).status == "unsupported"


@pytest.mark.usefixtures("few_trials")
def test_tf32_fails_until_it_is_declared_as_the_message_says(cpu, load):
    source = """def gemm(a, b):
    a, b = ((x.view(torch.int32) & -8192).view(torch.float32) for x in (a, b))
    return a @ b"""
    remedy = 'declare(arithmetic={"f32": "tf32"})'
    probe, settings = "tolerance.probe.input-bits", Settings(shapes=((32, 32, 32),))
    assert remedy in run_case(probe, cpu, "f32", load(source), settings).message
    declared = load(f"@{remedy}\n{source}")
    assert declared.arithmetic(DType.F32) == Arithmetic.standard(DType.TF32)
    assert run_case(probe, cpu, "f32", declared, settings).status == "pass"


def test_declare_leaves_the_function_as_it_is():
    def gemm(a, b):
        return a * b

    assert declare(dtypes="f16")(gemm) is gemm


def test_kernel_that_holds_every_term_gets_no_large_problem(load):
    found = fit(load("def gemm(a, b): return (a[:, :, None] * b).sum(1)"), DType.F32)
    assert found.kernel.pace(DType.F32).seconds(found.plain(1024, 1024, 1024)) > 10


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ("a @ b", "pass"),
        pytest.param("a @ b * (a.dim() < 3 or len(a) < 2**16)", "fail", marks=pytest.mark.slow),
        ("(a.dim() > 2 and time.sleep(len(a) / 5000)) or a @ b", "unsupported"),
    ],
)
@pytest.mark.usefixtures("few_trials")
def test_only_a_kernel_that_loops_over_the_batch_is_spared_large_ones(cpu, load, body, status):
    kernel = load(f"import time\n@declare(batch=True)\ndef gemm(a, b): return {body}")
    assert run_case("gemm.batch.many", cpu, kernel=kernel).status == status


def test_a_transposed_result_is_no_failure_of_the_workload(cpu, load):
    record = run_case("performance.workload", cpu, kernel=load(SOUND["transposed result"]))
    assert (record.status, "row-major" in record.message) == ("unsupported", True)


STATEFUL = {
    "one buffer for each size": "c = kept.setdefault((len(a), b.shape[1]), a @ b).copy_(a @ b)",
    "cached by address": "c = kept.setdefault((a.data_ptr(), b.data_ptr()), a @ b).clone()",
    "cached by size": "c = kept.setdefault((*a.shape, *b.shape), a @ b).clone()",
}


@pytest.mark.parametrize("body", STATEFUL.values(), ids=STATEFUL)
@pytest.mark.usefixtures("few_trials")
def test_state_is_checked_on_given_shapes(cpu, load, body):
    kernel = load(f"kept = {{}}\ndef gemm(a, b):\n    {body}\n    return c")
    settings = Settings(shapes=((24, 40, 56),), effort=0.02)
    options = Options(("cpu",), (), (DType.F32,), (), (), None, settings)
    rows = (row for row in catalogue().values() if row.id.startswith("gemm.state."))
    specs = [x for row in rows for x in Target("cpu", "cpu", cpu, [kernel]).specs(row, options)]
    records = (run_case(x.requirement.id, cpu, "f32", kernel, settings) for x in specs)
    assert any(record.status in ("fail", "flaky") for record in records)
