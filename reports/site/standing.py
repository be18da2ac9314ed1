"""Which failures still stand after later runs."""

from collections.abc import Iterator, Sequence

from xconform.reports.model.results import CaseRecord
from xconform.reports.site.runs import Failure, Run, key


def standing(runs: Sequence[Run]) -> Iterator[list[Failure]]:
    """The failures that stand after each of `runs`, which are oldest first."""
    kept: list[Failure] = []
    for run in runs:
        kept = [old for old in kept if not _is_checked_by(run, old)] + run.failures
        # A narrower run that meets a cause again does not stand for the wider one's inputs.
        found = {(key(one.case), one.cause, one.case.draw): one for one in kept}
        yield (kept := list(found.values()))


def _is_checked_by(run: Run, old: Failure) -> bool:
    case = run.by_key.get(key(old.case))
    return bool(case and (old.finding.id in case.fixed or repeats(run, case, old.run, old.case)))


def repeats(run: Run, case: CaseRecord, old_run: Run, old: CaseRecord) -> bool:
    """Whether the files show that `case` checked every input that `old` did."""
    new_results, old_results = run.results, old_run.results
    if case.status not in ("pass", "fail") or new_results.seed != old_results.seed:
        return False
    if case.draw == old.draw:
        return bool(case.draw) or (run.is_as_deep_as(old_run) and case.problems >= old.problems)
    # A crash or a slow kernel stops a case part of the way through a list that the options fix.
    stopped = old.status in ("crash", "timeout") or "--problems=" in old.repeat
    new_options, old_options = (
        (one.format, one.version, one.level, one.seeds, one.selection.get("shape"))
        for one in (new_results, old_results)
    )
    alike = old_results.format > 1 and new_options == old_options
    return stopped and alike and case.problems > old.problems
