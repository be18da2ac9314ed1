"""The results of one run: the model of the results file."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Final, Literal

from msgspec import Meta, Struct

FORMAT: Final = 3
"""Files of earlier formats are brought up to this one as they are loaded."""

CHAPTERS = ("gemm", "tolerance", "stream", "performance", "footprint")
SEARCHING = CHAPTERS[:2]
"""The chapters whose problems follow from the seed alone."""
DTYPES = (
    *("f64", "f32", "tf32", "f16", "bf16", "i8", "e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz"),
    *("c64", "c128", "w4a16", "w8a16", "w8a8", "w4a8", "w2a16", "w3a16", "w5a16", "w6a16", "w7a16"),
    *("nf4", "lut4", "q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "sparse24", "custom"),
    *("e4m3-block", "mxfp8", "mxfp4", "nvfp4"),
)

Status = Literal[
    "pass", "fail", "crash", "timeout", "flaky", "unsupported", "inconclusive", "not-run"
]
FAILURES: tuple[Status, ...] = ("fail", "crash", "timeout", "flaky")

Value = bool | int | float | str
Limits = dict[str, int | list[str]]
"""Such as {"multiples K": 16, "layouts b": ["column-major"]}. What is not named is not limited."""
EVERY_PROBLEM, JOINT = "every problem", " and "
"""What a library declines is named by its options with `JOINT` between, or as the former."""
Point = dict[str, Value]
Size = tuple[int, int, int]
"""M, N and K."""


class Coverage(Struct, frozen=True):
    """The share of random triggers that a run has met. Each is a few conditions at once."""

    conditions: int
    triggers: int
    share: float
    met: Annotated[str, Meta(pattern="^[0-9a-f]+$")]
    """A bit for each trigger, in hexadecimal, so that shards and rounds can be added up."""

    @classmethod
    def of(cls, conditions: int, triggers: int, met: int) -> Coverage:
        return cls(conditions, triggers, round(met.bit_count() / max(triggers, 1), 3), f"{met:x}")

    def __or__(self, other: Coverage) -> Coverage:
        return self.of(self.conditions, self.triggers, int(self.met, 16) | int(other.met, 16))


class KernelRecord(Struct, kw_only=True):
    """A kernel, and what it declared for each dtype that it takes."""

    origin: Literal["vendor", "reference", "user"] = "vendor"
    interpreted: bool = False
    arithmetic: dict[str, dict[str, bool | int]] = {}
    """By dtype, then by field. In every field more (or true) is the stronger promise."""
    capabilities: dict[str, Limits] = {}
    """By operation/dtype: the problems that it takes."""
    declined: dict[str, dict[str, str]] = {}
    """By operation/dtype, where its library was asked: the options that it declined, with its
    error for each."""
    coverage: dict[str, list[Coverage]] = {}
    """By operation/dtype, for each number of conditions."""

    def cover(self, more: Mapping[str, list[Coverage]]) -> None:
        for key, shares in more.items():
            before = {one.conditions: one for one in self.coverage.get(key, ())}
            self.coverage[key] = [one | before.get(one.conditions, one) for one in shares]

    def decline(self, more: Mapping[str, Mapping[str, str]]) -> None:
        for key, words in more.items():
            self.declined[key] = {**self.declined.get(key, {}), **words}

    def include(self, other: KernelRecord) -> None:
        """A run knows the declarations of only the dtypes that it ran."""
        self.arithmetic = self.arithmetic | other.arithmetic
        self.capabilities = self.capabilities | other.capabilities
        self.decline(other.declined)
        self.cover(other.coverage)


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
    untried: str = ""
    """Such as "an Intel GPU", if its plugin had never run on such hardware."""
    versions: dict[str, str] = {}
    details: dict[str, str] = {}
    kernels: dict[str, KernelRecord] = {}


class FailedProblem(Struct, kw_only=True, omit_defaults=True, frozen=True):
    """One failure within a case. This is what a baseline pins."""

    problem: str = ""
    """Its line. Empty for a failure of the case as a whole, such as a race or a timing."""
    shows: tuple[str, ...] = ()
    """The pattern of its error, such as "NaN" or "last row"."""
    answer: str = ""
    """A digest of the inputs, a hyphen, and a digest of the wrong answer.

    For real values, the last is `~` and the worst error as a multiple of its bound.
    For a problem of several calls, `@` and the number of the first wrong one follow.
    """
    repeats: bool = False
    """Whether that same answer was seen twice."""
    flaky: bool = False
    """Whether the problem passed on another try."""
    planned: bool = True
    """False if it ran only as a baseline's pin, as a kept finding, or to explain another."""
    sizes: tuple[int, ...] = ()
    """M, N, K and the batch. With `traits`, all that a rule can ask of it."""
    traits: tuple[str, ...] = ()


