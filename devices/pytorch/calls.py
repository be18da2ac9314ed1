"""Reads a call of one of torch's operators as one of the suite's problems, on its own tensors."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from xconform.devices.pytorch.tensors import DTYPES_OF_TORCH, TORCH_DTYPES
from xconform.kernels import DType, Layout, Problem
from xconform.kernels.dtypes import BASIC, FNUZ, Array
from xconform.kernels.formats import FloatActivations, IntegerWeights
from xconform.kernels.operation import Product
from xconform.kernels.operations import BlockScaled, Fused, Grouped, Quantized
from xconform.kernels.operations.dense import Form

Arguments = Mapping[str, Any]
"""An operator's arguments, by their names in its schema."""

# For each dense operator: the form of its problem, and what its schema calls A, B and C.
_DENSE: Mapping[str, tuple[Form, str, str, str | None]] = {
    "mm": ("mm", "self", "mat2", None),
    "mv": ("mm", "self", "vec", None),
    "dot": ("mm", "self", "tensor", None),
    "bmm": ("bmm", "self", "mat2", None),
    "addmm": ("addmm", "mat1", "mat2", "self"),
    "addmv": ("addmm", "mat", "vec", "self"),
    "baddbmm": ("baddbmm", "batch1", "batch2", "self"),
    "matmul": ("matmul", "self", "other", None),
    "linear": ("linear", "input", "weight", "bias"),
    "_addmm_activation": ("addmm", "mat1", "mat2", "self"),
    "_int_mm": ("mm", "self", "mat2", None),
    "_scaled_mm": ("mm", "self", "mat2", "bias"),
    "_scaled_mm_v2": ("mm", "self", "mat2", "bias"),
}
ALIGNED = 256  # elements; of an offset only the alignment matters
_BLOCK = 128  # the side of the blocks that share a scale in `_scaled_mm`


@dataclass(frozen=True)
class Recognized:
    """A call of one of torch's operators, as one of the suite's problems."""

    problem: Product
    inputs: Mapping[str, Tensor]
    """By the problem's names for them, and in its shapes."""
    shape: tuple[int, ...]
    """Of the operator's result, which lacks the dimensions that a vector operand lacks."""
    out: Tensor | None = None
    """Where the result goes, unless the operator allocates it."""
    sound: Callable[[], Tensor] | None = None
    """Another way to the right answer, where an input is in a form that only torch can read."""

    def values(self) -> dict[str, Array]:
        operands = self.problem.operands
        return {name: on_host(x) for name, x in self.inputs.items() if not operands[name].unread}

    def right_answer(self) -> Tensor:
        if self.sound:
            return self.sound()
        exact = np.broadcast_to(self.problem.reference(self.values()), self.problem.out.shape)
        rounded = torch.tensor(exact).reshape(self.shape).to(TORCH_DTYPES[self.problem.out_dtype])
        if self.out is None:
            return rounded.to(self.inputs["a"].device)
        return self.out.copy_(rounded)


def by_name(func: Any, args: Sequence[Any], kwargs: Arguments) -> Arguments:
    names = (argument.name for argument in func._schema.arguments)
    return dict(zip(names, args, strict=False), **kwargs)


def run_inside(mode: TorchDispatchMode, func: Any, args: Sequence[Any], kwargs: Arguments) -> Any:
    """Run an operator, with `mode` on watch inside one that is made of others, as a user's is."""
    tensors = [x for x in args if isinstance(x, Tensor)]
    first = next((x for x in tensors if not x.is_cpu), tensors[0] if tensors else None)
    has_parts = func.namespace != "aten" or is_composite(func)
    if first is None or first.layout is not torch.strided or first.is_nested or not has_parts:
        return func(*args, **kwargs)
    if any(x.is_quantized for x in tensors):
        return func(*args, **kwargs)
    backend = getattr(torch.DispatchKey, torch._C._dispatch_key_for_device(first.device.type))
    with mode:
        return func.redispatch(torch.DispatchKeySet(backend), *args, **kwargs)


def has_subclass(types: Sequence[Any]) -> bool:
    """Whether an operand has its own dispatch. That goes first, and what it calls comes back."""
    return any(kind.__torch_dispatch__ is not Tensor.__torch_dispatch__ for kind in types)


def is_composite(func: Any) -> bool:
    return bool(func.has_kernel_for_dispatch_key(torch.DispatchKey.CompositeImplicitAutograd))


