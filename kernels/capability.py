"""What a kernel takes, as data."""

import difflib
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

from xconform.kernels.dtypes import DType
from xconform.kernels.layout import Layout
from xconform.kernels.operation import Product, Size

LAYOUTS = ("row-major", "column-major", "padded", "offset", "any")
ROWS, COLUMNS = ("row-major", "padded", "offset"), ("column-major", "padded", "offset")
UNLIMITED = 2**40
OPERANDS = (
    *("a", "b", "c", "out", "grad", "offsets", "q", "scales", "zeros"),
    *("scale_a", "scale_b", "scale_out", "global_a", "global_b", "zero_a", "codebook"),
    *("super_scales", "super_zeros", "places", "ids", "gates", "step_out", "zero_out"),
)
CALLS = (
    # Dense, fused and complex products, and gradients.
    *("batch", "broadcast", "bias", "addmm", "row scales", "result scale", "out="),
    *("in-place update", "relaxed mode", "matmul", "linear", "conjugate views", "autocast"),
    *("relu", "gelu", "silu", "no activation", "no bias", "a second use"),
    # Grouped products.
    *("ragged in M", "ragged in N", "ragged in K", "equal groups", "a rest past the last group"),
    *("group sizes that 16 does not divide", "groups that start off 16 bytes"),
    # Routed experts.
    *("top-N routing", "rows sorted by expert", "padding ids", "repeated ids"),
    *("routing weights", "no routing weights"),
    *("a sum over the experts", "a result for each expert"),
    *("an input for each expert", "one input for all experts"),
    # Quantised weights.
    *("f16 activations", "bf16 activations", "f32 activations", "groups of N", "scales by channel"),
    *("no zero points", "added zero points", "subtracted zero points", "minimum zero points"),
    *("a short last group", "negative scales", "tiny scales", "one scale for all weights"),
    *("f16 scales", "bf16 scales", "f32 scales"),  # those in the output's type need no listing
    *("int8 activations by token", "int8 activations by tensor", "an int8 result"),
    *("activation zero points", "no activation zero points"),
    # Block scales.
    *("1x128 by 128x128 blocks", "1x128 by 1x128 blocks", "128x128 by 1x128 blocks"),
    *("1x32 by 1x32 blocks", "1x16 by 1x16 blocks", "a short last block"),
    *("swizzled scales", "unswizzled scales", "scales filled with NaN", "odd scale strides"),
    *("128x128 scales not in fours", "global scales", "no global scales"),
    *("B in e4m3", "B in e5m2", "B in e2m1"),
)
"""All that a problem can need of a kernel. In "groups of N" and "top-N", N is any number."""


class UnknownWord(ValueError):
    """A capability has a word that no problem could match, so it would go untested in silence."""


def require_known(what: str, words: Collection[str], known: Collection[str]) -> None:
    for word in words:
        if re.sub(r"^(groups of |top-)\d+\b", r"\1N", str(word)) not in known:
            near = difflib.get_close_matches(str(word), known, 1)
            hint = f"did you mean {near[0]!r}?" if near else f"choose from {', '.join(known)}"
            raise UnknownWord(f"unknown {what} {word!r}; {hint}")


