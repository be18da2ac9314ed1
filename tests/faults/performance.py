"""Planted slowness, on a device whose time is simulated so that no load can change a verdict."""

from tests.faults import Fault
from tests.performance.simulated import Simulated, SimulatedFamilies, SimulatedKernel, slow_when
from xconform.conformance.engine.settings import Settings
from xconform.conformance.engine.space.line import Line
from xconform.conformance.performance.sizing import COUNTED_ELSEWHERE
from xconform.kernels import DType, Route
from xconform.kernels.operations import FAMILIES


def native(when, times=3):
    return lambda: Simulated(slow_when(when, times))


def beside_a_reference(when, times=3):
    reference = SimulatedKernel("reference", "reference")
    return lambda: Simulated(slow_when(when, times), reference)


def slow_fast_path():
    fast, plain = slow_when(lambda p: True, 2), SimulatedKernel("plain")
    fast.route, plain.route = (lambda p: Route("units", True)), (lambda p: Route("loops", False))
    return Simulated(fast, plain)


class SlowToLaunch(SimulatedKernel):
    def seconds(self, problem):
        return 0.5


class SlowToWait(Simulated):
    def synchronize(self):
        self.now += 0.05


class Forgetful(SimulatedKernel):
    """Products that are not square are a little too large."""

    def store(self, call, result):
        super().store(call, result * (1 + 2.0**-14 * (call.problem.m != call.problem.n)))


def slow_families():
    return Simulated(SimulatedFamilies(times=10))


class WrongRow(SimulatedFamilies):
    def launch(self, call, stream=None):
        super().launch(call)
        call.out.over(call.out.buffer)[0, 0] += call.problem.m == 1


class Shallow(SimulatedKernel):
    def multiply(self, call, a, b):
        return a[..., :-8] @ b[..., :-8, :]


class Unfinished(SimulatedFamilies):
    def launch(self, call, stream=None):
        last = call.out.offset + call.out.span - 1
        before = call.out.buffer[last]
        super().launch(call)
        call.out.buffer[last] = before


def _unaligned(problem):
    return problem.b.offset % 4


def _cliff(name, fault, when, times=3):
    return Fault(f"performance.cliff.{name}", fault, native(when, times), says="times the speed of")


FAULTS = [
    _cliff("unit-dimension", "batch of one", lambda p: p.batch == (1,)),
    _cliff("unit-dimension", "stride of a single row", lambda p: p.m == 1 and not p.a.is_dense),
    _cliff("vector", "one column", lambda p: p.n == 1),
    _cliff("vector", "outer product", lambda p: p.k == 1),
    _cliff("vector", "one row of a linear layer", lambda p: p.m == 1 and not p.b.is_dense),
    _cliff("few-rows", "decoding", lambda p: 2 < p.m < 9, 8),
    _cliff("batch", "shared weight", lambda p: p.batches > 1 and len(p.b.shape) == 2),
    _cliff("transposed", "B by column", lambda p: not p.b.is_dense),
    _cliff("size", "odd M", lambda p: p.m % 2),
    _cliff("size", "K past a tile", lambda p: p.k % 32 == 1),
    _cliff("alignment", "B unaligned", _unaligned),
    _cliff("epilogue", "bias", lambda p: p.c is not None),
    _cliff("epilogue", "linear layer", lambda p: p.c is not None and not p.b.is_dense),
    Fault("performance.throughput", "deep K", native(lambda p: p.k > p.m, 8), says="ceiling"),
    Fault("performance.relative", "always slow", beside_a_reference(lambda p: True)),
    Fault(
        "performance.reduced-precision",
        "matrix units unused",
        native(lambda p: p.dtype is DType.F16, 4),
        dtype="f16",
        says="in f32",
    ),
    Fault(
        "performance.way-round",
        "f16 in plain loops",
        native(lambda p: p.dtype is DType.F16, 25),
        dtype="f16",
        says="the same product in f32",
    ),
    *(
        Fault(
            f"performance.way-round.{x.operation}",
            "slow",
            slow_families,
            x.dtypes[0],
            "plain steps",
        )
        for x in FAMILIES
    ),
    Fault("performance.decode", "one row", native(lambda p: p.m == 1, 1000), says="a copy of"),
    Fault("performance.layers", "wrong", lambda: Simulated(Shallow()), says="is not timed"),
    *(
        Fault(
            f"performance.layers.{x.operation}",
            "last element unwritten",
            lambda: Simulated(Unfinished()),
            x.dtypes[0],
            "is not timed",
        )
        for x in FAMILIES
        if x not in COUNTED_ELSEWHERE
    ),
    Fault(
        "performance.recorded",
        "lost bits",
        lambda: Simulated(Forgetful()),
        says="its answer is wrong",
        settings=Settings(recorded=(Line.parse("f32 1x24x32"),)),
    ),
    *(
        Fault(
            f"performance.recorded.{x.operation}",
            "wrong with one row",
            lambda: Simulated(WrongRow()),
            x.dtypes[0],
            "wrong",
            settings=Settings(recorded=(Line.parse(f"{x.operation} {x.dtypes[0]} 1x32x256"),)),
        )
        for x in FAMILIES
        if x not in COUNTED_ELSEWHERE
    ),
    Fault("performance.fast-path", "slower than the loops", slow_fast_path, dtype="f16"),
    Fault("performance.launch", "slow launch", lambda: Simulated(SlowToLaunch()), says="NumPy"),
    Fault("performance.workload", "slow wait", SlowToWait, says="one submission"),
    Fault("performance.workload", "lost bits", lambda: Simulated(Forgetful()), says="relative L2"),
    Fault(
        "performance.against",
        "5% slower",
        beside_a_reference(lambda p: True, 1.05),
        settings=Settings(against="reference", min_ratio=0.98),
        says=r"0\.95\d times the speed of reference",
    ),
]
