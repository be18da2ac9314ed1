"""The drawn problems and their data are themselves sound."""

import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.doubles import AnyKernel, NumpyDevice, device_with
from tests.running import make_case, run_case
from xconform.conformance.engine.judge.screen import check_huge
from xconform.conformance.engine.run.staging import Staged
from xconform.conformance.engine.settings import Settings
from xconform.conformance.engine.space.fitting import fit
from xconform.conformance.engine.space.line import Line
from xconform.conformance.engine.verdicts import Failure
from xconform.kernels import Arithmetic, DType, Layout, Pace, Problem
from xconform.kernels.arrangement import COLUMN
from xconform.kernels.dtypes import INPUTS
from xconform.kernels.operations.dense import AXES

SIDES = st.integers(0, 9)
PROBLEMS = st.builds(
    lambda dtype, size, choices: Problem.build(dtype, {**choices, "size": size}),
    st.sampled_from(INPUTS),
    st.tuples(SIDES, SIDES, SIDES | st.integers(100, 3000)),
    st.fixed_dictionaries({}, optional={a: st.sampled_from(c) for a, c in AXES.items()}),
)


def addresses(layout):
    return layout.over(np.arange(layout.offset + layout.span))


@given(PROBLEMS)
def test_no_two_outputs_share_memory(problem):
    assert np.unique(addresses(problem.out)).size == problem.out.size


@given(PROBLEMS)
def test_overlap_is_told_from_the_strides(problem):
    matrix = Layout(problem.a.shape[-2:], problem.a.strides[-2:])
    if matrix.size:
        assert matrix.overlaps == (np.unique(addresses(matrix)).size < matrix.size)


@settings(max_examples=200)
@given(PROBLEMS, st.floats(0, 1))
def test_partial_sums_of_whole_numbers_need_no_rounding(problem, part):
    case = make_case("gemm.plain", NumpyDevice(), problem.dtype)
    values = Staged(
        case.device, problem, problem.whole_numbers(case.rng, case.fit.arithmetic)
    ).values
    k = round(part * problem.k)
    for kept in (np.s_[:k], np.s_[:]):
        partial = {**values, "a": values["a"][..., kept], "b": values["b"][..., kept, :]}
        result = problem.reference(partial)
        assert np.array_equal(result.astype(problem.out_dtype.numpy).astype(float), result)


def test_each_k_of_a_thinned_product_reaches_some_output():
    case = make_case("gemm.plain", NumpyDevice(), "bf16")
    values = case.fit.plain(8, 8, 50_000).whole_numbers(case.rng, case.fit.arithmetic)
    a, b = (values[name].astype(float) for name in "ab")
    assert not a.all()
    assert (a.any(axis=0) & b.any(axis=1)).all()


def test_the_seed_alone_decides_the_problems():
    seeds = (1, 1, 2)
    draws = [run_case("gemm.shape.small", NumpyDevice(), settings=Settings(s)).draw for s in seeds]
    assert draws[0] == draws[1] != draws[2]


def test_given_shapes_replace_the_drawn_sizes():
    case = make_case("gemm.layout.padded", NumpyDevice(), settings=Settings(shapes=((5, 6, 7),)))
    case.requirement.test(case)
    case.finish()
    assert {(problem.m, problem.n, problem.k) for problem in case.problems} == {(5, 6, 7)}


@pytest.mark.parametrize("seed", range(5))
def test_every_seed_has_a_large_layer_of_each_kind(seed):
    device = device_with(origin="user", pace=lambda self, dtype: Pace(gflops=80))
    case = make_case("gemm.layers.large", device, "bf16", settings=Settings(seed))
    case.requirement.test(case)
    sizes = [line.product.size for line in case.drawn]
    assert any(m <= 8 and min(n, k) > 2048 for m, n, k in sizes)
    assert any(8 < m <= 512 and min(n, k) > 2048 for m, n, k in sizes)
    assert any(min(size) > 1024 for size in sizes)


