"""Order between streams."""

from concurrent.futures import ThreadPoolExecutor

from xconform.conformance.engine.requirement import requirement
from xconform.conformance.engine.verdicts import Failure
from xconform.conformance.stream.cells import JUNK, NEW, OLD
from xconform.conformance.stream.rig import Missed, Rig
from xconform.conformance.stream.trials import provoked
from xconform.conformance.stream.waiting import WAITS, Wait, by_event, by_stream, hand_over
from xconform.devices import Stream, Streams, Unsupported

_ROUNDS = 270  # past a counter of one byte, and any ring of events up to that size


@requirement("stream.wait.stream", per="device")
@provoked()
def test_wait_stream(rig: Rig) -> None:
    """Work after `wait_stream` sees the other stream's work, whichever of the two is older."""
    first, second = rig.stream(), rig.stream()
    hand_over(rig, by_stream, first, second)
    hand_over(rig, by_stream, second, first)


@requirement("stream.wait.event", per="device")
@provoked(with_a_plain_event=False, with_a_timing_event=True)
def test_wait_event(rig: Rig, timing: bool) -> None:
    """Work after `wait_event` sees the work before the record, even if the event is dropped."""
    rig.times = timing
    hand_over(rig, _by_timer if timing else by_event, rig.stream(), rig.stream())


def _by_timer(streams: Streams, consumer: Stream, producer: Stream) -> None:
    try:
        event = streams.event(timing=True)
    except Unsupported:
        event = streams.event()
    event.record(producer)
    consumer.wait_event(event)


@requirement("stream.wait.nonblocking", per="device")
@provoked(**WAITS)
def test_nonblocking(rig: Rig, wait: Wait) -> None:
    """Records and waits order the device and do not block the host, nor does the next launch."""
    producer, consumer, cell = rig.stream(), rig.stream(), rig.cell()
    hold = rig.hold(producer)
    with hold.outlasts("the wait"):
        wait(rig.streams, consumer, producer)
    with hold.outlasts("the launch after the wait"):
        rig.produce(cell, consumer)


@requirement("stream.wait.default", per="device")
@provoked(**WAITS)
def test_default(rig: Rig, wait: Wait) -> None:
    """Waits hold from the default stream to another, and from another to the default."""
    default, side, witness = rig.stream(rig.streams.default()), rig.stream(), rig.stream()
    for producer, consumer in ((default, side), (side, default)):
        # A download would wait for the default stream, so a third stream is the control.
        data, seen, control = rig.cell(), rig.cell(), rig.cell()
        rig.busy(producer)
        rig.produce(data, producer)
        wait(rig.streams, consumer, producer)
        rig.copy(seen, data, consumer)
        rig.copy(control, data, witness)
        rig.settle()
        who = "the default stream" if consumer is default else "the consumer of the default stream"
        rig.expect(seen, NEW, f"{who} did not wait")
        rig.control(control)


@requirement("stream.wait.generic", per="device")
@provoked()
def test_generic(rig: Rig) -> None:
    """Waits hold through the device-agnostic classes of streams and events."""

    def by_generic_stream(streams: Streams, consumer: Stream, producer: Stream) -> None:
        streams.generic(consumer).wait_stream(streams.generic(producer))

    def by_generic_event(streams: Streams, consumer: Stream, producer: Stream) -> None:
        event.record(streams.generic(producer))
        streams.generic(consumer).wait_event(event)

    hand_over(rig, by_generic_stream, rig.stream(), rig.stream())
    event = rig.streams.generic_event()
    hand_over(rig, by_generic_event, rig.stream(), rig.stream())


@requirement("stream.wait.earlier-only", per="device")
@provoked(with_wait_stream="stream", with_wait_event="event", on_the_host="host")
def test_earlier_only(rig: Rig, way: str) -> None:
    """A wait covers only the work that was queued before it, or before the event's record."""
    producer, consumer, event = rig.stream(), rig.stream(), rig.streams.event()
    control, seen = rig.cell(), rig.cell()
    earlier = rig.hold(producer, 0.5)
    rig.copy(control, earlier.canary, consumer)
    event.record(producer)
    if way == "stream":
        consumer.wait_stream(producer)
    later = rig.hold(producer, 2)
    if way == "event":
        consumer.wait_event(event)
    rig.copy(seen, earlier.canary, consumer)
    try:
        with later.outlasts("a wait for earlier work only"):
            (event if way == "host" else consumer).synchronize()
    finally:
        rig.settle()
        rig.control(control)  # a consumer that shares the producer's queue is no suspect


