"""A large problem that is picked from a small one has the small one's answer, picked alike."""

import tracemalloc
from random import Random

import numpy as np
import pytest

from tests.doubles import AnyKernel, NumpyDevice
from tests.engine.test_doors import Negated
from xconform.conformance.engine.judge.exact import exact_answer
from xconform.conformance.known import torch_grouped_mm_gradient_strides
from xconform.devices.cpu import CpuDevice
from xconform.devices.pytorch.workbench import TorchWorkbench
from xconform.devices.workbench import Workbench
from xconform.kernels import Arithmetic, DType, Layout, Pace, Problem, View
from xconform.kernels.arrangement import ALIASED, COLUMN, PADDED
from xconform.kernels.dtypes import BASIC, FNUZ, bits, widen
from xconform.kernels.numbers import poison
from xconform.kernels.operations import (
    FAMILIES,
    Backward,
    BlockScaled,
    Grouped,
    GroupedBackward,
    Routed,
)
from xconform.kernels.picking import picked

OPERATIONS = {Problem: (*BASIC, *FNUZ), **{x: x.dtypes for x in FAMILIES}, Negated: (DType.F32,)}
every_operation = pytest.mark.parametrize("operation", OPERATIONS, ids=lambda x: x.operation)


def random_problems(operation, count):
    """Every dtype in turn, with sides under, at and over those of the small problem."""
    random, dtypes = Random(operation.operation), OPERATIONS[operation]
    for turn in range(count):
        chance = random.choice((0.1, 0.4))
        recipe = {
            axis: random.choice(choices)
            for axis, choices in operation.axes.items()
            if random.random() < (0.6 if axis in operation.common_axes else chance)
        }
        recipe["size"] = [random.choice((1, 2, 13, 14, 37, 48)) for _ in range(3)]
        if operation is BlockScaled:
            recipe["size"][turn % 2] = random.choice((1, 128, 129, 900))
        if operation is Problem:
            recipe["result scale"] = random.random() < 0.5
        yield operation.build(dtypes[turn % len(dtypes)], recipe)


def picked_problems(operation, count, rng):
    found = [(x, pick) for x in random_problems(operation, count) if (pick := picked(x, rng))]
    assert len(found) > count / 3
    return found


def held(problem, values):
    """The inputs in their own types."""
    return {x: np.asarray(value).astype(problem.dtype_of(x).numpy) for x, value in values.items()}


def wide(values):
    return {name: widen(np.asarray(value)) for name, value in values.items()}


def whole_numbers(problem, rng):
    return held(problem, problem.whole_numbers(rng, Arithmetic.standard(problem.dtype)))


def spread(pick, values):
    return {name: pick.spread(name, value) for name, value in values.items()}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="module")
def cpu():
    device = CpuDevice()
    yield device
    device.close()


@pytest.fixture(params=["host", "torch"])
def bench(request, cpu):
    """With small pieces, so that small problems have many."""
    found = Workbench(NumpyDevice()) if request.param == "host" else TorchWorkbench(cpu)
    found.piece = 1000
    return found


@every_operation
def test_the_reference_of_spread_inputs_is_the_spread_reference(operation, rng):
    for turn, (problem, pick) in enumerate(picked_problems(operation, 120, rng)):
        small, arithmetic = pick.small, Arithmetic.standard(problem.dtype)
        assert (type(small), small.depth) == (operation, problem.depth), problem
        draw = small.real_numbers if turn % 2 else small.whole_numbers
        values = wide(held(small, draw(rng, arithmetic)))
        for name, operand in small.operands.items():
            if turn % 3 == 0 and name in values and not operand.dtype.is_integer:
                odd = rng.choice([0, np.nan], operand.layout.shape)
                values[name] = np.where(rng.random(odd.shape) < 0.01, odd, values[name])
        large = spread(pick, values)
        assert all(x.shape == problem.layouts[name].shape for name, x in large.items()), problem
        for method in ("reference", "magnitude"):
            direct = np.broadcast_to(getattr(problem, method)(large), problem.out.shape)
            cheap = pick.spread("out", getattr(small, method)(values))
            np.testing.assert_allclose(cheap, direct, 1e-9, 1e-9, err_msg=f"{method}: {problem}")


