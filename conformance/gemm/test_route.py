"""An audit of the fast path, for kernels that report which path a problem takes."""

from numpy.random import Generator

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.requirement import requirement
from xconform.conformance.engine.verdicts import Failure, Unsupported
from xconform.kernels import DType, Kernel, Problem
from xconform.kernels.kernel import Route

# Whole tiles, and large enough that no kernel has cause to prefer its plain path.
_SIZES = [(512, 512, 512), (512, 4096, 1024), (512, 1024, 4096), (4096, 4096, 4096)]
_SMALL_SIZES = [(64, 128, 96), (257, 64, 130), (1, 256, 256)]
_UNIT_BATCHES = [((1,), ()), ((), (1,)), ((1,), (1,)), ((1, 1), ())]
_SILENT = "the kernel does not report its path"


@requirement("gemm.route.units", per="device")
def test_units(case: Case) -> None:
    """For each type that the device has matrix units for, one of its kernels runs on them.

    This finds a gate that makes a kernel refuse, which leaves its own cases unsupported.
    """
    kernels = [kernel for kernel in case.device.kernels() if not kernel.pace(DType.F32).compile]
    audited, unused = 0, []
    for dtype in case.device.facts.matrix_units:
        problem = Problem.build(dtype, {"size": _SIZES[0]})
        routes = {kernel.name: route for kernel in kernels if (route := kernel.route(problem))}
        if not routes or any(k.name not in routes and not k.refuses(problem) for k in kernels):
            continue  # a silent kernel may be the one that uses them
        audited += 1
        if not any(_runs_fast(kernel, problem) for kernel in kernels):
            told = "; ".join(f"{name} takes {_told(route)}" for name, route in routes.items())
            unused.append(f"no kernel uses the matrix units for {dtype}: {told}")
    if unused and all(kernel.origin == "reference" for kernel in kernels):
        raise Unsupported(f"a limit of the suite's own kernels: {'; '.join(unused)}")
    if unused:
        raise Failure("\n".join(unused))
    if not audited:
        raise Unsupported(
            "the device has no matrix units, or kernels that do not report their path"
        )


def _runs_fast(kernel: Kernel, problem: Problem) -> bool:
    route = kernel.route(problem)
    return bool(route and route.fast and not kernel.refuses(problem))


@requirement("gemm.route.fast")
def test_fast(case: Case) -> None:
    """Large, dense, aligned products take the fast path on hardware that has one."""
    problems = [p for size in _SIZES if (p := case.fit.takes({"size": case.fit.snap(size)}))]
    routes = [route for route in map(case.kernel.route, problems) if route]
    if not routes:
        raise Unsupported(_SILENT)
    if case.dtype not in case.device.facts.matrix_units:
        raise Unsupported(f"the device has no matrix units for {case.dtype}")
    if not any(route.fast or route.reasons for route in routes):
        raise Unsupported("the kernel has no fast path")
    case.measurements["path"] = routes[0].name
    for problem in problems:
        case.attempt(problem, _is_fast)


def _is_fast(case: Case, problem: Problem, rng: Generator) -> None:
    if (route := case.kernel.route(problem)) and not route.fast:
        facts = case.device.facts
        raise Failure(
            f"{facts.name} ({facts.kind}) has matrix units for {case.dtype}, "
            f"but the kernel takes {_told(route)}"
        )


@requirement("gemm.route.unit-batch")
def test_unit_batch(case: Case) -> None:
    """An operand of shape (1, M, N) takes the same path as one of shape (M, N)."""
    for size in map(case.fit.snap, _SIZES + _SMALL_SIZES):
        if not (case.fit.takes({"size": size}) and case.kernel.route(case.fit.plain(*size))):
            continue
        for batch in _UNIT_BATCHES:
            problem = case.fit.build({"size": size, "batch": batch, "call": "matmul"})
            # A kernel may take no batches at all, but then it has no path to report for them.
            if case.kernel.route(problem):
                case.attempt(problem, _same_path)
    if not case.problems:
        raise Unsupported(_SILENT)


def _same_path(case: Case, problem: Problem, rng: Generator) -> None:
    flat = case.kernel.route(case.fit.plain(problem.m, problem.n, problem.k))
    batched = case.kernel.route(problem)
    if flat and batched and (flat.name, flat.fast) != (batched.name, batched.fast):
        raise Failure(f"it takes {_told(batched)}, but without the batch {_told(flat)}")


def _told(route: Route) -> str:
    return f"the path {route.name!r}" + (f" ({'; '.join(route.reasons)})" if route.reasons else "")
