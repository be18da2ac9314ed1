"""A case: one requirement on one device, kernel and dtype, as its test function sees it."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import accumulate, islice
from math import inf
from random import Random
from time import monotonic
from typing import Any

import numpy as np
from numpy.random import Generator

from xconform.conformance.engine.causes import WorkerState
from xconform.conformance.engine.effort import SECONDS_A_SHARE, dearest, effort
from xconform.conformance.engine.examining import Examiner
from xconform.conformance.engine.judge.expected import TURNS
from xconform.conformance.engine.ledger import Failed, Ledger
from xconform.conformance.engine.plan.graphs import followers
from xconform.conformance.engine.plan.planner import Planner, Slice
from xconform.conformance.engine.plan.sizes import PLAIN_SIZE
from xconform.conformance.engine.requirement import Requirement
from xconform.conformance.engine.settings import Settings
from xconform.conformance.engine.space.axes import ValueKind
from xconform.conformance.engine.space.fitting import Fit
from xconform.conformance.engine.space.line import Line
from xconform.conformance.engine.space.meaning import meaningless
from xconform.conformance.engine.subject import Spec, Subject, Value
from xconform.devices import Device, Unsupported
from xconform.kernels import DType, Kernel, Pace
from xconform.kernels.operation import Product, Size

Check = Callable[["Case", Any, Generator], None]
"""A requirement's own way to check a product. It raises if the backend is wrong."""

_OVERRUN = 2  # times the nominal price of its problems, which a kernel that states no pace may take
# No pace foretells that a kernel is compiled or tuned anew for each size.
_MOST_SECONDS = {"quick": 60, "full": 600}
_PROBE_FORMS = 4  # the most that a probe has, such as one for each factor
_SOME_DRAWS = 8  # for a problem that was given without its data, since a failure may rest on that
# Tracing takes a third of the time, so once a round meets few new kernels only some are traced.
_ROUND, _FEW_KERNELS, _TRACED = 500, 20, 8


