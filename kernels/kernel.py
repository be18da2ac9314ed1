"""The interface of one GEMM path of a device."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from math import ceil, prod
from typing import Any, Literal

from xconform.kernels.arithmetic import Arithmetic
from xconform.kernels.capability import EVERYTHING, Capability
from xconform.kernels.dtypes import BASIC, DType
from xconform.kernels.operation import Product
from xconform.kernels.operations.dense import Call, Problem
from xconform.kernels.options import Declined


@dataclass(frozen=True)
class Route:
    """The path that a problem takes through a kernel that has several."""

    name: str
    fast: bool
    """Whether it runs on the matrix units."""
    reasons: tuple[str, ...] = ()
    """Why it does not."""


@dataclass(frozen=True)
class Pace:
    """A kernel's nominal speed, from which the number and size of its problems follow.

    Where it is stated, one seed gives the same problems on every machine.
    """

    gflops: float = 1000.0
    launch: float = 0.0005
    """Seconds that the smallest problem takes."""
    tile: int = 1
    """M, N and K cost as if rounded up to a multiple of this."""
    compile: float = 0.0
    """Seconds to compile each new problem. Such a kernel gets only a few requirements."""
    dynamic: bool = False
    """Whether one compile serves all problems that have the same `Kernel.graph`."""
    assumed: bool = field(default=False, compare=False)
    """It is a guess. The kernel is timed, and if it is slower it gets only the first problems."""

    @property
    def each_compile(self) -> float:
        """The seconds of compiling that no two problems share."""
        return 0.0 if self.dynamic else self.compile

    def seconds(self, problem: Product) -> float:
        """The nominal time of `problem`."""
        count, m, n, k = problem.matrices
        tiles = prod(ceil(side / self.tile) for side in (m, n, k or 1))
        flops = 2 * count * tiles * self.tile**3
        return self.launch + self.each_compile + 1e-9 * flops / self.gflops


class KernelUnusable(Exception):
    """The kernel cannot run at all in this dtype, so further problems would only repeat this."""


class Kernel(ABC):
    """One GEMM path of a device."""

    name: str
    origin: Literal["vendor", "reference", "user"] = "vendor"
    """Whose code it is. Only the vendor's own library decides a device's verdict in reports."""
    interpreted: bool = False
    """Interpreted kernels are neither timed nor run on several threads."""
    in_quick_runs: bool = False
    """Whether `--level=quick` has it even if it compiles each problem."""
    sample: Mapping[str, Sequence[DType]] | None = None
    """If given, a quick run that does not name it has only these requirements, in these dtypes."""
    has_forms: bool = False
    """Whether `matmul`, `linear` and the other forms of a problem are different calls to it."""
    calls_library: bool = False
    """Whether it may leave a product to the device's library, whose known bugs it then has."""
    prepares_only_b: bool = False
    """Whether `Call.prepared` still holds for another A, so that timed calls may change that."""
    validates: bool = False
    """Whether `launch` promises to raise on operands that do not match each other."""

    def capability_for(self, operation: str, dtype: DType) -> Capability | None:
        """What it takes of an operation in an input type. Problems are drawn inside that."""
        return EVERYTHING if operation == Problem.operation and dtype in BASIC else None

    @cached_property
    def declines(self) -> dict[tuple[str, DType], tuple[Declined, ...]]:
        """By operation and dtype, what its library has declined. The engine asks, and fills it."""
        return {}

    def refuses(self, problem: Problem) -> str | None:
        """Why it cannot take `problem`, or None.

        Override it for limits that a `Capability` cannot express, and keep it cheap. A reason
        names the rule and not the problem: "a bias needs a 16-bit output".
        """
        return outside(self, problem)

    @abstractmethod
    def launch(self, call: Call, stream: Any = None) -> None:
        """Queue `call` on `stream`, or on the default stream, and return without waiting."""

    def arithmetic(self, dtype: DType) -> Arithmetic:
        return Arithmetic.standard(dtype)

    def route(self, problem: Problem) -> Route | None:
        """The path that `problem` takes, if the kernel can tell."""
        return None

    def uses_matrix_units(self, problem: Problem) -> bool:
        """Whether it claims to, on a device that has them. A vendor's library is expected to."""
        route = self.route(problem)
        return route.fast if route else self.origin == "vendor"

    def pace(self, dtype: DType) -> Pace:
        return Pace(assumed=True)

    def variants(self, problem: Any) -> Sequence[str]:
        """The algorithms or tuning candidates that it has for `problem`, as lower-case words.

        A tuner picks by speed, so each must be right. A check launches each in turn, as
        `Call.variant`. A call that names none, such as a timed one, leaves the choice to it.
        """
        return ()

    def compiled_variants(self, operation: str, dtype: DType) -> Mapping[str, Mapping[str, Any]]:
        """More variants, each of which costs a compile and so gets only problems of its own.

        Each has what those need: choices by axis, and conditions such as "K >= 512" as `sizes`.
        """
        return {}

    def graph(self, problem: Any, variant: str) -> Hashable:
        """For a kernel whose pace is `dynamic`: what it has to compile anew for."""
        return problem, variant

    def bound(self, problem: Any) -> Any:
        """`problem` with what only the kernel can say of it: the `storing` of `custom` weights."""
        return problem

    def script(self, problem: Any) -> str | None:
        """For reproducers: source that defines `product(**operands)` with the backend alone.

        The operands are NumPy views, each of a flat array that is its `base`. It fills `out`.
        """
        return None


def outside(kernel: Kernel, problem: Product) -> str | None:
    """Why `problem` is outside the kernel's capabilities, or None."""
    for declined in kernel.declines.get((problem.operation, problem.dtype), ()):
        if declined.covers(problem):
            return str(declined)
    if capability := _capability(kernel, problem.operation, problem.dtype):
        return capability.refuses(problem)
    return f"the kernel lists no {problem.operation} product in {problem.dtype}"


@lru_cache(256)
def _capability(kernel: Kernel, operation: str, dtype: DType) -> Capability | None:
    """Every draw asks for it, and a kernel may make it anew each time."""
    return kernel.capability_for(operation, dtype)
