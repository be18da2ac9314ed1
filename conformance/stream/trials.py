"""Repeats a trial with longer holds until it shows something, so that load changes no verdict."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.requirement import Test
from xconform.conformance.engine.verdicts import Failure, Inconclusive, during
from xconform.conformance.stream.rig import Missed, Rig, Station, Suspect

HOLDS = (0.03, 0.06, 0.12, 0.25, 0.5, 1.0, 1.0, 1.0)  # seconds
_CONVICTING = 0.25  # a trial with a shorter hold convicts nobody
_SUSPICIONS = 3
_BAD_LUCK = 2  # misses, after which streams are no longer taken as they come


def provoke(case: Case, trial: Callable[[Rig], None]) -> None:
    """Run `trial` until it passes or fails. Each try has new streams: two may share a queue."""
    station, suspicions, misses = Station.of(case.device), 0, 0
    for seconds in HOLDS:
        case.subject.note("")  # or a hang would be put down to the problem that was checked last
        rig = Rig(case, seconds)
        rig.choosy = misses >= _BAD_LUCK and station.ever_held
        case.measurements["hold"] = rig.kind
        case.subject.record_most("longest hold", seconds)
        try:
            trial(rig)
            return
        except Missed as miss:
            reason, suspect = str(miss), isinstance(miss, Suspect)
        finally:
            rig.settle()
        misses += not suspect
        suspicions += suspect and seconds >= _CONVICTING
        if suspicions == _SUSPICIONS:
            raise Failure(f"{reason}, in {suspicions} trials with holds of up to {seconds:g} s")
        if station.gave_up and not (station.ever_held or suspect):
            break  # a device on which no hold has ever worked is not worth seconds in each case
    station.gave_up = True
    raise Inconclusive(f"with holds of up to {seconds:g} s, {reason}")


def provoked(**variants: Any) -> Callable[[Callable[..., None]], Test]:
    """Make a test function of a trial: `trial(rig)`, or `trial(rig, variant)` for each one."""

    def decorate(trial: Callable[..., None]) -> Test:
        def run(case: Case, name: str, *variant: Any) -> None:
            with during(name.replace("_", " ")) if name else nullcontext():
                provoke(case, lambda rig: trial(rig, *variant))

        def test(case: Case) -> None:
            if not variants:
                run(case, "")
            for name, variant in variants.items():
                run(case, name, variant)

        # Not functools.wraps, through which pytest would ask for a fixture named `rig`.
        test.__doc__, test.__name__ = trial.__doc__, trial.__name__
        return test

    return decorate
