"""The operators of torch-npu beyond its plain products: what each takes, and how it is called."""

from dataclasses import replace

from xconform.devices.pytorch.limits import BLOCK_SCALED, MX, ODD_GROUPS, usual_operation
from xconform.devices.pytorch.operators import Source
from xconform.devices.pytorch.tensors import TORCH_DTYPES, factors
from xconform.kernels import Capability, DType, Problem
from xconform.kernels.capability import UNLIMITED
from xconform.kernels.operation import Product
from xconform.kernels.operations import BlockScaled, Grouped, Quantized, Routed

# aclnnQuantMatmul takes no gaps, no empty input, and no line past this length (ops-nn,
# aclnnQuantMatmulV4.md).
_LONGEST_LINE = 65535
_ROWS, _COLUMNS = ("row-major", "offset"), ("column-major", "offset")
_QUANT_MATMUL = Capability(
    name="npu_quant_matmul",
    calls=(),
    least=(1, 1, 1),
    most=(UNLIMITED, _LONGEST_LINE, _LONGEST_LINE),
    layouts=dict.fromkeys("ab", (*_ROWS, "column-major")),
)
# From ops-nn's aclnnWeightQuantBatchMatmulV2.md. As in torch-npu's example, the tables are
# transposed along with the weight.
_WEIGHT_QUANT = replace(
    _QUANT_MATMUL,
    name="npu_weight_quant_batchmatmul",
    least=(1, 2, 2),
    layouts={"a": _ROWS[:1], "q": _ROWS[:1], "scales": _COLUMNS[:1], "zeros": _COLUMNS[:1]},
    calls=(
        *("bf16 activations", "f16 activations", "no zero points", "subtracted zero points"),
        *("scales by channel", *(f"groups of {size}" for size in (32, 64, 128, 256))),
    ),
    tries=("f32 activations", "groups of 16", "groups of 48", "a short last group"),
)
# From torch-npu's _op_plugin_docs.py, for one A, one B and one output.
_GROUPED = replace(
    _QUANT_MATMUL,
    name="npu_grouped_matmul",
    multiples=(1, 8, 8),
    layouts={"a": _ROWS[:1], "b": ("row-major", "column-major"), "offsets": _ROWS},
    calls=("ragged in M", *ODD_GROUPS),
)
# From the same file. Its routed products take scales only by channel for int8 weights, and a bias
# only in int32 for int8 activations.
_HALVES = (DType.BF16, DType.F16)
_BY_TOKEN = ("int8 activations by token", "no activation zero points")
_BY_CHANNEL = ("scales by channel", "no zero points")
_W8A8 = replace(
    _QUANT_MATMUL,
    layouts=dict.fromkeys(("a", "q", "scales", "c"), _ROWS[:1]),
    calls=(*_BY_TOKEN, *_BY_CHANNEL, "one scale for all weights", "f32 scales", "bias"),
    outputs=_HALVES,
)
_EXPERTS = replace(
    _GROUPED,
    layouts=dict.fromkeys(("a", "q", "scales", "zeros"), _ROWS[:1]),
    needs=("rows sorted by expert",),
    outputs=_HALVES,
)
_ROUTED = {
    DType.W8A8: replace(_EXPERTS, calls=(*_BY_TOKEN, *_BY_CHANNEL)),
    DType.W8A16: replace(
        _EXPERTS,
        calls=("bf16 activations", "f16 activations", *_BY_CHANNEL, "subtracted zero points"),
    ),
}
# From ops-nn's aclnnQuantMatmulV5.md, for the 950. MX scales come in pairs along K.
_MX = replace(_QUANT_MATMUL, multiples=(1, 1, 64), layouts=BLOCK_SCALED.layouts, calls=MX)
_BLOCKS = ("1x128 by 128x128 blocks", "128x128 scales not in fours", "a short last block")
_IN_BLOCKS = {
    DType.E4M3_BLOCK: replace(_MX, multiples=(1, 1, 1), calls=(*_BLOCKS, MX[1], "B in e5m2")),
    DType.MXFP8: replace(_MX, calls=(*MX, "B in e5m2")),
    DType.MXFP4: _MX,
}


def dense_capability(dtype: DType, usual: Capability) -> Capability:
    if dtype.is_fp8:  # _scaled_mm comes down to aclnnQuantMatmul too
        return replace(usual, least=_QUANT_MATMUL.least, layouts={"a": _ROWS, "b": _COLUMNS})
    # Neither op-plugin's mm nor aclnnMm asks for inputs of one type.
    return _QUANT_MATMUL if dtype is DType.I8 else replace(usual, promotes=True)


