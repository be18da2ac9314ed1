"""Inductor's templates, through the one that runs on a CPU."""

import re

import pytest
import torch

from tests.running import make_case, run_case
from xconform.conformance.catalogue import catalogue
from xconform.conformance.engine.settings import Settings
from xconform.conformance.engine.space.fitting import fit
from xconform.conformance.engine.space.line import Line
from xconform.conformance.harness.options import Options
from xconform.conformance.harness.worker.planning import Target
from xconform.devices import Unsupported
from xconform.devices.pytorch.inductor import cutlass as torch_cutlass
from xconform.devices.pytorch.inductor.kernel import (
    TEMPLATES,
    FellBack,
    InductorKernel,
    launched_template,
)
from xconform.devices.pytorch.inductor.plain import CompiledKernel
from xconform.kernels import DType
from xconform.kernels.arrangement import COLUMN

TRITON, CUTLASS, CPP = TEMPLATES
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture
def kernel(cpu):
    kernel = InductorKernel(cpu, CPP)
    if reason := kernel._missing(DType.F32):
        pytest.skip(reason)
    return kernel


@pytest.mark.slow
def test_template_runs_and_is_proved(cpu, kernel):
    record = run_case("gemm.compiled.template", cpu, "f32", kernel)
    assert record.status == "pass", record.message
    assert record.measurements["generated kernel"].startswith("cpp_fused")


def test_one_compile_serves_other_sizes_and_its_script_needs_only_torch(cpu, monkeypatch):
    kernel = CompiledKernel(cpu)
    if reason := kernel.refuses(Line.parse("f32 8x8x8 allocate=yes").product):
        pytest.skip(reason)
    compiles = []
    monkeypatch.setattr(kernel, "verify", lambda *seen: compiles.append(seen))
    case = make_case("gemm.compiled.epilogue", cpu, "f32", kernel)
    leader = case.fit.mix({"size": (33, 40, 24), "b": COLUMN}, {})
    assert case.attempt(leader)
    case.follow(leader, shares=0.5)
    assert not case.failures
    assert len({problem.size for problem in case.problems}) > 10 > 3 * len(compiles) > 0
    source = kernel.source(leader.product, "dynamic")
    names = {"torch": torch, "a": torch.ones(3, 4), "b": torch.ones(4, 5)}
    exec(compile("\n".join(source.setup), __file__, "exec"), names)
    assert eval(source.call, names).eq(4).all()


def test_a_rewrite_that_was_not_applied_is_no_pass(cpu):
    with pytest.raises(Unsupported, match="did not rewrite"):
        CompiledKernel(cpu).verify(None, "folded-bias", generated("    extern_kernels.mm(a, b)"))


def test_forced_fallback_fails(cpu, kernel, monkeypatch):
    monkeypatch.setattr(kernel, "options", lambda tuned: {"max_autotune_gemm_backends": "ATEN"})
    record = run_case("gemm.plain", cpu, "f32", kernel)
    assert record.status == "fail"
    assert re.search("fell back to extern_kernels.bmm", record.message)
    assert kernel.route(make_case("gemm.plain", cpu, "f32", kernel).fit.plain(64, 128, 96)) is None


def generated(*lines):
    defined = (
        "triton_tem_fused_mm_0 = async_compile.triton('')\ncutlass_12ab = async_compile.cuda()"
    )
    return "\n".join([defined, "def call(args):", *lines, "def benchmark_compiled_module():"])


@pytest.mark.parametrize(
    ("template", "launch", "name"),
    [
        (TRITON, "    triton_tem_fused_mm_0.run(a, b, out)", "triton_tem_fused_mm_0"),
        (CUTLASS, "    cutlass_12ab.cutlass_12ab(c_void_p(a.data_ptr()))", "cutlass_12ab"),
    ],
)
def test_proof_needs_a_launch_and_no_library_call(template, launch, name):
    assert launched_template(template, generated(launch)) == name
    for lines in ([], [f"#{launch}"], [launch, "    extern_kernels.addmm(c, a, b)"]):
        with pytest.raises(FellBack):
            launched_template(template, generated(*lines))


def test_tf32_counts_only_where_the_template_has_it_on():
    code = "ALLOW_TF32 : tl.constexpr = {}\n" + generated("    triton_tem_fused_mm_0.run(a, b)")
    assert launched_template(TRITON, code.format(True), DType.TF32)
    with pytest.raises(Unsupported, match="leaves tf32 off"):
        launched_template(TRITON, code.format(False), DType.TF32)


def test_tf32_problems_are_large_enough_for_the_mode_and_still_ragged(cpu, monkeypatch):
    kernel = InductorKernel(cpu, TRITON)
    monkeypatch.setattr(kernel, "_missing", lambda dtype: None)
    monkeypatch.setattr(cpu, "lacks", lambda dtype: None)
    found = fit(kernel, DType.TF32)
    assert min(found.plain(64, 128, 96).size[1:]) >= 512
    for problem in (line.product for line in catalogue()["gemm.compiled.tails"].ahead(found)):
        assert min(problem.n, problem.k) >= 512
        assert all(side % 2 for side in problem.size)


def test_cutlass_package_is_laid_out_as_a_checkout(tmp_path, monkeypatch):
    package = tmp_path / "site-packages"
    (package / "cutlass_library/source/include/cutlass").mkdir(parents=True)
    monkeypatch.delenv("TORCHINDUCTOR_CUTLASS_DIR", raising=False)
    monkeypatch.setattr(torch_cutlass, "_package", lambda: package)
    checkout = torch_cutlass.cutlass_checkout(tmp_path / "cache")
    assert torch_cutlass.cutlass_checkout(tmp_path / "cache") == checkout
    assert (checkout / "include/cutlass").is_dir()
    assert (checkout / "python/cutlass_library/source").is_dir()


def test_cutlass_is_told_of_the_problems_to_compile_ahead(cpu, monkeypatch):
    kernel = InductorKernel(cpu, CUTLASS)
    monkeypatch.setattr(kernel, "_missing", lambda dtype: None)
    options = Options((), (), (DType.F16, DType.F32), (), (), None, Settings())
    for requirement in catalogue().values():
        list(Target("cpu", "cpu", cpu, [kernel]).specs(requirement, options))
    assert [problem.form for problem in kernel.expected] == ["mm", "bmm", *["addmm"] * 3]
