"""ggml's streams: each back end that is opened on a device is one. Nothing can be queried."""

import weakref
from itertools import cycle
from typing import Any, Self

from xconform.devices import Streams, Unsupported
from xconform.devices.runtimes.alone.ggml import Backend, load


class Event:
    def __init__(self, handle: int) -> None:
        self.handle = handle
        weakref.finalize(self, load().backend_event_free, handle).atexit = False

    def record(self, stream: Backend) -> None:
        stream.busy.append(self)
        load().backend_event_record(self.handle, stream.handle)

    def synchronize(self) -> None:
        load().backend_event_synchronize(self.handle)

    def query(self) -> bool:
        raise Unsupported("ggml has no queries")

    def elapsed_time(self, end_event: Any) -> float:
        raise Unsupported("ggml has no timers")


class Stream(Backend):
    def wait_event(self, event: Event) -> None:
        self.busy.append(event)
        load().backend_event_wait(self.handle, event.handle)

    def wait_stream(self, stream: Any) -> None:
        raise Unsupported("ggml waits only for events")

    def query(self) -> bool:
        raise Unsupported("ggml has no queries")


class GgmlStreams(Streams):
    pool_size = 4

    def __init__(self, index: int, queues: list[Backend]) -> None:
        self.device, pool = queues[0].device, [Stream(index) for _ in range(self.pool_size)]
        self.pool = cycle(pool)
        queues += pool

    @classmethod
    def of(cls, index: int, queues: list[Backend]) -> Self | None:
        """None for a back end without events. Its streams are added to `queues`."""
        if not (event := load().backend_event_new(queues[0].device)):
            return None
        load().backend_event_free(event)
        return cls(index, queues)

    def stream(self) -> Stream:
        return next(self.pool)

    def event(self, timing: bool = False) -> Event:
        if timing:
            raise Unsupported("ggml has no timers")
        return Event(load().backend_event_new(self.device))
