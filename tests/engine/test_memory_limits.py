"""A run plans within `ulimit` and a container's limit, and names the limit that it meets."""

import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

from tests.doubles import NumpyDevice
from tests.plugins.outcomes import environment
from tests.running import ROOT, run_case
from xconform.conformance.engine.run.room import why_too_large
from xconform.devices import memory, registry, sharing
from xconform.devices.runtimes.host import host_facts
from xconform.reports.model import files

GIB = 2**30
V1, V2 = "cgroup cgroup rw,memory", "cgroup2 cgroup2 rw"
V1_LIMIT, V1_NONE = "memory.limit_in_bytes", 2**63 - 4096
linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux's limits are read")


@linux
@pytest.mark.parametrize(
    ("groups", "system", "root", "written", "expected"),
    [
        ("0::/", V2, "/", {"memory.max": 5}, 5),
        ("0::/", V2, "/", {"memory.max": "max"}, None),
        ("0::/a/b", V2, "/", {"a/b/memory.max": "max", "a/memory.max": 5, "c/memory.max": 1}, 5),
        ("0::/a/b", V2, "/", {"a/b/memory.max": 3, "a/memory.max": 5}, 3),
        ("0::/a:b", V2, "/", {"a:b/memory.max": 3}, 3),
        ("0::/a\\x2db/c", V2, "/a\\134x2db", {"c/memory.max": 3}, 3),
        ("0::/elsewhere", V2, "/a", {"memory.max": 3}, None),
        ("4:memory:/a/b\n0::/", V1, "/", {f"a/b/{V1_LIMIT}": V1_NONE, f"a/{V1_LIMIT}": 5}, 5),
        ("4:cpu,memory:/docker/a", V1, "/docker/a", {V1_LIMIT: 5}, 5),
        ("4:memory:/docker/a/b", V1, "/docker/a", {V1_LIMIT: 5, f"b/{V1_LIMIT}": 3}, 3),
        ("4:memory:/a", V1, "/a", {"memory.stat": "rss 1\nhierarchical_memory_limit 5"}, 5),
        ("4:memory:/\n3:cpu:/a", V1, "/", {f"a/{V1_LIMIT}": 5}, None),
    ],
)
def test_the_least_limit_of_a_cgroup_and_its_parents_counts(
    tmp_path, groups, system, root, written, expected
):
    for name, text in written.items():
        file = tmp_path / "the mount" / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"{text}\n")
    (tmp_path / "cgroup").write_text(f"{groups}\n")
    (tmp_path / "mountinfo").write_text(
        "20 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
        f"30 20 0:30 {root} {tmp_path}/the\\040mount rw shared:9 - {system}\n"
    )
    assert memory.cgroup_limit(tmp_path) == expected


def test_a_system_without_cgroups_has_no_such_limit(tmp_path):
    assert memory.cgroup_limit(tmp_path) is None


@pytest.fixture
def contain(monkeypatch):
    """Puts this process in a container of the given size, on a large machine."""
    monkeypatch.delenv("PYTEST_XDIST_WORKER_COUNT", raising=False)
    monkeypatch.setattr(memory.psutil, "virtual_memory", lambda: SimpleNamespace(total=256 * GIB))
    monkeypatch.setattr(sharing, "usable_cores", lambda: range(64))
    return lambda size: monkeypatch.setattr(memory, "cgroup_limit", lambda process: size)


@linux
@pytest.mark.parametrize(
    ("size", "on_cpu", "on_cuda"), [(V1_NONE, 2, 15), (16 * GIB, 2, 5), (4 * GIB, 1, 1), (1, 1, 1)]
)
def test_a_container_bounds_the_workers_and_the_memory_of_host_devices(
    contain, monkeypatch, size, on_cpu, on_cuda
):
    contain(size)
    monkeypatch.setattr(subprocess, "check_output", lambda *_, **__: "Default, 140000 MiB")
    assert [sharing.usual_workers(device) for device in ("cpu", "cuda")] == [on_cpu, on_cuda]
    cpu = registry.open_device("cpu")
    cpu.close()
    assert cpu.facts.memory == host_facts("", {}).memory == min(size, 256 * GIB)
    assert bool(memory.limits()) == (size != V1_NONE)


