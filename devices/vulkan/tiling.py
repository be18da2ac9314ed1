"""Which path a device can take, and in tiles of what size. Pure functions of its capabilities."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from math import prod

from xconform.devices.vulkan.capabilities import Capabilities, MatrixShape
from xconform.kernels import DType, Problem

STORAGE_FEATURES = {
    DType.F64: ("shaderFloat64",),
    DType.F32: (),
    DType.F16: ("storageBuffer16BitAccess",),
    DType.BF16: ("storageBuffer16BitAccess",),
    DType.I8: ("storageBuffer8BitAccess",),
}
_MATRIX_FEATURES = {
    DType.F16: "shaderFloat16",
    DType.BF16: "shaderBFloat16CooperativeMatrix",
    DType.I8: "shaderInt8",
}
_SUBGROUP_FEATURES = ("vulkanMemoryModel", "computeFullSubgroups")
_WORKGROUP_FEATURES = (
    "cooperativeMatrixWorkgroupScope",
    "cooperativeMatrixFlexibleDimensions",
    "cooperativeMatrixTensorAddressing",
    "cooperativeMatrixPerElementOperations",
)
_SPILLED_ROWS = 16  # SPILLED_ROWS in coopmat2.comp
_MOST_SUMS = 128  # of one thread, which keeps them in registers


def packed(dtype: DType) -> int:
    """Elements in one vector load: PACKED in the shaders."""
    return 8 if dtype.itemsize < 4 else 4


@dataclass(frozen=True)
class Tiling:
    """A workgroup's tile, cut into parts: one a thread, or with a `shape` one a subgroup."""

    rows: int
    columns: int
    depth: int
    part_rows: int
    part_columns: int
    shape: MatrixShape | None = None
    least_per_core: float = 0
    """With less output than this many tiles for each core, a smaller tile is faster."""

    @property
    def shared_by_workgroup(self) -> bool:
        """It is one cooperative matrix, and so has one part."""
        return bool(self.shape and self.shape.threads)

    @property
    def needs_a_along_k(self) -> bool:
        """A matrix is loaded from the start of a pack, and Mali's are only half a pack high."""
        return bool(self.shape and self.shape.m % 8)

    def threads(self, can: Capabilities) -> int:
        if self.shape and self.shape.threads:
            return self.shape.threads
        parts = self.rows // self.part_rows * (self.columns // self.part_columns)
        return parts * (can.subgroup_size if self.shape else 1)

    def shared_bytes(self, can: Capabilities, dtype: DType) -> int:
        """The size of `tiles` in the shaders, for the layouts that need most."""
        sides = (self.rows, self.columns)
        if not self.shape:
            return self.depth * (sum(sides) + 8) * max(dtype.itemsize, 4)
        if self.shared_by_workgroup:
            return _SPILLED_ROWS * self.columns * 4 + can.reserved_shared_bytes
        stashed = sum(n * self.depth * dtype.itemsize + 16 * max(n, self.depth) for n in sides)
        spill = self.threads(can) // can.subgroup_size * self.shape.m * self.shape.n * 4
        return max(stashed, spill)

    def fits(self, can: Capabilities, dtype: DType) -> bool:
        shape = self.shape
        if shape and (
            self.part_rows % shape.m or self.part_columns % shape.n or self.depth % shape.k
        ):
            return False
        if (
            self.shared_by_workgroup
            and max(self.rows, self.columns, self.depth) > can.longest_matrix_side
        ):
            return False
        enough_threads = self.threads(can) <= can.threads
        return enough_threads and self.shared_bytes(can, dtype) <= can.shared_bytes

    def constants(self, can: Capabilities) -> tuple[int, ...]:
        """The shaders' specialisation constants 0 to 8."""
        shape = (self.shape.m, self.shape.n, self.shape.k) if self.shape else (0, 0, 0)
        tile = (self.rows, self.columns, self.depth)
        return (self.threads(can), *tile, self.part_rows, self.part_columns, *shape)


# Each kernel's tiles, from the largest down. They were picked from about a dozen on an H200, for
# layers of 1 to 4,096 rows, and `least_per_core` lies between the sizes at which the order changed.
# A tile that follows one of its size, or one with no least, is for devices with less shared memory.
_PLAIN = (
    Tiling(128, 128, 16, 8, 8, least_per_core=1.5),
    Tiling(128, 128, 8, 8, 8, least_per_core=1.5),
    Tiling(128, 64, 16, 8, 8, least_per_core=0.75),
    Tiling(64, 64, 32, 4, 4, least_per_core=0.5),
    Tiling(32, 32, 64, 4, 4),
    Tiling(32, 32, 8, 4, 4),
)
# These depths are in bytes.
_SUBGROUP = (
    Tiling(128, 128, 64, 64, 64, least_per_core=1.5),
    Tiling(128, 128, 128, 32, 64, least_per_core=0.75),
    Tiling(64, 64, 128, 32, 32, least_per_core=0.5),
    Tiling(32, 32, 256, 16, 16),
    Tiling(64, 64, 64, 32, 32),
)
# These come with the threads of the workgroup.
_WORKGROUP = (
    (Tiling(128, 128, 64, 128, 128, least_per_core=0.75), 256),
    (Tiling(64, 64, 128, 64, 64), 256),
)


