"""The command line."""

import argparse
import os
import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import pytest

from xconform.conformance.engine.settings import Kept, Settings
from xconform.conformance.engine.space.line import Line
from xconform.conformance.engine.verdicts import portable
from xconform.conformance.harness.messages import WORKLOADS, notes
from xconform.devices.logs.reading import Workload, read
from xconform.kernels import recorded
from xconform.kernels.dtypes import DType
from xconform.reports.gate.baseline import Baseline
from xconform.reports.model import kept
from xconform.reports.model.files import BadInput, blaming
from xconform.reports.model.results import CaseRecord

_REPRODUCERS = "xconform-reproducers"


@dataclass(frozen=True)
class Options:
    devices: tuple[str, ...]
    kernels: tuple[str, ...]
    dtypes: tuple[DType, ...]
    shapes: tuple[str, ...]
    cases: tuple[str, ...]
    shard: tuple[int, int] | None
    settings: Settings
    reproducers: Path = Path(_REPRODUCERS)
    replaying: tuple[str, ...] = ()
    """The options that name files of kept problems."""
    workloads: tuple[Workload, ...] = ()
    """What the files of `--shape` hold."""


def add_options(parser: pytest.Parser) -> None:
    group = parser.getgroup("xconform", "xconform (lists take commas, or the option repeated)")

    def several(name: str, metavar: str, text: str) -> None:
        group.addoption(name, action="append", default=[], metavar=metavar, help=text)

    several("--device", "NAME[:INDEX]", "cpu (default), cuda, xpu, npu, vulkan, all, FILE.py:Class")
    several(
        "--kernel", "NAME", "native, triton, tiled, ... or FILE.py:NAME (default: the device's)"
    )
    several("--dtype", "NAME", "f32, f16, bf16, i8, e4m3, c64, w4a16, mxfp8, ... (default: all)")
    several(
        "--shape",
        "MxNxK|FILE",
        "check and time just these sizes, or those of a recording, log or trace",
    )
    several("--problem", "LINE", 'check just this problem: "f16 257x64x33 a=column-major bias=row"')
    several("--case", "ID", "run just this case")
    several("--baseline", "FILE.toml", "gate the run on these expectations")
    add = group.addoption
    add("--keep", type=Path, metavar="FILE", help="first check the findings that a hunt kept here")
    add("--until", type=float, help=argparse.SUPPRESS)
    add(
        "--level",
        type=str.lower,
        choices=("quick", "full"),
        default="quick",
        help="how much to run",
    )
    add("--seed", type=int, default=0, help="what the problems and data are drawn from")
    add("--problems", type=int, metavar="N", help="the problems that a slow kernel gets in a case")
    add("--results", type=Path, metavar="FILE.json", help="write the results here")
    add(
        "--reproducers",
        type=Path,
        default=_REPRODUCERS,
        metavar="DIR",
        help=f"where scripts that repeat GEMM failures go (default: {_REPRODUCERS})",
    )
    add("--label", default="", metavar="TEXT", help="tells these results from others in a report")
    add("--shard", metavar="I/N", help="run part I of N, counted from 1")
    add("--case-timeout", type=float, metavar="SECONDS", help="end a case that takes longer")
    add("--against", metavar="KERNEL", help="time the selected kernels against this one")
    add("--min-ratio", type=float, metavar="R", help="fail under R times the speed of --against")
    add("--thresholds", type=Path, metavar="FILE.toml", help="speed thresholds by device")
    add(
        "--hold",
        type=str.lower,
        choices=("backend", "gemm"),
        default="backend",
        help="hold streams with the backend's sleep where it has one, or with a chain of GEMMs",
    )


def listed(config: pytest.Config, name: str) -> tuple[str, ...]:
    """The values of an option that takes several."""
    values = [part.strip() for text in config.getoption(name) for part in text.split(",")]
    if values and not any(values):  # an unset variable in a CI script must not select the default
        raise pytest.UsageError(f"--{name} is empty")
    return tuple(dict.fromkeys(filter(None, values)))


