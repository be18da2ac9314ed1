"""The base of plugins for torch backends."""

from collections.abc import Sequence
from functools import cached_property

from xconform.devices.pytorch.backend import TorchBackend
from xconform.devices.pytorch.detours import Detour, detours
from xconform.devices.pytorch.inductor.kernel import inductor_kernels
from xconform.devices.pytorch.native import NativeKernel
from xconform.devices.pytorch.triton.kernel import triton_kernels
from xconform.devices.pytorch.workbench import TorchWorkbench
from xconform.devices.streams import Streams
from xconform.devices.torch_streams import torch_streams
from xconform.devices.workbench import Workbench
from xconform.kernels import Kernel
from xconform.kernels.operation import Product


class TorchDevice(TorchBackend):
    """A device that torch drives. A subclass sets `type` and holds only what really differs."""

    def __init__(self, index: int = 0) -> None:
        super().__init__(index)
        self.streams = self.make_streams()

    def make_streams(self) -> Streams | None:
        return torch_streams(self)

    def workbench(self) -> Workbench:
        """A backend that lacks some of torch's plain operators should return the default."""
        return super().workbench() if self.facts.stand_in else TorchWorkbench(self)

    def kernels(self) -> Sequence[Kernel]:
        return self._kernels

    def ways_round(self, problem: Product) -> Sequence[Kernel]:
        found = {} if self.facts.stand_in else detours(problem)
        return [Detour(self, name, source) for name, source in found.items()]

    @cached_property
    def _kernels(self) -> Sequence[Kernel]:
        return [self.native, *triton_kernels(self), *inductor_kernels(self)]

    @cached_property
    def native(self) -> NativeKernel:
        return NativeKernel(self)
