"""Upstream bugs that the suite finds: a file each, with a witness that uses the backend alone."""

import importlib
import pkgutil
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cache
from typing import Any, Final

from xconform.devices import Device
from xconform.kernels import Kernel
from xconform.kernels.dtypes import Array
from xconform.kernels.operation import Values

Errors = list[BaseException]
EVERY_BACKEND: Final = None
"""For a bug in code that is the same on every device, such as the way torch splits `matmul`."""


def is_native(kernel: Kernel) -> bool:
    return kernel.name == "native"


def is_vendors(kernel: Kernel) -> bool:
    return kernel.origin == "vendor"


def is_interpreted(kernel: Kernel) -> bool:
    return kernel.interpreted


@dataclass(frozen=True, kw_only=True, eq=False)
class KnownBug:
    """A failure is put down to it only if all of these hold.

    Its witness shows that very fault on this machine; the problem meets its trigger, with the same
    effect; and the nearest problem without the trigger passes.
    """

    title: str
    link: str | None = None
    package: str
    """Whose bug it is: a key of the device's `Facts.versions`."""
    backends: Collection[str] | None
    """The device types whose code has it, or `EVERY_BACKEND`. ROCm's type is cuda."""
    kernel: Callable[[Kernel], bool] = is_native
    """The device's own kernels that have it."""
    operations: Collection[str] = ("dense",)
    """With the trigger, these name the library's operators that have it."""
    effect: str
    shows: Collection[str] | None = None
    """The only symptoms that it has."""
    context: str = ""
    """The check that it needs, if whole numbers do not show it."""
    trigger: Callable[[Any], object] | None = None
    """Whether it spoils a problem. None for a bug that needs no particular problem."""
    when: str
    """The trigger in words."""
    ordinary: bool = False
    gives: Callable[[Any, Values], Array | list[Array]] | None = None
    """The wrong answer or each of a few, where that can be foretold. NaN stands for anything."""
    witness: Callable[[Any], bool | Errors]
    """Given the device as the backend names it: whether the particular wrong value shows, or the
    errors that the bug raises. That of a crash does not return."""

    @property
    def id(self) -> str:
        return self.witness.__module__.rpartition(".")[2].replace("_", "-")

    def belongs_to(self, device: Device) -> bool:
        """Whether the device runs the code that has the bug, in some version."""
        named = self.backends is None or device.type in self.backends
        return named and self.package in device.facts.versions

    def answers(self, problem: Any, values: Values) -> list[Array]:
        found = self.gives(problem, values) if self.gives else []
        return found if isinstance(found, list) else [found]

    def covers(self, problem: Any) -> bool:
        if self.trigger is None:
            return True
        return bool(problem and self.spoiled(problem))

    def spoiled(self, problem: Any) -> list[Any]:
        """The problem if it meets the trigger, or else the dense products inside it that do."""
        own = [problem] if problem.operation in self.operations else []
        return list(filter(self.trigger, own or problem.parts * ("dense" in self.operations)))


def index_of(device: int | str) -> int:
    """A witness is given an index, or from the command line NAME or NAME:INDEX."""
    last = str(device).rpartition(":")[2]
    return int(last) if last.isdecimal() else 0


def raised(*calls: Callable[[], object]) -> Errors:
    errors: Errors = []
    for call in calls:
        try:
            call()
        except Exception as error:
            errors.append(error)
    return errors


@cache
def known_bugs() -> list[KnownBug]:
    names = (module.name for module in pkgutil.iter_modules(__path__))
    return [importlib.import_module(f"{__name__}.{name}").BUG for name in names if name[0] != "_"]
