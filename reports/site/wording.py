"""The plain words of the site."""

from typing import NamedTuple

from xconform.reports.model import effects


class Backend(NamedTuple):
    what: str
    needs: str
    """What must be installed before xconform."""
    extra: str = ""
    words: str = ""
    """Other names by which people search for it."""


class Words(NamedTuple):
    sign: str
    name: str
    meaning: str


BACKENDS = {
    "cuda": Backend("NVIDIA GPU", "a build of PyTorch for CUDA"),
    "xpu": Backend("Intel GPU", "a build of PyTorch for XPU", words="intel arc sycl oneapi"),
    "npu": Backend("Ascend NPU", "CANN, PyTorch and torch-npu", words="ascend huawei cann"),
    "vulkan": Backend("Vulkan device", "a Vulkan driver and loader", "[vulkan]"),
    "onnxruntime": Backend("ONNX Runtime provider", "", "[onnxruntime]", "ort"),
    "ggml": Backend("ggml back end", "llama.cpp or another build of ggml", words="llama.cpp gguf"),
    "executorch": Backend("ExecuTorch delegate", "", "[executorch]"),
    "mlx": Backend("MLX device", "", "[mlx]", "apple"),
    "cpu": Backend("CPU", ""),
}

# Each kind of answer, worst first. The first four are also the kinds of a finding.
KINDS = {
    "ordinary": Words(
        "✕",
        "Wrong or fails",
        "A model can get a wrong answer, a crash or an error: the fault needs nothing beyond "
        "dense or transposed operands, a batch or a bias.",
    ),
    "unrated": Words(
        "▲",
        "May be wrong or fail",
        "A model may meet a fault, but these results cannot tell: they do not record what it "
        "needs, or it was seen here only in other dtypes.",
    ),
    "slow": Words(
        "▼",
        "Slow",
        "A model can meet a path that is several times slower than it need be. That says nothing "
        "against the answers.",
    ),
    "edge": Words(
        "!",
        "Edge cases only",
        "The fault needs something unusual, such as odd strides, an empty size or NaN inputs.",
    ),
    "partial": Words("?", "Partly checked", "Nothing failed, but not every check gave a verdict."),
    "fine": Words("✓", "Fine", "Every check that applies passes."),
    "unsupported": Words("\N{EN DASH}", "Unsupported", "The library does not offer it."),
    "untested": Words("○", "Untested", "There are no results for it."),
}

# Who meets a finding, by its reach.
REACHES = {
    "ordinary": "A model can meet it: it needs nothing beyond dense or transposed operands, a "
    "batch or a bias.",
    "unrated": "The results do not record whether a model can meet it.",
    "edge": "It needs something unusual, such as odd strides, an empty size or NaN inputs.",
}
FAILING = tuple(KINDS)[:4]
IDLE = ("unsupported", "untested")
# What the first screen says of the speed of a dtype.
PACES = {"slow": "slow", "edge": "rarely slow", "partial": "partly timed", "fine": "speed ok"}

EFFECTS = {
    effects.WRONG: "gives wrong answers",
    effects.BOUNDS: "reads or writes out of bounds",
    effects.CRASH: "crashes or hangs",
    effects.ERROR: "raises errors",
    effects.IMPRECISE: "loses precision",
    effects.SLOW: "is slow",
}

MARKS = {
    "stand-in": "A pretend device or runtime. It says nothing about real hardware.",
    "incomplete": "The run was cut short, or a shard of it is missing.",
    "partial": "The run was narrowed to some kernels, dtypes, shapes or checks.",
    "software": "The driver runs on the CPU. It says nothing about a GPU.",
    "reference kernels": "The backend has no GEMM library, so xconform's kernels stand for one.",
    "emulated streams": "Streams are scheduled on the host by xconform, not by the backend.",
}

_MIXED = "combinations of layouts and options"

# By the longest prefix of a requirement's id.
_SUBJECTS = {
    "gemm.alignment": "misaligned inputs",
    "gemm.backward": "backward products",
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
    "gemm.fence": "operands beside unmapped memory",
    "gemm.fused": "fused activations",
    "gemm.grouped": "grouped products",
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
    "gemm.problem": "a given problem",
    "gemm.route": "a missed fast path",
    "gemm.search": _MIXED,
    "gemm.shape": "some sizes",
    "gemm.shape.deep": "very deep K",
    "gemm.shape.empty": "empty sizes",
    "gemm.shape.long": "a very long dimension",
    "gemm.shape.tails": "ragged sizes",
    "gemm.shape.vectors": "vectors",
    "gemm.state": "repeated calls",
    "gemm.sweep": "randomly drawn sizes",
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
    "performance.decode": "decoding",
    "performance.fast-path": "its fast path",
    "performance.launch": "tiny products",
    "performance.relative": "large products",
    "performance.throughput": "large products",
    "performance.way-round": "every size",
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


_CHAPTERS = {"stream": "Streams", "performance": "Speed", "footprint": "Library sizes"}
_OPERATIONS = {
    "quantized": "Quantised products",
    "block-scaled": "Block-scaled products",
    "sparse": "Sparse products",
    "routed": "Routed products",
    "grouped": "Grouped products",
    "fused": "Fused activations",
    "backward": "Backward products",
    "complex": "Complex products",
    "compiled": "Compiled code",
}
# By the second part of a requirement's id.
_AREAS = {
    "Sizes": ("plain", "shape", "huge", "layers", "recorded"),
    "Layouts and memory": ("layout", "alignment", "fence", "transfer"),
    "Batches, calls and epilogues": ("batch", "call", "epilogue", "output", "errors"),
    "Special values": ("values",),
    "Repeated calls": ("state",),
    "Random mixes of options": ("combined", "search", "sweep"),
}
_PRECISION, _REST = "Precision", "Other checks"
AREAS = [*_AREAS, _PRECISION, *_OPERATIONS.values(), *_CHAPTERS.values(), _REST]


def subject(requirement: str) -> str:
    """What a requirement is about, in a word or three."""
    parts = requirement.split(".", 4)
    prefixes = (".".join(parts[:length]) for length in range(len(parts), 0, -1))
    own = " ".join(parts[1:] or parts).replace("-", " ")
    return next((_SUBJECTS[prefix] for prefix in prefixes if prefix in _SUBJECTS), own)


def area(requirement: str) -> str:
    """The group of rows in which the table of checks has a requirement."""
    parts = requirement.split(".", 8)
    if chapter := _CHAPTERS.get("performance" if parts[1:2] == ["route"] else parts[0]):
        return chapter
    if operation := next((part for part in parts[1:] if part in _OPERATIONS), None):
        return _OPERATIONS[operation]
    if parts[0] == "tolerance":
        return _PRECISION
    return next((name for name, own in _AREAS.items() if set(own) & set(parts[1:2])), _REST)


def rounded(count: int) -> str:
    """A count in a few characters, and never more than it is."""
    if count < 10_000:
        return f"{count:,}"
    return f"{count // 1000}k" if count < 10**7 else f"{count // 10**6}M"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
