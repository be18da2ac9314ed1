"""A sound device in NumPy with every optional part of `Streams`, for faults to be planted in."""

import threading
import weakref
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from unittest.mock import patch

import numpy as np

from tests.doubles import NumpyDevice, NumpyKernel
from xconform.devices import Identity
from xconform.devices.host_streams import HostEvent, HostStream, HostStreams


class CachingAllocator:
    """Hands out views of blocks. A block is reused once the streams recorded on it are done."""

    def __init__(self):
        self.free = defaultdict(list)
        self.users = defaultdict(list)

    def allocate(self, dtype, count):
        free = self.free[dtype, count]
        ready = [i for i, (_, marks) in enumerate(free) if all(mark.done() for mark in marks)]
        block = free.pop(ready[-1])[0] if ready else np.empty(count, dtype)
        weakref.finalize(view := block[:], self.release, block)
        return view

    def release(self, block):
        marks = [stream.mark() for stream in self.users.pop(id(block), [])]
        self.free[block.dtype, block.size].append((block, marks))

    def record(self, view, stream):
        self.users[id(view.base)].append(stream)


@dataclass(frozen=True)
class GenericStream:
    identity: Identity
    own: HostStream

    def __getattr__(self, name):
        return getattr(self.own, name)


class FullStreams(HostStreams):
    generic_class = GenericStream

    def __init__(self, device):
        super().__init__(device.type, device.index)
        self.device, self.host = device, CachingAllocator()
        self.levels = {}

    def handle(self, stream):
        return 0x100 + stream.identity.id

    def from_handle(self, handle):
        return self.all[handle - 0x100]

    def generic(self, stream):
        return self.generic_class(stream.identity, stream)

    def generic_event(self):
        return HostEvent()

    def priorities(self):
        return (0, -1)

    def prioritized(self, priority):
        self.levels[stream := self.stream()] = priority
        return stream

    def priority(self, stream):
        return self.levels.get(stream, 0)

    @contextmanager
    def use(self, stream):
        with self.use_device(self.device.index), super().use(getattr(stream, "own", stream)):
            yield

    def peer(self):
        return self.device.peer

    def current_device(self):
        return getattr(self.device.thread, "index", 0)

    @contextmanager
    def use_device(self, index):
        before, self.device.thread.index = self.current_device(), index
        try:
            yield
        finally:
            self.device.thread.index = before

    def record_stream(self, view, stream):
        self.device.memory.record(view.buffer, stream)

    def host_buffer(self, data, pinned):
        buffer = (self.host if pinned else self.device.pageable).allocate(data.dtype, data.size)
        buffer[...] = data
        self.device.is_pageable[id(buffer.base)] = not pinned
        return buffer

    def copy_async(self, target, source, stream):
        to, read = target.base, self.source_for(source, stream)
        stream.submit(lambda: np.copyto(to, read))

    def source_for(self, source, stream):
        if self.device.is_pageable.get(id(source.base)):
            return source.copy()
        self.host.record(source, stream)
        return source.base

    def capture(self, stream, work):
        """Whatever any stream is given meanwhile goes on a tape, and so does each mark."""
        tape = []

        def mark(own):
            tape.append((own, later := LaterMark()))
            return later

        with ExitStack() as stack:
            for own in self.all:
                taped = {"submit": lambda node, own=own: tape.append((own, node))}
                stack.enter_context(patch.dict(vars(own), taped, mark=partial(mark, own)))
            work()

        def replay(on):
            for own, node in tape:
                target = on if own is stream else own
                if isinstance(node, LaterMark):
                    node.mark = target.mark()
                else:
                    target.submit(node)

        return replay

    def compile(self, program):
        def run(streams, inputs, identity):
            values, events = {}, {}
            for place, action in enumerate(program):
                if action.kind in ("multiply", "download", "use"):
                    own = inputs[action.stream]
                    source = own.over(own.buffer) if action.other is None else values[action.other]
                    copy = partial(np.copyto, values.setdefault(place, np.zeros(own.shape)), source)
                    copy() if action.kind == "use" else self.placed(streams, action).submit(copy)
                else:
                    self.order(action, streams, events)
            self.synchronize()
            return values

        return run

    def placed(self, streams, action):
        return streams[action.stream]

    def order(self, action, streams, events):
        kind, stream, other = action.kind, streams[action.stream], action.other
        {
            "new_event": lambda: events.update({other: self.event()}),
            "record": lambda: events[other].record(stream),
            "wait_event": lambda: stream.wait_event(events[other]),
            "wait_stream": lambda: stream.wait_stream(streams[other]),
            "sync": stream.synchronize,
            "sync_event": lambda: events[other].synchronize(),
        }[kind]()


class LaterMark:
    """A point in a captured stream, which each replay reaches anew."""

    def result(self):
        return self.mark.result()


class QueuedKernel(NumpyKernel):
    """Queues work that holds blocks and not their views, as a device holds bare addresses."""

    def __init__(self, device):
        self.streams = device.streams

    def launch(self, call, stream=None):
        views = {name: getattr(call, name) for name in call.problem.layouts}
        bare = replace(call, **{n: replace(v, buffer=v.buffer.base) for n, v in views.items()})
        if stream is None:
            super().launch(bare)
        else:
            self.queue(bare, stream)

    def queue(self, call, stream):
        stream.submit(lambda: self.run(call))

    def run(self, call):
        super().launch(call)


class StreamDevice(NumpyDevice):
    """Its first kernel is the one under test. If that is a user's, the second copies the cells."""

    streams_class = FullStreams
    kernel_class = QueuedKernel

    def __init__(self, index=0, thread=None):
        self.index, self.thread = index, thread or threading.local()
        self.memory, self.pageable, self.is_pageable = CachingAllocator(), CachingAllocator(), {}
        self.streams = self.streams_class(self)
        self.kernel, self.copier = self.kernel_class(self), QueuedKernel(self)

    @cached_property
    def peer(self):
        return type(self)(1, self.thread)

    def kernels(self):
        return [self.kernel, self.copier]

    def allocate(self, dtype, count):
        return self.memory.allocate(dtype.numpy, count)

    def synchronize(self):
        self.streams.synchronize()

    def close(self):
        self.streams.close()
        if "peer" in vars(self):
            self.peer.close()


def device_with(part):
    """A `StreamDevice` class in which one part is replaced by a subclass of it."""
    if issubclass(part, StreamDevice):
        return part
    if issubclass(part, QueuedKernel):
        return type("Planted", (StreamDevice,), {"kernel_class": part})
    slots = {HostStream: "stream_class", HostEvent: "event_class", GenericStream: "generic_class"}
    for base, slot in slots.items():
        if issubclass(part, base):
            return device_with(type("Planted", (FullStreams,), {slot: part}))
    return type("Planted", (StreamDevice,), {"streams_class": part})
