"""What a user's function says that it takes, and with which arithmetic."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from inspect import ismethod
from typing import Any, TypeVar, cast

from xconform.kernels.arithmetic import Arithmetic
from xconform.kernels.capability import CALLS, LAYOUTS, Capability, require_known
from xconform.kernels.dtypes import MOST_USED, SCHEMES, DType
from xconform.kernels.formats.codes import K_QUANTS
from xconform.kernels.operation import Size
from xconform.kernels.operations import BlockScaled, Complex, Fused, Grouped, Quantized, Routed
from xconform.kernels.operations.quantized import (
    ACTIVATIONS,
    ANY_SCALES,
    GROUPS,
    INT8_ACTIVATIONS,
    ZEROS,
)

Names = str | Sequence[str]
Promise = str | Mapping[str, int] | Arithmetic
T = TypeVar("T")

_ATTRIBUTE = "xconform_declaration"
_USUAL_DTYPES = ("f32", "f16", "bf16")
# The calls that each word of a declaration stands for.
_BATCHES = {"stacked": ("batch",), "broadcast": ("batch", "broadcast")}
_EPILOGUES = {"bias": ("bias",), "addmm": ("bias", "addmm"), "row scales": ("row scales",)}
_OPERANDS = ("a", "b", "c", "out", "q", "scales", "zeros", "offsets", "ids", "gates", "codebook")
_BY_DTYPE = (Quantized, BlockScaled, Complex)
_ANY_GROUPS = ("group sizes that 16 does not divide", "groups that start off 16 bytes")
_USUAL_BLOCKS = (
    *("1x128 by 128x128 blocks", "1x32 by 1x32 blocks", "1x16 by 1x16 blocks"),
    *("unswizzled scales", "128x128 scales not in fours", "global scales"),
)
_TOP_K = ("1", "2", "3", "4", "8")
_DRAWN = [*(f"groups of {size}" for size in GROUPS), *(f"top-{x} routing" for x in _TOP_K)]
# The calls with each word of `routing`, and those without it.
_ROUTING = {
    "weights": (("routing weights",), ("no routing weights",)),
    "sum": (("a sum over the experts",), ("a result for each expert",)),
    "own inputs": (("an input for each expert",), ("one input for all experts",)),
    "padding": (("padding ids",), ()),
    "repeats": (("repeated ids",), ()),
}
_NEVER_PASSED = ("result scale", "in-place update")  # a function has no parameter for these
_IGNORED = ("out=", "matmul", "linear")  # all the same to a function of (a, b)


@dataclass(frozen=True)
class Declaration:
    dtypes: Sequence[DType]
    capability: Capability
    """Of the dense product. Its layouts and sizes hold for the other operations too."""
    arithmetic: Mapping[DType, Arithmetic]
    linear: bool = False
    out: bool = False
    pack: Callable[..., Any] | None = None
    autograd: bool = False
    own_calls: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For each operation that is declared beside or in place of the dense one."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """As `declare` got them."""
    given: bool = True
    dequantize: Callable[..., Any] | None = None
    activations: Sequence[DType] = ()
    """Beside quantised weights: their types in floating point, which are the result's too."""
    activation: str = ""
    scale_type: str = ""

    def capability_for(self, operation: str, dtype: DType) -> Capability | None:
        instead = next((x for x in ("grouped", "fused") if x in self.own_calls), "dense")
        layer = next((x.operation for x in _BY_DTYPE if dtype in x.dtypes), instead)
        own = "routed" if "routed" in self.own_calls else layer
        gradients = {"dense": "backward", "complex": "backward", "grouped": "backward.grouped"}
        if dtype not in self.dtypes or operation not in (own, self.autograd and gradients.get(own)):
            return None
        if operation == "dense":
            return self.capability
        calls = [*(self.capability.calls or ()), *self.own_calls.get(own, ())]
        if own not in ("routed", "quantized", "block-scaled"):
            return replace(self.capability, calls=calls, outputs=dtype.outputs[:1])
        return self._of_layer(dtype, [*calls, *self.own_calls.get(layer, ())])

    def arithmetic_of(self, dtype: DType) -> Arithmetic:
        own = self.arithmetic.get(dtype) or Arithmetic.standard(dtype)
        words = ("batch_invariant", "repeatable")
        return replace(own, **{word: True for word in words if self.options.get(word)})

    def _of_layer(self, dtype: DType, calls: list[str]) -> Capability:
        needs, outputs = [self.activation], self.activations
        if dtype not in Quantized.dtypes:
            outputs = dtype.outputs[:1]
        elif dtype not in (*K_QUANTS, DType.SPARSE24, DType.CUSTOM):
            needs.append(self.scale_type and f"{self.scale_type} scales")
        if dtype in (DType.NF4, DType.LUT4):
            calls.append("no zero points")
        if dtype in INT8_ACTIVATIONS and "int8 activations" in self.own_calls:
            calls += self.own_calls["int8 activations"]
            outputs = [DType.I8] if "an int8 result" in calls else outputs
        else:
            calls += [f"{one} activations" for one in outputs]
        needed = list(filter(None, needs))
        return replace(self.capability, calls=calls, needs=needed, outputs=outputs)


