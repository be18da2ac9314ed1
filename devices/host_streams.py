"""Streams on worker threads, for a device that computes on the host. Needs no torch."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import cycle
from typing import Any

from xconform.devices.streams import Identity, Streams

Mark = Future[float]
"""A point in a stream. Its result is the time at which the stream got there."""


def _reached() -> Mark:
    mark: Mark = Future()
    mark.set_result(time.perf_counter())
    return mark


class HostStream:
    """One worker thread, which starts with the first work. An error waits for `synchronize`."""

    def __init__(self, identity: Identity) -> None:
        self.identity = identity
        self._worker = ThreadPoolExecutor(1, f"stream-{identity.id}")
        self._last = self._awaited = _reached()
        self._submitting = threading.Lock()
        self._errors: deque[BaseException] = deque(maxlen=1)

    def __repr__(self) -> str:
        return "<stream {2} of {0}:{1}>".format(*self.identity)

    def submit(self, work: Callable[[], object]) -> None:
        with self._submitting:
            self._last = self._worker.submit(self._run, work)

    def _run(self, work: Callable[[], object]) -> float:
        try:
            work()
        except BaseException as error:
            if not self._errors:
                self._errors.append(error)
        return time.perf_counter()

    def mark(self) -> Mark:
        """The end of the work so far. On an idle stream that is now, with no thread to wake."""
        last = self._last
        return _reached() if last.done() else last

    def wait_event(self, event: HostEvent) -> None:
        if event.mark:
            self.submit(event.mark.result)

    def wait_stream(self, stream: HostStream) -> None:
        self.submit(stream.mark().result)

    def query(self) -> bool:
        return self._last.done()

    def synchronize(self) -> None:
        if (last := self._last) is not self._awaited:
            last.result()
            self._awaited = last
        if self._errors:
            raise self._errors.pop()

    def close(self) -> None:
        self._worker.shutdown()


class HostEvent:
    def __init__(self, timing: bool = False) -> None:
        self.timing = timing
        self.mark: Mark | None = None

    def record(self, stream: HostStream) -> None:
        self.mark = stream.mark()

    def query(self) -> bool:
        return self.mark is None or self.mark.done()

    def synchronize(self) -> None:
        if self.mark:
            self.mark.result()

    def elapsed_time(self, end_event: HostEvent) -> float:
        start, end = self.mark, end_event.mark
        if not (self.timing and end_event.timing):
            raise RuntimeError("both events must be made with timing")
        if not (start and end and start.done() and end.done()):
            raise RuntimeError("both events must be recorded and done")
        return 1000 * (end.result() - start.result())


class HostStreams(Streams):
    """A default stream and a pool. Kernels reach them through `HostStream.submit`.

    A kernel that is given no stream may run at once in the calling thread. While the default
    stream is idle, that is the same as running on it.
    """

    emulated = True
    pool_size: int = 8
    stream_class = HostStream
    event_class = HostEvent

    def __init__(self, device_type: str, index: int = 0) -> None:
        ids = range(self.pool_size + 1)
        self.all = [self.stream_class(Identity(device_type, index, id)) for id in ids]
        self._pool = cycle(self.all[1:])
        self._thread = threading.local()

    def stream(self) -> HostStream:
        return next(self._pool)

    def event(self, timing: bool = False) -> HostEvent:
        return self.event_class(timing)

    def default(self) -> HostStream:
        return self.all[0]

    def identity(self, stream: Any) -> Identity:
        identity: Identity = stream.identity
        return identity

    def from_identity(self, identity: Identity) -> HostStream:
        return self.all[identity.id]

    def hold(self, stream: Any, seconds: float) -> None:
        stream.submit(lambda: time.sleep(seconds))

    def current(self) -> HostStream:
        return getattr(self._thread, "stream", self.default())

    @contextmanager
    def use(self, stream: Any) -> Iterator[None]:
        before, self._thread.stream = self.current(), stream
        try:
            yield
        finally:
            self._thread.stream = before

    def synchronize(self) -> None:
        """Wait for all streams, then raise the first error. The others' errors go with it."""
        errors = []
        for stream in self.all:
            try:
                stream.synchronize()
            except Exception as error:
                errors.append(error)
        if errors:
            raise errors[0]

    def close(self) -> None:
        for stream in self.all:
            stream.close()
