"""Two Intel GPUs under the real Python of torch.xpu: `--device=xpu_double.py:XpuDevice`.

Only torch's C++ is replaced, and each replacement is held to torch's own stubs as it is installed.
Importing this changes torch for good, so it belongs in a process of its own.
"""

import ast
import importlib
import inspect
import re
import threading
from functools import partial
from itertools import count
from pathlib import Path
from time import sleep
from types import SimpleNamespace

import torch

from tests.plugins import pretend_tensors
from tests.plugins.products import OneDnn
from xconform.devices import Identity
from xconform.devices.host_streams import HostEvent, HostStream
from xconform.devices.xpu import XpuDevice

__all__ = ["XpuDevice"]

TORCH = Path(torch.__file__).parent
STUBS = {
    node.name: node
    for node in ast.parse((TORCH / "_C" / "__init__.pyi").read_text("utf-8")).body
    if "xpu" in getattr(node, "name", "").lower()
}
XPU, POOL, PRIORITIES = 12, 32, (0, -1, 1)  # as in c10's DeviceType.h and XPUStream.h
DATA_CENTER = {
    "name": "Double of an Intel GPU",
    "platform_name": "no runtime",
    "driver_version": "1.0",
    "total_memory": 2**30,
    "max_compute_units": 32,
    "gpu_eu_count": 32,
    "gpu_subslice_count": 4,
    "is_integrated_gpu": False,
    "has_fp64": True,
    "has_subgroup_matrix_multiply_accumulate": True,
    "has_subgroup_matrix_multiply_accumulate_tensor_float32": True,
    "has_subgroup_matrix_multiply_accumulate_tf32": True,
}
LAPTOP = {
    name: not value if isinstance(value, bool) else value for name, value in DATA_CENTER.items()
}
FENCES = [HostEvent(), HostEvent()]
"""Each device's latest timing event."""


class Queue(HostStream):
    def submit(self, work):
        """A timing event holds back all streams: intel/torch-xpu-ops issue 4951."""
        if not (fence := FENCES[self.identity.device_index]).query():
            super().submit(fence.mark.result)
        super().submit(work)


QUEUES = [[Queue(Identity("xpu", i, id)) for id in range(3 * POOL)] for i in range(2)]
TURNS = {priority: count() for priority in PRIORITIES}


class Current(threading.local):
    def __init__(self):
        # XPU has no default stream: each thread starts on one of the pool.
        self.device, self.streams, self.guards = 0, [POOL - 1] * 2, []


current = Current()


def assert_matches(function, stub):
    stated = [argument.arg for argument in stub.args.args]
    own = list(inspect.signature(function).parameters)  # with those of newer releases at the end
    assert own[: len(stated)] == stated, f"torch changed {stub.name}"


def binding(double):
    """Install a function or class in torch._C, where the stubs must have the same."""
    stub = STUBS[double.__name__]
    if isinstance(stub, ast.ClassDef):
        members = {getattr(n, "name", None) or n.target.id: n for n in stub.body}
        for name, member in vars(double).items():
            if name == "__new__" or not name.startswith("_"):
                assert name in members, f"torch has no {stub.name}.{name}"
                if isinstance(members[name], ast.FunctionDef):
                    assert_matches(getattr(member, "__func__", member), members[name])
    else:
        assert_matches(double, stub)
    setattr(torch._C, double.__name__, double)
    return double


class GenericStream:
    """torch.Stream, whose C++ cannot reach a device that is not linked in."""

    def __new__(cls, stream_id, device_index, device_type):
        self = object.__new__(cls)
        self.stream_id, self.device_index, self.device_type = stream_id, device_index, device_type
        self.device, self._queue = (
            torch.device("xpu", device_index),
            QUEUES[device_index][stream_id],
        )
        return self

    def __eq__(self, other):
        return self._queue is getattr(other, "_queue", None)

    def __hash__(self):
        return id(self._queue)

    def __enter__(self):
        current.guards.append(torch.xpu.stream(self))
        current.guards[-1].__enter__()
        return self

    def __exit__(self, *error):
        current.guards.pop().__exit__(*error)

    def wait_event(self, event):
        event.wait(self)

    def wait_stream(self, other):
        self._queue.wait_stream(other._queue)

    def query(self):
        return self._queue.query()

    def synchronize(self):
        self._queue.synchronize()


