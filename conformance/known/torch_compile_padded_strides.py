from typing import Any

from xconform.conformance.known import KnownBug, shows
from xconform.kernels import Problem
from xconform.reports.model.effects import WRONG


def trigger(problem: Problem) -> bool:
    return problem.n * problem.out_dtype.itemsize % 16 != 0


def witness(device: Any) -> bool:
    """The option makes it pad without first timing whether that pays."""
    import torch

    a, b = (torch.ones(sides, device=device).bfloat16() for sides in ((67, 139), (139, 43)))
    product = torch.compile(lambda a, b: torch.mm(a, b), options={"force_shape_pad": True})
    return shows("the strides of a 67x43 result", product(a, b).stride(), (a @ b).stride(), (48, 1))


BUG = KnownBug(
    title="torch.compile returns a product that it has padded with the padding in its strides",
    package="torch",
    backends=("cuda",),
    kernel=lambda kernel: kernel.name == "inductor",
    effect=WRONG,
    context="compared with eager mode",
    shows=["other strides"],
    when="Inductor pads N to a multiple of 16 bytes",
    trigger=trigger,
    witness=witness,
)
