"""The kernel `triton` against torch's cuBLAS path on an NVIDIA GPU. Exits 1 on a missed target.

python benchmarks/triton_gemm.py [--profile]
"""

import argparse
import sys
from random import Random
from statistics import geometric_mean

import numpy as np
import torch
from tabulate import tabulate

from xconform.conformance.performance.bench import Bench
from xconform.conformance.performance.ratio import measure
from xconform.conformance.performance.timers import Job, Timer, timer_for
from xconform.devices import Device
from xconform.devices.cuda import CudaDevice
from xconform.kernels import DType, Problem
from xconform.kernels.operation import Size

ALIGNED = [(2048,) * 3, (4096,) * 3, (8192,) * 3, (512, 4096, 1024), (4096, 14336, 4096)]
RAGGED = [(4095,) * 3, (4096, 4097, 4096), (4096, 4096, 4097), (2048, 50257, 768)]
HEADERS = ("dtype", "M x N x K", "cuBLAS TFLOP/s", "triton TFLOP/s", "ratio", "interval", "alone")
ALONE_SECONDS = 0.1


def compare(bench: Bench, dtype: DType, size: Size, profile: bool) -> tuple[float, list[str]]:
    device, problem = bench.device, Problem.build(dtype, {"size": size})
    kernels = {kernel.name: kernel for kernel in device.kernels()}
    ours, theirs = (bench.job(kernels[name], problem) for name in ("triton", "native"))
    timer = timer_for(device, ours, theirs)
    ratio = measure(lambda: timer.seconds(ours), lambda: timer.seconds(theirs), Random(0), polish=1)
    if profile:
        print(dtype, size, kernel_times(device, ours), kernel_times(device, theirs), sep="\n  ")
    # Each by itself for a while, on the host's clock: launch costs and the power limit count.
    alone = Timer(device, min(int(ALONE_SECONDS / ratio.yardstick_seconds), 1000))
    times = [alone.seconds(job) for job in (ours, theirs, theirs, ours)]
    return ratio.value, [
        dtype,
        "x".join(map(str, size)),
        f"{problem.flops / ratio.yardstick_seconds / 1e12:.0f}",
        f"{problem.flops / ratio.seconds / 1e12:.0f}",
        f"{ratio.value:.3f}",
        f"{ratio.low:.3f} to {ratio.high:.3f}",
        f"{(times[1] + times[2]) / (times[0] + times[3]):.2f}",
    ]


def kernel_times(device: Device, job: Job) -> str:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        job.launch()
        device.synchronize()
    ran = [event for event in profile.events() if event.device_time]
    return ", ".join(f"{event.name[:40]} {event.device_time:.0f} us" for event in ran)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--profile", action="store_true", help="list the GPU kernels of each call")
    profile = parser.parse_args().profile
    bench = Bench(CudaDevice(), np.random.default_rng(0))
    print(bench.device.facts.name, bench.device.facts.versions)
    aligned = [compare(bench, d, s, profile) for d in (DType.BF16, DType.F16) for s in ALIGNED]
    ragged = [compare(bench, DType.BF16, size, profile) for size in RAGGED]
    print(tabulate([row for _, row in aligned + ragged], HEADERS, "github", disable_numparse=True))
    targets = {
        "aligned, geometric mean": (geometric_mean(ratio for ratio, _ in aligned), 0.97),
        "aligned, least": (min(ratio for ratio, _ in aligned), 0.9),
        "ragged, least": (min(ratio for ratio, _ in ragged), 2.0),
    }
    for name, (ratio, target) in targets.items():
        print(f"{name}: {ratio:.3f}, target {target}")
    return any(ratio < target for ratio, target in targets.values())


if __name__ == "__main__":
    sys.exit(main())
