"""Large, well-shaped products, against the best that the device is seen to do."""

from dataclasses import replace
from functools import cache, partial

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.judge import real
from xconform.conformance.engine.judge.checking import stage
from xconform.conformance.engine.requirement import requirement
from xconform.conformance.engine.space.axes import ValueKind
from xconform.conformance.engine.space.line import Line
from xconform.conformance.engine.verdicts import Unsupported
from xconform.conformance.performance import sizing
from xconform.conformance.performance.timers import Job
from xconform.conformance.performance.trial import Trial, timing
from xconform.conformance.performance.yardsticks import ceiling, host_job, peer_job, peers
from xconform.kernels import DType, Kernel, Problem
from xconform.kernels.dtypes import INPUTS

_REDUCED = [dtype for dtype in INPUTS if dtype not in (DType.F64, DType.F32)]


def _answers_for_the_device(case: Case) -> bool:
    """A simple kernel may be slow, and so may any kernel on sizes that a user chose."""
    emulated = sizing.is_emulated(case.device, case.dtype)
    return case.kernel.origin == "vendor" and not (emulated or sizing.is_given(case))


@requirement("performance.throughput", sizes="any")
def test_throughput(case: Case) -> None:
    """The vendor's library reaches a fair share of the device's ceiling; others are measured."""
    with timing(case, polish=0.05) as trial:
        least = trial.threshold("ceiling") if _answers_for_the_device(case) else 0
        problems = sizing.problems(case)
        best = cache(partial(ceiling, trial, problems))
        for problem in problems:
            trial.against(problem, best, least)
        if trial.ratios:
            # A product that noise puts past the ceiling is itself the fastest that was seen.
            most = max(ratio.value for ratio in trial.ratios)
            case.measurements["share of ceiling"] = real.figure(min(most, 1))


@requirement("performance.relative", sizes="any")
def test_relative(case: Case) -> None:
    """The vendor's library keeps up with the reference kernel; baselines record every ratio."""
    with timing(case, polish=1.5) as trial:
        side = 0 if sizing.is_given(case) else sizing.side(case.device, case.kernel, case.dtype)
        for problem in sizing.problems(case, [(side, side, side)]):
            others = (peer_job(trial, kernel, problem) for kernel in peers(trial))
            if other := next(filter(None, others), None) or host_job(trial, problem):
                held = _answers_for_the_device(case) and not other.on_host
                trial.against(problem, other, trial.threshold("reference") if held else 0)
        if not case.problems:
            raise Unsupported("there is no second kernel to time it against")
        trial.record_speed()


@requirement("performance.reduced-precision", dtypes=_REDUCED)
def test_reduced_precision(case: Case) -> None:
    """A type for which the device has matrix units is faster than f32."""
    device, kernel = case.device, case.kernel
    if case.dtype not in device.facts.matrix_units or device.facts.kind == "software":
        raise Unsupported(f"the device has no matrix units for {case.dtype}")
    if not kernel.uses_matrix_units(case.fit.plain(512, 512, 512)):
        raise Unsupported("the kernel does not claim to use the matrix units")
    with timing(case) as trial:
        least = trial.threshold("tf32" if case.dtype is DType.TF32 else "reduced-precision")
        trial.against(sizing.cube(device, kernel, case.dtype), _in_f32(trial), least)


def _in_f32(trial: Trial) -> Job:
    device = trial.case.device
    for kernel in [trial.case.kernel, *peers(trial)]:
        if not kernel.refuses(Problem.build(DType.F32, {"size": (512, 512, 512)})):
            problem = sizing.cube(device, kernel, DType.F32)
            if job := peer_job(trial, kernel, problem):
                return replace(job, name=f"{kernel.name} in f32")
    raise Unsupported("no kernel of the device gives a right answer in f32")


@requirement("performance.fast-path", dtypes=_REDUCED)
def test_fast_path(case: Case) -> None:
    """A kernel that says it runs on the matrix units is no slower than the plain path."""
    device, kernel = case.device, case.kernel
    if not _is_fast(kernel, case.fit.plain(512, 512, 512)):
        raise Unsupported("the kernel does not say that it runs on the matrix units")
    with timing(case, polish=0.2) as trial:
        problem = sizing.cube(device, kernel, case.dtype)
        plain = next((other for other in peers(trial) if _is_fast(other, problem) is False), None)
        if not (plain and (job := peer_job(trial, plain, problem))):
            raise Unsupported("the device has no plain path for these products")
        # A software driver's matrix units are loops, which need be no faster than any other.
        least = 0 if device.facts.kind == "software" else trial.threshold("fast-path")
        trial.against(problem, job, least)
        if trial.ratios:
            case.measurements["fast path gain"] = real.figure(trial.ratios[0].value)
        if not case.dtype.is_integer:
            _record_errors(case, {"fast": kernel, "plain": plain})


def _is_fast(kernel: Kernel, problem: Problem) -> bool | None:
    route = None if kernel.refuses(problem) else kernel.route(problem)
    return None if route is None else route.fast


def _record_errors(case: Case, paths: dict[str, Kernel]) -> None:
    """What the fast path costs in accuracy, on one set of inputs."""
    problem = case.fit.plain(128, 128, 1024)
    staged = stage(case.subject, Line(problem, values=ValueKind.NORMAL))[0]
    expected = staged.expected()
    for name, kernel in paths.items():
        staged.fill({})
        case.measurements[f"{name} relative L2"] = real.relative_l2(staged.run(kernel), expected)
