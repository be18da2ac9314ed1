"""Upstream bugs that the suite finds: a file each, with a witness that uses the backend alone."""

import importlib
import pkgutil
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Final

from xconform.conformance.known._program import names_of, program
from xconform.conformance.known._showing import Errors, crashes, distinct, index_of, raised, shows
from xconform.devices import Device
from xconform.kernels import Kernel
from xconform.kernels.dtypes import Array
from xconform.kernels.operation import Values
from xconform.reports.model.effects import SLOW

__all__ = ["Errors", "KnownBug", "crashes", "distinct", "index_of", "known_bugs", "raised", "shows"]
EVERY_BACKEND: Final = None
"""For a bug in code that is the same on every device, such as the way torch splits `matmul`."""


def is_native(kernel: Kernel) -> bool:
    return kernel.name == "native" or kernel.calls_library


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
    overreads: str = ""
    """An operand that it may read past the end of. Whether a process survives that is luck, so the
    sandbox first tries its problems at a fence."""
    when: str
    """The trigger in words."""
    examples: Sequence[str] = ()
    """A small problem that meets the trigger in each dtype that it spoils, as a line for
    `--problem`. Those of a slow path give right answers, and show it only when they are timed."""
    ordinary: bool = False
    gives: Callable[[Any, Values], Array | list[Array]] | None = None
    """The wrong answer or each of a few, where that can be foretold. NaN stands for anything."""
    witness: Callable[[Any], bool | Errors]
    """Given the device as the backend names it: whether the particular wrong value shows, or the
    errors that the bug raises. That of a crash does not return. It prints what is right and what
    it got, and uses only the backend, NumPy and helpers that do the same: see `script`."""
    witness_device: str = ""
    """The one that its script uses if it is given none, where that is not the first backend."""

    @property
    def id(self) -> str:
        return self.witness.__module__.rpartition(".")[2].replace("_", "-")

    @property
    def default_device(self) -> str:
        return self.witness_device or next(iter(self.backends or ["cpu"]))

    @property
    def script(self) -> str:
        """The witness as a whole program. Empty for a bug that has no file in this folder."""
        return self.script_for(self.default_device)

    def script_for(self, device: str) -> str:
        """The same program, which uses `device` if it is given none."""
        module = self.witness.__module__
        if not module.startswith(f"{__name__}."):
            return ""
        return program(module, self.title, self.package, device, self.effect == SLOW)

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


def in_dtypes(dtypes: str, line: str) -> list[str]:
    """`line` with each of the space-separated `dtypes` in place of its `{}`."""
    return [line.format(dtype) for dtype in dtypes.split()]


def run_witness(witness: Callable[[Any], bool | Errors] | str, device: Any) -> bool | Errors:
    """In this process. Given a script, it runs the witness that is in that very text."""
    if isinstance(witness, str):
        witness = names_of(witness)["witness"]
    assert callable(witness)
    return witness(device)


@cache
def known_bugs() -> list[KnownBug]:
    names = (module.name for module in pkgutil.iter_modules(__path__))
    return [importlib.import_module(f"{__name__}.{name}").BUG for name in names if name[0] != "_"]
