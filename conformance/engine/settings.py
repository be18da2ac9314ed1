"""What the command line tells a case."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from xconform.conformance.engine.keeping import Kept
from xconform.kernels import Problem


@dataclass(frozen=True)
class Settings:
    seed: int = 0
    level: Literal["quick", "full"] = "quick"
    shapes: tuple[tuple[int, int, int], ...] = ()
    """The M, N and K of `--shape`."""
    recorded: tuple[Problem, ...] = ()
    """The problems in the files of `--shape`."""
    problems: int | None = None
    """How many drawn problems a kernel that states no pace gets, whatever its speed."""
    kept: tuple[Kept, ...] = ()
    """The problems of earlier findings, which are checked first."""
    effort: float = 1.0
    """Times the usual number of problems."""
    until: float | None = None
    """When a hunt ends, as `time.time` has it."""
    against: str | None = None
    min_ratio: float | None = None
    thresholds: Path | None = None
    hold: Literal["backend", "gemm"] = "backend"
    """`gemm` holds streams with a chain of GEMMs even where the backend can sleep."""
