"""Tells a device that is full, as a shared one may be, from one that is faulty or lost."""

import re
from typing import Any

import numpy as np

from xconform.conformance.engine.verdicts import Failure, NotRun
from xconform.devices import Device
from xconform.kernels import DType

FULL = "the device is out of memory: others hold it, -n is too high, or a kernel leaks it"
_SHORTAGE = re.compile(
    r"out.?of.?(device.?|host.?)?memory|alloc_failed|bad_alloc|can(no|')t allocate memory", re.I
)
# A product may fairly need several times its operands, and a library its workspace.
_PIECE, _SPARE_PIECES, _TIMES_OPERANDS = 2**28, 4, 8


def is_shortage(error: BaseException) -> bool:
    told = "" if isinstance(error, Failure) else f"{type(error).__name__}: {error}"
    return isinstance(error, MemoryError) or bool(_SHORTAGE.search(told))


def require_room(device: Device, problem: Any) -> None:
    """Raises `NotRun` unless there is so much that a kernel which finds none is to blame."""
    size = sum(x.layout.span * x.dtype.itemsize for x in problem.operands.values())
    try:
        count = _SPARE_PIECES + _TIMES_OPERANDS * size // _PIECE
        _ = [device.allocate(DType.F32, _PIECE // 4) for _ in range(count)]
    except Exception:
        raise NotRun(FULL) from None


def touch(device: Device) -> None:
    device.upload(device.allocate(DType.F32, 1), np.zeros(1, np.float32))
    device.synchronize()


def answers(device: Device) -> bool:
    """False after an illegal address or a lost device, when every later call fails."""
    try:
        touch(device)
    except Exception as error:
        return is_shortage(error)
    return True