class Case:
    def __init__(
        self,
        spec: Spec,
        settings: Settings,
        state: WorkerState | None = None,
        always_sandbox: bool = False,
    ) -> None:
        self.spec, self.settings, self.subject = spec, settings, Subject(spec, settings)
        self.ledger = Ledger(Examiner(self.subject, state or WorkerState(), always_sandbox))
        self.drawn: list[Line] = []
        """What `finish` is to check."""
        self.prefix: int | None = None
        """How many of those were checked, if that rests on a measured pace."""
        self.left_out = 0
        """How many were not."""
        self.replayed = 0
        """How many of a baseline's pins were checked."""
        self.notes: list[str] = []
        self.after: list[str] = []
        """The cases that must run before it, in the same process, for it to fail again."""

    @property
    def requirement(self) -> Requirement:
        return self.spec.requirement

    @property
    def device(self) -> Device:
        return self.spec.device

    @property
    def fit(self) -> Fit:
        """Makes problems that the kernel takes: `case.fit.plain(m, n, k)`."""
        return self.subject.fit

    @property
    def kernel(self) -> Kernel:
        return self.fit.kernel

    @property
    def dtype(self) -> DType:
        return self.fit.dtype

    @property
    def pace(self) -> Pace:
        return self.subject.pace

    @property
    def measurements(self) -> dict[str, Value]:
        return self.subject.measurements

    @property
    def series(self) -> dict[str, list[dict[str, Value]]]:
        return self.subject.series

    @property
    def problems(self) -> list[Any]:
        """The products that were checked."""
        return [line.product for line in self.ledger.lines]

    @property
    def failures(self) -> list[Failed]:
        return self.ledger.failures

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

    def ask(self, other: Kernel) -> None:
        """Find out what another of the device's kernels declines, so that its `refuses` knows."""
        named = self.spec.named and (self.spec.named[0], other.name)
        subject = Subject(replace(self.spec, kernel=other, named=named), self.settings)
        with suppress(Unsupported):
            Ledger(Examiner(subject, self.ledger.state)).ask_ahead()

    def search(
        self, *slices: Slice, shares: float = 1, optional: bool = False, steer: bool = False
    ) -> None:
        """Draw problems that take the `slices` in turn, with every other axis left to chance.

        Raises `Unsupported` if the kernel takes none, unless they are `optional`. With `steer`,
        they are checked as they come, and go where the library has new kernels.
        """
        pace, planner = self.kernel.pace(self.dtype), self.planner()
        budget = shares * SECONDS_A_SHARE * effort(self.subject)
        lines = planner.draw(slices, budget, screen=steer and self.subject.screens_on_device)
        try:
            if pace.compile:
                self._check_plain(slices, budget)
            elif steer and not pace.assumed:
                self._steer(planner, lines)
            else:
                self.drawn += lines
        except Unsupported:
            if not optional:
                raise

    def read_off(self, kind: ValueKind) -> None:
        """Probe a plain product, which has room for every form of the probe and for a reading."""
        if not (self.given_sizes or self.kernel.pace(self.dtype).compile):
            size = {"size": self.fit.snap(PLAIN_SIZE)}
            seeds = range(TURNS, TURNS + _PROBE_FORMS)  # not from 0, which stands for any data
            forms = (self.fit.line(size, values=kind, data=seed) for seed in seeds)
            self.drawn += filter(None, forms)

    def planner(self) -> Planner:
        prices = self.subject.nominal_prices
        most = max(dearest(self.subject), 4 * prices.of_size((1, 1, 1)))
        return Planner(self.fit, prices, self.random, most, self.given_sizes)

    @cached_property
    def given_sizes(self) -> Sequence[Size]:
        """Those of `--shape` that the requirement follows."""
        sizes, given = self.requirement.sizes, list(self.settings.shapes)
        if sizes == "model":
            own = (line.product for line in self.settings.recorded)
            given += [x.size for x in own if (type(x), x.dtype) == (self.fit.operation, self.dtype)]
        if sizes in ("own", "recorded") or not given:
            return ()
        if sizes in ("filled", "model") and not (given := [x for x in given if 0 not in x]):
            raise Unsupported("an empty product has no values to check")
        return list(dict.fromkeys(given))

    def _check_plain(self, slices: Sequence[Slice], budget: float) -> None:
        """The same graph in every case, so that one compilation serves all."""
        if self.ledger.lines:
            return
        values = next((x["values"] for x in slices if "values" in x), ValueKind.WHOLE)
        for size in self.given_sizes or [self.fit.snap(PLAIN_SIZE)]:
            line = replace(self.fit.mix({"size": size}, {}), values=values)
            if reason := meaningless(line, self.fit.arithmetic):
                raise Unsupported(reason)
            for turn in range(1 if values is ValueKind.WHOLE else 2):  # a probe of each factor
                self.ledger.attempt(replace(line, data=self.seed % 1000 * TURNS + turn))
            if not (self.given_sizes or self.failures):
                self.follow(line, budget / SECONDS_A_SHARE, values=values)

    def follow(self, leader: Line, shares: float, **manner: Any) -> None:
        """Check problems that the compile of `leader` serves too, if the kernel has any."""
        if self.pace.dynamic:
            budget, screen = shares * SECONDS_A_SHARE, self.subject.screens_on_device
            with suppress(Unsupported):
                self.ledger.check_all(followers(self.planner(), leader, budget, screen, manner))

    def _steer(self, planner: Planner, lines: Iterator[Line]) -> None:
        barren_rounds = 0
        while some := list(islice(lines, _ROUND)):
            before = len(self.ledger.library_kernels)
            planner.leads += self.ledger.check_all(some, trace=barren_rounds % _TRACED == 0)
            is_barren = len(self.ledger.library_kernels) - before < _FEW_KERNELS
            barren_rounds = barren_rounds + 1 if is_barren else 0
        if self.ledger.library_kernels:
            self.measurements["distinct kernels"] = len(self.ledger.library_kernels)

    def attempt(self, problem: Line | Product, check: Check | None = None) -> bool:
        """Check one problem now. A failure is recorded, and the case goes on."""
        line = problem if isinstance(problem, Line) else Line(problem)
        if not line.data:
            line = replace(line, data=(self.seed + len(self.ledger.lines)) % 9999 + 1)
        return self.ledger.attempt(line, check and partial(check, self))

    def replay(self) -> None:
        """Check what a baseline pins in this case, and the kept findings that name it."""
        for text, intermittent in self.settings.pins.get(self.spec.id, ()):
            # A pin that names no problem of today's, such as a model's product, accepts nothing.
            if (line := self._readable(text)) and not self.kernel.pace(self.dtype).each_compile:
                self.replayed += self.ledger.replay(line, text, intermittent) is not None
        for kept in (kept for kept in self.settings.kept if kept.is_for(self.spec.id)):
            if type(kept.line.product) is not self.fit.operation:
                self.notes.append(f"Not checked: {kept.source} is no problem of {self.spec.id}.")
                continue
            assert kept.line.recipe is not None
            try:
                product = self.fit.operation.build(self.dtype, kept.line.recipe)
                line = self.fit.adopt(replace(kept.line, product=product))
            except Unsupported as reason:
                self.notes.append(f"Not checked: {kept.source}, in {self.spec.id}: {reason}.")
            else:
                for one in with_draws(self.subject, line):
                    if not self.ledger.replay(one):
                        break

    def _readable(self, text: str) -> Line | None:
        try:
            line = Line.parse(text)
            alike = (type(line.product), line.product.dtype) == (self.fit.operation, self.dtype)
            return self.fit.adopt(line) if alike else None
        except (ValueError, Unsupported):
            return None

    def finish(self) -> None:
        """Check the drawn problems, or the first of them if the kernel is too slow for all."""
        drawn, self.drawn = self.drawn, []
        if not drawn or not self.kernel.pace(self.dtype).assumed:
            self.ledger.check_all(drawn)
            return
        planned, given = len(drawn), self.given_sizes
        if not given:  # the early and the small first
            ranks = {id(x): (place + 1) * x.product.flops for place, x in enumerate(drawn)}
            drawn.sort(key=lambda line: ranks[id(line)])
        budget = _OVERRUN * sum(map(self.subject.nominal_prices.of, drawn))
        spent = accumulate(map(self.subject.prices.of, drawn))
        affordable = max(sum(seconds <= budget for seconds in spent), len(given), 1)
        self.prefix = 0
        lines = self._in_time(drawn[: self.settings.problems or affordable])
        self.ledger.check_all(lines, size=1)  # the clock is read before each
        self.left_out += planned - self.prefix

    def _in_time(self, lines: Sequence[Line]) -> Iterator[Line]:
        settings, until = self.settings, inf
        if not (settings.problems or self.given_sizes):
            until = monotonic() + _MOST_SECONDS[settings.level] * max(settings.effort, 1)
        for line in lines:
            if self.prefix and monotonic() > until:
                return
            self.prefix = (self.prefix or 0) + 1
            yield line


def with_draws(subject: Subject, line: Line) -> Iterator[Line]:
    """A problem that was given: on its own data, or on several draws if it names none."""
    if not line.picked and subject.prices.of(line) > 1:
        line = subject.prices.economical(line)
    draws = 1 if line.data else max(min(int(1 / subject.prices.of(line, False)), _SOME_DRAWS), 1)
    return (replace(line, data=line.data + draw) for draw in range(draws))
