"""The calls before a problem."""

from dataclasses import replace

from tests.doubles import AnyKernel, NumpyDevice, NumpyKernel
from tests.running import make_case
from xconform.conformance.engine.run.histories import steps_of
from xconform.conformance.engine.space.fitting import fit
from xconform.conformance.engine.space.line import Line
from xconform.kernels import DType


def test_no_earlier_call_needs_far_more_memory_than_its_problem():
    """Transposed, this A would reach over 13 billion elements."""
    line, found = Line.parse("f32 4x200000x16 a=round65536"), fit(NumpyKernel(), DType.F32)
    lines = (
        replace(Line.parse(f"{line} history={kind}"), data=data)
        for kind in ("after-neighbour", "queued")
        for data in range(20)
    )
    products = {step.line.product for one in lines for step in steps_of(one, found)}
    assert len(products) > 5
    assert max(x.span for product in products for x in product.layouts.values()) < 2**24


def test_the_call_between_two_of_one_size_is_a_valid_one():
    """A library may abort on groups that do not end where its problem says."""
    seen = []

    class Watching(AnyKernel):
        def validate(self, call):
            seen.append((tuple(call.offsets.over(call.offsets.buffer)), call.problem.ends))

    case = make_case("gemm.grouped.sizes", NumpyDevice(kernel=Watching()))
    assert all(case.attempt(Line.parse("grouped f32 8x40x16")) for _ in range(2))
    assert [given == ends for given, ends in seen] == [True] * 3
