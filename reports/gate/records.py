"""What a device has achieved, and the ways in which a later run falls short of it."""

import math
import shlex
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Annotated, Any

from msgspec import Meta, Struct

from xconform.reports.gate.changes import Change, Kind, counted
from xconform.reports.gate.patterns import Index
from xconform.reports.model.ranking import LAYERS
from xconform.reports.model.results import (
    EVERY_PROBLEM,
    FAILURES,
    JOINT,
    SEARCHING,
    CaseRecord,
    DeviceRecord,
    Limits,
    Results,
)
from xconform.reports.model.shards import in_shard

SOME_SPARED = "~"
"""Follows the draw of a case that left out problems because like ones had failed."""
_UNMEASURED_NOISE = 0.1  # of a speed in a file of format 1
OF_A_LAYER = ", "
# The host of a virtual machine can take a core for the whole of one layer, unseen from inside.
_THREADS_NOISE, _LEAST_LAYERS = 0.35, 3
_TELLING = 0.15  # with more noise than this, a pass says little


class Speed(Struct, forbid_unknown_fields=True):
    """The confidence interval of a speed, as a ratio to a yardstick timed in the same run."""

    low: Annotated[float, Meta(ge=0)]
    high: Annotated[float, Meta(ge=0)]
    under: str
    """The options that decide what is timed. Speeds are compared only where these are equal."""
    noise: Annotated[float, Meta(ge=0, le=1)] = _UNMEASURED_NOISE
    """The share by which it may differ in another run."""


class Record(Struct, kw_only=True, forbid_unknown_fields=True):
    """A `[[record]]` of a baseline, or the base of a `diff`."""

    device: str
    chip: str = ""
    os: str = ""
    user_kernels: list[str] = []
    """Kernels that run only when --kernel names their file."""
    passed: str = ""
    """Case ids, one a line."""
    under: str = ""
    """The options that decided which problems were drawn."""
    plans: str = ""
    """On each line, a case id and its accepted `draw`. What is not pinned there has passed."""
    refused: dict[str, int] = {}
    """By case id, how many problems of that plan the library declined."""
    absent: list[str] = []
    """The known bugs that its machine did not have."""
    arithmetic: dict[str, dict[str, bool | int]] = {}
    """By kernel/dtype."""
    capabilities: dict[str, Limits] = {}
    """By kernel/operation/dtype."""
    declined: dict[str, list[str]] = {}
    """By kernel/operation/dtype, where the library was asked: the options that it declined."""
    speed: dict[str, Speed] = {}
    """By case id, or by that, `OF_A_LAYER` and the layer."""

    def passes(self) -> set[str]:
        return set(filter(None, map(str.strip, self.passed.splitlines())))

    def draws(self) -> dict[str, str]:
        """By case id. A later line outranks an earlier one."""
        parts = (line.strip().rpartition(" ") for line in self.plans.splitlines())
        return {id: draw for id, _, draw in parts if id}

    def __post_init__(self) -> None:
        self.device = self.device.lower()


def record_of(results: Results, device: DeviceRecord) -> Record:
    passing = [c for c in results.cases if c.device == device.id and c.status == "pass"]
    under, own = setup_of(results), [case for case in results.cases if case.device == device.id]
    drawn = (case for case in own if case.requirement.partition(".")[0] in SEARCHING)
    return Record(
        device=device.id,
        chip=device.name,
        os=device.os,
        user_kernels=[name for name, kernel in device.kernels.items() if kernel.origin == "user"],
        passed="\n".join(case.id for case in passing),
        under=drawn_under(results),
        plans="" if is_hunt(results) else "".join(_plan(case) for case in drawn if case.draw),
        refused={case.id: case.refused for case in own if case.refused and not is_hunt(results)},
        absent=sorted({id for case in own for id in case.fixed}),
        arithmetic=_declared(device, "arithmetic"),
        capabilities=_declared(device, "capabilities"),
        declined={name: sorted(x) for name, x in _declared(device, "declined").items()},
        speed=_speeds(passing, under),
    )


def _plan(case: CaseRecord) -> str:
    return f"{case.id} {case.draw}{SOME_SPARED if case.spared else ''}\n"


