"""Problems are drawn inside what a kernel lists, and the list is held to."""

from random import Random

import pytest

from tests.doubles import NumpyDevice, device_with
from tests.running import make_case
from xconform.conformance.engine.outcome import run_case
from xconform.devices import Unavailable, registry
from xconform.devices.files import LoadError
from xconform.devices.user_kernel import load_kernel
from xconform.kernels import Capability, DType, Problem
from xconform.kernels.arrangement import COLUMN, Arrangement
from xconform.kernels.capability import CALLS, OPERANDS, ROWS, require_known
from xconform.kernels.dtypes import INPUTS
from xconform.kernels.operations import FAMILIES
from xconform.kernels.recipes import problem_of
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
    problems = run_case(case.spec, case.settings).case.problems
    assert len(problems) > 50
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


@pytest.mark.parametrize(
    ("fields", "says"),
    [
        ({"calls": ("batch", "bais")}, "unknown call 'bais'; did you mean 'bias'"),
        ({"calls": "batches"}, "unknown call 'batches'"),
        ({"tries": ["groups of sixteen"]}, "did you mean 'groups of N'"),
        ({"layouts": {"a": ("rowmajor",)}}, "unknown layout 'rowmajor'"),
        ({"layouts": {"A": ROWS}}, "unknown operand 'A'; choose from a, b"),
        ({"aligned": {"output": 8}}, "unknown operand 'output'"),
        ({"outputs": ("fp16",)}, "did you mean 'f16'"),
    ],
)
def test_a_misspelt_capability_is_an_error_where_it_is_written(fields, says):
    with pytest.raises(ValueError, match=says):
        Capability(**fields)


def test_one_word_stands_for_a_list_of_it():
    one = Capability(calls="groups of 512", layouts={"a": "row-major"})
    assert one.limits() == {"calls": ["groups of 512"], "layouts a": ["row-major"]}


MISSPELT = """
from tests.doubles import NumpyDevice, NumpyKernel
from xconform.kernels import Capability

class Mine(NumpyKernel):
    def capability_for(self, operation, dtype):
        return Capability(calls=["raged in M"]) if operation == "grouped" else None

class Board(NumpyDevice):
    def __init__(self, index):
        super().__init__(index, Mine())
"""


def test_a_plugin_or_kernel_with_a_misspelt_capability_does_not_load(tmp_path):
    (file := tmp_path / "misspelt.py").write_text(MISSPELT)
    says = "`Mine.capability_for`: unknown call 'raged in M'; did you mean 'ragged in M'"
    with pytest.raises(Unavailable, match=says):
        registry.open_device(f"{file}:Board")
    with pytest.raises(LoadError, match=says):
        load_kernel(NumpyDevice(), f"{file}:Mine")


def test_a_capability_can_name_all_that_a_problem_needs():
    random, calls, operands = Random(0), set(), set()
    for operation in (Problem, *FAMILIES):
        for _ in range(900):
            axes = (axis for axis in operation.axes if random.random() < 0.3)
            recipe = {axis: random.choice(operation.axes[axis]) for axis in axes}
            dtype = random.choice(operation.dtypes or INPUTS)
            product = operation.build(dtype, {"size": (5, 48, 200), **recipe})
            calls |= set(product.calls)
            operands |= set(product.operands)
    require_known("call", calls, CALLS)
    assert operands <= set(OPERANDS)
    assert set(CALLS) - calls <= {"groups of N", "top-N routing", "result scale"}  # never drawn


@pytest.mark.parametrize(
    ("recipe", "says"),
    [({"raged": "M"}, "unknown option 'raged'"), ({"split": "evn"}, "did you mean 'even'")],
)
def test_a_misspelt_recipe_in_a_recording_is_an_error(recipe, says):
    with pytest.raises(ValueError, match=says):
        problem_of({"operation": "grouped", "dtype": "f32", "size": [8, 8, 8], **recipe})


def test_a_misspelt_axis_in_a_requirement_is_an_error():
    with pytest.raises(KeyError, match="dense has no axis 'bais'"):
        make_case("gemm.plain", NumpyDevice()).search({"bais": "row"})
