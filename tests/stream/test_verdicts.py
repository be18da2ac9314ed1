"""A sound device passes the chapter, and one that shows nothing does not."""

import time
from concurrent.futures import wait
from contextlib import closing

import pytest

from tests.doubles import NumpyDevice
from tests.faults.stream_kernels import ForksAndNeverJoins
from tests.running import run_case, run_cases
from tests.stream.double import FullStreams, QueuedKernel, StreamDevice, device_with
from xconform.conformance.catalogue import catalogue
from xconform.conformance.engine.settings import Settings
from xconform.conformance.stream.trials import HOLDS
from xconform.devices import Streams, Unsupported
from xconform.devices.host_streams import HostEvent, HostStream

DENSE = [id for id, row in catalogue().items() if row.operation.operation == "dense"]
CHAPTER = [id for id in DENSE if id.startswith("stream.")]
WITHOUT_WORK = ("identity.value", "identity.equality", "identity.other-objects", "identity.generic")
WITHOUT_WORK += ("identity.default", "pool", "current.", "devices.guard", "devices.current")
ORDERING = [id for id in CHAPTER if not id.removeprefix("stream.").startswith(WITHOUT_WORK)]


class Synchronous(HostStream):
    def submit(self, work):
        work()


@pytest.fixture(scope="module")
def sound():
    yield (device := StreamDevice())
    device.close()


@pytest.fixture(scope="module")
def synchronous():
    return device_with(Synchronous)()


def run_on(part, requirement):
    device = device_with(part)()
    try:
        return run_case(requirement, device)
    finally:
        device.close()


@pytest.mark.parametrize("requirement", CHAPTER)
def test_sound_device_passes(sound, requirement):
    record = run_case(requirement, sound)
    assert record.status == "pass", record.message


@pytest.mark.parametrize("name", ["order.fifo", "wait.event", "event.query", "kernel.given-stream"])
def test_sound_device_passes_behind_a_chain_of_gemms(sound, name):
    record = run_case(f"stream.{name}", sound, settings=Settings(hold="gemm"))
    assert (record.status, record.measurements["hold"]) == ("pass", "gemm"), record.message


@pytest.mark.parametrize("requirement", ORDERING)
def test_synchronous_device_never_passes_on_ordering(synchronous, requirement):
    record = run_case(requirement, synchronous)
    assert record.status == "inconclusive", record.message


def test_device_without_streams_is_unsupported():
    device = NumpyDevice()
    assert {run_case(id, device).status for id in CHAPTER} == {"unsupported"}


def test_lost_wait_is_caught_on_a_backend_that_cannot_sleep():
    class Sleepless(FullStreams):
        hold = Streams.hold

        class stream_class(HostStream):
            def wait_stream(self, stream):
                pass

    record = run_on(Sleepless, "stream.wait.stream")
    assert (record.status, record.measurements["hold"]) == ("fail", "gemm")


def test_hold_that_ends_too_early_is_lengthened():
    class Late(FullStreams):
        def hold(self, stream, seconds):
            if seconds > 0.1:
                return super().hold(stream, seconds)
            stream.submit = lambda work: (work(), vars(stream).pop("submit"))
            return None

    record = run_on(Late, "stream.wait.stream")
    assert record.status == "pass"
    assert record.measurements["longest hold"] > 0.1


@pytest.mark.slow
def test_a_host_that_stalls_through_short_holds_still_sees_a_missing_join():
    short_holds = []

    class Stalling(FullStreams):
        def hold(self, stream, seconds):
            super().hold(stream, seconds)
            if seconds < 0.1:
                short_holds.append(stream.mark())

        class stream_class(HostStream):
            def synchronize(self):
                wait(short_holds)
                time.sleep(0.01)  # for what was queued behind them
                super().synchronize()

    class Stalled(StreamDevice):
        streams_class, kernel_class = Stalling, ForksAndNeverJoins

    assert run_on(Stalled, "stream.kernel.joined").status == "fail"


def test_a_host_that_stalls_through_a_hold_does_not_pass_a_stream_for_its_order():
    class Stalled(FullStreams):
        """Only the hold that looks for overtaking is over at once."""

        holds = 0

        def hold(self, stream, seconds):
            self.holds += 1
            if self.holds == 2:  # the first is the warm-up
                stream.submit = lambda work: (work(), vars(stream).pop("submit"))
            else:
                super().hold(stream, seconds)

    record = run_on(Stalled, "stream.order.fifo")
    assert record.status == "pass"
    assert record.measurements["longest hold"] > HOLDS[0]