def device_of(kind, size):
    device = NumpyDevice()
    device.facts = replace(device.facts, kind=kind, memory=size)
    return device


@linux
def test_a_container_does_not_bound_the_memory_of_a_discrete_gpu(contain):
    contain(4 * GIB)
    assert why_too_large(device_of("discrete", 80 * GIB), 10 * GIB) is None
    assert "the device has 80.0 GiB" in why_too_large(device_of("discrete", 80 * GIB), 50 * GIB)


@linux
@pytest.mark.parametrize("kind", ["cpu", "software", "integrated"])
def test_huge_problems_that_a_container_cannot_hold_are_unsupported(contain, kind):
    contain(4 * GIB)
    record = run_case("gemm.huge", device_of(kind, 256 * GIB))
    assert record.status == "unsupported"
    assert "the container (cgroup) limits the host's memory to 4.0 GiB" in record.message


@linux
def test_what_the_process_has_mapped_already_counts_towards_ulimit():
    script = f"""
import mmap, resource
from tests.engine.test_memory_limits import device_of, why_too_large
resource.setrlimit(resource.RLIMIT_AS, ({64 * GIB}, {64 * GIB}))
device = device_of("cpu", {256 * GIB})
print(why_too_large(device, {GIB}))
mapped = mmap.mmap(-1, {62 * GIB}, mmap.MAP_PRIVATE, prot=0)
print(why_too_large(device, {GIB}))
"""
    env = environment(OPENBLAS_NUM_THREADS="1", PYTEST_XDIST_WORKER_COUNT="1")
    told = subprocess.check_output([sys.executable, "-c", script], env=env, text=True)
    before, after = told.splitlines()
    assert before == "None"
    assert "over half of the memory that is left: `ulimit -v` limits" in after


@linux
def test_under_a_limit_a_worker_gives_back_the_large_blocks_that_it_frees(contain):
    contain(8 * GIB)
    script = """
import numpy, psutil
before = psutil.Process().memory_info().vms
large = [numpy.empty(2**28, "u1") for _ in range(2)]
del large[0]
print(round((psutil.Process().memory_info().vms - before) / 2**28))
"""
    env = environment(**sharing.malloc_settings())
    assert subprocess.check_output([sys.executable, "-c", script], env=env, text=True) == "1\n"


BOARD = f"""
import sys
sys.path.insert(0, {str(ROOT)!r})
from dataclasses import replace
from tests.doubles import NumpyDevice

class Board(NumpyDevice):
    facts = replace(NumpyDevice.facts, memory=2**40)

class Greedy(Board):
    def allocate(self, dtype, count):
        return super().allocate(dtype, count + 2**32)
"""


@linux
@pytest.mark.parametrize("flag", ["-v", "-d"])
@pytest.mark.parametrize(
    ("device", "row", "status"),
    [("Board", "gemm.huge", "unsupported"), ("Greedy", "gemm.plain", "not-run")],
)
def test_a_run_under_ulimit_names_it(tmp_path, monkeypatch, flag, device, row, status):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # each thread's buffer counts to the limit
    (tmp_path / "board.py").write_text(BOARD)
    limited = ["sh", "-c", f'ulimit {flag} {3 * 2**20} && exec "$@"', "sh", sys.executable]
    words = [f"--device=board.py:{device}", "--level=full", "--dtype=f32", "--results=r.json"]
    command = [*limited, "-m", "xconform.conformance.cli", "run", *words, "-k", f"{row}/"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    (case,) = files.load(tmp_path / "r.json").cases
    assert case.status == status, done.stdout
    assert f"`ulimit {flag}` limits the host's memory to 3.0 GiB" in case.message
    assert "others hold it" not in done.stdout


def test_no_more_workers_start_than_the_process_may_use_cores(monkeypatch):
    monkeypatch.setattr(sharing.psutil.Process, "cpu_affinity", lambda self: [5], raising=False)
    assert sharing.usual_workers("cpu") == 1
