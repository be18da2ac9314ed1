"""Turns the outcome of a case into its record."""

import hashlib
import math
import zlib
from collections.abc import Sequence
from dataclasses import asdict
from functools import cache
from operator import itemgetter
from pathlib import Path
from typing import cast

import msgspec

from xconform.conformance.engine.causes import Cause
from xconform.conformance.engine.effort import is_second
from xconform.conformance.engine.explain.reproducer import in_one_file
from xconform.conformance.engine.ledger import Failed
from xconform.conformance.engine.outcome import Outcome
from xconform.conformance.engine.plan import coverage
from xconform.conformance.engine.space.axes import FENCES, HistoryKind
from xconform.conformance.engine.space.line import Line
from xconform.conformance.engine.space.traits import profile_of
from xconform.conformance.engine.subject import Spec
from xconform.conformance.engine.verdicts import portable
from xconform.conformance.known import KnownBug
from xconform.kernels.declaration import declaration_line
from xconform.reports.model.conditions import SOME_VALUES, span_of
from xconform.reports.model.effects import ERROR, family
from xconform.reports.model.files import Verdict
from xconform.reports.model.findings import finding_id, in_order
from xconform.reports.model.results import (
    SEARCHING,
    CaseRecord,
    Coverage,
    FailedProblem,
    Finding,
    Sighting,
    Size,
    Status,
    Survey,
)

_LONGEST_SCRIPT = 2**17
_MOST_SIZES = 12  # of one cause in one case, beside the extremes
_LONGEST_MESSAGE = 1000  # of one cause in one case
# Triggers of each number of conditions. A share is then within about 3% of the true one.
_CONDITIONS, _TRIGGERS = (3, 4, 5), 250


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
    case, ledger, record = outcome.case, outcome.case.ledger, planned(outcome.case.spec)
    record.status, record.seconds = cast(Status, outcome.status), round(outcome.seconds, 3)
    record.message, record.notes = _text(outcome.message), list(map(_text, case.notes))
    record.measurements, record.series = case.measurements, case.series
    record.device_lost = any(failed.fault.lost for failed in ledger.failures)
    record.problems, record.launches = len(ledger.lines), ledger.launches
    record.left_out, record.spared = case.left_out, len(ledger.spared)
    record.refused = len(ledger.refused)
    pinned = [line for line, _ in case.settings.pins.get(record.id, ())]
    if case.replayed == len(pinned):
        failing = {failed.pinned_as for failed in ledger.failures}
        record.mended = [line for line in pinned if line not in failing]
    if ledger.lines:
        drawn = "\n".join(sorted(map(str, (*ledger.lines, *ledger.spared, *ledger.refused))))
        record.draw = hashlib.sha256(drawn.encode()).hexdigest()[:12]
    record.coverage = sorted({zlib.crc32(name.encode()) for name in ledger.library_kernels})
    record.fixed = [bug.id for bug in outcome.absent]
    record.failed = [-1 if failed.number is None else failed.number for failed in outcome.new]
    # A case of the whole device runs its products on the first kernel.
    on_kernel = any(not x.cause.minimal.context for x in ledger.failures) and not record.kernel
    findings = report(record, ledger.failures, case.kernel.name if on_kernel else record.kernel)
    bugs = {bug.id: bug for failed in ledger.failures if (bug := failed.cause.bug)}
    index = f":{case.device.index}" if case.device.index else ""  # it may be another back end
    place = str(getattr(case.device, "place", index and case.device.type + index))
    for finding in (finding for finding in findings if finding.upstream):
        finding.reproducer += index
        if place:  # so that the script tries this device when it is given none
            finding.script = bugs[finding.id].script_for(place.removesuffix(":0"))
    if not case.spec.dtype or record.status == "unsupported" or outcome.fatal:
        return Verdict(record, prefix=case.prefix, findings=findings)
    capability = {case.fit.operation.operation: case.fit.capability.limits()}
    if case.requirement.beyond:  # its problems are outside them
        capability = {}
    return Verdict(
        record, asdict(case.fit.arithmetic), capability, case.prefix, findings, case.after
    )


def coverage_of(outcome: Outcome) -> dict[str, list[Coverage]]:
    """By operation, the triggers that the case has met. A reference kernel's are of no interest."""
    case, spec = outcome.case, outcome.case.spec
    lines = [line for line in case.ledger.lines if line.memory not in FENCES]
    if not (lines and spec.kernel and spec.dtype and spec.requirement.chapter in SEARCHING):
        return {}
    if is_second(spec, spec.kernel) or spec.requirement.beyond or outcome.fatal:
        return {}
    triggers = {count: coverage.triggers(case.fit, count, _TRIGGERS) for count in _CONDITIONS}
    holders = coverage.Holders(lines)
    found = [Coverage.of(count, len(some), holders.met(some)) for count, some in triggers.items()]
    return {case.fit.operation.operation: [one for one in found if one.triggers]}


def report(record: CaseRecord, failures: Sequence[Failed], kernel: str | None) -> list[Finding]:
    """Enter a case's failures in its record, and return their causes as findings."""
    by_cause: dict[object, list[Failed]] = {}
    for failed in failures:
        cause = failed.cause
        key = cause.bug.id if cause.bug else (family(cause.minimal.effect), cause.when)
        by_cause.setdefault(key, []).append(failed)
    findings = [_finding(record, _best_told(some), kernel) for some in by_cause.values()]
    record.findings = [
        _sighting(record, finding, some)
        for finding, some in zip(findings, by_cause.values(), strict=True)
    ]
    if findings and all(one.upstream for one in findings):
        record.known = "; ".join(one.title for one in findings)
        record.link = next((one.link for one in findings if one.link), None)
    return findings


