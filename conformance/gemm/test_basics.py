"""What every other requirement rests on."""

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.plan.sizes import PLAIN_SIZE
from xconform.conformance.engine.requirement import requirement
from xconform.conformance.engine.run.transfer import assert_round_trip


@requirement("gemm.transfer", per="kernel", sizes="any")
def test_transfer(case: Case) -> None:
    """Uploads and downloads keep every bit, whole and in ranges."""
    for dtype in dict.fromkeys((case.dtype, case.fit.plain(64, 64, 64).out_dtype)):
        assert_round_trip(case.device, dtype, case.rng)


@requirement("gemm.plain", kernels="all")
def test_plain(case: Case) -> None:
    """A small, dense, aligned product is right."""
    case.attempt(case.fit.mix({"size": case.fit.snap(PLAIN_SIZE)}, {}))
