"""What a physical device can do, as plain data. Every choice of path and tile follows from it."""

from dataclasses import dataclass
from typing import Literal

from xconform.kernels import DType


@dataclass(frozen=True)
class MatrixShape:
    """A cooperative product of `dtype` into unsaturated 32-bit sums."""

    m: int
    n: int
    k: int
    dtype: DType
    threads: int | None = None
    """The size of the workgroup that shares it, which may also take any multiples of M, N and K.
    A subgroup's product has none."""

    def __str__(self) -> str:
        return f"{self.m}x{self.n}x{self.k} {self.dtype}"


@dataclass(frozen=True)
class Capabilities:
    name: str
    kind: Literal["discrete", "integrated", "software", "unknown"]
    cores: int | None
    """Only some vendors' extensions tell."""
    features: frozenset[str]
    """By their names in Vulkan: those of the optional features we use that it has."""
    float_controls: frozenset[str]
    """Such as DenormPreserveFloat32: the guarantees that a shader may ask for."""
    shapes: tuple[MatrixShape, ...]
    subgroup_size: int
    threads: int
    """In one workgroup, at most."""
    shared_bytes: int
    grid: tuple[int, int, int]
    binding_bytes: int
    binding_alignment: int
    allocation_bytes: int
    inexact_matrix_units: bool = False
    """They are RDNA3's, as far as Vulkan can tell."""
    workgroup_shapes: tuple[MatrixShape, ...] = ()
    """Those of VK_NV_cooperative_matrix2."""
    longest_matrix_side: int = 0
    """Of a multiple of one of those."""
    reserved_shared_bytes: int = 0
    """What the driver keeps for itself in a shader that uses those."""

    @property
    def assumed_cores(self) -> int:
        """Where the driver does not tell, as few as a small device of its class has."""
        return self.cores or (16 if self.kind == "discrete" else 4)
