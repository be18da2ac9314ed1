"""Which path a device can take, and in tiles of what size. Pure functions of its capabilities."""

from dataclasses import dataclass
from functools import cache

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

    @property
    def needs_a_along_k(self) -> bool:
        """A matrix is loaded from the start of a pack, and Mali's are only half a pack high."""
        return bool(self.shape and self.shape.m % 8)

    def threads(self, can: Capabilities) -> int:
        parts = self.rows // self.part_rows * (self.columns // self.part_columns)
        return parts * (can.subgroup_size if self.shape else 1)

    def shared_bytes(self, can: Capabilities, dtype: DType) -> int:
        """The size of `tiles` in the shaders, for the layouts that need most."""
        sides = (self.rows, self.columns)
        if not self.shape:
            return self.depth * (sum(sides) + 8) * max(dtype.itemsize, 4)
        stashed = sum(n * self.depth * dtype.itemsize + 16 * max(n, self.depth) for n in sides)
        spill = self.threads(can) // can.subgroup_size * self.shape.m * self.shape.n * 4
        return max(stashed, spill)

    def fits(self, can: Capabilities, dtype: DType) -> bool:
        shape = self.shape
        if shape and (
            self.part_rows % shape.m or self.part_columns % shape.n or self.depth % shape.k
        ):
            return False
        enough_threads = self.threads(can) <= can.threads
        return enough_threads and self.shared_bytes(can, dtype) <= can.shared_bytes

    def constants(self, can: Capabilities) -> tuple[int, ...]:
        """The shaders' specialisation constants 0 to 8."""
        shape = (self.shape.m, self.shape.n, self.shape.k) if self.shape else (0, 0, 0)
        tile = (self.rows, self.columns, self.depth)
        return (self.threads(can), *tile, self.part_rows, self.part_columns, *shape)


@cache
def plain_tiling(can: Capabilities, dtype: DType) -> Tiling:
    """The fastest tile that fits. Software gains nothing from large ones, and compiles slowly."""
    large = [Tiling(128, 128, 8, 8, 8), Tiling(64, 64, 8, 4, 4), Tiling(32, 32, 8, 4, 4)]
    fitting = (tiling for tiling in large if can.kind != "software" and tiling.fits(can, dtype))
    return next(fitting, Tiling(16, 16, packed(dtype), 8, 4))


@cache
def matrix_tilings(can: Capabilities, dtype: DType) -> tuple[Tiling, ...]:
    """For each shape of the device, the largest tile that fits. The fastest comes first."""
    shapes = [s for s in can.shapes if s.dtype is dtype and not (s.n % 8 or s.k % 8)]
    tilings = filter(None, (_largest_tile(can, shape) for shape in dict.fromkeys(shapes)))
    return tuple(sorted(tilings, key=_speed, reverse=True))


def _largest_tile(can: Capabilities, shape: MatrixShape) -> Tiling | None:
    m, n, k, depth = shape.m, shape.n, shape.k, 64 // shape.dtype.itemsize
    parts = [] if can.kind == "software" else [64, 32]
    tiles = [(2 * x, 2 * x, depth, x, x) for x in parts if x * x <= _MOST_SUMS * can.subgroup_size]
    tiles += [(2 * m, 2 * n, k, 2 * m, n), (m, n, k, m, n)]
    tilings = (Tiling(*tile, shape) for tile in tiles)
    return next((tiling for tiling in tilings if tiling.fits(can, shape.dtype)), None)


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
