"""Order within a stream, and between a stream and the host."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from functools import partial
from itertools import pairwise

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.requirement import requirement
from xconform.conformance.engine.verdicts import Failure, Unsupported, during
from xconform.conformance.stream.cells import JUNK, NEW, OLD
from xconform.conformance.stream.rig import Hold, Missed, Rig, Suspect, streams_of
from xconform.conformance.stream.trials import provoke, provoked
from xconform.devices import Stream

_DEPTH = 1100  # launches; more than a ring of 1,024 commands holds
_DEEP_SECONDS = 0.4  # the hold after which a host that is still queueing them is excused


@requirement("stream.order.async", per="device")
@provoked()
def test_async(rig: Rig) -> None:
    """Launches return before their work ends, also with other work queued before them."""
    stream, cell = rig.stream(), rig.cell()
    hold = rig.busy(stream)
    with hold.outlasts("a launch"):
        rig.produce(hold.canary, stream)
        for _ in range(8):
            rig.produce(cell, stream)
    rig.settle()
    hold.expect_over("the work never ran")


@requirement("stream.order.fifo", per="device")
def test_fifo(case: Case) -> None:
    """Work on one stream runs first in, first out, and each launch sees all of the one before."""
    provoke(case, _short_queue)
    provoke(case, _deep_queue)


def _short_queue(rig: Rig) -> None:
    chain, stream, other = rig.station.chain, rig.stream(), rig.stream()
    relay, junk = [rig.cell() for _ in range(6)], rig.cell(JUNK)
    control, after_slow = rig.cell(), rig.cell()
    rig.cells.write(chain.tail, OLD)
    _assert_nothing_overtakes(rig, stream)
    hold = rig.hold(stream)
    rig.produce(relay[0], stream)
    for source, target in pairwise(relay):
        rig.copy(target, source, stream)
        rig.copy(source, junk, stream)
    rig.copy(control, relay[-1], other)
    in_time = hold.on()
    chain.queue(stream, 1)
    rig.copy(after_slow, chain.tail, stream)
    rig.settle()
    rig.expect(relay[-1], NEW, "a value was lost in a relay of launches on one stream")
    rig.expect(relay[0], JUNK, "of two writes on one stream, the first came last")
    rig.expect(after_slow, 0, "a launch began before the long one ahead of it had ended")
    rig.control(control)
    if not in_time:
        raise Missed("the hold was over before the relay was queued")


def _deep_queue(rig: Rig) -> None:
    """A full queue may block the host. It may not lose a launch, or reorder any."""
    stream, relay = rig.stream(), rig.cells.make_row(_DEPTH)
    hold, times = rig.hold(stream, 4), [time.perf_counter()]
    for source, target in pairwise([hold.canary, *relay]):
        rig.copy(target, source, stream)
        times.append(time.perf_counter())
    in_time = hold.on()
    rig.settle()
    for number, value in enumerate(rig.cells.read_row(relay), 1):
        if value != NEW:
            raise Failure(f"of {_DEPTH} queued launches, number {number} was lost or ran too early")
    blocked = max(end - start for start, end in pairwise(times)) > hold.seconds / 4
    if not (in_time or blocked or hold.seconds > _DEEP_SECONDS):
        raise Missed("the hold was over before the queue was deep")


def _assert_nothing_overtakes(rig: Rig, stream: Stream) -> None:
    """Out of order, the canary passes the hold, which then looks as if it were over."""
    hold = rig.busy(stream)
    rig.produce(hold.canary, stream)
    for _ in range(4):  # turns and not one sleep: a stalled host must not use up the device's time
        time.sleep(hold.seconds / 32)
    on, began = hold.on(), time.perf_counter()
    rig.settle()
    if not on and time.perf_counter() - began > hold.seconds / 2:
        raise Suspect("a launch was done while earlier work on its stream was still running")
    if not on:
        raise Missed("the hold was over before a launch had had the time to overtake it")


def _by_stream(rig: Rig, stream: Stream) -> Callable[[], None]:
    return stream.synchronize


def _by_event(rig: Rig, stream: Stream) -> Callable[[], None]:
    event = rig.streams.event()
    event.record(stream)
    return event.synchronize


@requirement("stream.synchronize.stream", per="device")
@provoked()
def test_synchronize_stream(rig: Rig) -> None:
    """A stream's `synchronize` returns only when its work is done, and what it waits for."""
    stream, waiter = rig.stream(), rig.stream()
    hold = rig.hold(stream)
    stream.synchronize()
    hold.expect_over("synchronize returned before the stream's work was done")
    hold = rig.hold(stream)
    waiter.wait_stream(stream)
    hold.require("synchronize was called")
    waiter.synchronize()
    hold.expect_over("synchronize returned before the work that the stream waits for was done")


