"""Times `xconform report` on 50 devices of 5,000 cases, then the page in headless Chromium.

Exits 1 if the build takes over 20 s or 1 GB, or if any action on the page takes over 2 s.
"""

from __future__ import annotations

import itertools
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import psutil
from playwright.sync_api import sync_playwright
from tabulate import tabulate

from xconform.reports.model import files
from xconform.reports.model.results import (
    FORMAT,
    CaseRecord,
    DeviceRecord,
    Finding,
    KernelRecord,
    Results,
    Sighting,
    Survey,
)

Row = tuple[str, float, float, float | None]

DEVICES, FINDINGS = 50, 20
DTYPES = ("f64", "f32", "f16", "bf16", "i8", "e4m3", "w4a16", "mxfp4")
KERNELS = {"native": KernelRecord()} | {
    name: KernelRecord(origin="reference") for name in ("triton", "tiled", "coopmat", "other")
}
REQUIREMENTS = {
    f"{chapter}.rule-{n}": f"Rule {n} holds for products of every size, layout and alignment."
    for chapter, count in [("gemm", 70), ("tolerance", 20), ("stream", 20), ("performance", 15)]
    for n in range(count)
}


def made_up_case(requirement: str, kernel: str, dtype: str, rng: random.Random) -> CaseRecord:
    id = f"{requirement}/cuda/{kernel}/{dtype}"
    where = {"requirement": requirement, "device": "cuda", "kernel": kernel, "dtype": dtype}
    case = CaseRecord(id=id, status="pass", problems=rng.randrange(500), **where)
    sizes = [4**power for power in range(2, 8)]
    if rng.random() < 0.05:
        case.status, case.repeat = "fail", f"xconform run --device=cuda --case={id}"
        wrong = f"  {rng.randrange(9999)} of 16448 elements wrong, all in the last row\n"
        case.message = f"{id} [] mm 257x64x{rng.randrange(9999)}\n{wrong * 4}"
    if requirement.startswith("tolerance"):
        case.measurements = {"share of bound": rng.random(), "input bits": 11}
    if requirement == "tolerance.rule-0":
        points = [{"k": k, "error": rng.random() * 1e-5, "bound": k * 1e-6} for k in sizes]
        case.series = {"error against K": points}
    if requirement.startswith("performance"):
        points = [{"m": n, "n": n, "k": n, "tflops": rng.random() * n} for n in sizes]
        case.series = {"throughput": points}
    if requirement == "performance.rule-0":
        layers = [{"layer": f"layer {m}", "m": m, "n": 4096, "k": 4096} for m in (1, 16, 512)]
        case.series["layers"] = [layer | {"seconds": rng.random()} for layer in layers]
    return case


def made_up_findings(number: int, cases: list[CaseRecord]) -> list[Finding]:
    failed = [case for case in cases if case.status == "fail"]
    near = tuple((257, 2, 2**power) for power in range(4, 14))
    survey = Survey(dtype="f16", problem="f16 257x2x33", size=(257, 2, 33), passing=near)
    findings = []
    for n in range(FINDINGS):
        id, own = f"chip-{number}-bug-{n}", failed[n::FINDINGS]
        effect = "slow" if n % 5 == 4 else "wrong answer"
        for case in own:
            sizes = tuple((16 * x + n, x, case.problems) for x in range(1, 9))
            case.findings = [Sighting(finding=id, effect=effect, spoiled=8, sizes=sizes)]
        finding = Finding(
            id=id,
            title=f"M % 16 = {n}",
            effect=effect,
            reach="edge" if n % 4 else "ordinary",
            device="cuda",
            when=[f"M % 16 = {n}", "K >= 33"],
            problem=survey.problem,
            surveys=[survey],
            script="print('a line of the script that reproduces it')\n" * 60,
            cases=[case.id for case in own],
        )
        findings.append(finding)
    return findings


def made_up_run(number: int) -> Results:
    """Every second run is of format 1, and so has no findings."""
    rng = random.Random(number)
    grid = itertools.product(REQUIREMENTS, KERNELS, DTYPES)
    cases = [made_up_case(*where, rng) for where in grid]
    return Results(
        format=FORMAT if number % 2 else 1,
        complete=True,
        requirements=REQUIREMENTS,
        devices=[DeviceRecord(id="cuda", name=f"Chip {number}", kernels=KERNELS)],
        cases=cases,
        findings=made_up_findings(number, cases) if number % 2 else [],
    )


def time_build(folder: Path) -> list[Row]:
    paths = [folder / f"{number}.json" for number in range(DEVICES)]
    for number, path in enumerate(paths):
        files.save(made_up_run(number), path)
    command = [sys.executable, "-m", "xconform.conformance.cli", "report", *paths]
    began, peak, cpu = time.perf_counter(), 0, 0.0
    child = psutil.Popen([*command, "--out", folder / "site"], stdout=subprocess.DEVNULL)
    while child.poll() is None:
        peak, cpu = max(peak, child.memory_info().rss), sum(child.cpu_times()[:2])
        time.sleep(0.01)
    if child.returncode:
        sys.exit("xconform report failed")
    return [
        ("build, s", time.perf_counter() - began, 20, cpu),
        ("peak, MB", peak / 1e6, 1000, None),
    ]


def time_page(index: Path) -> list[Row]:
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        devtools = page.context.new_cdp_session(page)
        devtools.send("Performance.enable", {"timeDomain": "threadTicks"})

        def main_thread() -> float:
            metrics = devtools.send("Performance.getMetrics")["metrics"]
            return float(next(m["value"] for m in metrics if m["name"] == "TaskDuration"))

        def timed(name: str, action: Callable[[], object], shows: str) -> Row:
            cpu, began = main_thread(), time.perf_counter()
            action()
            page.wait_for_function("css => document.querySelector(css)?.offsetHeight", arg=shows)
            page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
            return f"{name}, s", time.perf_counter() - began, 2, main_thread() - cpu

        click = "document.querySelector('#grid td a').click()"
        compare = "go({compare: index.devices.slice(0, 4).map(({slug}) => slug).join()})"
        return [
            timed("load the page", lambda: page.goto(index.as_uri()), "#grid td"),
            timed("filter", lambda: page.select_option("[name=show]", "failures"), "#grid td"),
            timed("open a cell", lambda: page.evaluate(click), "#cell article"),
            timed("compare four", lambda: page.evaluate(compare), "#differences td"),
            timed("search", lambda: page.fill("[name=q]", "last row"), "#grid td"),
        ]


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        rows = time_build(Path(folder)) + time_page(Path(folder) / "site" / "index.html")
    print(tabulate(rows, ["", "measured", "limit", "CPU time"], floatfmt=".2f"))
    return any(measured > limit for _, measured, limit, _ in rows)


if __name__ == "__main__":
    sys.exit(main())
