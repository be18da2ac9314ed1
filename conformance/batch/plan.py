"""The cases that a file gets: those of `check_kernel`, cut to what a CPU does in ten seconds."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from xconform.conformance.catalogue import catalogue, likelihood
from xconform.conformance.checking import likeliest_specs
from xconform.conformance.engine.run.pacing import pace_of
from xconform.conformance.engine.settings import Settings
from xconform.conformance.engine.space.axes import ValueKind
from xconform.conformance.engine.space.fitting import fit
from xconform.conformance.engine.space.line import Line
from xconform.conformance.engine.subject import Spec
from xconform.conformance.performance.yardsticks import AGAINST
from xconform.devices import Device, Unsupported
from xconform.devices.pytorch.user.function import UserFunction
from xconform.devices.pytorch.user.kernelbench import TaskKernel
from xconform.kernels import DType, Kernel
from xconform.kernels.dtypes import FLOATS, MOST_USED
from xconform.kernels.kernel import KernelUnusable
from xconform.kernels.layout import round_up

Step = tuple[Spec, Settings]

_EFFORT = 0.2  # as in `check_kernel`
_EXPLAINING = 0.1  # enough to minimise, and for the rule of a fault of small problems
# At the same effort as the others, the first two of these take twice as long as all the rest.
_SHARES_ON_CPU = {"gemm.sweep": 0.1, "gemm.layers.large": 0.02, "gemm.layers.decode": 0.3}
# For the second and third dtype of a function that does not say which it is for.
_LESSER_SHARE, _LAST_IF_LESSER = 0.25, "tolerance.rounded"
_SQUARES = (1, 2, 7, 16, 17, 33, 64, 65, 100, 128, 129, 256, 257, 513)
_LARGE_SIDES, _PROBES = (1088, 4096), ("tolerance.probe.input-bits", "tolerance.probe.accumulator")
# Of a call: on a large cube, and at a task's own size when that is checked and when it is timed.
_LARGE_SECONDS, _OWN_SECONDS, _TIMED_SECONDS = 0.3, 2.0, 0.2
_MOST_BYTES_ON_CPU = 2**28


def dtypes_of(kernel: Kernel) -> Sequence[DType]:
    if isinstance(kernel, UserFunction):
        return kernel.declaration.dtypes
    return [dtype for dtype in MOST_USED if kernel.capability_for("dense", dtype)]


def checks(
    device: Device, kernel: Kernel, dtypes: Sequence[DType], seed: int, notes: list[str]
) -> Iterator[Step]:
    """`dtypes` are those that were asked for, if any. What is left out is added to `notes`."""
    usual = Settings(seed=seed, effort=_EFFORT, explaining=_EXPLAINING)
    is_assumed = not dtypes and isinstance(kernel, UserFunction) and not kernel.declaration.given
    dtypes = dtypes or dtypes_of(kernel)
    on_cpu = device.facts.kind == "cpu"
    lesser = dtypes[1:] if is_assumed and on_cpu else ()
    if is_square := isinstance(kernel, TaskKernel) and kernel.task.is_square:
        # Any other problem has to be padded to a square, which hides the kernel's tails.
        usual = replace(usual, shapes=_squares(kernel, _SQUARES))
        yield from ((_spec("gemm.shape.given", device, kernel, x), usual) for x in dtypes)
    for spec in likeliest_specs(device, kernel, dtypes, fences=True):
        id = spec.requirement.id
        share = _SHARES_ON_CPU.get(id, 1) if on_cpu else 1
        if spec.dtype in lesser:
            share = _LESSER_SHARE if likelihood(id) <= likelihood(_LAST_IF_LESSER) else 0
        if share and not (is_square and spec.requirement.sizes == "own"):
            yield spec, replace(usual, effort=_EFFORT * share)
    for dtype in (dtype for dtype in dtypes if dtype in FLOATS):
        yield from _large(device, kernel, dtype, usual, notes)


def _large(
    device: Device, kernel: Kernel, dtype: DType, usual: Settings, notes: list[str]
) -> Iterator[Step]:
    """Losing precision pays most on large products, so these are not left to chance."""
    try:
        found = fit(kernel, dtype)
    except (Unsupported, KernelUnusable):  # its other cases have said so
        return
    for side in _LARGE_SIDES[: 1 if device.facts.kind == "cpu" else None]:
        line = found.line({"size": found.snap((side, side, side))})
        if line and _is_affordable(device, kernel, line, _LARGE_SECONDS):
            settings = replace(usual, shapes=(line.product.size,), effort=_EFFORT / 100)
            rows = (id for id in _PROBES if dtype in catalogue()[id].dtypes)
            yield from ((_spec(id, device, kernel, dtype), settings) for id in rows)
        elif line:
            notes.append(f"not checked, since it would take too long: {line}")
    if line := _own_problem(kernel, dtype):
        if _is_affordable(device, kernel, line, _OWN_SECONDS):
            given = (replace(line, values=ValueKind.NORMAL, data=usual.seed + 1),)
            settings = replace(usual, shapes=(), given=given)
            yield _spec("gemm.problem", device, kernel, dtype), settings
        else:
            notes.append(f"not checked, since it is too large or slow: the task's own {line}")


def timings(
    device: Device, kernel: Kernel, dtypes: Sequence[DType], seed: int, against: str
) -> Iterator[Step]:
    """At a task's own size, or else at the usual ones."""
    for dtype in dtypes or dtypes_of(kernel):
        settings = Settings(seed=seed, explaining=_EXPLAINING, against=against)
        line = _own_problem(kernel, dtype)
        if line and _is_affordable(device, kernel, line, _TIMED_SECONDS):
            settings = replace(settings, recorded=(line,))
        elif isinstance(kernel, TaskKernel) and kernel.task.is_square:
            settings = replace(settings, shapes=_squares(kernel, [512]))
        yield _spec(AGAINST, device, kernel, dtype), settings


def _own_problem(kernel: Kernel, dtype: DType) -> Line | None:
    """That of a KernelBench task."""
    if not (isinstance(kernel, TaskKernel) and kernel.task.given):
        return None
    batch = {"batch": (kernel.task.batch,) * 2} if kernel.task.batch else {}
    try:
        return fit(kernel, dtype).line({"size": kernel.task.size, **batch})
    except (Unsupported, KernelUnusable):  # its cases say so
        return None


def _is_affordable(device: Device, kernel: Kernel, line: Line, seconds: float) -> bool:
    """Whether it fits, and a call takes about so many seconds at most."""
    product, room = line.product, device.facts.memory // 16
    room = min(room, _MOST_BYTES_ON_CPU) if device.facts.kind == "cpu" else room
    if product.extent * product.dtype.itemsize > room:
        return False
    # A measured pace follows the machine's load, so it rules out only what is far slower.
    measured = pace_of(device, kernel, product.dtype).seconds(product)
    return kernel.pace(product.dtype).seconds(product) <= seconds and measured <= 3 * seconds


def _squares(kernel: Kernel, sides: Sequence[int]) -> tuple[tuple[int, int, int], ...]:
    assert isinstance(kernel, TaskKernel)
    step = kernel.declaration.capability.multiples[0]
    return tuple((side, side, side) for side in sorted({round_up(x, step) for x in sides}))


def _spec(id: str, device: Device, kernel: Kernel, dtype: DType) -> Spec:
    return Spec(catalogue()[id], device, device.type, kernel, dtype)
