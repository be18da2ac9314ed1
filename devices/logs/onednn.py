"""The lines of `ONEDNN_VERBOSE=1`, for the primitives `matmul` and `inner_product`."""

import re
from collections.abc import Mapping
from itertools import pairwise
from math import prod
from typing import NamedTuple

from xconform.devices.logs.products import TWO_ADDENDS, Unusable, dtypes_of, entries
from xconform.kernels import DType, Layout
from xconform.kernels.recorded import Entry

_CALL = re.compile(
    r",exec,[cg]pu[:\d]{0,4},(?:matmul|inner_product|gemm_api|sdpa),(?:[^,\n]{0,500},){0,6}"
)
_MEMORY = re.compile(r"(?<![a-z])(src|wei|bia|dst)[_:](\w+):\w*:(\w+):([\w*]*):([\dx]*)(\S*)")
_TYPES = {
    "f64": DType.F64,
    "f32": DType.F32,
    "f16": DType.F16,
    "bf16": DType.BF16,
    "s8": DType.I8,
    "s32": DType.I32,
    "f8_e4m3": DType.E4M3,
    "f8_e5m2": DType.E5M2,
}
_ACTIVATIONS = {"eltwise_relu": "relu", "eltwise_gelu_erf": "gelu", "eltwise_gelu_tanh": "gelu"}

Shape = tuple[int, ...]


class _Memory(NamedTuple):
    dtype: str
    kind: str
    tag: str
    """The dimensions a, b, c ... from the longest stride to the shortest. Capitals are blocked."""
    strides: str
    """Given only if there are gaps."""
    rest: str


def calls(text: str) -> list[str]:
    """Each without its time, so that calls of one product are alike."""
    return _CALL.findall(text)


