"""Random stream programs, and the happens-before model that says what each read must see."""

from collections.abc import Sequence
from itertools import product
from typing import Literal, NamedTuple

from hypothesis import strategies as st

from xconform.devices.streams import Ordering

STREAMS, EVENTS = 3, 2
HOST = STREAMS

Kind = Literal["nothing", "launch", "download", "record_new"] | Ordering
"""`download` is a launch whose output is then copied to the host, and `record_new` records a new
event in place of the old one."""
LAUNCHES, ON_HOST = ("launch", "download"), ("sync", "sync_event")


class Step(NamedTuple):
    kind: Kind
    stream: int
    other: int
    """Picks the event, the other stream, or how long a launch takes."""
    reads: bool = True
    """Whether a wait is followed by reads. They are work too, and may hide a fault."""

    @property
    def event(self) -> int:
        return self.other % EVENTS

    def __str__(self) -> str:
        return {
            "launch": f"launch on s{self.stream}",
            "download": f"launch on s{self.stream}, and copy its output to the host",
            "record_new": f"e{self.event} = a new event; e{self.event}.record(s{self.stream})",
            "record": f"e{self.event}.record(s{self.stream})",
            "wait_event": f"s{self.stream}.wait_event(e{self.event})",
            "wait_stream": f"s{self.stream}.wait_stream(s{self.other})",
            "sync": f"s{self.stream}.synchronize()",
            "sync_event": f"e{self.event}.synchronize()",
        }[self.kind]


Program = tuple[Step, ...]

_OFTEN: list[Kind] = ["launch", "record", "wait_event", "wait_stream"]
_KINDS: list[Kind] = ["nothing", *_OFTEN * 4, "download", "record_new", "sync", "sync_event"]
STEPS = [Step(*step) for step in product(_KINDS, range(STREAMS), range(STREAMS), (True, False))]
# Of one length, since Hypothesis favours short lists. Steps shrink to "nothing".
PROGRAMS = st.lists(st.sampled_from(STEPS), min_size=32, max_size=32).map(
    lambda steps: tuple(step for step in steps if step.kind != "nothing")
)


def learned(program: Sequence[Step]) -> list[tuple[int, list[int]]]:
    """For each step, who acts (a stream or `HOST`) and the launches newly known to be before it.

    A launch is named by the index of its step. A step that does not read learns in silence.
    """
    known: list[frozenset[int]] = [frozenset()] * (STREAMS + 1)
    events: list[frozenset[int]] = [frozenset()] * EVENTS
    news = []
    for index, step in enumerate(program):
        who = HOST if step.kind in ON_HOST else step.stream
        known[step.stream] |= known[HOST]  # what the host has seen precedes all that it queues
        gained: frozenset[int] = frozenset()
        match step.kind:
            case "launch" | "download":
                known[who] |= {index}
            case "record" | "record_new":
                events[step.event] = known[who]
            case "wait_event" | "sync_event":
                gained = events[step.event]
            case "wait_stream":
                gained = known[step.other]
            case "sync":
                gained = known[step.stream]
        news.append((who, sorted(gained - known[who]) if step.reads else []))
        known[who] |= gained
    return news


def promises(program: Sequence[Step]) -> list[tuple[int, int]]:
    """Each step that learns of a launch, with that launch."""
    return [(index, x) for index, (_, gained) in enumerate(learned(program)) for x in gained]


def broken(program: Sequence[Step], promise: tuple[int, int]) -> str:
    index, launch = promise
    listing = "".join(f"\n{number:2}  {step}" for number, step in enumerate(program, 1))
    told = f"after step {index + 1}" if index < len(program) else "at the end"
    return f"{told}, the output of step {launch + 1} was not there, in this program:{listing}"
