"""The shapes that libraries write special kernels for, because models are made of them."""

from itertools import pairwise

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.plan.planner import Slice
from xconform.conformance.engine.requirement import requirement
from xconform.kernels.arrangement import COLUMN
from xconform.kernels.operations.dense import BROADCASTS

_LINEAR: Slice = {"b": COLUMN, "bias": "row"}
_ROUND = ("N % 256 = 0", "K % 256 = 0")  # as the weights of most models are
# Kernels for decoding go by how many tiles of 8 or 16 rows there are.
_FEW_ROWS = [(f"M >= {x + 1}", f"M <= {y}") for x, y in pairwise((0, 1, 8, 16, 32, 48, 64, 128))]


def _with_and_without_bias(*sizes: str) -> list[Slice]:
    return [{"sizes": sizes}, {"sizes": sizes, **_LINEAR}]


@requirement("gemm.layers.decode")
def test_decode(case: Case) -> None:
    """A few rows times a large weight are right, as in a decoder, plain and as a linear layer."""
    sizes = (
        (*rows, "N >= 1024", "K >= 1024", *more) for rows in _FEW_ROWS for more in ((), _ROUND)
    )
    case.search(*(part for some in sizes for part in _with_and_without_bias(*some)), shares=5)


@requirement("gemm.layers.other")
def test_other_layers(case: Case) -> None:
    """Products shaped like projections, logits, convolutions and attention heads are right."""
    projections = _with_and_without_bias("M >= 257", "N >= 128", "K >= 128")
    projections += _with_and_without_bias("M >= 129", "N >= 256", "K >= 256", *_ROUND)
    logits = {"sizes": ("M >= 16", "N >= 32769", "K >= 16")}
    convolutions = {"sizes": ("M >= 32769", "N >= 16", "K >= 16")}
    heads = {"batch": list(BROADCASTS[-4:]), "sizes": ("N >= 64", "K >= 64")}
    case.search(*projections, heads, shares=2)
    case.search(logits, convolutions, shares=3, optional=True)


@requirement("gemm.layers.large", skips_reference=True)
def test_large_layers(case: Case) -> None:
    """Layers of a model's size are right from one row to thousands, with each usual epilogue."""
    case.search({"sizes": ("M >= 1", "N >= 2049", "K >= 2049")}, shares=4)
    layers = ({"sizes": (*rows, "N >= 4096", "K >= 4096")} for rows in _FEW_ROWS)
    case.search(*layers, shares=7, optional=True)
    case.search({"sizes": ("M >= 1025", "N >= 1025", "K >= 1025")}, shares=3, optional=True)