def picky(self, problem):
    if problem.b.strides[-2] != 1:
        return "B must be column-major"
    return "K must be a multiple of 48" if problem.k % 48 or problem.n % 8 else None


def test_what_a_kernel_takes_is_found_by_asking():
    found = fit(device_with(refuses=picky).kernel, DType.F32)
    assert (found.defaults, found.multiples) == ({"b": COLUMN}, (1, 8, 48))


def test_a_picky_kernel_is_tested_on_what_it_takes():
    device = device_with(refuses=picky)
    tails, empty = (run_case(r, device) for r in ("gemm.shape.tails", "gemm.shape.empty"))
    assert (tails.status, empty.status) == ("pass", "pass")
    assert tails.problems > 20


def test_a_requirement_with_no_problem_taken_is_unsupported():
    record = run_case("gemm.batch.dense", device_with(refuses=lambda _, p: p.batch and "no batch"))
    assert (record.status, record.message) == ("unsupported", "no batch")


@pytest.mark.parametrize(
    "recipe",
    [
        {"size": (600, 3, 300)},
        {"size": (3, 600, 300), "b": COLUMN},
        {"size": (5, 7, 3), "batch": ((600,), (600,))},
    ],
)
def test_the_huge_check_passes_a_right_result_and_fails_a_wrapped_index(recipe):
    def wraps(self, call, result):
        flat = result.reshape(-1)
        call.out.buffer[: flat.size] = flat[np.arange(flat.size) % 1024]

    line = Line(Problem.build(DType.E4M3, recipe), picked=True)
    sound = make_case("gemm.huge", NumpyDevice(), "e4m3")
    check_huge(sound.subject, line)
    faulty = make_case("gemm.huge", device_with(store=wraps), "e4m3")
    with pytest.raises(Failure, match="is the first wrong element") as raised:
        check_huge(faulty.subject, line)
    place = tuple(map(int, re.findall(r"\d+", str(raised.value))))
    assert 1024 <= np.ravel_multi_index(place, line.product.out.shape) < 1030


@pytest.mark.parametrize(("ragged", "size"), [("M", (48, 600, 32)), ("K", (300, 400, 48))])
def test_the_huge_check_of_groups_fails_a_last_group_that_wraps_to_the_first(ragged, size):
    class Wraps(AnyKernel):
        def compute(self, problem, values):
            if ragged == "M":
                values["b"][-1] = values["b"][0]
            out = problem.reference(values)
            return out[[0, 1, 0]] if ragged == "K" else out

    recipe = {"size": size, "ragged": ragged, "groups": 3, "split": "even"}
    sound, faulty = (
        make_case("gemm.huge.grouped", NumpyDevice(kernel=x()), "e4m3") for x in (AnyKernel, Wraps)
    )
    check_huge(sound.subject, line := Line(sound.fit.problem(recipe), picked=True))
    with pytest.raises(Failure, match="first wrong element"):
        check_huge(faulty.subject, line)


@pytest.mark.parametrize(
    ("text", "dtype"),
    [(" FP16", "f16"), ("half", "f16"), ("torch.bfloat16", "bf16"), ("float8_e4m3fn", "e4m3")],
)
def test_usual_spellings_of_dtypes(text, dtype):
    assert DType.parse(text) == dtype


@pytest.mark.parametrize("dtype", INPUTS)
def test_the_standard_is_above_the_floor_and_a_half_accumulator_under_it(dtype):
    standard = Arithmetic.standard(dtype)
    assert not standard.below_floor(dtype)
    assert replace(standard, accumulator_bits=11).below_floor(dtype)
    assert replace(standard, keeps_activations=False).below_floor(dtype)


@pytest.mark.parametrize("row", ["gemm.values.nonfinite", "tolerance.probe.accumulator"])
@pytest.mark.parametrize("shape", [(8, 8, 0), (0, 8, 8)])
def test_an_empty_given_shape_has_no_values_to_check(row, shape):
    assert run_case(row, NumpyDevice(), settings=Settings(shapes=(shape,))).status == "unsupported"