@pytest.mark.parametrize(
    ("operation", "dtype", "recipe"),
    [
        (Problem, DType.BF16, {"batch": ((17,), ()), "bias": "full"}),
        (BlockScaled, DType.E4M3_BLOCK, {"lines": (1, 128)}),
        (BlockScaled, DType.MXFP8, {"scale storage": "swizzled"}),
        *((Grouped, DType.BF16, {"ragged": x, "groups": 257}) for x in ("M", "N", "")),
        (GroupedBackward, DType.BF16, {"ragged": "M", "groups": 257}),
    ],
)
def test_the_small_problem_does_not_grow_with_the_output(operation, dtype, recipe, rng):
    problem = operation.build(dtype, {"size": (50_000, 50_000, 50_000), **recipe})
    assert picked(problem, rng).small.out.size <= 5 * 13 * 13


def test_neighbours_differ_and_no_shift_by_whole_tiles_goes_unseen(rng):
    rows, _ = picked(Problem.build(DType.F32, {"size": (2**21, 1, 1)}), rng).picks["out"]
    assert sorted(rows[:13]) == list(range(13))
    assert (rows[1:] != rows[:-1]).all()
    for shift in (*range(2, 400), *(2**power for power in range(9, 21))):
        assert (rows[shift:] != rows[:-shift])[:2000].mean() > 0.8, shift


@pytest.mark.parametrize(
    ("operation", "recipe"),
    [
        *((Problem, {"a": arrangement}) for arrangement in ALIASED),
        (Problem, {"size": (20, 20, 0)}),
        (Problem, {"batch": ((8,), (8,)), "a.stack": "expanded", "b.stack": "expanded"}),
        (Backward, {"grad.uniform": True}),
    ],
)
def test_empty_operands_and_those_that_share_memory_are_not_picked(operation, recipe, rng):
    assert picked(operation.build(DType.F32, {"size": (20, 20, 20), **recipe}), rng) is None


def test_a_product_ragged_in_k_is_priced_once():
    size, pace = {"size": (512, 512, 4096)}, Pace(launch=0)
    dense = pace.seconds(Problem.build(DType.F32, size))
    for operation in (Grouped, GroupedBackward):
        problem = operation.build(DType.F32, {**size, "ragged": "K", "groups": 64})
        assert pace.seconds(problem) == pytest.approx(dense)


def fetched(device, view):
    """The memory of `view`, from its first element to its last, and its elements there."""
    flat = np.empty(view.span, view.dtype.numpy)
    device.download(view.buffer, flat, view.offset)
    return flat, Layout(view.shape, view.strides).over(flat)


def is_wrong(bench, result, pick, expected, allowed=0.0):
    return bench.answers([bench.compare(result, pick, expected, allowed)])[0]


def verdict(bench, problem, pick, got, expected, allowed=0.0):
    """Whether the bench flags an output that holds `got`."""
    out, dtype = problem.out, problem.out_dtype
    flat = np.zeros(out.offset + out.span, dtype.numpy)
    out.over(flat)[...] = got
    bench.device.upload(buffer := bench.device.allocate(dtype, flat.size), flat)
    result = View(out.shape, out.strides, out.offset, buffer=buffer, dtype=dtype)
    return is_wrong(bench, result, pick, expected, allowed)


