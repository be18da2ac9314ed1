"""The results of one run: the model of the results file, format 2."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

FORMAT = 2
"""Format 1 is the same without findings."""

CHAPTERS = ("gemm", "tolerance", "stream", "performance", "footprint")
DTYPES = (
    *("f64", "f32", "tf32", "f16", "bf16", "i8", "e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz"),
    *("c64", "c128", "w4a16", "w8a16", "e4m3-block", "mxfp8", "mxfp4", "nvfp4"),
)

Status = Literal[
    "pass", "fail", "crash", "timeout", "flaky", "unsupported", "inconclusive", "not-run"
]
FAILURES: tuple[Status, ...] = ("fail", "crash", "timeout", "flaky")

Value = bool | int | float | str
Limits = dict[str, int | list[str]]
"""Such as {"multiples K": 16, "layouts b": ["column-major"]}. What is not named is not limited."""
Point = dict[str, Value]


class KernelRecord(Struct, kw_only=True):
    """A kernel, and what it declared for each dtype that it takes."""

    origin: Literal["vendor", "reference", "user"] = "vendor"
    interpreted: bool = False
    arithmetic: dict[str, dict[str, bool | int]] = {}
    """By dtype, then by field. In every field more (or true) is the stronger promise."""
    capabilities: dict[str, Limits] = {}
    """By operation/dtype: the problems that it takes."""

    def include(self, other: KernelRecord) -> None:
        """A run knows the declarations of only the dtypes that it ran."""
        self.arithmetic = self.arithmetic | other.arithmetic
        self.capabilities = self.capabilities | other.capabilities


class DeviceRecord(Struct, kw_only=True):
    """A device as it was found."""

    id: str
    """What its cases call it: its type, and "-2" after a second device of that type."""
    name: str
    """The chip."""
    type: str = ""
    index: int = 0
    driver: str = ""
    os: str = ""
    kind: str = "unknown"
    """discrete, integrated, cpu, software or unknown."""
    cores: int = 0
    memory: int = 0
    matrix_units: list[str] = []
    streams: Literal["real", "emulated", "none"] = "none"
    stand_in: bool = False
    """A double or a pretend runtime: never to be shown as a real device."""
    versions: dict[str, str] = {}
    details: dict[str, str] = {}
    kernels: dict[str, KernelRecord] = {}


class Sighting(Struct, kw_only=True, omit_defaults=True, frozen=True):
    """A finding as one case met it. This is what baselines are held to."""

    finding: str
    """Its id."""
    kernel: str | None = None
    effect: str
    when: tuple[str, ...] = ()
    """The conditions that were learned in this case's dtype."""
    shows: tuple[str, ...] = ()
    upstream: bool = False
    """True for a bug on the shipped list, whose id is then the finding's."""


class Finding(Struct, kw_only=True):
    """One cause, however many cases it spoils."""

    id: str
    title: str
    effect: str
    """One of `effects.EFFECTS`."""
    reach: Literal["ordinary", "edge"]
    """`ordinary` if it needs nothing beyond what a model does."""
    known: str | None = None
    """Why it is expected. Set only if it is in every case."""
    link: str | None = None
    baselined: bool = False
    upstream: bool = False
    device: str
    kernel: str | None = None
    dtypes: list[str] = []
    when: list[str] = []
    """The conditions that it needs."""
    cases: list[str] = []
    problem: str = ""
    """The smallest that fails."""
    recipe: str = ""
    """That problem as JSON, by which it is run again."""
    message: str = ""
    reproducer: str = ""
    """A script, or for an upstream bug the command that runs its witness."""
    script: str = ""
    """The text of that script or witness, unless it is long."""
    repeat: str = ""


class CaseRecord(Struct, kw_only=True):
    """The verdict on one requirement for one device, kernel and dtype."""

    id: str
    """requirement/device/kernel/dtype, less the parts that are null."""
    requirement: str
    device: str
    kernel: str | None = None
    dtype: str | None = None
    status: Status
    known: str | None = None
    """Why the failure is expected. Set only if every failure in the case is."""
    link: str | None = None
    """Where to read about the known failure."""
    baselined: bool = False
    """True if `known` came from a baseline, and not from the list of upstream bugs."""
    device_lost: bool = False
    """True if the device answered no more after this failure."""
    message: str = ""
    """What went wrong, or why there is no verdict."""
    repeat: str = ""
    """For a failure, the command that runs this case again."""
    problems: int = 0
    """How many problems were checked."""
    draw: str = ""
    """A digest of those problems: where it is equal, problem numbers mean the same."""
    failed: list[int] = []
    """The numbers, from 0, of the problems that failed and are no known upstream bug.

    -1 is a failure outside any problem. After a crash or timeout: the first that failed before it.
    """
    findings: list[Sighting] = []
    fixed: list[str] = []
    """Known upstream bugs that this case would have met, and that this machine does not have."""
    coverage: list[int] = []
    """The CRC-32 of the name of each of the library's kernels that ran, where a device can tell."""
    measurements: dict[str, Value] = {}
    series: dict[str, list[Point]] = {}
    """Measurements with one point for each size, shape or library."""
    seconds: float = 0.0


class Results(Struct, kw_only=True):
    """One run. Every planned case is in `cases`, as `not-run` if no result came."""

    format: int
    complete: bool
    """False if the run was cut short."""
    version: str = ""
    """Of xconform."""
    date: str = ""
    """When the run began, in ISO 8601 and UTC."""
    label: str = ""
    seed: int = 0
    seeds: list[int] = []
    """Those of the rounds of a hunt."""
    unreached: list[str] = []
    """The ids of the cases that a hunt had no time for."""
    level: Literal["quick", "full"] = "quick"
    against: str | None = None
    """The kernel that the others were timed against, if one was named."""
    selection: dict[str, list[str]] = {}
    """What narrowed the run: kernel, dtype, shape, case, marker, keyword, path, pytest (others)."""
    shard: tuple[int, int] | None = None
    """(I, N), with I from 1."""
    missing_shards: list[int] = []
    """In results merged from shards, those that were not given."""
    all_devices: bool = False
    """True if the run asked for every device that is there."""
    unselected: list[str] = []
    """Id patterns of the cases that the suite and the devices offer and the run left out."""
    notes: list[str] = []
    """What the run left out, and why."""
    requirements: dict[str, str] = {}
    """The sentence of each requirement, by id, in the suite's order."""
    devices: list[DeviceRecord]
    cases: list[CaseRecord]
    findings: list[Finding] = []
