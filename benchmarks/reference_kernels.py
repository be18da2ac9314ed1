"""The reference kernels beside their peers, on an NVIDIA GPU.

python benchmarks/reference_kernels.py [--profile] [--no-vulkan] prints each Triton product, and
then the targets. It exits 1 if one is missed. Every product is checked before it is timed. The
Vulkan rows come from vulkan_kernels.py, which says what they need.
"""

import argparse
import sys
from functools import partial
from random import Random
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
import torch
from tabulate import tabulate

from xconform.conformance.performance.bench import Bench
from xconform.conformance.performance.ratio import measure
from xconform.conformance.performance.timers import Timer, timer_for
from xconform.devices.registry import open_device
from xconform.kernels import DType, Problem
from xconform.kernels.arrangement import COLUMN
from xconform.kernels.operations import BlockScaled, Grouped, Quantized

SHORT = [(2048,) * 3, (512, 4096, 1024)]
ALIGNED = [*SHORT, (4096,) * 3, (8192,) * 3, (4096, 14336, 4096)]
RAGGED = [(4095,) * 3, (4096, 4097, 4096), (4096, 4096, 4097), (2048, 50257, 768)]
DECODE = [(1, 4096, 4096), (8, 14336, 4096), (16, 4096, 14336), (32, 4096, 4096)]
INT4 = [(16, 4096, 4096), (8, 14336, 4096)]
GROUPED = [((4096, 2048, 2048), 8), ((8192, 1024, 2048), 32)]
HALVES, POOL = (DType.BF16, DType.F16), 2**28


def products(operation, dtypes, sizes, **recipe):
    return [operation.build(dtype, {"size": size, **recipe}) for dtype in dtypes for size in sizes]


class Line(NamedTuple):
    name: str
    peer: str
    problems: list
    least: float
    """The target for each ratio."""
    mean: float = 0
    """The target for their geometric mean."""
    timing: str = "device"
    """`cold` takes the weight from each of many copies in turn. `host` times a Python loop."""


def int4(sizes):
    return products(Quantized, [DType.W4A16], sizes, group=128)


CUBLAS, OPERATOR = "cuBLAS", "torch's operator"
DECODING = products(Problem, HALVES[:1], DECODE, b=COLUMN)
ROW_SCALED = products(Problem, [DType.E4M3], ALIGNED, b=COLUMN, **{"row scales": True})
BLOCK_SCALED = products(BlockScaled, [DType.E4M3_BLOCK], ALIGNED[:3], b=COLUMN)
GROUPS = [Grouped.build(DType.BF16, {"size": x, "groups": n, "b": COLUMN}) for x, n in GROUPED]
LINES = [
    Line("aligned 16-bit", CUBLAS, products(Problem, HALVES, ALIGNED), 0.98, mean=1.01),
    Line("in a Python loop", CUBLAS, products(Problem, HALVES, SHORT), 0.8, timing="host"),
    Line("ragged", CUBLAS, products(Problem, HALVES[:1], RAGGED), 3),
    Line("decoding", CUBLAS, DECODING, 1.0, timing="cold"),
    Line("int4, one row", OPERATOR, int4([(1, 4096, 4096), (1, 14336, 4096)]), 1.0, timing="cold"),
    Line("int4, 8 and 16 rows", OPERATOR, int4(INT4), 1.0, timing="cold"),
    Line("fp8 with row scales", OPERATOR, ROW_SCALED, 0.95),
    Line("fp8 with block scales", OPERATOR, BLOCK_SCALED, 0.95),
    Line("grouped", OPERATOR, GROUPS, 0.9),
]


def sampler(bench, name, problem, timing):
    device = bench.device
    kernel = next(kernel for kernel in device.kernels() if kernel.name == name)
    job = bench.cold_job(kernel, problem, POOL) if timing == "cold" else bench.job(kernel, problem)
    timer = Timer(device, repeats=500) if timing == "host" else timer_for(device, job)
    return job, partial(timer.seconds, job)


def kernel_times(job):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        job.launch()
        torch.cuda.synchronize()
    ran = [event for event in profile.events() if event.device_time]
    return ", ".join(f"{event.name[:40]} {event.device_time:.1f} us" for event in ran)


def triton_ratios(profile):
    """Prints each product, and gives the ratios of each line."""
    bench = Bench(open_device("cuda"), np.random.default_rng(0))
    print(bench.device.facts.name, bench.device.facts.driver, bench.device.facts.versions)
    rows, ratios = [], {line.name: [] for line in LINES}
    for line in LINES:
        for problem in line.problems:
            job, ours = sampler(bench, "triton", problem, line.timing)
            other, theirs = sampler(bench, "native", problem, line.timing)
            ratio = measure(ours, theirs, Random(0), polish=0.5, patience=1)
            ratios[line.name].append(ratio.value)
            times = (1e6 * ratio.seconds, 1e6 * ratio.yardstick_seconds)
            size = "x".join(map(str, problem.size))
            rows.append(
                (line.name, problem.dtype, size, *times, ratio.value, ratio.low, ratio.high)
            )
            if profile:
                print(problem, kernel_times(job), kernel_times(other), sep="\n  ")
    headers = ("", "dtype", "M x N x K", "us", "the peer's us", "ratio", "low", "high")
    print(tabulate(rows, headers, "github", floatfmt=".3f"), end="\n\n")
    return ratios


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--profile", action="store_true", help="list the GPU kernels of each call")
    parser.add_argument("--no-vulkan", action="store_true", help="leave out the Vulkan rows")
    options = parser.parse_args()
    ratios, rows = triton_ratios(options.profile), []
    for line in LINES:
        each = ratios[line.name]
        target = f"{line.least}, mean {line.mean}" if line.mean else str(line.least)
        is_missed = min(each) < line.least or geometric_mean(each) < line.mean
        rows.append((f"Triton, {line.name}", line.peer, each, target, is_missed))
    if not options.no_vulkan:
        import vulkan_kernels

        for name, peer, each, target in vulkan_kernels.rows():
            rows.append((name, peer, each, target, min(each) < float(target or 0)))
    table = [
        (name, peer, min(each), geometric_mean(each), max(each), target + " (missed)" * is_missed)
        for name, peer, each, target, is_missed in rows
    ]
    headers = ("", "peer", "least", "geometric mean", "most", "target for the least")
    print(tabulate(table, headers, "github", floatfmt=".3f", disable_numparse=[5]))
    return any(is_missed for *_, is_missed in rows)


if __name__ == "__main__":
    sys.exit(main())
