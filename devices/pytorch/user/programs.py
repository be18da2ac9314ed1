"""What a user's kernel needs when it is written in Triton. Triton is never imported here."""

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from math import inf, prod
from pathlib import Path
from threading import RLock
from types import ModuleType
from typing import Any
from unittest import mock
from zlib import crc32

from xconform.kernels import Problem

_MOST_CONFIGS = 16
TUNING = RLock()
"""Held by every call of a kernel with an autotuner, which keeps a call's arguments on itself."""


def is_program(value: object) -> bool:
    return type(value).__module__.startswith("triton.runtime")


def programs_of(module: ModuleType) -> list[Any]:
    """The Triton programs, and their wrappers, in `module` and those beside it that it uses."""
    folder, modules = Path(module.__file__ or "").parent, [module]
    for one in modules:
        for value in list(vars(one).values()):
            defined = inspect.ismodule(value) or inspect.isfunction(value) or inspect.isclass(value)
            home = inspect.getmodule(value) if defined else None
            file = Path(getattr(home, "__file__", None) or "")
            beside = file.is_relative_to(folder) and "site-packages" not in file.parts
            if home and beside and home not in modules:
                modules.append(home)
    found = [value for one in modules for value in vars(one).values() if is_program(value)]
    for program in found:
        if is_program(inner := getattr(program, "fn", None)):
            found.append(inner)
    return found


def interprets(programs: list[Any]) -> bool:
    return any(type(program).__name__ == "InterpretedFunction" for program in programs)


def tuners_of(programs: list[Any]) -> list[Any]:
    return list({id(p): p for p in programs if type(p).__name__ == "Autotuner"}.values())


def favourite(problem: Problem) -> int:
    """Which autotune config a problem gets, counted round the list.

    Each costs a compile, so it follows what Triton compiles anew for anyway: sizes that are 1 or
    multiples of 16. Only the two kinds that show most, all aligned and all ragged, go round.
    """
    size = problem.m, problem.n, problem.k
    kinds = [(side % 16 > 0) + (side == 1) for side in size]
    if set(kinds) in ({0}, {1}):
        return crc32(repr(size).encode()) % _MOST_CONFIGS
    return sum(kind * 3**place for place, kind in enumerate(kinds))


@contextmanager
def configs_in_turn(tuners: list[Any], problem: Problem | None) -> Iterator[None]:
    """Have autotuners take the problem's favourite config, or the next that fits.

    Real tuning takes seconds for each new size, checks only the winner, and needs a GPU. With
    no problem they take the smallest tiles, which are the slowest to interpret.
    """
    with TUNING if tuners else nullcontext(), ExitStack() as stack:
        for tuner in tuners:
            sizes = [prod(_numbers(config.kwargs)) for config in tuner.configs]
            turn = favourite(problem) % len(sizes) if problem else sizes.index(min(sizes))
            changes: Mapping[str, object] = {
                "configs": tuner.configs[turn:] + tuner.configs[:turn],
                "do_bench": _first_that_runs(),
                "cache": {},
                "cache_results": False,
            }
            stack.enter_context(mock.patch.dict(vars(tuner), changes))
        yield


def _numbers(options: Mapping[str, object]) -> list[int]:
    return [value for value in options.values() if isinstance(value, int) and value > 0]


def _first_that_runs() -> Callable[..., list[float]]:
    """A trial run is kept, since a kernel that adds to its output must survive tuning."""
    found = False

    def bench(run: Callable[[], object], **_: object) -> list[float]:
        nonlocal found
        if found:
            return [inf] * 3
        run()
        found = True
        return [0.0] * 3

    return bench


def advice(error: Exception, device_type: str) -> str | None:
    """What an error from Triton means for the user."""
    if type(error).__name__ == "OutOfResources":
        return "Its tiles do not fit this device: make them smaller, or use fewer stages."
    compiles = "triton" in sys.modules and "triton.runtime.interpreter" not in sys.modules
    if device_type == "cpu" and compiles and ("driver" in str(error) or "Triton" in str(error)):
        return "On the CPU, Triton needs TRITON_INTERPRET=1."
    return None
