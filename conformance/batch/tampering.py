"""Notices a kernel that changes what it is measured with, or works outside its calls."""

import inspect
import sys
import time
from typing import Any

import torch

from xconform.devices import Device

# OpenMP's threads spin for up to 0.2 s after their work, before they sleep.
_SETTLING_SECONDS, _IDLE_SECONDS, _BUSY_SHARE = 0.3, 0.3, 0.05


class Instruments:
    """The clocks, the device's events and waits, and the suite's own code, as they are now."""

    def __init__(self, device: Device) -> None:
        modules = [x for name, x in sys.modules.items() if name.startswith("xconform.")]
        classes = [x for module in modules for x in vars(module).values() if _is_of(module, x)]
        backend: Any = getattr(torch, device.type, torch.cpu)
        self._seen = [
            (owner, name, value)
            for owner in (
                time,
                *modules,
                *classes,
                *filter(None, [getattr(backend, "Event", None)]),
            )
            for name, value in vars(owner).items()
            if callable(value)
        ]
        waits = (name for name in ("Event", "synchronize") if name in vars(backend))
        self._seen += [(backend, name, getattr(backend, name)) for name in waits]

    def replaced(self) -> str | None:
        """The name of one that is no longer the same."""
        for owner, name, value in self._seen:
            if vars(owner).get(name) is not value:
                return f"{owner.__name__}.{name}"
        return None


def _is_of(module: Any, value: object) -> bool:
    return inspect.isclass(value) and value.__module__ == module.__name__


def works_between_calls() -> bool:
    """Whether another thread keeps a core busy, which slows whatever else is timed."""
    time.sleep(_SETTLING_SECONDS)
    before = time.process_time()
    time.sleep(_IDLE_SECONDS)
    return time.process_time() - before > _BUSY_SHARE * _IDLE_SECONDS
