"""The Vulkan reference shaders beside ggml's Vulkan back end, on the first GPU of each.

XCONFORM_GGML=FOLDER python benchmarks/vulkan_kernels.py prints each product, and then the targets.
It exits 1 if one is missed.

Both sides get the same values in the only layout that ggml takes: K is contiguous in A and in B,
and the sums and the result are f32. Each is checked before it is timed. A sample is one batch of
equal products, with a barrier after each, on the host's clock. So neither side's launches count.
"""

import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from math import ceil
from random import Random
from statistics import geometric_mean
from time import perf_counter

import numpy as np
from tabulate import tabulate

from xconform.conformance.performance.bench import Bench
from xconform.conformance.performance.ratio import Ratio, Sample, measure
from xconform.devices.registry import open_device
from xconform.devices.runtimes.alone import ggml
from xconform.devices.runtimes.ggml_kernel import MulMat
from xconform.devices.vulkan.device import VulkanDevice
from xconform.devices.vulkan.gemm import ShaderKernel
from xconform.kernels import Arithmetic, Call, DType, Problem
from xconform.kernels.arrangement import COLUMN

# Layers of Llama 3 8B at llama.cpp's batch of 512 tokens, one at 128 and 4,096, and a square.
PREFILL = (
    *((512, 4096, 4096), (512, 14336, 4096), (512, 4096, 14336)),
    *((128, 4096, 4096), (4096, 4096, 4096), (2048, 2048, 2048)),
)
DECODE = ((1, 4096, 4096), (32, 4096, 4096))
TARGET = 1.1
# A batch's fixed cost, about 0.1 ms, is then 1% of it. A graph of that many nodes fits GRAPH_BYTES.
BATCH_SECONDS, MOST_REPEATS, GRAPH_BYTES = 0.01, 1000, 2**23


@dataclass(frozen=True)
class Peer:
    name: str
    disabled: tuple[str, ...]
    """Each is a variable GGML_VK_DISABLE_*."""
    features: tuple[str, ...]
    """What ggml then says of the device."""


@dataclass(frozen=True)
class Line:
    kernel: str
    dtype: DType
    sizes: tuple[tuple[int, int, int], ...]
    peer: Peer
    target: float | None = None

    @property
    def products(self) -> str:
        what = "1 and 32 rows" if self.sizes == DECODE else f"{len(self.sizes)} prefill shapes"
        return f"Vulkan `{self.kernel}`, {self.dtype}, {what}"


NV = Peer("ggml, NV cooperative matrix 2", (), ("matrix cores: NV_coopmat2",))
KHR = Peer("ggml, KHR cooperative matrix", ("COOPMAT2",), ("matrix cores: KHR_coopmat",))
PLAIN = Peer("ggml, no matrix units", ("COOPMAT2", "COOPMAT"), ("matrix cores: none",))
FULL = Peer("ggml, no matrix units or f16", (*PLAIN.disabled, "F16"), (*PLAIN.features, "fp16: 0"))
LINES = [
    Line("coopmat", DType.F16, PREFILL, KHR, TARGET),
    Line("coopmat", DType.F16, DECODE, KHR),
    Line("coopmat", DType.F16, PREFILL, NV),
    Line("coopmat2", DType.F16, PREFILL, NV),
    Line("tiled", DType.F32, PREFILL, PLAIN, TARGET),
    Line("tiled", DType.F32, DECODE, PLAIN),
    Line("tiled", DType.F32, PREFILL, FULL),
]


class RoundingMulMat(MulMat):
    """ggml rounds f32 inputs to f16 wherever it may use f16, so it is checked to that precision."""

    def arithmetic(self, dtype: DType) -> Arithmetic:
        half = Arithmetic.standard(DType.F16)
        return replace(super().arithmetic(dtype), input_bits=half.input_bits)


def our_sampler(device: VulkanDevice, kernel: ShaderKernel, call: Call, repeats: int) -> Sample:
    """The clock starts once the commands are recorded, which ggml does while the GPU runs."""
    lane = device.streams.default().lane
    submissions, uses = kernel.plan(call, lane)
    dispatches = [dispatch for each in submissions for dispatch in each] * repeats

    def sample() -> float:
        began = []

        def record(commands: object) -> None:
            kernel.record(dispatches, commands)
            began.append(perf_counter())

        device.scheduler.enqueue(lane, record, uses=uses)
        device.synchronize()
        return (perf_counter() - began[0]) / repeats

    return sample


