"""Bugs in Vulkan drivers."""

from xconform.conformance.known import KnownBug
from xconform.devices.vulkan.tiling import packed
from xconform.kernels import Problem

_TURNS = 65535 - 64  # the count is one for all loops of a shader, the epilogue's included


def _loops_too_long(problem: Problem) -> bool:
    """In software, `tiled` takes one vector load's worth of K in each turn."""
    return problem.k > _TURNS * packed(problem.dtype)


BUGS = [
    KnownBug(
        id="lavapipe-loop-limit",
        reason="lavapipe ends a shader's loops after 65,535 turns, which cuts a deep K short",
        cases="*/vulkan*/tiled*",
        package="llvmpipe",
        versions="==22.3.*",
        when=_loops_too_long,
        symptom="elements wrong",
    ),
]
