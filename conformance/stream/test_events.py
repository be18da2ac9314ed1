"""What events tell the host."""

import time
from itertools import permutations

from xconform.conformance.engine.requirement import requirement
from xconform.conformance.engine.verdicts import Failure, Unsupported
from xconform.conformance.stream.rig import Missed, Rig
from xconform.conformance.stream.trials import provoked
from xconform.devices import Event

_POLL_SECONDS = 0.001
_PATIENCE_SECONDS = 5.0
_CLOCK_SHARE, _CLOCK_MS = 0.05, 0.5  # how far a device's clock may be from the host's
_MANY = 270  # events; past a pool of 256, and well within a driver's queue


@requirement("stream.event.query", per="device")
@provoked(
    with_two_events=(1, False),
    with_hundreds_of_events=(_MANY, False),
    with_hundreds_of_timing_events=(_MANY, True),
)
def test_query(rig: Rig, events: tuple[int, bool]) -> None:
    """An event's `query` is false while its stream is busy, true afterwards, and never blocks."""
    stream, (count, timing) = rig.stream(), events
    rig.times = timing
    try:
        before, behind = ([rig.streams.event(timing) for _ in range(count)] for _ in range(2))
    except Unsupported:
        if timing:
            return
        raise
    for event in before:
        event.record(stream)
    rig.settle()
    hold = rig.hold(stream)
    for event in behind:
        event.record(stream)
    hold.require("the events were recorded")
    with hold.outlasts("query"):
        answers = [behind[0].query() for _ in range(3)]
    answers += [event.query() for event in behind[1:]]
    hold.require("the events were asked")
    if any(answers):
        raise Failure(f"query is true behind a hold, at call {answers.index(True) + 1}")
    if not all(rig.says_done(event.query) for event in before):
        raise Failure("query is false for an event that is done, when later work is held")
    hold.require("the earlier events were asked")
    rig.settle()
    if not all(rig.says_done(event.query) for event in behind * 3):
        raise Failure("query is false after the stream was synchronized")


@requirement("stream.event.polling", per="device")
@provoked()
def test_polling(rig: Rig) -> None:
    """Polling alone sees an event become done, and no sooner than its work is."""
    stream, event = rig.stream(), rig.streams.event()
    hold = rig.hold(stream)
    event.record(stream)
    hold.require("the first query")
    # Turns and not a deadline: a stalled host must not use up the device's time.
    for _ in range(round((_PATIENCE_SECONDS + 10 * hold.seconds) / _POLL_SECONDS)):
        if event.query():
            hold.expect_over("query became true before the work was done")
            return
        time.sleep(_POLL_SECONDS)
    raise Failure(f"query is still false {_PATIENCE_SECONDS:g} s after the work should have ended")


@requirement("stream.event.unrecorded", per="device")
@provoked()
def test_unrecorded(rig: Rig) -> None:
    """An event that was never recorded is done, and a wait for it does nothing, even later."""
    held, waiter, event = rig.stream(), rig.stream(), rig.streams.event()
    control, cell = rig.cell(), rig.cell()
    if not rig.says_done(event.query):
        raise Failure("query is false for an event that was never recorded")
    hold = rig.hold(held)
    rig.produce(control, waiter)
    waiter.synchronize()
    hold.require("the other stream overtook it")
    with hold.outlasts("waiting for an event that was never recorded"):
        event.synchronize()
        waiter.wait_event(event)
        event.record(held)
        rig.produce(cell, waiter)
        waiter.synchronize()


@requirement("stream.event.recorded-again", per="device")
@provoked()
def test_recorded_again(rig: Rig) -> None:
    """An event stands for its latest record, on whichever stream."""
    first, second, event = rig.stream(), rig.stream(), rig.streams.event()
    for stream in (first, first, second):
        hold = rig.hold(stream)
        event.record(stream)
        done = event.query()
        hold.require("query returned")
        if done:
            raise Failure("query is true behind a hold: the event is done from an earlier record")
        if stream is second:
            event.record(first)
            first.synchronize()
        else:
            event.synchronize()
        if not rig.says_done(event.query):
            raise Failure("query is false when the work of the latest record is done")
    hold.require("the event, recorded on an idle stream, was asked")


@requirement("stream.event.orders", per="device")
@provoked(**{"_then_".join(o): o for o in permutations(("query", "synchronize", "elapsed"))})
def test_orders(rig: Rig, order: tuple[str, ...]) -> None:
    """Query, synchronize and elapsed time agree in any order.

    The elapsed time of an unfinished event may raise or block. It may not be made up.
    """
    stream, start, end = rig.stream(), _timer(rig), _timer(rig)
    start.record(stream)
    hold = rig.hold(stream)
    end.record(stream)
    hold.require("the first call")
    done, times = False, []
    for step in (*order, "synchronize", "query", "elapsed", "elapsed"):
        if step == "query" and done and not rig.says_done(end.query):
            raise Failure("query is false for an event that is known to be done")
        if step == "query" and end.query():
            hold.expect_over("query is true behind a hold")
        if step == "synchronize":
            end.synchronize()
            hold.expect_over("synchronize returned before the work was done")
            done = True
        if step == "elapsed":
            try:
                times.append(start.elapsed_time(end))
            except Exception:
                if done:
                    raise
            else:
                hold.expect_over(f"elapsed time is {times[-1]:g} ms while the end is still held")
    if max(times) - min(times) > 0.001 or not times[0] > 0:
        raise Failure(f"elapsed time is not one positive value: {times} ms")


@requirement("stream.event.elapsed", per="device")
@provoked(on_one_stream=False, across_streams=True)
def test_elapsed(rig: Rig, across: bool) -> None:
    """Elapsed time is in milliseconds and agrees with the wall clock, also for reused events."""
    stream, start, end = rig.stream(), _timer(rig), _timer(rig)
    first = rig.stream() if across else stream
    for share in (1, 2):
        # The host brackets each record, so load widens the interval and never moves it.
        before_start = time.perf_counter()
        start.record(first)
        first.synchronize()
        after_start = time.perf_counter()
        hold = rig.hold(stream, share)
        end.record(stream)
        before_end = now = after_start
        while hold.on():
            before_end = now
            time.sleep(_POLL_SECONDS)
            now = time.perf_counter()
        stream.synchronize()
        after_end = time.perf_counter()
        time.sleep(hold.seconds / 2)  # shows an event that takes its time when it is asked
        end.synchronize()
        least, most = 1000 * (before_end - after_start), 1000 * (after_end - before_start)
        _assert_between(start.elapsed_time(end), least, most)


def _assert_between(elapsed: float, least: float, most: float) -> None:
    slack = _CLOCK_SHARE * most + _CLOCK_MS
    if not least - slack <= elapsed <= most + slack:
        raise Failure(
            f"elapsed time is {elapsed:.4g} ms; "
            f"by the wall clock it is between {least:.4g} and {most:.4g} ms"
        )
    if least < 0.75 * most:
        raise Missed(f"the wall clock only says between {least:.3g} and {most:.3g} ms")


def _timer(rig: Rig) -> Event:
    rig.times = True
    return rig.streams.event(timing=True)
