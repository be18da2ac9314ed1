"""The requirements of the suite."""

import importlib
from functools import cache
from pathlib import Path

from xconform.conformance.engine.requirement import Requirement, requirement_of
from xconform.kernels.operations import FAMILIES
from xconform.reports.model.results import CHAPTERS

LIKELIEST = (
    *("gemm.plain", "gemm.shape.small", "gemm.shape.tails", "gemm.shape.vectors"),
    *("tolerance.probe.input-bits", "tolerance.rounded", "gemm.shape.aligned", "gemm.shape.deep"),
    *("gemm.shape.empty", "gemm.shape.tiles", "gemm.layout.", "gemm.alignment", "gemm.batch."),
    *("gemm.epilogue.", "gemm.output.", "gemm.combined", "gemm.state.buffers", "gemm.state.seq"),
    *("tolerance.bound.random", "tolerance.probe.accumulator", "gemm.values."),
    *("tolerance.range.results", "gemm.state.shared-input", "gemm.layers."),
    *(f"gemm.{one.operation}." for one in FAMILIES),
    *(f"gemm.state.{one.operation}" for one in FAMILIES),
    *(f"tolerance.bound.{one.operation}" for one in FAMILIES),
    *(
        "tolerance.bitwise",
        "tolerance.probe.",
        "gemm.sweep",
        "gemm.fence",
        "stream.kernel.given-stream",
    ),
)
"""The beginnings of the ids of the rows that a new kernel fails most often, in that order."""


def likelihood(id: str) -> int:
    """Its place among those. `len(LIKELIEST)` if it is not."""
    return next((i for i, start in enumerate(LIKELIEST) if id.startswith(start)), len(LIKELIEST))


@cache
def catalogue() -> dict[str, Requirement]:
    """Every requirement of the suite by id, chapter by chapter."""
    found: dict[str, Requirement] = {}
    for chapter in CHAPTERS:
        for file in sorted((Path(__file__).parent / chapter).glob("test_*.py")):
            module = importlib.import_module(f"xconform.conformance.{chapter}.{file.stem}")
            found |= {r.id: r for r in map(requirement_of, vars(module).values()) if r}
    return found
