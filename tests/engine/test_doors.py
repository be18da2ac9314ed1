"""The engine stands alone, and knows no operation."""

import subprocess
import sys
from dataclasses import dataclass, replace

from tests.doubles import NumpyDevice
from xconform.conformance.engine.effort import check_drawn
from xconform.conformance.engine.judge.exact import exact
from xconform.conformance.engine.outcome import Outcome
from xconform.conformance.engine.plan.sizes import small
from xconform.conformance.engine.requirement import Requirement
from xconform.conformance.engine.settings import Settings
from xconform.conformance.engine.subject import Spec
from xconform.kernels import Capability, DType, Kernel, Layout, Pace
from xconform.kernels.arrangement import INPUTS, arranged
from xconform.kernels.numbers import factors
from xconform.kernels.operation import Operand, Product

WITHOUT_PYTEST = """
import importlib, pkgutil, sys
sys.modules["pytest"] = sys.modules["_pytest"] = None
from xconform.conformance import engine
for module in pkgutil.iter_modules(engine.__path__):
    print(importlib.import_module(f"{engine.__name__}.{module.name}").__name__)
"""


def test_all_of_the_engine_imports_without_pytest():
    imported = subprocess.check_output([sys.executable, "-c", WITHOUT_PYTEST], text=True)
    assert "xconform.conformance.engine.outcome" in imported.split()


@dataclass(frozen=True)
class Negated(Product):
    """out = -(x @ w): a whole operation."""

    dtype: DType
    out_dtype: DType
    x: Layout
    w: Layout
    out: Layout

    operation = "negated"
    axes = usual_axes = {"x": INPUTS, "w": INPUTS[:2]}  # noqa: RUF012
    k = property(lambda self: self.x.shape[-1])

    @classmethod
    def build(cls, dtype, recipe):
        m, n, k = recipe["size"]
        x, w = arranged(recipe, "x", (m, k)), arranged(recipe, "w", (k, n))
        return cls(dtype, dtype, x, w, Layout.dense(m, n))

    def list_operands(self):
        x, w = Operand(self.x, self.dtype, "mk"), Operand(self.w, self.dtype, "kn")
        return {"x": x, "w": w, "out": Operand(self.out, self.dtype, unread=True)}

    def whole_numbers(self, rng, arithmetic):
        x, w = factors(rng, self.x, self.w, self.dtype, 2**self.dtype.bits)
        return {"x": x, "w": w}

    def formula(self, read, magnitude=False):
        return f"-({read.format('x')} @ {read.format('w')})"


class Negates(Kernel):
    name = "negates"

    def __init__(self, wrong):
        self.wrong = wrong

    def capability_for(self, operation, dtype):
        return Capability(multiples=(1, 1, 4)) if operation == "negated" else None

    def pace(self, dtype):
        return Pace()

    def launch(self, call, stream=None):
        x, w, out = (view.over(view.buffer) for view in (call.x, call.w, call.out))
        out[...] = self.wrong(call.problem) - x @ w


def outcome_on(kernel):
    row = Requirement("gemm.negated", "", lambda case: check_drawn(case, exact, sizes=small))
    spec = Spec(replace(row, operation=Negated), NumpyDevice(), "double", kernel, DType.F32)
    return Outcome(spec, Settings())


def test_a_new_operation_is_drawn_staged_and_judged():
    outcome = outcome_on(Negates(lambda problem: 0))
    assert outcome.status == "pass"
    assert {problem.k % 4 for problem in outcome.case.problems} == {0}


def test_a_new_operation_is_reduced():
    outcome = outcome_on(Negates(lambda problem: problem.k > 21))
    assert (outcome.status, outcome.failed.verdict[0][0].proof.problem.size) == ("fail", (1, 1, 24))


def test_a_kernel_that_lists_nothing_is_sent_no_new_operation():
    outcome = outcome_on(NumpyDevice().kernel)
    assert (outcome.status, outcome.case.problems) == ("unsupported", [])
