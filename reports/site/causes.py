"""Gathers failures by cause: on one device, and over the whole site."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from xconform.reports.model import findings
from xconform.reports.model.conditions import positive_conditions
from xconform.reports.model.effects import EFFECTS, SLOW, WAY_ROUND
from xconform.reports.model.results import DTYPES, FAILURES, CaseRecord, Finding, Survey
from xconform.reports.site import names, scripts
from xconform.reports.site.runs import Failure, Reach, Run, in_order, key, tries_inputs
from xconform.reports.site.text import web_link
from xconform.reports.site.wording import FAILING

# A rule that begins "f16, bf16 or fp8, ...", but not one that begins "bf16 activations".
_LEADING_DTYPES = re.compile(r"([\w-]+(?:(?:, | or )[\w-]+)*)(?:,| with |$)")


class Share(NamedTuple):
    """How many inputs a cause made fail, of all that were checked in its dtypes and kernels."""

    spoiled: int
    checked: int
    exact: bool
    """False if some file does not count it apart from another cause. Such a case counts once."""


@dataclass(frozen=True, eq=False)
class Cause:
    """A finding, with the failures that are put down to it."""

    slug: str
    failures: Sequence[Failure]

    @cached_property
    def proof(self) -> Failure:
        """The failure that tells most: the widest reach, a script, and the plainest problem."""
        distinct = {id(one.finding): one for one in self.failures}.values()
        return min(
            reversed(distinct),
            key=lambda one: (
                not one.rated,
                one.finding.reach != "ordinary",
                not scripts.runs_as_copied(one.finding.script),
                findings.plainness(one.finding),
            ),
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

    @property
    def is_slow(self) -> bool:
        return self.finding.effect == SLOW

    @cached_property
    def kind(self) -> str:
        """One of `FAILING`."""
        return "slow" if self.is_slow and self.reach != "edge" else self.reach

    @cached_property
    def rule(self) -> str:
        """Its conditions, less those that only name the check which met it."""
        when = positive_conditions(self.finding.when) if self.proof.rated else []
        if self.finding.upstream:
            when = [one for one in when if one != WAY_ROUND and not one.startswith("in ")] or when
        return ", ".join(when)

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
    def newest(self) -> list[Failure]:
        """Of each case that it fails."""
        return list({key(one.case): one for one in self.failures}.values())

    @cached_property
    def cases(self) -> list[CaseRecord]:
        return [one.case for one in self.newest]

    @cached_property
    def dtypes(self) -> list[str]:
        return in_order((one.case.dtype for one in self.failures), DTYPES)

    @cached_property
    def kernels(self) -> list[str]:
        return in_order(one.case.kernel for one in self.failures)

    @cached_property
    def suspected(self) -> list[str]:
        """The dtypes that an upstream bug is said to spoil, in which no input here has met it.

        Each has run a check that it fails in another dtype, so the library has that call for it.
        """
        said = {id(x.finding): x.finding for x in self.failures if x.finding.upstream}
        dtypes = [] if self.is_slow else [x for one in said.values() for x in _dtypes_in(one)]
        others = (x for x in in_order(dtypes, DTYPES) if x not in self.dtypes)
        return [x for x in others if any(_has_run(one, x) for one in self.failures)]

    @cached_property
    def surveys(self) -> list[tuple[Run, Survey]]:
        """The newest for each dtype."""
        found = {x.dtype: (one.run, x) for one in self.failures for x in one.finding.surveys}
        return [found[dtype] for dtype in in_order(found, DTYPES)]

    def share(self, dtypes: Sequence[str] = ()) -> Share:
        """In some dtypes or in all, each as the largest run that met it on the newest software."""
        met = dict.fromkeys((one.case.dtype, one.run) for one in self.failures if one.case.dtype)
        last = self.failures[-1].run
        ordered = sorted(met, key=lambda x: (x[1].has_software_of(last), x[1].inputs.total()))
        spoiled, checked, exact = 0, 0, True
        for dtype, run in dict(ordered).items():
            if dtype in dtypes or not dtypes:
                own = [x for x in run.failures_by_cause[self.slug] if x.case.dtype == dtype]
                own = [x for x in own if tries_inputs(x.case)]
                spoiled += sum(1 if x.spoiled is None else x.spoiled for x in own)
                checked += sum(run.inputs[kernel, dtype] for kernel in {x.case.kernel for x in own})
                exact = exact and all(x.spoiled is not None for x in own)
        return Share(spoiled, checked, exact)

    @property
    def rank(self) -> tuple[int, int, int]:
        """Worst first: by kind, by effect, and by how many cases it spoils."""
        effect = self.finding.effect
        harm = EFFECTS.index(effect) if effect in EFFECTS else 0
        return FAILING.index(self.kind), harm, -len(self.cases)


def _dtypes_in(finding: Finding) -> list[str]:
    """Those that it lists, and those with which the rule on its page begins."""
    leading = _LEADING_DTYPES.match(finding.when[-1][:200]) if finding.when else None
    words = re.split(", | or ", leading[1]) if leading else []
    named = (dtype for word in words for dtype in names.SPELLINGS.get(word, [word]))
    return [*finding.listed_dtypes, *(dtype for dtype in named if dtype in DTYPES)]


def _has_run(failure: Failure, dtype: str) -> bool:
    """Whether its run has a verdict on the same check in another dtype."""
    case = failure.run.by_key.get(f"{failure.case.requirement}/{failure.case.kernel}/{dtype}")
    return case is not None and case.status in ("pass", *FAILURES)


def by_cause(failures: Iterable[Failure]) -> list[Cause]:
    """Worst first."""
    groups = defaultdict(list)
    for failure in failures:
        groups[failure.cause].append(failure)
    return sorted((Cause(*pair) for pair in groups.items()), key=lambda cause: cause.rank)
