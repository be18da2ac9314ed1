"""Answers "can I use this dtype on this device?", and so for operations, streams and speed.

Whether answers are right and whether they come fast are two verdicts, and neither sways the other.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from xconform.reports.model.findings import listed
from xconform.reports.model.results import DTYPES, FAILURES, CaseRecord
from xconform.reports.site import names, speeds
from xconform.reports.site.causes import Cause
from xconform.reports.site.entries import Entry
from xconform.reports.site.runs import in_order, is_about_speed, key
from xconform.reports.site.text import clip
from xconform.reports.site.wording import EFFECTS, counted

OPERATIONS = ("grouped", "routed", "fused", "backward")
OTHERS = ("streams", "speed")
# Formats that few libraries have. Each is asked about only if some device takes it.
_RARE = set(DTYPES[DTYPES.index("w8a8") : DTYPES.index("e4m3-block")])
_RAN = ("pass", *FAILURES)
Cases = dict[str | None, list[CaseRecord]]
"""By topic. None stands for every dtype that was tested."""


@dataclass(frozen=True)
class Verdict:
    kind: str
    """One of `KINDS`."""
    phrase: str
    """A sentence, less its subject, its capital and its full stop."""
    cases: Sequence[CaseRecord] = ()
    """What it rests on."""
    causes: Sequence[Cause] = ()
    """Worst first."""
    suspects: Sequence[Cause] = ()
    """Bugs of this library that are known to spoil the dtype, and were met only in others."""
    speed: "Verdict | None" = None
    """For a dtype that the library takes."""

    @property
    def sentence(self) -> str:
        return self.phrase[:1].upper() + self.phrase[1:]

    @property
    def inputs(self) -> int:
        return sum(case.problems for case in self.cases if case.status in _RAN)

    @property
    def checks(self) -> int:
        return sum(case.status in _RAN for case in self.cases)

    @property
    def tried(self) -> str:
        checks, inputs = counted(self.checks, "check"), self.inputs
        return f"{checks} of {counted(inputs, 'input')}" if inputs else checks

    @property
    def is_slow(self) -> bool:
        return self.speed is not None and self.speed.kind == "slow"


def topics(entries: Sequence[Entry]) -> dict[str, list[str]]:
    """What the site answers about, in groups."""
    seen = {(x.dtype, x.requirement, x.status) for entry in entries for x in entry.cases}
    dtypes = {*DTYPES, *(dtype for dtype, *_ in seen if dtype)}.difference(OPERATIONS, OTHERS)
    dtypes -= _RARE - {dtype for dtype, _, status in seen if status != "unsupported"}
    operations = in_order((x for _, id, _ in seen for x in _operations(id)), OPERATIONS)
    found = names.families(dtypes) | {"operations": operations, "device": list(OTHERS)}
    return {name: own for name, own in found.items() if own}


def is_dtype(topic: str) -> bool:
    return topic not in (*OPERATIONS, *OTHERS)


@cache
def _operations(requirement: str) -> list[str]:
    """As in gemm.grouped.plain, gemm.sweep.grouped and tolerance.bound.grouped."""
    first, *rest = requirement.split(".", 8)
    return [part for part in rest if part in OPERATIONS and first in ("gemm", "tolerance")]


def verdicts(entry: Entry, asked: Iterable[str], kernel: str = "") -> dict[str, Verdict]:
    """By topic: for the device's own library, or for one `kernel`."""
    if entry.device.stand_in:
        return dict.fromkeys(asked, Verdict("untested", "not tested on real hardware"))
    kernels = {kernel} if kernel else {None, *entry.basis}
    wrong, slow = (_by_case(x for x in entry.causes if x.is_slow == y) for y in (False, True))
    answers, timings = _sorted_out((x for x in entry.cases if x.kernel in kernels), wrong, slow)
    # Naming a kernel is the only way to run a user's, so that does not make its run partial.
    alone = (run for run in entry.shown if set(run.results.selection) == {"kernel"})
    whole = any(kernel in run.device.kernels for run in alone)
    doubts = [f"the run was {mark}" for mark in entry.doubts if not (whole and mark == "partial")]
    own_causes = [cause for cause in entry.causes if not kernels.isdisjoint(cause.kernels)]
    found = {}
    for topic in asked:
        own = answers[topic]
        if topic == "speed":
            taken = [x for x in answers if x and is_dtype(x) and _ran(answers[x])]
            untimed = [
                x for x in in_order(taken, DTYPES) if not any(map(speeds.is_timed, timings[x]))
            ]
            lacking = [f"{clip(listed(untimed), 120)} went untimed"] if untimed else []
            found[topic] = _speed(entry, timings["speed"], slow, doubts + lacking)
        elif not is_dtype(topic):
            emulated = topic == "streams" and entry.device.streams == "emulated"
            more = ["the streams are emulated"] if emulated else []
            found[topic] = _answers(entry, own, wrong, [], doubts + more)
        else:
            own = own + answers[None] if any(case.status == "pass" for case in own) else own
            suspects = [cause for cause in own_causes if topic in cause.suspected]
            found[topic] = _answers(entry, own, wrong, suspects, doubts)
            if _ran(own) or _ran(timings[topic]):
                speed = _speed(entry, timings[topic], slow, doubts)
                found[topic] = replace(found[topic], speed=speed)
    return found


