"""Two GPUs of AMD or NVIDIA in place of torch.cuda: `--device=cuda_double.py:CudaDevice`.

DOUBLE_CHIP names their architecture, such as gfx942 or sm75. Importing this changes torch for good,
so it belongs in a process of its own.
"""

import os
import threading
import time
from contextlib import contextmanager
from itertools import count
from types import SimpleNamespace

import torch

from tests.plugins import pretend_tensors
from tests.plugins.nvidia import CuBlas
from tests.plugins.products import HipBlas, Library, check
from xconform.devices import Identity
from xconform.devices.cuda import CudaDevice
from xconform.devices.host_streams import HostEvent, HostStream

__all__ = ["CudaDevice"]

CHIP = os.environ.get("DOUBLE_CHIP", "gfx942")
IS_AMD = CHIP.startswith("gfx")
CAPABILITY = (9, 0) if IS_AMD else divmod(int(CHIP.removeprefix("sm")), 10)
CUDA, POOL, PRIORITIES = 1, 32, (0, -1)  # as in c10's DeviceType.h and CUDAStream.cpp
HARDWARE_QUEUES = 4  # for each priority, shared by all its streams: GPU_MAX_HW_QUEUES in ROCm/clr
TURNS = {priority: count() for priority in PRIORITIES}


def queues(index):
    """The default stream, and then the pool of each priority."""
    made = [HostStream(Identity("cuda", index, id)) for id in range(1 + len(PRIORITIES) * POOL)]
    for id, queue in enumerate(made):
        queue._worker = made[id % HARDWARE_QUEUES + (POOL + HARDWARE_QUEUES) * (id > POOL)]._worker
    return made


QUEUES = [queues(index) for index in range(2)]


class Current(threading.local):
    def __init__(self):
        self.device, self.streams = 0, [0, 0]


current = Current()


class Stream:
    device_type = CUDA

    def __init__(self, device=None, priority=0, stream_id=None, device_index=0, device_type=CUDA):
        if stream_id is None:
            stream_id = 1 + PRIORITIES.index(priority) * POOL + next(TURNS[priority]) % POOL
            device_index = device.index
        self.stream_id, self.device_index = stream_id, device_index
        self.device, self.priority = torch.device("cuda", device_index), -(stream_id > POOL)
        self.queue = QUEUES[device_index][stream_id]
        self.cuda_stream = id(self.queue)
        self.query, self.synchronize = self.queue.query, self.queue.synchronize

    def __eq__(self, other):
        return self.queue is getattr(other, "queue", None)

    def __hash__(self):
        return self.cuda_stream

    def wait_event(self, event):
        self.queue.wait_event(event)

    def wait_stream(self, other):
        self.queue.wait_stream(other.queue)

    @staticmethod
    def priority_range():
        return PRIORITIES


class GenericStream(Stream):
    guards = threading.local()

    def __enter__(self):
        vars(self.guards).setdefault("open", []).append(stream(self))
        self.guards.open[-1].__enter__()

    def __exit__(self, *error):
        self.guards.open.pop().__exit__(*error)


class Event(HostEvent):
    def __init__(self, device=None, enable_timing=False):
        super().__init__(enable_timing)

    def record(self, stream):
        super().record(stream.queue)


@contextmanager
def device(index):
    before, current.device = current.device, index
    try:
        yield
    finally:
        current.device = before


@contextmanager
def stream(chosen):
    index = chosen.device_index
    before, current.streams[index] = current.streams[index], chosen.stream_id
    try:
        with device(index):
            yield
    finally:
        current.streams[index] = before


def queue_of(index):
    return QUEUES[index][current.streams[index]]


def from_handle(handle, place):
    stream_id = [id(queue) for queue in QUEUES[place.index]].index(handle)
    return Stream(stream_id=stream_id, device_index=place.index)


def synchronize(index):
    for queue in QUEUES[index]:
        queue.synchronize()


PROPERTIES = SimpleNamespace(
    name=f"Double of {'AMD' if IS_AMD else 'NVIDIA'}'s {CHIP}",
    gcnArchName=f"{CHIP}:sramecc+:xnack-",
    major=CAPABILITY[0],
    minor=CAPABILITY[1],
    is_integrated=False,
    multi_processor_count=4,
    total_memory=2**30,
)
vars(torch.cuda).update(
    Stream=Stream,
    Event=Event,
    CUDAGraph=None,  # the double captures none
    device=device,
    stream=stream,
    synchronize=synchronize,
    is_available=lambda: True,
    device_count=lambda: 2,
    get_device_properties=lambda index: PROPERTIES,
    current_device=lambda: current.device,
    set_device=lambda index: setattr(current, "device", index),
    default_stream=lambda place: Stream(stream_id=0, device_index=place.index),
    current_stream=lambda place: from_handle(id(queue_of(place.index)), place),
    get_stream_from_external=from_handle,
    _sleep=lambda cycles: queue_of(current.device).submit(lambda: time.sleep(cycles / 1e9)),
)
torch.version.hip = "7.1.0" if IS_AMD else None
torch.sparse.to_sparse_semi_structured = lambda weight: check(
    False, "the double has no 2:4 product"
)
torch.Stream, torch.Event = GenericStream, Event
Library.allow_tf32 = property(lambda self: torch.backends.cuda.matmul.allow_tf32)
pretend_tensors.install("cuda", HipBlas(CHIP) if IS_AMD else CuBlas(CAPABILITY), queue_of)
