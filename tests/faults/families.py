"""Faults of the operations beyond the dense product: each kind that has been reported."""

import operator
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from tests.doubles import AnyKernel, NumpyDevice, cut
from tests.faults import Fault
from tests.faults.gemm import Roomy, only, returns_one_buffer
from tests.faults.hidden import touches
from tests.stream.double import StreamDevice
from xconform.conformance.engine.settings import Settings
from xconform.conformance.engine.space.line import Line
from xconform.conformance.gemm import test_huge
from xconform.kernels import Arithmetic, Capability, DType, Layout, Pace
from xconform.kernels.operations import FAMILIES


def fault(requirement, name, dtype, settings=None, device=NumpyDevice, **steps):
    def make():
        return device(kernel=type("Planted", (AnyKernel,), steps)())

    return Fault(requirement, name, make, dtype, settings=settings or Settings())


def wrong(when, change=lambda problem, out: out + 1):
    def compute(self, problem, values):
        out = problem.reference(values)
        return change(problem, out) if when(problem) else out

    return {"compute": compute, **only(when)}


def sees(name, change, when=lambda problem: True):
    """The kernel has other values of one operand."""

    def compute(self, problem, values):
        if name in values and values[name].size and when(problem):
            values = {**values, name: change(problem, values[name])}
        return problem.reference(values)

    return {"compute": compute, **only(when)}


def takes_it_for(change):
    return {"compute": lambda self, problem, values: change(problem).reference(values)}


def as_dense(name, when=lambda view: True):
    def load(self, view, operand):
        dense = Layout.dense(*view.shape).strides
        if operand == name and when(view) and view.offset + view.size <= view.buffer.size:
            view = replace(view, strides=dense)
        return AnyKernel.load(self, view, operand)

    return {"load": load}


def zeroed(part):
    def change(problem, x):
        x = x.copy()
        x[part(problem)] = 0
        return x

    return change


def rounds_partial_sums(self, problem, values):
    parts = zip(np.array_split(values["a"], 4, 1), np.array_split(values["b"], 4), strict=True)
    total = sum((a @ b).astype(problem.dtype.numpy).astype(float) for a, b in parts)
    return np.maximum(total + values.get("c", 0), 0)


def sums_rows_narrowly(self, problem, values):
    grad = values["grad"]
    if problem.of == "c" and problem.forward.c.shape == (problem.n,) and grad.size:
        rows = grad.reshape(-1, problem.n).astype(problem.dtype.numpy)
        grad = np.zeros_like(grad)
        grad.reshape(-1, problem.n)[0] = reduce(np.add, rows)
    return problem.reference({**values, "grad": grad})


def reads_the_padding(self, problem, values):
    return problem.reference(values) + 0 * (values["scale_a"].sum() + values["scale_b"].sum())


