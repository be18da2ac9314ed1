"""Causes, which many failures may share, and what a process remembers of them between cases."""

from collections import defaultdict
from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from typing import Any

from xconform.conformance.engine.case import Spec
from xconform.conformance.engine.faults import Fault
from xconform.conformance.engine.learning import Trials
from xconform.conformance.engine.sandbox import Sandbox
from xconform.conformance.engine.traits import profile
from xconform.conformance.known import Errors, KnownBug
from xconform.kernels import Kernel
from xconform.reports.model.effects import family


@dataclass(eq=False)
class Cause:
    proof: Fault
    """The failure of its smallest problem."""
    conditions: tuple[str, ...] = ()
    ordinary: bool = True
    """Whether a model can meet it."""
    bug: KnownBug | None = None
    trials: Trials | None = None
    """What the conditions were learned from."""
    shows: frozenset[str] = frozenset()
    """The symptoms that were seen then."""
    reproducer: Path | str | None = None
    """Its script, or why there is none."""
    inside: "Cause | None" = None
    """The cause of a dense product that its problem is made of, which is reported in its place."""

    @property
    def when(self) -> tuple[str, ...]:
        operation = getattr(self.proof.problem, "operation", "dense")
        named = operation * (operation != "dense")
        return (*filter(None, [named, self.proof.context]), *self.conditions)

    def covers(self, problem: Any) -> bool:
        if self.bug:
            return self.bug.covers(problem)
        return profile(problem).meets(self.conditions) if problem else not self.conditions

    def is_like(self, fault: Fault) -> bool:
        proof = self.proof
        return (family(proof.effect), proof.context) == (family(fault.effect), fault.context)


@dataclass
class Memory:
    causes: dict[object, list[Cause]] = field(default_factory=lambda: defaultdict(list))
    """By kernel, operation and dtype. Each has its own, so that none widens another's."""
    origins: dict[Cause, Spec] = field(default_factory=dict)
    """The case in which each was first met."""
    witnessed: dict[object, bool | Errors] = field(default_factory=dict)
    sandboxes: dict[Kernel, Sandbox] = field(default_factory=dict)
    alone: dict[object, str] = field(default_factory=dict)
    """For a device that no sandbox can open, why not."""
    grace: float = inf
    """The seconds for which to go on once a new cause is met."""
    until: float = inf
    """When that ends, as `time.monotonic` has it."""

    def close(self) -> None:
        for sandbox in self.sandboxes.values():
            sandbox.close()
