"""Launches the kernel `triton` through the npu plugin, and stops where CANN's compiler starts.

Prints, as JSON, the products and loads of a small and a large problem in each dtype that it claims.
"""

import json
import re
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import torch

from xconform.conformance.engine.run.staging import Staged
from xconform.devices import registry
from xconform.devices.pytorch.toolchain import Dot
from xconform.devices.pytorch.triton import kernel as triton_kernel
from xconform.kernels import Layout, Problem
from xconform.kernels.dtypes import INPUTS

LOWERED = []
"""Kernels as linalg, which is what CANN's bishengir-compile takes."""


def stop_at_linalg(device):
    import triton
    from triton.backends.compiler import GPUTarget

    target = GPUTarget("npu", device.facts.name, 0)
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=torch.npu.current_device,
            get_current_stream=lambda index: 0,
            get_current_target=lambda: target,
        )
    )
    backend = triton.backends.backends["ascend"].compiler
    add_stages = backend.add_stages

    def stop(linalg, metadata):
        LOWERED.append(linalg)
        raise RuntimeError("there is no CANN here")

    def without_cann(self, stages, options):
        add_stages(self, stages, options)
        stages["npubin"] = stop

    backend.add_stages = without_cann


def lowers(place, dtype):
    from xconform.devices.pytorch.triton import trial

    with suppress(Exception):
        trial.dot_code(place, dtype)
    return Dot(None if LOWERED and "linalg.matmul" in LOWERED.pop() else "it does not lower")


def square(dtype, side):
    return Problem(dtype, dtype.outputs[0], *[Layout.dense(side, side)] * 3)


def products(device, kernel, problem):
    ones = np.ones(problem.a.shape)
    try:
        Staged(device, problem, {"a": ones, "b": ones}).launch(kernel)
    except Exception:
        if not LOWERED:
            raise
    linalg = LOWERED.pop()
    return {
        "products": re.findall(r"linalg\.matmul.*", linalg),
        "inner strides": re.findall(r"memref\.copy .*?strided<\[[^,\]]+, ([^,\]]+)\]", linalg),
    }


if __name__ == "__main__":
    device = registry.open_device("npu")
    (kernel,) = (kernel for kernel in device.kernels() if kernel.name == "triton")
    stop_at_linalg(device)
    triton_kernel.triton_fault = lambda place: None  # its trial would stop there too
    triton_kernel.triton_dot = lowers
    found = {}
    for dtype in INPUTS:
        if not kernel.refuses(square(dtype, 32)):
            found[dtype] = [products(device, kernel, square(dtype, side)) for side in (33, 512)]
    print(json.dumps(found))
