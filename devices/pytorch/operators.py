"""torch's own operators as source, over tensors named as a problem's operands are.

The kernel `native` runs this source, and a reproducer prints it, so both make the same call.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial, singledispatch
from types import CodeType
from typing import Any

import torch

from xconform.devices.pytorch.tensors import TORCH_DTYPES, factors, tensor
from xconform.kernels import DType, Problem
from xconform.kernels.operation import Product
from xconform.kernels.operations import Backward, BlockScaled, Complex, Fused, Grouped, Quantized

NIBBLES = "torch.stack([q % 16, q // 16], -1).flatten(-2)"
_WAYS = "torch.tensor([(0, 1), (0, 2), (0, 3), (1, 2), (1, 3), (2, 3)], device=q.device)"
DENSE_OF_SPARSE = (
    f"q.new_zeros(*places.shape, 4).scatter_(-1, {_WAYS}[places.long()], "
    "q.reshape(*places.shape, 2)).flatten(-2)"
)
"""The (N, K) matrix of sparse weights."""
# At some N and K that 64 does not divide, cuSPARSELt reads a whole tile of metadata past the end of
# the packed weight, as compute-sanitizer shows. No fence can be put there, and whether the device
# survives is luck.
_WITH_ROOM = (
    "longer = torch.cat([weight.packed.flatten(), weight.packed.new_zeros(2**16)])",
    "weight.packed = longer[: weight.packed.numel()].view_as(weight.packed)",
)


@dataclass(frozen=True)
class Source:
    call: str
    """An expression that gives the result."""
    prepare: tuple[str, ...] = ()
    """Lines that run once for a set of operands, as to pack a weight."""
    setup: tuple[str, ...] = ()
    """Lines that a script needs before there are any operands."""
    takes_out: bool = False

    def run(self, call: Any) -> Any:
        return self.ready(call)()

    def ready(self, call: Any, **names: object) -> Callable[[], Any]:
        """The call, once what it needs is prepared. `names` are those that the source may use."""
        operands = {name: tensor(getattr(call, name)) for name in call.problem.operands}
        if call.prepared is None:
            prepared = {"torch": torch, **names, **(operands if self.prepare else {})}
            exec(_compiled("\n".join(self.prepare), "exec"), prepared)
            call.prepared = prepared
        return partial(eval, _compiled(self.call, "eval"), call.prepared, operands)


@lru_cache(1024)
def _compiled(source: str, mode: str) -> CodeType:
    return compile(source, "torch", mode)


def source_of(problem: Product, forward: Callable[[Any], Source], wrap: str = "") -> Source:
    """`forward` calls a product, and autograd gives its gradients. `wrap` decorates the former."""
    if not isinstance(problem, Backward):
        return forward(problem)
    inner = forward(problem.forward)
    names = ", ".join(name for name in problem.forward.operands if name != "out")
    others = names.replace("a, b", "torch.zeros_like(a), torch.zeros_like(b)", 1)
    leaves = [x for x in "abc" if x in problem.operands and (x == problem.of or not problem.alone)]
    narrow = "torch.float16" if problem.dtype is DType.F16 else "torch.bfloat16"
    inside = problem.autocast and problem.dtype is DType.F32
    around = f", torch.autocast(a.device.type, {narrow})" * problem.autocast
    lines = (
        *filter(None, [wrap]),
        f"def forward({names}):",
        *["    with torch.autocast(a.device.type, enabled=False):"] * inside,
        f"    {'    ' * inside}return {inner.call}",
        f"def gradient({names}, grad):",
        *(f"    {name} = {name}.detach().requires_grad_()" for name in leaves),
        f"    with torch.enable_grad(){around}:",
        f"        result = forward({names})",
        *[f"        forward({others})"] * problem.second_forward,
        f"    found = torch.autograd.grad(result, [{', '.join(leaves)}], grad)",
        f"    return torch.atleast_2d(found[{leaves.index(problem.of)}])",
    )
    return replace(inner, call=f"gradient({names}, grad)", prepare=(*inner.prepare, *lines))


@singledispatch
def native_call(problem: Any) -> Source:
    return Source(dense_call(problem), takes_out=problem.output != "fresh")


def dense_call(problem: Problem) -> str:
    out = "" if problem.output == "fresh" else ", out=out"
    out_dtype = f", out_dtype={TORCH_DTYPES[problem.out_dtype]}"
    if problem.dtype.is_fp8:
        more = ", bias=c" * bool(problem.c) + ", scale_result=scale_out" * bool(problem.scale_out)
        more += ", use_fast_accum=True" * problem.relaxed
        return f"torch._scaled_mm(a, b, scale_a, scale_b{more}{out_dtype}{out})"
    if problem.dtype is DType.I8 and problem.out_dtype is DType.I32:
        return f"torch._int_mm(a, b{out})"
    if problem.form == "linear":
        x, weight = (x + "[0]" * (x[0] in problem.vectors) for x in ("a", "b.mT"))
        back = "[..., None]" * ("b" in problem.vectors) + "[None]" * ("a" in problem.vectors)
        return f"torch.nn.functional.linear({x}, {weight}{', c' * bool(problem.c)}){back}"
    if problem.form in ("matvec", "vecmat"):
        axis = -1 if problem.form == "matvec" else -2
        operands = "a, b.squeeze(-1)" if axis == -1 else "a.squeeze(-2), b"
        return f"torch.matmul({operands}{out and f'{out}.squeeze({axis})'}).unsqueeze({axis})"
    options = f", alpha={problem.alpha}, beta={problem.beta}" * bool(problem.c)
    if problem.output == "inplace":
        return f"out.{problem.form}_(a, b{options})"
    options += out_dtype * (problem.out_dtype not in (problem.dtype, problem.dtype.outputs[0]))
    return f"torch.{problem.form}({'c, ' * bool(problem.c)}a, b{options}{out})"


@native_call.register
def _complex(problem: Complex) -> Source:
    names = [name for name in problem.operands if name != "out" or not problem.allocates]
    views = ", ".join(name + ".conj()" * (name in problem.conjugated) for name in names)
    call = f"(lambda {', '.join(names)}: {dense_call(problem)})({views})"
    return Source(call + ".conj()" * ("out" in problem.conjugated), takes_out=not problem.allocates)


@native_call.register
def _fused(problem: Fused) -> Source:
    options = f"alpha={problem.alpha}, beta={problem.beta}, use_gelu={problem.activation == 'gelu'}"
    return Source(f"torch._addmm_activation(c, a, b, {options})")


def unfused(problem: Fused) -> str:
    """The steps as a model would write them, for a compiler to fuse."""
    y = dense_call(replace(problem, out_dtype=problem.dtype))
    y = re.sub(r"\bc\b", "c.to(a.dtype)", y) if problem.out_dtype is not problem.dtype else y
    activated = f"torch.nn.functional.{problem.activation}(y)" + " + y" * problem.used_twice
    y = f"(lambda y: {activated})({y})" if problem.activation else y
    return y + f".to({TORCH_DTYPES[problem.out_dtype]})" * (problem.out_dtype is not problem.dtype)


@native_call.register
def _grouped(problem: Grouped) -> Source:
    offsets = ", offs=offsets" * bool(problem.ragged)
    if not problem.dtype.is_fp8:
        return Source(f"torch._grouped_mm(a, b{offsets})")
    a, b = (".flatten()" if len(x.shape) == 2 else ".flatten(1)" for x in (problem.a, problem.b))
    scales = f"scale_a{a}, scale_b{b}{offsets}"
    return Source(f"torch._scaled_grouped_mm(a, b, {scales}, out_dtype=torch.bfloat16)")


@native_call.register
def _quantized(problem: Quantized) -> Source:
    if problem.dtype is DType.SPARSE24:
        compressed = f"weight = torch.sparse.to_sparse_semi_structured({DENSE_OF_SPARSE})"
        bias = ", c" if problem.c else ""
        return Source(f"torch.nn.functional.linear(a, weight{bias})", (compressed, *_WITH_ROOM))
    if problem.dtype is DType.W8A16:
        return Source("torch._weight_int8pack_mm(a, q, scales[0])")
    zeros = "zeros" if problem.zeros else "torch.zeros_like(scales)"
    # One tensor holds both, in the order in which the scales lie.
    table = f"torch.stack([scales, {zeros}], -1)"
    if problem.scales.strides[0] < problem.scales.strides[1]:
        table = f"torch.stack([scales.T, {zeros}.T], -1).transpose(0, 1)"
    lines = (
        "if q.device.type == 'cpu':",
        f"    numbers = {NIBBLES}.int().contiguous()",
        "    packed = torch._convert_weight_to_int4pack_for_cpu(numbers, 2)",
        "    multiply = torch._weight_int4pack_mm_for_cpu",
        "else:",
        f"    tiles = {next(x for x in (8, 4, 2) if problem.k % (16 * x) == 0 or x == 2)}",
        "    swapped = (q % 16 * 16 + q // 16).contiguous()",
        "    packed = torch._convert_weight_to_int4pack(swapped, tiles)",
        "    multiply = torch._weight_int4pack_mm",
        f"table = {table}",
    )
    return Source(f"multiply(a, packed, {problem.group}, table)", lines)


def older_scaled_mm(problem: BlockScaled) -> Source:
    output = f"out_dtype={TORCH_DTYPES[problem.out_dtype]}"
    return Source(f"torch._scaled_mm({factors(problem)}, scale_a, scale_b.T, {output})")


@native_call.register
def _block_scaled(problem: BlockScaled) -> Source:
    scales, plain = [], "F.SwizzleType.NO_SWIZZLE"
    for name, lines in zip("ab", problem.lines, strict=True):
        table, kind = (
            f"scale_{name}" + ".T" * (lines > 1),
            f"F.ScalingType.BlockWise{lines}x{problem.block}",
        )
        if problem.has_globals:
            table, kind = f"[{table}, global_{name}]", f"[{kind}, F.ScalingType.TensorWise]"
        scales += [table, kind]
    if problem.block < 128:  # torch wants a swizzle for each table, and for each global scale
        swizzle = "F.SwizzleType.SWIZZLE_32_4_4" if problem.storage == "swizzled" else plain
        scales += [f"[{swizzle}, {plain}]" if problem.has_globals else swizzle] * 2
    if "128x128 scales not in fours" in problem.calls:  # which only the older operator takes
        return older_scaled_mm(problem)
    output = f"output_dtype={TORCH_DTYPES[problem.out_dtype]}"
    call = f"F.scaled_mm({', '.join([factors(problem), *scales, output])})"
    return Source(call, ("F = torch.nn.functional",))
