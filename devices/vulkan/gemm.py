"""The two GEMM kernels: `tiled` on ordinary arithmetic units and `coopmat` on matrix units."""

import struct
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from xconform.devices.vulkan import splitting, tiling
from xconform.devices.vulkan.capabilities import Capabilities
from xconform.devices.vulkan.memory import Buffer, Heap
from xconform.devices.vulkan.operands import (
    LINES,
    PACKING_THREADS,
    Packing,
    bind,
    vector_axis,
    words,
)
from xconform.devices.vulkan.pipelines import SPIRV, Binding, Dispatch, Pipelines, Variant
from xconform.devices.vulkan.scheduler import Lane, Scheduler
from xconform.devices.vulkan.splitting import BATCH, K, M, N, Piece
from xconform.devices.vulkan.tiling import Tiling
from xconform.kernels import Arithmetic, Call, DType, Kernel, Pace, Problem
from xconform.kernels.kernel import Route

_OPERANDS = {"a": (M, K), "b": (K, N), "c": (M, N), "out": (M, N)}  # in the order of the bindings
_SCALARS = {DType.F64: "dd", DType.I8: "ii"}
_GFLOPS = {"software": 0.35, "discrete": 2000.0}


class ShaderKernel(Kernel):
    """A shader that is built on gemm.glsl."""

    origin = "reference"

    def __init__(
        self, can: Capabilities, scheduler: Scheduler, pipelines: Pipelines, heap: Heap
    ) -> None:
        self.can, self._scheduler, self._pipelines, self._heap = can, scheduler, pipelines, heap
        self._scratch = WeakValueDictionary[tuple[Lane, str], Buffer]()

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
        lane = stream.lane if stream else self._scheduler.lanes[0]
        views = {name: view for name in _OPERANDS if (view := getattr(call, name))}
        tile, dispatches, uses = self.tiling(problem.dtype), [], []
        for piece in splitting.split(self.can, tile, splitting.whole(problem, views)):
            buffers = {name: view.buffer for name, view in views.items()}
            for packing in self._packings(problem.dtype, piece):
                name, copy = packing.name, self._scratch_for(lane, packing)
                dispatches.append(self._pack(problem.dtype, packing, buffers[name], copy))
                piece = replace(piece, operands={**piece.operands, name: packing.target})
                buffers[name] = copy
            dispatches.append(self._multiply(problem, buffers, piece))
            uses.append(buffers)
        record = partial(self._pipelines.record, dispatches)
        self._scheduler.enqueue(lane, record, uses=(views, uses))

    def _float_controls(self, dtype: DType) -> tuple[str, ...]:
        width = "64" if dtype is DType.F64 else "32"
        offered = () if dtype.is_integer else self.can.float_controls
        return tuple(sorted(name for name in offered if name.endswith(width)))

    def _packings(self, dtype: DType, piece: Piece) -> list[Packing]:
        """Matrix units starve on loads of single elements. A copy pays once it is read twice."""
        tile, width = self.tiling(dtype), tiling.packed(dtype)
        k, m, n, *_ = piece.sizes
        if not (tile.shape and m > tile.rows and n > tile.columns and k > tile.depth):
            return []
        needed = [Packing(piece, x, width) for x in LINES if vector_axis(piece, x, width) is None]
        return needed if all(packing.fits(self.can) for packing in needed) else []

    def _scratch_for(self, lane: Lane, packing: Packing) -> Buffer:
        """A stream runs in order, so all the launches that wait on it can share their copies."""
        scratch = self._scratch.get((lane, packing.name))
        if scratch is None or scratch.size < packing.size:
            scratch = self._scratch[lane, packing.name] = self._heap.allocate(packing.size)
        return scratch

    def _pack(self, dtype: DType, packing: Packing, source: Buffer, copy: Buffer) -> Dispatch:
        binding, offset = bind(self.can, source, packing.piece, packing.name)
        pipeline = self._pipelines.get(Variant(SPIRV / f"pack_{dtype}.spv", (), (PACKING_THREADS,)))
        return Dispatch(pipeline, [binding, Binding.of(copy)], packing.push(offset), packing.grid)

    def _multiply(self, problem: Problem, buffers: Mapping[str, Buffer], piece: Piece) -> Dispatch:
        bindings, strides = [], list[int]()
        for name, (row, column) in _OPERANDS.items():
            name = name if name in piece.operands else "out"  # an unread operand is bound anyhow
            binding, offset = bind(self.can, buffers[name], piece, name)
            bindings.append(binding)
            strides += [offset, *words(piece.operands[name], BATCH, row, column)]
        dtype, (k, m, n, *_) = problem.dtype, piece.sizes
        scalars = map(int if dtype.is_integer else float, (problem.alpha, problem.beta))
        fields = (*strides, m, n, k, problem.out_dtype.itemsize == 2, *scalars)
        push = struct.pack(f"20I{_SCALARS.get(dtype, 'ff')}", *fields)
        grid = piece.grid(self.tiling(dtype))
        return Dispatch(self._pipelines.get(self._variant(dtype, piece)), bindings, push, grid)

    def _variant(self, dtype: DType, piece: Piece) -> Variant:
        """All that allows no vector loads shares one, since each takes a while to compile."""
        tile = self.tiling(dtype)
        a, b = (vector_axis(piece, name, tiling.packed(dtype)) for name in LINES)
        loads = (True, False, False) if None in (a, b) else (a == K, b == K, True)
        constants = (*tile.constants(self.can), *loads)
        spirv = SPIRV / f"{self.name}_{dtype}.spv"
        return Variant(spirv, self._float_controls(dtype), constants, bool(tile.shape))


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
