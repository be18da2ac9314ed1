"""Decides whether results are green."""

from __future__ import annotations

from xconform.reports.results import FAILURES, Results


def objections(results: Results) -> list[str]:
    """Each reason why the run is red."""
    found = []
    if failed := sum(case.status in FAILURES and not case.known for case in results.cases):
        found.append(f"{failed} cases failed")
    if unrun := sum(case.status == "not-run" for case in results.cases):
        found.append(f"{unrun} cases did not run")
    passed = {case.device for case in results.cases if case.status == "pass"}
    return found + [f"{d.id} got no pass at all" for d in results.devices if d.id not in passed]
