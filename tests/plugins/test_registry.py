"""Finding plugins, and telling a broken one what is wrong."""

import pytest

from tests.plugins.outcomes import distribute, environment, python
from tests.running import xconform
from xconform.devices import Unavailable, registry

HEAD = """from dataclasses import replace
from tests.doubles import NumpyDevice, NumpyKernel
from xconform.devices import Device, Streams
class Mine(NumpyDevice):
    type = "mine"
"""
GROUP = "xconform.devices"


def plugin(folder, body=""):
    (folder / "mine.py").write_text(HEAD + body)
    return f"{folder / 'mine.py'}:Mine"


def test_a_file_opens_with_an_index(tmp_path):
    named = plugin(tmp_path)
    assert [registry.open_device(named + end).index for end in ("", ":3")] == [0, 3]


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("Mine = len", "must be a subclass of xconform.devices.Device"),
        ("class Mine(Device): pass", "define allocate, download, kernels, synchronize, upload"),
        ("    def __init__(self): pass", "constructor must take the device's index"),
        ("    def __init__(self, i): self.kernel = NumpyKernel()", r"super\(\).__init__"),
        ("    def __init__(self, i): 1 / 0", r"ZeroDivisionError.*\(mine.py, line 6\)"),
        ("    def __init__(self, i): exit(0)", r"sys.exit\(0\)"),
        ("    def upload(self, buffer, data): pass", r"must take \(self, buffer, data, start\)"),
        ("    type = 'My/Card'", "`type` must be a name"),
        ("    facts = {}", "`facts` must be an instance"),
        ("Mine.facts = replace(Mine.facts, cores=0, kind='gpu')", "kind` must.*cores` must"),
        ("Mine.facts = replace(Mine.facts, versions={'sdk': 3})", "versions` must"),
        ("    streams = Streams", "`streams` must be None or an instance"),
        ("    def kernels(self): return []", "one or more instances"),
        ("    def kernels(self): return [NumpyKernel]", "one or more instances"),
        ("    def kernels(self): return [NumpyKernel()]", "the same objects at each call"),
        ("    def kernels(self): return [self.kernel] * 2", "two kernels are called numpy"),
        (
            "    class K(NumpyKernel):\n        name = None\n        def launch(self, call): pass\n"
            "    kernels = lambda self, k=K(): [k]",
            r"K.name` must be.*K.launch` must take \(self, call, stream\)",
        ),
    ],
)
def test_a_broken_plugin_is_told_what_is_wrong(tmp_path, body, said):
    with pytest.raises(Unavailable, match=said):
        registry.open_device(plugin(tmp_path, body))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("tpu", "unknown device 'tpu'; choose from cpu, cuda, xpu, npu, vulkan"),
        ("meta", "unknown device"),
        ("rocm", "torch calls AMD's GPUs cuda"),
        ("cpu:-1", "is not NAME:INDEX"),
        ("cpu:" + "9" * 5000, "is not NAME:INDEX"),
        (" CPU : 7", "there is no cpu:7"),
        ("mtia", "finds no mtia device"),
    ],
    ids=lambda text: text[:12],
)
def test_a_wrong_name_gets_the_right_ones(text, said):
    with pytest.raises(Unavailable, match=said):
        registry.open_device(text)


def test_entry_points_ignore_case_and_cannot_replace_a_built_in(tmp_path, monkeypatch):
    double = "tests.doubles:NumpyDevice"
    distribute(tmp_path, "outside", GROUP, Outside=double, cpu=double, twice=double)
    distribute(tmp_path, "rival", GROUP, twice="rival:Device")
    monkeypatch.syspath_prepend(tmp_path)
    assert {"outside", "twice"} <= set(registry.names())
    assert registry.open_device("OUTSIDE:2").index == 2
    assert registry.open_device("cpu").type == "cpu"
    with pytest.raises(Unavailable, match="several packages claim the name: rival:Device, tests"):
        registry.open_device("twice")


@pytest.fixture
def broken(tmp_path):
    """A sound plugin, a broken one, and a torch that cannot be imported."""
    (tmp_path / "torch.py").write_text("raise OSError('libtorch.so is cut short')")
    distribute(tmp_path, "two", GROUP, double="tests.doubles:NumpyDevice", bad="absent:Device")
    return environment(tmp_path)


def test_the_list_of_devices_survives_broken_ones(broken):
    done = xconform("devices", env=broken)
    said = " ".join(done.stdout.split())
    assert done.returncode == 0
    assert "double yes NumPy double" in said
    assert "bad no bad cannot be opened: ModuleNotFoundError" in said
    assert "cpu no torch cannot be imported (OSError: libtorch.so is cut short)" in said


def test_all_survives_broken_devices(broken):
    done = xconform("run", "--device=all", "-n0", "--case=gemm.plain/double/numpy/f32", env=broken)
    assert "1 passed" in done.stdout
    assert "Traceback" not in done.stdout


def test_a_named_device_that_is_absent_exits_4(broken):
    done = xconform("run", "--device=xpu", env=broken)
    assert done.returncode == 4
    assert "torch cannot be imported" in done.stdout
    assert "Traceback" not in done.stdout


def test_vulkan_is_opened_without_torch():
    code = """import contextlib, json, sys
from xconform.devices import Unavailable, registry
with contextlib.suppress(Unavailable):
    registry.open_device("vulkan").close()
print(json.dumps("torch" in sys.modules))"""
    assert python("-c", code) is False
