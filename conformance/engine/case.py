"""A case: one requirement on one device, kernel and dtype, as its test function sees it."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from math import inf
from random import Random
from time import monotonic
from typing import Any, Protocol

import numpy as np
from numpy.random import Generator

from xconform.conformance.engine.fitting import Fit, fit
from xconform.conformance.engine.pacing import cost, pace_of
from xconform.conformance.engine.requirement import Requirement
from xconform.conformance.engine.settings import Settings
from xconform.devices import Device, Unsupported
from xconform.kernels import DType, Kernel, Pace
from xconform.kernels.operation import Product, Recipe

Check = Callable[["Case", Any, Generator], None]
"""Runs a problem on data from the generator, and raises if the backend is wrong."""
Value = bool | int | float | str
TOO_SLOW = "its problems would take this kernel too long"
_KEPT_DRAWS = 8  # since a failure may rest on the data
_OVERRUN = 2  # times the nominal cost of its problems, which a kernel that states no pace may take
# No pace foretells that a kernel is compiled or tuned anew for each size.
_MOST_SECONDS = {"quick": 60, "full": 600}


def small_first(problems: Sequence[Product]) -> list[int]:
    """Their order for a kernel that may get only the beginning: the early and the small first."""
    return sorted(range(len(problems)), key=lambda i: (i + 1) * problems[i].flops)


@dataclass(frozen=True)
class Spec:
    """What a case runs on. `kernel` and `dtype` are None where its requirement is not per each."""

    requirement: Requirement
    device: Device
    device_id: str
    kernel: Kernel | None = None
    dtype: DType | None = None
    named: tuple[str, str] | None = None
    """The `--device` and `--kernel` that open both again, from any folder."""

    @property
    def parts(self) -> list[str]:
        named = (self.device_id, self.kernel and self.kernel.name, self.dtype)
        return [str(part) for part in named if part]

    @property
    def id(self) -> str:
        return "/".join([self.requirement.id, *self.parts])


class Judging(Protocol):
    """What a test function sees of `Judge`."""

    problems: list[Any]
    failures: list[Any]

    @property
    def bugs(self) -> Sequence[Any]: ...
    def attempt(self, problem: Any, check: Check, shrink: bool | None = None) -> bool: ...
    def is_clear(self, problem: Any) -> bool: ...
    def is_suspect(self, problem: Any) -> bool: ...
    def is_explained(self, problem: Any) -> bool: ...
    def leads(self) -> list[tuple[str, Recipe]]: ...
    def examine(self, problem: Any, check: Check, rng: Generator) -> object: ...
    def about(self, problem: Any, step: str) -> AbstractContextManager[None]: ...
    def weigh(self, error: Exception) -> object: ...


@dataclass
class Case:
    spec: Spec
    settings: Settings
    note: Callable[[str], None] = lambda doing: None
    """Told what is about to run, so that a crash can name it."""
    measurements: dict[str, Value] = field(default_factory=dict)
    series: dict[str, list[dict[str, Value]]] = field(default_factory=dict)
    drawn: list[tuple[Product, Check, bool]] = field(default_factory=list)
    """What `finish` is to check, each with whether a failure may be made smaller."""
    prefix: int | None = None
    """How many of those were checked, if that rests on a measured pace."""
    coverage: set[str] = field(default_factory=set)
    """The names of the library's kernels that ran."""
    after: list[str] = field(default_factory=list)
    """The cases that must run before it, in the same process, for it to fail again."""
    replayed: set[Check] = field(default_factory=set)
    judge: Judging = field(init=False)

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
                    found = fit(kernel, dtype, self.requirement.operation)
                    return found.beyond() if self.requirement.beyond else found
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

    @property
    def pace(self) -> Pace:
        return pace_of(self.device, self.kernel, self.dtype, self.fit.operation)

    def replay(self, check: Check, own: bool = True) -> None:
        """Check the problems kept from earlier findings that need their `own` check, or do not."""
        if check in self.replayed:
            return
        self.replayed.add(check)
        wanted = (x for x in self.settings.kept if x.own_check == own and x.is_for(self.spec.id))
        recipes = (x.recipe for x in wanted if x.operation == self.fit.operation.operation)
        for problem in filter(None, (self.fit.takes(recipe) for recipe in recipes)):
            all(self.judge.attempt(problem, check, True) for _ in range(_KEPT_DRAWS))

    @property
    def problems(self) -> list[Any]:
        return self.judge.problems

    @property
    def failures(self) -> list[Any]:
        return self.judge.failures

    def record_most(self, name: str, value: float) -> None:
        """Keep the largest value of a measurement."""
        self.measurements[name] = max(value, float(self.measurements.get(name, value)))

    def record_least(self, name: str, value: float) -> None:
        before = self.measurements.get(name, value)
        self.measurements[name] = value if value < float(before) else before

    def attempt(self, problem: Product, check: Check) -> bool:
        """Check one problem now. A failure is recorded, and the case goes on."""
        return self.judge.attempt(problem, check)

    def finish(self) -> None:
        """Check the drawn problems, or the first of them if the kernel is too slow for all."""
        drawn, self.drawn = self.drawn, []
        if drawn and (nominal := self.kernel.pace(self.dtype)).assumed:
            costs = [cost(nominal, problem) for problem, *_ in drawn]
            if not self.settings.shapes:
                drawn = [drawn[i] for i in small_first([problem for problem, *_ in drawn])]
            spent = accumulate(self.pace.seconds(problem) for problem, *_ in drawn)
            budget, least = _OVERRUN * sum(costs), len(self.settings.shapes)
            self.prefix = self.settings.problems or max(sum(x <= budget for x in spent), least)
            if not (drawn := drawn[: self.prefix]):
                raise Unsupported(TOO_SLOW)
        for problem, check, shrink in self.in_time(drawn):
            self.judge.attempt(problem, check, shrink)

    def in_time(self, last: list[Any]) -> Iterator[Any]:
        """The `last` problems of the prefix. Once it is late, the rest are taken out of both."""
        for count, one in enumerate(last):
            if self.is_late() and count:
                assert self.prefix is not None
                self.prefix -= len(last) - count
                del last[count:]
                return
            yield one

    def is_late(self) -> bool:
        """Whether a kernel that states no pace has had its time, since this was first asked."""
        return monotonic() > self._until

    @cached_property
    def _until(self) -> float:
        settings = self.settings
        if settings.problems or settings.shapes or not self.kernel.pace(self.dtype).assumed:
            return inf
        return monotonic() + _MOST_SECONDS[settings.level] * max(settings.effort, 1)
