"""What the command line tells a case."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

from xconform.conformance.engine.space.line import Line


@dataclass(frozen=True)
class Kept:
    """The problem of a finding, as the file of `--keep` has it."""

    line: Line
    cases: tuple[str, ...]
    """Patterns for the ids of the cases that are to check it."""
    source: str
    """Where it stands, for messages."""

    def is_for(self, case_id: str) -> bool:
        return any(fnmatchcase(case_id.lower(), x.strip().lower()) for x in self.cases)


@dataclass(frozen=True)
class Settings:
    seed: int = 0
    level: Literal["quick", "full"] = "quick"
    shapes: tuple[tuple[int, int, int], ...] = ()
    """The M, N and K of `--shape`."""
    recorded: tuple[Line, ...] = ()
    """The problems in the files of `--shape`."""
    calls: Mapping[Line, int] = field(default_factory=dict)
    """How often the workload calls each of `recorded`."""
    given: tuple[Line, ...] = ()
    """Those of `--problem`."""
    problems: int | None = None
    """How many drawn problems a kernel that states no pace gets, whatever its speed."""
    kept: tuple[Kept, ...] = ()
    pins: Mapping[str, Sequence[tuple[str, bool]]] = field(default_factory=dict)
    """By case id, the lines that a baseline pins, each with whether it failed only sometimes."""
    effort: float = 1.0
    """Times the usual number of problems."""
    explaining: float = 1.0
    """Times the usual number of tries and trials for a failure."""
    until: float | None = None
    """When a hunt ends, as `time.time` has it."""
    against: str | None = None
    min_ratio: float | None = None
    thresholds: Path | None = None
    hold: Literal["backend", "gemm"] = "backend"
    """`gemm` holds streams with a chain of GEMMs even where the backend can sleep."""