def layered(records: Iterable[Record]) -> Record:
    """One record for several of a device: passes add up, and later figures stand."""
    first, *rest = records
    for record in rest:
        redrawn = record.draws()
        first = Record(
            device=record.device,
            chip=record.chip,
            os=record.os,
            user_kernels=sorted({*first.user_kernels, *record.user_kernels}),
            passed=f"{first.passed}\n{record.passed}",
            under=record.under or first.under,
            plans=f"{first.plans}\n{record.plans}",
            refused={id: x for id, x in first.refused.items() if id not in redrawn}
            | record.refused,
            absent=sorted({*first.absent, *record.absent}),
            arithmetic=first.arithmetic | record.arithmetic,
            capabilities=first.capabilities | record.capabilities,
            declined=first.declined | record.declined,
            speed=first.speed | record.speed,
        )
    return first


def is_hunt(results: Results) -> bool:
    """Whether its cases have the failures of several plans, and the `draw` of only one."""
    return len(set(results.seeds)) > 1


def drawn_under(results: Results) -> str:
    """The options that draw the same problems again."""
    shapes = (f"--shape={shape}" for shape in results.selection.get("shape", ()))
    return shlex.join([f"--seed={results.seed}", f"--level={results.level}", *shapes])


def setup_of(results: Results) -> str:
    """The options that decide which sizes are measured, and against what."""
    words = [results.level, *(f"--shape={shape}" for shape in results.selection.get("shape", ()))]
    return " ".join([*words, f"--against={results.against}"] if results.against else words)


def left_out(ids: Collection[str], results: Results, record: Record) -> set[str]:
    """Those of a device's case ids, absent from a run, that the run's own options left out."""
    index, selection = Index(ids), results.selection
    found = {id for pattern in results.unselected for id in index.matching(pattern)}
    named = [name.lower() for name in selection.get("kernel", ())]
    present = {name for d in results.devices if d.id == record.device for name in d.kernels}
    for id in ids:
        _, _, kernel, dtype, *_ = *id.split("/"), "", "", ""
        optional = kernel in record.user_kernels or (named and kernel.lower() not in named)
        if (
            (kernel and kernel not in present and optional)
            or (dtype and dtype not in selection.get("dtype", [dtype]))
            or id not in selection.get("case", [id])
            or not in_shard(id, results.shard)
        ):
            found.add(id)
    return found


def is_lost(case: CaseRecord) -> bool:
    """Whether a case that passed has now no verdict. Noise may leave any timing without one."""
    if case.status == "inconclusive":
        return not case.requirement.startswith("performance.")
    return case.status != "pass" and case.status not in FAILURES


def lost(passes: Iterable[str], cases: Mapping[str, CaseRecord]) -> Iterator[Change]:
    for id in sorted(passes):
        if (case := cases.get(id)) is None:
            yield Change(Kind.LOST, id, "passed, and is now missing")
        elif is_lost(case) and case.status != "not-run":  # those are an objection of their own
            yield Change(Kind.LOST, id, f"passed, and is now {case.status}: {case.message}")


def newly_refused(
    record: Record, cases: Mapping[str, CaseRecord], run: Results
) -> Iterator[Change]:
    """A rare combination of options is declined only when it is met, so plans must be alike."""
    if is_hunt(run):
        return
    draws = record.draws()
    for id, case in cases.items():
        more = case.refused - record.refused.get(id, 0)
        if more > 0 and case.draw and draws.get(id, "").removesuffix(SOME_SPARED) == case.draw:
            told = f"{counted(more, 'problem')} that it had checked can no longer be"
            yield Change(Kind.LOST, id, ". ".join([told, *case.notes]))


def weakened(record: Record, device: DeviceRecord) -> Iterator[Change]:
    for name, now in _declared(device, "arithmetic").items():
        for field, before in record.arithmetic.get(name, {}).items():
            if now.get(field, 0) < before:
                detail = f"{field} was {before}, and is now {now.get(field, 'undeclared')}"
                yield Change(Kind.WEAKENED, f"{device.id}/{name}", detail.lower())
    for name, now in _declared(device, "capabilities").items():
        for limit, value in now.items() if name in record.capabilities else ():
            if _is_narrower(limit, value, was := record.capabilities[name].get(limit)):
                detail = f"{limit} was {'not limited' if was is None else was}, and is now {value}"
                yield Change(Kind.WEAKENED, f"{device.id}/{name}", detail)
    for name, now in _declared(device, "declined").items():
        for options, words in now.items():
            if _was_taken(record, name, options):
                detail = f"the library now declines {options}: {words}"
                yield Change(Kind.WEAKENED, f"{device.id}/{name}", detail)


