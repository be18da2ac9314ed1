"""Sound devices whose arithmetic is unusual pass, and no fault hides behind what they declare."""

from dataclasses import replace

import numpy as np
import pytest

from tests.catching import assert_caught
from tests.doubles import AnyKernel, NumpyDevice, NumpyKernel, device_with
from tests.faults import gemm
from tests.faults.tolerance import declares, stores
from tests.plugins.rdna3 import dot2, wmma
from tests.running import run_case
from xconform.conformance.engine.settings import Settings
from xconform.kernels import Arithmetic, Capability, DType, Kernel, Pace

SLOW = {"pace": lambda self, dtype: Pace(gflops=0.5, launch=0.01)}
RDNA3 = {"multiply": lambda self, call, a, b: wmma(a, b), **SLOW}
INEXACT = declares(exact_sums=False, accumulator_bits=22)

pytestmark = pytest.mark.usefixtures("few_trials")


def divides_by_beta(self, call, product):
    """As in torch's native/mkldnn/xpu/Blas.cpp."""
    alpha, beta = np.float32(call.problem.alpha), np.float32(call.problem.beta)
    return beta * (alpha / beta * product + self.load(call, "c")) if beta else alpha * product


@pytest.mark.parametrize("row", ["gemm.epilogue.scalars", "tolerance.bound.scalars"])
def test_an_epilogue_may_divide_by_beta(row):
    record = run_case(row, device_with(epilogue=divides_by_beta))
    assert record.status == "pass", record.message


@pytest.mark.parametrize(
    ("row", "dtype"), [("tolerance.bound.scalars", "bf16"), ("gemm.epilogue.scalars", "i8")]
)
def test_a_scalar_that_is_right_only_as_a_power_of_two_is_caught(row, dtype):
    def shifts(problem):
        fraction, exponent = np.frexp(problem.alpha)
        return replace(problem, alpha=np.sign(fraction) * 2.0 ** (exponent - 1))

    assert run_case(row, device_with(**gemm.misreads("problem", shifts)), dtype).status == "fail"


def test_the_model_of_rdna3_is_exact_only_on_terms_of_one_sign():
    sums = dot2(np.float32([1, -1]), np.array(24.0), np.array(32.0))
    assert sums[0] == 57
    assert 0 < abs(sums[1] - 55) < 1e-5


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
@pytest.mark.parametrize("row", ["gemm.output.dtype", "tolerance.probe.accumulator"])
@pytest.mark.usefixtures("few_trials")
def test_inexact_sums_fail_unless_they_are_declared(row, dtype):
    assert run_case(row, device_with(**RDNA3), dtype).status == "fail"
    record = run_case(row, device_with(**RDNA3, **INEXACT), dtype)
    assert record.status == "pass", record.message
    assert not record.measurements.get("exact sums")


@pytest.mark.parametrize("row", ["probe.input-bits", "probe.rounding", "range.subnormals"])
def test_probes_need_no_tolerance_on_inexact_sums(row):
    record = run_case(f"tolerance.{row}", device_with(**RDNA3, **INEXACT), "f16")
    assert record.status == "pass", record.message


@pytest.mark.parametrize(
    "fault",
    [f for f in gemm.FAULTS if f.dtype != "i8" and f.requirement.split(".")[1] != "layers"][::3],
    ids=lambda fault: f"{fault.requirement}-{fault.name}",
)
@pytest.mark.slow
def test_no_fault_hides_behind_inexact_sums(fault, monkeypatch):
    def make():
        device = fault.make()
        device.kernel.arithmetic = lambda x: replace(Arithmetic.standard(x), exact_sums=False)
        return device

    assert_caught(replace(fault, make=make), monkeypatch)


def test_integers_and_f64_must_have_exact_sums():
    for dtype in (DType.I8, DType.F64):
        assert replace(Arithmetic.standard(dtype), exact_sums=False).below_floor(dtype)


def takes(**limits):
    return {"capability_for": lambda self, operation, dtype: Capability(**limits)}


@pytest.mark.parametrize(
    ("row", "dtype", "steps", "shapes"),
    [
        ("bound.scalars", "f32", takes(calls=("bias", "linear", "out=")), ()),
        ("bound.same-sign", "f32", takes(most=(512, 512, 64)), ()),
        ("bound.correlated", "f32", takes(most=(512, 512, 64)), ()),
        ("bound.mixed-scales", "f32", takes(calls=("out=",)), ((1, 1, 64),)),
        ("repeatable", "f32", takes(multiples=(256, 1, 1)), ()),
        ("probe.input-bits", "tf32", SLOW, ()),
        ("probe.accumulator", "f32", {}, ((8, 8, 2),)),
        ("probe.rounding", "f16", {}, ((8, 8, 1),)),
        ("range.results", "f32", declares(exponent_bits=5), ()),
    ],
)
def test_a_row_whose_sentence_no_problem_exercises_is_no_pass(row, dtype, steps, shapes):
    settings = Settings(shapes=shapes)
    record = run_case(f"tolerance.{row}", device_with(**steps), dtype, settings=settings)
    assert record.status == "unsupported", record.message


def test_fp8_results_reach_the_ends_of_the_range():
    assert run_case("tolerance.range.results", NumpyDevice(), "e4m3").status == "pass"
    saturating = device_with(**stores(lambda result: np.clip(result, -3e38, 3e38)))
    assert run_case("tolerance.range.results", saturating, "e4m3").status == "fail"


@pytest.mark.parametrize("dtype", ["e4m3fnuz", "e5m2fnuz"])
def test_fnuz_goes_only_to_a_kernel_that_lists_it(dtype):
    class Old(NumpyKernel):
        capability_for = Kernel.capability_for

    assert run_case("gemm.plain", NumpyDevice(kernel=Old()), dtype).status == "unsupported"
    for row in ("gemm.combined", "gemm.epilogue.result-scale", "gemm.values.nonfinite"):
        record = run_case(row, device_with(**takes(), **SLOW), dtype)
        assert record.status == "pass", record.message


@pytest.mark.parametrize(("steps", "status"), [(INEXACT, "pass"), ({}, "fail")])
def test_inexact_sums_may_break_a_tie_either_way(steps, status):
    def compute(self, problem, values):
        return problem.reference(values) * (1 - 2.0**-22)

    device = NumpyDevice(kernel=type("Inexact", (AnyKernel,), {"compute": compute, **steps})())
    assert run_case("gemm.grouped.sizes", device, "bf16").status == status
