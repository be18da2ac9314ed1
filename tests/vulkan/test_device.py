"""Opening, memory, waits and loss, on a real driver."""

import json
import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from tests.running import xconform
from tests.vulkan.drivers import lavapipe
from tests.vulkan.products import staged
from xconform.devices import Unavailable, Unsupported
from xconform.devices.vulkan import physical
from xconform.devices.vulkan.binding import Lost, VulkanError, vk
from xconform.devices.vulkan.device import VulkanDevice
from xconform.devices.vulkan.pipelines import SPIRV
from xconform.kernels import DType, Problem

SMALL = Problem.build(DType.F32, {"size": (8, 8, 8)})
LONG = 600  # seconds of a hold that only closing the device ends


def python(code, **variables):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


def test_no_driver_is_exit_4_with_the_package_to_install(tmp_path):
    lavapipe("debian")
    variables = os.environ | {"VK_DRIVER_FILES": str(tmp_path / "none.json")}
    run = xconform("run", "--device=vulkan", "-n0", cwd=tmp_path, env=variables)
    assert run.returncode == 4
    assert "mesa-vulkan-drivers" in run.stdout
    assert "Traceback" not in run.stdout


@pytest.mark.parametrize(
    ("error", "advice"), [("ImportError", "pip install vulkan"), ("OSError", "libvulkan1")]
)
def test_no_binding_or_loader_names_what_to_install(tmp_path, error, advice):
    (tmp_path / "vulkan.py").write_text(f"raise {error}")  # as the package does with no loader
    last = python(
        f"import sys; sys.path.insert(0, {str(tmp_path)!r})\n"
        "from xconform.devices.vulkan.device import VulkanDevice; VulkanDevice()"
    ).stderr.splitlines()[-1]
    assert "Unavailable" in last
    assert advice in last


def test_a_portability_driver_is_found(tmp_path):
    installed = Path(lavapipe("debian")["VK_DRIVER_FILES"].split(os.pathsep)[0])
    manifest = json.loads(installed.read_text()) | {"file_format_version": "1.0.1"}
    manifest["ICD"]["is_portability_driver"] = True
    (tmp_path / "portable.json").write_text(json.dumps(manifest))
    run = python(
        "from xconform.devices.vulkan import device, physical\n"
        "device.VulkanDevice().close(); print('opened')\n"
        "physical._ENUMERATION = 'none'; device.VulkanDevice()",  # the control: now it is hidden
        VK_DRIVER_FILES=str(tmp_path / "portable.json"),
    )
    assert run.stdout == "opened\n"
    assert "there is no Vulkan driver" in run.stderr


def offer(monkeypatch, change):
    """Have the driver list other extensions."""
    listing = vk.vkEnumerateDeviceExtensionProperties

    def changed(*arguments):
        names = change([one.extensionName for one in listing(*arguments)])
        return [SimpleNamespace(extensionName=name) for name in names]

    monkeypatch.setattr(vk, "vkEnumerateDeviceExtensionProperties", changed)


def test_the_portability_subset_is_enabled_where_it_is_listed(device, monkeypatch):
    opened, subset = device.scheduler.context.physical, "VK_KHR_portability_subset"
    offer(monkeypatch, lambda names: [*names, subset])
    assert subset not in opened.extensions
    assert subset in physical.Physical(opened.instance, 0).extensions


@pytest.mark.parametrize(
    ("vendor", "fp8", "exact"),
    [(0x1002, False, False), (0x1002, True, True), (0x10DE, False, True)],
)
def test_only_rdna3s_matrix_units_are_declared_inexact(device, monkeypatch, vendor, fp8, exact):
    read, float8 = vk.vkGetPhysicalDeviceProperties, "VK_EXT_shader_float8"

    def properties(handle):
        found = read(handle)
        found.vendorID = vendor
        return found

    monkeypatch.setattr(vk, "vkGetPhysicalDeviceProperties", properties)
    offer(monkeypatch, lambda names: [name for name in names if name != float8] + [float8] * fp8)
    with closing(VulkanDevice()) as other:
        tiled, coopmat, _ = other.kernels()
        assert coopmat.arithmetic(DType.F16).exact_sums == exact
        assert coopmat.arithmetic(DType.I8).exact_sums
        assert tiled.arithmetic(DType.F16).exact_sums


