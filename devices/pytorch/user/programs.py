"""What a user's kernel needs when it is written in Triton. Triton is never imported here."""

import gc
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from math import inf, prod
from threading import RLock
from types import ModuleType
from typing import Any
from unittest import mock
from zlib import crc32

from xconform.kernels.operation import Product
from xconform.kernels.progress import progress

_CONFIG, _MOST_VISITED = "config-", 200_000
_NO_GEMMS_OF_THEIRS = ("torch", "triton", "numpy", "xconform", "pytest", "_pytest", "transformers")
TUNING = RLock()
"""Held by every call of a kernel with an autotuner, which keeps a call's arguments on itself."""


def _may_have_programs(module: object) -> bool:
    package = str(module).partition(".")[0]
    return package not in sys.stdlib_module_names and package not in _NO_GEMMS_OF_THEIRS


def is_program(value: object) -> bool:
    return type(value).__module__.startswith("triton.runtime")


def programs_of(source: Any, module: ModuleType | None) -> list[Any]:
    """The Triton programs, and their wrappers, that `source` or its module can reach."""
    values, seen, found = [source, module], set[int](), []
    for value in values:
        if id(value) in seen or len(seen) > _MOST_VISITED:
            continue
        seen.add(id(value))
        if is_program(value):
            found.append(value)
        elif isinstance(value, ModuleType):
            values += vars(value).values() if _may_have_programs(value.__name__) else ()
        elif isinstance(value, partial):
            values += [value.func, *value.args, *value.keywords.values()]
        elif callable(value) and _may_have_programs(home := getattr(value, "__module__", None)):
            cells = getattr(value, "__closure__", None) or ()
            homes = map(sys.modules.get, (home or "", str(home).partition(".")[0]))
            values += [*homes, *gc.get_referents(*cells)]
    for program in found:
        if is_program(inner := getattr(program, "fn", None)):
            found.append(inner)
    return found


def report_compiles() -> None:
    """An autotuner may compile for minutes within one call."""
    if knobs := sys.modules.get("triton.knobs"):
        knobs.compilation.listener = knobs.compilation.listener or progress


def interprets(programs: list[Any]) -> bool:
    return any(type(program).__name__ == "InterpretedFunction" for program in programs)


def tuners_of(programs: list[Any]) -> list[Any]:
    return list({id(p): p for p in programs if type(p).__name__ == "Autotuner"}.values())


def config_variants(tuners: list[Any], problem: Product, interpreted: bool) -> list[str]:
    """Each config costs a compile for each mix of sizes that are 1 or multiples of 16.

    So only the two mixes that show most, all aligned and all ragged, get every config, and any
    other has one. An interpreter is so slow that their problems take the configs in turn.
    """
    count = max((len(tuner.configs) for tuner in tuners), default=0)
    kinds = [(side % 16 > 0) + (side == 1) for side in problem.size]
    if set(kinds) not in ({0}, {1}):
        numbers = [sum(kind * 3**place for place, kind in enumerate(kinds))]
    else:
        numbers = [crc32(repr(problem.size).encode())] if interpreted else list(range(count))
    return [f"{_CONFIG}{number % count}" for number in numbers] if count else []


def config_number(variant: str) -> int:
    """Its place in each autotuner's list, counted round."""
    return int(variant.removeprefix(_CONFIG))


@contextmanager
def with_config(tuners: list[Any], variant: str) -> Iterator[None]:
    """Have autotuners take the variant's config, or the next that fits.

    Real tuning takes seconds for each new size, checks only the winner, and needs a GPU. With
    no variant they take the smallest tiles, which are the slowest to interpret.
    """
    with TUNING if tuners else nullcontext(), ExitStack() as stack:
        for tuner in tuners:
            sizes = [prod(_numbers(config.kwargs)) for config in tuner.configs]
            turn = config_number(variant) % len(sizes) if variant else sizes.index(min(sizes))
            changes: Mapping[str, object] = {
                "configs": tuner.configs[turn:] + tuner.configs[:turn],
                "do_bench": _first_that_runs(),
                "perf_model": None,  # or it would ask for other configs at each size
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
