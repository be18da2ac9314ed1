"""What a user's function says that it takes, and with which arithmetic."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, TypeVar

from xconform.kernels.arithmetic import Arithmetic
from xconform.kernels.capability import LAYOUTS, Capability
from xconform.kernels.dtypes import DType
from xconform.kernels.operation import Size

Names = str | Sequence[str]
Promise = str | Mapping[str, int] | Arithmetic
T = TypeVar("T")

_ATTRIBUTE = "xconform_declaration"
# The calls that each word of a declaration stands for.
_BATCHES = {"stacked": ("batch",), "broadcast": ("batch", "broadcast")}
_EPILOGUES = {"bias": ("bias",), "addmm": ("bias", "addmm"), "row scales": ("row scales",)}
_IGNORED = ("out=", "matmul", "linear")  # all the same to a function of (a, b)


@dataclass(frozen=True)
class Declaration:
    dtypes: Sequence[DType]
    capability: Capability
    arithmetic: Mapping[DType, Arithmetic]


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
    calls = [call for word in _chosen("batch", batch, _BATCHES) for call in _BATCHES[word]]
    calls += [x for word in _chosen("epilogue", epilogue, _EPILOGUES) for x in _EPILOGUES[word]]
    taken = {o: _chosen("layout", by_operand.get(o, "row-major"), LAYOUTS) for o in "abc"}
    declaration = Declaration(
        [DType.parse(name) for name in _listed(dtypes)],
        Capability(
            name="as declared, it",
            multiples=_multiples(multiples),
            least=(0, 0, 0) if empty else (1, 1, 1),
            layouts=taken | {"out": ["row-major"]},
            calls=(*dict.fromkeys(calls), *_IGNORED),
        ),
        {dtype: _arithmetic(dtype, promise) for dtype, promise in promises.items()},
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


def _chosen(what: str, names: Names, choices: Collection[str]) -> list[str]:
    for name in (listed := _listed(names)):
        if name not in choices:
            raise ValueError(f"unknown {what} {name!r}; choose from {', '.join(choices)}")
    return listed


def _multiples(given: int | Size) -> Size:
    steps = given if isinstance(given, Sequence) else (given, given, given)
    if len(steps) != 3 or not all(isinstance(step, int) and 0 < step <= 2048 for step in steps):
        raise ValueError(f"multiples={given!r} is not one or three whole numbers from 1 to 2048")
    return steps


def _arithmetic(dtype: DType, promise: Promise) -> Arithmetic:
    if isinstance(promise, Arithmetic):
        return promise
    if not isinstance(promise, Mapping):
        return Arithmetic.standard(DType.parse(str(promise)))
    _chosen("arithmetic field", list(promise), [field.name for field in fields(Arithmetic)])
    changes: dict[str, Any] = {name.lower(): value for name, value in promise.items()}
    return replace(Arithmetic.standard(dtype), **changes)