def is_one_tile(problem: Problem, tiling: Tiling) -> bool:
    return problem.m <= tiling.rows and problem.n <= tiling.columns


def choose(can: Capabilities, tilings: Sequence[Tiling], problem: Problem) -> Tiling:
    """The largest tile that keeps the cores busy.

    A product within the largest tile takes that one: its speed hardly counts, and that tile's
    edges are then tested on small problems too.
    """
    if is_one_tile(problem, tilings[0]):
        return tilings[0]
    per_core = prod((*problem.batch, problem.m, problem.n)) / can.assumed_cores
    busy = (x for x in tilings if per_core >= x.least_per_core * x.rows * x.columns)
    return next(busy, tilings[-1])


@cache
def plain_tilings(can: Capabilities, dtype: DType) -> tuple[Tiling, ...]:
    """Those that fit. Software gains nothing from large tiles, and compiles them slowly."""
    fitting = tuple(x for x in _PLAIN if can.kind != "software" and x.fits(can, dtype))
    return fitting or (Tiling(16, 16, packed(dtype), 8, 4),)


@cache
def subgroup_tilings(can: Capabilities, shape: MatrixShape) -> tuple[Tiling, ...]:
    """Those that fit. If no tuned one does, the tile is four matrices, or one."""
    m, n, k, dtype = shape.m, shape.n, shape.k, shape.dtype
    tuned = (
        replace(x, depth=x.depth // dtype.itemsize, shape=shape)
        for x in _SUBGROUP
        if can.kind != "software" and x.part_rows * x.part_columns <= _MOST_SUMS * can.subgroup_size
    )
    least = (Tiling(2 * m, 2 * n, k, 2 * m, n, shape), Tiling(m, n, k, m, n, shape))
    return tuple(x for x in (*tuned, *least) if x.fits(can, dtype))


@cache
def workgroup_tilings(can: Capabilities, dtype: DType) -> tuple[Tiling, ...]:
    """Those that fit. If no tuned one does, the tile is one of the device's least matrices."""
    shapes = [
        s for s in can.workgroup_shapes if s.dtype is dtype and not (s.m % 8 or s.n % 8 or s.k % 8)
    ]
    tuned = (
        replace(tiling, shape=shape)
        for tiling, threads in _WORKGROUP
        for shape in shapes
        if shape.threads == threads
    )
    least = (Tiling(s.m, s.n, s.k, s.m, s.n, s) for s in shapes)
    return tuple(x for x in (*tuned, *least) if x.fits(can, dtype))


@cache
def matrix_tilings(can: Capabilities, dtype: DType) -> tuple[Tiling, ...]:
    """For each shape of the device, the largest tile that fits. The fastest comes first."""
    shapes = [s for s in can.shapes if s.dtype is dtype and not (s.n % 8 or s.k % 8)]
    largest = (x for shape in dict.fromkeys(shapes) for x in subgroup_tilings(can, shape)[:1])
    return tuple(sorted(largest, key=_speed, reverse=True))


def _speed(tiling: Tiling) -> tuple[int, int]:
    assert tiling.shape
    return tiling.rows * tiling.columns, tiling.shape.m * tiling.shape.n * tiling.shape.k


def lacking(can: Capabilities, *features: str) -> tuple[str, ...]:
    return tuple(f"the device lacks {name}" for name in features if name not in can.features)


def matrix_refusals(can: Capabilities, problem: Problem) -> tuple[str, ...]:
    """Why `problem` cannot run on cooperative matrices: no reasons if it can.

    Only capability counts. The device's class, its subgroup size and the problem's sizes, rank and
    strides are no reasons, because the shader is specialised to the former and pads the latter.
    """
    dtype = problem.dtype
    if "cooperativeMatrix" not in can.features:
        return ("the device lacks VK_KHR_cooperative_matrix",)
    if not any(shape.dtype is dtype for shape in can.shapes):
        return (f"the device has no cooperative matrix of {dtype} with 32-bit sums",)
    reasons = lacking(can, *STORAGE_FEATURES[dtype], _MATRIX_FEATURES[dtype], *_SUBGROUP_FEATURES)
    if not matrix_tilings(can, dtype):
        reasons += (f"no {dtype} shape has N and K in multiples of 8 and fits a workgroup",)
    return reasons


def workgroup_refusals(can: Capabilities, problem: Problem) -> tuple[str, ...]:
    """The same gate for the matrices of VK_NV_cooperative_matrix2, which a workgroup shares."""
    dtype = problem.dtype
    if can.features.isdisjoint(_WORKGROUP_FEATURES):
        return ("the device lacks VK_NV_cooperative_matrix2",)
    if dtype not in (DType.F16, DType.BF16):
        return (f"there is no shader for {dtype}",)
    features = (*STORAGE_FEATURES[dtype], _MATRIX_FEATURES[dtype], *_SUBGROUP_FEATURES)
    reasons = lacking(can, *_WORKGROUP_FEATURES, *features, "maintenance4")
    if not workgroup_tilings(can, dtype):
        reasons += (f"the device has no workgroup matrix of {dtype} with 32-bit sums that fits",)
    return reasons
