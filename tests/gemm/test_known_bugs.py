"""A known bug excuses its own problems and symptom, and nothing else."""

from dataclasses import replace

import pytest

from tests.doubles import device_with
from tests.faults.gemm import drops_last_term
from tests.running import ROOT, run_case
from xconform.conformance.engine import case
from xconform.conformance.known import KnownBug, known_bugs

ODD_K = KnownBug(
    id="odd-k",
    reason="odd K loses a term",
    link="https://example.org/1",
    cases="gemm.*/double/numpy/f32",
    package="library",
    versions="<2",
    when=lambda problem: problem.k % 2 == 1,
    symptom="elements wrong",
)


@pytest.fixture
def run(monkeypatch):
    def run(wrong, bug=ODD_K, version="1.9.0.dev1+cpu"):
        monkeypatch.setattr(case, "known_bugs", lambda: [bug])
        device = device_with(**drops_last_term(wrong))
        device.facts = replace(device.facts, versions={"library": version})
        return run_case("gemm.shape.small", device)

    return run


def test_a_known_failure_stays_a_failure(run):
    record = run(lambda p: p.k % 2)
    assert (record.status, record.known, record.link) == ("fail", ODD_K.reason, ODD_K.link)


def test_it_hides_no_other_failure_in_the_case(run):
    record = run(lambda p: p.k % 2 or p.m > 15)
    assert (record.status, record.known) == ("fail", None)
    assert 0 < len(record.failed) < record.problems / 3


def test_it_excuses_no_other_symptom_or_version(run):
    assert run(lambda p: p.k % 2, replace(ODD_K, symptom="RuntimeError")).known is None
    assert run(lambda p: p.k % 2, version="2.1").known is None


def test_a_bug_that_is_gone_is_pointed_out(run):
    record = run(lambda p: False)
    assert (record.status, record.fixed) == ("pass", [ODD_K.reason])


def test_each_shipped_bug_has_its_reproducer():
    scripts = {path.stem for path in (ROOT / "docs" / "reproducers").glob("*.py")}
    assert scripts == {bug.id for bug in known_bugs()}