@every_operation
def test_staged_operands_are_the_spread_ones_and_all_else_is_poison(bench, operation, rng):
    for problem, pick in picked_problems(operation, 40, rng):
        values = whole_numbers(pick.small, rng)
        call = bench.stage(problem, pick, values)
        for name, operand in problem.operands.items():
            view = getattr(call, name)
            assert Layout(view.shape, view.strides, view.offset) == operand.layout
            if name == "out" and getattr(call, "c", None) is view:
                continue
            flat, elements = fetched(bench.device, view)
            if not operand.unread:
                assert (bits(elements) == bits(pick.spread(name, values[name]))).all(), problem
                elements[...] = poison(operand.dtype)[0]
            assert (bits(flat) == bits(poison(operand.dtype))).all(), (name, problem)


@every_operation
def test_a_right_result_passes_and_one_wrong_element_does_not(bench, operation, rng):
    for problem, pick in picked_problems(operation, 30, rng):
        with np.errstate(over="ignore"):
            rounded = pick.small.reference(wide(whole_numbers(pick.small, rng)))
            rounded = rounded.astype(problem.out_dtype.numpy)
        got, expected = pick.spread("out", rounded).copy(), widen(rounded)
        defined = np.ones(got.shape, bool)
        if problem.undefined:
            got[problem.undefined], defined[problem.undefined] = np.nan, False
        assert not verdict(bench, problem, pick, got, expected), problem
        if defined.any():
            at = np.unravel_index(rng.choice(np.flatnonzero(defined)), got.shape)
            got[at] = 2 if got[at] == 1 else 1
            assert verdict(bench, problem, pick, got, expected), problem


@pytest.mark.parametrize("operation", [Problem, *FAMILIES], ids=lambda x: x.operation)
def test_a_sound_kernel_is_not_flagged(cpu, operation, rng):
    bench, kernel, dtype, checked = TorchWorkbench(cpu), cpu.native, OPERATIONS[operation][0], 0
    if operation in (BlockScaled, Routed):  # torch has none on the CPU
        bench, kernel = Workbench(NumpyDevice()), AnyKernel()
    home = next(
        choices
        for choices in operation.default_candidates(dtype)
        if not kernel.refuses(operation.build(dtype, {**choices, "size": (64, 64, 64)}))
    )
    for axis in operation.common_axes:
        for choice in dict.fromkeys(operation.axes[axis]):
            problem = operation.build(dtype, {**home, axis: choice, "size": (48, 32, 64)})
            is_spoiled = torch_grouped_mm_gradient_strides.BUG.covers(problem)
            if is_spoiled or kernel.refuses(problem) or not (pick := picked(problem, rng)):
                continue
            values = whole_numbers(pick.small, rng)
            kernel.launch(call := bench.stage(problem, pick, values))
            expected = exact_answer(kernel.arithmetic(dtype), pick.small, values)
            result = call.result or call.out
            assert not is_wrong(bench, result, pick, expected.right, expected.allowed), problem
            checked += 1
    assert checked > 3


