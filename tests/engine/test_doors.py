"""The engine stands alone, and knows no operation."""

import json
import subprocess
import sys

from tests.doubles import NumpyDevice
from tests.engine.negated import Negated, Negates
from tests.plugins.outcomes import environment
from xconform.conformance.engine.outcome import run_case
from xconform.conformance.engine.requirement import Requirement
from xconform.conformance.engine.settings import Settings
from xconform.conformance.engine.subject import Spec
from xconform.kernels import DType

WITHOUT_PYTEST = """
import importlib, pkgutil, sys
sys.modules["pytest"] = sys.modules["_pytest"] = None
from xconform.conformance import engine
for module in pkgutil.walk_packages(engine.__path__, f"{engine.__name__}."):
    print(importlib.import_module(module.name).__name__)
"""


def test_all_of_the_engine_imports_without_pytest():
    imported = subprocess.check_output([sys.executable, "-c", WITHOUT_PYTEST], text=True)
    assert "xconform.conformance.engine.outcome" in imported.split()


def outcome_on(kernel):
    row = Requirement("gemm.negated", "", lambda case: case.search(shares=10), operation=Negated)
    spec = Spec(row, NumpyDevice(), "double", kernel, DType.F32)
    return run_case(spec, Settings())


def test_a_new_operation_is_drawn_staged_and_judged():
    outcome = outcome_on(Negates(lambda problem: 0))
    assert outcome.status == "pass"
    assert {problem.k % 4 for problem in outcome.case.problems} == {0}


def test_a_new_operation_is_reduced():
    outcome = outcome_on(Negates(lambda problem: problem.k > 21))
    assert (outcome.status, outcome.failed.cause.minimal.problem.size) == ("fail", (1, 1, 24))


def test_a_kernel_that_lists_nothing_is_sent_no_new_operation():
    outcome = outcome_on(NumpyDevice().kernel)
    assert (outcome.status, outcome.case.problems) == ("unsupported", [])


# In a process of its own, since the requirements are made when the chapters are first imported.
EVERY_REQUIREMENT = """
import json
from tests.doubles import NumpyDevice
from tests.engine.negated import Negated, Negates
from xconform.kernels.operations import FAMILIES

FAMILIES[Negated] = "Negated products"
from tests.running import catalogue, run_cases

general = [
    row.id.replace("complex", "negated")
    for row in catalogue().values()
    if row.operation.operation == "complex"
]
rows = [catalogue()[id] for id in general]
drawn = [x.id for x in rows if x.level == "quick" and x.sizes not in ("recorded", "problem")]
statuses = {id: [] for id in drawn}
for wrong in (0, 1):
    device = NumpyDevice(kernel=Negates(lambda problem: wrong))
    for case in run_cases(device, drawn, effort=0.2).cases:
        statuses[case.requirement].append(case.status)
print(json.dumps(statuses))
"""


def test_one_line_gives_a_new_operation_every_general_requirement():
    told = subprocess.check_output([sys.executable, "-c", EVERY_REQUIREMENT], env=environment())
    found = {id.replace(".negated", ""): tuple(x) for id, x in json.loads(told).items()}
    assert found.pop("gemm.fence") == ("pass", "pass")  # which looks at no result
    # The double does not check its operands, and has no streams and no other way to a result.
    for id in ("gemm.limits", "stream.kernel", "stream.kernel.graph", "performance.way-round"):
        assert found.pop(id) == ("unsupported", "unsupported")
    assert found.pop("tolerance.bitwise") == ("unsupported", "unsupported")  # it promises no bits
    assert set(found.values()) == {("pass", "fail")}
    assert {"gemm.sweep", "gemm.state", "tolerance.bound", "tolerance.probe"} <= set(found)