def _best_told(failures: Sequence[Failed]) -> Cause:
    """Each failure of a known bug has a cause of its own, and only one is surveyed."""
    return next((one.cause for one in failures if one.cause.surroundings), failures[0].cause)


def _sighting(record: CaseRecord, finding: Finding, failures: Sequence[Failed]) -> Sighting:
    cause = failures[0].cause
    shows = {symptom for failed in failures for symptom in (*failed.plain.shows, *cause.shows)}
    # The problems of a timing follow from measured speeds, so no later run need have the same.
    by_problem = record.requirement.partition(".")[0] in SEARCHING
    failed = () if cause.bug else (_failed_problem(one, by_problem) for one in failures)
    return Sighting(
        finding=finding.id,
        kernel=finding.kernel,
        effect=finding.effect,
        when=() if cause.bug else cause.when,
        confirmed=cause.rule is not None and SOME_VALUES not in cause.rule,
        shows=tuple(sorted(map(_text, shows))),
        upstream=finding.upstream,
        failures=tuple(dict.fromkeys(failed)),
        spoiled=len({one.number for one in failures} - {None}),
        problem=str(failures[0].fault.line_of_variant or ""),
        message=_text(failures[0].fault.message)[:_LONGEST_MESSAGE],
        sizes=_some_sizes(failures),
    )


def _some_sizes(failures: Sequence[Failed]) -> tuple[Size, ...]:
    sizes = list(dict.fromkeys(x.plain.line.product.size for x in failures if x.plain.line))
    sides = range(3) if sizes else ()
    extremes = [pick(sizes, key=itemgetter(side)) for side in sides for pick in (min, max)]
    return tuple(sorted({*sizes[:_MOST_SIZES], *extremes}))


def _failed_problem(failed: Failed, by_problem: bool) -> FailedProblem:
    fault, plain = failed.fault, failed.plain
    sizes, traits = profile_of(plain.line) if plain.line else ((), frozenset())
    is_pinned = by_problem and fault.line is not None
    answer = fault.answer
    if answer and fault.line and fault.line.history is not HistoryKind.FRESH and not fault.flaky:
        answer += f"@{fault.launches}"
    return FailedProblem(
        problem=(failed.pinned_as or str(fault.line)) if is_pinned else "",
        shows=tuple(sorted(map(_text, plain.shows))),
        answer=answer if is_pinned else "",
        repeats=fault.repeats and is_pinned,
        flaky=fault.flaky,
        planned=failed.planned,
        sizes=sizes,
        traits=tuple(sorted(filter(None, {*traits, plain.context}))) if sizes else (),
    )


def _finding(record: CaseRecord, cause: Cause, kernel: str | None) -> Finding:
    minimal, bug, line = cause.minimal, cause.bug, cause.minimal.line
    found = Finding(
        id=finding_id(record.device, kernel, minimal.effect, cause.when),
        title="",
        effect=minimal.effect,
        reach="ordinary" if cause.ordinary else "edge",
        device=record.device,
        kernel=kernel,
        dtypes=[str(line.product.dtype)] if line else [],
        when=list(cause.when),
        problem=str(minimal.line_of_variant or ""),
        recipe=str(line) if line and line.recipe and not minimal.check else "",
        failing=list(map(str, cause.failing)),
        passing=list(map(str, cause.passing)),
        message=_text(minimal.message),
        reproducer=_text(str(cause.reproducer or "")),
    )
    if cause.first and line and cause.first.product != line.product:
        found.reduced_from = str(cause.first)
    found.message += _limits_to_declare(cause) if kernel and ":" in kernel else ""
    if isinstance(path := cause.reproducer, Path):
        script = in_one_file(path)
        found.script = _text(script) if len(script) <= _LONGEST_SCRIPT else ""
    if line and (near := cause.surroundings):
        around = Survey(
            dtype=str(line.product.dtype),
            problem=str(line),
            size=line.product.size,
            failing=tuple(near.failing),
            passing=tuple(near.passing),
        )
        found.surveys = [around]
    if bug:
        found.script, found.package = bug.script, bug.package
        found.listed_dtypes = _dtypes_of(bug)
        found.id, found.effect, found.upstream, found.link = bug.id, bug.effect, True, bug.link
        found.title = found.known = bug.title
        found.when = [*filter(None, [bug.context.strip("*")]), bug.when]
        found.reproducer = f"python -m xconform.conformance.known {bug.id} {record.device}"
    return found


@cache
def _dtypes_of(bug: KnownBug) -> list[str]:
    return in_order({str(Line.parse(example).product.dtype) for example in bug.examples})


def _limits_to_declare(cause: Cause) -> str:
    """For a user's kernel that raises on just the sizes which a declaration could leave out."""
    spans = [span for span in map(span_of, cause.rule or ()) if span and span.name in "MNK"]
    periods = {x.name: x.period for x in spans if x.remainders == set(range(1, x.period)) != set()}
    limits: dict[str, object] = {"empty": False} if any(not x.most for x in spans) else {}
    limits |= {"multiples": tuple(periods.get(side, 1) for side in "MNK")} if periods else {}
    if cause.minimal.effect != ERROR or not limits:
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
