"""The two GEMM kernels: `tiled` on ordinary arithmetic units and `coopmat` on matrix units."""

from __future__ import annotations

import struct
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from xconform.devices.vulkan import splitting, tiling
from xconform.devices.vulkan.capabilities import Capabilities
from xconform.devices.vulkan.pipelines import SPIRV, Binding, Dispatch, Pipelines, Variant
from xconform.devices.vulkan.scheduler import Scheduler
from xconform.devices.vulkan.splitting import Piece
from xconform.devices.vulkan.tiling import Tiling
from xconform.kernels import Arithmetic, Call, DType, Kernel, Pace, Problem, View
from xconform.kernels.kernel import Route

_OPERANDS = ("a", "b", "c", "out")  # in the order of the bindings
_SCALARS = {DType.F64: "dd", DType.I8: "ii"}
_GFLOPS = {"software": 0.35, "discrete": 2000.0}


class ShaderKernel(Kernel):
    """A shader that is built on gemm.glsl."""

    origin = "reference"

    def __init__(self, can: Capabilities, scheduler: Scheduler, pipelines: Pipelines) -> None:
        self.can, self._scheduler, self._pipelines = can, scheduler, pipelines

    @abstractmethod
    def tiling(self, dtype: DType) -> Tiling:
        """For a dtype that it takes."""

    def refuses(self, problem: Problem) -> str | None:
        if problem.dtype not in tiling.STORAGE_FEATURES:
            return f"there is no shader for {problem.dtype}"
        if problem.dtype.is_integer and (problem.alpha % 1 or problem.beta % 1):
            return "alpha and beta must be whole numbers"
        lacking = tiling.lacking(self.can, *tiling.STORAGE_FEATURES[problem.dtype])
        return "; ".join(lacking) or splitting.beyond_limits(self.can, problem)

    def arithmetic(self, dtype: DType) -> Arithmetic:
        """What the device guarantees for the type of the sums."""
        standard = Arithmetic.standard(dtype)
        if dtype.is_integer:
            return standard
        granted = {name.partition("Float")[0] for name in self._float_controls(dtype)}
        return replace(
            standard,
            nearest="RoundingModeRTE" in granted,
            # The shader converts f16 itself, and its products are all normal numbers in f32.
            subnormals="DenormPreserve" in granted or dtype is DType.F16,
            nonfinite="SignedZeroInfNanPreserve" in granted,
        )

    def pace(self, dtype: DType) -> Pace:
        tile = 16 if self.can.kind == "software" else 128
        return Pace(gflops=_GFLOPS.get(self.can.kind, 200.0), launch=0.002, tile=tile)

    def launch(self, call: Call, stream: Any = None) -> None:
        problem = call.problem
        if not problem.out.size:
            return
        views = {name: view for name in _OPERANDS if (view := getattr(call, name))}
        tile = self.tiling(problem.dtype)
        pieces = splitting.split(self.can, tile, splitting.whole(problem, views))
        dispatches = [self._dispatch(problem, views, tile, piece) for piece in pieces]
        lane = stream.lane if stream else self._scheduler.lanes[0]
        self._scheduler.enqueue(lane, partial(self._pipelines.record, dispatches), uses=views)

    def _float_controls(self, dtype: DType) -> tuple[str, ...]:
        width = "64" if dtype is DType.F64 else "32"
        offered = () if dtype.is_integer else self.can.float_controls
        return tuple(sorted(name for name in offered if name.endswith(width)))

    def _dispatch(
        self, problem: Problem, views: Mapping[str, View], tile: Tiling, piece: Piece
    ) -> Dispatch:
        bindings, words = [], list[int]()
        for name in _OPERANDS:
            name = name if name in piece.operands else "out"  # an unread operand is bound anyhow
            operand, block = piece.operands[name], views[name].buffer.block
            start = operand.offset * operand.itemsize
            lead = start % splitting.alignment(self.can)
            size = lead + operand.span(piece.sizes) * operand.itemsize
            bindings.append(Binding(block.handle, block.offset + start - lead, size))
            # Only the stride of a dimension that was cut down to 1 can be past 32 bits.
            k, m, n, batch = (step % 2**32 for step in operand.strides[:4])
            row, column = {"a": (m, k), "b": (k, n)}.get(name, (m, n))
            words += [lead // operand.itemsize, batch, row, column]
        dtype, (k, m, n, *_) = problem.dtype, piece.sizes
        scalars = map(int if dtype.is_integer else float, (problem.alpha, problem.beta))
        words += [m, n, k, problem.out_dtype.itemsize == 2]
        push = struct.pack(f"20I{_SCALARS.get(dtype, 'ff')}", *words, *scalars)
        constants = (*tile.constants(self.can), *_loads(piece, tiling.packed(dtype)))
        shader, controls = SPIRV / f"{self.name}_{dtype}.spv", self._float_controls(dtype)
        pipeline = self._pipelines.get(Variant(shader, controls, constants, bool(tile.shape)))
        return Dispatch(pipeline, bindings, push, piece.grid(tile))


def _loads(piece: Piece, packed: int) -> tuple[bool, bool, bool]:
    """A_ALONG_K, B_ALONG_K and ALIGNED. All that allows no vector loads shares one variant."""
    along_k = []
    for name, line in (("a", 1), ("b", 2)):
        if (operand := piece.operands.get(name)) is None:
            return True, False, False
        axis = 0 if operand.strides[0] == 1 else line
        others = (step for other, step in enumerate(operand.strides) if other != axis)
        whole_packs = not any(n % packed for n in (operand.offset, piece.sizes[axis], *others))
        if operand.strides[axis] != 1 or not whole_packs:
            return True, False, False
        along_k.append(axis == 0)
    return along_k[0], along_k[1], True


class Tiled(ShaderKernel):
    name = "tiled"

    def tiling(self, dtype: DType) -> Tiling:
        return tiling.plain_tiling(self.can, dtype)

    def route(self, problem: Problem) -> Route:
        return Route(self.name, fast=False)


class Coopmat(ShaderKernel):
    """It never falls back on `tiled`, so a pass always means that the matrix units ran."""

    name = "coopmat"

    def tiling(self, dtype: DType) -> Tiling:
        found = tiling.matrix_tiling(self.can, dtype)
        assert found, "the kernel refuses this dtype"
        return found

    def route(self, problem: Problem) -> Route:
        reasons = tiling.matrix_refusals(self.can, problem)
        return Route("none" if reasons else self.name, not reasons, reasons)

    def refuses(self, problem: Problem) -> str | None:
        return "; ".join(self.route(problem).reasons) or super().refuses(problem)

    def arithmetic(self, dtype: DType) -> Arithmetic:
        """Vulkan leaves the rounding of matrix units to the device, and they truncate."""
        plain = super().arithmetic(dtype)
        if dtype.is_integer:
            return plain
        kept = dtype is DType.F16 and "DenormPreserveFloat16" in self.can.float_controls
        return replace(plain, nearest=False, subnormals=kept)
