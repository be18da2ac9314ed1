"""Stream programs that nobody wrote down."""

from collections.abc import Callable
from contextlib import suppress
from random import Random

import hypothesis

from xconform.conformance.engine.requirement import requirement
from xconform.conformance.engine.verdicts import Failure
from xconform.conformance.stream.playing import Played, captured, eager
from xconform.conformance.stream.programs import ON_HOST, PROGRAMS, STREAMS, Program, promises
from xconform.conformance.stream.rig import Missed, Rig
from xconform.conformance.stream.trials import provoked
from xconform.devices import Stream

_SEARCHED = {"quick": 40, "full": 400}
_SHRINKING_RUNS = 120
_CAPTURED = 0.4  # of those, since each is replayed twice


@requirement("stream.programs", per="device")
@provoked()
def test_programs(rig: Rig) -> None:
    """Random programs of launches, records and waits keep to the happens-before order."""
    _search(rig, [rig.stream() for _ in range(STREAMS)], eager, PROGRAMS, 1)


@requirement("stream.programs.captured", per="device")
@provoked()
def test_captured(rig: Rig) -> None:
    """A graph of such a program keeps that order, with its forks, joins and copies to the host.

    It is replayed on new contents, after other allocations.
    """
    programs = PROGRAMS.map(lambda steps: tuple(x for x in steps if x.kind not in ON_HOST))
    _search(rig, [rig.stream() for _ in range(STREAMS + 1)], captured, programs, _CAPTURED)


def _search(
    rig: Rig,
    streams: list[Stream],
    play: Callable[[Rig, list[Stream], Program], Played],
    programs: hypothesis.strategies.SearchStrategy[Program],
    share: float,
) -> None:
    rig.hold(streams[0])
    rig.settle()
    faults: dict[Program, str | None] = {}  # a race must give Hypothesis one answer
    fired: list[bool] = []
    case, spare = rig.case, _SHRINKING_RUNS

    def fails(program: Program) -> bool:
        nonlocal spare
        if program not in faults and spare and promises(program):
            spare -= any(faults.values())
            faults[program], controls = play(rig, streams, program)
            fired.extend(controls)
        return bool(faults.get(program))

    settings = hypothesis.settings(
        max_examples=round(share * _SEARCHED[case.settings.level]),
        database=None,
        deadline=None,
        phases=(hypothesis.Phase.generate, hypothesis.Phase.shrink),
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    with suppress(hypothesis.errors.NoSuchExample):
        hypothesis.find(programs, fails, settings=settings, random=Random(case.seed))
    case.measurements.update({"programs": len(faults), "controls": len(fired), "fired": sum(fired)})
    if failing := [program for program, fault in faults.items() if fault]:
        raise Failure(str(faults[min(failing, key=len)]))
    if sum(fired) <= len(fired) / 4:
        raise Missed(f"only {sum(fired)} of {len(fired)} controls read stale data")
