"""Whether the suite catches a planted fault."""

import re
from contextlib import closing
from dataclasses import replace
from itertools import chain

from tests.hurried import hurry
from tests.running import run_case
from xconform.conformance.catalogue import catalogue
from xconform.conformance.engine import ledger
from xconform.conformance.engine.causes import Cause
from xconform.conformance.engine.explain.attribution import Attribution
from xconform.conformance.engine.plan import prices
from xconform.conformance.gemm import test_huge


def caught(fault, requirement, seed):
    with closing(fault.make()) as device:
        settings = replace(fault.settings, seed=seed)
        record = run_case(requirement, device, fault.dtype, settings=settings)
    assert not record.known
    return record.message if record.status in ("fail", "flaky", "crash") else None


def rows_beside(fault):
    """Those that a default run has for the same operation and dtype."""
    own = catalogue()[fault.requirement]
    for row in catalogue().values():
        alike = (row.chapter, row.operation) == (own.chapter, own.operation)
        usual = row.level == "quick" and row.sizes in ("own", "any", "filled")
        if alike and usual and fault.dtype in row.dtypes and row.kernels != "compiling":
            yield row.id


def check_only(monkeypatch, wanted):
    """Cases draw their usual problems, and leave out each that is not `wanted(kernel, line)`.

    For a test that a fault is found, which gains nothing from problems that are right.
    """

    def some(self, lines, *args, **options):
        kept = (line for line in lines if wanted(self.subject.spec.kernel, line))
        return check_all(self, kept, *args, **options)

    check_all = ledger.Ledger.check_all
    monkeypatch.setattr(ledger.Ledger, "check_all", some)


def _is_spoiled(kernel, line):
    """A planted kernel may say which problems it `spoils`."""
    return not hasattr(kernel, "spoils") or kernel.spoils(line.product)


def hasten(monkeypatch, explains):
    """Cases end at their first failure, since explaining each would take most of the time."""

    def first_only(examiner, failure):
        found = explain(examiner, failure) if explains else [Attribution(Cause(failure), failure)]
        examiner.state.until = 0
        return found

    explain = ledger.causes_of
    hurry.patch(monkeypatch.setattr)
    monkeypatch.setattr(ledger, "causes_of", first_only)
    check_only(monkeypatch, _is_spoiled)
    monkeypatch.setattr(ledger, "_CHUNK", 20)
    if not explains:
        monkeypatch.setattr(ledger.Ledger, "_needs_many_retries", lambda self, failure: False)


def assert_caught(fault, monkeypatch):
    """A default run catches it. So does its own row, whose few problems may need another seed."""
    hasten(monkeypatch, explains=bool(fault.says))
    if fault.requirement.startswith("gemm.huge."):  # the dense product's is tried at full size
        monkeypatch.setattr(test_huge, "LIMIT", 2**22)
        monkeypatch.setattr(prices, "_MOST_ON_HOST", 2**21)
    first = caught(fault, fault.requirement, 0)
    assert first or any(caught(fault, row, 0) for row in rows_beside(fault))
    later = (caught(fault, fault.requirement, seed) for seed in range(1, 20))
    assert any(re.search(fault.says, told) for told in chain([first], later) if told), first