def recognized(func: Any, args: Sequence[Any], kwargs: Arguments) -> Recognized | None:
    """None for an operator that is no product, and for arguments that no problem describes."""
    name = func.overloadpacket.__name__
    given = by_name(func, args, kwargs)
    tensors = [x for x in given.values() if isinstance(x, Tensor)]
    if func.namespace != "aten" or not all(map(is_plain, tensors)):
        return None
    if name.removesuffix("_") in _DENSE:
        return _dense(name, given)
    if name == "_weight_int8pack_mm":
        return _int8_weights(given)
    if name in ("_weight_int4pack_mm", "_weight_int4pack_mm_for_cpu"):
        return _int4_weights(func, given)
    return _grouped(given) if name == "_grouped_mm" else None


def _dense(name: str, given: Arguments) -> Recognized | None:
    form, *names = _DENSE[name.removesuffix("_")]
    a, b, c = (given.get(one or "") for one in names)
    assert a is not None
    assert b is not None
    dtype = DTYPES_OF_TORCH[a.dtype]
    if a.dtype != b.dtype or dtype not in (*BASIC, *FNUZ) or not (a.dim() and b.dim()):
        return None
    if (dtype is DType.I8) != (name == "_int_mm") or dtype.is_fp8 != ("scale_a" in given):
        return None
    a_is_vector, b_is_vector = a.dim() == 1, b.dim() == 1
    if form == "linear" and not b_is_vector:
        b = b.mT
    if a_is_vector:
        a = a[None]
    if b_is_vector:
        b = b[:, None]
    if b_is_vector and c is not None and c.dim():
        c = c[..., None]
    if a.shape[-1] != b.shape[-2] or not _broadcast(a.shape[:-2], b.shape[:-2]):
        return None
    *batch, m, n = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    shape = (*batch, *([] if a_is_vector else [m]), *([] if b_is_vector else [n]))
    in_place = name.endswith("_")
    out = given["self"] if in_place else given.get("out")
    if out is not None and out.shape != shape:
        return None
    if c is not None and not _broadcast(c.shape, (*batch, m, n)):
        return None
    usual = torch.int32 if name == "_int_mm" else a.dtype
    out_dtype = DTYPES_OF_TORCH.get(given.get("out_dtype") or usual)
    if out_dtype is None or out_dtype not in dtype.outputs:
        return None

    inputs = {"a": a, "b": b}
    fields: dict[str, Any] = {"out": Layout.dense(*batch, m, n), "output": "fresh"}
    if out is not None:
        fields["out"] = _layout(out.view(*batch, m, n) if a_is_vector or b_is_vector else out)
        fields["output"] = "inplace" if in_place else "given"
    if c is not None:
        inputs["c"] = c
        fields |= {"alpha": float(given.get("alpha", 1)), "beta": float(given.get("beta", 1))}
        form = "addmm" if form == "mm" else form
    if form == "matmul" and a_is_vector != b_is_vector:
        form = "vecmat" if a_is_vector else "matvec"
    if form == "linear":
        fields["vectors"] = ("a" if a_is_vector else "") + ("b" if b_is_vector else "")
    if dtype.is_fp8:
        scales = {x: _first(given[x]) for x in ("scale_a", "scale_b")}
        if not all(x.dtype is torch.float32 for x in scales.values()):
            return None
        if all(x.numel() == 1 for x in scales.values()):
            inputs |= {x: scale.reshape(()) for x, scale in scales.items()}
        elif [x.shape for x in scales.values()] == [(m, 1), (1, n)]:
            inputs |= scales
        elif name == "_scaled_mm" and c is None and out is None:
            return _block_scaled(a, b, scales["scale_a"], scales["scale_b"], out_dtype)
        else:
            return None
        if given.get("scale_result") is not None and out_dtype.is_fp8:
            inputs["scale_out"] = given["scale_result"].reshape(())
        fields["relaxed"] = given.get("use_fast_accum", False)
    fields |= {operand: _layout(x) for operand, x in inputs.items()}
    kind: type[Problem] = Problem
    if name == "_addmm_activation":
        kind, fields["activation"] = Fused, "gelu" if given.get("use_gelu") else "relu"
    return Recognized(kind(dtype, out_dtype, form=form, **fields), inputs, shape, out)


