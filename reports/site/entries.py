"""Sorts runs into entries: one for each device that can be told from the others."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property

from msgspec.structs import replace

from xconform.reports.model import shards
from xconform.reports.model.results import (
    CHAPTERS,
    FAILURES,
    CaseRecord,
    DeviceRecord,
    KernelRecord,
    Results,
)
from xconform.reports.site import names
from xconform.reports.site.causes import Cause, by_cause
from xconform.reports.site.runs import Failure, Run, began, chapter, digest, in_order, key
from xconform.reports.site.standing import standing
from xconform.reports.site.text import clip

_SHARD_GAP = timedelta(hours=12)  # longer than a queue for runners, shorter than a night
_MOST_VERSIONS = 10


@dataclass(frozen=True, eq=False)
class Entry:
    """A row of the site. `runs` are oldest first."""

    slug: str
    runs: Sequence[Run]
    qualifiers: Sequence[str] = ()
    """What tells it from other rows with its chip and runtime."""

    @property
    def device(self) -> DeviceRecord:
        return self.runs[-1].device

    @property
    def backend(self) -> str:
        return _backend(self.device)

    @cached_property
    def name(self) -> str:
        return names.of_device(self.device)

    @cached_property
    def title(self) -> str:
        """The chip and the runtime. No two rows have the same."""
        parts = [self.name, names.of_api(self.backend, self.device), *self.qualifiers]
        return ", ".join(clip(part, 100) for part in parts if part)

    @cached_property
    def about(self) -> list[str]:
        """What tells it from another row of that name."""
        device = self.device
        told = [names.of_api(self.backend, device), names.of_driver(device), device.os, self.label]
        return [part for part in told if part]

    @property
    def software(self) -> str:
        return names.of_software(self.device)

    @property
    def label(self) -> str:
        return self.runs[-1].results.label

    @cached_property
    def shown(self) -> list[Run]:
        """The newest whole run, and the narrowed ones that add to it, on the newest software."""
        same = [run for run in self.runs if run.has_software_of(self.runs[-1])]
        # A quick run lacks some of a full one's cases, so it only updates that.
        whole = [(run.results.level == "full", i) for i, run in enumerate(same) if not run.narrowed]
        _, start = max(whole, default=(False, 0))
        covered = {chapter(c) for c in same[start].cases if c.status != "not-run"}
        earlier = [run for run in same[:start] if _adds_chapters(run, covered)]
        return earlier + same[start:]

    @cached_property
    def failures(self) -> list[Failure]:
        """Those of any run that no later one has checked again."""
        return [*standing(self.runs)][-1]

    @cached_property
    def causes(self) -> list[Cause]:
        return by_cause(self.failures)

    @cached_property
    def cases(self) -> list[CaseRecord]:
        """The verdict that stands on each case."""
        found: dict[str, tuple[Run, CaseRecord]] = {}
        shown = ((run, *pair) for run in self.shown for pair in run.by_key.items())
        for run, name, case in shown:
            if case.status not in FAILURES and _replaces(run, case, found.get(name)):
                found[name] = run, case
        failing: dict[str, tuple[Run, CaseRecord]] = {}
        for one in self.failures:
            if (name := key(one.case)) not in failing or one.run.is_as_deep_as(failing[name][0]):
                failing[name] = one.run, one.case
        return [case for _, case in (found | failing).values()]

    @cached_property
    def earlier(self) -> list[Entry]:
        """This row as it was on each earlier version of its software, newest first."""
        pairs = enumerate(zip(self.runs, self.runs[1:], strict=False), 1)
        ends = [end for end, (run, later) in pairs if not run.has_software_of(later)]
        return [
            Entry(f"{self.slug}.{digest(self.runs[end - 1].results.date, 8)}", self.runs[:end])
            for end in ends[::-1][:_MOST_VERSIONS]
        ]

    @cached_property
    def kernels(self) -> dict[str, KernelRecord]:
        """Every kernel, the vendor's first. Only `native` is the vendor's without saying so."""
        found = {
            name: KernelRecord(origin="vendor" if name == "native" else "reference")
            for name in in_order(case.kernel for case in self.cases)
        }
        carried = {one.run for one in self.failures}
        for run in (run for run in self.runs if run in carried or run in self.shown):
            for name, kernel in run.device.kernels.items():
                before, found[name] = found.get(name, kernel), replace(kernel)
                found[name].include(before)
                found[name].include(kernel)
        return dict(sorted(found.items(), key=lambda pair: pair[1].origin != "vendor"))

    @cached_property
    def basis(self) -> list[str]:
        """The kernels that speak for the device: its own library, or ours if it has none."""
        kernels = self.kernels.items()
        own = [name for name, kernel in kernels if kernel.origin == "vendor"]
        if own or all(run.results.selection.get("kernel") for run in self.shown):
            return own
        ours = [name for name, k in kernels if k.origin == "reference" and not k.interpreted]
        # A file that lists no kernels may have left the library out. Only these two stand for one.
        return ours if self.device.kernels else [n for n in ours if n in ("tiled", "coopmat")]

    @cached_property
    def aside(self) -> set[str]:
        """The reference kernels that do not speak for the device."""
        ours = {name for name, kernel in self.kernels.items() if kernel.origin == "reference"}
        return ours.difference(self.basis)

    @cached_property
    def own_causes(self) -> list[Cause]:
        """All but those that are only in kernels which do not speak for the device."""
        return [c for c in self.causes if any(f.case.kernel not in self.aside for f in c.failures)]

    def is_carried(self, cause: Cause) -> bool:
        """Whether it was seen only on earlier software than that of the newest run."""
        return not any(one.run.has_software_of(self.runs[-1]) for one in cause.failures)

    @cached_property
    def borrows(self) -> bool:
        return any(self.kernels[name].origin != "vendor" for name in self.basis)

    @cached_property
    def partial(self) -> bool:
        """Runs that share the chapters out between them make a whole one."""
        by_chapter = [run for run in self.shown if set(run.results.selection) == {"marker"}]
        covered = {chapter(case) for run in by_chapter for case in run.cases}
        return all(run.narrowed for run in self.shown) and not covered >= set(CHAPTERS)

    @cached_property
    def marks(self) -> list[str]:
        """What a reader must know before trusting this row."""
        holds = {
            "stand-in": self.device.stand_in,
            "incomplete": not all(run.results.complete for run in self.shown),
            "partial": self.partial,
            "software": self.device.kind == "software",
            "reference kernels": self.borrows,
            "emulated streams": self.device.streams == "emulated",
        }
        return [mark for mark, true in holds.items() if true]

    @property
    def doubts(self) -> list[str]:
        """Why passes alone do not make a yes."""
        return [mark for mark in ("incomplete", "partial") if mark in self.marks]

    @cached_property
    def levels(self) -> dict[str, list[str]]:
        """The chapters that were run at each level, full first."""
        runs = sorted(self.shown, key=lambda run: run.results.level == "full")
        deepest = {chapter(case): run.results.level for run in runs for case in run.cases}
        return {
            level: [name for name in in_order(deepest, CHAPTERS) if deepest[name] == level]
            for level in in_order(deepest.values(), ["full"])
        }

    @property
    def notes(self) -> list[str]:
        """What its runs say that they left out, unless another run has it."""
        have = tuple(f"The {name} chapter " for some in self.levels.values() for name in some)
        told = in_order(note for run in self.shown for note in run.results.notes)
        return [note for note in told if not note.startswith(have)]


def _adds_chapters(run: Run, covered: set[str]) -> bool:
    chapters = {chapter(case) for case in run.cases}
    return covered.isdisjoint(chapters) if run.narrowed else not chapters <= covered


def _replaces(run: Run, new: CaseRecord, old: tuple[Run, CaseRecord] | None) -> bool:
    """A case that did not run changes nothing, and a pass gives way only to as deep a run."""
    if old is None:
        return True
    return new.status != "not-run" and (old[1].status != "pass" or run.is_as_deep_as(old[0]))


def sort_out(runs: Sequence[Results]) -> list[Entry]:
    """Real chips first, then by backend and name."""
    history: dict[tuple[tuple[str, ...], str], list[Run]] = defaultdict(list)
    merged = _merged(runs)
    upstream = {one.title: one.id for run in merged for one in run.findings if one.upstream}
    for model, run in (part for results in merged for part in _split(results, upstream)):
        # Taken out and put back, so that the keys end up in the order of their newest runs.
        history[model, run.device.driver] = [*history.pop((model, run.device.driver), []), run]
    found: dict[str, Entry] = {}
    for (model, driver), own in reversed(history.items()):
        # The newest driver takes the plain name, so that a link to a badge survives an update.
        slug = _slug(model)
        while slug in found:
            slug += f"-{digest(driver)}"
        found[slug] = Entry(slug, own)
    return _told_apart(sorted(found.values(), key=_rank))


def _told_apart(entries: Sequence[Entry]) -> list[Entry]:
    namesakes, taken = defaultdict(list), Counter[tuple[str, ...]]()
    for entry in entries:
        namesakes[entry.title].append(entry)
    found = []
    for entry in entries:
        others = namesakes[entry.title]
        qualifiers = [part for part in entry.about if not all(part in x.about for x in others)]
        taken[entry.title, *qualifiers] += 1
        if (count := taken[entry.title, *qualifiers]) > 1:
            qualifiers.append(f"no. {count}")
        found.append(Entry(entry.slug, entry.runs, qualifiers))
    return found


def _merged(runs: Sequence[Results]) -> list[Results]:
    """Oldest first, with shards merged only if they share a driver and began close together."""
    batches: dict[object, list[list[Results]]] = defaultdict(list)
    for run in sorted(runs, key=began):
        own = batches[run.label, *((d.name, d.driver, d.os) for d in run.devices)]
        if not own or began(run) - began(own[-1][-1]) > _SHARD_GAP:
            own.append([])
        own[-1].append(run)
    merged = (run for own in batches.values() for batch in own for run in shards.merge(batch))
    return sorted(merged, key=began)


def _split(results: Results, upstream: Mapping[str, str]) -> Iterable[tuple[tuple[str, ...], Run]]:
    """Each device's part, with all that tells it from other devices, the driver aside."""
    cases = defaultdict(list)
    for case in results.cases:
        cases[case.device].append(case)
    twins: Counter[tuple[str, ...]] = Counter()
    for device in results.devices:
        model = (_backend(device), device.name, results.label, device.os, str(device.stand_in))
        twins[*model, device.driver] += 1
        run = Run(results, device, cases[device.id], upstream)
        yield (*model, str(twins[*model, device.driver])), run


def _backend(device: DeviceRecord) -> str:
    return device.type or re.sub(r"[-:]\d+$", "", device.id)


def _slug(model: tuple[str, ...]) -> str:
    words = re.findall("[a-z0-9]+", " ".join(model[:3]).lower())
    return f"{'-'.join(words)[:40].rstrip('-') or 'device'}-{digest(model)}"


def _rank(entry: Entry) -> tuple[bool, bool, bool, str, str, str]:
    device = entry.device
    lesser = (device.stand_in, device.kind == "software", device.kind == "cpu")
    return (*lesser, entry.backend, entry.name.casefold(), entry.label)
