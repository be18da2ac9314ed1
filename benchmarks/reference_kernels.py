"""The reference kernels beside cuBLAS and torch's operators, on an NVIDIA GPU.

python benchmarks/reference_kernels.py [--profile] prints each product, and then the targets. It
exits 1 if one is missed. Every product is checked before it is timed.
"""

import argparse
import sys
from collections import defaultdict
from functools import partial
from random import Random
from statistics import geometric_mean

import numpy as np
import torch
from tabulate import tabulate

from xconform.conformance.performance.bench import Bench
from xconform.conformance.performance.ratio import measure
from xconform.conformance.performance.timers import Timer, timer_for
from xconform.devices.registry import open_device
from xconform.kernels import DType, Problem
from xconform.kernels.arrangement import COLUMN
from xconform.kernels.operations import Grouped, Quantized

SHORT = [(2048,) * 3, (512, 4096, 1024)]
ALIGNED = [*SHORT, (4096,) * 3, (8192,) * 3, (4096, 14336, 4096)]
RAGGED = [(4095,) * 3, (4096, 4097, 4096), (4096, 4096, 4097), (2048, 50257, 768)]
DECODE = [(1, 4096, 4096), (8, 14336, 4096), (16, 4096, 14336), (32, 4096, 4096)]
INT4 = [(1, 4096, 4096), (16, 4096, 4096), (8, 14336, 4096)]
GROUPED = [((4096, 2048, 2048), 8), ((8192, 1024, 2048), 32)]
HALVES, POOL = (DType.BF16, DType.F16), 2**28


def products(operation, dtypes, sizes, **recipe):
    return [operation.build(dtype, {"size": size, **recipe}) for dtype in dtypes for size in sizes]


# For each line of the table: the kernel, its products, and the least ratio that each should have.
LINES = {
    "Triton, aligned": ("triton", products(Problem, HALVES, ALIGNED), 0.95),
    "Triton, in a Python loop": ("triton", products(Problem, HALVES, SHORT), 0.8),
    "Triton, ragged": ("triton", products(Problem, HALVES[:1], RAGGED), 3),
    "Triton, decode": ("triton", products(Problem, HALVES[:1], DECODE, b=COLUMN), 0.9),
    "Triton, int4 decode": ("triton", products(Quantized, [DType.W4A16], INT4, group=128), 0.9),
    "Triton, grouped": (
        "triton",
        [Grouped.build(DType.BF16, {"size": x, "groups": n, "b": COLUMN}) for x, n in GROUPED],
        0.9,
    ),
    "Vulkan coopmat": ("coopmat", products(Problem, [DType.F16], [(4096,) * 3]), 0.55),
    "Vulkan tiled": ("tiled", products(Problem, [DType.F32], [(4096,) * 3]), 0.9),
}
MEAN_OF_ALIGNED = 1.0


def sampler(bench, name, problem, line):
    device = bench.device
    kernel = next(kernel for kernel in device.kernels() if kernel.name == name)
    job = bench.cold_job(kernel, problem, POOL) if "decode" in line else bench.job(kernel, problem)
    timer = Timer(device, repeats=500) if "loop" in line else timer_for(device, job)
    return job, partial(timer.seconds, job)


def kernel_times(job):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        job.launch()
        torch.cuda.synchronize()
    ran = [event for event in profile.events() if event.device_time]
    return ", ".join(f"{event.name[:40]} {event.device_time:.0f} us" for event in ran)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--profile", action="store_true", help="list the GPU kernels of each call")
    profile = parser.parse_args().profile
    cuda, vulkan = (Bench(open_device(x), np.random.default_rng(0)) for x in ("cuda", "vulkan"))
    print(cuda.device.facts.name, cuda.device.facts.driver, cuda.device.facts.versions)
    rows, ratios = [], defaultdict(list)
    for line, (name, problems, _) in LINES.items():
        for problem in problems:
            job, ours = sampler(cuda if name == "triton" else vulkan, name, problem, line)
            other, theirs = sampler(cuda, "native", problem, line)
            ratio = measure(ours, theirs, Random(0), polish=0.5, patience=1)
            ratios[line].append(ratio.value)
            times = (1e6 * ratio.seconds, 1e6 * ratio.yardstick_seconds)
            size = "x".join(map(str, problem.size))
            rows.append((line, problem.dtype, size, *times, ratio.value, ratio.low, ratio.high))
            if profile and name == "triton":
                print(problem, kernel_times(job), kernel_times(other), sep="\n  ")
    headers = ("", "dtype", "M x N x K", "us", "torch's us", "ratio", "low", "high")
    print(tabulate(rows, headers, "github", floatfmt=".3f"), end="\n\n")
    summary = [(x, min(r), geometric_mean(r), max(r), LINES[x][2]) for x, r in ratios.items()]
    headers = ("", "least", "geometric mean", "most", "target for the least")
    print(tabulate(summary, headers, "github", floatfmt=".3f"))
    vulkan.device.close()
    missed = any(least < target for _, least, _, _, target in summary)
    return missed or geometric_mean(ratios["Triton, aligned"]) < MEAN_OF_ALIGNED


if __name__ == "__main__":
    sys.exit(main())
