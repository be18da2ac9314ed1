"""Runs a stream program call by call, or captured in a graph."""

from contextlib import suppress
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from xconform.conformance.stream.cells import JUNK, NEW, OLD
from xconform.conformance.stream.programs import (
    EVENTS,
    HOST,
    LAUNCHES,
    Program,
    Step,
    broken,
    learned,
    promises,
)
from xconform.conformance.stream.rig import Rig
from xconform.devices import Stream, Unsupported
from xconform.kernels import DType, View


class Played(NamedTuple):
    fault: str | None
    """The first promise that was broken."""
    controls: list[bool]
    """For each promise, whether a read just before it was stale."""


class _Player:
    """Whoever learns of a launch reads its output twice: before that step, and after it."""

    def __init__(self, rig: Rig, streams: list[Stream], program: Program) -> None:
        self.rig, self.streams, self.program = rig, streams, program
        self.source, self.promises = rig.cells.make(NEW), promises(program)
        launches = [index for index, step in enumerate(program) if step.kind in LAUNCHES]
        self.outputs = dict(zip(launches, rig.cells.make_row(len(launches)), strict=True))
        self.downloads: dict[int, Any] = {}
        with suppress(Unsupported):  # they are then plain launches
            for index in (x for x in launches if program[x].kind == "download"):
                self._prepare_download(index)
        self.reads = list(product(self.promises, ("before", "after")))
        self.row = rig.cells.make_row(len(self.reads))
        self.on_host: dict[object, float] = {}
        new = EVENTS + sum(step.kind == "record_new" for step in program)
        self.new_events = [rig.streams.event() for _ in range(new)]
        self.events = self.new_events[:EVENTS]

    def _prepare_download(self, index: int) -> None:
        if self.source.dtype is DType.F32:
            old = np.full(self.source.span, OLD, np.float32)
            self.downloads[index] = self.rig.streams.host_buffer(old, pinned=True)
            self.outputs[index] = self.rig.cells.make(OLD)  # a whole buffer is copied

    def play(self) -> None:
        rig, spare = self.rig, iter(self.new_events[EVENTS:])
        news, cells = learned(self.program), dict(zip(self.reads, self.row, strict=True))

        def look(index: int, when: str) -> None:
            who, gained = news[index]
            for launch in gained:
                read = (index, launch), when
                if who == HOST:
                    self.on_host[read] = self.read_output(launch)
                else:
                    rig.copy(cells[read], self.outputs[launch], self.streams[who])

        for index, step in enumerate(self.program):
            stream = self.streams[step.stream]
            if step.kind in LAUNCHES:
                rig.occupy(stream, (1 + step.other) * min(rig.seconds / 15, 0.01))
                rig.copy(self.outputs[index], self.source, stream)
            if index in self.downloads:
                rig.streams.copy_async(self.downloads[index], self.outputs[index].buffer, stream)
            if step.kind == "record_new":
                self.events[step.event] = next(spare)
            look(index, "before")
            self._order(step)
            look(index, "after")

    def _order(self, step: Step) -> None:
        stream, event = self.streams[step.stream], self.events[step.event]
        match step.kind:
            case "record" | "record_new":
                event.record(stream)
            case "wait_event":
                stream.wait_event(event)
            case "wait_stream":
                stream.wait_stream(self.streams[step.other])
            case "sync":
                stream.synchronize()
            case "sync_event":
                event.synchronize()

    def read_output(self, launch: int) -> float:
        if launch in self.downloads:
            return float(np.asarray(self.downloads[launch])[-1])
        return self.rig.read(self.outputs[launch])

    def outcome(self, value: float, stale: float) -> Played:
        """Once all streams are done."""
        seen = dict(zip(self.reads, self.rig.cells.read_row(self.row), strict=True))
        seen |= self.on_host  # type: ignore[arg-type]
        faults = (broken(self.program, x) for x in self.promises if seen[x, "after"] != value)
        return Played(next(faults, None), [seen[x, "before"] == stale for x in self.promises])


def eager(rig: Rig, streams: list[Stream], program: Program) -> Played:
    player = _Player(rig, streams, program)
    player.play()
    rig.settle()
    return player.outcome(NEW, OLD)


def captured(rig: Rig, streams: list[Stream], program: Program) -> Played:
    """All other streams fork from the last one and join it. The graph is replayed twice."""
    player, (*others, origin) = _Player(rig, streams, program), streams

    def fork_play_and_join() -> None:
        for stream in others:
            stream.wait_stream(origin)
        player.play()
        for stream in others:
            origin.wait_stream(stream)

    replay, controls = rig.streams.capture(origin, fork_play_and_join), []
    between: list[View] = []
    for turn, (stale, value) in enumerate(((OLD, NEW), (NEW, JUNK)), 1):
        rig.cells.write(player.source, value)
        between += [rig.cells.make(OLD) for _ in range(4)]  # they may get what the graph has freed
        replay(origin)
        origin.synchronize()
        late = [x for x in player.outputs if player.read_output(x) != value]
        rig.settle()
        fault, fired = player.outcome(value, stale)
        controls += fired
        if late and not fault:
            fault = broken(program, (len(program), late[0]))
        if fault:
            return Played(f"in replay {turn}, {fault}", controls)
    return Played(None, controls)
