from typing import Any

from xconform.conformance.known import Errors, KnownBug, raised
from xconform.kernels import Problem
from xconform.reports.model.effects import ERROR


def trigger(problem: Problem) -> bool:
    return problem.batches > 65535


def witness(device: Any) -> Errors:
    """The batch is one dimension of the template's grid, which CUDA limits to 65,535."""
    import torch

    options: dict[str, Any] = {"max_autotune_gemm": True, "max_autotune_gemm_backends": "TRITON"}
    options["test_configs.max_mm_configs"] = 1
    product = torch.compile(lambda a, b: torch.bmm(a, b), dynamic=True, options=options)
    few, many = (
        [torch.ones(batch, *sides, device=device).half() for sides in ((4, 5), (5, 6))]
        for batch in (3, 65536)
    )
    product(*few)
    return raised(lambda: product(*many))


BUG = KnownBug(
    title="Inductor's Triton template for bmm cannot launch a batch past 65,535",
    package="torch",
    backends=("cuda",),
    kernel=lambda kernel: kernel.name == "inductor-triton",
    effect=ERROR,
    context="*",
    when="a batch of 65,536 or more",
    trigger=trigger,
    examples=["f16 4x6x5 allocate=yes batch=65536"],
    witness=witness,
)
