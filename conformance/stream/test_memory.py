"""Memory that is freed, or copied, while a stream is behind."""

from dataclasses import replace
from typing import Any

import numpy as np

from xconform.conformance.engine.requirement import requirement
from xconform.conformance.engine.verdicts import Failure
from xconform.conformance.stream.cells import JUNK, NEW, OLD
from xconform.conformance.stream.rig import Missed, Rig
from xconform.conformance.stream.trials import provoked
from xconform.devices import Stream
from xconform.kernels import DType, View

_CHURN = 4  # allocations after a free, any of which may get its block
_COUNTS = {"small": 1 << 10, "large": 1 << 19}  # a driver stages small copies and not large ones


def _free_while_read(rig: Rig, offset: int, *later: Stream) -> None:
    """Free two blocks that a held stream has yet to read. Only one is recorded on that stream."""
    stream, seen, control = rig.stream(), rig.cell(), rig.cell()
    layout = replace(rig.cells.problem.a, offset=offset)
    rig.streams.record_stream(rig.cell(), stream)
    spare = [rig.cells.make(OLD, layout) for _ in range(2 * _CHURN + 2)]
    spare.clear()  # an allocator that has to grow may wait for the device
    hold = rig.hold(stream)
    churn: list[View] = []
    for target in (control, seen):
        block = rig.cells.make(NEW, layout)
        rig.copy(target, block, stream)
        for user in (stream, *later) if target is seen else ():
            rig.streams.record_stream(block, user)
        del block
        churn += [rig.cells.make(JUNK, layout) for _ in range(_CHURN)]
    hold.require("the freed memory was allocated again")
    rig.settle()
    rig.expect(seen, NEW, "memory was reused while a stream that it was recorded on had to read it")
    rig.control(control, JUNK)


@requirement("stream.memory.record-stream", per="device")
@provoked()
def test_record_stream(rig: Rig) -> None:
    """After `record_stream`, freed memory is not reused until each such stream is done with it."""
    _free_while_read(rig, 0)
    _free_while_read(rig, 0, rig.stream())


@requirement("stream.memory.record-stream-view", per="device")
@provoked()
def test_record_stream_view(rig: Rig) -> None:
    """`record_stream` on a view from the middle of a block protects the block."""
    _free_while_read(rig, rig.cells.problem.a.span)


def _host(rig: Rig, count: int, value: float, pinned: bool = True) -> Any:
    return rig.streams.host_buffer(np.full(count, value, np.float32), pinned)


def _buffer(rig: Rig, count: int, value: float = OLD) -> Any:
    buffer = rig.device.allocate(DType.F32, count)
    rig.device.upload(buffer, np.full(count, value, np.float32))
    return buffer


def _contents(rig: Rig, buffer: Any, count: int) -> Any:
    data = np.empty(count, np.float32)
    rig.device.download(buffer, data)
    return data


def _assert_new(data: Any, fault: str) -> None:
    if (wrong := np.asarray(data)[np.asarray(data) != NEW]).size:
        raise Failure(f"{fault}\n{wrong.size} elements wrong: read {wrong[0]:g}, expected {NEW:g}")


@requirement("stream.copy.ordered", per="device")
@provoked(**_COUNTS)
def test_copy_ordered(rig: Rig, count: int) -> None:
    """Copies to and from pinned memory take their turn in the stream and do not block the host."""
    stream, other = rig.stream(), rig.stream()
    source, back, control = (_host(rig, count, value) for value in (NEW, JUNK, JUNK))
    buffer = _buffer(rig, count)
    hold = rig.hold(stream)
    with hold.outlasts("an asynchronous copy"):
        rig.streams.copy_async(buffer, source, stream)
        rig.streams.copy_async(back, buffer, stream)
    rig.streams.copy_async(control, buffer, other)
    other.synchronize()
    early = (np.asarray(control) != OLD).any() or (np.asarray(back) != JUNK).any()
    hold.require("another stream had read the buffer")
    if early:
        raise Failure("a copy ran ahead of the held stream that it was given")
    stream.synchronize()
    _assert_new(back, "a copy to the device and back was not done when its stream was")


def _drop_source(rig: Rig, count: int, pinned: bool) -> None:
    stream, target, control = rig.stream(), _buffer(rig, count), _buffer(rig, count)
    churn = [_host(rig, count, JUNK, pinned) for _ in range(_CHURN + 2)]
    kept = churn.pop()
    churn.clear()  # pinning more memory may wait for the device
    hold = rig.hold(stream)
    if pinned:
        rig.streams.copy_async(control, kept, stream)
        np.asarray(kept)[...] = NEW
    rig.streams.copy_async(target, _host(rig, count, NEW, pinned), stream)
    churn += [_host(rig, count, JUNK, pinned) for _ in range(_CHURN)]
    in_time = hold.on()
    rig.settle()
    _assert_new(_contents(rig, target, count), "the source was reused before the copy had read it")
    # From pageable memory a sound backend may stage the data or block, so there is no control.
    if pinned and not (in_time and (_contents(rig, control, count) == NEW).all()):
        raise Missed("the control, a source overwritten after the call, had been read already")


@requirement("stream.copy.pinned-dropped", per="device")
@provoked(**_COUNTS)
def test_pinned_dropped(rig: Rig, count: int) -> None:
    """An asynchronous copy is right even if its pinned source is dropped at once."""
    _drop_source(rig, count, pinned=True)


@requirement("stream.copy.pageable-dropped", per="device")
@provoked(**_COUNTS)
def test_pageable_dropped(rig: Rig, count: int) -> None:
    """An asynchronous copy is right even if its pageable source is dropped at once."""
    _drop_source(rig, count, pinned=False)
