"""A sound device in NumPy, for faults to be planted in."""

import numpy as np

from xconform.devices import Device, Facts
from xconform.devices.fences import host_memory
from xconform.kernels import Capability, DType, Kernel, Pace
from xconform.kernels.dtypes import widen


class NumpyKernel(Kernel):
    """Takes every problem. A fault overrides one of its steps."""

    name = "numpy"
    has_forms = validates = True

    def refuses(self, problem):
        return None

    def pace(self, dtype):
        return Pace(gflops=20, launch=0.002)

    def launch(self, call, stream=None):
        self.validate(call)
        with np.errstate(all="ignore"):
            a, b = self.load(call, "a"), self.load(call, "b")
            self.store(call, self.epilogue(call, self.multiply(call, a, b)))

    def validate(self, call):
        if call.a.dtype != call.b.dtype:
            raise TypeError("A and B differ in dtype")

    def load(self, call, name):
        view = getattr(call, name)
        return view.over(view.buffer).astype(accumulator(call.problem.dtype))

    def multiply(self, call, a, b):
        return a @ b

    def epilogue(self, call, product):
        problem = call.problem
        result = product * problem.alpha
        if call.scale_a:
            result = result * self.load(call, "scale_a") * self.load(call, "scale_b")
        if problem.beta:
            result = result + problem.beta * self.load(call, "c")
        return result * self.load(call, "scale_out") if call.scale_out else result

    def store(self, call, result):
        call.out.over(call.out.buffer)[...] = result


class AnyKernel(Kernel):
    """Takes every operation but the dense one, and computes its formula."""

    name = "numpy"
    validates = True

    def capability_for(self, operation, dtype):
        return None if operation == "dense" else Capability()

    def pace(self, dtype):
        return Pace(gflops=20, launch=0.0005)

    def launch(self, call, stream=None):
        self.validate(call)
        values = {x: self.load(getattr(call, x), x) for x in call.problem.operands if x != "out"}
        with np.errstate(all="ignore"):
            self.store(call, self.compute(call.problem, values))

    def validate(self, call):
        pass

    def load(self, view, name):
        return widen(view.over(view.buffer), np.float64 if view.dtype.bits > 24 else np.float32)

    def compute(self, problem, values):
        return problem.reference(values)

    def store(self, call, result):
        NumpyKernel.store(self, call, np.rint(result) if call.out.dtype.is_integer else result)


def accumulator(dtype):
    return np.float64 if dtype in (DType.F64, DType.I8) else np.float32


class NumpyDevice(Device):
    type = "double"
    facts = Facts("NumPy double", "none", "software", cores=4, memory=2**30, stand_in=True)

    def __init__(self, index=0, kernel=None):
        super().__init__(index)
        self.kernel = kernel or NumpyKernel()

    def allocate(self, dtype, count):
        return np.empty(count, dtype.numpy)

    def allocate_fenced(self, dtype, count):
        return np.frombuffer(host_memory(count * dtype.itemsize), dtype.numpy)

    def upload(self, buffer, data, start=0):
        buffer[start : start + data.size] = data

    def download(self, buffer, data, start=0):
        data[...] = buffer[start : start + data.size]

    def synchronize(self):
        pass

    def kernels(self):
        return [self.kernel]


def device_with(**steps):
    """A device whose kernel has these methods in place of the sound ones."""
    return NumpyDevice(kernel=type("Planted", (NumpyKernel,), steps)())


def cut(x, bits):
    """`x` truncated to so many significant bits."""
    fraction, exponent = np.frexp(x)
    return np.ldexp(np.trunc(np.ldexp(fraction, bits)), exponent - bits)