def declare(
    *,
    dtypes: Names = _USUAL_DTYPES,
    layouts: Names | Mapping[str, Names] = "row-major",
    batch: Names | bool = (),
    epilogue: Names = (),
    multiples: int | tuple[int, int, int] = 1,
    empty: bool = True,
    arithmetic: Mapping[str, Promise] | None = None,
    call: str = "matmul",
    out: bool = False,
    pack: Callable[..., Any] | None = None,
    autograd: bool = False,
    activation: str | None = None,
    ragged: Names = (),
    group: int | Sequence[int] = 128,
    zero_points: str | None = None,
    activations: Names = ("f16", "bf16"),
    takes: Names = (),
    scale_type: str | None = None,
    activation_scales: Names = (),
    activation_zero_points: bool = False,
    dequantize: Callable[..., Any] | None = None,
    top_k: int | Sequence[int] = (),
    routing: Names = (),
    batch_invariant: bool = False,
    repeatable: bool = False,
) -> Callable[[T], T]:
    """Say what a function or `nn.Module` class takes.

    It is returned as it is, unless it takes no attribute or has a declaration already.

    dtypes: input types. With fp8 it is also given `scale_a=` and `scale_b=`.
    layouts: any of "row-major", "column-major", "padded", "offset" and "any", for "a", "b" and "c".
        A dict gives them by operand, and may also name "out".
    batch: "stacked" (or True) for 3-D operands of one batch size, or "broadcast" as in `matmul`.
    epilogue: "bias" for `(a, b, bias)`, "addmm" for `(a, b, c, alpha=, beta=)`, and "row scales"
        for fp8 scales by row and column. Plain products are still called as `(a, b)`.
    multiples: what M, N and K must be multiples of.
    empty: False if M, N and K must not be 0.
    arithmetic: by dtype, the dtype whose standard it meets or the `Arithmetic` fields that differ.
    call: "linear" for `(x, weight)`, with a weight of shape (N, K). Its layout is "b" in `layouts`.
    out: it writes to a tensor that it is given, as `out=` or else as its last argument.
    pack: makes what it is given in the weight's place, from the weight. A tuple is spread.
    autograd: its gradients are checked too.
    activation: "relu", "gelu" or "silu", which it applies to the product.
    ragged: it is a grouped product `(a, b, offsets)`, cut up along any of "M", "N" and "K".
    group, zero_points, activations: for quantised weights, the group sizes (0 for a scale by
        channel), None, "added", "subtracted" or "minimum", and the types of `x` and the result.
    takes: more that it takes, in the words of findings, such as "a short last group".
    scale_type: that of the weights' scales and zero points, if it is not the result's.
    activation_scales: in w8a8 and w4a8, "token" or "tensor" if `x` comes in int8 with such scales,
        and with zero points if `activation_zero_points`. Otherwise the function quantises `x`.
    dequantize: for a format of your own. It gives the weight that `pack` has made its arguments of.
    top_k: it is routed, and `ids` names so many experts for each token.
    routing: any of "weights", "sum", "own inputs", "padding" and "repeats".
    batch_invariant: a row of the result has the same bits, whatever other rows the call has.
    repeatable: the same call gives the same bits each time.
    """
    options = dict(locals())
    if dequantize is not None:
        if not (callable(dequantize) and pack):
            raise ValueError("dequantize is a function of what pack gives, so declare both")
        dtypes, activations = "custom", _own_format(dtypes, activations)
    by_operand = layouts if isinstance(layouts, Mapping) else dict.fromkeys("abc", layouts)
    _chosen("operand", list(by_operand), _OPERANDS)
    linear = _chosen("call", call, ("matmul", "linear")) == ["linear"]
    if pack is not None and not callable(pack):
        raise ValueError(f"pack={pack!r} is not a function")
    by_operand = {operand.lower(): names for operand, names in by_operand.items()}
    if isinstance(batch, bool):
        batch = "stacked" if batch else ()
    if not isinstance(arithmetic or {}, Mapping):
        raise ValueError(f'arithmetic={arithmetic!r} is not by dtype, as in {{"f32": "tf32"}}')
    promises = {DType.parse(str(name)): promise for name, promise in (arithmetic or {}).items()}
    if dequantize and promises:  # by whatever name, they are of its one dtype
        promises = {DType.CUSTOM: next(iter(promises.values()))}
    calls = [call for word in _chosen("batch", batch, _BATCHES) for call in _BATCHES[word]]
    calls += [x for word in _chosen("epilogue", epilogue, _EPILOGUES) for x in _EPILOGUES[word]]
    taken = {o: _chosen("layout", by_operand.get(o, "row-major"), LAYOUTS) for o in _OPERANDS}
    if linear:  # the weight is B transposed, and the only operand that has no batch
        turned = {"row-major": "column-major", "column-major": "row-major"}
        order = [] if turned.keys() & set(taken["b"]) else ["column-major"]
        taken["b"] = [*order, *(turned.get(name, name) for name in taken["b"])]
        calls += _BATCHES["broadcast"] * bool(batch)
    kinds = _chosen("kind of zero point", zero_points or "no", ("no", *ZEROS[1:]))
    groups = map(int, _chosen("group size", _listed(group), list(map(str, sorted(GROUPS)))))
    types = _floats("type of activations", activations)
    own = {
        "quantized": [
            *(f"groups of {size}" if size else "scales by channel" for size in groups),
            *(f"{kind} zero points" for kind in kinds),
            *ANY_SCALES,
        ],
        "block-scaled": list(_USUAL_BLOCKS),
        "complex": ["conjugate views"],
    }
    inputs = [DType.parse(name) for name in _listed(dtypes)]
    applied = _chosen("activation", activation or (), ("relu", "gelu", "silu"))
    if applied:
        own["fused"] = [*applied, "no bias"]
    if scaled := _chosen("kind of activation scales", activation_scales, ("token", "tensor")):
        zeros = "activation zero points" if activation_zero_points else "no activation zero points"
        own["int8 activations"] = [*(f"int8 activations by {word}" for word in scaled), zeros]
    sides = _chosen("ragged dimension", ragged, tuple("mnk"))
    if counts := _chosen("top_k", _listed(top_k), _TOP_K):
        own["routed"] = _routed_calls(counts, _chosen("word in routing", routing, _ROUTING))
    elif sides and (applied or _listed(epilogue) or any(x in SCHEMES for x in inputs)):
        own["routed"] = ["rows sorted by expert"]
    elif sides:
        own["grouped"] = [*(f"ragged in {side.upper()}" for side in sides), *_ANY_GROUPS]
    more = list(takes) if isinstance(takes, list | tuple | set) else [str(takes)]
    require_known("word in takes", more, [call for call in CALLS if call not in _NEVER_PASSED])
    calls += more
    declaration = Declaration(
        inputs,
        Capability(
            name="as declared, it",
            multiples=_multiples(multiples),
            least=(0, 0, 0) if empty else (1, 1, 1),
            layouts=taken,
            calls=(*dict.fromkeys(calls), *_IGNORED),
        ),
        {dtype: promised(dtype, promise) for dtype, promise in promises.items()},
        linear,
        out,
        pack,
        autograd,
        own,
        options,
        dequantize=dequantize,
        activations=list(map(DType, types)),
        activation="".join(applied[:1]),
        scale_type="".join(_floats("scale_type", scale_type or ())[:1]),
    )
    _check_together(declaration, sides)

    def mark(kernel: T) -> T:
        own = {_ATTRIBUTE} if ismethod(kernel) else getattr(kernel, "__dict__", {_ATTRIBUTE})
        if _ATTRIBUTE not in own or isinstance(kernel, type):
            setattr(kernel, _ATTRIBUTE, declaration)
            return kernel
        wrapper = partial(cast(Callable[..., Any], kernel))
        setattr(wrapper, _ATTRIBUTE, declaration)
        return cast(T, wrapper)

    return mark