class Sighting(Struct, kw_only=True, omit_defaults=True, frozen=True):
    """A finding as one case met it."""

    finding: str
    """Its id."""
    kernel: str | None = None
    effect: str
    when: tuple[str, ...] = ()
    """Its conditions in this case's dtype."""
    confirmed: bool = False
    """Whether those are a rule that told which fresh problems would fail."""
    shows: tuple[str, ...] = ()
    upstream: bool = False
    """True for a bug on the shipped list, whose id is then the finding's."""
    failures: tuple[FailedProblem, ...] = ()
    """Each of them, unless it is such a bug."""
    spoiled: int | None = None
    """How many of the case's `problems` it made fail. None in files that do not say."""
    problem: str = ""
    """The first problem of this case that it made fail..."""
    message: str = ""
    """...and what went wrong in that."""
    sizes: tuple[Size, ...] = ()
    """Some at which it did, with the least and the greatest of each side."""


class Survey(Struct, kw_only=True, frozen=True):
    """A problem that fails, run again with one side changed at a time and all else kept."""

    dtype: str
    problem: str
    size: Size
    failing: tuple[Size, ...] = ()
    passing: tuple[Size, ...] = ()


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
    package: str = ""
    """For an upstream bug: whose it is, as a key of the device's `versions`."""
    listed_dtypes: list[str] = []
    """For an upstream bug: those that it is known to spoil, met in this run or not."""
    when: list[str] = []
    """The conditions that it needs."""
    cases: list[str] = []
    problem: str = ""
    """The plainest that fails."""
    recipe: str = ""
    """That problem as the line that `--problem` takes, if it has one."""
    reduced_from: str = ""
    """The problem in which it was first seen, if that is another."""
    failing: list[str] = []
    """Where no rule was found: problems that fail..."""
    passing: list[str] = []
    """...and near ones that pass."""
    surveys: list[Survey] = []
    """At most one for each dtype."""
    message: str = ""
    reproducer: str = ""
    """A script, or for an upstream bug the command that runs its witness."""
    script: str = ""
    """That script or witness as one whole program, with its data, unless it is very long."""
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
    left_out: int = 0
    """How many more were planned, and left out because the kernel is slow."""
    spared: int = 0
    """How many more were left out because they would only fail as others had."""
    refused: int = 0
    """How many more the library declined, or lacked a compiler for. `notes` says why."""
    launches: int = 0
    """How often the kernel was launched and its result checked, second tries aside."""
    mended: list[str] = []
    """The problems that a baseline pins in this case, and that now pass."""
    draw: str = ""
    """A digest of the problems that were checked, spared or refused. Equal ones mean one plan."""
    failed: list[int] = []
    """The numbers, from 0, of the problems that failed and are no known upstream bug.

    -1 is a failure outside any planned problem.
    """
    findings: list[Sighting] = []
    fixed: list[str] = []
    """Known upstream bugs that this case would have met, and that this machine does not have."""
    notes: list[str] = []
    """What the verdict of the run must say of it, such as a kept problem that was refused."""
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
    """What narrowed the run: kernel, dtype, shape, problem, case, marker, keyword, path, pytest."""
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