@pytest.mark.parametrize("device", ["debian", "conda-forge"], indirect=True)
def test_events_are_timed_only_with_calibrated_timestamps(device, monkeypatch):
    assert any("calibrated" in name for name in device.scheduler.context.physical.extensions)
    device.streams.event(timing=True)
    offer(monkeypatch, lambda names: [name for name in names if "calibrated" not in name])
    with closing(VulkanDevice()) as other, pytest.raises(Unsupported, match="calibrated"):
        other.streams.event(timing=True)


def test_an_index_past_the_last_lists_the_devices(device):
    with pytest.raises(Unavailable, match="no vulkan:7; vulkan:0 is llvmpipe"):
        VulkanDevice(7)


@pytest.mark.parametrize(
    ("device", "units"),
    [("debian", ()), ("conda-forge", (DType.F16, DType.I8))],
    indirect=["device"],
)
def test_facts(device, units):
    assert (device.facts.kind, device.facts.matrix_units) == ("software", units)
    assert device.facts.versions["llvmpipe"] in device.facts.driver
    assert device.streams.emulated


def test_a_transfer_larger_than_the_staging_buffer(device):
    data = np.arange(2**24 + 5, dtype=np.int32)
    buffer, back = device.allocate(DType.I32, data.size + 3), np.empty_like(data)
    device.upload(buffer, data, 3)
    device.download(buffer, back, 3)
    assert np.array_equal(back, data)


def test_what_does_not_fit_is_an_error(device):
    with pytest.raises(ValueError, match="overrun"):
        device.upload(device.allocate(DType.F32, 4), np.zeros(4, np.float32), 1)
    with pytest.raises(VulkanError, match="largest allocation"):
        device.allocate(DType.F32, 2**40)


def test_memory_is_reused_but_not_while_work_needs_it(device):
    block = device.allocate(DType.F32, 100).block
    assert device.allocate(DType.F32, 100).block is block
    stream, ready = device.streams.stream(), staged(device, SMALL)
    device.streams.hold(stream, LONG)
    ready.launch(device.kernels()[0], stream)
    block, count = ready.call.out.buffer.block, ready.call.out.buffer.size // 4
    del ready
    others = [device.allocate(DType.F32, count) for _ in range(8)]
    assert all(other.block is not block for other in others)


def test_a_held_stream_holds_only_those_that_wait_for_it(device):
    held, waiting, free = (device.streams.stream() for _ in range(3))
    device.streams.hold(held, LONG)
    waiting.wait_stream(held)
    for stream in (waiting, free):
        staged(device, SMALL).launch(device.kernels()[0], stream)
    free.synchronize()
    assert [stream.query() for stream in (held, waiting, free)] == [False, False, True]


def test_a_wait_times_out_and_gives_the_device_up(device):
    stream = device.streams.stream()
    device.streams.hold(stream, LONG)
    device.scheduler.patience = 0.05
    with pytest.raises(Lost, match=r"hangs: its work was not done after 0\.05 s"):
        stream.synchronize()
    with pytest.raises(Lost, match="hangs"):
        device.upload(device.allocate(DType.F32, 1), np.zeros(1, np.float32))


def test_device_loss_is_reported_as_such(device, monkeypatch):
    class Losing:
        def __getattr__(self, name, loader=vk.lib):
            return (lambda *_: -4) if name == "vkQueueSubmit" else getattr(loader, name)

    ready = staged(device, SMALL)
    with monkeypatch.context() as patch:
        patch.setattr(vk, "lib", Losing())
        with pytest.raises(Lost, match="lost: vkQueueSubmit returned VK_ERROR_DEVICE_LOST"):
            ready.run(device.kernels()[0])
    with pytest.raises(Lost, match="VK_ERROR_DEVICE_LOST"):
        ready.result()


def test_a_closed_device_refuses_work_and_outlives_its_buffers(device):
    large = device.allocate(DType.I8, 2**27)
    device.close()
    with pytest.raises(Lost, match="closed"):
        device.upload(large, np.zeros(1, np.int8))


@pytest.mark.parametrize(
    ("changes", "says"),
    [
        ({"spirv": Path(__file__)}, "is not SPIR-V"),
        ({"buffers": []}, "1 to 4 buffers"),
        ({"push": bytes(132)}, "128 bytes of constants"),
        ({"grid": (1, 65536, 1)}, "past the device's limit"),
    ],
)
def test_a_users_dispatch_is_checked(device, changes, says):
    buffers = [device.allocate(DType.F32, 1)] * 4
    sound = {"spirv": SPIRV / "tiled_f32.spv", "buffers": buffers, "push": b"", "grid": (1, 1, 1)}
    device.dispatch(**sound)
    with pytest.raises(ValueError, match=says):
        device.dispatch(**sound | changes)
