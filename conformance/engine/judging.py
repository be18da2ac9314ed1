"""Runs a case's test function and turns what happened into its record."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Callable
from textwrap import indent

from xconform.conformance.engine.case import Case, Finding, Spec, describe
from xconform.conformance.engine.settings import Settings
from xconform.conformance.engine.transfer import assert_round_trip
from xconform.conformance.engine.verdicts import DeviceLost, Inconclusive, Unsupported
from xconform.kernels.kernel import KernelUnusable
from xconform.reports.model.results import CaseRecord


class Outcome:
    """The result of running a case."""

    def __init__(
        self,
        spec: Spec,
        settings: Settings,
        watch: Callable[[Case], None] = lambda case: None,
    ) -> None:
        self.case = Case(spec, settings)
        watch(self.case)
        self.record = planned(spec)
        self.fatal: KernelUnusable | DeviceLost | None = None
        """What keeps later cases of this kernel, or this process, from running."""
        began = time.perf_counter()
        self._run()
        self._fill_record()
        self.record.seconds = round(time.perf_counter() - began, 3)

    def _run(self) -> None:
        case = self.case
        message = self._try(case)
        if message is None:
            return
        if not self.fatal and not case.device_answers():
            self.fatal = DeviceLost(message)
        bug = None if self.fatal else case.explain(None, message)
        flaky = False
        if not (bug or self.fatal):
            flaky = self._try(Case(case.spec, case.settings, case.note)) is None
            flaky &= self.record.status == "pass"
        case.findings.insert(0, Finding(message, known=bug, flaky=flaky))

    def _try(self, case: Case) -> str | None:
        """Run the test function, and return the failure that ended it, if one did."""
        try:
            if case.spec.kernel:
                _ = case.fit  # a dtype that the kernel does not take ends here
            case.requirement.test(case)
            case.finish()
            self.record.status = "pass"
        except Unsupported as reason:
            self.record.status, self.record.message = "unsupported", str(reason)
        except Inconclusive as reason:
            self.record.status, self.record.message = "inconclusive", str(reason)
        except (KernelUnusable, DeviceLost) as error:
            self.fatal = error
            return str(error)
        except Exception as error:
            return describe(error)
        return None

    def _fill_record(self) -> None:
        case, record = self.case, self.record
        record.measurements, record.series = case.measurements, case.series
        record.problems = len(case.problems)
        if case.problems:
            record.draw = hashlib.sha256(repr(case.problems).encode()).hexdigest()[:12]
        shown = [finding.known for finding in case.findings]
        record.fixed = [
            bug.reason
            for bug in case.bugs
            if not (bug in shown or bug.sporadic)
            and (any(map(bug.covers, case.problems)) or (not bug.when and record.status == "pass"))
        ]
        if not case.findings:
            return
        new = [finding for finding in case.findings if not finding.known]
        record.status = "flaky" if new and all(finding.flaky for finding in new) else "fail"
        record.failed = [-1 if finding.number is None else finding.number for finding in new]
        record.message = self._message(new or case.findings)
        if not new:
            bugs = [bug for bug in case.bugs if bug in shown]
            record.known = "; ".join(bug.reason for bug in bugs)
            record.link = next((bug.link for bug in bugs if bug.link), None)

    @property
    def finding(self) -> Finding | None:
        """The failure that the message tells of."""
        ranked = sorted(self.case.findings, key=lambda found: (bool(found.known), found.flaky))
        return ranked[0] if ranked else None

    def _message(self, findings: list[Finding]) -> str:
        spec, first = self.case.spec, self.finding
        assert first is not None
        lines = [self._transfer_fault() or first.message]
        if first.flaky:
            lines.append("it passed on a second try")
        if first.number is not None and len(self.case.problems) > 1:
            lines.append(f"{len(findings)} of {len(self.case.problems)} problems failed")
        title = f"{spec.requirement.id} [{' '.join(spec.parts)}] {first.problem or ''}".strip()
        return title + "\n" + indent("\n".join(lines), "  ")

    def _transfer_fault(self) -> str | None:
        """No GEMM is blamed for data that does not survive the way there and back."""
        problem = self.finding and self.finding.problem
        if self.fatal or not problem:
            return None
        try:
            for dtype in {problem.dtype, problem.out_dtype}:
                assert_round_trip(self.case.device, dtype, self.case.rng)
        except Exception as error:
            return f"uploads or downloads are broken, so no GEMM can be judged: {describe(error)}"
        return None


def planned(spec: Spec) -> CaseRecord:
    """The record of a case that has not run."""
    return CaseRecord(
        id=spec.id,
        requirement=spec.requirement.id,
        device=spec.device_id,
        kernel=spec.kernel.name if spec.kernel else None,
        dtype=spec.dtype.value if spec.dtype else None,
        status="not-run",
    )
