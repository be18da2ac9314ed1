"""Every requirement can fail."""

import pytest

from tests.catching import assert_caught
from tests.faults import planted
from xconform.conformance.catalogue import catalogue


def test_every_requirement_has_a_planted_fault():
    assert set(catalogue()) == {fault.requirement for fault in planted()}


def test_every_requirement_has_a_sentence():
    assert [r.id for r in catalogue().values() if not r.sentence.endswith(".")] == []


@pytest.mark.parametrize("fault", planted(), ids=lambda f: f"{f.requirement}-{f.name}")
def test_planted_fault_is_caught(fault, monkeypatch):
    assert_caught(fault, monkeypatch)
