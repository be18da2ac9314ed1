"""What went wrong in one check, in terms that do not depend on who tells it."""

import dis
import pickle
import re
import traceback
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from math import inf
from typing import Any

import numpy as np
from numpy.random import Generator

from xconform.conformance.engine.judge.values import has_one_answer
from xconform.conformance.engine.requirement import Requirement
from xconform.conformance.engine.run.blackbox import Remains
from xconform.conformance.engine.run.staging import Staged
from xconform.conformance.engine.space.axes import EXACT_KINDS, FENCES, TRAITS, ValueKind
from xconform.conformance.engine.space.line import Line
from xconform.conformance.engine.verdicts import Failure, Untimed, describe
from xconform.kernels.dtypes import Array, bits, widen
from xconform.reports.model.effects import BOUNDS, CRASH, ERROR, IMPRECISE, SLOW, WAY_ROUND, WRONG

OwnCheck = Callable[[Any, Generator], None]
"""A requirement's own way to check a product, such as a timing. It raises on a failure."""

NONFINITE = TRAITS[ValueKind.NONFINITE]
# For what a requirement checks in its own way, by the beginning of its id: the effect of a failure,
# and the condition that stands for the check.
_OWN_CHECKS = {
    "gemm.errors": (WRONG, "operands that do not match"),
    "gemm.compiled.": (WRONG, "compared with eager mode"),
    "gemm.route.": (SLOW, "off the fast path"),
    "performance.way-round": (SLOW, WAY_ROUND),
    "tolerance.bitwise": (IMPRECISE, "compared bit for bit"),
    "tolerance.": (IMPRECISE, ""),
    "stream.kernel.": (WRONG, "on a stream"),
    "stream.overlap.": (WRONG, "on a stream"),
}
EDGE_CONTEXTS = (NONFINITE, "operands that do not match", "in stream.identity")
"""No model meets a fault that needs one of these."""
# Which probe fails is itself a symptom, while which bound a loss of precision breaks is luck.
_PROBE_SYMPTOMS = {
    ValueKind.INPUT_BITS: "tolerance.probe.input-bits",
    ValueKind.ACCUMULATOR: "tolerance.probe.accumulator",
    ValueKind.ROUNDING: "tolerance.probe.rounding",
    ValueKind.INPUT_RANGE: "tolerance.range.inputs",
    ValueKind.RESULT_RANGE: "tolerance.range.results",
    ValueKind.SUBNORMALS: "tolerance.range.subnormals",
}


@dataclass(frozen=True)
class Fault:
    message: str
    effect: str
    shows: frozenset[str] = frozenset()
    """Its symptoms: the pattern of the error."""
    context: str = ""
    """What it needs beyond one call on ordinary numbers."""
    line: Line | None = None
    check: OwnCheck | None = None
    """What the line's product was put through, if that was not what the line says."""
    error: BaseException | None = None
    staged: Staged | None = None
    """The operands of the launch that failed."""
    variant: str = ""
    """The kernel's variant in that launch."""
    answer: str = ""
    """A digest of its inputs and its wrong result, which a baseline pins."""
    repeats: bool = False
    """Whether another try gave the same `answer`."""
    launches: int = 0
    """How many its check had made when it failed."""
    untimed: bool = False
    """A wrong answer kept it from being timed."""
    ulps: float = inf
    """Where sums outgrow the output type: the median error, in units of its last place."""
    flaky: bool = False
    status: str = "fail"
    """Or `crash` or `timeout`."""
    lost: bool = False
    """The device answered no more."""

    @property
    def problem(self) -> Any:
        return self.line.product if self.line else None

    @property
    def line_of_variant(self) -> Line | None:
        """Its line, with only the variant that failed."""
        return self.line and replace(self.line, variant=self.variant or self.line.variant)

    @property
    def fatal(self) -> bool:
        """Whether it cost a process."""
        return self.lost or self.status != "fail"