@dataclass(frozen=True, kw_only=True)
class Capability:
    """The problems of one operation and dtype that a kernel takes. By default that is all."""

    name: str = "the kernel"
    """Whose limits these are, for the reason of a refusal."""
    multiples: Size = (1, 1, 1)
    """What M, N and K must be multiples of."""
    least: Size = (0, 0, 0)
    most: Size = (UNLIMITED, UNLIMITED, UNLIMITED)
    layouts: Mapping[str, Collection[str]] = field(default_factory=dict)
    """By operand, some of `LAYOUTS`. An operand that is left out may have any."""
    aligned: Mapping[str, int] = field(default_factory=dict)
    """By operand, the elements that its offset and leading dimension must be multiples of."""
    calls: Collection[str] | None = None
    """What it takes beyond a plain product: some of `CALLS`. "bias" is one row that is added, and
    "addmm" any other C, alpha and beta."""
    needs: Collection[str] = ()
    """Calls that every problem must have, as the activation of a kernel that always applies it."""
    tries: Collection[str] = ()
    """Calls that it can be given and does not promise. It must be right, or raise."""
    outputs: Collection[DType] | None = None
    promotes: bool = False
    """Given inputs of two types, it may convert one instead of raising."""
    asked: bool = False
    """This is only what a vendor's library may safely be given, and the library is asked which of
    the options it takes. Otherwise it is a promise, and any error inside it is a fault."""

    def __post_init__(self) -> None:
        for name in ("calls", "needs", "tries", "outputs"):
            if isinstance(one := getattr(self, name), str):
                object.__setattr__(self, name, (one,))
        layouts = {name: (x,) if isinstance(x, str) else x for name, x in self.layouts.items()}
        object.__setattr__(self, "layouts", layouts)
        require_known("call", [*(self.calls or ()), *self.needs, *self.tries], CALLS)
        require_known("operand", [*layouts, *self.aligned], OPERANDS)
        require_known("layout", [word for words in layouts.values() for word in words], LAYOUTS)
        require_known("output type", self.outputs or (), list(map(str, DType)))

    def beyond(self) -> "Capability":
        """What a kernel that checks its operands can be given."""
        calls = self.calls and (*self.calls, *self.tries)
        return Capability(
            name=self.name, calls=calls, needs=self.needs, outputs=self.outputs, asked=self.asked
        )

    def limits(self) -> dict[str, int | list[str]]:
        """As results hold it: a number for each limit on a size, and a list of what is taken."""
        found: dict[str, int | list[str]] = {}
        for field_name in ("multiples", "least", "most"):
            sides = zip(
                "MNK", getattr(self, field_name), getattr(EVERYTHING, field_name), strict=True
            )
            found |= {f"{field_name} {side}": x for side, x, usual in sides if x != usual}
        found |= {f"aligned {name}": x for name, x in self.aligned.items()}
        lists = {f"layouts {name}": x for name, x in self.layouts.items() if "any" not in x}
        taken = {**lists, "calls": self.calls, "outputs": self.outputs}
        taken["promotes"] = ["inputs of two types"] if self.promotes else None
        return found | {name: list(map(str, x)) for name, x in taken.items() if x is not None}

    def unlisted(self, problem: Product) -> Iterator[str]:
        """Each reason to refuse `problem` that is not of its sizes or layouts."""
        for call in () if self.calls is None else problem.calls:
            if call not in (self.calls or ()) and call not in self.needs:
                yield f"{self.name} takes no {call}"
        for call in self.needs:
            if call not in (*problem.calls, *problem.traits):
                yield f"{self.name} needs {call}"
        if self.outputs is not None and problem.out_dtype not in self.outputs:
            yield f"{self.name} gives no {problem.out_dtype} result"

    def refuses(self, problem: Product) -> str | None:
        if self is EVERYTHING:
            return None
        limits = zip("MNK", problem.size, self.multiples, self.least, self.most, strict=True)
        for side, size, multiple, least, most in limits:
            if size % multiple:
                return f"{self.name} needs {side} to be a multiple of {multiple}"
            if not least <= size <= most:
                limit = f"at least {least}" if size < least else f"at most {most}"
                return f"{self.name} needs {side} to be {limit}"
        if min(self.least) and not problem.batches:
            return f"{self.name} takes no empty batch"
        if reason := next(self.unlisted(problem), None):
            return reason
        for name, taken in self.layouts.items():
            if (layout := problem.layouts.get(name)) and not _is_among(taken, layout):
                return f"{self.name} takes {name} only in these layouts: {', '.join(taken)}"
        for name, elements in self.aligned.items():
            if (layout := problem.layouts.get(name)) and any(
                step % elements for step in (*sorted(layout.strides)[1:], layout.offset)
            ):
                return f"{self.name} needs the rows or columns of {name} aligned to {elements}"
        return None


EVERYTHING = Capability(asked=True)


def _is_among(taken: Collection[str], layout: Layout) -> bool:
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
