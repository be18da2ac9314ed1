"""A case: one requirement on one device, kernel and dtype, as its test function sees it."""

from __future__ import annotations

import hashlib
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from random import Random

import numpy as np
from numpy.random import Generator

from xconform.conformance.engine.fitting import Fit, fit
from xconform.conformance.engine.requirement import Requirement
from xconform.conformance.engine.settings import Settings
from xconform.conformance.engine.staging import LATEST, Staged
from xconform.conformance.engine.verdicts import DeviceLost, Failure, Inconclusive, Unsupported
from xconform.conformance.known import KnownBug, known_bugs
from xconform.devices import Device
from xconform.kernels import DType, Kernel, Problem
from xconform.kernels.kernel import KernelUnusable
from xconform.reports.model.results import Point, Value

Check = Callable[["Case", Problem, Generator], None]
"""Runs a problem on data from the generator, and raises if the backend is wrong."""
Simplify = Callable[[Callable[[Problem], bool]], Problem]
"""Given a test of whether a problem fails, returns a simpler problem that does."""


@dataclass(frozen=True)
class Spec:
    """What a case runs on. `kernel` and `dtype` are None where its requirement is not per each."""

    requirement: Requirement
    device: Device
    device_id: str
    kernel: Kernel | None = None
    dtype: DType | None = None

    @property
    def parts(self) -> list[str]:
        named = (self.device_id, self.kernel and self.kernel.name, self.dtype)
        return [str(part) for part in named if part]

    @property
    def id(self) -> str:
        return "/".join([self.requirement.id, *self.parts])


@dataclass(frozen=True)
class Finding:
    """One failure within a case."""

    message: str
    problem: Problem | None = None
    number: int | None = None
    """Which of the case's problems failed."""
    known: KnownBug | None = None
    flaky: bool = False
    staged: Staged | None = None
    """The operands of the launch that failed. Kept until the case's first sure failure."""
    error: Exception | None = None


@dataclass
class Case:
    spec: Spec
    settings: Settings
    note: Callable[[str], None] = lambda doing: None
    """Told what is about to run, so that a crash can name it."""
    measurements: dict[str, Value] = field(default_factory=dict)
    series: dict[str, list[Point]] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    expected_crash: KnownBug | None = None
    """The known bug that may end the process in the problem that is now running."""
    _put_off: list[tuple[int, Problem, Check]] = field(default_factory=list)

    @property
    def requirement(self) -> Requirement:
        return self.spec.requirement

    @property
    def device(self) -> Device:
        return self.spec.device

    @property
    def kernel(self) -> Kernel:
        return self.fit.kernel

    @property
    def dtype(self) -> DType:
        return self.fit.dtype

    @cached_property
    def fit(self) -> Fit:
        """Makes problems that the kernel takes: `case.fit.plain(m, n, k)`."""
        dtypes = sorted(self.requirement.dtypes, key=lambda dtype: dtype is not DType.F32)
        reasons = []
        for kernel in [self.spec.kernel] if self.spec.kernel else self.device.kernels():
            for dtype in [self.spec.dtype] if self.spec.dtype else dtypes:
                try:
                    return fit(kernel, dtype)
                except Unsupported as reason:
                    reasons.append(reason)
        raise reasons[0]

    @cached_property
    def seed(self) -> int:
        digest = hashlib.sha256(f"{self.settings.seed} {self.spec.id}".encode()).digest()
        return int.from_bytes(digest[:8])

    @cached_property
    def random(self) -> Random:
        """For drawing problems."""
        return Random(self.seed)

    @cached_property
    def rng(self) -> Generator:
        """For drawing data outside `attempt`."""
        return np.random.default_rng(self.seed)

    @cached_property
    def bugs(self) -> list[KnownBug]:
        return [bug for bug in known_bugs() if bug.may_show(self.spec.id, self.device.facts)]

    def record_most(self, name: str, value: float) -> None:
        """Keep the largest value of a measurement."""
        self.measurements[name] = max(value, float(self.measurements.get(name, value)))

    def record_least(self, name: str, value: float) -> None:
        before = self.measurements.get(name, value)
        self.measurements[name] = value if value < float(before) else before

    def attempt(self, problem: Problem, check: Check, simplify: Simplify | None = None) -> None:
        """Check one problem. A failure is recorded, and the case goes on to its other problems."""
        self.problems.append(problem)
        if self.known_crash(problem):
            self._put_off.append((len(self.problems) - 1, problem, check))
        else:
            self._attempt(len(self.problems) - 1, problem, check, simplify)

    def finish(self) -> None:
        """Check the problems that were put off because a known bug may crash on them."""
        for number, problem, check in self._put_off:
            self.expected_crash = self.known_crash(problem)
            self._attempt(number, problem, check, None)
        self.expected_crash = None

    def known_crash(self, problem: Problem) -> KnownBug | None:
        return next((bug for bug in self.bugs if bug.crashes and bug.covers(problem)), None)

    def _attempt(
        self, number: int, problem: Problem, check: Check, simplify: Simplify | None
    ) -> None:
        def run(candidate: Problem) -> Finding | None:
            return self.examine(candidate, check, np.random.default_rng([self.seed, number]))

        def unknown(candidate: Problem) -> Finding | None:
            found = None if self.known_crash(candidate) else run(candidate)
            return None if found is None or found.known else found

        if (finding := run(problem)) is None:
            return
        # Once one failure is sure, the case's verdict and message are settled.
        if finding.known or any(not (found.known or found.flaky) for found in self.findings):
            finding = replace(finding, staged=None, error=None)
        elif run(problem) is None:
            finding = replace(finding, flaky=True)
        elif simplify:
            finding = unknown(simplify(lambda candidate: bool(unknown(candidate)))) or finding
        self.findings.append(replace(finding, number=number))

    def examine(self, problem: Problem, check: Check, rng: Generator) -> Finding | None:
        """What goes wrong in checking `problem`, without recording it."""
        self.note(str(problem))
        try:
            check(self, problem, rng)
        except (Unsupported, Inconclusive, KernelUnusable, DeviceLost):
            raise
        except Exception as error:
            message = describe(error)
            if not isinstance(error, Failure) and not self.device_answers():
                raise DeviceLost(f"{problem}\n{message}") from error
            known = self.explain(problem, message)
            return Finding(message, problem, known=known, staged=LATEST.get(), error=error)
        finally:
            LATEST.set(None)
        return None

    def explain(self, problem: Problem | None, message: str) -> KnownBug | None:
        return next((bug for bug in self.bugs if bug.explains(problem, message)), None)

    def device_answers(self) -> bool:
        """False after an illegal address or a lost device, when every later call fails."""
        try:
            self.device.upload(self.device.allocate(DType.F32, 1), np.zeros(1, np.float32))
            self.device.synchronize()
        except Exception:
            return False
        return True


def describe(error: Exception) -> str:
    """A failure's own words, or an exception with the place that raised it."""
    if isinstance(error, Failure | KernelUnusable | DeviceLost):
        return str(error)
    frame = traceback.extract_tb(error.__traceback__)[-1]
    text = "\n".join(str(error).strip().splitlines()[:6])[:600]
    return f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}: {text}"
