"""A call that corrupts the heap may return, and leave a later one to die."""

import os
from dataclasses import replace

import pytest

from tests.doubles import NumpyDevice, NumpyKernel
from tests.running import make_case
from xconform.conformance.engine.explain.script import turns_for
from xconform.conformance.engine.settings import Settings
from xconform.conformance.engine.space.line import Line

CULPRIT = "f32 3x5x40 a.offset=1 b.offset=3 batch=2 out=column-major"


class Corrupting(NumpyKernel):
    """A column-major output does the harm, and `dies` tells which later call pays for it."""

    def __init__(self, dies):
        self.dies, self.harmed_by = dies, None

    def launch(self, call, stream=None):
        if self.harmed_by and self.dies(self.harmed_by, call.problem):
            os._exit(1)
        if is_harmful(call.problem):
            self.harmed_by = call.problem
        super().launch(call)


def is_harmful(problem):
    return problem.m > 1 < problem.n and problem.out.strides[-2] == 1


def cause_of(dies):
    device = NumpyDevice(kernel=Corrupting(dies))
    device.facts = replace(device.facts, kind="cpu")
    case = make_case("gemm.plain", device, settings=Settings(explaining=0.1))
    case.ledger.examiner.always_sandbox = True
    assert not case.attempt(case.fit.adopt(Line.parse(CULPRIT)))
    case.ledger.state.close()
    return case.subject, case.failures[0].cause


def test_the_problem_that_did_the_harm_is_blamed_and_its_script_repeats_it():
    subject, cause = cause_of(lambda harmful, now: True)
    assert str(cause.minimal.line).startswith("f32 2x2x1 out=column-major")
    assert cause.minimal.fatal
    assert not cause.minimal.flaky
    assert turns_for(subject, cause.minimal) > 1


@pytest.mark.slow
def test_a_plainer_problem_is_not_blamed_for_what_a_trial_before_it_did():
    """Without its offset the problem gets through, and the first harmless trial then dies."""
    _, cause = cause_of(lambda harmful, now: harmful.a.offset or not is_harmful(now))
    assert is_harmful(cause.minimal.problem)
