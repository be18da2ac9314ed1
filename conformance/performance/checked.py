"""A large problem of any operation on the device, whose whole result can be checked cheaply."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from xconform.conformance.engine.judge.checking import stage
from xconform.conformance.engine.judge.values import Sample, sample_of
from xconform.conformance.engine.run.staging import STAGING
from xconform.conformance.engine.space.axes import ValueKind
from xconform.conformance.engine.space.line import Line
from xconform.conformance.engine.space.meaning import meaningless
from xconform.conformance.engine.subject import Subject
from xconform.conformance.engine.verdicts import Failure, Untimed
from xconform.conformance.performance.timers import Job
from xconform.devices.workbench import Workbench
from xconform.kernels.dtypes import Array

# Of a usual element, since at a deep K the derived bound for fp8 would let zeros through. A sum in
# 14 bits, the fewest that a device has, errs by a quarter of this at K = 4096 if nothing cancels.
_MOST_ERROR = 0.1


class Checked:
    """It lies in the buffers of `bench`, so the next problem that is staged there ends it."""

    _poison: Callable[[], object]
    _verify: Callable[[], None]

    def __init__(self, subject: Subject, line: Line, bench: Workbench) -> None:
        """Its values are real if it has any: on whole numbers a GPU runs cooler, and faster."""
        real = replace(line, values=ValueKind.NORMAL)
        line = line if meaningless(real, subject.fit.arithmetic) else real
        self.subject, self.bench = subject, bench
        if sample := sample_of(subject, line):
            if try_in_sandbox := STAGING.get():
                try_in_sandbox(line.product)
            self.call = self.bench.stage(line.product, sample.picks, sample.inputs)
            self._poison = partial(self.bench.restage, self.call, sample.picks, sample.inputs)
            self._verify = partial(self._compare, sample)
        else:  # its rows cannot be picked, so the host computes all of them
            staged, expected = stage(subject, line)
            self.call, self._poison = staged.call, staged.refill
            self._verify = lambda: expected.verify(staged.result())

    def job(self) -> Job:
        """Raises `Untimed` if a launch is wrong. That launch also packs any weights."""
        kernel = self.subject.kernel
        self._poison()
        kernel.launch(self.call)
        self.verify()
        self._poison()
        return Job(kernel.name, partial(kernel.launch, self.call), self.call.problem.flops)

    def verify(self) -> None:
        """Raises `Untimed` if the last launch was wrong."""
        self.subject.device.synchronize()
        self.subject.launches += 1
        try:
            self._verify()
        except Failure as wrong:
            name = self.subject.kernel.name
            raise Untimed(f"{name} is not timed, since its answer is wrong: {wrong}") from None

    def _compare(self, sample: Sample) -> None:
        right, result = sample.expected.right, self.call.result or self.call.out
        allowed: Array | float = sample.expected.allowed
        if self.call.problem.dtype_of("a").is_fp8:
            allowed = np.minimum(allowed, _MOST_ERROR * np.sqrt(np.mean(np.square(right))))
        if self.bench.answers([self.bench.compare(result, sample.picks, right, allowed)])[0]:
            raise Failure("some elements are outside their bounds")
