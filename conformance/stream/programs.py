"""Random stream programs, and the happens-before model that says what each read must see."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

from hypothesis import strategies as st

STREAMS, EVENTS = 3, 2
HOST = STREAMS

Kind = Literal["nothing", "launch", "record", "wait_event", "wait_stream", "sync", "sync_event"]


class Step(NamedTuple):
    kind: Kind
    stream: int
    other: int
    """Picks the event, the other stream, or how long a launch takes."""

    @property
    def event(self) -> int:
        return self.other % EVENTS

    def __str__(self) -> str:
        return {
            "launch": f"launch on s{self.stream}",
            "record": f"e{self.event}.record(s{self.stream})",
            "wait_event": f"s{self.stream}.wait_event(e{self.event})",
            "wait_stream": f"s{self.stream}.wait_stream(s{self.other})",
            "sync": f"s{self.stream}.synchronize()",
            "sync_event": f"e{self.event}.synchronize()",
        }[self.kind]


Program = tuple[Step, ...]

_OFTEN: list[Kind] = ["launch", "record", "wait_event"]
_KINDS: list[Kind] = ["nothing", *_OFTEN * 4, "wait_stream", "wait_stream", "sync", "sync_event"]
_INDEX = st.integers(0, STREAMS - 1)
# Of one length, since Hypothesis favours short lists. Steps shrink to "nothing".
PROGRAMS = st.lists(
    st.builds(Step, st.sampled_from(_KINDS), _INDEX, _INDEX), min_size=24, max_size=24
).map(lambda steps: tuple(step for step in steps if step.kind != "nothing"))


def learned(program: Sequence[Step]) -> list[tuple[int, list[int]]]:
    """For each step, who acts (a stream or `HOST`) and the launches newly known to be before it.

    A launch is named by the index of its step.
    """
    known: list[frozenset[int]] = [frozenset()] * (STREAMS + 1)
    events: list[frozenset[int]] = [frozenset()] * EVENTS
    news = []
    for index, step in enumerate(program):
        who = HOST if step.kind in ("sync", "sync_event") else step.stream
        known[step.stream] |= known[HOST]  # what the host has seen precedes all that it queues
        gained: frozenset[int] = frozenset()
        match step.kind:
            case "launch":
                known[who] |= {index}
            case "record":
                events[step.event] = known[who]
            case "wait_event" | "sync_event":
                gained = events[step.event]
            case "wait_stream":
                gained = known[step.other]
            case "sync":
                gained = known[step.stream]
        news.append((who, sorted(gained - known[who])))
        known[who] |= gained
    return news