@requirement("stream.synchronize.event", per="device")
@provoked()
def test_synchronize_event(rig: Rig) -> None:
    """An event's `synchronize` returns only when the work before its last record is done."""
    stream, event = rig.stream(), rig.streams.event()
    for record in ("first", "second"):
        hold = rig.hold(stream)
        event.record(stream)
        hold.require("synchronize was called")
        event.synchronize()
        hold.expect_over(f"synchronize returned before the work of the {record} record was done")


@requirement("stream.synchronize.device", per="device")
def test_synchronize_device(case: Case) -> None:
    """The device's `synchronize` waits for each stream: pooled, default or another thread's."""
    streams = streams_of(case.device)
    every = [streams.stream() for _ in range(streams.pool_size or 3)]
    with suppress(Unsupported):
        every.append(streams.default())
    for stream in every:
        provoke(case, partial(_device_waits_for, stream))
    with ThreadPoolExecutor(1) as thread, during("on a stream that another thread made and uses"):

        def trial(rig: Rig) -> None:
            held = thread.submit(streams.stream).result()
            _device_waits_for(held, rig, lambda *args: thread.submit(_occupy, *args).result())

        provoke(case, trial)


def _occupy(rig: Rig, stream: Stream) -> Hold:
    hold = rig.busy(rig.stream(stream))
    rig.produce(hold.canary, stream)
    return hold


def _device_waits_for(
    held: Stream, rig: Rig, occupy: Callable[[Rig, Stream], Hold] = _occupy
) -> None:
    """Another stream does the reading, since a download would wait for the default one."""
    witness = next((stream for stream in rig.several(2) if stream != held), held)
    before, after = rig.cell(), rig.cell()
    hold = occupy(rig, held)
    rig.copy(before, hold.canary, witness)
    witness.synchronize()
    rig.device.synchronize()
    rig.copy(after, hold.canary, witness)
    rig.settle()
    rig.expect(after, NEW, "the device's synchronize returned before a stream's work was done")
    rig.control(before)


@requirement("stream.synchronize.scope", per="device")
@provoked(on_a_stream=_by_stream, on_an_event=_by_event)
def test_synchronize_scope(rig: Rig, by: Callable[[Rig, Stream], Callable[[], None]]) -> None:
    """Synchronizing a stream or an event does not wait for other streams."""
    held, free, cell = rig.stream(), rig.stream(), rig.cell()
    hold = rig.hold(held)
    rig.produce(cell, free)
    synchronize = by(rig, free)
    while hold.on() and rig.read(cell) != NEW:
        time.sleep(0.001)
    hold.require("the other stream overtook it")
    with hold.outlasts("synchronize, with its own work done,"):
        synchronize()


@requirement("stream.query", per="device")
@provoked()
def test_query(rig: Rig) -> None:
    """A stream's `query` is false while it works or waits, true afterwards, and does not block."""
    stream, waiter, idle = rig.stream(), rig.stream(), rig.stream()
    hold = rig.hold(stream)
    waiter.wait_stream(stream)
    hold.require("query was called")
    with nullcontext() if rig.streams.query_blocks else hold.outlasts("query"):
        for state, asked in (("held", stream), ("waiting", waiter)):
            if asked.query() and hold.on():
                raise Failure(f"query is true on a stream that is {state}")
    if not rig.says_done(idle.query):
        raise Failure("query is false on an idle stream, while another is held")
    rig.settle()
    if not (rig.says_done(stream.query) and rig.says_done(waiter.query)):
        raise Failure("query is false after synchronize")