def read_options(config: pytest.Config) -> Options:
    option, shapes = config.option, listed(config, "shape")
    files = [text for text in shapes if _names_file(text)]
    if option.problems is not None and option.problems < 1:
        raise pytest.UsageError("--problems must be 1 or more")
    try:
        dtypes = tuple(dict.fromkeys(map(DType.parse, listed(config, "dtype"))))
        workloads = _workloads(config, files)
        calls = _calls(workloads, files, dtypes)
        return Options(
            devices=listed(config, "device") or ("cpu",),
            kernels=listed(config, "kernel"),
            dtypes=dtypes,
            shapes=shapes,
            cases=listed(config, "case"),
            shard=None if option.shard is None else _shard(option.shard),
            reproducers=Path(os.path.expanduser(option.reproducers)),
            replaying=(
                *(f"--keep={path}" for path in filter(None, [option.keep])),
                *(f"--baseline={text}" for text in option.baseline),
            ),
            workloads=workloads,
            settings=Settings(
                seed=option.seed,
                level=option.level,
                shapes=tuple(_shape(text) for text in shapes if text not in files),
                recorded=tuple(calls),
                calls=calls,
                given=_given(option.problem, dtypes),
                problems=option.problems,
                kept=tuple(_kept(option.keep)),
                pins=Baseline.named(option.baseline).pins(),
                until=option.until,
                against=option.against,
                min_ratio=option.min_ratio,
                thresholds=option.thresholds,
                hold=option.hold,
            ),
        )
    except (ValueError, BadInput) as error:
        raise pytest.UsageError(str(error)) from None


def _given(texts: Sequence[str], dtypes: Sequence[DType]) -> tuple[Line, ...]:
    lines = []
    for text in texts:
        try:
            lines.append(line := Line.parse(text))
        except ValueError as error:
            raise BadInput(f"--problem={shlex.quote(text[:200])}: {error}") from None
        if dtypes and line.product.dtype not in dtypes:
            raise BadInput(f"--dtype={','.join(dtypes)} leaves out --problem='{line}'")
    return tuple(dict.fromkeys(lines))


def _kept(path: Path | None) -> Iterator[Kept]:
    for number, line in kept.load(path.expanduser()).items() if path else ():
        assert path is not None
        with blaming(path, f"has a bad problem on line {number}"):
            yield Kept(Line.parse(str(line.problem)), tuple(line.cases), f"line {number} of {path}")


def _names_file(text: str) -> bool:
    """Any other word is taken for sizes, so that a slip in those gets the message for them."""
    return bool(re.search(r"[./\\]", text)) or os.path.isfile(text)


def _shape(text: str) -> tuple[int, int, int]:
    sides = [side.strip() for side in re.split("[x*\N{MULTIPLICATION SIGN}]", text.lower())]
    if len(sides) != 3 or not all(side.isdecimal() for side in sides):
        raise ValueError(f"--shape={text} is not MxNxK, such as 512x4096x1024, or FILE")
    m, n, k = map(int, sides)
    if max(m * n, m * k, k * n, m, n, k) > recorded.LARGEST_OPERAND:
        raise ValueError(f"--shape={text} has an operand past the limit of 2^28 elements")
    return m, n, k


def _workloads(config: pytest.Config, files: Sequence[str]) -> tuple[Workload, ...]:
    if workerinput := getattr(config, "workerinput", None):
        return msgspec.json.decode(workerinput[WORKLOADS], type=tuple[Workload, ...])
    workloads = tuple(read(Path(os.path.expanduser(file))) for file in files)
    notes(config).extend(portable(note) for one in workloads for note in one.notes)
    return workloads


def _calls(
    workloads: Sequence[Workload], files: Sequence[str], dtypes: Sequence[DType]
) -> Counter[Line]:
    found: Counter[Line] = Counter()
    for entry, count in (pair for one in workloads for pair in one.calls):
        found[Line(*recorded.product_of(entry))] += count
    held = dict.fromkeys(line.product.dtype for line in found)
    if found and dtypes and not held.keys() & dtypes:
        raise ValueError(
            f"--dtype={','.join(dtypes)} leaves out all of {', '.join(files)}, "
            f"whose GEMMs are in {', '.join(held)}"
        )
    return found


def _shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]) <= 10_000:
        raise ValueError(f"--shard={text} is not I/N with 1 <= I <= N <= 10000, such as 1/4")
    return int(found[1]), int(found[2])


def repeat_command(options: Options, record: CaseRecord, device: str) -> str:
    """The command that runs one case again on `device`, as `--device` named it."""
    settings, usual = options.settings, Settings()
    words = [f"--device={device}", f"--seed={settings.seed}"]
    words += [f"--kernel={kernel}" for kernel in options.kernels]
    if record.kernel and not record.dtype:  # then it decides which dtype a user's kernel runs in
        words += [f"--dtype={dtype}" for dtype in options.dtypes]
    words += [f"--shape={shape}" for shape in options.shapes]
    words += [f"--problem={line}" for line in settings.given]
    if record.id in settings.pins or any(one.is_for(record.id) for one in settings.kept):
        words += options.replaying
    words += [f"--until={2**40}"] * bool(settings.until)  # a hunt's sweep is longer
    for name in ("level", "against", "min_ratio", "thresholds", "hold"):
        if (value := getattr(settings, name)) != getattr(usual, name):
            words.append(f"--{name.replace('_', '-')}={value}")
    return shlex.join(["xconform", "run", *map(portable, words), f"--case={record.id}"])
