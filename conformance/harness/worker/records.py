"""Turns the outcome of a case into its record."""

import hashlib
import math
from dataclasses import asdict

import msgspec

from xconform.conformance.engine.case import Spec
from xconform.conformance.engine.outcome import Outcome
from xconform.conformance.engine.verdicts import DeviceLost, portable
from xconform.reports.model.files import Verdict
from xconform.reports.model.results import CaseRecord


def planned(spec: Spec, why_not: str = "") -> CaseRecord:
    """The record of a case that has not run."""
    return CaseRecord(
        id=spec.id,
        requirement=spec.requirement.id,
        device=spec.device_id,
        kernel=spec.kernel.name if spec.kernel else None,
        dtype=spec.dtype.value if spec.dtype else None,
        status="not-run",
        message=why_not,
    )


def verdict_of(outcome: Outcome) -> Verdict:
    case, record = outcome.case, planned(outcome.case.spec)
    record.status, record.seconds = outcome.status, round(outcome.seconds, 3)
    record.message = portable(outcome.message).encode(errors="replace").decode()
    record.measurements, record.series = case.measurements, case.series
    record.device_lost, record.problems = isinstance(outcome.fatal, DeviceLost), len(case.problems)
    if case.problems:
        record.draw = hashlib.sha256(repr(case.problems).encode()).hexdigest()[:12]
    shown = [finding.known for finding in case.findings]
    record.fixed = [
        bug.reason
        for bug in case.judge.bugs
        if not (bug in shown or bug.sporadic)
        and (any(map(bug.covers, case.problems)) or (not bug.when and record.status == "pass"))
    ]
    record.failed = [-1 if finding.number is None else finding.number for finding in outcome.new]
    if shown and not outcome.new:
        bugs = [bug for bug in case.judge.bugs if bug in shown]
        record.known = "; ".join(bug.reason for bug in bugs)
        record.link = next((bug.link for bug in bugs if bug.link), None)
    if not case.spec.dtype or record.status == "unsupported" or outcome.fatal:
        return Verdict(record, prefix=case.prefix)
    capability = {case.fit.operation.operation: case.fit.capability.limits()}
    return Verdict(record, asdict(case.fit.arithmetic), capability, case.prefix)


def encode(verdict: Verdict) -> str:
    """JSON has no NaN or Inf, which a broken backend's measurements do have."""
    plain = msgspec.to_builtins(verdict, enc_hook=lambda scalar: scalar.item())
    record = plain["record"]
    for values in (record["measurements"], *(p for s in record["series"].values() for p in s)):
        for name, value in values.items():
            if isinstance(value, float) and not math.isfinite(value):
                values[name] = str(value)
    return msgspec.json.encode(plain).decode()
