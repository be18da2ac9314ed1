"""The tuned kernels at their edges, on a Hopper GPU. The interpreter cannot run those in Gluon."""

import numpy as np
import pytest
import torch

from xconform.conformance.engine.judge.exact import assert_result
from xconform.conformance.engine.run.staging import Staged
from xconform.devices.registry import open_device
from xconform.kernels import DType, Problem
from xconform.kernels.arrangement import COLUMN, Arrangement
from xconform.kernels.operations import BlockScaled, Quantized

pytest.importorskip("triton")
pytestmark = pytest.mark.skipif(
    not torch.cuda.is_available() or torch.cuda.get_device_capability() != (9, 0),
    reason="needs an NVIDIA Hopper GPU",
)
# On 132 cores: small tiles in one wave and in three, and large tiles in one and in two.
SIZES = [(513, 520, 1090), (2050, 2312, 200), (1921, 1928, 64), (2810, 2808, 650)]
ODD = {"a": COLUMN, "b.offset": 1, "out": Arrangement(round_to=64)}
BLOCKS = {"short last block": True, "b": COLUMN}
PRODUCTS = [
    (Problem, "bf16", {}),
    (Problem, "f16", ODD | {"b": COLUMN}),
    (Problem, "e4m3", {"row scales": True, "b": COLUMN}),
    (Problem, "e5m2", ODD),
    (BlockScaled, "e4m3-block", BLOCKS),
    (BlockScaled, "e4m3-block", {"scale storage": "filled", "scale_b": COLUMN, "out_dtype": 2}),
]


@pytest.fixture(scope="module")
def kernel():
    device = open_device("cuda")
    yield next(kernel for kernel in device.kernels() if kernel.name == "triton")
    device.close()


def assert_exact(kernel, problem, *programs):
    """The second call repeats the launch of the first, where it can."""
    arithmetic = kernel.arithmetic(problem.dtype)
    values = problem.whole_numbers(np.random.default_rng(0), arithmetic)
    staged = Staged(kernel.device, problem, values)
    for _ in range(2):
        staged.fill({})
        assert_result(arithmetic, staged, staged.run(kernel))
    assert [launch.kernel.__name__ for launch in kernel._launches(staged.call)] == [*programs]


@pytest.mark.parametrize("size", SIZES, ids=str)
@pytest.mark.parametrize(("operation", "dtype", "recipe"), PRODUCTS)
def test_the_gemm(kernel, operation, dtype, recipe, size):
    assert_exact(kernel, operation.build(DType(dtype), recipe | {"size": size}), "gemm")


@pytest.mark.parametrize("zeros", ["", "added", "subtracted"])
@pytest.mark.parametrize(
    ("activations", "group", "size"),
    [("bf16", 128, (1, 16, 128)), ("bf16", 256, (19, 48, 2304)), ("f16", 0, (8, 272, 4224))],
)
def test_int4(kernel, activations, group, size, zeros):
    recipe = {"activations": activations, "group": group, "size": size, "zero points": zeros}
    assert_exact(kernel, Quantized.build(DType.W4A16, recipe), "int4")


@pytest.mark.parametrize(
    ("size", "recipe"),
    [
        ((3, 13531, 1032), {"b": COLUMN, "bias": "row"}),
        ((20, 13531, 1025), {}),
        ((9, 1030, 1032), {"b": COLUMN}),
        ((63, 1030, 1025), {"bias": "full"}),
    ],
    ids=str,
)
def test_a_few_rows(kernel, size, recipe):
    assert_exact(kernel, Problem.build(DType.BF16, recipe | {"size": size}), "fused")


def test_a_batch_of_long_products(kernel):
    problem = Problem.build(DType.BF16, {"size": (2048, 2048, 2048), "batch": ((2,), (2,))})
    assert_exact(kernel, problem, "gemm", "gemm")
