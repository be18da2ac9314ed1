"""Times `xconform diff` and `check` on 100,000 cases, with 1,000 findings of 20 failures each.

python benchmarks/gate.py exits 1 if either takes 10 s of CPU time or more.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

from xconform.reports.model import files
from xconform.reports.model.results import (
    FORMAT,
    CaseRecord,
    DeviceRecord,
    FailedProblem,
    Finding,
    Results,
    Sighting,
)

TARGET_SECONDS = 10
ROWS, KERNELS = range(2500), ("native", "triton", "tiled", "coopmat", "inductor")
DTYPES = ("f64", "f32", "tf32", "f16", "bf16", "i8", "e4m3", "e5m2")
# Exact ids, fixed beginnings, and patterns that are open at both ends.
PATTERNS = ("gemm.r{}/xpu/native/f16", "gemm.r{}/*/f16", "*.r{}/*", "*r{}/xpu/nat*/f16")


def fault(row: int) -> dict:
    return {"effect": "wrong answer", "when": (f"M = {row + 1}", "K % 32 != 0")}


def sighting(row: int) -> Sighting:
    failures = (
        FailedProblem(
            problem=f"f16 {row + 1}x64x{k} data={k}",
            shows=("last row", "wrong numbers"),
            answer=f"{k:04x}-{row:08x}",
            repeats=True,
            sizes=(row + 1, 64, k, 1),
            traits=("dense",),
        )
        for k in range(1, 21)
    )
    known = {"kernel": "native", "confirmed": True, "failures": tuple(failures)}
    return Sighting(finding=f"f{row}", **known, **fault(row))


def results(failing_rows: int, error: float) -> Results:
    cases = []
    for row, kernel, dtype in product(ROWS, KERNELS, DTYPES):
        fails = row < failing_rows and (kernel, dtype) == ("native", "f16")
        cases.append(
            CaseRecord(
                id=f"gemm.r{row}/xpu/{kernel}/{dtype}",
                requirement=f"gemm.r{row}",
                device="xpu",
                kernel=kernel,
                dtype=dtype,
                status="fail" if fails else "pass",
                message=f"f16 {row + 1}x64x1\n  64 of 4096 elements wrong" * fails,
                findings=[sighting(row)] if fails else [],
                problems=30,
                draw=f"{row:012x}",
                measurements={"relative L2": error, "share of bound": 0.2},
            )
        )
    devices = [DeviceRecord(id="xpu", name="made up", stand_in=True)]
    findings = [
        Finding(id=f"f{row}", title="made up", reach="edge", device="xpu", **fault(row))
        for row in range(failing_rows)
    ]
    return Results(format=FORMAT, complete=True, devices=devices, cases=cases, findings=findings)


def timed(folder: Path, status: int, *words: str) -> float:
    """CPU seconds of the whole command, the start of Python included."""
    before, began = os.times(), time.perf_counter()
    command = [sys.executable, "-m", "xconform.conformance.cli", *words]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    wall, after = time.perf_counter() - began, os.times()
    if done.returncode != status:
        sys.exit(f"{words[0]} gave exit {done.returncode}:\n{done.stdout}{done.stderr}")
    cpu = sum(after[2:4]) - sum(before[2:4]) or wall  # Windows does not count children
    print(f"{words[0]:9}{wall:5.1f} s wall {cpu:5.1f} s CPU", flush=True)
    return cpu


def main() -> int:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        files.save(results(1000, 1e-4), folder / "old.json")
        files.save(results(1100, 1.1e-4), folder / "new.json")
        entry = '[[expect]]\nid = "{}"\nreason = "listed"\n\n'
        entries = (entry.format(PATTERNS[row % 4].format(row)) for row in range(0, 1000, 2))
        (folder / "b.toml").write_text("".join(entries))
        timed(folder, 0, "baseline", "old.json", "--out=b.toml")
        diff = timed(folder, 1, "diff", "old.json", "new.json")
        check = timed(folder, 1, "check", "new.json", "--baseline=b.toml")
    return int(max(diff, check) >= TARGET_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
