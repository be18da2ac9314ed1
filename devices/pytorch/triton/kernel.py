"""The kernel `triton`: the persistent reference GEMM, compiled for a GPU or interpreted."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from importlib.util import find_spec
from typing import Any
from weakref import WeakSet

import torch

from xconform.devices.pytorch.backend import TorchBackend
from xconform.devices.pytorch.kernel import TorchKernel
from xconform.devices.pytorch.toolchain import triton_dot, triton_fault, triton_missing
from xconform.devices.pytorch.triton.launches import Launch, Repeat
from xconform.devices.pytorch.triton.operands import operands_of
from xconform.kernels import Call, Capability, DType, Kernel, Pace, Problem
from xconform.kernels.capability import CALLS
from xconform.kernels.dtypes import MOST_USED, SCHEMES
from xconform.kernels.operations import Routed
from xconform.kernels.operations.quantized import GROUPS

_LEAST_SHARED_BYTES, _MOST_REPEATS = 48 * 1024, 1024
_LACKS = (
    *("bias", "relu", "gelu", "silu", "minimum zero points", "one scale for all weights"),
    *("f16 scales", "bf16 scales", "f32 scales"),
)
_GROUP_SIZES = [f"groups of {size}" for size in GROUPS if size]
_FAMILIES = Capability(
    name="this kernel", calls=[x for x in (*CALLS, *_GROUP_SIZES) if x not in _LACKS]
)
_OTHER_BLOCKS = ("B in e5m2", "1x128 by 1x128 blocks")
_DENSE = dict.fromkeys(("a", "q", "scales", "zeros", "ids", "gates"), ("row-major",))
_ROUTED = replace(
    _FAMILIES,
    multiples=(1, 16, 128),
    layouts={**_DENSE, "a": ("row-major", "padded"), "b": ("column-major",)},
    calls=[
        *(x for x in _FAMILIES.calls or () if x not in (*_OTHER_BLOCKS, *_GROUP_SIZES)),
        *("groups of 128", "groups of 256", *(f"top-{count} routing" for count in range(1, 9))),
    ],
    aligned=dict.fromkeys(("a", "b", "q"), 16),
)

_MULTIPLIED_AS = dict.fromkeys((DType.E4M3_BLOCK, DType.MXFP8, DType.NVFP4), DType.E4M3)

_compiled: WeakSet[Kernel] = WeakSet()


def triton_kernels(device: TorchBackend) -> list[Kernel]:
    if device.type not in ("cpu", "cuda", "xpu", "npu"):
        return []
    return [InterpretedTriton(device) if device.type == "cpu" else CompiledTriton(device)]


class TritonKernel(TorchKernel):
    name = "triton"
    origin = "reference"

    def capability_for(self, operation: str, dtype: DType) -> Capability | None:
        if operation == Problem.operation:
            return super().capability_for(operation, dtype)
        if self.device.type == "npu":  # whose loads ignore an inner stride
            return None
        # The interpreter multiplies and rounds bf16 wrongly, which the dense rows report.
        outputs = (DType.F32, DType.F16) if self.interpreted else MOST_USED
        if operation == "routed":
            has_fp8 = self.interpreted or DType.E4M3 in self.device.facts.matrix_units
            is_listed = dtype is DType.W4A16 or (dtype is DType.E4M3_BLOCK and has_fp8)
            halves = [x for x in outputs if x is not DType.F32]
            return replace(_ROUTED, outputs=halves) if is_listed else None
        listed = {
            "quantized": dtype in (DType.W4A16, DType.W8A16),
            "block-scaled": True,
            "grouped": dtype in outputs,
        }
        return replace(_FAMILIES, outputs=outputs) if listed.get(operation) else None


class InterpretedTriton(TritonKernel):
    interpreted = True

    def refuses(self, problem: Problem) -> str | None:
        if _compiled:
            return "Triton's interpreter patches the whole process, so it stays off beside a GPU"
        return super().refuses(problem) if self._installed else triton_missing(self.device.type)

    @cached_property
    def _installed(self) -> bool:
        return find_spec("triton") is not None

    def pace(self, dtype: DType) -> Pace:
        return Pace(gflops=0.25 if dtype in SCHEMES else 1, launch=0.005, tile=128)

    def compute(self, call: Call) -> None:
        from xconform.devices.pytorch.triton import launch

        if call.problem.operation != Problem.operation and call.problem.out.size:
            launch.interpret_family(call)
            return
        for operands in operands_of(call) if call.problem.out.size else ():
            launch.interpret(operands, self.device.facts.cores)


class CompiledTriton(TritonKernel):
    def __init__(self, device: TorchBackend) -> None:
        super().__init__(device)
        _compiled.add(self)
        properties = device.module.get_device_properties(device.index)
        self._shared_bytes = getattr(
            properties, "shared_memory_per_block_optin", _LEAST_SHARED_BYTES
        )
        self._is_nvidia = device.type == "cuda" and not torch.version.hip
        self._is_hopper = self._is_nvidia and properties.major >= 9
        self._repeats: dict[object, Repeat] = {}

    def refuses(self, problem: Problem) -> str | None:
        if reason := super().refuses(problem) or triton_fault(self.device.place):
            return reason
        multiplied = _MULTIPLIED_AS.get(problem.dtype, problem.dtype)
        dtype = problem.out_dtype if multiplied in SCHEMES else multiplied
        return triton_dot(self.device.place, dtype).fault

    def uses_matrix_units(self, problem: Problem) -> bool:
        return triton_dot(self.device.place, problem.dtype).on_matrix_units

    def compute(self, call: Call) -> None:
        problem, module = call.problem, self.device.module
        if module.current_device() != self.device.index:  # as in a new thread
            with module.device(self.device.index):
                return self.compute(call)
        if isinstance(problem, Routed):
            return self._routed(call)
        views = (getattr(call, name) for name in problem.operands)
        addresses = [x.buffer.data_ptr() + x.offset * x.buffer.itemsize for x in views]
        key = (problem, *[address % 16 for address in addresses])
        if repeat := self._repeats.get(key):
            return repeat(addresses)
        launches = [(x, x.run()) for x in self._launches(call)] if problem.out.size else []
        if self._is_nvidia and len(launches) == 1 and len(set(addresses)) == len(addresses):
            if len(self._repeats) > _MOST_REPEATS:
                self._repeats.clear()
            with suppress(ValueError):
                self._repeats[key] = Repeat(*launches[0], addresses)
        return None

    def _routed(self, call: Any) -> None:
        from xconform.devices.pytorch.triton import routed

        if call.problem.out.size:
            tiles = routed.tiles_for(call.problem, self.device.facts.cores, self._is_hopper)
            routed.run(call, routed.compiled, tiles, self._is_hopper)

    def _launches(self, call: Call) -> Iterator[Launch]:
        from xconform.devices.pytorch.triton import families, launch

        if self._is_hopper:
            from xconform.devices.pytorch.triton import hopper
        room = self.device.facts.cores, self._shared_bytes
        if call.problem.operation != Problem.operation:
            tuned = self._is_hopper and hopper.family(call, *room)
            yield tuned or families.launch(call, families.compiled, 64, self.device.facts.cores)
            return
        for operands in operands_of(call):
            if self._is_hopper:
                yield from hopper.launches(operands, *room)
            else:
                yield launch.portable(operands, *room)
