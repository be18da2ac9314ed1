"""Runs the suite in a process of its own, with pretend packages installed."""

import json
import os
import re
import subprocess
import sys

from tests.running import ROOT, xconform

SOUND = ("pass", "unsupported", "inconclusive")
ANY_SPEED = f"--thresholds={ROOT / 'tests' / 'vendors' / 'any_speed.toml'}"
NO_SWEEP = ("-k", "not gemm.sweep")  # more draws from the same space, for a third of the time
# Fused products and gradients come down to the same operators, and would be findings of their own.
FORWARD = ("-k", "not (gemm.sweep or fused or backward or grouped)")


def environment(*folders, **variables):
    """With `folders` and the checkout importable."""
    path = [*map(str, folders), *filter(None, [os.environ.get("PYTHONPATH")]), str(ROOT)]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(path), **variables}


def double(chip, **variables):
    """What opens the double of "xpu", "gfx942", "sm75" or the like, and its environment."""
    named = "xpu_double.py:XpuDevice" if chip == "xpu" else "cuda_double.py:CudaDevice"
    # torch asks CUDA first for the current device.
    env = environment(CUDA_VISIBLE_DEVICES="", DOUBLE_CHIP=chip, **variables)
    env["OMP_NUM_THREADS"] = "1"  # or each of its streams would start threads that spin
    return f"--device={ROOT / 'tests' / 'plugins' / named}", env


def distribute(folder, name, group, **entries):
    """Make `folder` look as if a package with these entry points were installed in it."""
    info = folder / f"{name}-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\n")
    lines = [f"[{group}]", *(f"{key} = {value}" for key, value in entries.items())]
    (info / "entry_points.txt").write_text("\n".join(lines))


def python(*words, env=None):
    """The JSON on the last line that Python prints."""
    done = subprocess.run(
        [sys.executable, *map(str, words)], env=env, cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


class Run:
    """The results file of one `xconform run`."""

    def __init__(self, folder, *words, env=None):
        file = folder / "results.json"
        self.done = xconform("run", f"--results={file}", *words, cwd=folder, env=env)
        assert file.exists(), self.done.stdout
        results = json.loads(file.read_text())
        self.devices, self.findings = results["devices"], results.get("findings", [])
        self.cases = {case["id"]: case for case in results["cases"]}

    def faults(self):
        """The messages of the failures that are not known bugs."""
        return [
            f"{case['id']}: {case['status']}: {case.get('message')}"
            for case in self.cases.values()
            if case["status"] not in SOUND and not case.get("known")
        ]

    def assert_green(self, dtypes, families):
        """And the vendor's library has passed something in each dtype and family."""
        assert self.faults() == []
        assert self.done.returncode == 0, self.done.stdout
        own = [case for case in self.cases.values() if case["kernel"] == "native"]
        passed = [case for case in own if case["status"] == "pass"]
        assert {case["dtype"] for case in passed} >= set(dtypes)
        assert {case["requirement"] for case in passed} >= {f"gemm.{x}.options" for x in families}

    def assert_finds(self, *titles):
        """Each pattern fits one new finding, and nothing else fails."""
        new = [finding for finding in self.findings if not finding.get("upstream")]
        told = ["{effect}: {title}: {problem}".format(**finding) for finding in new]
        fits = [[one for one in told if re.search(title, one)] for title in titles]
        assert [len(found) for found in fits] == [1] * len(titles), told
        assert sorted(one for (one,) in fits) == sorted(told)
        explained = {case for finding in new for case in finding["cases"]}
        assert [x for x in self.faults() if x.partition(":")[0] not in explained] == []
        assert self.done.returncode == 1

    def passed(self, prefix=""):
        cases = self.cases.values()
        return {
            c["requirement"] for c in cases if c["status"] == "pass" and c["id"].startswith(prefix)
        }