def ggml_sampler(kernel: MulMat, call: Call, repeats: int, scope: int) -> Sample:
    """One graph, as a model is. Its nodes write the same result, so each waits for the last."""
    library, sources = ggml.load(), kernel._sources(call.problem, call)
    graph = library.new_graph_custom(scope, 4 * repeats, False)
    for _ in range(repeats):
        [product] = ggml.nodes(scope, False, *sources)
        library.build_forward_expand(graph, call.out.buffer.place(product))

    def sample() -> float:
        began = perf_counter()
        if status := library.backend_graph_compute_async(kernel.backend.handle, graph):
            raise RuntimeError(f"ggml_backend_graph_compute_async gives {status}")
        kernel.backend.synchronize()
        return (perf_counter() - began) / repeats

    return sample


def compare(
    ours: Bench, kernel: ShaderKernel, theirs: Bench, peer: MulMat, problem: Problem
) -> Ratio:
    call, other = ours.call(kernel, problem), theirs.call(peer, problem)
    rough = our_sampler(ours.device, kernel, call, 4)()
    repeats = min(ceil(BATCH_SECONDS / rough), MOST_REPEATS)
    scope = ggml.load().init(ggml._Params(GRAPH_BYTES, None, True))
    try:
        subject = our_sampler(ours.device, kernel, call, repeats)
        return measure(subject, ggml_sampler(peer, other, repeats, scope), Random(0), patience=0.3)
    finally:
        ggml.load().free(scope)


def against(peer: Peer, lines: list[Line]) -> dict[Line, list[Ratio]]:
    """It needs a process of its own, since ggml reads its variables once."""
    os.environ.update({f"GGML_VK_DISABLE_{name}": "1" for name in peer.disabled})
    with closing(VulkanDevice()) as device, closing(open_device("ggml:1")) as other:
        found = f"{other.facts.name}: {other.facts.details.get('features')}"
        if not all(part in found for part in (device.facts.name, *peer.features)):
            raise RuntimeError(f"'{peer.name}' on {device.facts.name} is not what runs: {found}")
        multiply = MulMat if "F16" in peer.disabled else RoundingMulMat
        rival = multiply(other, other.backend, "vulkan", widen=False)
        ours, theirs = (Bench(x, np.random.default_rng(0)) for x in (device, other))
        kernels, ratios = {kernel.name: kernel for kernel in device.kernels()}, {}
        for line in lines:
            recipes = ({"size": x, "b": COLUMN, "out_dtype": -1} for x in line.sizes)
            problems = (Problem.build(line.dtype, recipe) for recipe in recipes)
            ratios[line] = [compare(ours, kernels[line.kernel], theirs, rival, x) for x in problems]
        return ratios


def measured() -> dict[Line, list[Ratio]]:
    ratios = {}
    for peer in dict.fromkeys(line.peer for line in LINES):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            ratios |= process.submit(against, peer, [x for x in LINES if x.peer == peer]).result()
    return ratios


def summary(ratios: dict[Line, list[Ratio]]) -> list[tuple[str, str, list[float], str]]:
    return [
        (line.products, line.peer.name, [x.value for x in each], str(line.target or ""))
        for line, each in ratios.items()
    ]


def rows() -> list[tuple[str, str, list[float], str]]:
    """The products, the peer, our speed over the peer's for each shape, and the least it should be.

    A line that is only for information has an empty target.
    """
    return summary(measured())


def main() -> bool:
    with closing(VulkanDevice()) as device:
        print(device.facts.name, device.facts.driver)
    ratios, details = measured(), []
    for line, each in ratios.items():
        for size, ratio in zip(line.sizes, each, strict=True):
            speeds = (2e-12 * np.prod(size) / x for x in (ratio.seconds, ratio.yardstick_seconds))
            shape = "x".join(map(str, size))
            details.append(
                (line.kernel, line.peer.name, shape, *speeds, ratio.value, ratio.low, ratio.high)
            )
    headers = ("", "peer", "M x N x K", "TFLOP/s", "ggml's", "ratio", "low", "high")
    print(tabulate(details, headers, "github", floatfmt=".2f"), end="\n\n")
    table = [
        (*names, min(r), geometric_mean(r), max(r), goal) for *names, r, goal in summary(ratios)
    ]
    headers = ("", "peer", "least", "geometric mean", "most", "target for the least")
    print(tabulate(table, headers, "github", floatfmt=".2f"))
    return any(x.value < (line.target or 0) for line, each in ratios.items() for x in each)


if __name__ == "__main__":
    sys.exit(main())
