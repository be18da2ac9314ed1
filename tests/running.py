"""Two ways to run the suite: one case in this process, or the whole command in another."""

import os
import subprocess
import sys
from pathlib import Path

from tests import forking
from tests.hurried import hurry
from xconform.conformance.catalogue import catalogue
from xconform.conformance.engine import outcome
from xconform.conformance.engine.case import Case
from xconform.conformance.engine.causes import WorkerState
from xconform.conformance.engine.settings import Settings
from xconform.conformance.engine.subject import Spec
from xconform.conformance.harness.worker.planning import Target
from xconform.conformance.records import verdict_of
from xconform.kernels import DType
from xconform.reports.model.findings import gathered
from xconform.reports.model.results import FORMAT, Results

ROOT = Path(__file__).parent.parent


def make_case(requirement, device, dtype="f32", kernel=None, settings=None):
    """A case that has not run, on `kernel` or the device's first."""
    found = catalogue()[requirement]
    spec = Spec(
        found,
        device,
        device.type,
        None if found.per == "device" else kernel or device.kernels()[0],
        DType(dtype) if found.per == "dtype" else None,
    )
    return Case(spec, settings or Settings())


def run_case(*args, **options):
    """The record of the case that `make_case` makes."""
    case = make_case(*args, **options)
    return verdict_of(outcome.run_case(case.spec, case.settings)).record


def run_cases(device, requirements, dtypes=("f32",), seed=0, **settings):
    """The results of these cases on the device's first kernel, as one worker would give them."""
    state, settings = WorkerState(), Settings(seed=seed, **settings)
    specs = [make_case(id, device, dtype).spec for id in requirements for dtype in dtypes]
    outcomes = [outcome.run_case(spec, settings, state=state) for spec in specs]
    verdicts = list(map(verdict_of, outcomes))
    state.close()
    devices = [Target(device.type, "", device, device.kernels()).record()]
    for verdict, one in zip(verdicts, outcomes, strict=True):
        verdict.declined = one.declined
        verdict.declare(devices)
    cases = [verdict.record for verdict in verdicts]
    return Results(
        format=FORMAT,
        complete=True,
        seed=seed,
        devices=devices,
        cases=cases,
        findings=gathered((one for verdict in verdicts for one in verdict.findings), cases),
    )


def xconform(*words, cwd=ROOT, env=None):
    """Run the command, with stderr folded into stdout."""
    words, env = list(map(str, words)), hurry.loaded_in(env or os.environ)
    if forking.can_fork(env, usual=hurry.loaded_in(os.environ)):
        return forking.forked(words, cwd, env)
    return subprocess.run(
        [sys.executable, "-m", forking.COMMAND, *words],
        cwd=cwd,
        env=env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
