"""Stream programs that nobody wrote down."""

from contextlib import suppress
from itertools import product
from random import Random

import hypothesis

from xconform.conformance.engine.requirement import requirement
from xconform.conformance.engine.verdicts import Failure
from xconform.conformance.stream.cells import NEW, OLD
from xconform.conformance.stream.programs import (
    EVENTS,
    HOST,
    PROGRAMS,
    STREAMS,
    Program,
    Step,
    learned,
)
from xconform.conformance.stream.rig import Missed, Rig
from xconform.conformance.stream.trials import provoked
from xconform.devices import Event, Stream

_SEARCHED = {"quick": 40, "full": 400}
_SHRINKING_RUNS = 120


def _issue(step: Step, streams: list[Stream], events: list[Event]) -> None:
    stream, event = streams[step.stream], events[step.event]
    match step.kind:
        case "record":
            event.record(stream)
        case "wait_event":
            stream.wait_event(event)
        case "wait_stream":
            stream.wait_stream(streams[step.other])
        case "sync":
            stream.synchronize()
        case "sync_event":
            event.synchronize()


def _run(rig: Rig, streams: list[Stream], program: Program) -> tuple[str | None, list[bool]]:
    """The first broken promise, and for each promise whether its control fired.

    Whoever learns of a launch reads its output twice: before that step, and after it.
    """
    events = [rig.streams.event() for _ in range(EVENTS)]
    news = learned(program)
    launches = [index for index, step in enumerate(program) if step.kind == "launch"]
    outputs = dict(zip(launches, rig.cells.make_row(len(launches)), strict=True))
    promises = [(index, launch) for index, (_, gained) in enumerate(news) for launch in gained]
    reads = list(product(promises, ("before", "after")))
    row = rig.cells.make_row(len(reads))
    cells, on_host = dict(zip(reads, row, strict=True)), {}

    def look(index: int, when: str) -> None:
        who, gained = news[index]
        for launch in gained:
            if who == HOST:
                on_host[(index, launch), when] = rig.read(outputs[launch])
            else:
                rig.copy(cells[(index, launch), when], outputs[launch], streams[who])

    for index, step in enumerate(program):
        if step.kind == "launch":
            rig.occupy(streams[step.stream], (1 + step.other) * min(rig.seconds / 15, 0.01))
            rig.produce(outputs[index], streams[step.stream])
        look(index, "before")
        _issue(step, streams, events)
        look(index, "after")
    rig.settle()
    seen = dict(zip(reads, rig.cells.read_row(row), strict=True)) | on_host
    broken = (
        f"after step {index + 1}, the output of step {launch + 1} was not there"
        for index, launch in promises
        if seen[(index, launch), "after"] != NEW
    )
    return next(broken, None), [seen[promise, "before"] == OLD for promise in promises]


@requirement("stream.programs", per="device")
@provoked()
def test_programs(rig: Rig) -> None:
    """Random programs of launches, records and waits keep to the happens-before order."""
    case, streams = rig.case, [rig.stream() for _ in range(STREAMS)]
    rig.hold(streams[0])
    rig.settle()
    faults: dict[Program, str | None] = {}  # a race must give Hypothesis one answer
    fired: list[bool] = []
    spare = _SHRINKING_RUNS

    def fails(program: Program) -> bool:
        nonlocal spare
        if program not in faults and spare and any(launches for _, launches in learned(program)):
            spare -= any(faults.values())
            faults[program], controls = _run(rig, streams, program)
            fired.extend(controls)
        return bool(faults.get(program))

    settings = hypothesis.settings(
        max_examples=_SEARCHED[case.settings.level],
        database=None,
        deadline=None,
        phases=(hypothesis.Phase.generate, hypothesis.Phase.shrink),
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    with suppress(hypothesis.errors.NoSuchExample):
        hypothesis.find(PROGRAMS, fails, settings=settings, random=Random(case.seed))
    case.measurements.update({"programs": len(faults), "controls": len(fired), "fired": sum(fired)})
    if failing := [program for program, fault in faults.items() if fault]:
        smallest = min(failing, key=len)
        listing = "".join(f"\n{number:2}  {step}" for number, step in enumerate(smallest, 1))
        raise Failure(f"{faults[smallest]}, in this program:{listing}")
    if sum(fired) <= len(fired) / 4:
        raise Missed(f"only {sum(fired)} of {len(fired)} controls read stale data")