def test_a_kernel_may_fork_to_a_held_stream_and_join_it():
    class Joins(ForksAndNeverJoins):
        def queue(self, call, stream):
            super().queue(call, stream)
            stream.wait_stream(self.streams.default())

    assert run_on(Joins, "stream.kernel.joined").status == "pass"


def test_streams_that_share_one_queue_are_inconclusive():
    class OneQueue(FullStreams):
        def __init__(self, device):
            super().__init__(device)
            for stream in self.all:
                stream._worker = self.default()._worker

    record = run_on(OneQueue, "stream.wait.event")
    assert record.status == "inconclusive"
    assert "the control" in record.message


@pytest.mark.parametrize(("declared", "status"), [(True, "pass"), (False, "fail")])
def test_lagging_query_must_be_declared(declared, status):
    class Lagging(FullStreams):
        query_lags = declared

        class event_class(HostEvent):
            asked = 0

            def query(self):
                self.asked += super().query()
                return self.asked > 1

    assert run_on(Lagging, "stream.event.query").status == status


def test_blocking_query_may_be_declared():
    class Blocking(FullStreams):
        query_blocks = True

        class stream_class(HostStream):
            def query(self):
                self.synchronize()
                return True

    assert run_on(Blocking, "stream.query").status == "pass"


def test_elapsed_time_may_block():
    class Blocking(HostEvent):
        def elapsed_time(self, end_event):
            end_event.synchronize()
            return super().elapsed_time(end_event)

    assert run_on(Blocking, "stream.event.orders").status == "pass"


def test_a_full_queue_may_block_the_host():
    class Bounded(HostStream):
        def submit(self, work):
            if self._worker._work_queue.qsize() >= 100:
                self.synchronize()
            super().submit(work)

    assert run_on(Bounded, "stream.order.fifo").status == "pass"


def test_events_need_no_timing_to_be_queried():
    class Untimed(FullStreams):
        def event(self, timing=False):
            if timing:
                raise Unsupported("no timestamps")
            return super().event()

    assert run_on(Untimed, "stream.event.query").status == "pass"


@pytest.mark.parametrize("name", ["given-stream", "joined", "overlap"])
def test_a_rare_path_that_is_wrong_alone_fails_and_blames_no_stream(name):
    class LosesTheTail(QueuedKernel):
        def multiply(self, call, a, b):
            whole = call.problem.k // 8 * 8
            return a[..., :whole] @ b[..., :whole, :]

    device = device_with(LosesTheTail)()
    with closing(device):
        results = run_cases(device, [f"stream.kernel.{name}"])
    assert results.cases[0].status == "fail"
    assert {(x.effect, "on a stream" in x.when) for x in results.findings} == {
        ("wrong answer", False)
    }


def test_pool_of_three_is_enough():
    class Three(FullStreams):
        pool_size = 3

    for name in ("wait.fan-out", "wait.fan-in", "kernel.threads", "pool", "identity.value"):
        assert run_on(Three, f"stream.{name}").status == "pass"


class FourQueues(FullStreams):
    """As on ROCm."""

    def __init__(self, device):
        super().__init__(device)
        for id, stream in enumerate(self.all):
            stream._worker = self.all[id % 4]._worker


@pytest.mark.parametrize("name", ["wait.fan-out", "wait.fan-in"])
def test_streams_that_share_hardware_queues_get_a_verdict(name):
    record = run_on(FourQueues, f"stream.{name}")
    assert record.status == "pass", record.message


def test_a_lost_wait_is_caught_on_shared_hardware_queues():
    class Forgetful(FourQueues):
        class stream_class(HostStream):
            def wait_stream(self, stream):
                pass

    assert run_on(Forgetful, "stream.wait.fan-out").status == "fail"


@pytest.mark.parametrize(("early", "status"), [(False, "pass"), (True, "fail")])
def test_timing_events_that_serialize_streams_get_a_verdict(early, status):
    fences = []

    class Serializing(FullStreams):
        timing_serializes = True

        class stream_class(HostStream):
            def submit(self, work):
                super().submit(lambda waits=tuple(fences): (wait(waits), work()))

        class event_class(HostEvent):
            def record(self, stream):
                super().record(stream)
                fences.extend([self.mark] * self.timing)

            def synchronize(self):
                if not (early and self.timing):
                    super().synchronize()

    record = run_on(Serializing, "stream.event.orders")
    assert record.status == status, record.message
