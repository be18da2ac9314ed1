"""Gathers failures by cause: on one device, and over the whole site."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import get_args

from xconform.reports.model import findings
from xconform.reports.model.effects import EFFECTS
from xconform.reports.model.results import DTYPES, CaseRecord, Finding
from xconform.reports.site.runs import Failure, Reach, in_order, key
from xconform.reports.site.text import web_link

REACHES: tuple[Reach, ...] = get_args(Reach)


@dataclass(frozen=True, eq=False)
class Cause:
    """A finding, with the failures that are put down to it."""

    slug: str
    failures: Sequence[Failure]

    @cached_property
    def proof(self) -> Failure:
        """The failure that tells most: the widest reach that is known, and then the newest."""
        return max(
            reversed(self.failures),
            key=lambda one: (one.rated, one.finding.reach == "ordinary", bool(one.finding.problem)),
        )

    @property
    def finding(self) -> Finding:
        return self.proof.finding

    @cached_property
    def reach(self) -> Reach:
        if self.proof.rated:
            return self.finding.reach
        plain = any(one.case.requirement == "gemm.plain" for one in self.failures)
        return "ordinary" if plain else "unrated"

    @cached_property
    def brief(self) -> str:
        """The finding's title. One that lists dtypes gets those of every run."""
        finding = self.finding
        generated = finding.title == findings.title(finding.dtypes, finding.when)
        return findings.title(self.dtypes, finding.when) if generated else finding.title

    @cached_property
    def title(self) -> str:
        finding = self.finding
        if finding.upstream or not self.proof.rated:
            return finding.title
        where = f" in {finding.kernel}" if finding.kernel else ""
        return f"{finding.effect.capitalize()}{where}: {self.brief}"

    @cached_property
    def link(self) -> str:
        links = (web_link(one.finding.link) for one in (self.proof, *self.failures))
        return next(filter(None, links), "")

    @cached_property
    def cases(self) -> list[CaseRecord]:
        return list({key(one.case): one.case for one in self.failures}.values())

    @cached_property
    def dtypes(self) -> list[str]:
        return in_order((one.case.dtype for one in self.failures), DTYPES)

    @cached_property
    def kernels(self) -> list[str]:
        return in_order(one.case.kernel for one in self.failures)

    @property
    def rank(self) -> tuple[int, int, int]:
        """Worst first: by reach, by effect, and by how many cases it spoils."""
        effect = self.finding.effect
        harm = EFFECTS.index(effect) if effect in EFFECTS else 0
        return REACHES.index(self.reach), harm, -len(self.cases)


def by_cause(failures: Iterable[Failure]) -> list[Cause]:
    """Worst first."""
    groups = defaultdict(list)
    for failure in failures:
        groups[failure.cause].append(failure)
    return sorted((Cause(*pair) for pair in groups.items()), key=lambda cause: cause.rank)