def _floats(what: str, names: Names) -> list[str]:
    return _chosen(what, [str(DType.parse(name)) for name in _listed(names)], ACTIVATIONS)


def _own_format(dtypes: Names, activations: Names) -> Names:
    """The types of its activations, which either argument may have given."""
    if dtypes is _USUAL_DTYPES or _listed(dtypes) == [DType.CUSTOM]:
        return activations
    if not all(DType.parse(name) in MOST_USED for name in _listed(dtypes)):
        raise ValueError("with dequantize the format is your own, so leave dtypes out")
    return dtypes


def _routed_calls(counts: list[str], words: list[str]) -> list[str]:
    calls = [f"top-{count} routing" for count in counts]
    for word, (with_it, without) in _ROUTING.items():
        calls += with_it if word in words else without
    return calls


def _check_together(own: Declaration, ragged: list[str]) -> None:
    """What no operation combines would go unchecked."""
    options, routed = own.options, "routed" in own.own_calls
    calls = own.capability.calls or ()
    is_layer = routed or any(dtype in SCHEMES for dtype in own.dtypes)
    is_only_layer = routed or all(dtype in SCHEMES for dtype in own.dtypes)
    needed = {
        "routing needs top_k": options["routing"] and not options["top_k"],
        "activation_zero_points needs activation_scales": (
            options["activation_zero_points"] and not options["activation_scales"]
        ),
        "activation_scales needs the dtype w8a8 or w4a8": (
            options["activation_scales"] and set(INT8_ACTIVATIONS).isdisjoint(own.dtypes)
        ),
        "the dtype custom needs pack and dequantize": (
            DType.CUSTOM in own.dtypes and not own.dequantize
        ),
    }
    if lack := next(filter(needed.get, needed), None):
        raise ValueError(lack)
    unchecked = {
        "gradients through an activation": own.activation and own.autograd,
        "gradients with quantised weights or routed experts": is_layer and own.autograd,
        "alpha and beta with quantised weights or routed experts": (is_layer and "addmm" in calls),
        "a batch with groups, experts or quantised weights": (
            (is_only_layer or ragged) and "batch" in calls
        ),
        "batch invariance of a grouped product": ragged and options["batch_invariant"],
        **{f"groups in {x}": ragged and not routed for x in own.dtypes if x not in Grouped.dtypes},
        **{
            f"an activation in {x}": own.activation
            for x in own.dtypes
            if x not in (*Fused.dtypes, *SCHEMES)
        },
        **{call: call not in _DRAWN for call in calls if call.startswith(("groups of", "top-"))},
        "both ids and offsets": options["top_k"] and ragged,
        "groups along N or K with quantised weights or an epilogue": routed and {*ragged} - {"m"},
        "silu after a dense product": own.activation == "silu" and not is_only_layer,
        **{f"routed experts in {x}": routed for x in own.dtypes if x not in Routed.dtypes},
    }
    if what := next(filter(unchecked.get, unchecked), None):
        raise ValueError(f"the suite cannot check {what}; leave that out of the declaration")


def declaration_of(kernel: object) -> Declaration:
    """What `kernel` or its `forward` declares, or else the default."""
    for holder in (kernel, getattr(kernel, "forward", None)):
        if isinstance(found := getattr(holder, _ATTRIBUTE, None), Declaration):
            return found
    return replace(declared(), options={}, given=False)


def declared(**options: Any) -> Declaration:
    return declaration_of(declare(**options)(lambda: None))


def declaration_line(**options: object) -> str:
    arguments = ", ".join(f"{name}={value!r}" for name, value in options.items())
    return f"@xconform.kernels.declare({arguments})".replace("'", '"')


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


def promised(dtype: DType, promise: Promise, usual: Arithmetic | None = None) -> Arithmetic:
    usual = usual or Arithmetic.standard(dtype)
    if isinstance(promise, Arithmetic):
        return promise
    if not isinstance(promise, Mapping):
        other = Arithmetic.standard(DType.parse(str(promise)))
        return replace(other, rounds_once=usual.rounds_once)
    _chosen("arithmetic field", list(promise), [one.name for one in fields(Arithmetic)])
    changes: dict[str, Any] = {name.lower(): value for name, value in promise.items()}
    return replace(usual, **changes)
