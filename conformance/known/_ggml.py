import platform
from typing import Any

import numpy as np

from xconform.conformance.known import index_of
from xconform.kernels import Kernel


def is_vulkans(kernel: Kernel) -> bool:
    return kernel.name.startswith("vulkan")


def product(device: Any, a: Any, **weights: Any) -> Any:
    """A @ B on the back end of that index, through ggml's C functions alone."""
    from xconform.devices.runtimes.alone.ggml import multiply

    n = weights["b"].shape[-1] if "b" in weights else len(weights["q"])
    out = np.full((*a.shape[:-1], n), 7, np.float32)
    multiply(index_of(device), 1, False, a, out, **weights)
    return out


def has_few_rows(problem: Any) -> bool:
    """Whether the Vulkan back end takes its matrix-vector shaders."""
    return bool(0 < problem.m <= (8 if problem.batches == 1 else 1))


def lacks_avx() -> bool:
    from xconform.devices.runtimes.alone.ggml import load

    return platform.machine() == "x86_64" and not load().ggml_cpu_has_avx()