def fault_of_line(error: BaseException, line: Line, staged: Staged | None) -> Fault:
    effect = WRONG if line.values in EXACT_KINDS else IMPRECISE
    shows: set[str] = set()
    if not isinstance(error, Failure):
        effect, shows = ERROR, {type(error).__name__}
    elif error.effect == BOUNDS or effect == WRONG:
        effect, shows = error.effect or effect, set(error.shows)
    elif line.values in _PROBE_SYMPTOMS:
        shows = {_PROBE_SYMPTOMS[line.values]}
    answer = _answer(staged, error, has_one_answer(line.values)) if staged else ""
    ulps = getattr(error, "ulps", inf)
    known = {"line": line, "error": error, "staged": staged, "answer": answer, "ulps": ulps}
    variant = known["variant"] = staged.call.variant if staged else line.variant
    message = f"variant {variant}: {describe(error)}" if variant else describe(error)
    return Fault(message, effect, frozenset(shows), line.context, **known)  # type: ignore[arg-type]


def fault_of_requirement(error: BaseException, requirement: Requirement, **known: Any) -> Fault:
    """For a failure of its own check of a product, or of its test as a whole."""
    effect, context = own_check_of(requirement)
    effect = WRONG if isinstance(error, Untimed) else effect
    shows: set[str] = set()
    if not isinstance(error, Failure):
        effect, shows = ERROR, {type(error).__name__}
    elif requirement.id.startswith("stream.identity."):  # one case makes many comparisons
        shows = {re.sub(r"-?\d+", "N", str(error))}
    elif requirement.id.startswith(("stream.", "tolerance.declaration")):
        effect, shows = error.effect or effect, {requirement.id}
    elif error.effect == BOUNDS or effect == WRONG:
        effect, shows = error.effect or effect, set(error.shows)
    known |= {"untimed": isinstance(error, Untimed), "ulps": getattr(error, "ulps", inf)}
    return Fault(describe(error), effect, frozenset(shows), context, error=error, **known)


def own_check_of(requirement: Requirement) -> tuple[str, str]:
    id = requirement.id
    if found := next((x for start, x in _OWN_CHECKS.items() if id.startswith(start)), None):
        return found
    if requirement.chapter == "stream":
        return WRONG, f"in {'.'.join(id.split('.')[:2])}"
    return {"performance": SLOW, "footprint": ERROR}.get(requirement.chapter, WRONG), f"in {id}"


def death_of(remains: Remains, line: Line | None = None) -> Fault:
    """`line` is what was running, where the black box does not have it."""
    if not line and remains.note.running:
        line = pickle.loads(remains.note.running)
    lost = remains.files.get("lost")
    status = "fail" if lost else "timeout" if remains.timeout else "crash"
    shows = frozenset([{"fail": "lost device", "timeout": "hang"}.get(status, status)])
    message, effect = lost or "\n".join(remains.account()), CRASH
    if line and line.memory in FENCES and status != "timeout":
        effect, shows = BOUNDS, frozenset(["touches memory outside it"])
        message = f"it touched {line.context}: {message}"
    context = line.context if line else ""
    return Fault(message, effect, shows, context, line, status=status, lost=bool(lost))


def _answer(staged: Staged, error: BaseException, exact: bool) -> str:
    """A digest of the inputs, and one of the wrong answer, whichever NaN or zero it has.

    On real values the last bits may vary, so the worst error stands for it, in times the bound.
    """
    if staged.got is None:
        return ""
    inputs = 0
    for name in sorted(staged.held):
        inputs = _checksum(bits(np.ascontiguousarray(staged.held[name])), inputs)
    got = widen(staged.got, np.float32 if exact and staged.got.dtype.kind != "i" else np.float64)
    if exact:
        wrong = f"{_checksum(np.where(np.isnan(got), np.nan, got + 0), 0):08x}"
    elif isinstance(error, Failure) and error.expected is not None:
        with np.errstate(all="ignore"):
            miss = np.nan_to_num(np.abs(got - error.expected) / error.allowed, nan=0, posinf=0)
        wrong = f"~{miss.max(initial=0) if np.isfinite(got).all() else inf:.3g}"
    else:
        return ""
    return f"{inputs & 0xFFFF:04x}-{wrong}"


def _checksum(array: Array, start: int) -> int:
    return zlib.crc32(array.tobytes(), start)


def origin(error: BaseException) -> tuple[str, str]:
    """Its type, and the file whose `raise` it came from: none if it came from compiled code."""
    *_, (frame, _) = traceback.walk_tb(last := error.__traceback__)
    while last and last.tb_next:
        last = last.tb_next
    raised = last and dis.opname[frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
    return type(error).__name__, frame.f_code.co_filename if raised else ""
