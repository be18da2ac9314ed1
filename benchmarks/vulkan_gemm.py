"""The Vulkan kernels against cuBLAS on the same NVIDIA GPU: python benchmarks/vulkan_gemm.py

Exits 1 if a result is wrong or a target is missed.
"""

import argparse
import sys
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

import numpy as np
import torch
from tabulate import tabulate

from xconform.devices.vulkan.device import VulkanDevice
from xconform.kernels import Call, DType, Layout, Problem, View

TARGETS = {("coopmat", DType.F16): 0.35, ("tiled", DType.F32): 0.5}
ROUNDS, LAUNCHES = 7, 10


def seconds(launch: Callable[[], object], event: Callable[[], Any], stream: Any) -> float:
    """On the device's clock. The first launch keeps it busy while the others are queued."""
    start, end = event(), event()
    launch()
    start.record(stream)
    for _ in range(LAUNCHES):
        launch()
    end.record(stream)
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3 / LAUNCHES


def measure(device: VulkanDevice, name: str, dtype: DType, side: int) -> tuple[float, float]:
    """The median seconds of the kernel and of cuBLAS, which take turns on the same data."""
    kernel = next(kernel for kernel in device.kernels() if kernel.name == name)
    dense = Layout.dense(side, side)
    problem = Problem(dtype, dtype, dense, dense, dense)
    if reason := kernel.refuses(problem):
        sys.exit(f"{name} cannot run on {device.facts.name}: {reason}")
    a, b, out = (
        View(dense.shape, dense.strides, buffer=device.allocate(dtype, dense.size), dtype=dtype)
        for _ in range(3)
    )
    data = np.random.default_rng(0).standard_normal((2, dense.size), np.float32).astype(dtype.numpy)
    device.upload(a.buffer, data[0])
    device.upload(b.buffer, data[1])
    left, right = torch.from_numpy(data).cuda().view(2, side, side)
    expected = torch.empty_like(left)
    ours = partial(
        seconds,
        partial(kernel.launch, Call(problem, a, b, out)),
        partial(device.streams.event, timing=True),
        device.streams.default(),
    )
    theirs = partial(
        seconds,
        partial(torch.mm, left, right, out=expected),
        partial(torch.cuda.Event, enable_timing=True),
        torch.cuda.current_stream(),
    )
    times = [(ours(), theirs()) for _ in range(ROUNDS)]
    device.download(out.buffer, data[0])
    got = torch.from_numpy(data[0]).cuda().view(side, side)
    error = float((got.double() - expected).norm() / expected.double().norm())
    if not error < 2.0**-dtype.bits + side * 2.0**-24:
        sys.exit(f"{name} differs from cuBLAS by a relative L2 of {error:.1e}")
    return median(t for t, _ in times), median(t for _, t in times)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--index", type=int, default=0, help="of the Vulkan device")
    parser.add_argument("--side", type=int, default=4096, help="M, N and K")
    options = parser.parse_args()
    device, flops = VulkanDevice(options.index), 2e-12 * options.side**3
    print(f"{device.facts.name}, {device.facts.driver}")
    print(f"cuBLAS on {torch.cuda.get_device_name()}, torch {torch.__version__}, tf32 off")
    torch.set_float32_matmul_precision("highest")
    rows = []
    for (name, dtype), target in TARGETS.items():
        ours, theirs = measure(device, name, dtype, options.side)
        rows.append((name, dtype, flops / ours, flops / theirs, theirs / ours, target))
    device.close()
    headers = ("kernel", "dtype", "TFLOP/s", "cuBLAS", "ratio", "target")
    print(tabulate(rows, headers, floatfmt=".3g"))
    return all(ratio >= target for *_, ratio, target in rows)


if __name__ == "__main__":
    sys.exit(not main())
