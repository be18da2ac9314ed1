"""What went wrong in one check, in terms that do not depend on who tells it."""

import dis
import pickle
import re
import traceback
from dataclasses import dataclass
from math import inf
from typing import Any

from xconform.conformance.engine.blackbox import Remains
from xconform.conformance.engine.requirement import Requirement
from xconform.conformance.engine.staging import Staged
from xconform.conformance.engine.verdicts import Failure, Untimed, describe
from xconform.reports.model.effects import BOUNDS, CRASH, ERROR, IMPRECISE, SLOW, WAY_ROUND, WRONG

NONFINITE = "NaN or Inf inputs"
# By the beginning of a requirement's id: the effect of a failure there, and the condition that
# stands for its check when the same problem passes on whole numbers.
_CHECKS = {
    "gemm.values.nonfinite": (WRONG, NONFINITE),
    "gemm.values.zeros": (WRONG, "zeros in the inputs"),
    "gemm.values.int8": (WRONG, "the whole int8 range"),
    "gemm.epilogue.result-scale": (WRONG, "a result scale other than 1"),
    "gemm.errors": (WRONG, "operands that do not match"),
    "gemm.state.shared-input": (WRONG, "inputs that share memory"),
    "gemm.state.": (WRONG, "after other calls"),
    "gemm.route.": (SLOW, "off the fast path"),
    "performance.way-round": (SLOW, WAY_ROUND),
    "tolerance.": (IMPRECISE, ""),
    "stream.kernel.": (WRONG, "on a stream"),
    "stream.overlap.": (WRONG, "on a stream"),
}
EDGE_CHECKS = (NONFINITE, "operands that do not match", "in stream.identity")
# What these fail on is itself a symptom. Which of the bounds a loss of precision breaks is luck.
_TELLING = ("tolerance.probe.", "tolerance.range.", "tolerance.declaration", "stream.")


@dataclass(frozen=True)
class Fault:
    message: str
    effect: str
    shows: frozenset[str] = frozenset()
    """Its symptoms, by which a second fault in the same problems is told from the first."""
    context: str = ""
    """The condition that stands for the check, unless whole numbers are enough."""
    problem: Any = None
    check: Any = None
    """What runs `problem` again, if anything does."""
    error: BaseException | None = None
    staged: Staged | None = None
    """The operands of the launch that failed."""
    untimed: bool = False
    """A wrong answer kept it from being timed."""
    ulps: float = inf
    """As in `Failure`."""
    flaky: bool = False
    status: str = "fail"
    """Or `crash` or `timeout`."""
    lost: bool = False
    """The device answered no more."""

    @property
    def fatal(self) -> bool:
        """Whether it cost a process."""
        return self.lost or self.status != "fail"


def fault_of(error: BaseException, requirement: Requirement | None, **known: Any) -> Fault:
    """`requirement` is None for an exact check."""
    effect, context = check_of(requirement) if requirement else (WRONG, "")
    effect = WRONG if isinstance(error, Untimed) else effect
    if not isinstance(error, Failure):
        effect, shows = ERROR, {type(error).__name__}
    elif error.effect == BOUNDS or effect == WRONG:
        effect, shows = error.effect or effect, set(error.shows)
    else:
        shows = set()
    if requirement and requirement.id.startswith(_TELLING) and effect != ERROR:
        shows = {requirement.id}
        if requirement.id.startswith("stream.identity."):  # one case makes many comparisons
            shows = {re.sub(r"-?\d+", "N", str(error))}
    known |= {"untimed": isinstance(error, Untimed), "ulps": getattr(error, "ulps", inf)}
    return Fault(describe(error), effect, frozenset(shows), context, error=error, **known)


def check_of(requirement: Requirement) -> tuple[str, str]:
    id = requirement.id
    if found := next((x for start, x in _CHECKS.items() if id.startswith(start)), None):
        return found
    if requirement.chapter == "stream":
        return WRONG, f"in {'.'.join(id.split('.')[:2])}"
    return {"performance": SLOW, "footprint": ERROR}.get(requirement.chapter, WRONG), f"in {id}"


def death_of(remains: Remains, running: tuple[Any, Any] | None = None) -> Fault:
    """`running` is the problem and its check, where the black box does not have them."""
    noted = remains.note.running
    problem, check = running or (pickle.loads(noted) if noted else (None, None))
    lost = remains.files.get("lost")
    status = "fail" if lost else "timeout" if remains.timeout else "crash"
    shows = frozenset([{"fail": "lost device", "timeout": "hang"}.get(status, status)])
    message = lost or "\n".join(remains.account())
    effect, context = CRASH, getattr(check, "context", "")
    if context and status != "timeout":  # of a fence
        effect, shows = BOUNDS, frozenset(["touches memory outside it"])
        message = f"it touched {context}: {message}"
    return Fault(message, effect, shows, context, problem, check, status=status, lost=bool(lost))


def origin(error: BaseException) -> tuple[str, str]:
    """Its type, and the file whose `raise` it came from: none if it came from compiled code."""
    *_, (frame, _) = traceback.walk_tb(last := error.__traceback__)
    while last and last.tb_next:
        last = last.tb_next
    raised = last and dis.opname[frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
    return type(error).__name__, frame.f_code.co_filename if raised else ""
