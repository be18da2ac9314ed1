"""The streams of any torch backend. What it can do is found by asking its module.

Streams and events are torch's own objects, and every function is looked up when it is used.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any

import torch

from xconform.devices.pytorch.backend import TorchBackend
from xconform.devices.pytorch.inductor.streams import compiled_program
from xconform.devices.pytorch.tensors import tensor
from xconform.devices.streams import Action, CompiledProgram, Identity, Streams, Unsupported
from xconform.kernels import View
from xconform.kernels.dtypes import Array

_POOL_SIZES = {"cuda": 32}  # c10's kStreamsPerPool, which torch does not report


def torch_streams(device: TorchBackend) -> TorchStreams | None:
    """None for a backend whose streams are only placeholders, as those of cpu and mps are."""
    try:
        streams = TorchStreams(device)
        first, second = streams.stream(), streams.stream()
        streams.event().record(first)
        first.query()
    except (AttributeError, RuntimeError, TypeError, ValueError):
        return None
    # A vendor's class that hands out one stream twice is a fault for the suite to report.
    return streams if type(first) is not torch.Stream or first != second else None


class TorchStreams(Streams):
    """A subclass declares what differs: it sets an attribute, or raises `Unsupported`."""

    timing_serializes: bool = False
    """True if, once a timing event is recorded, all other streams wait for it too."""

    def __init__(self, device: TorchBackend) -> None:
        self.device, self.module = device, device.module
        self.pool_size = self.pool_size or _POOL_SIZES.get(device.type)
        # A backend with no default stream, such as xpu, starts on a stream of its pool.
        self._pooled_default = None if hasattr(self.module, "default_stream") else self.current()
        if self.pool_size and self._pooled_default is not None:
            self.pool_size -= 1

    @property
    def handle_name(self) -> str:
        """The attribute of a stream that holds its native handle."""
        return f"{self.device.type}_stream"

    def _ask(self, *names: str) -> Any:
        """The first of these that the module has."""
        for name in names:
            if found := getattr(self.module, name, None):
                return found
        raise Unsupported(f"torch.{self.device.type} has no {names[0]}")

    def stream(self) -> Any:
        make = getattr(self.module, "Stream", torch.Stream)
        made = make(self.device.place)
        is_default = self._pooled_default is not None and made == self._pooled_default
        return make(self.device.place) if is_default else made

    def event(self, timing: bool = False) -> Any:
        if hasattr(self.module, "Event"):
            return self.module.Event(enable_timing=timing)
        return torch.Event(self.device.place, enable_timing=timing)

    def default(self) -> Any:
        if self._pooled_default is None:
            return self.module.default_stream(self.device.place)
        return self._pooled_default

    def identity(self, stream: Any) -> Identity:
        return Identity(stream.device.type, stream.device_index, stream.stream_id)

    def hold(self, stream: Any, seconds: float) -> None:
        self._sleep(stream, int(seconds * self._cycles_a_second))

    def _sleep(self, stream: Any, cycles: int) -> None:
        with self.use(stream):
            self._ask("_sleep")(cycles)

    @cached_property
    def _cycles_a_second(self) -> float:
        def seconds(cycles: int) -> float:
            began = time.perf_counter()
            self._sleep(self.default(), cycles)
            self.device.synchronize()
            return time.perf_counter() - began

        try:
            for cycles in (4**power for power in range(5, 16)):
                if all(seconds(cycles) > 0.008 for _ in range(2)):
                    return float(cycles) / min(seconds(cycles) for _ in range(3))
        except RuntimeError as error:
            raise Unsupported(f"the backend's sleep raises: {error}") from error
        raise Unsupported("the backend's sleep takes no time")

    def from_identity(self, identity: Identity) -> Any:
        return self._ask("Stream")(
            stream_id=identity.id,
            device_index=identity.device_index,
            device_type=self.default().device_type,
        )

    def handle(self, stream: Any) -> int:
        if not hasattr(stream, self.handle_name):
            return super().handle(stream)
        return int(getattr(stream, self.handle_name))

    def from_handle(self, handle: int) -> Any:
        return self._ask("get_stream_from_external", "ExternalStream")(handle, self.device.place)

    def generic(self, stream: Any) -> Any:
        return torch.Stream(
            stream_id=stream.stream_id,
            device_index=stream.device_index,
            device_type=stream.device_type,
        )

    def generic_event(self) -> Any:
        return torch.Event(self.device.place)

    def priorities(self) -> Sequence[int]:
        if not hasattr(self._ask("Stream"), "priority_range"):
            return super().priorities()
        ends = self.module.Stream.priority_range()
        return range(min(ends), max(ends) + 1)

    def prioritized(self, priority: int) -> Any:
        return self._ask("Stream")(self.device.place, priority=priority)

    def priority(self, stream: Any) -> int:
        return int(stream.priority)

    def current(self) -> Any:
        owner = self.module if hasattr(self.module, "current_stream") else torch.accelerator
        return owner.current_stream(self.device.place)

    def use(self, stream: Any) -> AbstractContextManager[object]:
        if not hasattr(self.module, "stream"):
            guard = self.generic(stream)
        else:
            guard = stream if type(stream) is torch.Stream else self.module.stream(stream)
        if not isinstance(guard, AbstractContextManager):
            raise Unsupported("this torch's Stream is not a guard")
        return guard

    def peer(self) -> TorchBackend:
        return self._peer

    @cached_property
    def _peer(self) -> TorchBackend:
        if (count := self.module.device_count()) < 2:
            raise Unsupported("it needs two devices")
        with self.use_device(self.device.index):  # opening a device makes it current
            return type(self.device)((self.device.index + 1) % count)

    def current_device(self) -> int:
        return int(self._ask("current_device")())

    def use_device(self, index: int) -> AbstractContextManager[object]:
        guard: AbstractContextManager[object] = self._ask("device")(index)
        return guard

    def record_stream(self, view: View, stream: Any) -> None:
        try:
            tensor(view).record_stream(stream)
        except NotImplementedError:
            super().record_stream(view, stream)

    def host_buffer(self, data: Array, pinned: bool) -> torch.Tensor:
        try:
            buffer = torch.empty(data.size, dtype=torch.float32, pin_memory=pinned)
        except RuntimeError as error:
            raise Unsupported(f"the backend pins no memory: {error}") from error
        buffer.numpy()[...] = data
        return buffer

    def copy_async(self, target: Any, source: Any, stream: Any) -> None:
        with self.use(stream):
            target.copy_(source, non_blocking=True)

    def capture(self, stream: Any, work: Callable[[], None]) -> Callable[[Any], None]:
        graph = self._ask(f"{self.device.type.upper()}Graph")()
        # After a capture that fails, torch leaves `stream` current, which would spoil later cases.
        with self.use(self.current()), self._ask("graph")(graph, stream=stream):
            work()

        def replay(on: Any) -> None:
            with self.use(on):
                graph.replay()

        return replay

    def compile(self, program: Sequence[Action]) -> CompiledProgram:
        if self.device.facts.stand_in:
            return super().compile(program)
        return compiled_program(self.device, program)
