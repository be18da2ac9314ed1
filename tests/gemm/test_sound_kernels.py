"""Kernels that are right, and sum in other orders or declare less, raise no alarm."""

from dataclasses import replace

import numpy as np
import pytest

from tests.doubles import AnyKernel, NumpyDevice, NumpyKernel, cut
from tests.running import run_case
from xconform.conformance.catalogue import catalogue
from xconform.conformance.engine.judge.exact import exact_answer
from xconform.conformance.engine.settings import Settings
from xconform.conformance.engine.space.line import Line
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
        run_case(r.id, device, dtype, settings=Settings(effort=0.4))
        for r in catalogue().values()
        if r.chapter in ("gemm", "tolerance")
        and r.sizes not in ("given", "recorded", "problem")
        and r.level == "quick"
        and r.kernels != "compiling"
        and r.operation.operation == "dense"
        and dtype in r.dtypes
    ]
    assert [r.message for r in records if r.status not in ("pass", "unsupported")] == []
    assert sum(r.status == "pass" for r in records) > 0.8 * len(records)


class AddsAfterwards(NumpyKernel):
    """Rounds the product before it adds C, and does not declare that."""

    def multiply(self, call, a, b):
        return (a @ b).astype(call.out.dtype.numpy).astype(np.float32)


@pytest.mark.parametrize(
    ("problem", "status"),
    [
        ("1x500x2 bias=scalar call=linear-of-vectors", "pass"),
        ("500x1x2 bias=scalar call=linear-of-vectors", "pass"),
        ("1x500x2 batch=2 bias=row call=linear", "pass"),
        ("1x500x2 bias=row call=linear", "fail"),
    ],
)
def test_only_a_linear_of_two_matrices_must_round_once(problem, status):
    settings = Settings(given=(Line.parse(f"f16 {problem} values=normal"),))
    record = run_case(
        "gemm.problem", NumpyDevice(kernel=AddsAfterwards()), "f16", settings=settings
    )
    assert record.status == status


class DropsNan(AnyKernel):
    """Its ReLU is IEEE 754's maximumNumber, as `fmaxf` is."""

    def compute(self, problem, values):
        if problem.activation != "relu":
            return problem.reference(values)
        y = replace(problem, activation="", used_twice=False).reference(values)
        return np.fmax(y, 0) + y if problem.used_twice else np.fmax(y, 0)


class Int8Activations(AnyKernel):
    def arithmetic(self, dtype):
        return replace(Arithmetic.standard(dtype), keeps_activations=False)

    def compute(self, problem, values):
        step = np.abs(values["a"]).max(-1, keepdims=True, initial=0) / 127
        rounded = np.rint(values["a"] / np.where(step, step, 1)) * step
        return problem.reference({**values, "a": rounded})


@pytest.mark.parametrize(
    ("kernel", "requirement", "dtype", "status"),
    [
        (DropsNan, "gemm.values.nonfinite.fused", "bf16", "pass"),
        (Int8Activations, "gemm.values.zeros.quantized", "w4a16", "pass"),
        (Int8Activations, "gemm.state.quantized", "w8a16", "pass"),
        (Int8Activations, "gemm.values.nonfinite.quantized", "w4a16", "unsupported"),
        (AnyKernel, "gemm.values.nonfinite.block-scaled", "mxfp4", "pass"),
    ],
)
def test_special_values_ask_no_more_than_a_kernel_promises(kernel, requirement, dtype, status):
    record = run_case(requirement, NumpyDevice(kernel=kernel()), dtype)
    assert record.status == status, record.message


def test_an_experts_result_may_overflow_where_the_sum_would_not():
    line = Line.parse("routed f16 1x1x1 routing=top2 experts=2 sum=yes")
    values = {"a": np.full((1, 1), 300.0), "b": np.array([300.0, -299]).reshape(2, 1, 1)}
    values["ids"] = np.array([[0.0, 1]])
    expected = exact_answer(Arithmetic.standard(line.product.dtype), line.product, values)
    assert expected.right == 300
    expected.verify(np.full((1, 1), np.nan, np.float16))
