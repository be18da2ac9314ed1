"""The operations beyond the dense product. Each gets the same rows, over its own axes."""

from collections.abc import Iterator
from itertools import pairwise, product
from random import Random

from xconform.conformance.engine import sizes
from xconform.conformance.engine.case import Case
from xconform.conformance.engine.drawing import check_drawn
from xconform.conformance.engine.exact import exact
from xconform.conformance.engine.fitting import fit
from xconform.conformance.engine.requirement import in_each_family, requirement
from xconform.conformance.engine.verdicts import Unsupported
from xconform.kernels import DType
from xconform.kernels.arrangement import COLUMN
from xconform.kernels.operation import Axes, Recipe, Size
from xconform.kernels.operations import Backward, Fused, Quantized


def _each_choice(axes: Axes) -> Iterator[Recipe]:
    return ({axis: x} for axis, choices in axes.items() for x in dict.fromkeys(choices))


@in_each_family("gemm.{}.sizes", sizes="any")
def test_sizes(case: Case) -> None:
    """{} are right when plain, empty, tiny, ragged, deep, long and of a few rows."""
    check_drawn(case, exact, sizes=[sizes.PLAIN_SIZE, (1, 256, 1024), (16, 16, 0)], vary={})
    for kind, seconds in ((sizes.any_size, 0.2), (sizes.middling, 0.1), (sizes.empty, 0.03)):
        check_drawn(case, exact, sizes=kind, seconds=seconds)
    odd = case.random.randrange(1, 64, 2)
    check_drawn(case, exact, sizes=[(4096 + odd, 16, 32), (5, 512, 640)])
    long = [(2**15 + odd, 16, 16), (8, 2**15 + odd, 16), (8, 16, 2**15 + odd), (8, 16, 4096 + odd)]
    for form in case.fit.operation.forms():
        check_drawn(case, exact, form, sizes=[(4096 + odd, 16, 32), *long], vary={})
        check_drawn(case, exact, form, sizes=[(4096 + odd, 256, 256)], vary={})
    # A few rows times a large weight, in an even and an odd number of groups along K.
    rows = [case.random.randint(low + 1, high) for low, high in pairwise((0, 1, 8, 16, 32, 64))]
    decode = [(m, 1024, 4096 + 32 * (i % 2)) for i, m in enumerate(rows)]
    check_drawn(case, exact, sizes=decode, vary={}, seconds=0.4)


@in_each_family("gemm.{}.options", sizes="any")
def test_options(case: Case) -> None:
    """{} are right with each of their options, alone and together."""
    # The same few sizes come again and again, which finds a cache whose key omits an option.
    few = [(48, 32, 384), (133, 144, 640), (1300, 16, 32)]
    few += [sizes.small(case.random), sizes.tails(case.random)]
    choices = list(_each_choice(case.fit.operation.usual_axes))
    check_drawn(case, exact, *choices, sizes=sizes.small, seconds=0.15)
    check_drawn(case, exact, *choices, sizes=lambda random: random.choice(few), seconds=0.4)
    check_drawn(case, exact, *choices, sizes=lambda random: (random.randint(1, 48), 256, 256))


@in_each_family("gemm.{}.layouts", sizes="any")
def test_layouts(case: Case) -> None:
    """{} are right with each operand in each layout and alignment."""
    operation = case.fit.operation
    own = {axis: x for axis, x in operation.axes.items() if axis not in operation.usual_axes}
    variants = [{axis: list(choices[1:])} for axis, choices in own.items()]
    check_drawn(case, exact, *variants, sizes=_roomy, seconds=0.3)
    check_drawn(case, exact, sizes=sizes.small, vary=operation.axes, seconds=0.1)


def _roomy(random: Random) -> Size:
    """With several groups or blocks along K, so that a table of scales has a layout."""
    m, n, _ = sizes.small(random)
    return m, n, random.choice((64, 96, 256, 384))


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
    problems = dict.fromkeys(filter(None, map(case.fit.takes, recipes)))
    if not (outside := list(filter(within.refuses, problems))):
        raise Unsupported("the kernel has no limits that a problem could be outside of")
    plain = within.plain(*sizes.PLAIN_SIZE)  # or it might refuse everything
    case.drawn = [(problem, exact, True) for problem in (plain, *outside)]


@in_each_family("gemm.{}.recorded", sizes="recorded")
def test_recorded(case: Case) -> None:
    """{} are right as they were recorded from a model."""
    own = (x for x in case.settings.recorded if type(x) is case.fit.operation)
    refusal = None
    for problem in (problem for problem in own if problem.dtype is case.dtype):
        try:
            case.attempt(case.fit.mix({"size": problem.size}, vars(problem)["recipe"]), exact)
        except Unsupported as reason:
            refusal = reason
    if refusal and not case.problems:
        raise refusal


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


@requirement(
    "gemm.backward.compiled",
    kernels="compiling",
    operation=Backward,
    dtypes=(DType.F32, DType.BF16),
)
def test_compiled_backward(case: Case) -> None:
    """A compiled product has the gradients that it has in eager mode, under autocast too."""
    _each_of(case, _GRADIENTS)


@requirement(
    "gemm.quantized.compiled", kernels="compiling", operation=Quantized, dtypes=Quantized.dtypes
)
def test_compiled_weights(case: Case) -> None:
    """A product that is compiled with its integer weights is right, for one row and for many."""
    _each_of(case, [{"size": (1, 40, 256)}, {"size": (67, 33, 384)}])
    _each_of(case, [{"size": (5, 24, 256), "group": group} for group in (128, 0)])


def _each_of(case: Case, recipes: list[Recipe]) -> None:
    problems = (case.fit.takes({"size": _SIZE, **recipe}) for recipe in recipes)
    for problem in dict.fromkeys(filter(None, problems)):
        case.attempt(problem, exact)
    if not case.problems:
        raise Unsupported("the kernel takes none of these graphs")
