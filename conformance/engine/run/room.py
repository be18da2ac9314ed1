"""Tells a device that is full, as a shared one may be, from one that is faulty or lost."""

import re
from contextlib import suppress
from typing import Any

import numpy as np

from xconform.conformance.engine.verdicts import Failure, NotRun
from xconform.devices import Device
from xconform.devices.memory import Limit, tightest_limit
from xconform.devices.sharing import workers
from xconform.kernels import DType

_SHORTAGE = re.compile(
    r"out.?of.?(device.?|host.?)?memory|alloc_failed|bad_alloc|can(no|')t allocate memory"
    r"|error_out_of_resources",  # as Intel's drivers say it
    re.I,
)
_IN_HOST_MEMORY = ("cpu", "software", "integrated")
# A product may fairly need several times its operands, and a library its workspace.
_PIECE, _SPARE_PIECES, _TIMES_OPERANDS = 2**28, 4, 8


def shortage_message(limit: Limit | None) -> str:
    if limit is None:
        return "the device is out of memory: others hold it, -n is too high, or a kernel leaks it"
    return (
        f"out of memory: {limit}. "
        "If that is not the cause, the device is shared, -n is too high, or a kernel leaks"
    )


FULL = shortage_message(tightest_limit())


def why_too_large(device: Device, size: int) -> str | None:
    """Why operands of `size` bytes are too large to try, or None if they are not.

    They may take half of a worker's share of the memory. The rest is for the library's workspace.
    """
    memory = device.facts.memory
    cause = f"the device has {memory / 2**30:.1f} GiB"
    limit = tightest_limit() if device.facts.kind in _IN_HOST_MEMORY else None
    if limit and limit.size <= memory:
        memory, cause = limit.size, str(limit)
    if size >= memory / 2 / workers():
        return f"it needs over half of a worker's share of the memory: {cause}"
    if limit:
        # Libraries and threads' stacks count towards `ulimit`. Only asking tells what is left,
        # because the process's size includes memory that it has freed and can use again.
        try:
            _ = [np.empty(size, np.uint8) for _ in range(2)]
        except MemoryError:
            return f"it needs over half of the memory that is left: {limit}"
    return None


def is_shortage(error: BaseException) -> bool:
    told = "" if isinstance(error, Failure) else f"{type(error).__name__}: {error}"
    return isinstance(error, MemoryError) or bool(_SHORTAGE.search(told))


def lacks_memory(device: Device, error: BaseException) -> bool:
    """On a device that is all but full, libraries fail in words that do not mention memory."""
    if isinstance(error, Failure):
        return False
    free = _free_memory(device)
    return is_shortage(error) or (free is not None and free < _PIECE)


def _free_memory(device: Device, release: bool = False) -> int | None:
    with suppress(Exception):  # a lost device tells nothing
        return device.free_memory(release)
    return None


def require_room(device: Device, problem: Any) -> None:
    """Raises `NotRun` unless there is so much that a kernel which finds none is to blame."""
    size = sum(x.layout.span * x.dtype.itemsize for x in problem.operands.values())
    count = _SPARE_PIECES + _TIMES_OPERANDS * size // _PIECE
    if (free := _free_memory(device, release=True)) is not None:
        if free < count * _PIECE:
            raise NotRun(FULL)
        return
    try:
        _ = [device.allocate(DType.F32, _PIECE // 4) for _ in range(count)]
    except Exception:
        raise NotRun(FULL) from None


def touch(device: Device) -> None:
    device.upload(device.allocate(DType.F32, 1), np.zeros(1, np.float32))
    device.synchronize()


def device_is_alive(device: Device) -> bool:
    """False after an illegal address or a lost device, when every later call fails."""
    try:
        touch(device)
    except Exception as error:
        return is_shortage(error)
    return True
