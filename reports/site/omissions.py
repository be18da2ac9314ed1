"""What a device's runs say that they did not test, gathered by the reason that they give."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from xconform.reports.model.ranking import LEFT_OUT
from xconform.reports.model.results import DTYPES, FAILURES, CaseRecord
from xconform.reports.site.runs import in_order


@dataclass(frozen=True)
class Omission:
    reason: str
    cases: list[CaseRecord]

    @property
    def dtypes(self) -> list[str]:
        return in_order((case.dtype for case in self.cases), DTYPES)

    @property
    def kernels(self) -> list[str]:
        return in_order(case.kernel for case in self.cases)


def gaps(case: CaseRecord) -> list[str]:
    """What a case with a verdict says that it left out, a line each."""
    told = [case.message] if case.status == "pass" else []
    for point in case.series.get(LEFT_OUT, ()):
        threads = " on several threads" if "threads" in point else ""
        told.append(
            f"The {point.get('layer')} layer was not timed{threads}: {point.get('reason')}."
        )
    return in_order(line.strip() for text in (*told, *case.notes) for line in text.splitlines())


def omissions(cases: Iterable[CaseRecord]) -> dict[str, list[Omission]]:
    """Under each heading, those that touch the most checks first."""
    partly, refused, unanswered = (defaultdict[str, list[CaseRecord]](list) for _ in range(3))
    for case in cases:
        if case.status == "unsupported":
            refused[case.message].append(case)
        elif case.status != "pass" and case.status not in FAILURES:
            unanswered[case.message].append(case)
        elif case.message or case.notes or case.series:
            for line in gaps(case):
                partly[line].append(case)
    headed = {"Left out of checks that ran": partly, "Unsupported": refused}
    headed["Not run, or without a verdict"] = unanswered
    return {
        heading: sorted((Omission(*x) for x in found.items()), key=lambda x: -len(x.cases))
        for heading, found in headed.items()
        if found
    }
