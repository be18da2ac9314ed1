"""The GEMM kernels: `tiled` on ordinary arithmetic units, and the others on matrix units."""

import struct
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self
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
from xconform.devices.vulkan.splitting import BATCH, K, M, N, Operand, Piece
from xconform.devices.vulkan.tiling import Tiling
from xconform.kernels import Arithmetic, Call, DType, Kernel, Pace, Problem
from xconform.kernels.kernel import Route

_OPERANDS = {"a": (M, K), "b": (K, N), "c": (M, N), "out": (M, N)}  # in the order of the bindings
_SCALARS = {DType.F64: "dd", DType.I8: "ii"}
_GFLOPS = {"software": 0.35, "discrete": 2000.0}
_K_A_SHAPE = 32  # so that each shape meets every remainder of K


@dataclass(frozen=True)
class _Step:
    """One run of a GEMM shader."""

    piece: Piece
    buffers: Mapping[str, Buffer]
    alpha: float
    beta: float
    narrow: bool
    """C and the result have 16 bits."""
    carried: bool = False
    """A holds the finished sums, and only the epilogue is left."""

    def using(self, name: str, operand: Operand, buffer: Buffer) -> Self:
        piece = replace(self.piece, operands={**self.piece.operands, name: operand})
        return replace(self, piece=piece, buffers={**self.buffers, name: buffer})


def _unaligned(tile: Tiling, dtype: DType, piece: Piece) -> list[Packing]:
    """Copies of the operands that allow no vector loads."""
    width = tiling.packed(dtype)
    names = (name for name in LINES if vector_axis(tile, piece, name, width) is None)
    return [Packing(tile, piece, name, width) for name in names]


class ShaderKernel(Kernel):
    """A shader that is built on gemm.glsl."""

    origin = "reference"

    def __init__(
        self, can: Capabilities, scheduler: Scheduler, pipelines: Pipelines, heap: Heap
    ) -> None:
        self.can, self._scheduler, self._pipelines, self._heap = can, scheduler, pipelines, heap
        self._scratch = WeakValueDictionary[tuple[Lane, str], Buffer]()

    @abstractmethod
    def tiling(self, problem: Problem) -> Tiling:
        """For a problem that it takes."""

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
        width = "Float64" if dtype is DType.F64 else "Float32"
        granted = {name.removesuffix(width) for name in self.can.float_controls}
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
        if not call.problem.out.size:
            return
        lane = stream.lane if stream else self._scheduler.lanes[0]
        submissions, uses = self.plan(call, lane)
        with self._scheduler.lock:  # another thread's launch would overwrite the scratch buffers
            for dispatches in submissions:
                self._scheduler.enqueue(lane, partial(self.record, dispatches), uses=uses)

    def record(self, dispatches: Iterable[Dispatch], commands: Any) -> None:
        self._pipelines.record(dispatches, commands)

    def plan(self, call: Call, lane: Lane) -> tuple[list[list[Dispatch]], object]:
        """The dispatches of each submission, and what must stay alive until they are done."""
        problem = call.problem
        views = {name: view for name in _OPERANDS if (view := getattr(call, name))}
        buffers = {name: view.buffer for name, view in views.items()}
        narrow = problem.out_dtype.itemsize == 2
        whole = _Step(splitting.whole(problem, views), buffers, problem.alpha, problem.beta, narrow)
        tile, dtype = self.tiling(problem), problem.dtype
        submissions, uses, spent = [list[Dispatch]()], [], 0.0
        for step in self._steps(lane, tile, dtype, whole):
            seconds = splitting.seconds(self.can, tile, dtype, step.piece)
            if spent and spent + seconds > splitting.LONGEST_SECONDS:
                submissions.append([])
                spent = 0
            spent += seconds
            for packing in self._packings(tile, dtype, step.piece):
                name, copy = packing.name, self._scratch_for(lane, packing.name, packing.size)
                submissions[-1].append(self._pack(dtype, packing, step.buffers[name], copy))
                step = step.using(name, packing.target, copy)
            submissions[-1].append(self._multiply(tile, dtype, step))
            uses.append(step.buffers)
        return submissions, (views, uses)

    def _steps(self, lane: Lane, tile: Tiling, dtype: DType, whole: _Step) -> Iterator[_Step]:
        """Slices of a deep K add up in the type of the sums, and the epilogue has its own step."""
        for piece in splitting.split(self.can, tile, dtype, whole.piece):
            slices = splitting.slices(self.can, tile, dtype, piece)
            if len(slices) == 1:
                yield replace(whole, piece=piece)
                continue
            _, m, n, batches, *ones = piece.sizes
            sums = Operand(0, (0, n, 1, m * n, *ones), max(dtype.itemsize, 4))
            carry = self._scratch_for(lane, "sums", batches * m * n * sums.itemsize)
            for number, part in enumerate(slices):
                step = _Step(part, whole.buffers, alpha=1, beta=min(number, 1), narrow=False)
                yield step.using("c", sums, carry).using("out", sums, carry)
            last = replace(whole, piece=piece.part(K, 0, 0), carried=True)
            yield last.using("a", sums, carry).using("b", sums, carry)

    def _packings(self, tile: Tiling, dtype: DType, piece: Piece) -> list[Packing]:
        """Matrix units starve on loads of single elements. A copy pays once it is read twice."""
        k, m, n, *_ = piece.sizes
        if not (tile.shape and m > tile.rows and n > tile.columns and k > tile.depth):
            return []
        needed = _unaligned(tile, dtype, piece)
        return needed if all(packing.fits(self.can) for packing in needed) else []

    def _scratch_for(self, lane: Lane, name: str, size: int) -> Buffer:
        """A stream runs in order, so all the launches that wait on it can share their copies."""
        scratch = self._scratch.get((lane, name))
        if scratch is None or scratch.size < size:
            scratch = self._scratch[lane, name] = self._heap.allocate(size)
        return scratch

    def _pack(self, dtype: DType, packing: Packing, source: Buffer, copy: Buffer) -> Dispatch:
        binding, offset = bind(self.can, source, packing.piece, packing.name)
        pipeline = self._pipelines.get(Variant(SPIRV / f"pack_{dtype}.spv", (), (PACKING_THREADS,)))
        return Dispatch(pipeline, [binding, Binding.of(copy)], packing.push(offset), packing.grid)

    def _multiply(self, tile: Tiling, dtype: DType, step: _Step) -> Dispatch:
        piece, bindings, strides = step.piece, [], list[int]()
        for name, axes in _OPERANDS.items():
            name = name if name in piece.operands else "out"  # an unread operand is bound anyhow
            binding, offset = bind(self.can, step.buffers[name], piece, name)
            bindings.append(binding)
            row, column = (M, N) if step.carried else axes
            strides += [offset, *words(piece.operands[name], BATCH, row, column)]
        k, m, n, *_ = piece.sizes
        scalars = map(int if dtype.is_integer else float, (step.alpha, step.beta))
        fields = (*strides, m, n, k, step.narrow, *scalars)
        push = struct.pack(f"20I{_SCALARS.get(dtype, 'ff')}", *fields)
        pipeline = self._pipelines.get(self._variant(tile, dtype, step))
        return Dispatch(pipeline, bindings, push, piece.grid(tile))

    def _variant(self, tile: Tiling, dtype: DType, step: _Step) -> Variant:
        """All that allows no vector loads shares one, since each takes a while to compile."""
        a, b = (vector_axis(tile, step.piece, name, tiling.packed(dtype)) for name in LINES)
        plain = step.carried or None in (a, b)
        loads = (True, False, False) if plain else (a == K, b == K, True)
        constants = (*tile.constants(self.can), *loads, step.carried)
        # In every width, since a device may tie the modes of one width to those of another.
        controls = () if dtype.is_integer else tuple(sorted(self.can.float_controls))
        return Variant(SPIRV / f"{self.name}_{dtype}.spv", controls, constants, bool(tile.shape))


