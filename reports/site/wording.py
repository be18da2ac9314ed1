"""The plain words of the site."""

from collections.abc import Iterable

BACKENDS = {
    "cuda": "NVIDIA GPU",
    "xpu": "Intel GPU",
    "npu": "Ascend NPU",
    "vulkan": "Vulkan device",
    "cpu": "CPU",
}

MARKS = {
    "stand-in": "A pretend device or runtime. It says nothing about real hardware.",
    "incomplete": "The run was cut short, or a shard of it is missing.",
    "partial": "The run was narrowed to some kernels, dtypes, shapes or cases.",
    "software": "The driver runs on the CPU. It says nothing about a GPU.",
    "reference kernels": "The backend has no GEMM library, so xconform's kernels stand for one.",
    "emulated streams": "Streams are scheduled on the host by xconform, not by the backend.",
}

# The sign and the words for each state of a case, worst first. A cell shows its worst state.
STATES = {
    "crash": ("✕", "crash"),
    "timeout": ("✕", "timeout"),
    "fail": ("✕", "fail"),
    "flaky": ("✕", "flaky"),
    "known": ("!", "known failure"),
    "not-run": ("○", "not run"),
    "inconclusive": ("?", "inconclusive"),
    "pass": ("✓", "pass"),
    "unsupported": ("\N{EN DASH}", "unsupported"),
}

_MIXED = "mixed options"

# What comes after "except", by the longest prefix of a requirement's id.
_SUBJECTS = {
    "gemm.alignment": "misaligned inputs",
    "gemm.batch": "some batches",
    "gemm.call.linear": "some linear calls",
    "gemm.call.matmul": "some matmul calls",
    "gemm.combined": _MIXED,
    "gemm.compiled": "compiled kernels",
    "gemm.epilogue.beta-zero": "beta = 0",
    "gemm.epilogue.bias": "bias",
    "gemm.epilogue.result-scale": "result scale",
    "gemm.epilogue.scalars": "alpha and beta",
    "gemm.epilogue.scales": "input scales",
    "gemm.errors": "argument checks",
    "gemm.huge": "huge sizes",
    "gemm.layers": "a model's shapes",
    "gemm.layout": "strided inputs",
    "gemm.layout.aliased": "overlapping inputs",
    "gemm.layout.transposed": "transposed inputs",
    "gemm.layout.unit-stride": "size-1 strides",
    "gemm.output.dtype": "other output types",
    "gemm.output.inplace": "in-place output",
    "gemm.output.strided": "strided output",
    "gemm.plain": "plain products",
    "gemm.route": "want of the fast path",
    "gemm.search": _MIXED,
    "gemm.shape": "some sizes",
    "gemm.shape.deep": "very deep K",
    "gemm.shape.empty": "empty sizes",
    "gemm.shape.long": "very long sides",
    "gemm.shape.tails": "ragged sizes",
    "gemm.shape.vectors": "vectors",
    "gemm.state": "repeated calls",
    "gemm.transfer": "transfers",
    "gemm.values": "special values",
    "gemm.values.nonfinite": "NaN and Inf",
    "performance.cliff.alignment": "unaligned sizes",
    "performance.cliff.batch": "batches",
    "performance.cliff.epilogue": "bias and scalars",
    "performance.cliff.few-rows": "a few rows",
    "performance.cliff.size": "some sizes",
    "performance.cliff.transposed": "transposed inputs",
    "performance.cliff.unit-dimension": "size-1 dimensions",
    "performance.cliff.vector": "vectors",
    "performance.fast-path": "its fast path",
    "performance.launch": "tiny products",
    "performance.relative": "large products",
    "performance.throughput": "large products",
    "performance.workload": "a model's products",
    "stream.copy": "async copies",
    "stream.current": "the current stream",
    "stream.devices": "several devices",
    "stream.event": "events",
    "stream.identity": "stream identity",
    "stream.kernel": "GEMMs on streams",
    "stream.memory": "memory reuse",
    "stream.order": "ordering",
    "stream.programs": "mixed operations",
    "stream.synchronize": "synchronize",
    "stream.wait": "waits",
    "tolerance": "some precision checks",
    "tolerance.probe.accumulator": "a narrow accumulator",
    "tolerance.probe.input-bits": "lost input bits",
    "tolerance.probe.rounding": "rounding",
    "tolerance.range": "extreme values",
    "tolerance.range.subnormals": "subnormals",
}


def subjects(requirements: Iterable[str]) -> list[str]:
    """Each subject once. Lost precision spoils every product, so it comes first. Mixed options
    mostly meet the same bugs again, so they come last."""
    ranked = sorted(requirements, key=lambda id: not id.startswith("tolerance.probe."))
    return sorted(dict.fromkeys(map(subject, ranked)), key=lambda name: name == _MIXED)


def subject(requirement: str) -> str:
    """What a requirement is about, in a word or three."""
    parts = requirement.split(".", 4)
    prefixes = (".".join(parts[:length]) for length in range(len(parts), 0, -1))
    own = " ".join(parts[1:] or parts).replace("-", " ")
    return next((_SUBJECTS[prefix] for prefix in prefixes if prefix in _SUBJECTS), own)
