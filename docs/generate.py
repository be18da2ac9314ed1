"""Writes the manual's pages that come from the suite and its results: python docs/generate.py"""

import re
from collections import defaultdict
from itertools import zip_longest
from pathlib import Path

from msgspec.structs import replace

from xconform.conformance.catalogue import catalogue
from xconform.conformance.engine.requirement import Requirement
from xconform.conformance.known import known_bugs
from xconform.reports.model.files import load
from xconform.reports.model.ranking import Row, rank
from xconform.reports.model.results import CHAPTERS, Results

DOCS = Path(__file__).parent
RANKING = re.compile(r"(?<=<!-- ranking -->\n).*(?=<!-- end of ranking -->)", re.S)
RUNTIMES = {"cpu": "PyTorch", "onnxruntime": "ONNX Runtime", "ggml": "ggml"}
RUNTIMES |= {"executorch": "ExecuTorch", "mlx": "MLX"}

REQUIREMENTS = """\
# Requirements

Each is a row of the matrix, and has a planted fault under `tests/faults/` that it catches. A case
is one requirement on one device, kernel and dtype, such as `gemm.shape.tails/cuda/native/f16`.
Select a chapter with `-m gemm` and a case with `--case=ID`.
`python docs/generate.py` writes this page.
"""
KNOWN_BUGS = """\
# Upstream bugs that the suite finds

Each came out of a general requirement, and is one file in `conformance/known/`. That file has a
**witness**, a program that shows the bug with the backend alone, and a **trigger**, which says
what problems it spoils. A failure is put down to the bug only if all of these hold:

1. The bug names the device's backend. ROCm is `cuda`, and has the bugs of torch's CUDA source.
2. The witness shows that very fault on this machine.
3. The problem meets the trigger, with the same effect and symptoms.
4. The nearest problem without the trigger passes.

So no entry names a version or a processor, and each retires itself. A known bug stays in the
results, as a finding marked known, and does not fail the run. It does fail it against a
[baseline](ci.md) from a machine that did not have the bug. Where a witness shows a wrong answer
in ordinary use, every kernel and dtype gets a problem that meets its trigger, even if that is slow.

## Your own kernel

On a torch backend, a listed bug excuses your kernel only for what torch's own call got wrong. The
failed launch is repeated on the same data, twice:

1. Under watch, it must fail again, and call the bug's operator with arguments that meet the
   trigger. An error for arguments outside the library's limits is the caller's fault.
2. With just those calls given their right answers, it must pass. So a second fault of its own, on
   the same problem, is still a new finding.

A crash or a hang is never excused, even inside torch. Problems that meet the trigger of a listed
crash are tried in another process first. Calls that bypass torch's dispatcher are not seen, so
their failures are new findings. A bug of Triton's interpreter is no call: it excuses any
interpreted kernel by the four rules above.

## A bug's program

```sh
python -m xconform.conformance.known ID [DEVICE]       # run it
python -m xconform.conformance.known ID --print > bug.py
python bug.py [DEVICE]                                 # needs the backend and NumPy, not xconform
```

It prints what is right and what it got. Results, the site and its bug reports carry the same text,
and that is the text that the suite runs. It is put together from the function `witness` in the
bug's file and the helpers that this uses.

| Exit status | Means |
| --- | --- |
| 1, or a crash | The bug is there |
| 0 | This very bug is not there |
| 4 | It cannot tell, and says why in one line: the backend is absent, for example |

The witnesses for Arm have run only on processors that do not have those bugs.

## The list

A bug's file has an example for each dtype that it spoils, and the first is shown here.
`python docs/generate.py` writes this page.
"""


def when(requirement: Requirement) -> str:
    if requirement.sizes in ("given", "recorded"):
        return "with `--shape`"
    return "at `full`" if requirement.level == "full" else ""


def requirements() -> str:
    parts = [REQUIREMENTS]
    for chapter in CHAPTERS:
        rows = [
            (f"`{r.id}`", r.sentence, when(r)) for r in catalogue().values() if r.chapter == chapter
        ]
        parts += [f"## {chapter}\n", table(rows, "Requirement", "What must hold", "Only")]
    return "\n".join(parts)


def bugs() -> str:
    rows = [
        (
            f"[{bug.id}](../conformance/known/{bug.id.replace('-', '_')}.py)",
            bug.title + (f" ([report]({bug.link}))" if bug.link else ""),
            ", ".join(bug.backends or [f"all with {bug.package}"]),
            bug.effect + (", ordinary use" if bug.ordinary else ", edge case"),
            "; ".join(filter(None, [bug.when, bug.context.strip("*")])),
            f"`{bug.examples[0]}`" if bug.examples else "",
        )
        for bug in known_bugs()
    ]
    return KNOWN_BUGS + "\n" + table(rows, "ID", "Bug", "Backends", "Effect", "When", "Example")


def performance() -> str:
    """The page as it stands, with the ranking of the published results between its two marks."""
    runs = [load(path) for path in sorted(DOCS.glob("results/layers/*.json"))]
    page = (DOCS / "performance.md").read_text("utf-8")
    return RANKING.sub(lambda _: ranking(runs), page)


def ranking(runs: list[Results]) -> str:
    """Of the runtimes on the one CPU that has the most of them."""
    by_chip = defaultdict(list)
    for run in runs:
        for device in run.devices:
            if device.kind == "cpu" and device.type in RUNTIMES and not device.stand_in:
                by_chip[device.name, device.cores].append(replace(run, devices=[device]))
    (chip, _), runs = max(by_chip.items(), key=lambda item: len(item[1]))
    columns = {
        f"{name} {layer}": best_of_each(rank(runs, dtype, [layer]).rows)
        for name, dtype in (("int4", "w4a16"), ("f32", "f32"))
        for layer in ("decode", "prefill")
    }
    rows = [
        (str(place), *("" if row is None else standing(row) for row in some))
        for place, some in enumerate(zip_longest(*columns.values()), 1)
    ]
    if not rows:
        return "The published results have no timings of the layers.\n"
    return table(rows, f"{chip}, one thread", *columns)


def best_of_each(rows: list[Row]) -> list[Row]:
    """A runtime may be published in several builds."""
    best: dict[str, Row] = {}
    for row in rows:
        if row.timings:
            best.setdefault(row.device.type, row)
    return list(best.values())


def standing(row: Row) -> str:
    (timing,) = row.timings.values()
    rate = f"{1000 * timing.tflops:.3g} GFLOP/s"
    if timing.shape.m == 1:
        rate = f"{timing.gigabytes_per_second:.3g} GB/s"
    kernel = f"`{timing.kernel}`" + (" †" if timing.quantises_activations else "")
    return f"{RUNTIMES[row.device.type]} {kernel}: {1000 * timing.seconds:.3g} ms, {rate}"


def table(rows: list[tuple[str, ...]], *headers: str) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (headers, ["---"] * len(headers), *rows))


PAGES = {"requirements.md": requirements, "known-bugs.md": bugs, "performance.md": performance}

if __name__ == "__main__":
    for name, page in PAGES.items():
        (DOCS / name).write_text(page(), encoding="utf-8")
