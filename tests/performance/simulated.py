"""A device that computes with NumPy, and whose calls take simulated time on every clock."""

from contextlib import ExitStack
from dataclasses import replace
from unittest import mock

from tests.doubles import AnyKernel, NumpyDevice, NumpyKernel
from xconform.conformance.performance import ratio, timers
from xconform.devices import Streams
from xconform.kernels import DType
from xconform.kernels.numbers import poison


def _must_compute(call):
    """The first launch does, and so does one whose result has been wiped."""
    first = call.out.buffer[call.out.offset :][:1]
    return not call.prepared or first.tobytes() == poison(call.out.dtype).tobytes()


class SimulatedKernel(NumpyKernel):
    def __init__(self, name="native", origin="vendor"):
        self.name, self.origin = name, origin

    def seconds(self, problem):
        elements = problem.a.size + problem.b.size + problem.out.size
        return 1e-6 + (2e-11 * problem.flops + 1e-9 * elements) * problem.dtype.itemsize

    def launch(self, call, stream=None):
        # Until its inputs change it gives the same result, which only a user's timing checks again.
        if _must_compute(call) or any(kernel.origin == "user" for kernel in self.device.all):
            super().launch(call)
            call.prepared = True
        self.device.now += self.device.noise() * self.seconds(call.problem)


class SimulatedFamilies(AnyKernel):
    def __init__(self, name="native", times=1, device=None):
        self.name, self.times, self.device = name, times, device

    def launch(self, call, stream=None):
        if _must_compute(call):
            super().launch(call)
            call.prepared = True
        self.device.now += 1e-3 * self.times


def slow_when(when, times, name="native", origin="vendor"):
    class Slow(SimulatedKernel):
        def seconds(self, problem):
            return super().seconds(problem) * (times if when(problem) else 1)

    return Slow(name, origin)


class Stamp:
    def __init__(self, device):
        self.device = device

    def record(self, stream):
        self.time = self.device.now

    def elapsed_time(self, end):
        return 1000 * (end.time - self.time)


class SimulatedStreams(Streams):
    def __init__(self, device):
        self.device = device

    def stream(self):
        return None

    default = stream

    def event(self, timing=False):
        return Stamp(self.device)


class Simulated(NumpyDevice):
    """It stands in for the host's clock too, until it is closed."""

    # So little memory that its cubes have sides of 128.
    facts = replace(NumpyDevice.facts, kind="discrete", memory=2**22 - 1, matrix_units=(DType.F16,))

    def __init__(self, *kernels, noise=lambda: 1):
        super().__init__()
        self.now, self.noise, self.streams = 0.0, noise, SimulatedStreams(self)
        self.all = kernels or [SimulatedKernel()]
        for kernel in self.all:
            kernel.device = self
        self.patches = ExitStack()
        for module in (ratio, timers):
            self.patches.enter_context(mock.patch.object(module, "perf_counter", self.clock))

    def copy(self, target, source):
        self.now += 1e-9 * (target.nbytes + source.nbytes)

    def ways_round(self, problem):
        return [SimulatedFamilies("plain steps", device=self)] * (problem.operation != "dense")

    def clock(self):
        self.now += 1e-6
        return self.now

    def kernels(self):
        return self.all

    def close(self):
        self.patches.close()
