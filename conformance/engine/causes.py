"""Causes, which many failures may share, and what a process remembers of them between cases."""

from collections import defaultdict
from dataclasses import dataclass, field
from math import inf
from pathlib import Path

from xconform.conformance.engine.faults import Fault
from xconform.conformance.engine.run.sandbox import Sandbox
from xconform.conformance.engine.space.axes import REAL_VALUES
from xconform.conformance.engine.space.line import Line
from xconform.conformance.engine.space.traits import profile_of
from xconform.conformance.engine.subject import Spec
from xconform.conformance.known import Errors, KnownBug
from xconform.kernels import Kernel, Problem
from xconform.kernels.operation import Size
from xconform.reports.model.conditions import NO_RULE, SOME_VALUES, SOMETIMES
from xconform.reports.model.effects import IMPRECISE, family


@dataclass
class Surroundings:
    """Sizes that were run with all else as in the plainest problem of a cause."""

    failing: list[Size] = field(default_factory=list)
    passing: list[Size] = field(default_factory=list)


@dataclass(eq=False)
class Cause:
    minimal: Fault
    """The failure of its plainest problem."""
    rule: tuple[str, ...] | None = None
    """The conditions on a product, if they were confirmed on fresh problems."""
    guess: tuple[str, ...] | None = None
    """Where a rule was sought and none confirmed: conditions that all its failures have met so far.
    They only tell which problems to keep in the sandbox, and are never shown."""
    ordinary: bool = True
    """Whether a model can meet it."""
    bug: KnownBug | None = None
    first: Line | None = None
    """The problem in which it was first seen."""
    failing: list[Line] = field(default_factory=list)
    passing: list[Line] = field(default_factory=list)
    """Examples, where there is no rule, or where its kernels fail outside the rule too."""
    shows: frozenset[str] = frozenset()
    """The symptoms that were seen while its rule was sought."""
    kernels: frozenset[str] = frozenset()
    """The library's kernels that its minimal problem goes to, unless a plain product does too."""
    attempts: int = 1
    """How many of its failures have been searched for a rule."""
    reproducer: Path | str | None = None
    """Its script, or why there is none."""
    surroundings: Surroundings | None = None

    @property
    def needs(self) -> tuple[str, ...]:
        """Its operation unless that is dense, and the values, memory, history or check that it
        needs. That a loss of precision needs real values goes without saying."""
        minimal, line = self.minimal, self.minimal.line
        if minimal.flaky and line and not minimal.check:
            return ()
        words = [minimal.context] if minimal.check or not line else line.traits
        if line and line.product.operation != Problem.operation:
            words = [line.product.operation, *words]
        return tuple(word for word in words if word not in ("", REAL_VALUES))

    @property
    def when(self) -> tuple[str, ...]:
        """As its finding words it."""
        if self.minimal.flaky:
            return (*self.needs, SOMETIMES)
        if self.rule is not None:
            return (*self.needs, *self.rule)
        return self.needs if self.guess is None else (*self.needs, NO_RULE)

    @property
    def always_fails(self) -> bool:
        """Whether each problem inside its rule does, whatever its data."""
        return (
            self.rule is not None
            and SOME_VALUES not in self.rule
            and self.minimal.effect != IMPRECISE
        )

    def covers(self, line: Line | None) -> bool:
        """Whether a problem is inside its confirmed rule, or the trigger of its known bug."""
        if self.bug:
            return self.bug.covers(line and line.product)
        return line is not None and self.rule is not None and profile_of(line).meets(self.when)

    def may_cover(self, line: Line) -> bool:
        """By its guess, where it has no rule."""
        if self.guess is None:
            return self.covers(line)
        return profile_of(line).meets((*self.needs, *self.guess))

    def is_like(self, fault: Fault) -> bool:
        return family(self.minimal.effect) == family(fault.effect)


@dataclass
class WorkerState:
    causes: dict[object, list[Cause]] = field(default_factory=lambda: defaultdict(list))
    """By kernel, operation and dtype. Each has its own, so that none widens another's."""
    origins: dict[Cause, Spec] = field(default_factory=dict)
    """The case in which each was first met."""
    witnessed: dict[object, bool | Errors] = field(default_factory=dict)
    surveyed: set[object] = field(default_factory=set)
    """The causes and known bugs whose surroundings have been tried."""
    crashed: set[object] = field(default_factory=set)
    """Each kernel, dtype and known bug that has ended a sandbox, and need not end another."""
    sandboxes: dict[Kernel, Sandbox] = field(default_factory=dict)
    alone: dict[object, str] = field(default_factory=dict)
    """For a device that no sandbox can open, why not."""
    last_size: dict[Kernel, Size] = field(default_factory=dict)
    """Of the call that each kernel was last given."""
    grace: float = inf
    """The seconds for which to go on once a new cause is explained."""
    until: float = inf
    """When that ends, as `time.monotonic` has it."""

    def close(self) -> None:
        for sandbox in self.sandboxes.values():
            sandbox.close()
