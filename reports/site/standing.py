"""Which failures still stand after later runs."""

import re
from collections.abc import Iterator, Sequence

from xconform.reports.model.results import CaseRecord
from xconform.reports.site.runs import Failure, Run, key


def standing(runs: Sequence[Run]) -> Iterator[list[Failure]]:
    """The failures that stand after each of `runs`, which are oldest first."""
    kept: list[Failure] = []
    for place, run in enumerate(runs):
        kept = [old for old in kept if not _is_checked_by(run, old)]
        # What the very same library has done once, it can do again.
        same = (earlier for earlier in runs[:place] if _has_library_of(run, earlier))
        kept += [old for earlier in same for old in earlier.failures if not _is_users(old)]
        kept = sorted(kept + run.failures, key=lambda one: runs.index(one.run))
        # A narrower run that meets a cause again does not stand for the wider one's inputs.
        found = {(key(one.case), one.cause, one.case.draw): one for one in kept}
        yield (kept := list(found.values()))


def _has_library_of(run: Run, other: Run) -> bool:
    """Whether both files name the same versions of it, and the same xconform judged it."""
    named = (run.device.versions.keys() & other.device.versions.keys()) - {"python"}
    same_suite = run.results.version == other.results.version
    return bool(named) and same_suite and run.has_software_of(other)


def _is_users(failure: Failure) -> bool:
    """A user's kernel has no version, so a later run may be of other code."""
    kernel = failure.run.device.kernels.get(failure.case.kernel or "")
    return kernel is not None and kernel.origin == "user"


def _is_checked_by(run: Run, old: Failure) -> bool:
    if not (case := run.by_key.get(key(old.case))):
        return False
    # A hunt's case has the findings of all its rounds, and the inputs of only one.
    own = _seed(old.run, old.finding.repeat or old.case.repeat) == _seed(old.run, old.case.repeat)
    return old.finding.id in case.fixed or (own and repeats(run, case, old.run, old.case))


def repeats(run: Run, case: CaseRecord, old_run: Run, old: CaseRecord) -> bool:
    """Whether the files show that `case` checked every input that `old` did."""
    if case.status not in ("pass", "fail") or _seed(run, case.repeat) != _seed(old_run, old.repeat):
        return False
    if case.draw == old.draw:
        return bool(case.draw) or (run.is_as_deep_as(old_run) and case.problems >= old.problems)
    # A crash or a slow kernel stops a case part of the way through a list that the options fix.
    stopped = old.status in ("crash", "timeout") or "--problems=" in old.repeat
    alike = _options(run) == _options(old_run) and run.results.format > 1 and not run.results.seeds
    return stopped and alike and case.problems > old.problems


def _options(run: Run) -> object:
    results = run.results
    return results.format, results.version, results.level, results.seeds, run.shapes


def _seed(run: Run, repeat: str) -> int:
    """Of the round that a repeat command tells of, or else of the first."""
    named = run.results.seeds and re.search(r" --seed=(\d{1,30})", repeat)
    return int(named[1]) if named else [*run.results.seeds, run.results.seed][0]
