"""The ways in which one stream waits for another, and the trial that shows whether it did."""

from collections.abc import Callable

from xconform.conformance.stream.cells import NEW
from xconform.conformance.stream.rig import Missed, Rig
from xconform.devices import Stream, Streams

Wait = Callable[[Streams, Stream, Stream], None]
"""Makes the first stream wait for what is now on the second."""


def by_stream(streams: Streams, consumer: Stream, producer: Stream) -> None:
    consumer.wait_stream(producer)


def by_event(streams: Streams, consumer: Stream, producer: Stream) -> None:
    """The event is dropped while the wait is pending, as it is in most programs."""
    event = streams.event()
    event.record(producer)
    consumer.wait_event(event)


WAITS: dict[str, Wait] = {"with_wait_stream": by_stream, "with_wait_event": by_event}


def hand_over(rig: Rig, wait: Wait, producer: Stream, *consumers: Stream) -> None:
    """Each consumer reads the held producer's output twice: before its wait and after it.

    The first read is the control. It is on the consumer's own stream, so it also shows that this
    very stream can overtake the producer.
    """
    reads = [(consumer, rig.cell(), rig.cell()) for consumer in consumers]
    data = rig.cell()
    hold = rig.hold(producer)
    rig.produce(data, producer)
    for consumer, before, _ in reads:
        rig.copy(before, data, consumer)
    for consumer, _, after in reads:
        wait(rig.streams, consumer, producer)
        rig.copy(after, data, consumer)
    in_time = hold.on()
    rig.settle()
    for number, (_, _, after) in enumerate(reads, 1):
        who = f"consumer {number} of {len(reads)}" if len(reads) > 1 else "the consumer"
        rig.expect(after, NEW, f"{who} did not wait for the producer")
    for _, before, _ in reads:
        rig.control(before)
    if not in_time:
        raise Missed("the hold was over before the consumer was queued")