def _ran(cases: Iterable[CaseRecord]) -> bool:
    return any(case.status in _RAN for case in cases)


def _by_case(causes: Iterable[Cause]) -> dict[str, list[Cause]]:
    found = defaultdict(list)
    for cause in causes:
        for case in cause.cases:
            found[key(case)].append(cause)
    return dict(found)


def _sorted_out(
    cases: Iterable[CaseRecord], wrong: Mapping[str, object], slow: Mapping[str, object]
) -> tuple[Cases, Cases]:
    """The cases that tell of answers, and those that tell of speed."""
    answers: Cases = defaultdict(list)
    timings: Cases = defaultdict(list)
    for case in cases:
        failed, name = case.status in FAILURES, case.requirement
        # A fast path that is taken says nothing of the time.
        if name.startswith("performance.") or (failed and key(case) in slow):
            for topic in filter(None, ["speed", case.dtype]):
                timings[topic].append(case)
        if name.startswith("stream."):
            answers["streams"].append(case)
        elif name.startswith("footprint."):
            continue
        elif key(case) in wrong if failed else not is_about_speed(case):
            for topic in _operations(name):
                answers[topic].append(case)
            if failed or case.dtype:
                answers[case.dtype].append(case)
    return answers, timings


def _met(
    entry: Entry, cases: Iterable[CaseRecord], causes: Mapping[str, Sequence[Cause]]
) -> list[Cause]:
    met = {x for case in cases if case.status in FAILURES for x in causes.get(key(case), ())}
    return [cause for cause in entry.causes if cause in met]


def _with_gaps(doubts: Sequence[str], counts: Counter[str]) -> list[str]:
    gaps = (("not-run", "did not run"), ("inconclusive", "gave no verdict"))
    return [*doubts, *(f"{counted(counts[x], 'check')} {how}" for x, how in gaps if counts[x])]


