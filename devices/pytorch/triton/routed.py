"""Launches the Triton kernel for routed experts. This imports Triton."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import torch
import triton
from triton import cdiv

from xconform.devices.pytorch.tensors import tensor
from xconform.devices.pytorch.triton.launches import Launch
from xconform.kernels import DType
from xconform.kernels.operations import Routed
from xconform.kernels.reference.triton.routed import routed

_MOST_SCANNED = 512
# Whether these are 1 or multiples of 16 makes no difference to the code that is worth a compile.
_ANY = """scale_a scale_a_row scale_a_step scales zeros scales_expert scales_row scales_step
    slots bounds gates count slots_a_row slices share sharers adds subtracts has_gates"""


class Tiles(NamedTuple):
    slots: int
    columns: int
    stages: int = 1


INTERPRETED = Tiles(64, 128)
_PORTABLE = Tiles(32, 64)
# On Hopper, by the mean number of slots that an expert has. Each was the fastest of a few on the
# layers of benchmarks/routed.py. The narrow tile is for a product that would leave cores idle.
_NARROW, _FEW = Tiles(16, 64, stages=4), Tiles(16, 128, stages=4)
_SOME, _MANY_IN_INT4 = Tiles(64, 128, stages=3), Tiles(128, 64, stages=3)


@cache
def compiled(function: Any) -> Any:
    return triton.jit(function, do_not_specialize=_ANY.split())


def tiles_for(problem: Routed, cores: int, is_hopper: bool) -> Tiles:
    busy, slots, n, _ = problem.matrices
    if not is_hopper:
        return _PORTABLE
    is_int4 = problem.dtype is DType.W4A16
    if slots > _FEW.slots:
        return _MANY_IN_INT4 if is_int4 and slots > 512 else _SOME
    return _NARROW if is_int4 and busy * cdiv(n, _FEW.columns) < cores else _FEW


def run(call: Any, made: Callable[[Any], Any], tiles: Tiles, is_hopper: bool = False) -> None:
    """`made` makes a function into a kernel: compiled, or interpreted."""
    problem: Routed = call.problem
    given = {name: tensor(getattr(call, name)) for name in problem.operands}
    a, out, count = given["a"], given["out"], problem.m * problem.top_k
    if not problem.k:
        out.zero_()
        return
    adds_up = problem.summed and problem.top_k > 1
    each = out.new_empty(problem.m, problem.top_k, problem.n) if adds_up else out
    scans = is_hopper and problem.ids is not None and count <= _MOST_SCANNED and tiles.slots == 16
    slots, bounds = (given["ids"],) * 2 if scans else _sorted(problem, given)
    sharers = cdiv(problem.matrices[1] * 5 // 4, tiles.slots)
    kind = getattr(problem.layer, "zero_points", "")
    weights, share = _weights(problem, given)
    arguments = (
        *(a, a.stride(-2), *weights, slots, bounds, given.get("gates", _unread(out.device)), each),
        *(problem.n, count, 1 if problem.own_inputs else problem.top_k, problem.k // 128, share),
        *(sharers, int(kind == "added"), int(kind == "subtracted"), int("gates" in given)),
    )
    options: dict[str, Any] = {"INT4": problem.dtype is DType.W4A16, "PTX": is_hopper}
    options |= {"SCANNED": _MOST_SCANNED if scans else 0}
    options |= {"BLOCK_M": tiles.slots, "BLOCK_N": tiles.columns}
    options |= {"num_warps": 4, "num_stages": tiles.stages}
    programs = (problem.experts + 1) * cdiv(problem.n, tiles.columns) * sharers
    Launch(made(routed), (programs, 1, 1), arguments, options).run()
    if adds_up:
        torch.sum(each, 1, out=out)


def _weights(problem: Routed, given: dict[str, torch.Tensor]) -> tuple[tuple[object, ...], int]:
    """The arguments from `w` to `scales_step`, and `share`."""
    layer: Any = problem.layer
    if problem.dtype is DType.W4A16:
        q, scales = given["q"], given["scales"]
        tables = scales, given.get("zeros", scales), *scales.mT.stride()
        return (q, *q.stride()[:2], scales, 0, 0, *tables), max((layer.group or layer.k) // 128, 1)
    b, left, right = given["b"].mT, given["scale_a"], given["scale_b"]
    tables = left, *left.stride()[-2:], right, right, *right.stride()
    return (b, *b.stride()[:2], *tables), 1


def _sorted(problem: Routed, given: dict[str, torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
    """The slots by expert, and the bounds of each expert's. Nothing is read back to the host."""
    place = given["a"].device
    if not problem.ids:
        bounds = torch.nn.functional.pad(given["offsets"], (2, 0)).long()
        return torch.arange(problem.m, device=place), bounds
    ids, slots = given["ids"].flatten().sort()
    experts = torch.arange(-1, problem.experts + 1, dtype=ids.dtype, device=place)
    return slots, torch.searchsorted(ids, experts)


@cache
def _unread(place: torch.device) -> torch.Tensor:
    """In place of routing weights. It only has their type."""
    return torch.empty(1, device=place)
