from typing import Any

from xconform.conformance.known import EVERY_BACKEND, KnownBug, shows
from xconform.kernels import Problem
from xconform.reports.model.effects import ANYWHERE, WRONG


def trigger(problem: Problem) -> bool:
    return bool(problem.c and problem.alpha and problem.beta)


def witness(device: Any) -> bool:
    """It comes of AOTAutograd's cache, whose key leaves out the scalar that was baked in."""
    import torch

    torch.compiler.reset()  # an earlier graph may have made the scalar a constant

    @torch.compile
    def product(a: Any, b: Any, c: Any, scalar: float) -> Any:
        return torch.addmm(c * scalar, a, b, alpha=scalar / 2)

    a, b, c = (torch.ones(32, 32, device=device) for _ in "abc")
    got = [product(a, b, c, scalar)[0, 0].item() for scalar in (0.5, 1.0, 2.0, 4.0)]
    return shows("out[0, 0] for scalars of 0.5, 1, 2 and 4", got, right=[8.5, 17, 34, 68])


BUG = KnownBug(
    title="torch.compile keeps an old alpha that comes from a scalar which is used twice",
    link="https://github.com/pytorch/pytorch/issues/197889",
    package="torch",
    backends=EVERY_BACKEND,
    kernel=lambda kernel: kernel.name == "inductor",
    effect=WRONG,
    context="variant scalar-used-twice",
    when="from the third value of the scalar on",
    shows=["wrong numbers", *ANYWHERE],
    ordinary=True,
    trigger=trigger,
    examples=[
        "f32 33x40x24 allocate=yes bias=full alpha=0.5 beta=2 history=after-other-scalars "
        "variant=scalar-used-twice"
    ],
    witness=witness,
)
