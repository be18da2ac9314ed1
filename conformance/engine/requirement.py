"""Requirements: the rows of the matrix."""

import inspect
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any, Literal

from xconform.conformance.engine.space.fitting import Fit
from xconform.conformance.engine.space.line import Line
from xconform.conformance.engine.space.traits import profile
from xconform.kernels import Problem
from xconform.kernels.dtypes import INPUTS, DType
from xconform.kernels.operation import Product
from xconform.kernels.operations import FAMILIES
from xconform.reports.model.conditions import positive_conditions

Test = Callable[[Any], None]
"""It takes a `Case`."""
Scope = Literal["dtype", "kernel", "device"]
Sizes = Literal["own", "any", "filled", "model", "given", "recorded", "problem"]
Kernels = Literal["ready", "all", "compiling"]
Ahead = Callable[[Fit], Sequence[Line]]


@dataclass(frozen=True)
class Requirement:
    id: str
    sentence: str
    test: Test
    per: Scope = "dtype"
    """There is a case for each device; for each of its kernels; or for each kernel and dtype.

    In the first two, `case.kernel` and `case.dtype` are the first that work, in the order of the
    device's kernels and of `dtypes`."""
    dtypes: Sequence[DType] = INPUTS
    operation: type[Product] = Problem
    level: Literal["quick", "full"] = "quick"
    sizes: Sizes = "own"
    """`own` is left out under `--shape`; `any` follows it, and so does `filled`, less empty
    products. `model` also follows the sizes of a model's GEMMs. `given` runs only on the sizes of
    `--shape`, `recorded` only on a model's GEMMs, and `problem` only on those of `--problem`."""
    kernels: Kernels = "ready"
    """Those that are `compiling` for each problem, those that are `ready`, or `all`."""
    ahead: Ahead | None = None
    """Its problems, for a kernel that can begin to compile them early."""
    skips_reference: bool = False
    """A quick run leaves out reference kernels, on a device with a library of its own."""
    beyond: bool = False
    """Its problems may be outside the limits of the kernel, which may then raise."""
    must_include: tuple[Callable[[Any], object], str] | None = None
    """Which problems its sentence is about, and a name for one. Without any it cannot pass."""

    @property
    def chapter(self) -> str:
        return self.id.partition(".")[0]

    @property
    def stages_itself(self) -> bool:
        """Whether its test puts products on the device outside any problem's check."""
        return self.chapter not in ("gemm", "tolerance")


def requirement(id: str, **options: Any) -> Callable[[Test], Test]:
    """Make a test function a requirement. The first paragraph of its docstring is the sentence."""

    def declare(test: Test) -> Test:
        sentence = " ".join((inspect.getdoc(test) or "").split("\n\n")[0].split())
        test.__dict__["requirement"] = Requirement(id, sentence, test, **options)
        return test

    return declare


def in_each_family(
    id: str, first_only: bool = False, but: Collection[type] = (), **options: Any
) -> Callable[[Test], None]:
    """Make a requirement for each operation but the dense one and `but`. `{}` is its name."""

    def declare(test: Test) -> None:
        for operation, subject in FAMILIES.items():
            if operation in but:
                continue
            own = FunctionType(test.__code__, test.__globals__)
            own.__doc__, name = (test.__doc__ or "").format(subject), operation.operation
            dtypes = operation.dtypes[: 1 if first_only else None]
            marked = requirement(id.format(name), operation=operation, dtypes=dtypes, **options)
            test.__globals__[f"{test.__name__}_{re.sub('[.-]', '_', name)}"] = marked(own)

    return declare


def having(*endings: str) -> tuple[Callable[[Any], bool], str]:
    """The `must_include` of a requirement about operands that have one of these traits."""

    def has(problem: Any) -> bool:
        return any(
            trait.endswith(endings) for trait in positive_conditions(profile(problem).traits)
        )

    return has, f"operand that is {endings[0]}".replace("that is with", "with")


def requirement_of(function: object) -> Requirement | None:
    found = getattr(function, "requirement", None)
    return found if isinstance(found, Requirement) else None