def capability(operation: str, dtype: DType) -> Capability | None:
    if operation == "block-scaled":
        return _IN_BLOCKS.get(dtype)
    if operation == "quantized":
        int4 = replace(_WEIGHT_QUANT, multiples=(1, 16, 32), least=(1, 16, 32))
        return {DType.W4A16: int4, DType.W8A16: _WEIGHT_QUANT, DType.W8A8: _W8A8}.get(dtype)
    if operation == "routed":
        return _ROUTED.get(dtype)
    if operation in ("backward", "fused"):
        return usual_operation(operation, dtype)
    return _GROUPED if operation == "grouped" else None


def int8_limit(problem: Problem) -> str | None:
    if not problem.a.is_dense and problem.m > _LONGEST_LINE:
        return f"a column-major A has at most {_LONGEST_LINE} rows"
    return None


def source(problem: Product) -> Source | None:
    """None where torch's own operator serves."""
    if isinstance(problem, Quantized):
        return _by_token(problem) if problem.dtype is DType.W8A8 else _weight_quant(problem)
    if isinstance(problem, Routed):
        return _routed(problem)
    if isinstance(problem, BlockScaled):
        return _in_blocks(problem)
    if isinstance(problem, Grouped):
        return _grouped(problem)
    if problem.dtype is DType.I8:  # _int_mm would run on the CPU
        call = "torch.ops.npu.npu_quant_matmul(a, b, one, output_dtype=torch.int32)"
        return Source(call, ("one = torch.ones(1, device=a.device)",))
    return None


def _grouped(problem: Grouped) -> Source:
    options = "group_list=ends, split_item=2, group_type=0"
    if problem.dtype.is_fp8:
        options += ", scale=[scale_b.flatten(1)], per_token_scale=[scale_a.flatten()]"
        options += ", output_dtype=torch.bfloat16"
    call = f"torch.ops.npu.{_GROUPED.name}([a], [b], {options})[0]"
    return Source(call, ("ends = offsets.long()",))


def _routed(problem: Routed) -> Source:
    lines = ["ends = offsets.long()", "table = scales[:, 0]"]
    options = "group_list=ends, split_item=2, group_type=0"
    if problem.dtype is DType.W8A16:  # CANN adds its offset to the weight
        offset = "0 - zeros[:, 0]" if "zeros" in problem.operands else "torch.zeros_like(table)"
        lines.append(f"offset = {offset}")
        options += ", antiquant_scale=[table], antiquant_offset=[offset]"
    else:
        if problem.out_dtype is DType.F16:  # a bf16 result has its scales in bf16
            lines.append("table = table.float()")
        options += ", scale=[table], per_token_scale=[scale_a.flatten()]"
        options += f", output_dtype={TORCH_DTYPES[problem.out_dtype]}"
    return Source(f"torch.ops.npu.{_GROUPED.name}([a], [q.mT], {options})[0]", tuple(lines))


def _by_token(problem: Quantized) -> Source:
    """Scales in f32 serve both types of result. A floating-point bias is added after them."""
    options = f"pertoken_scale=scale_a.flatten(), bias={'c' if problem.c else None}"
    options += f", output_dtype={TORCH_DTYPES[problem.out_dtype]}"
    call = f"torch.ops.npu.{_W8A8.name}(a, q.T, table, {options})"
    return Source(call, ("table = scales[0].float()",))


def _weight_quant(problem: Quantized) -> Source:
    """CANN adds its offset to a signed weight: for 4 bits, ours with the top bit flipped."""
    weight = "(q.view(torch.int32) ^ ~0x77777777)" if problem.middle else "q"
    offset = f"({problem.middle} - zeros.T).T" if problem.zeros else "None"
    group = problem.group * (problem.group < problem.k)  # one group counts as none
    arguments = f"a, weight, scales, offset, antiquant_group_size={group}"
    lines = (f"weight = {weight}.T", f"offset = {offset}")
    return Source(f"torch.ops.npu.{_WEIGHT_QUANT.name}({arguments})", lines)


def _in_blocks(problem: BlockScaled) -> Source:
    """Each table must be transposed as its operand is, by its strides even along a side of 1."""
    pairs = ".unflatten(1, (-1, 2))"
    of_a, of_b = f"scale_a{pairs}", f"scale_b{pairs}.transpose(0, 1)"
    if problem.dtype is DType.E4M3_BLOCK:
        of_a, of_b = "scale_a.clone(memory_format=torch.contiguous_format)", "scale_b.T"
    options = f"output_dtype={TORCH_DTYPES[problem.out_dtype]}"
    options += f", group_sizes={[*problem.lines, problem.block]}"
    arguments = f"{factors(problem)}, {of_b}, pertoken_scale={of_a}, {options}"
    return Source(f"torch.ops.npu.{_QUANT_MATMUL.name}({arguments})")
