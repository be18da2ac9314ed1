"""The base of kernels that work on torch tensors."""

from abc import abstractmethod
from typing import Any

import torch

from xconform.devices.pytorch.backend import TorchBackend
from xconform.devices.pytorch.tensors import view_of
from xconform.kernels import Arithmetic, Call, Capability, DType, Kernel, Pace, Problem
from xconform.kernels.capability import EVERYTHING
from xconform.kernels.dtypes import FNUZ, SCHEMES


class Misplaced(Exception):
    """A product has run, and its result is on another device. No library's refusal looks so."""


class TorchKernel(Kernel):
    """Runs `compute` under the stream and the precision mode that a call asks for."""

    def __init__(self, device: TorchBackend) -> None:
        self.device = device

    @abstractmethod
    def compute(self, call: Call) -> torch.Tensor | None:
        """Issue the product on torch's current stream. Returns it, unless it is in `call.out`."""

    def capability_for(self, operation: str, dtype: DType) -> Capability | None:
        if operation == Problem.operation and dtype in FNUZ:
            return EVERYTHING if dtype in self.device.facts.matrix_units else None
        return super().capability_for(operation, dtype)

    def refuses(self, problem: Problem) -> str | None:
        lack = problem.dtype not in SCHEMES and self.device.lacks(problem.dtype)
        return lack or super().refuses(problem)

    def arithmetic(self, dtype: DType) -> Arithmetic:
        return self.device.arithmetic(dtype)

    def pace(self, dtype: DType) -> Pace:
        return self.device.pace(dtype)

    def launch(self, call: Call, stream: Any = None) -> None:
        def work() -> None:
            with self.device.precision(call.problem):
                result = self.compute(call)
            if result is None:
                return
            if result.device.type != self.device.type:
                raise Misplaced(f"the result is on {result.device}, not on {self.device.type}")
            call.result = view_of(result)

        if stream is None:
            work()
        else:
            self.device.run_on(stream, work)
