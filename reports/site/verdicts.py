"""Answers "can I use this dtype on this device?", and so for operations, streams and speed."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from xconform.reports.model.findings import listed
from xconform.reports.model.results import DTYPES, FAILURES, CaseRecord
from xconform.reports.site import names
from xconform.reports.site.causes import Cause
from xconform.reports.site.entries import Entry
from xconform.reports.site.runs import chapter, in_order, key
from xconform.reports.site.text import clip
from xconform.reports.site.wording import EFFECTS, KINDS, counted

OPERATIONS = ("grouped", "routed", "fused", "backward")
OTHERS = ("streams", "speed")
# Formats that few libraries have. Each gets a column only if some device takes it.
_RARE = set(DTYPES[DTYPES.index("w8a8") : DTYPES.index("e4m3-block")])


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

    @property
    def sign(self) -> str:
        return KINDS[self.kind].sign

    @property
    def sentence(self) -> str:
        return self.phrase[:1].upper() + self.phrase[1:]

    @property
    def named(self) -> list[Cause]:
        """The causes that the first page names after the sentence."""
        return _named(self.causes)

    @property
    def has_more(self) -> bool:
        return 0 < len(self.named) < sum(cause.reach == self.kind for cause in self.causes)


def _named(causes: Sequence[Cause]) -> list[Cause]:
    ordinary = [cause for cause in causes if cause.reach == "ordinary"]
    return ordinary[:2] or [cause for cause in causes[:1] if cause.reach == "unrated"]


def topics(entries: Sequence[Entry]) -> dict[str, list[str]]:
    """What the site answers about, in groups."""
    seen = {(case.dtype, case.requirement) for entry in entries for case in entry.cases}
    dtypes = {*DTYPES, *(dtype for dtype, _ in seen if dtype)}.difference(OPERATIONS, OTHERS)
    taken = {x.dtype for entry in entries for x in entry.cases if x.status != "unsupported"}
    dtypes -= _RARE - taken
    operations = in_order((_operation(id) for _, id in seen), OPERATIONS)
    found = names.families(dtypes) | {"operations": operations, "device": list(OTHERS)}
    return {name: own for name, own in found.items() if own}


def _operation(requirement: str) -> str | None:
    first, second, *_ = *requirement.split(".", 2), ""
    return second if first == "gemm" and second in OPERATIONS else None


def verdicts(entry: Entry, asked: Iterable[str], kernel: str = "") -> dict[str, Verdict]:
    """By topic: for the device's own library, or for one `kernel`."""
    if entry.device.stand_in:
        return dict.fromkeys(asked, Verdict("untested", "not tested on real hardware"))
    kernels = {kernel} if kernel else {None, *entry.basis}
    cases = defaultdict(list)
    for case in entry.cases:
        if case.kernel in kernels:
            for topic in _topics_of(case):
                cases[topic].append(case)
    causes = defaultdict(list)
    for cause in entry.causes:
        for case in cause.cases:
            causes[key(case)].append(cause)
    # Naming a kernel is the only way to run a user's, so that does not make its run partial.
    alone = (run for run in entry.shown if set(run.results.selection) == {"kernel"})
    whole = any(kernel in run.device.kernels for run in alone)
    doubts = [f"the run was {mark}" for mark in entry.doubts if not (whole and mark == "partial")]
    found = {}
    for topic in asked:
        own = cases[topic]
        if topic not in (*OPERATIONS, *OTHERS) and any(c.status == "pass" for c in own):
            own = own + cases[None]
        found[topic] = _judge(entry, topic, own, causes, doubts.copy())
    return found


def _topics_of(case: CaseRecord) -> Iterator[str | None]:
    """None stands for every dtype that was tested."""
    failed, name = case.status in FAILURES, chapter(case)
    # A missed fast path is slow, and a taken one says nothing of the time or of the answer.
    route = case.requirement.startswith("gemm.route.")
    if name == "stream":
        yield "streams"
    elif name == "performance" or route:
        if failed or not route:
            yield "speed"
        if failed and case.dtype:
            yield case.dtype
    elif name != "footprint":
        yield from filter(None, [_operation(case.requirement)])
        if failed or case.dtype:
            yield case.dtype


def _judge(
    entry: Entry,
    topic: str,
    cases: Sequence[CaseRecord],
    causes: Mapping[str, Sequence[Cause]],
    doubts: list[str],
) -> Verdict:
    counts: Counter[str] = Counter(case.status for case in cases)
    for status, how in (("not-run", "did not run"), ("inconclusive", "gave no verdict")):
        doubts += [f"{counted(counts[status], 'check')} {how}"] * bool(counts[status])
    if topic == "streams" and entry.device.streams == "emulated":
        doubts.append("the streams are emulated")
    if failed := [case for case in cases if case.status in FAILURES]:
        met = {cause for case in failed for cause in causes[key(case)]}
        ranked = [cause for cause in entry.causes if cause in met]
        doubts += ["no check passes"] * (not counts["pass"])
        return Verdict(ranked[0].reach, _failing(entry, cases, ranked, doubts), cases, ranked)
    if counts.keys() == {"unsupported"}:
        if topic == "speed":
            return Verdict("untested", "not timed", cases)
        if entry.borrows and cases[0].kernel in entry.basis:
            return Verdict("untested", "not tested, as xconform has no kernel for it here", cases)
        return Verdict("unsupported", "not supported", cases)
    if not counts["pass"]:
        return Verdict("untested", "not tested", cases)
    if doubts:
        return Verdict("partial", f"nothing failed, but {doubts[0]}", cases)
    return Verdict("fine", "passes every check", cases)


def _failing(
    entry: Entry, cases: Sequence[CaseRecord], causes: Sequence[Cause], doubts: Sequence[str]
) -> str:
    reach = causes[0].reach
    leading = [cause for cause in causes if cause.reach == reach]
    does = listed(in_order(EFFECTS.get(cause.finding.effect, "fails") for cause in _named(causes)))
    told = f"{does} in ordinary use"
    if reach == "unrated":
        told = f"{does} on some inputs, perhaps in ordinary use"
    elif reach == "edge":
        so_far = f"fails only in edge cases so far, but {doubts[0]}" if doubts else ""
        told = so_far or "is fine in ordinary use, but fails in edge cases"
    asides = []
    culprits = in_order(kernel for cause in leading for kernel in cause.kernels)
    tried = {case.kernel for case in cases if case.status == "pass" or case.status in FAILURES}
    if (blamed := [name for name in culprits if name in tried]) and tried - {None, *blamed}:
        asides.append(f"with {clip(listed(blamed), 60)}")
    runs = [one.run for cause in leading for one in cause.failures]
    if not any(run.has_software_of(entry.runs[-1]) for run in runs):
        asides.append("on earlier software, and not checked again")
    return f"{told} ({'; '.join(asides)})" if asides else told


def alike(answers: Mapping[str, Verdict]) -> list[tuple[list[str], Verdict]]:
    """Each answer once, with the topics that have it, worst first."""
    groups = defaultdict(list)
    for topic, one in answers.items():
        groups[one.kind, one.phrase, one.has_more, *one.named].append(topic)
    found = ((own, answers[own[0]]) for own in groups.values())
    return sorted(found, key=lambda pair: list(KINDS).index(pair[1].kind))