def _was_taken(record: Record, name: str, options: str) -> bool:
    """Where the library was not asked, only a list of calls tells that it took one."""
    if (before := record.declined.get(name)) is None:
        calls = record.capabilities.get(name, {}).get("calls")
        return isinstance(calls, list) and options in calls
    now = set(options.split(JOINT))
    return not any(x == EVERY_PROBLEM or now.issuperset(x.split(JOINT)) for x in before)


def _is_narrower(limit: str, now: Any, was: Any) -> bool:
    if type(was) is not type(now):
        return True
    if isinstance(now, list):
        return not set(now).issuperset(was)
    kind = limit.partition(" ")[0]
    return bool(now > was if kind == "least" else now < was if kind == "most" else was % (now or 1))


def slower(
    record: Record, cases: Mapping[str, CaseRecord], under: str, slack: float | None
) -> Iterator[Change]:
    """Only where the new interval lies wholly under the old one, by more than the slack.

    Unless that is given, it is the noise of the noisier run.
    """
    speeds = _speeds((case for case in cases.values() if case.status not in FAILURES), under)
    both = {
        id: (old, speeds[id])
        for id, old in record.speed.items()
        if id in speeds and old.under == under
    }
    layers = defaultdict(list)
    for id, (old, new) in both.items():
        if OF_A_LAYER in id:
            layers["/".join(id.split("/")[1:3])].append((old, new))
            continue
        noise = max(old.noise, new.noise)
        was, now = (f"{speed.low:.3g} to {speed.high:.3g}" for speed in (old, new))
        told = f"its speed ratio was {was}, and is now {now}"
        if new.high < old.low * (1 - (noise if slack is None else slack)):
            yield Change(Kind.SLOWER, id, told)
        elif slack is None and (new.high < old.low or (noise > _TELLING and new.low < old.high)):
            yield Change(Kind.NOISY, id, f"{told}, with noise of {noise:.0%}")
    for kernel, speedups in layers.items():
        yield from _lost_threads(kernel, speedups, _THREADS_NOISE if slack is None else slack)


def _lost_threads(
    kernel: str, speedups: Collection[tuple[Speed, Speed]], slack: float
) -> Iterator[Change]:
    """Noise may take all the speedup of any one layer, so a kernel is held to that of its best."""
    was, now = max(old.low for old, _ in speedups), max(new.high for _, new in speedups)
    if len(speedups) >= _LEAST_LAYERS and now < was * (1 - slack):
        told = f"its best speedup from threads was {was:.3g}, and is now {now:.3g}"
        yield Change(Kind.SLOWER, kernel, told)


def _declared(device: DeviceRecord, what: str) -> dict[str, Any]:
    kernels = device.kernels.items()
    return {f"{name}/{key}": x for name, k in kernels for key, x in getattr(k, what).items()}


def _speeds(cases: Iterable[CaseRecord], under: str) -> dict[str, Speed]:
    """Each case's own, and what each of its layers gains from the library's threads."""
    found = {}
    for case in cases:
        if speed := speed_of(case, under):
            found[case.id] = speed
        for point in case.series.get(LAYERS, ()):
            match point:
                case {"speedup low": float(low), "speedup high": float(high)} if 0 < low <= high:
                    what = f"{point.get('layer')} on {point.get('threads')} threads"
                    found[f"{case.id}{OF_A_LAYER}{what}"] = Speed(low, high, under, _THREADS_NOISE)
    return found


def speed_of(case: CaseRecord, under: str) -> Speed | None:
    low, high = case.measurements.get("speed low"), case.measurements.get("speed high")
    if isinstance(low, int | float) and isinstance(high, int | float) and 0 <= low < math.inf:
        noise = case.measurements.get("speed noise")
        noise = noise if isinstance(noise, float) and 0 <= noise <= 1 else _UNMEASURED_NOISE
        return Speed(float(f"{low:.4g}"), float(f"{high:.4g}"), under, noise)
    return None
