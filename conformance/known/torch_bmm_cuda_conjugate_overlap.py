from typing import Any

from xconform.conformance.known import KnownBug, in_dtypes, shows
from xconform.kernels import Layout
from xconform.kernels.operations import Complex
from xconform.reports.model.effects import ANYWHERE, WRONG


def _two_unit_strides(layout: Layout) -> bool:
    steps = layout.strides_as(len(layout.shape))
    return 1 in steps[:-2] and 1 in layout.strides[-2:]


def trigger(problem: Complex) -> bool:
    factors = (name for name in "ab" if name in problem.conjugated)
    return any(_two_unit_strides(problem.layouts[name]) for name in factors)


def witness(device: Any) -> bool:
    """torch copies the view to resolve it, and still takes the view's layout for the copy's."""
    import torch

    a = (torch.arange(8, device=device) + 0j).as_strided((2, 2, 3), (1, 4, 1)).conj()
    identity = torch.eye(3, dtype=a.dtype, device=device).repeat(2, 1, 1)
    got, right = torch.bmm(a, identity).real.tolist(), a.real.tolist()
    return shows("A times the identity", got, right)


BUG = KnownBug(
    title="torch.bmm on CUDA misreads a conjugate view whose matrices overlap",
    package="torch",
    backends=("cuda",),
    operations=("complex",),
    effect=WRONG,
    context="*",
    when="a conjugate factor that has a stride of 1 both along its batch and within a matrix",
    shows=["wrong numbers", *ANYWHERE],
    trigger=trigger,
    examples=in_dtypes(
        "c64 c128",
        "complex {} 1x2x3 conjugate-a=yes batch=2 call=matmul a=column-major+overlapping "
        "a.stack=interleaved",
    ),
    witness=witness,
)
