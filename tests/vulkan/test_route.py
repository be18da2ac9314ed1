"""The audit of the fast path raises no false alarm. tests/faults/vulkan.py has what it catches."""

import pytest

from tests.doubles import NumpyDevice
from tests.faults.vulkan import gated
from tests.running import run_case
from xconform.devices.vulkan.capabilities import MatrixShape
from xconform.devices.vulkan.tiling import matrix_refusals, workgroup_refusals
from xconform.kernels import DType

AUDIT = ["gemm.route.units", "gemm.route.fast", "gemm.route.unit-batch"]


def statuses(device):
    return [run_case(requirement, device, "f16").status for requirement in AUDIT]


@pytest.mark.parametrize("name", ["radeon-8060s", "h200", "lavapipe-26", "mali-panvk"])
def test_the_real_gate_passes(name):
    assert statuses(gated(name, matrix_refusals)) == ["pass"] * 3


def test_the_gate_of_workgroup_matrices_passes():
    assert statuses(gated("h200", workgroup_refusals))[1:] == ["pass"] * 2


def test_hardware_without_matrix_units_is_not_blamed():
    assert statuses(gated("lavapipe-22", matrix_refusals)) == ["unsupported", "unsupported", "pass"]


def test_a_limit_of_the_suites_own_kernel_is_not_the_devices_fault():
    shapes = (MatrixShape(4, 4, 4, DType.F16),)
    device = gated("mali-panvk", matrix_refusals, falls_back=False, shapes=shapes)
    assert run_case("gemm.route.units", device).status == "fail"
    device.kernel.origin = "reference"
    record = run_case("gemm.route.units", device)
    assert record.status == "unsupported"
    assert "multiples of 8" in record.message


def test_a_kernel_that_reports_nothing_does_not_pass():
    assert statuses(NumpyDevice()) == ["unsupported"] * 3