@binding
class _XpuStreamBase(GenericStream):
    def __new__(cls, priority=0, stream_id=0, device_index=0, device_type=0):
        if not device_type:
            priority = max(-1, min(priority, 1))
            stream_id = PRIORITIES.index(priority) * POOL + next(TURNS[priority]) % POOL
            device_index = current.device
        return super().__new__(cls, stream_id, device_index, XPU)

    @property
    def sycl_queue(self):
        return id(self._queue)

    @property
    def priority(self):
        return PRIORITIES[self.stream_id // POOL]

    @staticmethod
    def priority_range():
        return 1, -1


@binding
class _XpuEventBase:
    def __new__(cls, enable_timing=False, interprocess=False):
        self = object.__new__(cls)
        self._event = HostEvent(enable_timing)
        return self

    def record(self, stream):
        self._event.record(stream._queue)
        if self._event.timing:
            FENCES[stream.device_index].mark = self._event.mark

    def wait(self, stream):
        stream._queue.wait_event(self._event)

    def query(self):
        return self._event.query()

    def elapsed_time(self, other):
        return self._event.elapsed_time(other._event)

    def synchronize(self):
        self._event.synchronize()


@binding
def _xpu_init():
    pass


@binding
def _xpu_getDeviceCount():
    return 2


@binding
def _xpu_getDevice():
    return current.device


@binding
def _xpu_setDevice(device):
    current.device = device


@binding
def _xpu_exchangeDevice(device):
    before, current.device = current.device, device
    return before


@binding
def _xpu_maybeExchangeDevice(device):
    return _xpu_exchangeDevice(device)


@binding
def _xpu_getCurrentStream(device):
    return current.streams[device], device, XPU


@binding
def _xpu_getCurrentRawStream(device):
    return id(QUEUES[device][current.streams[device]])


@binding
def _xpu_setStream(stream_id, device_index, device_type):
    current.device, current.streams[device_index] = device_index, stream_id


@binding
def _xpu_getStreamFromExternal(data_ptr, device_index):
    return [id(queue) for queue in QUEUES[device_index]].index(data_ptr), device_index, XPU


@binding
def _xpu_synchronize(device):
    for queue in QUEUES[device]:
        queue.synchronize()


def _xpu_sleep(cycles):
    QUEUES[current.device][current.streams[current.device]].submit(lambda: sleep(cycles / 1e9))


if _xpu_sleep.__name__ in STUBS:  # from torch 2.14
    binding(_xpu_sleep)


def properties(index):
    """Only the fields that this torch has."""
    fields = {node.target.id for node in STUBS["_XpuDeviceProperties"].body}
    chip = (DATA_CENTER, LAPTOP)[index]
    return SimpleNamespace(**{name: value for name, value in chip.items() if name in fields})


def register_operators():
    """Tell the dispatcher of the products that torch's own table gives an XPU kernel."""
    table = TORCH.parent / "torchgen" / "packaged" / "ATen" / "native" / "native_functions.yaml"
    library = torch.library.Library("aten", "IMPL")
    for entry in table.read_text("utf-8").split("\n- func: ")[1:]:
        name = entry.partition("(")[0]
        if re.search(r"m[mv](\.|$|_act|_with|_v2)", name) and re.search(
            r"^    (\w+, )*XPU[,:]", entry, re.M
        ):
            library.impl(name, lambda *_: NotImplemented, "XPU")
    return library


torch._C._has_xpu, torch._C._XpuDeviceProperties = True, SimpleNamespace
importlib.reload(torch.xpu.streams)
importlib.reload(torch.xpu)
torch.xpu._get_device_properties = properties
torch.Stream, torch.Event = GenericStream, lambda device: torch.xpu.Event()
del torch.xpu.XPUGraph  # test_xpu.py checks how graphs are called; the double captures none
OPERATORS = register_operators()
LIBRARY, flag = OneDnn(), vars(type(torch.backends.mkldnn))["allow_tf32"]
flag.getter, flag.setter = (partial(f, LIBRARY, "allow_tf32") for f in (getattr, setattr))
pretend_tensors.install("xpu", LIBRARY, lambda index: QUEUES[index][current.streams[index]])
