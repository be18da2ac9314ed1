"""Planted faults. Each module lists some in `FAULTS`, and every requirement must catch one."""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, field

from xconform.conformance.engine.settings import Settings


@dataclass(frozen=True)
class Fault:
    requirement: str
    name: str
    make: Callable
    """Returns a device, whose first kernel is the one under test."""
    dtype: str = "f32"
    says: str = ""
    """A regular expression that the failure's message must contain."""
    settings: Settings = field(default_factory=Settings)


def planted():
    modules = (f"{__name__}.{module.name}" for module in pkgutil.iter_modules(__path__))
    return [fault for module in modules for fault in importlib.import_module(module).FAULTS]
