"""Devices that break their process in f16, in the ways that Windows has."""

import faulthandler

from ..doubles import NumpyDevice, NumpyKernel


class Planted(NumpyKernel):
    def __init__(self, fault):
        self.fault = fault

    def launch(self, call, stream=None):
        if call.problem.dtype == "f16":
            self.fault()
        super().launch(call)


class Crashing(NumpyDevice):
    """An access violation. ctypes would turn one into an exception."""

    def __init__(self, index=0):
        super().__init__(index, Planted(faulthandler._read_null))


class Hanging(NumpyDevice):
    """Inside C and holding the GIL."""

    def __init__(self, index=0):
        super().__init__(index, Planted(lambda: sum(range(10**15))))
