"""Gates on the fast path that are stricter than the hardware, as a well-known runtime's is."""

from dataclasses import replace
from functools import partial

from tests.doubles import NumpyDevice, NumpyKernel
from tests.faults import Fault
from tests.vulkan.recording import recorded
from xconform.devices.vulkan.tiling import matrix_refusals
from xconform.kernels.kernel import Route


def over_strict(can, problem):
    rules = {
        "integrated GPUs are excluded": can.kind == "integrated",
        "the subgroup size is not 64": can.subgroup_size != 64,
        "the operands are not 2-D": bool(problem.batch),
    }
    return (*matrix_refusals(can, problem), *(rule for rule, holds in rules.items() if holds))


class Gated(NumpyKernel):
    def __init__(self, can, gate, falls_back):
        self.can, self.gate, self.falls_back = can, gate, falls_back

    def route(self, problem):
        reasons = self.gate(self.can, problem)
        return Route("tiled" if reasons else "coopmat", not reasons, reasons)

    def refuses(self, problem):
        return None if self.falls_back else "; ".join(self.route(problem).reasons) or None


def gated(name, gate=over_strict, falls_back=True, **changes):
    """A double with the capabilities of a recorded device."""
    can = replace(recorded(name), **changes)
    device = NumpyDevice(kernel=Gated(can, gate, falls_back))
    units = tuple({shape.dtype for shape in can.shapes})
    device.facts = replace(device.facts, name=can.name, kind=can.kind, matrix_units=units)
    return device


def fault(requirement, name, says, device, **how):
    return Fault(f"gemm.route.{requirement}", name, partial(gated, device, **how), "f16", says)


FAULTS = [
    fault("fast", "integrated", "integrated GPUs are excluded", "radeon-8060s"),
    fault("fast", "subgroup-8", "the subgroup size is not 64", "lavapipe-26"),
    fault("units", "refusing", "integrated GPUs are excluded", "radeon-8060s", falls_back=False),
    fault("unit-batch", "rank-3", "the operands are not 2-D", "radeon-8060s", kind="discrete"),
]
