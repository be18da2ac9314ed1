"""The sweep's rate and reach: python benchmarks/sweep.py [--device=cuda] [--seeds=10,11,12]

It runs `gemm.sweep` on the device's library in one worker, and prints for each dtype the problems
checked a second, the distinct kernels that ran, and the wrong answers in ordinary use.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from tabulate import tabulate


def rows(device, dtypes, seed):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "xconform.conformance.cli", "run", "-k", "gemm.sweep"]
        command += [f"--device={device}", "--kernel=native", f"--dtype={dtypes}", f"--seed={seed}"]
        subprocess.run([*command, "--results=r.json"], cwd=folder, stdout=subprocess.DEVNULL)
        results = json.loads(Path(folder, "r.json").read_text())
    grave = [
        x for x in results["findings"] if (x["effect"], x["reach"]) == ("wrong answer", "ordinary")
    ]
    for case in results["cases"]:
        rate = case["problems"] / max(case["seconds"], 1e-3)
        found = ", ".join(x["id"] for x in grave if case["id"] in x["cases"])
        which = seed, case["requirement"], case["dtype"]
        kernels = case["measurements"].get("distinct kernels")
        yield *which, case["problems"], round(rate), kernels, found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--dtype", default="f32,f16,bf16,e4m3")
    parser.add_argument("--seeds", default="0")
    given = parser.parse_args()
    table = [x for seed in given.seeds.split(",") for x in rows(given.device, given.dtype, seed)]
    heads = ["seed", "requirement", "dtype", "problems", "a second", "kernels", "wrong answers"]
    print(tabulate(table, heads))


if __name__ == "__main__":
    main()
