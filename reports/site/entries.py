"""Sorts runs into entries: one for each device that can be told from the others."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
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

_UNDATED = datetime.min.replace(tzinfo=UTC)
_SHARD_GAP = timedelta(hours=12)  # longer than a queue for runners, shorter than a night


def chapter(case: CaseRecord) -> str:
    return case.requirement.partition(".")[0]


def in_order(found: Iterable[str | None], usual: Sequence[str]) -> list[str]:
    """Each name once: the usual ones in their order, then the rest as they came."""
    names = dict.fromkeys(name for name in found if name)
    return [name for name in usual if name in names] + [n for n in names if n not in usual]


@dataclass(frozen=True)
class Run:
    """One device's part of a run."""

    results: Results
    device: DeviceRecord
    cases: Sequence[CaseRecord]

    @property
    def began(self) -> datetime | None:
        return None if (moment := _began(self.results)) == _UNDATED else moment

    @property
    def day(self) -> str:
        return self.began.date().isoformat() if self.began else "undated"

    @property
    def narrowed(self) -> bool:
        return any(self.results.selection.values())


@dataclass(frozen=True)
class Entry:
    """A row of the site. `runs` are oldest first."""

    slug: str
    runs: Sequence[Run]

    @property
    def device(self) -> DeviceRecord:
        return self.runs[-1].device

    @property
    def backend(self) -> str:
        return _backend(self.device)

    @property
    def label(self) -> str:
        return self.runs[-1].results.label

    @cached_property
    def shown(self) -> list[Run]:
        """The newest whole run, and the narrowed ones that add to it, on the newest software."""
        same = [run for run in self.runs if _agree(run.device.versions, self.device.versions)]
        # A quick run lacks some of a full one's cases, so it only updates that.
        whole = [(run.results.level == "full", i) for i, run in enumerate(same) if not run.narrowed]
        _, start = max(whole, default=(False, 0))
        covered = {chapter(c) for c in same[start].cases if c.status != "not-run"}
        earlier = [run for run in same[:start] if _adds_chapters(run, covered)]
        return earlier + same[start:]

    @cached_property
    def cases(self) -> list[CaseRecord]:
        """The verdict that stands on each case."""
        standing: dict[str, CaseRecord] = {}
        for run in self.shown:
            for case in run.cases:
                if (old := standing.get(key(case))) is None or _replaces(run, case, old):
                    standing[key(case)] = case
        return list(standing.values())

    @cached_property
    def kernels(self) -> dict[str, KernelRecord]:
        """Every kernel, the vendor's first. Only `native` is the vendor's without saying so."""
        found = {
            name: KernelRecord(origin="vendor" if name == "native" else "reference")
            for name in in_order((case.kernel for case in self.cases), ())
        }
        for run in self.shown:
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
        return [f"{mark} run" for mark in ("incomplete", "partial") if mark in self.marks]


def key(case: CaseRecord) -> str:
    """The id of a case, less its device's, which depends on what else was in the run."""
    return case.id.replace(f"/{case.device}", "", 1)


def _agree(old: Mapping[str, str], new: Mapping[str, str]) -> bool:
    """A run lists only the packages that it needed."""
    return all(new.get(package, version) == version for package, version in old.items())


def _adds_chapters(run: Run, covered: set[str]) -> bool:
    chapters = {chapter(case) for case in run.cases}
    return covered.isdisjoint(chapters) if run.narrowed else not chapters <= covered


def _replaces(run: Run, new: CaseRecord, old: CaseRecord) -> bool:
    """A case that did not run changes nothing, and a pass on given shapes clears no failure."""
    if new.status == "not-run":
        return False
    return new.status in FAILURES or not run.results.selection.get("shape")


def sort_out(runs: Sequence[Results]) -> list[Entry]:
    """Real chips first, then by backend and name."""
    history: dict[tuple[tuple[str, ...], str], list[Run]] = defaultdict(list)
    for model, run in (part for results in _merged(runs) for part in _split(results)):
        # Taken out and put back, so that the keys end up in the order of their newest runs.
        history[model, run.device.driver] = [*history.pop((model, run.device.driver), []), run]
    found: dict[str, Entry] = {}
    for (model, driver), own in reversed(history.items()):
        # The newest driver takes the plain name, so that a link to a badge survives an update.
        slug = _slug(model)
        while slug in found:
            slug += f"-{_digest(driver)}"
        found[slug] = Entry(slug, own)
    return sorted(found.values(), key=_rank)


def _merged(runs: Sequence[Results]) -> list[Results]:
    """Oldest first, with shards merged only if they share a driver and began close together."""
    batches: dict[object, list[list[Results]]] = defaultdict(list)
    for run in sorted(runs, key=_began):
        own = batches[run.label, *((d.name, d.driver, d.os) for d in run.devices)]
        if not own or _began(run) - _began(own[-1][-1]) > _SHARD_GAP:
            own.append([])
        own[-1].append(run)
    merged = (run for own in batches.values() for batch in own for run in shards.merge(batch))
    return sorted(merged, key=_began)


def _began(results: Results) -> datetime:
    try:
        moment = datetime.fromisoformat(results.date)
        return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        return _UNDATED


def _split(results: Results) -> Iterable[tuple[tuple[str, ...], Run]]:
    """Each device's part, with all that tells it from other devices, the driver aside."""
    cases = defaultdict(list)
    for case in results.cases:
        cases[case.device].append(case)
    twins: Counter[tuple[str, ...]] = Counter()
    for device in results.devices:
        model = (_backend(device), device.name, results.label, device.os, str(device.stand_in))
        twins[*model, device.driver] += 1
        yield (*model, str(twins[*model, device.driver])), Run(results, device, cases[device.id])


def _backend(device: DeviceRecord) -> str:
    return device.type or re.sub(r"[-:]\d+$", "", device.id)


def _slug(model: tuple[str, ...]) -> str:
    words = re.findall("[a-z0-9]+", " ".join(model[:3]).lower())
    return f"{'-'.join(words)[:40].rstrip('-') or 'device'}-{_digest(model)}"


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:6]


def _rank(entry: Entry) -> tuple[bool, bool, bool, str, str, str]:
    device = entry.device
    lesser = (device.stand_in, device.kind == "software", device.kind == "cpu")
    return (*lesser, entry.backend, device.name.casefold(), entry.label)