def straddles(problem):
    return replace(problem, ends=(*(end // 16 * 16 for end in problem.ends[:-1]), problem.ends[-1]))


def keeps_stale_output(self, call, result):
    problem, out = call.problem, call.out.over(call.out.buffer)
    filled = np.diff((0, *problem.ends)) > 0 if problem.ragged == "K" else np.s_[:]
    out[filled] = result[filled]


def rest_spoils_its_tile(self, problem, values):
    tile = values["a"][problem.ends[-1] : problem.ends[-1] + 8] if problem.ragged == "M" else 0
    return problem.reference(values) + 0 * np.sum(tile)


def keyed_without_the_epilogue(self, problem, values):
    first = self.__dict__.setdefault(problem.size, problem)
    return replace(problem, activation=first.activation).reference(values)


def returns_int64(self, call, result):
    call.result = replace(
        call.out, buffer=np.zeros(call.out.buffer.size, np.int64), dtype=DType.I64
    )
    call.result.over(call.result.buffer)[...] = result


def skips_empty_rows(self, problem, values):
    out = problem.reference(values)
    return np.where(out.any(-1, keepdims=True), out, 1) if out.shape[-1] > 8 else out


def scales_each_row(self, problem, values):
    """As when activations are quantised, with no guard against a largest element of 0."""
    largest = np.abs(values["a"]).max(-1, keepdims=True, initial=0)
    return problem.reference({**values, "a": values["a"] * (largest / largest)})


def rescales_by_ratio(self, problem, values):
    table = values["scale_a"]
    return problem.reference({**values, "scale_a": table * (table / table)})


def masks_only_b(self, problem, values):
    """The tail of a group's last tile along K is zeros in B, and the next group's in A."""
    out = problem.reference(values)
    for group, end in enumerate(problem.ends if problem.ragged == "K" else ()):
        tail = values["a"][:, end : min(end + 8, problem.ends[-1])]
        out[group] += 0 * tail.sum(-1, keepdims=True)
    return out


def relu_by_a_mask(self, problem, values):
    y = replace(problem, activation="", used_twice=False).reference(values)
    masks = problem.activation == "relu" and not problem.used_twice
    return y * (y > 0) if masks else problem.reference(values)


def remembers(name):
    def load(self, view, operand):
        loaded = AnyKernel.load(self, view, operand)
        if operand != name:
            return loaded
        return self.__dict__.setdefault(id(view.buffer), (view.buffer, loaded.copy()))[1]

    return {"load": load}


def overflows_at_the_last_group():
    def launch(self, call, stream=None):
        if call.problem.b.size < test_huge.LIMIT:
            AnyKernel.launch(self, call)

    return {"launch": launch, "refuses": lambda self, p: p.ragged != "M" and "only ragged in M"}


def gives_up_when_huge(self, call, stream=None):
    if max(layout.size for layout in call.problem.layouts.values()) < test_huge.LIMIT:
        AnyKernel.launch(self, call)


def cuts(bits):
    return lambda problem, x: cut(x.real, bits) + (1j * x.imag if np.iscomplexobj(x) else 0)


def flushes_small_values(problem, x):
    return x * (np.abs(x) >= 2.0**-5)


def compiles(self, dtype):
    return Pace(compile=1)


def has(trait):
    return lambda problem: trait in problem.traits


def rounded(dtype):
    return lambda problem, x: x.astype(dtype.numpy).astype(x.dtype)


def limited(self, operation, dtype):
    return Capability(multiples=(1, 1, 1), least=(1, 1, 1), layouts={"a": ("row-major",)})


class Streamed(StreamDevice):
    """Has streams, which its first kernel does not use."""

    def __init__(self, kernel):
        super().__init__()
        self.kernel, kernel.origin = kernel, "user"


def reads_offsets_at_launch(self, call, stream=None):
    """`AnyKernel` takes the ends of the groups from the problem, and not from their operand."""
    (stream.submit if stream else operator.call)(partial(AnyKernel.launch, self, call))


def promises(word, change):
    """It declares that, and its results are changed by less than the bound."""

    def compute(self, problem, values):
        self.calls = getattr(self, "calls", 0) + 1
        return problem.reference(values) * (1 + 2.0**-12 * change(self, problem))

    def arithmetic(self, dtype):
        return replace(Arithmetic.standard(dtype), **{word: True})

    return {"compute": compute, "arithmetic": arithmetic, "capability_for": lambda *_: Capability()}


def wavers(kernel, problem):
    return kernel.calls % 4 == 0


def in_every_family():
    for operation in FAMILIES:
        name, dtype = operation.operation, operation.dtypes[0]
        recorded = Line.parse(f"{name} {dtype} 7x24x256")
        one, factor = partial(fault, dtype=dtype), "grad" if "backward" in name else "a"
        yield one(f"gemm.{name}.sizes", "one row", **wrong(lambda p: p.m == 1))
        yield one(f"gemm.{name}.layouts", "A as dense", **as_dense("a"))
        yield one(
            f"gemm.{name}.limits",
            "unchecked",
            capability_for=limited,
            **wrong(lambda p: not p.layouts["a"].is_dense),
        )
        yield one(
            f"gemm.{name}.recorded",
            "7 rows",
            settings=Settings(recorded=(recorded,)),
            **wrong(lambda p: p.m == 7),
        )
        yield one(
            f"gemm.problem.{name}",
            "7 rows",
            settings=Settings(given=(recorded,)),
            **wrong(lambda p: p.m == 7),
        )
        yield one(
            f"gemm.huge.{name}", "an index overflows", device=Roomy, launch=gives_up_when_huge
        )
        yield one(f"tolerance.probe.{name}", "2 bits of a factor", **sees(factor, cuts(2)))
        yield one(f"tolerance.range.{name}", "flushes", **sees(factor, flushes_small_values))
        yield one(f"gemm.sweep.{name}", "long", **wrong(lambda p: max(p.size) > 1024))
        yield one(f"gemm.values.zeros.{name}", "skips rows", compute=skips_empty_rows)
        yield one(
            f"gemm.values.nonfinite.{name}",
            "NaN becomes 0",
            **wrong(bool, lambda p, out: np.nan_to_num(out)),
        )
        yield one(f"gemm.state.{name}", "one result buffer", store=returns_one_buffer)
        yield one(f"gemm.fence.{name}", "past A", **touches("a", True))
        yield one(f"tolerance.bound.{name}", "5% more", **wrong(bool, lambda p, out: out * 1.05))
        yield one(f"tolerance.bitwise.{name}", "wavers", **promises("repeatable", wavers))
        yield one(f"stream.kernel.{name}", "ignores it", device=Streamed)
        yield one(f"stream.kernel.graph.{name}", "is not captured", device=Streamed)


QUANTIZED, BLOCKS = "gemm.quantized.options", "gemm.block-scaled.options"
GROUPED, FUSED, BACKWARD = (f"gemm.{x}.options" for x in ("grouped", "fused", "backward"))
BOUND = "tolerance.bound."

FAULTS = [
    *in_every_family(),
    fault("tolerance.bitwise", "wavers", "f16", **promises("repeatable", wavers)),
    *(
        fault(row, name, dtype, **promises("batch_invariant", lambda kernel, p, when=when: when(p)))
        for row, name, dtype, when in (
            ("tolerance.bitwise", "a path for one row", "bf16", lambda p: p.m == 1),
            ("tolerance.bitwise", "a path past 512 rows", "f16", lambda p: p.m > 512),
            ("tolerance.bitwise", "splits K", "bf16", lambda p: p.m <= 32 and p.k > 2048),
            ("tolerance.bitwise", "a path for a batch", "f16", lambda p: p.batches > 4),
            ("tolerance.bitwise.quantized", "few rows", "w4a16", lambda p: p.m <= 8),
            ("tolerance.bitwise.routed", "few tokens", "w4a16", lambda p: p.m <= 8),
        )
    ),
    fault(
        "stream.kernel.graph.grouped",
        "offsets of the capture",
        "bf16",
        device=Streamed,
        launch=reads_offsets_at_launch,
    ),
    fault("gemm.values.zeros.quantized", "0 / 0 in a row", "w8a16", compute=scales_each_row),
    fault("gemm.values.zeros.block-scaled", "a scale of 0", "nvfp4", compute=rescales_by_ratio),
    fault("gemm.values.nonfinite.grouped", "the next group's NaN", "f16", compute=masks_only_b),
    fault("gemm.values.nonfinite.fused", "-Inf * 0", "f32", compute=relu_by_a_mask),
    fault("gemm.state.quantized", "stale scales", "w4a16", **remembers("scales")),
    fault(BOUND + "fused", "through f16's range", "bf16", **wrong(bool, rounded(DType.F16))),
    fault(BOUND + "backward", "tiny gradients", "bf16", **sees("grad", rounded(DType.F16))),
    fault(
        BOUND + "block-scaled",
        "a least scale",
        "mxfp8",
        **sees("scale_a", lambda p, x: x.clip(1e-12)),
    ),
    fault(
        "gemm.quantized.sizes",
        "an odd number of groups, in a large weight",
        "w4a16",
        origin="user",
        **wrong(lambda p: p.m <= 16 and min(p.n, p.k) >= 1024 and p.scales.shape[0] % 2),
    ),
    fault("gemm.state.backward", "stale weight", "bf16", **remembers("b")),
    fault(
        "gemm.huge.grouped", "int32 stride", "e4m3", None, Roomy, **overflows_at_the_last_group()
    ),
    fault(QUANTIZED, "scales lose their sign", "w4a16", **sees("scales", lambda p, x: abs(x))),
    fault(
        QUANTIZED,
        "tiny scales are flushed",
        "w8a16",
        **sees("scales", lambda p, x: x * (abs(x) >= 2.0**-14)),
    ),
    fault(
        BOUND + "quantized",
        "f16 scales in bf16",
        "w4a16",
        **sees("scales", rounded(DType.BF16), lambda p: p.out_dtype is DType.F16),
    ),
    fault(BOUND + "backward", "bias gradient summed in bf16", "bf16", compute=sums_rows_narrowly),
    *(
        fault("gemm.quantized.layouts", f"{x} as dense", "w4a16", **as_dense(x))
        for x in ("q", "scales", "zeros")
    ),
    fault(BLOCKS, "reads the padding", "e4m3-block", compute=reads_the_padding),
    fault(BLOCKS, "blocks in fours", "mxfp8", **wrong(lambda p: p.k > 128 and p.k // 32 % 4)),
    fault(BLOCKS, "last block", "mxfp4", **wrong(lambda p: p.k % 32)),
    fault(BLOCKS, "never swizzled", "mxfp8", **takes_it_for(lambda p: replace(p, storage="plain"))),
    fault("gemm.block-scaled.layouts", "scales by row", "e4m3-block", **as_dense("scale_a")),
    fault(
        BOUND + "block-scaled",
        "scales in bf16",
        "e4m3-block",
        **sees("scale_b", rounded(DType.BF16)),
    ),
    fault(BLOCKS, "tiny scales", "nvfp4", **sees("scale_a", lambda p, x: x * (x >= 2.0**-6))),
    fault(BLOCKS, "global scale lost", "nvfp4", **sees("global_b", lambda p, x: np.ones(()))),
    fault(BLOCKS, "B as A's format", "mxfp8", **wrong(lambda p: p.b_dtype is DType.E5M2)),
    fault(GROUPED, "K = 0 stays stale", "bf16", store=keeps_stale_output),
    *(
        fault(GROUPED, trait, "bf16", **wrong(has(trait)))
        for trait in (
            "the first group empty",
            "the last group empty",
            "an odd number of groups",
            "more than 128 groups",
        )
    ),
    fault(GROUPED, "all empty", "f16", **wrong(lambda p: p.ragged == "K" and not any(p.ends))),
    fault(GROUPED, "the rest spoils", "bf16", compute=rest_spoils_its_tile),
    fault(GROUPED, "a tile straddles", "e4m3", **takes_it_for(straddles)),
    fault("gemm.grouped.sizes", "16-bit offsets", "bf16", **wrong(lambda p: p.ends[-1] >= 2**15)),
    fault(
        "gemm.grouped.layouts",
        "expert stride",
        "f32",
        **as_dense("b", lambda v: len(v.shape) == 3 and v.strides[1:] == (v.shape[2], 1)),
    ),
    fault(
        BOUND + "quantized",
        "f16 activations",
        "w4a16",
        **sees("a", lambda p, a: a.astype("f2"), lambda p: p.out_dtype is DType.BF16),
    ),
    fault(
        QUANTIZED,
        "activations in bf16",
        "w4a16",
        **sees("a", lambda p, a: a.astype(DType.BF16.numpy).astype(a.dtype)),
    ),
    fault(BLOCKS, "elements clamped at 240", "mxfp8", **sees("a", lambda p, a: a.clip(-240, 240))),
    fault("tolerance.rounded.fused", "partial sums", "bf16", compute=rounds_partial_sums),
    fault(BOUND + "grouped", "f16 inside", "bf16", **wrong(bool, rounded(DType.F16))),
    fault(
        "gemm.backward.layouts",
        "expanded grad",
        "f32",
        **as_dense("grad", lambda v: 0 in v.strides),
    ),
    fault(
        "gemm.backward.layouts",
        "permuted grad",
        "bf16",
        **as_dense("grad", lambda v: v.strides[-2] == 1),
    ),
    fault(BACKWARD, "odd ranks", "f32", **wrong(lambda p: len(p.batch) > 1 and p.of == "b")),
    fault(
        "gemm.backward.sizes",
        "long odd token count",
        "bf16",
        **sees(
            "grad",
            zeroed(lambda p: np.s_[..., -1, :]),
            lambda p: p.of == "b" and p.m > 4096 and p.m % 2,
        ),
    ),
    fault(BOUND + "backward", "less precise", "f32", **sees("grad", rounded(DType.F16))),
    fault(BACKWARD, "only when alone", "f16", **wrong(lambda p: p.of == "a" and p.alone)),
    fault(
        BACKWARD,
        "bias gradient",
        "bf16",
        **sees("grad", zeroed(lambda p: np.s_[..., 128:, :]), lambda p: p.of == "c"),
    ),
    fault(
        "gemm.backward.grouped.options",
        "empty expert",
        "bf16",
        **wrong(lambda p: p.of == "b" and "an empty group" in p.traits),
    ),
    fault(
        "gemm.quantized.compiled", "one row", "w4a16", pace=compiles, **wrong(lambda p: p.m == 1)
    ),
    fault(
        "gemm.backward.compiled",
        "autocast leaks",
        "f32",
        pace=compiles,
        **wrong(lambda p: p.autocast, rounded(DType.BF16)),
    ),
    fault(
        "gemm.fused.compiled",
        "bias along rows",
        "f32",
        pace=compiles,
        **sees("c", lambda p, c: c.T, lambda p: p.m == p.n),
    ),
    fault(
        FUSED,
        "GELU drops beta",
        "f32",
        **takes_it_for(lambda p: replace(p, beta=1.0) if p.activation == "gelu" and p.c else p),
    ),
    fault(BOUND + "fused", "a rounding moves", "f32", **sees("c", rounded(DType.BF16))),
    fault("gemm.fused.compiled", "output type", "i8", pace=compiles, store=returns_int64),
    fault(
        "gemm.fused.compiled",
        "rewrite ignores alpha",
        "bf16",
        pace=compiles,
        **takes_it_for(lambda p: replace(p, alpha=1.0)),
    ),
    fault(
        "gemm.fused.compiled",
        "second consumer",
        "f16",
        pace=compiles,
        **takes_it_for(lambda p: replace(p, used_twice=False)),
    ),
    fault(
        "gemm.fused.compiled", "cache key", "f32", pace=compiles, compute=keyed_without_the_epilogue
    ),
    fault(
        "gemm.complex.options",
        "view not conjugated",
        "c64",
        **takes_it_for(lambda p: replace(p, conjugated=tuple(x for x in p.conjugated if x != "b"))),
    ),
    fault(
        "gemm.complex.options",
        "real alpha",
        "c128",
        **takes_it_for(lambda p: replace(p, alpha=p.alpha.real)),
    ),
]
