"""The operations beyond the dense product. Each gets the same rows, over its own axes."""

from collections.abc import Iterator
from itertools import product

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.plan.offers import offers
from xconform.conformance.engine.plan.sizes import PLAIN_SIZE
from xconform.conformance.engine.requirement import in_each_family, requirement
from xconform.conformance.engine.space.fitting import fit
from xconform.conformance.engine.verdicts import Unsupported
from xconform.conformance.gemm.graphs import check_graphs
from xconform.conformance.gemm.listed import check_listed_bugs
from xconform.kernels import DType
from xconform.kernels.arrangement import COLUMN
from xconform.kernels.operation import Axes, Recipe
from xconform.kernels.operations import Backward, Fused, Quantized
from xconform.kernels.operations.layer import Composed

_SIZES = (
    *(("K = 0",), ("M = 0",), ("N = 0",), ("M <= 32", "N <= 32", "K <= 256")),
    *((f"{side} >= 4097",) for side in "MNK"),
    ("M <= 64", "N >= 1024", "K >= 1024"),
    ("M >= 512", "N >= 512", "K >= 256"),
)


def _each_choice(axes: Axes) -> Iterator[Recipe]:
    return ({axis: x} for axis, choices in axes.items() for x in dict.fromkeys(choices))


def _within_reach(case: Case, axes: Axes) -> Axes:
    """A layer has the axes of every format. Drawing for those that it lacks would be wasted."""
    if not issubclass(case.fit.operation, Composed):
        return axes
    offered = {axis: [x.choice for x in some] for axis, some in offers(case.fit).items()}
    plain = {axis: case.fit.defaults.get(axis, choices[0]) for axis, choices in axes.items()}
    return {axis: [plain[axis], *offered[axis]] for axis in axes if axis in offered}


@in_each_family("gemm.{}.sizes", sizes="any")
def test_sizes(case: Case) -> None:
    """{} are right when plain, empty, tiny, deep, long, large and of a few rows."""
    if not case.given_sizes:
        case.attempt(case.fit.mix({"size": case.fit.snap(PLAIN_SIZE)}, {}))
        check_listed_bugs(case)
        case.search(*({"sizes": sizes} for sizes in _SIZES), shares=6, optional=True)
    case.search(shares=2)


@in_each_family("gemm.{}.options", sizes="any")
def test_options(case: Case) -> None:
    """{} are right with each of their options, alone and together."""
    case.search(*_each_choice(_within_reach(case, case.fit.operation.usual_axes)), shares=4)


@in_each_family("gemm.{}.layouts", sizes="any")
def test_layouts(case: Case) -> None:
    """{} are right with each operand in each layout and alignment."""
    axes, usual = case.fit.operation.axes, case.fit.operation.usual_axes
    case.search(*({axis: list(axes[axis][1:])} for axis in axes if axis not in usual), shares=4)


@in_each_family("gemm.{}.limits", beyond=True)
def test_limits(case: Case) -> None:
    """{} outside a library's limits are right or raise an error. They never crash."""
    if not case.kernel.validates:
        raise Unsupported("the kernel does not promise to check its operands")
    within, operation = fit(case.kernel, case.dtype, case.fit.operation), case.fit.operation
    sizes_within = [within.snap(size) for size in ((16, 256, 640), (32, 128, 256))]
    shorts = [x for x in _each_choice(operation.usual_axes) if any(y is True for y in x.values())]
    recipes: list[Recipe] = [{"size": sizes_within[0], **x} for x in _each_choice(operation.axes)]
    for size, side, step in product(sizes_within, range(3), (1, 2, 4, 8, 24)):
        beside = tuple(x + step * (i == side) for i, x in enumerate(size))
        recipes += [{"size": beside, **choice} for choice in ({}, *shorts)]
    recipes += [{"size": within.snap(x)} for x in ((0, 16, 32), (16, 0, 32))]
    lines = dict.fromkeys(filter(None, map(case.fit.line, recipes)))
    if not (outside := [line for line in lines if within.refuses(line.product)]):
        raise Unsupported("the kernel has no limits that a problem could be outside of")
    plain = within.mix({"size": within.snap(PLAIN_SIZE)}, {})  # or it might refuse everything
    case.drawn = [plain, *outside]


