"""Kernels that are right, and sum in other orders or declare less, raise no alarm."""

from dataclasses import replace

import numpy as np
import pytest

from tests.doubles import NumpyDevice, NumpyKernel, cut
from tests.running import run_case
from xconform.conformance.catalogue import catalogue
from xconform.kernels import Arithmetic, Pace


class Blocked(NumpyKernel):
    """Sums K in blocks. A subclass says how the blocks are ordered and added."""

    declared = ()

    def pace(self, dtype):
        return Pace(gflops=0.5, launch=0.02)

    def arithmetic(self, dtype):
        return replace(Arithmetic.standard(dtype), **dict(self.declared))

    def multiply(self, call, a, b):
        size = max(a.shape[-1] // 24, 1)
        parts = [
            a[..., k : k + size] @ b[..., k : k + size, :] for k in range(0, a.shape[-1], size)
        ]
        return self.add(call, parts) if parts else a @ b


class Backwards(Blocked):
    def add(self, call, parts):
        return sum(reversed(parts))


class Pairwise(Blocked):
    def add(self, call, parts):
        half = len(parts) // 2
        return self.add(call, parts[:half]) + self.add(call, parts[half:]) if half else parts[0]


class Atomic(Blocked):
    """Another order in each run."""

    rng = np.random.default_rng(0)

    def add(self, call, parts):
        return sum(parts[i] for i in self.rng.permutation(len(parts)))


class MatrixUnit(Blocked):
    """Truncates its inputs to tf32 and its running sum, and flushes subnormal inputs."""

    declared = (("input_bits", 11), ("nearest", False), ("subnormals", False))

    def pace(self, dtype):
        return Pace(gflops=0.1, launch=0.02)

    def load(self, call, name):
        x = super().load(call, name)
        return cut(np.where(np.abs(x) < 2.0**-126, 0, x), 11) if name in "ab" else x

    def add(self, call, parts):
        total = np.zeros(())
        for part in parts:
            total = cut(total + part.astype(np.float64), 24)
        return total


class NarrowSplitK(Blocked):
    """Rounds two partial sums to the output type, and their sum again before C is added."""

    declared = (("full_partials", False), ("rounds_once", False))

    def add(self, call, parts):
        def narrow(x):
            return np.asarray(x).astype(call.out.dtype.numpy).astype(np.float32)

        return narrow(narrow(sum(parts[::2])) + narrow(sum(parts[1::2])))


@pytest.mark.parametrize(
    ("kernel", "dtype"),
    [
        (Backwards, "f32"),
        (Backwards, "i8"),
        (Pairwise, "f64"),
        (Pairwise, "e4m3"),
        (Atomic, "f16"),
        (Atomic, "e5m2"),
        (MatrixUnit, "f32"),
        (NarrowSplitK, "bf16"),
    ],
)
def test_sound_kernel_passes(kernel, dtype):
    device = NumpyDevice(kernel=kernel())
    records = [
        run_case(r.id, device, dtype)
        for r in catalogue().values()
        if r.chapter in ("gemm", "tolerance")
        and r.sizes not in ("given", "recorded")
        and r.level == "quick"
        and r.kernels != "compiling"
        and r.operation.operation == "dense"
        and dtype in r.dtypes
    ]
    assert [r.message for r in records if r.status not in ("pass", "unsupported")] == []
    assert sum(r.status == "pass" for r in records) > 0.8 * len(records)
