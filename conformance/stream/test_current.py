"""The current stream and the current device."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.requirement import requirement
from xconform.conformance.engine.verdicts import Failure, during
from xconform.conformance.stream.cells import NEW
from xconform.conformance.stream.rig import Rig, streams_of
from xconform.conformance.stream.trials import provoked
from xconform.conformance.stream.waiting import WAITS, Wait
from xconform.devices import Stream, Streams


class _Planned(ValueError):
    """Raised inside a guard."""


def _assert_current(streams: Streams, expected: Stream, moment: str) -> None:
    if (found := streams.identity(streams.current())) != streams.identity(expected):
        raise Failure(f"{moment}, {found} is current; expected {streams.identity(expected)}")


def _assert_device(streams: Streams, expected: int, moment: str) -> None:
    if (found := streams.current_device()) != expected:
        raise Failure(f"{moment}, device {found} is current; expected {expected}")


def _nest(streams: Streams, nested: list[Stream], depth: int = 1) -> None:
    """Enter a guard for each stream, one inside the other."""
    if nested:
        outer = streams.current()
        with streams.use(nested[0]):
            _assert_current(streams, nested[0], f"inside guard {depth}")
            _nest(streams, nested[1:], depth + 1)
        _assert_current(streams, outer, f"after guard {depth}")


@requirement("stream.current.nesting", per="device")
def test_nesting(case: Case) -> None:
    """Guards nest: each makes its stream current, and then restores the one before."""
    streams = streams_of(case.device)
    _assert_current(streams, streams.default(), "outside any guard")
    a, b, c = (streams.stream() for _ in range(3))
    _nest(streams, [a, b, streams.default(), c])


@requirement("stream.current.reentry", per="device")
def test_reentry(case: Case) -> None:
    """A stream can be entered while it is current, and a guard restores what it found on entry."""
    streams = streams_of(case.device)
    a, b, c = (streams.stream() for _ in range(3))
    _nest(streams, [c, a, a, b, a, b, b])
    made_earlier = streams.use(a)
    with streams.use(c):
        _assert_current(streams, c, "beside a guard that is made and not entered")
        with made_earlier:
            _assert_current(streams, a, "inside a guard that was made earlier")
        _assert_current(streams, c, "after a guard that was made earlier")


@requirement("stream.current.exception", per="device")
def test_exception(case: Case) -> None:
    """An exception passes through guards, and each restores the stream before it."""
    streams = streams_of(case.device)
    outer = streams.stream()
    with streams.use(outer):
        with suppress(_Planned):
            with streams.use(streams.stream()), streams.use(streams.stream()):
                raise _Planned
            raise Failure("a guard swallowed an exception")
        _assert_current(streams, outer, "after an exception")


@requirement("stream.current.threads", per="device")
def test_threads(case: Case) -> None:
    """Each thread has its own current stream, and starts on the default one."""
    streams = streams_of(case.device)
    default, mine, theirs = streams.default(), streams.stream(), streams.stream()
    guard = ExitStack()
    with ThreadPoolExecutor(1) as thread:
        with streams.use(mine):
            thread.submit(_assert_current, streams, default, "in a new thread").result()
            thread.submit(lambda: guard.enter_context(streams.use(theirs))).result()
            _assert_current(streams, mine, "after another thread entered a guard")
        thread.submit(_assert_current, streams, theirs, "after another thread left one").result()
        thread.submit(guard.close).result()


@requirement("stream.current.generic", per="device")
def test_generic(case: Case) -> None:
    """The generic class's guard nests, re-enters, and mixes with the vendor's."""
    streams = streams_of(case.device)
    a, b = (streams.generic(streams.stream()) for _ in range(2))
    _nest(streams, [a, streams.stream(), b])
    with during("with one generic stream entered twice"):
        _nest(streams, [streams.stream(), a, a, b, a])


@requirement("stream.devices.guard", per="device")
def test_device_guard(case: Case) -> None:
    """The current device is per thread, and its guards nest and restore after an exception."""
    streams = streams_of(case.device)
    here, there = case.device.index, streams.peer().index
    with ThreadPoolExecutor(1) as thread, streams.use_device(here):
        theirs = thread.submit(streams.current_device).result()
        with suppress(_Planned), streams.use_device(there):
            for index in (there, here):
                with streams.use_device(index):
                    _assert_device(streams, index, "inside a guard")
                    thread.submit(_assert_device, streams, theirs, "in another thread").result()
                _assert_device(streams, there, "after a nested guard")
            raise _Planned
        _assert_device(streams, here, "after an exception")


@requirement("stream.devices.current", per="device")
def test_per_device(case: Case) -> None:
    """Each device has its own current stream; a guard for another's stream restores both."""
    near = streams_of(case.device)
    far = streams_of(peer := near.peer())
    mine, theirs, before = near.stream(), far.stream(), far.current()
    if near.default() == far.default() or far.identity(theirs).device_index != peer.index:
        raise Failure("the streams of two devices are not told apart")
    with near.use(mine):
        _assert_current(far, before, "on the other device")
        with far.use(theirs):
            _assert_device(near, peer.index, "inside a guard for another device's stream")
            _assert_current(far, theirs, "inside a guard for another device's stream")
            _assert_current(near, mine, "on the first device, inside a guard for the other")
        _assert_device(near, case.device.index, "after a guard for another device's stream")
        _assert_current(near, mine, "on the first device, after a guard for the other")
        _assert_current(far, before, "on the other device, after its guard")


@requirement("stream.devices.wait", per="device")
@provoked(**WAITS)
def test_wait_across(rig: Rig, wait: Wait) -> None:
    """A stream waits for a stream of another device."""
    far = Rig(rig.case, rig.seconds, rig.streams.peer())
    producer, consumer, before, after = rig.stream(), far.stream(), far.cell(), far.cell()
    hold = rig.hold(producer)
    far.produce(before, consumer)
    consumer.synchronize()
    hold.require("the control, on the other device, overtook it")
    try:
        wait(rig.streams, consumer, producer)
        far.produce(after, consumer)
        hold.require("the consumer was queued")
        consumer.synchronize()
        hold.expect_over("the consumer on the other device did not wait")
    finally:
        far.settle()
    far.expect(after, NEW, "the consumer on the other device never ran")