@requirement("stream.wait.fan-out", per="device")
@provoked()
def test_fan_out(rig: Rig) -> None:
    """Every stream that waits for one event, or for one stream, waits."""
    event, recorded = rig.streams.event(), False

    def by_one_event(streams: Streams, consumer: Stream, producer: Stream) -> None:
        nonlocal recorded
        if not recorded:
            event.record(producer)
            recorded = True
        consumer.wait_event(event)

    streams = rig.several(5)
    hand_over(rig, by_one_event, *streams)
    hand_over(rig, by_stream, *streams)


@requirement("stream.wait.fan-in", per="device")
@provoked(**WAITS)
def test_fan_in(rig: Rig, wait: Wait) -> None:
    """A stream that waits for several others waits for each, whichever is the slowest."""
    consumer, *producers = rig.several(4)
    cell = rig.cell()

    def for_all(streams: Streams, consumer: Stream, _: Stream) -> None:
        for producer in producers:
            rig.produce(cell, producer)
            wait(streams, consumer, producer)

    for slowest in producers:
        hand_over(rig, for_all, slowest, consumer)


@requirement("stream.wait.transitive", per="device")
@provoked(**WAITS)
def test_transitive(rig: Rig, wait: Wait) -> None:
    """A wait passes through a stream that has no work of its own, and through a wait on itself."""
    between = rig.stream()

    def through(streams: Streams, consumer: Stream, producer: Stream) -> None:
        wait(streams, between, producer)
        wait(streams, between, between)
        wait(streams, consumer, between)

    hand_over(rig, through, rig.stream(), rig.stream())


@requirement("stream.wait.overwrite", per="device")
@provoked(**WAITS)
def test_overwrite(rig: Rig, wait: Wait) -> None:
    """A wait keeps a write from overtaking an earlier read on another stream."""
    reader, writer, junk = rig.stream(), rig.stream(), rig.cell(JUNK)
    data, seen, unguarded, control = rig.cell(NEW), rig.cell(), rig.cell(NEW), rig.cell()
    hold = rig.hold(reader)
    rig.copy(control, unguarded, reader)
    rig.copy(seen, data, reader)
    rig.copy(unguarded, junk, writer)
    wait(rig.streams, writer, reader)
    rig.copy(data, junk, writer)
    hold.require("the write was queued")
    rig.settle()
    rig.expect(seen, NEW, "the writer did not wait for the reader")
    rig.control(control, JUNK)


@requirement("stream.wait.recorded-again", per="device")
@provoked()
def test_recorded_again(rig: Rig) -> None:
    """A wait is for the event's latest record at that time, whatever is recorded later."""
    event, idle = rig.streams.event(), rig.stream()

    def between_records(streams: Streams, consumer: Stream, producer: Stream) -> None:
        event.record(idle)
        consumer.wait_event(event)
        event.record(producer)
        consumer.wait_event(event)
        event.record(idle)

    producer, consumer = rig.stream(), rig.stream()
    for _ in range(2):
        hand_over(rig, between_records, producer, consumer)
        event.synchronize()


@requirement("stream.wait.threads", per="device")
@provoked(**WAITS)
def test_threads(rig: Rig, wait: Wait) -> None:
    """A wait that one thread issues orders the work that another thread launches."""

    def elsewhere(streams: Streams, consumer: Stream, producer: Stream) -> None:
        with ThreadPoolExecutor(1) as thread:
            thread.submit(wait, streams, consumer, producer).result()

    hand_over(rig, elsewhere, rig.stream(), rig.stream())


@requirement("stream.wait.rounds", per="device")
@provoked(with_wait_stream=False, with_one_event=True)
def test_rounds(rig: Rig, one_event: bool) -> None:
    """Each of hundreds of waits in a row between the same two streams holds."""
    producer, consumer, event = rig.stream(), rig.stream(), rig.streams.event()

    def wait(streams: Streams, consumer: Stream, producer: Stream) -> None:
        if one_event:
            event.record(producer)
            consumer.wait_event(event)
        else:
            consumer.wait_stream(producer)

    hand_over(rig, wait, producer, consumer)
    outputs, befores, afters = (rig.cells.make_row(_ROUNDS) for _ in range(3))
    for data, before, after in zip(outputs, befores, afters, strict=True):
        rig.occupy(producer, min(rig.seconds / 30, 0.01))
        rig.produce(data, producer)
        rig.copy(before, data, consumer)
        wait(rig.streams, consumer, producer)
        rig.copy(after, data, consumer)
    rig.settle()
    if lost := [n for n, value in enumerate(rig.cells.read_row(afters), 1) if value != NEW]:
        raise Failure(
            f"the consumer did not wait in {len(lost)} of {_ROUNDS} rounds, first in {lost[0]}"
        )
    fired = rig.cells.read_row(befores).count(OLD)
    if fired < _ROUNDS / 2:
        raise Missed(f"the control read stale data in only {fired} of {_ROUNDS} rounds")
    hand_over(rig, wait, producer, consumer)
    rig.case.subject.record_least("rounds whose control fired", fired)