@in_each_family("gemm.{}.recorded", sizes="recorded")
def test_recorded(case: Case) -> None:
    """{} are right as they were recorded from a model."""
    own = (x for x in case.settings.recorded if type(x.product) is case.fit.operation)
    refusal = None
    for line in (line for line in own if line.product.dtype is case.dtype):
        try:
            mixed = case.fit.mix({"size": line.product.size}, line.recipe or {})
        except Unsupported as reason:
            refusal = reason
        else:
            case.attempt(case.subject.prices.economical(mixed))
    if refusal and not case.problems:
        raise refusal


_DYNAMIC_GRAPHS = {"quick": 3, "full": 12}
_SIZE, _SINGLE = (33, 40, 24), ((1,), (1,))
_GRAPHS: list[Recipe] = [
    {"activation": "relu", "bias": "row"},
    {"activation": "gelu", "bias": "row", "call": "linear", "b": COLUMN},
    {"activation": "relu", "bias": "Mx1", "alpha": 2.0, "beta": -1.0, "size": (24, 24, 24)},
    {"activation": "relu", "bias": "row", "used twice": True},
    {"activation": "", "bias": "full", "out_dtype": 1, "alpha": -2.0, "beta": 0.5},
    # Compilers rewrite products of one row, and tiny ones, as sums.
    {"activation": "", "bias": None, "batch": _SINGLE, "call": "matmul", "size": (1, 2, 2)},
    {"activation": "relu", "bias": None, "batch": ((3,), (3,)), "size": (1, 16, 40)},
]
_GRADIENTS: list[Recipe] = [
    {"gradient": "b", "call": "linear", "bias": "row", "batch": ((3,), ())},
    {"gradient": "c", "grad": COLUMN},
    {"gradient": "a", "autocast": True},
]


@requirement("gemm.fused.compiled", kernels="compiling", operation=Fused, dtypes=Fused.dtypes)
def test_compiled(case: Case) -> None:
    """A compiled product with an epilogue has the result and the type that it has in eager mode."""
    _each_of(case, _GRAPHS)
    _dynamic_graphs(case)


@requirement(
    "gemm.backward.compiled",
    kernels="compiling",
    operation=Backward,
    dtypes=(DType.F32, DType.BF16),
)
def test_compiled_backward(case: Case) -> None:
    """A compiled product has the gradients that it has in eager mode, under autocast too."""
    _each_of(case, _GRADIENTS)
    _dynamic_graphs(case)


@requirement(
    "gemm.quantized.compiled", kernels="compiling", operation=Quantized, dtypes=Quantized.dtypes
)
def test_compiled_weights(case: Case) -> None:
    """A product that is compiled with its integer weights is right, for one row and for many."""
    _each_of(case, [{"size": (1, 40, 256)}, {"size": (67, 33, 384)}])
    _each_of(case, [{"size": (5, 24, 256), "group": group} for group in (128, 0)])


def _each_of(case: Case, recipes: list[Recipe]) -> None:
    lines = (case.fit.line({"size": _SIZE, **recipe}) for recipe in recipes)
    for line in dict.fromkeys(filter(None, lines)):
        case.attempt(line)
    if not case.problems:
        raise Unsupported("the kernel takes none of these graphs")


def _dynamic_graphs(case: Case) -> None:
    if "dynamic" in case.kernel.compiled_variants(case.fit.operation.operation, case.dtype):
        count = _DYNAMIC_GRAPHS[case.settings.level]
        check_graphs(case, [{"variant": "dynamic"}], count)