def _answers(
    entry: Entry,
    cases: Sequence[CaseRecord],
    causes: Mapping[str, Sequence[Cause]],
    suspects: Sequence[Cause],
    doubts: Sequence[str],
) -> Verdict:
    counts: Counter[str] = Counter(case.status for case in cases)
    doubts, met = _with_gaps(doubts, counts), _met(entry, cases, causes)
    found = Verdict("untested", "not tested", cases, met, suspects)
    grave = [cause for cause in suspects if cause.kind != "edge"]
    if grave and (not met or met[0].kind == "edge"):
        does = listed(in_order(_does(cause) for cause in grave[:2]))
        told = f"is at risk: a bug of this library {does} in it, though no input here met it"
        return replace(found, kind="unrated", phrase=told)
    if met:
        doubts += [] if counts["pass"] else ["no check passes"]
        return replace(found, kind=met[0].kind, phrase=_failing(entry, cases, met, doubts))
    if counts.keys() == {"unsupported"}:
        if entry.borrows and cases[0].kernel in entry.basis:
            return replace(found, phrase="not tested, as xconform has no kernel for it here")
        return replace(found, kind="unsupported", phrase="not supported")
    if not counts["pass"]:
        return found
    if suspects:
        told = f"passes {found.tried}, but a bug of this library is known to spoil its edge cases"
        return replace(found, kind="edge", phrase=told)
    if doubts:
        told = f"nothing failed in {found.tried}, but {doubts[0]}"
        return replace(found, kind="partial", phrase=told)
    return replace(found, kind="fine", phrase=f"passes {found.tried}")


def _speed(
    entry: Entry,
    cases: Sequence[CaseRecord],
    causes: Mapping[str, Sequence[Cause]],
    doubts: Sequence[str],
) -> Verdict:
    counts: Counter[str] = Counter(case.status for case in cases)
    if met := _met(entry, cases, causes):
        how = {"ordinary": "in ordinary use", "edge": "only in edge cases"}
        told = f"is slow {how.get(met[0].reach, 'on some inputs, perhaps in ordinary use')}"
        return Verdict(met[0].kind, told + _asides(entry, cases, met), cases, met)
    timed = [case for case in cases if case.status == "pass" and speeds.is_timed(case)]
    if not timed:
        return Verdict("untested", "not timed", cases)
    if not (sought := sum(map(speeds.seeks_slow_paths, timed))):
        return Verdict("partial", "was timed, but not checked for slow paths", cases)
    doubts, told = _with_gaps(doubts, counts), f"no slow path in {counted(sought, 'check')}"
    if failed := sum(counts[status] for status in FAILURES):
        doubts.append(f"{counted(failed, 'check')} failed before any timing")
    if doubts:
        return Verdict("partial", f"{told}, but {doubts[0]}", cases)
    return Verdict("fine", told, cases)


def _does(cause: Cause) -> str:
    return EFFECTS.get(cause.finding.effect, "fails")


def _failing(
    entry: Entry, cases: Sequence[CaseRecord], causes: Sequence[Cause], doubts: Sequence[str]
) -> str:
    kind = causes[0].kind
    does = listed(in_order(_does(cause) for cause in causes if cause.kind == kind)[:2])
    told = f"{does} in ordinary use"
    if kind == "unrated":
        told = f"{does} on some inputs, perhaps in ordinary use"
    elif kind == "edge":
        so_far = f"fails only in edge cases so far, but {doubts[0]}" if doubts else ""
        told = so_far or "is right in ordinary use, but fails in edge cases"
    return told + _asides(entry, cases, causes)


def _asides(entry: Entry, cases: Sequence[CaseRecord], causes: Sequence[Cause]) -> str:
    leading, asides = [cause for cause in causes if cause.kind == causes[0].kind], []
    culprits = in_order(kernel for cause in leading for kernel in cause.kernels)
    tried = {case.kernel for case in cases if case.status in _RAN}
    if (blamed := [name for name in culprits if name in tried]) and tried - {None, *blamed}:
        asides.append(f"with {clip(listed(blamed), 60)}")
    own = set(map(key, cases))
    spoiled = [
        _operations(x.requirement) for cause in leading for x in cause.cases if key(x) in own
    ]
    if spoiled and all(spoiled) and not all(_operations(case.requirement) for case in cases):
        operations = in_order((x for some in spoiled for x in some), OPERATIONS)
        asides.append(f"only in {listed(operations)} products")
    if all(map(entry.is_carried, leading)):
        asides.append("on earlier software, and not checked again")
    return f" ({'; '.join(asides)})" if asides else ""