def parse(line: str) -> list[Entry]:
    _, _, _, primitive, _, direction, described, listed, _, sizes, _ = line.split(",")
    if primitive not in ("matmul", "inner_product"):
        raise Unusable(f"the primitive {primitive} is not read")
    memory = {x[0]: _Memory(*x[1:]) for x in _MEMORY.findall(described) if x[1] != "undef"}
    attributes = dict(re.findall(r"attr-([\w-]+):(\S*)", listed))
    if any(one.kind != "blocked" for one in memory.values()):
        raise Unusable("an operand is sparse or opaque")
    roles = {"backward_data": "dst wei src", "backward_weights": "dst src wei"}
    names = roles.get(direction, "src wei dst").split()
    dtype, out_dtype = dtypes_of([memory[name].dtype for name in names], _TYPES)
    if dtype is DType.F32 and attributes.get("fpmath") == "tf32":
        dtype = DType.TF32
    scales = attributes.get("scales", "")
    if attributes.keys() & {"zero-points", "oscale"} or (scales and not dtype.is_fp8):
        raise Unusable("scales and zero points are read only for fp8")
    if re.search(r"\dx\d", scales):
        raise Unusable("block scales are not read from a log")

    if primitive == "matmul":
        a, b = _matmul(memory, sizes)
    else:
        a, b = _inner_product(memory, sizes, direction)
    out = (*map(max, a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    addends = []  # each with its mask and its factor
    if "bia" in memory and direction not in roles:
        addends.append((int(memory["bia"].rest.partition("_mask")[2] or 2 ** (len(out) - 1)), 1.0))
    activation = ""
    for step in filter(None, attributes.get("post-ops", "").split("+")):
        name, *values = step.split(":")
        if name == "sum" and not activation:
            addends.append((2 ** len(out) - 1, float(values[0]) if values else 1.0))
        elif name == "binary_add" and not activation:
            addends.append((int(values[1]), 1.0))
        elif name in _ACTIVATIONS and not (activation or (name == "eltwise_relu" and values)):
            activation = _ACTIVATIONS[name]
        else:
            raise Unusable(f"the post-op {name} is not read")
    if len(addends) > 1:
        raise Unusable(TWO_ADDENDS)
    mask, beta = addends[0] if addends else (None, 1.0)
    a, b, c = _in_three_dimensions(a, b, out, mask)
    row_scales = bool(re.search(r"(src0?|wei):[1-9]", scales))
    return entries(
        dtype, out_dtype, a, b, c, beta=beta, row_scales=row_scales, activation=activation
    )


def _matmul(memory: Mapping[str, _Memory], sizes: str) -> tuple[Layout, Layout]:
    if "*" in sizes:
        raise Unusable("its sizes are set only at run time")
    a, b = (tuple(map(int, shape.split("x"))) for shape in sizes.split(":")[:2])
    if not len(a) == len(b) > 1:
        raise ValueError(sizes)
    return _layout(memory["src"], a), _layout(memory["wei"], b, is_weight=True)


def _layout(memory: _Memory, shape: Shape, is_weight: bool = False) -> Layout:
    """A weight that was packed into blocks is taken as a linear layer holds it: along K."""
    if not memory.tag.islower() or not memory.tag.isalpha():
        if is_weight:
            return Layout.dense(*shape[:-2], shape[-1], shape[-2]).transposed()
        return Layout.dense(*shape)
    if memory.strides:
        return Layout(shape, tuple(map(int, memory.strides.split("x"))))
    order = [ord(letter) - ord("a") for letter in memory.tag]
    strides = dict(zip(order, Layout.dense(*(shape[x] for x in order)).strides, strict=True))
    return Layout(shape, tuple(strides[x] for x in range(len(shape))))


def _inner_product(
    memory: Mapping[str, _Memory], sizes: str, direction: str
) -> tuple[Layout, Layout]:
    """A linear layer, or one of its two gradients."""
    sides = {name: int(side) for name, side in re.findall(r"([a-z]+)(\d+)", sizes)}
    m, n = sides["mb"], sides["oc"]
    k = sides["ic"] * prod(sides.get(name, 1) for name in ("id", "ih", "iw"))

    def matrix(name: str, rows: int, columns: int) -> Layout:
        if re.fullmatch("[b-e]+a", memory[name].tag):
            return Layout.dense(columns, rows).transposed()
        return Layout.dense(rows, columns)

    source, weight, result = matrix("src", m, k), matrix("wei", n, k), matrix("dst", m, n)
    if direction == "backward_data":
        return result, weight
    if direction == "backward_weights":
        return result.transposed(), source
    return source, weight.transposed()


def _in_three_dimensions(
    a: Layout, b: Layout, out: Shape, mask: int | None
) -> tuple[Layout, Layout, Layout | None]:
    """As `torch.matmul` would: the batch is one dimension, or more rows if the weight is shared.

    `mask` has a bit for each dimension of `out` that the addend is not broadcast along.
    """
    *batch, m, n = out
    if batch and prod(b.shape[:-2]) == 1 < prod(batch) and a.is_dense:
        a, b = Layout.dense(prod(batch) * m, a.shape[-1]), Layout(b.shape[-2:], b.strides[-2:])
    elif batch:
        a, b = (_one_batch(one, prod(batch)) for one in (a, b))
    if mask is None:
        return a, b, None
    if mask == 2 ** (len(out) - 1):
        return a, b, Layout.dense(n)
    shape = [side if mask >> place & 1 else 1 for place, side in enumerate(out)]
    if shape == list(out):
        return a, b, Layout.dense(*a.shape[:-1], n)
    if len(shape) != len(a.shape):
        raise Unusable("its addend is broadcast along part of the batch")
    return a, b, Layout.dense(*shape)


def _one_batch(operand: Layout, count: int) -> Layout:
    pairs = list(zip(operand.shape[:-2], operand.strides[:-2], strict=True))
    long = [(side, stride) for side, stride in pairs if side > 1]
    is_even = all(outer == side * inner for (_, outer), (side, inner) in pairwise(long))
    if not is_even or prod(operand.shape[:-2]) not in (1, count):
        raise Unusable("its batch has no single stride")
    stride = long[-1][1] if long else pairs[-1][1] if count == 1 else 0
    return Layout((count, *operand.shape[-2:]), (stride, *operand.strides[-2:]))