def _block_scaled(
    a: Tensor, b: Tensor, scale_a: Tensor, scale_b: Tensor, out_dtype: DType
) -> Recognized | None:
    if a.dtype is not torch.float8_e4m3fn or {x.dim() for x in (a, b, scale_a, scale_b)} != {2}:
        return None
    (m, k), n = a.shape, b.shape[1]
    inputs = {"a": a, "b": b, "scale_a": scale_a, "scale_b": scale_b.T}
    lines = (1 if len(scale_a) == m else _BLOCK, 1 if len(scale_b.T) == n else _BLOCK)
    wanted = [(-(-side // x), -(-k // _BLOCK)) for side, x in zip((m, n), lines, strict=True)]
    if [scale_a.shape, scale_b.T.shape] != wanted:
        return None
    problem = BlockScaled(
        DType.E4M3_BLOCK,
        out_dtype,
        DType.E4M3,
        *(_layout(a), _layout(b), _layout(scale_a), _layout(scale_b.T)),
        out=Layout.dense(m, n),
        lines=lines,
        storage="plain",
        has_globals=False,
    )
    return Recognized(problem, inputs, (m, n))


def _int8_weights(given: Arguments) -> Recognized | None:
    a, q, scales = given["self"], given["mat2"], given["scales"]
    if a.dim() != 2 or scales.dim() != 1 or q.shape != (len(scales), a.shape[1]):
        return None
    if q.dtype is not torch.int8 or not a.is_floating_point():
        return None
    inputs, shape = {"a": a, "q": q, "scales": scales[None]}, (len(a), len(q))
    dtype = DTYPES_OF_TORCH[a.dtype]
    weights = IntegerWeights(_layout(q), _layout(scales[None]), None, 8, dtype, group=0)
    activations = FloatActivations(_layout(a), dtype)
    problem = Quantized(DType.W8A16, dtype, activations, weights, Layout.dense(*shape))
    return Recognized(problem, inputs, shape)


def _int4_weights(func: Any, given: Arguments) -> Recognized | None:
    """The weights are packed in each backend's own order, so the right answer is that of the same
    operator on a contiguous table of scales and zeros."""
    a, packed, group, table = (given[x] for x in ("self", "mat2", "qGroupSize", "qScaleAndZeros"))
    if a.dim() != 2 or table.dim() != 3 or len(table) * group != a.shape[1]:
        return None
    (m, k), n = a.shape, table.shape[1]
    # The table holds pairs, where a problem has two tables.
    scales = Layout(tuple(table.shape[:2]), (table.stride(0) // 2, table.stride(1) // 2))
    dtype = DTYPES_OF_TORCH[a.dtype]
    weights = IntegerWeights(Layout.dense(n, k // 2), scales, scales, 4, dtype, group, "added")
    activations = FloatActivations(_layout(a), dtype)
    problem = Quantized(DType.W4A16, dtype, activations, weights, Layout.dense(m, n))
    return Recognized(
        problem, {"a": a}, (m, n), sound=lambda: func(a, packed, group, table.contiguous())
    )


def _grouped(given: Arguments) -> Recognized | None:
    a, b, offsets = given["self"], given["mat2"], given.get("offs")
    ragged = {(2, 3): "M", (3, 2): "N", (2, 2): "K", (3, 3): ""}.get((a.dim(), b.dim()))
    if ragged is None or bool(ragged) == (offsets is None) or given.get("bias") is not None:
        return None
    if a.dtype != b.dtype or a.shape[-1] != b.shape[-2] or given.get("out_dtype"):
        return None
    inputs, ends = {"a": a, "b": b}, (0,) * len(a)
    if offsets is not None:
        inputs["offsets"], ends = offsets, tuple(offsets.tolist())
    if not ends or any(x.dim() == 3 and len(x) != len(ends) for x in (a, b)):
        return None
    shape = (*([] if ragged in ("M", "N") else [len(ends)]), a.shape[-2], b.shape[-1])
    dtype, layout = DTYPES_OF_TORCH[a.dtype], None if offsets is None else _layout(offsets)
    problem = Grouped(
        dtype, dtype, _layout(a), _layout(b), Layout.dense(*shape), ragged, ends, layout
    )
    return Recognized(problem, inputs, shape)


def is_plain(x: Tensor) -> bool:
    strided = x.layout is torch.strided and not (x.is_nested or x.is_meta)
    return strided and x.dtype in DTYPES_OF_TORCH


def _broadcast(one: Sequence[int], other: Sequence[int]) -> bool:
    return all(x == y or 1 in (x, y) for x, y in zip(one[::-1], other[::-1], strict=False))


def _first(scale: Tensor | list[Tensor]) -> Tensor:
    return scale[0] if isinstance(scale, list) else scale


def _layout(x: Tensor) -> Layout:
    return Layout(tuple(x.shape), x.stride(), int(x.storage_offset()) % ALIGNED)


def on_host(x: Tensor) -> Array:
    """A copy in float64."""
    return x.detach().cpu().to(torch.float64, copy=True).numpy()
