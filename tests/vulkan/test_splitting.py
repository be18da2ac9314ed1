"""Work is cut to the device's limits, which these tests shrink, and packed where that pays."""

from dataclasses import replace

import numpy as np
import pytest

from tests.vulkan.products import assert_exact
from tests.vulkan.recording import recorded
from xconform.conformance.engine.run.staging import Staged
from xconform.devices.vulkan import splitting
from xconform.devices.vulkan.gemm import Tiled
from xconform.devices.vulkan.pipelines import Pipelines
from xconform.kernels import DType, Problem
from xconform.kernels.arrangement import COLUMN, STEPPED

RECIPES = [
    {"size": (200, 136, 8)},
    {"size": (131, 150, 11), "b": COLUMN, "a.offset": 3, "bias": "full", "beta": 2.0},
    {"size": (3, 1500, 4), "b": COLUMN, "out": COLUMN},
    {"size": (9, 7, 5), "batch": ((17,), (17,)), "bias": "row per batch"},
    {"size": (9, 7, 5), "batch": ((2, 1, 3), (5, 1)), "call": "matmul"},
]


@pytest.fixture
def launches(monkeypatch):
    """The dispatches of each submission."""
    seen, record = [], Pipelines.record

    def watched(self, dispatches, commands):
        seen.append(dispatches)
        record(self, dispatches, commands)

    monkeypatch.setattr(Pipelines, "record", watched)
    return seen


@pytest.mark.parametrize("number", [0, 1], ids=["tiled", "coopmat"])
def test_pieces_keep_to_the_limits_and_add_up(device, launches, number):
    kernel = device.kernels()[number]
    kernel.can = replace(kernel.can, grid=(2, 3, 4), binding_bytes=4096, binding_alignment=256)
    for recipe in RECIPES:
        assert_exact(device, kernel, Problem.build(DType.F16, recipe))
    assert min(map(len, launches)) > 1
    for dispatch in (dispatch for dispatches in launches for dispatch in dispatches):
        assert np.less_equal(dispatch.grid, (2, 3, 4)).all()
        assert all(b.range <= 4096 and b.offset % 256 == 0 for b in dispatch.bindings)


@pytest.mark.parametrize("name", ["h200", "radeon-8060s", "mali-panvk"])
@pytest.mark.parametrize("dtype", [DType.F32, DType.F64])
@pytest.mark.parametrize("size", [(2, 2, 2**23 + 129), (8192, 8192, 4096), (16001, 16001, 3)])
def test_no_dispatch_is_long_enough_for_a_watchdog(name, dtype, size):
    can = replace(recorded(name), binding_bytes=2**32 - 1)
    problem = Problem.build(dtype, {"size": size})
    plan = (can, Tiled(can, None, None, None).tiling(problem), dtype)
    pieces = splitting.split(*plan, splitting.whole(problem, problem.layouts))
    parts = [part for piece in pieces for part in splitting.slices(*plan, piece)]
    assert sum(np.prod(part.sizes) for part in parts) == np.prod(size)
    assert max(splitting.seconds(*plan, part) for part in parts) <= 0.5
    assert max(part.sizes[splitting.K] for part in parts) < 2**19


@pytest.mark.parametrize("dtype", [DType.F16, DType.F32, DType.F64])
def test_a_large_gpu_takes_the_benchmarks_product_whole(dtype):
    can, problem = recorded("h200"), Problem.build(dtype, {"size": (4097, 4097, 4097)})
    tile = Tiled(can, None, None, None).tiling(problem)
    whole = splitting.whole(problem, problem.layouts)
    assert splitting.seconds(can, tile, dtype, whole) <= splitting.LONGEST_SECONDS


@pytest.fixture
def impatient(monkeypatch):
    """A watchdog that allows four turns of the loop over K, on four cores."""
    monkeypatch.setattr(splitting, "_turn_seconds", lambda *_: 0.04)


@pytest.mark.parametrize(
    ("number", "dtype"), [(0, DType.F64), (0, DType.BF16), (1, DType.F16), (1, DType.I8)]
)
def test_slices_of_k_add_up_in_submissions_of_their_own(device, launches, impatient, number, dtype):
    for recipe in (
        {"size": (40, 48, 136)},
        {"size": (41, 35, 131), "bias": "full", "alpha": 2.0, "beta": -2.0, "out": COLUMN},
        {"size": (9, 7, 99), "batch": ((2, 1), (3,)), "call": "matmul"},
    ):
        launches.clear()
        assert_exact(device, device.kernels()[number], Problem.build(dtype, recipe))
        assert len(launches) > 4


def test_slices_of_k_are_not_rounded_to_the_output_type(device, impatient):
    problem = Problem.build(DType.BF16, {"size": (1, 1, 256)})
    a, b = np.zeros((1, 256)), np.ones((256, 1))
    a[0, [0, 100, 255]] = 2**20, 1, -(2**20)
    assert Staged(device, problem, {"a": a, "b": b}).run(device.kernels()[0]) == 1


@pytest.mark.parametrize(
    ("size", "reason"),
    [
        ((2, 2, 2**25), "must each lie within 134217728 bytes"),
        ((2, 2**20, 64), "must each lie within 134217728 bytes"),
        ((2**15, 2**15, 1), "must fit one allocation of 2147483648 bytes"),
    ],
)
def test_what_no_cut_helps_is_refused(size, reason):
    kernel = Tiled(recorded("lavapipe-26"), None, None, None)
    assert reason in kernel.refuses(Problem.build(DType.F32, {"size": size}))


def test_an_operand_past_one_binding_is_taken():
    kernel = Tiled(recorded("lavapipe-26"), None, None, None)
    assert kernel.refuses(Problem.build(DType.F32, {"size": (2**20, 2, 64)})) is None


@pytest.mark.parametrize("dtype", [DType.F16, DType.I8])
@pytest.mark.parametrize(
    ("recipe", "copies"),
    [
        ({"size": (40, 48, 24)}, 0),
        ({"size": (40, 48, 24), "b.offset": 1}, 1),
        ({"size": (41, 43, 21), "a": COLUMN, "batch": ((3,), ()), "call": "matmul"}, 2),
        ({"size": (41, 43, 21), "a": STEPPED[0], "b": COLUMN, "batch": ((2,), (2,))}, 2),
        ({"size": (3, 43, 21)}, 0),
    ],
)
def test_coopmat_packs_what_is_unaligned_and_read_twice(device, launches, dtype, recipe, copies):
    assert_exact(device, device.kernels()[1], Problem.build(dtype, recipe))
    assert list(map(len, launches)) == [copies + 1]
