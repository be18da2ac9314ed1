"""Any torch device type that has no plugin of its own, such as mps or a PrivateUse1 backend."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import cache, cached_property
from importlib import metadata
from pathlib import Path

import numpy as np
import torch

from xconform.devices.device import Facts
from xconform.devices.files import describe
from xconform.devices.pytorch.backend import ask
from xconform.devices.pytorch.dispatch import missing_operator, usual_fp8
from xconform.devices.pytorch.tensors import TORCH_DTYPES
from xconform.devices.torch_device import TorchDevice
from xconform.kernels import Capability, DType, Problem
from xconform.kernels.arrangement import COLUMN
from xconform.kernels.dtypes import MOST_USED
from xconform.kernels.operation import Product

# How torch and its backends word the lack of a dtype. Any other error is a fault to report.
_DECLINED = re.compile(r"not (\w+ )?(implemented|supported)|(not|n't) support|unsupported", re.I)
_SIDE = 32


def built_types() -> list[str]:
    """The accelerator that this torch was built for or extended with."""
    kinds = [torch._C._get_privateuse1_backend_name()]
    if torch.backends.mps.is_built():
        kinds.append("mps")
    return [kind for kind in kinds if hasattr(torch, kind)]


@cache
def plugin_for(name: str) -> type[GenericDevice] | None:
    """None unless torch has a device type, with its module, by this name."""
    try:
        torch.device(name)
    except RuntimeError:
        return None
    if not hasattr(getattr(torch, name, None), "is_available"):
        return None
    return type(f"{name.title()}Device", (GenericDevice,), {"type": name})


class GenericDevice(TorchDevice):
    """Finds out what its backend can do by asking it."""

    def __init__(self, index: int = 0) -> None:
        self._declines = cache(self._try_product)
        self._lacks = cache(self._try_allocation)
        super().__init__(index)

    def read_facts(self) -> Facts:
        shared, index = super().read_facts(), self.index
        backend = getattr(torch.backends, self.type, None)
        return replace(
            shared,
            name=ask(self.module, "get_device_name", index)
            or ask(backend, "get_name")
            or shared.name,
            cores=ask(backend, "get_core_count") or shared.cores,
            memory=ask(self.module, "recommended_max_memory") or shared.memory,
            versions={**shared.versions, **self._own_version()},
            stand_in=self.type == "openreg",  # torch's example backend, which runs on the host
            untried="such a device",
        )

    @property
    def _package(self) -> str:
        """The top-level package that holds the backend."""
        return str(getattr(self.module, "__module__", "") or self.module.__name__).split(".")[0]

    def _own_version(self) -> dict[str, str]:
        with suppress(metadata.PackageNotFoundError):
            return {self._package: metadata.version(self._package)}
        return {}

    def libraries(self) -> Sequence[Path]:
        folders = getattr(sys.modules.get(self._package), "__path__", [])
        return [*super().libraries(), *(Path(f) for f in folders if self._package != "torch")]

    def synchronize(self) -> None:
        guard = getattr(self.module, "device", nullcontext)
        if hasattr(self.module, "synchronize"):
            with guard(self.index):
                self.module.synchronize()
        elif self.streams:
            torch.accelerator.synchronize(self.index)

    def lacks(self, dtype: DType) -> str | None:
        return super().lacks(dtype) or self._lacks(dtype)

    def native_capability(self, dtype: DType, usual: Capability) -> Capability:
        return usual if missing_operator(self.type, _trial(dtype)) else usual_fp8(dtype, usual)

    def native_operation(self, operation: str, dtype: DType) -> Capability | None:
        usual = super().native_operation(operation, dtype)
        if usual and dtype in (DType.W4A16, DType.W8A16):  # whole tiles, which every backend takes
            return replace(usual, multiples=(1, _SIDE, _SIDE), least=(1, _SIDE, _SIDE))
        return usual

    def native_refuses(self, problem: Problem) -> str | None:
        """The engine asks about all else, but takes an error in these dtypes for a fault."""
        if missing := missing_operator(self.type, problem):
            return missing
        return self._declines(problem.dtype) if problem.dtype in MOST_USED else None

    def operation_refuses(self, problem: Product) -> str | None:
        if "autocast" in problem.calls and not self._has_autocast:
            return f"{self.type} has no autocast"
        return super().operation_refuses(problem)

    @cached_property
    def _has_autocast(self) -> bool:
        with suppress(AssertionError, RuntimeError):  # the former is how torch says so
            return bool(torch.autocast(self.type))
        return False

    def _try_allocation(self, dtype: DType) -> str | None:
        try:
            given = self.allocate(dtype, 1).dtype
        except Exception as error:
            return _declined(error)
        return None if given == TORCH_DTYPES[dtype] else f"{self.type} stores {dtype} as {given}"

    def _try_product(self, dtype: DType) -> str | None:
        problem = _trial(dtype)
        try:
            self.native.launch(problem.unguarded_call(self._zeros))
            self.synchronize()
        except Exception as error:
            return _declined(error)
        return None

    def _zeros(self, dtype: DType, count: int) -> torch.Tensor:
        self.upload(buffer := self.allocate(dtype, count), np.zeros(count, dtype.numpy))
        return buffer


def _trial(dtype: DType) -> Problem:
    return Problem.build(dtype, {"size": (_SIDE,) * 3, "b": COLUMN, "allocate": True})


def _declined(error: Exception) -> str | None:
    if isinstance(error, NotImplementedError) or _DECLINED.search(str(error)):
        return f"the backend declines: {describe(error)[:160]}"
    return None
