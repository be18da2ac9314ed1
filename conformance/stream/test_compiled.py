"""Stream programs inside a compiled function.

No hold can be compiled, so each stream is held before the call, and gets its input after its hold.
"""

from collections.abc import Iterator
from functools import partial
from random import Random

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.requirement import requirement
from xconform.conformance.engine.verdicts import Failure
from xconform.conformance.stream.cells import NEW
from xconform.conformance.stream.programs import (
    HOST,
    LAUNCHES,
    ON_HOST,
    STEPS,
    STREAMS,
    Program,
    Step,
    broken,
    learned,
    promises,
)
from xconform.conformance.stream.rig import Rig, streams_of
from xconform.conformance.stream.trials import provoke
from xconform.devices.streams import Action, CompiledProgram

# A compile takes seconds, so of many short programs those few are taken that show the most.
_DRAWN, _LENGTH = 2000, 7
_MOST_PROGRAMS = {"quick": 5, "full": 8}

Places = dict[tuple[int, int], int]
"""For each promise, the place of the value that must hold the launch's output."""


@requirement("stream.compiled.current", per="device")
def test_current(case: Case) -> None:
    """In a compiled function, the host sees a product and its copy once it has waited for them."""
    _check(case, streams=1)


@requirement("stream.compiled.several", per="device")
def test_several(case: Case) -> None:
    """A compiled function keeps each launch on its stream, and keeps its records and waits."""
    _check(case, streams=STREAMS)


def _check(case: Case, streams: int) -> None:
    programs = _telling(case.random, streams, _MOST_PROGRAMS[case.settings.level])
    for count, program in enumerate(programs, 1):
        actions, places = _actions(program)
        function = streams_of(case.device).compile(actions)
        provoke(case, partial(_trial, program, function, places, streams))
        case.measurements["programs"] = count


def _trial(
    program: Program, function: CompiledProgram, places: Places, count: int, rig: Rig
) -> None:
    streams, inputs = [rig.stream() for _ in range(count)], [rig.cell() for _ in range(count)]
    # Reading a hold's canary would wait for the default stream, so another is made current.
    current = streams[0] if count == 1 else rig.stream()

    def call() -> dict[int, object]:
        with rig.streams.use(current):
            return dict(function(streams, inputs, rig.cells.identity))

    for _ in range(2):  # it is compiled, and leaves old values in the memory that it gets again
        call()
        rig.case.subject.note("")
    # The longer a stream is held, the more of its outputs others wait for.
    awaited = [program[launch].stream for _, launch in places]
    order = sorted(range(count), key=awaited.count)
    holds = [rig.hold(streams[x], share) for share, x in enumerate(order, 1)]
    for stream, cell in zip(streams, inputs, strict=True):
        rig.produce(cell, stream)
    holds[0].require("the compiled function was called")
    values = call()
    for promise, place in places.items():
        if (values[place] != NEW).any():  # type: ignore[attr-defined]
            raise Failure(broken(program, promise))


def _telling(random: Random, streams: int, most: int) -> Iterator[Program]:
    """Each has the most ways to learn of a launch that none before it had, until all are had."""
    steps = [x for x in STEPS if x.kind != "nothing" and x.reads and max(x[1:3]) < streams]
    if streams == 1:  # it has no other stream to wait for
        steps = [x for x in steps if not x.kind.startswith("wait")]
    drawn = (_cut(random.choices(steps, k=_LENGTH)) for _ in range(_DRAWN))
    ways = {program: _ways(program) for program in drawn}
    had: set[object] = set()
    for _ in range(most):
        best = max(ways, key=lambda program: len(ways[program] - had))
        if ways[best] <= had:
            return
        had |= ways[best]
        yield best


def _cut(steps: list[Step]) -> Program:
    """Once the host has waited, the holds are over and nothing more could show."""
    waits = (place for place, step in enumerate(steps, 1) if step.kind in ON_HOST)
    return tuple(steps[: next(waits, None)])


def _ways(program: Program) -> set[tuple[str, str]]:
    """A read from the device waits by itself, and would hide a copy to the host that is late."""
    ways = {(program[step].kind, program[launch].kind) for step, launch in promises(program)}
    return {
        x for x in ways if x[1] == "launch" or (x[0] in ON_HOST and (x[0], "launch") not in ways)
    }


def _actions(program: Program) -> tuple[list[Action], Places]:
    actions, places = list[Action](), Places()
    on_device, on_host, events = dict[int, int](), dict[int, int](), set[int]()

    def add(*action: object) -> int:
        actions.append(Action(*action))  # type: ignore[arg-type]
        return len(actions) - 1

    for index, (step, (who, gained)) in enumerate(zip(program, learned(program), strict=True)):
        if step.kind in LAUNCHES:
            on_device[index] = on_host[index] = add("multiply", step.stream, None)
            if step.kind == "download":
                on_host[index] = add("download", step.stream, on_device[index])
        elif step.kind.startswith("record"):
            if step.kind == "record_new" or step.event not in events:
                add("new_event", step.stream, step.event)
            events.add(step.event)
            add("record", step.stream, step.event)
        elif not step.kind.endswith("event"):
            add(step.kind, step.stream, 0 if step.kind in ON_HOST else step.other)
        elif step.event in events:  # one that was never recorded holds back nothing
            add(step.kind, step.stream, step.event)
        for launch in gained:
            read = (
                ("use", 0, on_host[launch]) if who == HOST else ("multiply", who, on_device[launch])
            )
            places[index, launch] = add(*read)
    return actions, places