class Tiled(ShaderKernel):
    name = "tiled"

    def tiling(self, problem: Problem) -> Tiling:
        return tiling.choose(self.can, tiling.plain_tilings(self.can, problem.dtype), problem)

    def route(self, problem: Problem) -> Route:
        return Route(self.name, fast=False)


class MatrixKernel(ShaderKernel):
    """It never falls back on `tiled`, so a pass always means that the matrix units ran."""

    @abstractmethod
    def refusals(self, problem: Problem) -> tuple[str, ...]:
        """Every reason why the device's matrix units cannot take it."""

    def route(self, problem: Problem) -> Route:
        reasons = self.refusals(problem)
        name = "none" if reasons else f"{self.name} {self.tiling(problem).shape}"
        return Route(name, not reasons, reasons)

    def refuses(self, problem: Problem) -> str | None:
        return "; ".join(self.refusals(problem)) or super().refuses(problem)

    def arithmetic(self, dtype: DType) -> Arithmetic:
        """No float control binds the rounding or the subnormals of a cooperative multiply."""
        plain = super().arithmetic(dtype)
        if dtype.is_integer:
            return plain
        if self.can.inexact_matrix_units:  # ROCm/rocm-systems issue 12056
            plain = replace(plain, exact_sums=False, accumulator_bits=22)
        return replace(plain, nearest=False, subnormals=False)


class Coopmat(MatrixKernel):
    """On VK_KHR_cooperative_matrix, whose matrices belong to subgroups."""

    name = "coopmat"

    def refusals(self, problem: Problem) -> tuple[str, ...]:
        return tiling.matrix_refusals(self.can, problem)

    def tiling(self, problem: Problem) -> Tiling:
        """Products of one tile, where speed hardly counts, try every shape that the driver has."""
        fastest, *_ = tilings = tiling.matrix_tilings(self.can, problem.dtype)
        if tiling.is_one_tile(problem, fastest):
            return tilings[problem.k // _K_A_SHAPE % len(tilings)]
        return tiling.choose(self.can, tiling.subgroup_tilings(self.can, fastest.shape), problem)


class Coopmat2(MatrixKernel):
    """On VK_NV_cooperative_matrix2, where a workgroup's tile is one matrix."""

    name = "coopmat2"

    def refusals(self, problem: Problem) -> tuple[str, ...]:
        return tiling.workgroup_refusals(self.can, problem)

    def tiling(self, problem: Problem) -> Tiling:
        return tiling.choose(self.can, tiling.workgroup_tilings(self.can, problem.dtype), problem)

    def route(self, problem: Problem) -> Route:
        """The shape is left out, since it is only the unit in which the tile is measured."""
        route = super().route(problem)
        return replace(route, name=self.name) if route.fast else route

    def refuses(self, problem: Problem) -> str | None:
        if reason := super().refuses(problem):
            return reason
        tile, piece = self.tiling(problem), splitting.whole(problem, problem.layouts)
        width = tiling.packed(problem.dtype)
        copies = (Packing(tile, piece, name, width) for name in LINES if name in piece.operands)
        if not all(copy.fits(self.can) for copy in copies):
            return "an aligned copy of A or B would not fit one binding"
        return None

    def _packings(self, tile: Tiling, dtype: DType, piece: Piece) -> list[Packing]:
        """The shader has no other way to load what is not in packs."""
        return _unaligned(tile, dtype, piece) if piece.sizes[K] else []
