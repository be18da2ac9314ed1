"""Runs the paths meant for GPUs on CPU tensors. Start it with TRITON_INTERPRET=1.

The interpreter runs no Gluon, so these are the routes of a Triton or a GPU that lacks it.
"""

import numpy as np

from xconform.conformance.engine.judge.exact import assert_result
from xconform.conformance.engine.run.staging import Staged
from xconform.devices.cpu import CpuDevice
from xconform.devices.pytorch.kernel import TorchKernel
from xconform.devices.pytorch.triton import hopper
from xconform.devices.pytorch.triton import launch as triton_launch
from xconform.devices.pytorch.triton.operands import operands_of
from xconform.kernels import DType, Problem
from xconform.kernels.arrangement import COLUMN, Arrangement
from xconform.kernels.operations import Grouped
from xconform.kernels.reference.triton import hopper as hopper_kernels

RAGGED, WHOLE = {"size": (131, 261, 71)}, {"size": (136, 264, 80)}
PROBLEMS = [
    ("f16", WHOLE),
    ("f16", WHOLE | {"b": COLUMN, "a.offset": 1}),
    ("f16", RAGGED),
    ("f16", RAGGED | {"out": Arrangement(round_to=64), "a": Arrangement(lines="same")}),
    ("f16", RAGGED | {"a": COLUMN, "out": COLUMN, "bias": "row", "alpha": 2.0, "beta": -1.0}),
    ("f16", WHOLE | {"batch": ((2,), ()), "out_dtype": 1}),
    ("f16", {"size": (3, 1030, 1025), "b": COLUMN, "bias": "row"}),
    ("f16", {"size": (70, 72, 64), "batch": ((2, 1), (2,)), "bias": "row per batch"}),
    ("i8", RAGGED | {"bias": "full", "inplace": True}),
    ("e4m3", RAGGED | {"row scales": True, "out_dtype": 1}),
    ("f32", RAGGED | {"batch": ((2, 1), (2,))}),
]
GROUPS = {"size": (300, 272, 72), "groups": 5, "ends": 1}
FAMILIES = [
    Grouped.build(DType.F16, GROUPS | {"split": "short"}),
    Grouped.build(DType.F16, GROUPS | {"split": "most empty", "b": COLUMN}),
]


class Path(TorchKernel):
    def compute(self, call):
        if call.problem.operation != "dense":
            hopper.family(call, 3, 2**17).run()
            return
        for operands in operands_of(call):
            if not self.tuned:
                triton_launch.portable(operands, 3, 2**17).run()
                continue
            for launch in hopper.launches(operands, 3, 2**17):
                launch.run()


if __name__ == "__main__":
    hopper_kernels.wait_for_earlier_kernels = lambda: None  # which is assembly
    hopper.has_gluon, hopper._WORTH_A_LAUNCH = lambda: False, 0
    triton_launch.is_large = hopper.is_large = lambda operands: True
    kernel, rng = Path(CpuDevice()), np.random.default_rng(0)
    for problem in FAMILIES:
        arithmetic = kernel.arithmetic(problem.dtype)
        staged = Staged(kernel.device, problem, problem.whole_numbers(rng, arithmetic))
        assert_result(arithmetic, staged, staged.run(kernel))
    for kernel.tuned in (True, False):
        for dtype, recipe in PROBLEMS:
            problem = Problem.build(DType(dtype), recipe)
            inputs = {name: x for name, x in problem.layouts.items() if name != "out"}
            values = {name: rng.choice((-2, -1, 1, 2), x.shape) for name, x in inputs.items()}
            staged = Staged(kernel.device, problem, values)
            got = staged.run(kernel)
            assert np.array_equal(got, staged.expected()), (kernel.tuned, problem)
