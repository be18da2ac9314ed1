"""The one way by which a failure is judged, whether of a problem, a sequence or a whole test."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.random import Generator

from xconform.conformance.engine.staging import LATEST, Staged
from xconform.conformance.engine.verdicts import (
    DeviceLost,
    Failure,
    Inconclusive,
    Unsupported,
    describe,
    during,
)
from xconform.conformance.known import KnownBug
from xconform.devices import Device
from xconform.kernels import DType
from xconform.kernels.kernel import KernelUnusable
from xconform.kernels.operation import Product

Run = Callable[[Any, Generator], None]
"""Runs a problem on data from the generator, and raises if the backend is wrong."""
Reduce = Callable[[Any, Callable[[Any], bool]], Any]
"""Given a problem and a test of whether one fails, returns a simpler problem that does."""
_NO_FAILURES = (Unsupported, Inconclusive, KernelUnusable, DeviceLost)


@dataclass(frozen=True)
class Finding:
    """One failure within a case."""

    message: str
    problem: Product | None = None
    number: int | None = None
    """Which of the case's problems failed."""
    known: KnownBug | None = None
    flaky: bool = False
    staged: Staged | None = None
    """The operands of the launch that failed. Kept until the case's first sure failure."""
    error: Exception | None = None


@dataclass
class Judge:
    device: Device
    bugs: Sequence[KnownBug]
    seed: int
    note: Callable[[str], None]
    problems: list[Any] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    expected_crash: KnownBug | None = None
    """The known bug that may end the process in the problem that is now running."""
    _put_off: list[tuple[int, Product, Run]] = field(default_factory=list)

    def attempt(self, problem: Product, run: Run, reduce: Reduce | None = None) -> bool:
        """Check one problem, and say whether it passed. A failure is recorded."""
        self.problems.append(problem)
        if self.known_crash(problem):
            self._put_off.append((len(self.problems) - 1, problem, run))
            return False
        return self._attempt(len(self.problems) - 1, problem, run, reduce)

    def finish(self) -> None:
        """Check the problems that were put off because a known bug may crash on them."""
        while self._put_off:
            number, problem, run = self._put_off.pop(0)
            self.expected_crash = self.known_crash(problem)
            self._attempt(number, problem, run, None)
        self.expected_crash = None

    def known_crash(self, problem: Any) -> KnownBug | None:
        return next((bug for bug in self.bugs if bug.crashes and bug.covers(problem)), None)

    def _attempt(self, number: int, problem: Product, run: Run, reduce: Reduce | None) -> bool:
        def examine(candidate: Product) -> Finding | None:
            return self.examine(candidate, run, np.random.default_rng([self.seed, number]))

        def unknown(candidate: Product) -> Finding | None:
            found = None if self.known_crash(candidate) else examine(candidate)
            return None if found is None or found.known else found

        if (finding := examine(problem)) is None:
            return True
        # Once one failure is sure, the case's verdict and message are settled.
        if finding.known or any(not (found.known or found.flaky) for found in self.findings):
            finding = replace(finding, staged=None, error=None)
        elif examine(problem) is None:
            finding = replace(finding, flaky=True)
        elif reduce:
            finding = unknown(reduce(problem, lambda simpler: bool(unknown(simpler)))) or finding
        self.findings.append(replace(finding, number=number))
        return False

    def examine(self, problem: Product, run: Run, rng: Generator) -> Finding | None:
        """What goes wrong in checking `problem`, without recording it."""
        self.note(str(problem))
        try:
            run(problem, rng)
        except _NO_FAILURES:
            raise
        except Exception as error:
            return self.weigh(problem, error)
        finally:
            LATEST.set(None)
        return None

    @contextmanager
    def about(self, problem: Product, step: str) -> Iterator[None]:
        """A step of a longer check that concerns one problem. A known bug ends only the step."""
        try:
            with during(step):
                yield
        except _NO_FAILURES:
            raise
        except Exception as error:
            if not (finding := self.weigh(problem, error)).known:
                raise
            self.findings.append(replace(finding, staged=None, error=None))

    def weigh(self, problem: Any, error: Exception) -> Finding:
        """Raises `DeviceLost` if the device answers no more."""
        message = describe(error)
        if not (problem and isinstance(error, Failure)) and not self.device_answers():
            raise DeviceLost(message, problem) from error
        known = next((bug for bug in self.bugs if bug.explains(problem, message)), None)
        return Finding(message, problem, known=known, staged=problem and LATEST.get(), error=error)

    def device_answers(self) -> bool:
        """False after an illegal address or a lost device, when every later call fails."""
        try:
            self.device.upload(self.device.allocate(DType.F32, 1), np.zeros(1, np.float32))
            self.device.synchronize()
        except Exception:
            return False
        return True
