"""Kernels with several algorithms, and kernels that compile a graph for many problems."""

import numpy as np
import pytest

from tests.doubles import NumpyDevice, NumpyKernel
from tests.faults.user import Dynamic, Tuned
from tests.running import run_case, run_cases
from xconform.conformance.engine.settings import Settings
from xconform.conformance.engine.space.line import Line
from xconform.kernels import View

pytestmark = pytest.mark.usefixtures("few_trials")


def given(kernel, text):
    settings = Settings(given=(Line.parse(text),))
    return run_case("gemm.problem", NumpyDevice(kernel=kernel), settings=settings)


@pytest.mark.parametrize("more", ["", "rows=picked", "bias=full inplace=yes", "history=queued"])
def test_each_variant_is_launched_on_an_output_of_its_own(more):
    class SecondWritesNothing(Tuned):
        def launch(self, call, stream=None):
            if call.variant != "tiled":
                super().launch(call)

    assert given(Tuned(), f"f32 40x30x96 {more}").status == "pass"
    assert given(SecondWritesNothing(), f"f32 40x30x96 {more}").status in ("fail", "flaky")


def test_a_finding_names_its_variant_and_that_line_checks_it_alone():
    results = run_cases(NumpyDevice(kernel=Tuned()), ["gemm.shape.deep"])
    (finding,) = results.findings
    assert finding.problem.startswith("f32 1x1x65 variant=split")
    assert given(Tuned(), finding.problem).status == "fail"
    assert given(Tuned(), "f32 1x1x65 variant=tiled").status == "pass"


def test_a_variant_that_the_kernel_lacks_is_told_with_those_that_it_has():
    record = given(Tuned(), "f32 8x8x8 variant=split")
    assert (record.status, "choose from direct, tiled" in record.message) == ("unsupported", True)


def test_many_problems_share_few_graphs():
    class Counting(Dynamic):
        graphs = set()  # noqa: RUF012

        def launch(self, call, stream=None):
            self.graphs.add(self.graph(call.problem, call.variant))
            super().launch(call)

    record = run_case("gemm.compiled.sweep", NumpyDevice(kernel=Counting()))
    assert record.status == "pass"
    assert len(Counting.graphs) <= 7 < record.problems / 20


def test_a_compiled_result_must_have_the_strides_of_eager_mode():
    def allocating(order):
        def store(self, call, result):
            made = np.asarray(result, np.float32, order=order)
            strides = tuple(x // made.itemsize for x in made.strides)
            call.result = View(made.shape, strides, buffer=made.ravel("K"), dtype=call.out.dtype)

        return {"store": store}

    eager = type("Eager", (NumpyKernel,), allocating("C"))()
    for order, status in (("C", "pass"), ("F", "fail")):
        compiled = type("Compiled", (Dynamic,), allocating(order))()
        record = run_case("gemm.compiled.epilogue", NumpyDevice(kernel=eager), kernel=compiled)
        assert record.status == status, record.message
    assert "and in eager mode" in record.message


def test_a_compiled_kernel_must_refuse_only_what_eager_mode_refuses():
    class Lax(Dynamic):
        def validate(self, call):
            pass

    class Promoting(NumpyKernel):
        validate = Lax.validate

    strict = run_case("gemm.errors", NumpyDevice(), kernel=Lax())
    assert (strict.status, "B of another type was accepted" in strict.message) == ("fail", True)
    assert run_case("gemm.errors", NumpyDevice(kernel=Promoting()), kernel=Lax()).status == "pass"
