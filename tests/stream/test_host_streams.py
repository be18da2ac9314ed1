"""What the chapter does not ask of streams on worker threads."""

import threading

import pytest

from xconform.devices.host_streams import HostStreams


@pytest.fixture
def streams():
    yield (made := HostStreams("host"))
    made.close()


def fail(message):
    def work():
        raise ValueError(message)

    return work


def test_first_error_is_raised_once_and_later_work_still_runs(streams):
    stream, ran = streams.stream(), []
    for work in (fail("first"), fail("second"), lambda: ran.append(1)):
        stream.submit(work)
    with pytest.raises(ValueError, match="first"):
        stream.synchronize()
    stream.synchronize()
    assert ran == [1]


def test_device_synchronize_leaves_no_error_for_the_next_case(streams):
    for message in ("first", "second"):
        streams.stream().submit(fail(message))
    with pytest.raises(ValueError, match="first"):
        streams.synchronize()
    streams.synchronize()


def test_error_does_not_hang_a_waiting_stream(streams):
    producer, consumer, ran = streams.stream(), streams.stream(), []
    producer.submit(fail("lost"))
    consumer.wait_stream(producer)
    consumer.submit(lambda: ran.append(1))
    consumer.synchronize()
    assert ran == [1]


def test_elapsed_time_needs_timing_events(streams):
    start, end = streams.event(), streams.event(timing=True)
    for event in (start, end):
        event.record(streams.default())
    with pytest.raises(RuntimeError, match="timing"):
        start.elapsed_time(end)


def test_threads_start_with_work_and_end_with_close():
    before = set(threading.enumerate())
    streams = HostStreams("host")
    streams.stream().submit(lambda: None)
    assert len(set(threading.enumerate()) - before) == 1
    streams.close()
    assert set(threading.enumerate()) <= before
