"""The speed of this checkout beside the first release: python benchmarks/engine.py [OPTIONS]

Both run the same command in turn, with a new seed in each round. It also compares how many
problems each requirement checks, and how large they are. A few large draws make up most of the
flops, so those swing by tens of percent over a few rounds. OPTIONS replace the usual selections.
"""

import argparse
import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from tabulate import tabulate

ROOT = Path(__file__).resolve().parent.parent
RELEASE = "14a675e"
SELECTIONS = (["--kernel=native", "--dtype=f32,bf16", "-m", "gemm"], [])

# A pytest plugin for either version, which logs the work of each case.
SPY = """
import json, os, sys

def pytest_collection_finish():
    homes = (m for name, m in sys.modules.items() if name.startswith("xconform.conformance."))
    outcome = next(m.Outcome for m in homes if hasattr(m, "Outcome"))
    run = outcome.__init__

    def logged(self, *args, **options):
        run(self, *args, **options)
        flops = [problem.flops for problem in self.case.problems]
        with open(os.environ["WORK_LOG"], "a") as log:
            row = [self.case.requirement.id, sum(flops), max(flops, default=0)]
            print(json.dumps(row), file=log)

    outcome.__init__ = logged
"""


def run(site, words, work):
    """The seconds in all and in cases. Adds to `work`: problems, their flops, the largest."""
    log, results = site / "work.log", site / "results.json"
    log.write_text("")
    paths = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, "-m", "xconform.conformance.cli", "run", "-p", "spy", *words]
    began = time.perf_counter()
    subprocess.run(
        [*command, f"--results={results}"],
        cwd=site,
        env=os.environ | {"PYTHONPATH": paths, "WORK_LOG": str(log)},
        stdout=subprocess.DEVNULL,
    )
    seconds = time.perf_counter() - began
    cases = json.loads(results.read_text())["cases"]
    for case in cases:
        work[case["requirement"]][0] += case["problems"]
    for requirement, flops, largest in map(json.loads, log.read_text().splitlines()):
        work[requirement][1] += flops
        work[requirement][2] = max(work[requirement][2], largest)
    return seconds, sum(case["seconds"] for case in cases)


def compare(sites, words, rounds):
    work = {name: defaultdict(lambda: [0, 0, 0]) for name in sites}
    runs = [
        {name: run(site, [*words, f"--seed={seed}"], work[name]) for name, site in sites.items()}
        for seed in range(rounds)
    ]
    rows = []
    for name in sites:
        whole, inside = (sum(turn[name][i] for turn in runs) for i in range(2))
        problems = sum(count for count, *_ in work[name].values())
        rows.append([name, problems, whole, problems / whole, inside, problems / inside])
    rows.append(["ratio", *(new / old for old, new in zip(rows[0][1:], rows[1][1:], strict=True))])
    headers = ["", "problems", "seconds", "a second", "seconds in cases", "a second"]
    print(f"\nxconform run {' '.join(words)}\n{tabulate(rows, headers, floatfmt='.2f')}")
    old, new = work.values()
    less = [[id, *old[id], *new[id]] for id in old if any(map(int.__lt__, new[id], old[id]))]
    headers = ["less work", *(f"{n} {x}" for n in sites for x in ("problems", "flops", "largest"))]
    print(tabulate(less, headers) if less else "No requirement has fewer or smaller problems.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--release", type=Path, help="a copy of it, where there is no git history")
    arguments, words = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        if not (release := arguments.release):
            release = Path(scratch, "release")
            archive = subprocess.check_output(["git", "archive", RELEASE], cwd=ROOT)
            with tarfile.open(fileobj=io.BytesIO(archive)) as files:
                files.extractall(release)
        sites = {RELEASE: Path(scratch, "old"), "now": Path(scratch, "new")}
        for site, source in zip(sites.values(), (release, ROOT), strict=True):
            site.mkdir()
            (site / "xconform").symlink_to(source.resolve())
            (site / "spy.py").write_text(SPY)
        for selection in [words] if words else SELECTIONS:
            compare(sites, selection, arguments.rounds)


if __name__ == "__main__":
    main()
