"""Turns the outcome of a case into its record."""

import hashlib
import math
import zlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import cast

import msgspec

from xconform.conformance.engine import keeping
from xconform.conformance.engine.case import Spec
from xconform.conformance.engine.causes import Cause
from xconform.conformance.engine.exact import exact
from xconform.conformance.engine.faults import Fault
from xconform.conformance.engine.outcome import Outcome
from xconform.conformance.engine.verdicts import portable
from xconform.kernels.declaration import declaration_line
from xconform.reports.model.conditions import span_of
from xconform.reports.model.effects import ERROR, family
from xconform.reports.model.files import Verdict
from xconform.reports.model.findings import finding_id
from xconform.reports.model.results import CaseRecord, Finding, Sighting, Status

_LONGEST_SCRIPT = 2**14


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
    record.status, record.seconds = cast(Status, outcome.status), round(outcome.seconds, 3)
    record.message, failures = _text(outcome.message), outcome.judge.failures
    record.measurements, record.series = case.measurements, case.series
    record.device_lost, record.problems = any(x.fault.lost for x in failures), len(case.problems)
    if case.problems:
        record.draw = hashlib.sha256(repr(case.problems).encode()).hexdigest()[:12]
    record.coverage = sorted({zlib.crc32(name.encode()) for name in case.coverage})
    record.fixed = [bug.id for bug in outcome.absent]
    record.failed = [-1 if failed.number is None else failed.number for failed in outcome.new]
    met = [pair for failed in failures for pair in failed.verdict]
    # A case of the whole device runs its products on the first kernel.
    on_kernel = any(not cause.proof.context for cause, _ in met) and not record.kernel
    findings = report(record, met, case.kernel.name if on_kernel else record.kernel)
    for finding in findings:
        if finding.upstream and case.device.index:  # another index may be another back end
            finding.reproducer += f":{case.device.index}"
    if not case.spec.dtype or record.status == "unsupported" or outcome.fatal:
        return Verdict(record, prefix=case.prefix, findings=findings)
    capability = {case.fit.operation.operation: case.fit.capability.limits()}
    return Verdict(
        record, asdict(case.fit.arithmetic), capability, case.prefix, findings, case.after
    )


def report(
    record: CaseRecord, met: Sequence[tuple[Cause, Fault]], kernel: str | None
) -> list[Finding]:
    """Enter the causes of a case's failures in its record, and return them as findings."""
    findings: dict[object, Finding] = {}
    shows: dict[object, set[str]] = defaultdict(set)
    for own, fault in met:
        cause = own.inside or own
        cause = replace(cause, reproducer=cause.reproducer or own.reproducer)
        key = cause.bug.id if cause.bug else (family(cause.proof.effect), cause.when)
        shows[key].update(fault.shows, cause.shows)
        if key not in findings:
            findings[key] = _finding(record, cause, kernel)
    record.findings = [
        Sighting(
            finding=one.id,
            kernel=one.kernel,
            effect=one.effect,
            when=() if one.upstream else tuple(one.when),
            shows=tuple(sorted(map(_text, shows[key]))),
            upstream=one.upstream,
        )
        for key, one in findings.items()
    ]
    if findings and all(one.upstream for one in findings.values()):
        record.known = "; ".join(one.title for one in findings.values())
        record.link = next((one.link for one in findings.values() if one.link), None)
    return list(findings.values())


def _finding(record: CaseRecord, cause: Cause, kernel: str | None) -> Finding:
    proof, bug = cause.proof, cause.bug
    found = Finding(
        id=finding_id(record.device, kernel, proof.effect, cause.when),
        title="",
        effect=proof.effect,
        reach="ordinary" if cause.ordinary else "edge",
        device=record.device,
        kernel=kernel,
        dtypes=[str(proof.problem.dtype)] if proof.problem else [],
        when=list(cause.when),
        problem=str(proof.problem or ""),
        recipe=keeping.dumps(proof.problem, own_check=proof.check is not exact)
        if proof.check
        else "",
        message=_text(proof.message),
        reproducer=_text(str(cause.reproducer or "")),
    )
    found.message += _limits_to_declare(cause) if kernel and ":" in kernel else ""
    if isinstance(path := cause.reproducer, Path) and path.stat().st_size <= _LONGEST_SCRIPT:
        found.script = _text(path.read_text("utf-8"))
    if bug:
        found.script = bug.script
        found.id, found.effect, found.upstream, found.link = bug.id, bug.effect, True, bug.link
        found.title = found.known = bug.title
        found.when = [*filter(None, [bug.context.strip("*")]), bug.when]
        found.reproducer = f"python -m xconform.conformance.known {bug.id} {record.device}"
    return found


def _limits_to_declare(cause: Cause) -> str:
    """For a user's kernel that raises on just the sizes which a declaration could leave out."""
    spans = [span for span in map(span_of, cause.conditions) if span and span.name in "MNK"]
    periods = {x.name: x.period for x in spans if x.remainders == set(range(1, x.period)) != set()}
    limits: dict[str, object] = {"empty": False} if any(not x.most for x in spans) else {}
    limits |= {"multiples": tuple(periods.get(side, 1) for side in "MNK")} if periods else {}
    if cause.proof.effect != ERROR or not limits:
        return ""
    return f"\nIf it is not meant to take these, add {declaration_line(**limits)}"


def _text(text: str) -> str:
    return portable(text).encode(errors="replace").decode()


def encode(verdict: Verdict) -> str:
    """JSON has no NaN or Inf, which a broken backend's measurements do have."""
    plain = msgspec.to_builtins(verdict, enc_hook=lambda scalar: scalar.item())
    record = plain["record"]
    for values in (record["measurements"], *(p for s in record["series"].values() for p in s)):
        for name, value in values.items():
            if isinstance(value, float) and not math.isfinite(value):
                values[name] = str(value)
    return msgspec.json.encode(plain).decode()