@pytest.mark.parametrize("dtype", [DType.F32, DType.BF16, DType.I8, DType.E4M3])
@pytest.mark.parametrize("size", [(14, 14, 1), (150, 70, 33), (40, 200, 3000)])
def test_a_dropped_k_and_swapped_rows_are_flagged(bench, dtype, size, rng):
    problem = Problem.build(dtype, {"size": size, "b": COLUMN, "out": PADDED[0]})
    pick = picked(problem, rng)
    values = wide(whole_numbers(pick.small, rng))
    expected, large = pick.small.reference(values), spread(pick, values)
    got = problem.reference(large)
    assert not verdict(bench, problem, pick, got, expected)
    for k in (0, problem.k // 2, problem.k - 1):
        without = {**large, "a": np.where(np.arange(problem.k) == k, 0, large["a"])}
        assert verdict(bench, problem, pick, problem.reference(without), expected)
    if problem.k > 1:  # rows of one number may well be equal
        for row in (0, problem.m // 2, problem.m - 2):
            swapped = got.copy()
            swapped[[row, row + 1]] = got[[row + 1, row]]
            assert verdict(bench, problem, pick, swapped, expected)


@pytest.mark.parametrize(
    ("dtype", "got", "expected", "allowed", "wrong"),
    [
        (DType.F32, np.nan, np.nan, 0, False),
        (DType.F32, np.nan, np.nan, np.nan, False),
        (DType.F32, 1, np.nan, np.inf, True),
        (DType.F32, np.nan, 1, np.inf, False),
        (DType.F32, -np.inf, 1, np.inf, False),
        (DType.F32, np.inf, np.inf, np.inf, False),
        (DType.F32, np.inf, 1e39, 1e30, True),
        (DType.F32, -0.0, 0, 0, False),
        (DType.F32, 1, 1 + 2**-30, 0, True),
        (DType.F32, 1, 1 + 2**-30, 2**-30, False),
        (DType.F32, 1 + 2**-23, 1, 0.9 * 2**-23, True),
        (DType.F16, np.inf, np.inf, 1, False),
        (DType.F16, -np.inf, np.inf, 1, True),
        (DType.BF16, 256, 257, 1, False),
        (DType.BF16, 256, 257, 0.999, True),
        (DType.F64, 1 + 2**-52, 1, 0, True),
        (DType.F64, 1 - 2**-53, 1, 0.9 * 2**-53, True),
        (DType.F64, 1 + 2**-52, 1, 2**-52, False),
        (DType.I8, 2**30 + 1, 2**30, 0, True),
        (DType.I8, 2**30 + 1, 2**30, 0.9, True),
        (DType.I8, -(2**31), 5, np.inf, False),
        (DType.I8, 2**31 - 1, 2**31, 0, True),
        (DType.C64, 1 + 2j, 1 - 2j, 0, True),
        (DType.C64, 3 + 4j, 0, 5, False),
        (DType.C64, 3 + 4j, 0, 4.9, True),
        (DType.C64, 1j, 1j + 2**-30 * 1j, 2**-31, True),
        (DType.C64, np.nan, np.nan, 0, False),
        (DType.C128, np.inf, np.inf, 1, False),
        (DType.C128, 1j + 2**-52 * 1j, 1j, 0, True),
    ],
)
def test_an_element_is_judged_without_loss(bench, dtype, got, expected, allowed, wrong, rng):
    problem = Problem.build(dtype, {"size": (15, 20, 1)})
    assert verdict(bench, problem, picked(problem, rng), got, expected, allowed) is wrong


def test_each_element_has_its_own_allowance(bench, rng):
    problem = Problem.build(DType.F32, {"size": (70, 90, 1), "out": COLUMN})
    pick, allowed = picked(problem, rng), rng.integers(1, 100, (13, 13))
    got = pick.spread("out", allowed).copy()
    assert not verdict(bench, problem, pick, got, 0, allowed)
    got[-1, -1] += 1
    assert verdict(bench, problem, pick, got, 0, allowed)


def test_a_result_of_another_shape_or_type_is_wrong(bench, rng):
    problem = Problem.build(DType.F32, {"size": (20, 20, 1)})
    pick = picked(problem, rng)
    assert not verdict(bench, problem, pick, 0, 0)
    for dtype, size in ((DType.F16, (20, 20, 1)), (DType.F32, (20, 1, 1))):
        assert verdict(bench, Problem.build(dtype, {"size": size}), pick, 0, 0)


@pytest.mark.parametrize("recipe", [{}, {"a": COLUMN, "out": COLUMN}, {"batch": ((2,), (2,))}])
def test_no_temporary_is_as_large_as_an_operand(recipe, rng):
    problem = Problem.build(DType.F32, {"size": (2100, 2000, 1000), **recipe})
    bench, pick = Workbench(NumpyDevice()), picked(problem, rng)
    values = whole_numbers(pick.small, rng)
    bench.piece = 1 << 16
    bench.stage(problem, pick, values)  # allocates the buffers
    tracemalloc.start()
    try:
        call = bench.stage(problem, pick, values)
        assert is_wrong(bench, call.out, pick, pick.small.reference(values), 0.5)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < problem.m * problem.n * problem.out_dtype.itemsize / 4
