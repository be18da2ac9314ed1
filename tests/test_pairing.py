"""Every requirement can fail."""

import re

import pytest

from tests.faults import planted
from tests.running import run_case
from xconform.conformance.catalogue import catalogue
from xconform.conformance.engine import judge
from xconform.conformance.engine.causes import Cause


def test_every_requirement_has_a_planted_fault():
    assert set(catalogue()) == {fault.requirement for fault in planted()}


def test_every_requirement_has_a_sentence():
    assert [r.id for r in catalogue().values() if not r.sentence.endswith(".")] == []


@pytest.mark.parametrize("fault", planted(), ids=lambda f: f"{f.requirement}-{f.name}")
def test_planted_fault_is_caught(fault, monkeypatch):
    if not fault.says:  # learning its conditions would take most of the time
        monkeypatch.setattr(judge, "causes_of", lambda _, one, shrink: [(Cause(one), one)])
    device = fault.make()
    try:
        record = run_case(fault.requirement, device, fault.dtype, settings=fault.settings)
    finally:
        device.close()
    assert record.status in ("fail", "flaky", "crash"), record.message
    assert not record.known
    assert re.search(fault.says, record.message), record.message
