"""Problems are drawn inside what a kernel lists, and the list is held to."""

import pytest

from tests.doubles import device_with
from tests.running import make_case
from xconform.conformance.engine.outcome import Outcome
from xconform.kernels import Capability, DType, Problem
from xconform.kernels.arrangement import COLUMN, Arrangement
from xconform.kernels.capability import ROWS
from xconform.reports.gate.records import Record, weakened
from xconform.reports.model.results import DeviceRecord, KernelRecord

PICKY = Capability(
    multiples=(1, 8, 7),
    least=(17, 8, 7),
    most=(600, 600, 600),
    layouts={"a": ROWS},
    aligned={"b": 4},
    calls=("bias", "out="),
)


def test_every_drawn_problem_is_inside():
    case = make_case("gemm.combined", device_with(capability_for=lambda *_: PICKY))
    problems = Outcome(case.spec, case.settings).case.problems
    assert len(problems) > 100
    assert all(17 <= p.m <= 600 and p.n % 8 == p.k % 7 == 0 and not p.batch for p in problems)
    assert {p.form for p in problems} == {"mm", "addmm"}


@pytest.mark.parametrize(
    ("recipe", "reason"),
    [
        ({"size": (16, 8, 7)}, "M to be at least 17"),
        ({"size": (601, 8, 7)}, "M to be at most 600"),
        ({"size": (17, 8, 8)}, "K to be a multiple of 7"),
        ({"a": COLUMN}, "takes a only in these layouts"),
        ({"b": Arrangement(pad=2)}, "of b aligned to 4"),
        ({"b.offset": 2}, "of b aligned to 4"),
        ({"bias": "row", "alpha": 2.0}, "no addmm"),
        ({"batch": ((2,), (2,))}, "no batch"),
    ],
)
def test_a_refusal_names_the_limit(recipe, reason):
    assert reason in PICKY.refuses(Problem.build(DType.F32, {"size": (17, 8, 7), **recipe}))


@pytest.mark.parametrize(
    "narrow",
    [
        Capability(multiples=(1, 1, 16)),
        Capability(least=(2, 0, 0)),
        Capability(most=(9, 9, 9)),
        Capability(layouts={"a": ROWS}),
        Capability(aligned={"a": 8}),
        Capability(calls=()),
    ],
)
def test_a_narrower_capability_is_a_regression_and_a_wider_one_is_not(narrow):
    def changes(old, new):
        record = Record(device="d", capabilities={"k/dense/f32": old.limits()})
        kernels = {"k": KernelRecord(capabilities={"dense/f32": new.limits()})}
        return list(weakened(record, DeviceRecord(id="d", name="", kernels=kernels)))

    assert changes(Capability(), narrow)
    assert changes(narrow, Capability()) == changes(narrow, narrow) == []
