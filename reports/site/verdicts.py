"""Answers "can I use this dtype on this device?", and the same for streams and for speed."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from xconform.reports.model.results import DTYPES, FAILURES, CaseRecord
from xconform.reports.site.entries import Entry, chapter
from xconform.reports.site.wording import STATES, subjects

Kind = Literal["yes", "except", "no", "unsupported", "partial", "untested"]
_SIGNS = {"yes": "✓", "except": "!", "no": "✕", "unsupported": "\N{EN DASH}", "partial": "?"}
_WORDS = {"yes": "Yes", "except": "Yes, except", "partial": "Yes so far", "untested": "Untested"}
_SPEED_WORDS = {"yes": "Passes", "except": "Slow for", "partial": "Fine so far"}
_FEW = 3  # so many failures are exceptions, even if little else ran


@dataclass(frozen=True)
class Verdict:
    kind: Kind
    word: str
    detail: str
    """Reads on from the word."""
    cases: Sequence[CaseRecord] = ()
    """What it rests on."""

    @property
    def sign(self) -> str:
        return _SIGNS.get(self.kind, "○")

    @property
    def failures(self) -> list[CaseRecord]:
        return [case for case in self.cases if case.status in FAILURES]


def state(case: CaseRecord) -> str:
    return "known" if case.known and case.status in FAILURES else case.status


def verdicts(entry: Entry) -> dict[str, Verdict]:
    """By topic: each dtype, then "streams" and "speed"."""
    if entry.device.stand_in:
        return dict.fromkeys([*DTYPES, "streams", "speed"], _verdict("untested", "a stand-in"))
    own = [case for case in entry.cases if case.kernel in (None, *entry.basis)]
    answers = [c for c in own if chapter(c) in ("gemm", "tolerance") and not _is_route(c)]
    timings = [case for case in own if chapter(case) == "performance"]
    timings += [case for case in own if _is_route(case) and case.status in FAILURES]
    return {
        **{dtype: _dtype(entry, answers, dtype) for dtype in DTYPES},
        "streams": _streams(entry, [case for case in own if chapter(case) == "stream"]),
        "speed": _speed(entry, timings),
    }


def _is_route(case: CaseRecord) -> bool:
    """A missed fast path is slow, not wrong, and a taken one says nothing of the time."""
    return case.requirement.startswith("gemm.route.")


def _dtype(entry: Entry, answers: Sequence[CaseRecord], dtype: str) -> Verdict:
    cases = [case for case in answers if case.dtype == dtype]
    verdict = _judge(entry, cases)
    if verdict.kind == "unsupported" and entry.borrows:
        return _verdict("untested", "no kernel for it", cases)
    if verdict.kind in ("unsupported", "untested"):
        return verdict
    # Our kernels are alternatives to each other. Of a vendor's, the first is the one in daily use.
    main = next(iter(entry.kernels), None)
    if fault := _ruin([case for case in cases if entry.borrows or case.kernel in (main, None)]):
        return _verdict("no", "; ".join([fault, *entry.doubts[:1]]), cases)
    return _judge(entry, cases + [case for case in answers if case.dtype is None])


def _ruin(cases: Sequence[CaseRecord]) -> str:
    """Why no kernel that was tried is fit for use, or "" if one is."""
    by_kernel = defaultdict(list)
    for case in _tried(cases):
        by_kernel[case.kernel].append(case)
    faults = [_broad_fault(own) for own in by_kernel.values()]
    return faults[0] if faults and all(faults) else ""


def _tried(cases: Sequence[CaseRecord]) -> list[CaseRecord]:
    return [case for case in cases if case.status == "pass" or case.status in FAILURES]


def _broad_fault(tried: Sequence[CaseRecord]) -> str:
    failed = [case for case in tried if case.status != "pass"]
    if any(case.requirement == "gemm.plain" for case in failed):
        return "plain products fail"
    if len(failed) == len(tried):
        return "no check passes"
    # An upstream bug is narrow, however many requirements meet it. A baseline may excuse anything.
    broad = Counter(chapter(case) for case in failed if case.baselined or not case.known)
    for name, total in Counter(map(chapter, tried)).items():
        if broad[name] > max(total / 2, _FEW):
            return f"most {'precision checks' if name == 'tolerance' else 'checks'} fail"
    return ""


def _streams(entry: Entry, cases: Sequence[CaseRecord]) -> Verdict:
    verdict = _judge(entry, cases)
    if verdict.failures and (fault := _broad_fault(_tried(cases))):
        return _verdict("no", fault, cases)
    if verdict.kind in ("yes", "partial") and entry.device.streams == "emulated":
        return replace(verdict, kind="partial", word="Emulated")
    return verdict


def _speed(entry: Entry, cases: Sequence[CaseRecord]) -> Verdict:
    verdict = _judge(entry, cases)
    if verdict.kind == "unsupported":
        return _verdict("untested", "not timed", cases)
    return replace(verdict, word=_SPEED_WORDS.get(verdict.kind, verdict.word))


def _judge(entry: Entry, cases: Sequence[CaseRecord]) -> Verdict:
    counts = Counter(case.status for case in cases)
    undecided = [f"{counts[s]} {STATES[s][1]}" for s in ("not-run", "inconclusive") if counts[s]]
    if any(status in counts for status in FAILURES):
        return _verdict("except", "; ".join([_exceptions(cases), *entry.doubts[:1]]), cases)
    if counts and counts.keys() == {"unsupported"}:
        return _verdict("unsupported", "unsupported", cases)
    if not counts["pass"]:
        return _verdict("untested", ", ".join(undecided), cases)
    if doubts := entry.doubts + undecided:
        return _verdict("partial", doubts[0], cases)
    lacking = f", {counts['unsupported']} unsupported" if counts["unsupported"] else ""
    return _verdict("yes", f"{counts['pass']} pass{lacking}", cases)


def _blamed(case: CaseRecord) -> str:
    """A known error that a tolerance case met on its way is no loss of precision."""
    stray = case.known and chapter(case) == "tolerance" and "expected" not in case.message
    return "gemm.combined" if stray else case.requirement


def _exceptions(cases: Sequence[CaseRecord]) -> str:
    """What fails, and in which kernel if the others are clear."""
    failed = [case for case in cases if case.status in FAILURES]
    names = subjects(map(_blamed, failed))
    told = ", ".join(names[:2]) + (f" and {len(names) - 2} more" if names[2:] else "")
    culprit, *more = {case.kernel for case in failed}
    sound = {case.kernel for case in cases if case.status == "pass"} - {culprit, None}
    return f"{told} ({culprit})" if culprit and sound and not more else told


def _verdict(kind: Kind, detail: str, cases: Sequence[CaseRecord] = ()) -> Verdict:
    return Verdict(kind, _WORDS.get(kind, "No"), detail, cases)
