"""Every requirement can fail."""

import re

import pytest

from tests.faults import planted
from tests.running import run_case
from xconform.conformance.catalogue import catalogue
from xconform.conformance.engine import ledger
from xconform.conformance.engine.causes import Cause
from xconform.conformance.engine.explain.attribution import Attribution
from xconform.conformance.engine.plan import prices
from xconform.conformance.gemm import test_huge


def test_every_requirement_has_a_planted_fault():
    assert set(catalogue()) == {fault.requirement for fault in planted()}


def test_every_requirement_has_a_sentence():
    assert [r.id for r in catalogue().values() if not r.sentence.endswith(".")] == []


@pytest.mark.parametrize("fault", planted(), ids=lambda f: f"{f.requirement}-{f.name}")
def test_planted_fault_is_caught(fault, monkeypatch):
    def first_only(examiner, failure):
        """Explaining each failure would take most of the time."""
        found = explain(examiner, failure) if fault.says else [Attribution(Cause(failure), failure)]
        examiner.state.until = 0
        return found

    explain = ledger.causes_of
    monkeypatch.setattr(ledger, "causes_of", first_only)
    if fault.requirement.startswith("gemm.huge."):  # the dense product's is tried at full size
        monkeypatch.setattr(test_huge, "LIMIT", 2**22)
        monkeypatch.setattr(prices, "_MOST_ON_HOST", 2**21)
    device = fault.make()
    try:
        record = run_case(fault.requirement, device, fault.dtype, settings=fault.settings)
    finally:
        device.close()
    assert record.status in ("fail", "flaky", "crash"), record.message
    assert not record.known
    assert re.search(fault.says, record.message), record.message
