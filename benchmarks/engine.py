"""The time of this checkout beside a release: python benchmarks/engine.py [OPTIONS]

Both run `xconform run OPTIONS` in turn, with a new seed in each round.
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
from pathlib import Path

from tabulate import tabulate

ROOT = Path(__file__).resolve().parent.parent
RELEASE = "9e22d2b"


def run(site, words):
    """The problems, the seconds in all, and the seconds in cases."""
    results = site / "results.json"
    command = [sys.executable, "-m", "xconform.conformance.cli", "run", f"--results={results}"]
    environment = os.environ | {"PYTHONPATH": str(site)}
    began = time.perf_counter()
    subprocess.run([*command, *words], cwd=site, env=environment, stdout=subprocess.DEVNULL)
    seconds, cases = time.perf_counter() - began, json.loads(results.read_text())["cases"]
    return sum(case["problems"] for case in cases), seconds, sum(case["seconds"] for case in cases)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    arguments, words = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        release = Path(scratch, "release")
        archive = subprocess.check_output(["git", "archive", RELEASE], cwd=ROOT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(release)
        sites = {RELEASE: Path(scratch, "old"), "now": Path(scratch, "new")}
        for site, source in zip(sites.values(), (release, ROOT), strict=True):
            site.mkdir()
            (site / "xconform").symlink_to(source)
        runs = {name: [] for name in sites}
        for seed in range(arguments.rounds):
            for name, site in sites.items():
                runs[name].append(run(site, [*words, f"--seed={seed}"]))
    old, new = ([sum(x) / len(x) for x in zip(*some, strict=True)] for some in runs.values())
    rows = [
        [RELEASE, *old],
        ["now", *new],
        ["ratio", *(y / x for x, y in zip(old, new, strict=True))],
    ]
    print(tabulate(rows, ["", "problems", "seconds", "seconds in cases"], floatfmt=".2f"))


if __name__ == "__main__":
    main()
