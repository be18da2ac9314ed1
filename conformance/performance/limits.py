"""What a device's memory and arithmetic are seen to do at the most, and how to empty its caches."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, lru_cache, partial
from statistics import median

import numpy as np

from xconform.conformance.performance import sizing
from xconform.conformance.performance.bench import Bench
from xconform.conformance.performance.timers import Job, Timer, timer_for
from xconform.devices import Device, Unsupported
from xconform.kernels import DType
from xconform.kernels.dtypes import Array
from xconform.kernels.operation import Product

_POOL = 2**27  # bytes: more than the caches that one core or one GPU can use, with few exceptions
_PARTS = 32  # of the pool; each is far smaller than a large cache, and worth a call of its own
_HOST_SIDE = 384  # NumPy's BLAS is near its full rate, and done within a time slice
_SAMPLES = 12  # of a millisecond or two each, so that one is likely to be undisturbed


def pool_bytes(device: Device, level: str) -> int:
    """How much must be read before nothing else is left in the caches."""
    return min(_POOL * (4 if level == "full" else 1), device.facts.memory // 16)


def copy_job(device: Device, pool: int) -> Job:
    """Reads half of `pool` bytes and writes the other half. Raises `Unsupported`."""
    name = "a copy of as many bytes"
    if sizing.is_on_host(device):
        data = _host_pool(pool)
        source, target = data[: data.size // 2], data[-(data.size // 2) :]
        return Job(name, partial(np.copyto, target, source), 0, on_host=True)
    target, source = (device.allocate(DType.F32, pool // 8) for _ in range(2))
    device.upload(source, np.ones(pool // 8, np.float32))
    device.copy(target, source)
    return Job(name, partial(device.copy, target, source), 0)


@cache
def bandwidth(device: Device, pool: int) -> float | None:
    """Bytes a second, or None if the plugin cannot copy."""
    if sizing.is_on_host(device):
        # One core reads the pool twice, in parts so short that few are interrupted.
        parts = np.array_split(_host_pool(pool), _PARTS) * 2
        times = [Timer(device).seconds(Job("a read", part.max, 0)) for part in parts]
        return pool / _PARTS / median(times)
    try:
        return pool / _best_seconds(device, copy_job(device, pool))
    except Unsupported:
        return None


def arithmetic_type(device: Device, problem: Product) -> DType:
    """The type that the device multiplies it in, if a GPU has the units, and f32 otherwise."""
    dtype = DType.TF32 if problem.dtype is DType.TF32 else problem.dtype_of("a")
    if dtype in (DType.F64, DType.C128):
        return DType.F64
    has_units = dtype in device.facts.matrix_units and not sizing.is_on_host(device)
    return dtype if has_units else DType.F32


@cache
def peak(device: Device, dtype: DType) -> float | None:
    """Flops a second, or None if none of the device's kernels gives a right answer in `dtype`."""
    return max((x.flops / _best_seconds(device, x) for x in _cubes(device, dtype)), default=None)


def _cubes(device: Device, dtype: DType) -> Iterator[Job]:
    """On the host it is NumPy's, so that all runtimes on one CPU are held to the same limit."""
    if sizing.is_on_host(device):
        a, out = np.ones((2, _HOST_SIDE, _HOST_SIDE), dtype.numpy)
        yield Job("NumPy", partial(np.matmul, a, a.copy(), out), 2 * _HOST_SIDE**3, on_host=True)
        return
    bench = Bench(device, np.random.default_rng(0))
    for kernel in device.kernels():
        if not (kernel.interpreted or kernel.pace(dtype).compile):
            with suppress(Exception):  # its own cases report a refusal or a failure
                yield bench.job(kernel, sizing.cube(device, kernel, dtype))


def _best_seconds(device: Device, job: Job) -> float:
    timer = Timer(device) if job.on_host else timer_for(device, job)
    return min(timer.seconds(job) for _ in range(_SAMPLES))


def evictor(device: Device, pool: int, threads: int = 1) -> Callable[[], None] | None:
    """What empties the caches of so many cores, or queues that on a GPU. None if nothing can."""
    if not sizing.is_on_host(device):
        return _device_evictor(device, pool)
    data = _host_pool(pool)

    def read_on_each() -> None:
        with ThreadPoolExecutor(threads) as cores:
            for _ in range(threads - 1):
                cores.submit(data.max)
            data.max()

    return read_on_each


@lru_cache(1)
def _host_pool(pool: int) -> Array:
    return np.ones(pool // 4, np.int32)


@lru_cache(1)
def _device_evictor(device: Device, pool: int) -> Callable[[], None] | None:
    """Every part is copied to one place, so that little is left for the cache to write back."""
    data = np.ones(pool // 4 // _PARTS, np.float32)
    target, *sources = (device.allocate(DType.F32, data.size) for _ in range(_PARTS + 1))
    try:
        device.upload(target, data)
        for source in sources:
            device.copy(source, target)
    except Unsupported:
        return None

    def read_each() -> None:
        for source in sources:
            device.copy(target, source)

    return read_each
