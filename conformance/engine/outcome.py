"""Runs a case's test function, and says what came of it."""

import time
from collections.abc import Callable
from dataclasses import replace
from textwrap import indent
from typing import Literal

from xconform.conformance.engine.case import Case, Spec
from xconform.conformance.engine.judge import Finding
from xconform.conformance.engine.settings import Settings
from xconform.conformance.engine.transfer import assert_round_trip
from xconform.conformance.engine.verdicts import DeviceLost, Inconclusive, Unsupported, describe
from xconform.kernels.kernel import KernelUnusable


class Outcome:
    def __init__(
        self, spec: Spec, settings: Settings, watch: Callable[[Case], None] = lambda case: None
    ) -> None:
        self.case = case = Case(spec, settings)
        watch(case)
        self.status: Literal["pass", "fail", "flaky", "unsupported", "inconclusive"] = "pass"
        self.message = ""
        self.fatal: KernelUnusable | DeviceLost | None = None
        """What keeps later cases of this kernel, or this process, from running."""
        began = time.perf_counter()
        if finding := self._try(case):
            if not (finding.known or self.fatal):
                passes = not self._try(Case(spec, settings, case.note)) and self.status == "pass"
                finding = replace(finding, flaky=passes)
            case.findings.insert(0, finding)
        self.new = [finding for finding in case.findings if not finding.known]
        ranked = sorted(case.findings, key=lambda found: (bool(found.known), found.flaky))
        self.finding = ranked[0] if ranked else None
        """The failure that the message tells of."""
        if self.finding:
            self.status = "flaky" if self.finding.flaky else "fail"
            self.message = self._message(self.finding)
        self.seconds = time.perf_counter() - began

    def _try(self, case: Case) -> Finding | None:
        """Run the test function, and return the failure that ended it, if one did."""
        try:
            try:
                if case.spec.kernel:
                    _ = case.fit  # a dtype that the kernel does not take ends here
                case.requirement.test(case)
                case.finish()
            except (Unsupported, Inconclusive) as reason:
                self.status = "unsupported" if isinstance(reason, Unsupported) else "inconclusive"
                self.message = str(reason)
            except DeviceLost:
                raise
            except Exception as error:
                self.fatal = error if isinstance(error, KernelUnusable) else None
                return case.judge.weigh(None, error)
        except DeviceLost as lost:
            self.fatal = lost
            return Finding(f"{lost}\nafter this the device answered no more", lost.problem)
        return None

    def _message(self, first: Finding) -> str:
        case, spec = self.case, self.case.spec
        lines = [self._transfer_fault(first) or first.message]
        if first.flaky:
            lines.append("it passed on a second try")
        if first.number is not None and len(case.problems) > 1:
            lines.append(
                f"{len(self.new or case.findings)} of {len(case.problems)} problems failed"
            )
        title = f"{spec.requirement.id} [{' '.join(spec.parts)}] {first.problem or ''}".strip()
        return title + "\n" + indent("\n".join(lines), "  ")

    def _transfer_fault(self, finding: Finding) -> str | None:
        """No GEMM is blamed for data that does not survive the way there and back."""
        if self.fatal or not (problem := finding.problem):
            return None
        try:
            for dtype in {problem.dtype, problem.out_dtype}:
                assert_round_trip(self.case.device, dtype, self.case.rng)
        except Exception as error:
            return f"uploads or downloads are broken, so no GEMM can be judged: {describe(error)}"
        return None
