"""What a first run on a card that we do not have rests on. `make test-vendors` has whole runs."""

import sys
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.plugins.outcomes import Run, double
from tests.running import make_case, run_case, xconform
from xconform.conformance.engine.judge.screen import screen
from xconform.conformance.engine.run import sandbox
from xconform.conformance.engine.space.line import Line
from xconform.conformance.known import known_bugs
from xconform.devices import registry
from xconform.devices.pytorch import native, toolchain
from xconform.devices.pytorch.operators import Source
from xconform.devices.pytorch.workbench import TorchWorkbench
from xconform.devices.xpu import XpuDevice
from xconform.kernels import DType
from xconform.reports.model import files

# By chip: a problem that its library declines with the options named, or else one that it takes.
PROBLEMS = {
    "sm75": {
        "bf16 8x8x8 out_dtype=f32": "a result in f32",
        "f16 8x8x8 out_dtype=f32": None,
        "quantized w4a16 8x16x32": "every problem",
    },
    "sm120": {
        "e4m3 16x16x16 out_dtype=f32 row-scales=yes": "a result in f32 and row scales",
        "e4m3 16x16x16 row-scales=yes": None,
        "block-scaled mxfp4 16x16x32": "every problem",
    },
    "gfx942": {
        "grouped e4m3fnuz 32x16x16 a=round16+pad16 b=column-major": "A padded",
        "grouped e4m3fnuz 32x16x16 b=column-major": None,
    },
}


def given(folder, chip, lines):
    device, env = double(chip)
    run = Run(folder, device, "-n0", "--kernel=native", *(f"--problem={x}" for x in lines), env=env)
    assert run.faults() == []
    points = (x for case in run.cases.values() for x in case["series"].get("given", ()))
    refusals = {x["problem"]: x.get("refused") for x in points}
    whole = {case["dtype"]: case["message"] for case in run.cases.values()}
    parsed = map(Line.parse, lines)
    return run, [refusals.get(str(x), whole[x.product.dtype]) for x in parsed]


@pytest.mark.parametrize("chip", PROBLEMS)
def test_what_a_card_declines_is_found_by_asking(tmp_path, chip):
    run, refusals = given(tmp_path, chip, PROBLEMS[chip])
    expected = [x and f"the library declines {x}" for x in PROBLEMS[chip].values()]
    assert [x and x.partition(":")[0] for x in refusals] == expected
    last = " ".join(run.done.stdout.partition("First run: ")[2].split())
    assert last.startswith("the cuda plugin has never run on an")
    assert "0 new findings of wrong answers or crashes." in last
    assert f"who need no other: {tmp_path / 'results.json'}" in last


def test_a_first_run_leaves_its_results_unasked(tmp_path):
    device, env = double("sm75")
    told = xconform("run", device, "-n0", "--problem=f32 8x8x8", cwd=tmp_path, env=env).stdout
    (file,) = tmp_path.glob("xconform-reproducers/results-*.json")
    assert file.name in told
    assert files.load(file).devices[0].untried == "an NVIDIA GPU other than Hopper"


def test_a_b200_is_not_given_what_it_would_get_wrong_or_crash_on(tmp_path):
    lines = ["block-scaled mxfp4 16x16x32 out_dtype=f16", "grouped e4m3 32x16x16 b=column-major"]
    _, refusals = given(tmp_path, "sm100", [*lines, "block-scaled mxfp4 16x16x32"])
    assert [bool(reason) for reason in refusals] == [True, True, False]


def test_torchs_own_cuda_source_has_its_bugs_on_rocm_too():
    amd = SimpleNamespace(type="cuda", facts=SimpleNamespace(versions={"torch": "", "hip": ""}))
    here = {bug.id for bug in known_bugs() if bug.belongs_to(amd)}
    assert {"torch-int8pack-cuda-column-major", "torch-int8pack-cuda-empty"} <= here
    assert not any(id.startswith("cublas") for id in here)


@pytest.mark.parametrize(
    ("architecture", "dtype", "compiles", "on_units"),
    [(75, "f16", True, False), (75, "i8", False, False), (90, "f16", True, True)],
)
def test_triton_claims_only_what_its_code_has(monkeypatch, architecture, dtype, compiles, on_units):
    triton = pytest.importorskip("triton")
    target = triton.backends.compiler.GPUTarget("cuda", architecture, 32)
    driver = SimpleNamespace(
        get_current_target=lambda: target,
        get_current_device=lambda: architecture,
        get_current_stream=lambda device: 0,
    )
    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    monkeypatch.setattr(toolchain, "triton_fault", lambda place: None)
    monkeypatch.setattr(torch.cpu, "device", nullcontext, raising=False)
    dot = toolchain.triton_dot.__wrapped__(torch.device("cpu"), DType(dtype))
    assert (dot.fault is None, dot.on_matrix_units) == (compiles, on_units)


@pytest.mark.parametrize("fault", ["there is no gcc", None])
@pytest.mark.usefixtures("few_trials")
def test_a_product_that_torch_compiles_needs_a_compiler(monkeypatch, fault):
    device, scope = registry.open_device("cpu"), {"__name__": "triton.runtime.build"}
    exec("def build():\n    raise RuntimeError('Failed to find C compiler')", scope)
    monkeypatch.setitem(sys.modules, "building", SimpleNamespace(**scope))
    usual, compiled = device.native_source, Source("__import__('building').build()")
    device.native_source = lambda problem: compiled if problem.k == 1 else usual(problem)
    monkeypatch.setattr(native, "triton_fault", lambda place: fault)
    record = run_case("gemm.shape.small", device)
    is_blamed = any(not sighting.upstream for sighting in record.findings)
    assert (is_blamed, "no gcc" in "".join(record.notes)) == (not fault, bool(fault))


def test_large_operands_are_made_by_operators_that_ascends_cores_have_in_int16():
    """aclnnIndex has none. GatherV2 and GatherElements do (hicann/ops-nn, index/)."""
    used = set()

    class Watch(TorchDispatchMode):
        @classmethod
        def _should_skip_dynamo(cls):
            return False

        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            used.add(operator.overloadpacket.__name__)
            return operator(*args, **kwargs or {})

    device = registry.open_device("cpu")
    device.workbench = lambda: TorchWorkbench(device)
    line = replace(Line.parse("f16 40x50x60"), picked=True, data=1)
    with Watch():
        screen(make_case("gemm.sweep", device, "f16").subject, [line], lambda _: None, trace=False)
    assert {x for x in used if "index" in x or "gather" in x} == {"gather", "index_select"}


def test_where_a_fork_is_unsafe_the_sandbox_is_spawned(monkeypatch):
    monkeypatch.setattr(sandbox, "CAN_FORK", False)
    box = sandbox.Sandbox(lambda: None, inherits=True)
    assert not box.inherits
    methods = []
    monkeypatch.setattr(
        sandbox.multiprocessing, "get_context", lambda x: methods.append(x) or 1 / 0
    )
    with pytest.raises(ZeroDivisionError):
        box.run(1, print, print)
    assert methods == ["spawn"]


def test_an_intel_gpu_is_kept_to_the_memory_that_is_free():
    device, shares = object.__new__(XpuDevice), []
    device.index, device.module = (
        0,
        SimpleNamespace(
            mem_get_info=lambda index: (4, 16),
            set_per_process_memory_fraction=lambda share, index: shares.append(share),
        ),
    )
    device._keep_to_free_memory()
    assert 0.2 < shares[0] <= 0.25
