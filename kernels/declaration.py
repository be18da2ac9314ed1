"""What a user's function says that it takes, and with which arithmetic."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, TypeVar

from xconform.kernels.arithmetic import Arithmetic
from xconform.kernels.dtypes import DType
from xconform.kernels.layout import Layout
from xconform.kernels.problem import Problem

Names = str | Sequence[str]
Promise = str | Mapping[str, int] | Arithmetic
T = TypeVar("T")

_ATTRIBUTE = "xconform_declaration"
_LAYOUTS = ("row-major", "column-major", "padded", "offset", "any")
_BATCHES = ("stacked", "broadcast")
_EPILOGUES = ("bias", "addmm", "row scales")
# The suite finds a kernel's multiples among the divisors of this side.
_COMMON_MULTIPLE = 1536


@dataclass(frozen=True)
class Declaration:
    dtypes: Sequence[DType]
    layouts: Mapping[str, Collection[str]]
    batch: Collection[str]
    epilogue: Collection[str]
    multiples: tuple[int, ...]
    empty: bool
    arithmetic: Mapping[DType, Arithmetic]

    def refuses(self, problem: Problem) -> str | None:
        if problem.dtype not in self.dtypes:
            return f"it is declared to take {', '.join(self.dtypes)}"
        sides = (problem.m, problem.n, problem.k)
        if any(side % step for side, step in zip(sides, self.multiples, strict=True)):
            return "M, N and K are declared to be multiples of {}, {} and {}".format(
                *self.multiples
            )
        if not (self.empty or problem.flops):
            return "it is declared to take no empty product"
        if not _takes(("row-major",), problem.out) or problem.output == "inplace":
            return "it allocates its own result"
        if problem.relaxed:
            return "it has no relaxed mode"
        missing = self._missing_batch(problem) or self._missing_epilogue(problem)
        return f"it is not declared to take {missing}" if missing else self._bad_layout(problem)

    def _missing_batch(self, problem: Problem) -> str | None:
        if not problem.batch or "broadcast" in self.batch:
            return None
        if not self.batch:
            return "a batch"
        stacked = problem.a.shape[:-2] == problem.b.shape[:-2] == problem.batch[:1]
        return None if stacked else "a batch that broadcasts"

    def _missing_epilogue(self, problem: Problem) -> str | None:
        if problem.scale_out:
            return "a result scale"
        if problem.scale_a and problem.scale_a.shape and "row scales" not in self.epilogue:
            return "row scales"
        if problem.c is None or "addmm" in self.epilogue:
            return None
        if "bias" not in self.epilogue:
            return "an epilogue"
        is_bias = problem.c.shape == (problem.n,) and problem.alpha == problem.beta == 1
        return None if is_bias else "more of an epilogue than a bias of N elements"

    def _bad_layout(self, problem: Problem) -> str | None:
        for name, taken in self.layouts.items():
            if (layout := getattr(problem, name)) and not _takes(taken, layout):
                return f"the layouts declared for {name.upper()} are: {', '.join(taken)}"
        return None


def _takes(taken: Collection[str], layout: Layout) -> bool:
    if "any" in taken:
        return True
    if layout.offset and "offset" not in taken:
        return False
    if len(layout.shape) < 2:
        return layout.is_dense
    orders = [layout] if "row-major" in taken or "column-major" not in taken else []
    orders += [layout.transposed()] if "column-major" in taken else []
    return any(one.is_dense or ("padded" in taken and _is_padded(one)) for one in orders)


def _is_padded(layout: Layout) -> bool:
    """Whether it is the first columns of a wider row-major array."""
    *outer, width = layout.shape
    pitch = layout.strides[-2]
    return pitch >= width and layout.strides == Layout.dense(*outer, pitch).strides


def declare(
    *,
    dtypes: Names = ("f32", "f16", "bf16"),
    layouts: Names | Mapping[str, Names] = "row-major",
    batch: Names | bool = (),
    epilogue: Names = (),
    multiples: int | tuple[int, int, int] = 1,
    empty: bool = True,
    arithmetic: Mapping[str, Promise] | None = None,
) -> Callable[[T], T]:
    """Say what a function or `nn.Module` class takes. It is returned unwrapped.

    dtypes: input types. With fp8 it is also given `scale_a=` and `scale_b=`.
    layouts: any of "row-major", "column-major", "padded", "offset" and "any", for all operands or
        in a dict with the keys "a", "b" and "c".
    batch: "stacked" (or True) for 3-D operands of one batch size, or "broadcast" as in `matmul`.
    epilogue: "bias" for `(a, b, bias)`, "addmm" for `(a, b, c, alpha=, beta=)`, and "row scales"
        for fp8 scales by row and column. Plain products are still called as `(a, b)`.
    multiples: what M, N and K must be multiples of.
    empty: False if M, N and K must not be 0.
    arithmetic: by dtype, the dtype whose standard it meets or the `Arithmetic` fields that differ.
    """
    by_operand = layouts if isinstance(layouts, Mapping) else dict.fromkeys("abc", layouts)
    _chosen("operand", list(by_operand), tuple("abc"))
    by_operand = {operand.lower(): names for operand, names in by_operand.items()}
    if isinstance(batch, bool):
        batch = "stacked" if batch else ()
    promises = {DType.parse(str(name)): promise for name, promise in (arithmetic or {}).items()}
    declaration = Declaration(
        dtypes=[DType.parse(name) for name in _listed(dtypes)],
        layouts={o: _chosen("layout", by_operand.get(o, "row-major"), _LAYOUTS) for o in "abc"},
        batch=_chosen("batch", batch, _BATCHES),
        epilogue=_chosen("epilogue", epilogue, _EPILOGUES),
        multiples=_multiples(multiples),
        empty=empty,
        arithmetic={dtype: _arithmetic(dtype, promise) for dtype, promise in promises.items()},
    )

    def mark(kernel: T) -> T:
        setattr(kernel, _ATTRIBUTE, declaration)
        return kernel

    return mark


def declaration_of(kernel: object) -> Declaration:
    """What `kernel` or its `forward` declares, or else the default."""
    holders = (kernel, getattr(kernel, "forward", None), declare()(lambda: None))
    found: Declaration = next(getattr(h, _ATTRIBUTE) for h in holders if hasattr(h, _ATTRIBUTE))
    return found


def _listed(names: object) -> list[str]:
    several = isinstance(names, Collection) and not isinstance(names, str)
    parts = map(str, names) if several else str(names).split(",")  # type: ignore[call-overload]
    return [part.strip().lower() for part in parts]


def _chosen(what: str, names: Names, choices: Sequence[str]) -> list[str]:
    for name in (listed := _listed(names)):
        if name not in choices:
            raise ValueError(f"unknown {what} {name!r}; choose from {', '.join(choices)}")
    return listed


def _multiples(given: int | Sequence[int]) -> tuple[int, ...]:
    steps = tuple(given) if isinstance(given, Sequence) else (given,) * 3
    if len(steps) != 3 or not all(
        isinstance(step, int) and step > 0 and _COMMON_MULTIPLE % step == 0 for step in steps
    ):
        raise ValueError(
            f"multiples={given!r} is not one or three divisors of {_COMMON_MULTIPLE}, "
            "such as (128, 128, 32)"
        )
    return steps


def _arithmetic(dtype: DType, promise: Promise) -> Arithmetic:
    if isinstance(promise, Arithmetic):
        return promise
    if not isinstance(promise, Mapping):
        return Arithmetic.standard(DType.parse(str(promise)))
    _chosen("arithmetic field", list(promise), [field.name for field in fields(Arithmetic)])
    changes: dict[str, Any] = {name.lower(): value for name, value in promise.items()}
    return replace(Arithmetic.standard(dtype), **changes)
