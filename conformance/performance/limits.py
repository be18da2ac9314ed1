"""What a device's memory and arithmetic are seen to do at the most, and how to empty its caches."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, lru_cache, partial
from statistics import median

import numpy as np

from xconform.conformance.performance import sizing
from xconform.conformance.performance.bench import Bench
from xconform.conformance.performance.layers import type_of_rows
from xconform.conformance.performance.timers import Job, Timer, timer_for
from xconform.devices import Device, Unsupported
from xconform.kernels import DType
from xconform.kernels.dtypes import Array
from xconform.kernels.operation import Product

_POOL = 2**27  # bytes: more than the caches that one core or one GPU can use, with few exceptions
_PARTS = 32  # of the pool; each is far smaller than a large cache, and worth a call of its own
_HOST_SIDE = 384  # NumPy's BLAS is near its full rate, and done within a time slice
_SAMPLES = 12  # of a millisecond or two each, so that one is likely to be undisturbed
_HOST_SAMPLES = 4  # beside each layer
_ROWS = 16  # of each part, as a matrix
_SEEN_ON_HOST: dict[object, float] = {}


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


def bandwidth(device: Device, pool: int) -> float | None:
    """Bytes a second, or None if the plugin cannot copy."""
    if sizing.is_on_host(device):
        return _most_on_host(pool, _host_bandwidth(device, pool))
    return _device_bandwidth(device, pool)


def _host_bandwidth(device: Device, pool: int) -> float:
    """A matrix times a vector reads several rows at once, which is faster than one long read."""
    data = _host_pool(pool)
    parts = data[: data.size - data.size % (_PARTS * _ROWS)].reshape(_PARTS, _ROWS, -1)
    jobs = (Job("a read", partial(np.matmul, part, part[0]), 0) for part in parts)
    return float(parts[0].nbytes) / median(map(Timer(device).seconds, jobs))


@cache
def _device_bandwidth(device: Device, pool: int) -> float | None:
    try:
        return pool / _best_seconds(device, copy_job(device, pool))
    except Unsupported:
        return None


def _most_on_host(limit: object, seen: float) -> float:
    """Other work slows a core for seconds, so the host's limits are timed beside each layer."""
    _SEEN_ON_HOST[limit] = max(_SEEN_ON_HOST.get(limit, 0.0), seen)
    return _SEEN_ON_HOST[limit]


def arithmetic_type(device: Device, problem: Product) -> DType:
    """The type that the device multiplies it in, if a GPU has the units, and f32 otherwise."""
    dtype = DType.TF32 if problem.dtype is DType.TF32 else type_of_rows(problem)
    if dtype in (DType.F64, DType.C128):
        return DType.F64
    has_units = dtype in device.facts.matrix_units and not sizing.is_on_host(device)
    return dtype if has_units else DType.F32


def peak(device: Device, dtype: DType) -> float | None:
    """Flops a second, or None if none of the device's kernels gives a right answer in `dtype`."""
    if not sizing.is_on_host(device):
        return _device_peak(device, dtype)
    # It is NumPy's, so that all runtimes on one CPU are held to the same limit.
    a, b, out = np.ones((3, _HOST_SIDE, _HOST_SIDE), dtype.numpy)
    job = Job("NumPy", partial(np.matmul, a, b, out), 2 * _HOST_SIDE**3, on_host=True)
    return _most_on_host(dtype, job.flops / _best_seconds(device, job, _HOST_SAMPLES))


@cache
def _device_peak(device: Device, dtype: DType) -> float | None:
    return max((x.flops / _best_seconds(device, x) for x in _cubes(device, dtype)), default=None)


def _cubes(device: Device, dtype: DType) -> Iterator[Job]:
    bench = Bench(device, np.random.default_rng(0))
    for kernel in device.kernels():
        if not (kernel.interpreted or kernel.pace(dtype).compile):
            with suppress(Exception):  # its own cases report a refusal or a failure
                yield bench.job(kernel, sizing.cube(device, kernel, dtype))


def _best_seconds(device: Device, job: Job, samples: int = _SAMPLES) -> float:
    timer = Timer(device) if job.on_host else timer_for(device, job)
    return min(timer.seconds(job) for _ in range(samples))


def evictor(device: Device, pool: int, threads: int = 1) -> Callable[[], None] | None:
    """What empties the caches of so many cores, or queues that on a GPU. None if nothing can."""
    if not sizing.is_on_host(device):
        return _device_evictor(device, pool)
    data = _host_pool(pool).view(np.int32)  # whose maximum is the quicker to find

    def read_on_each() -> None:
        with ThreadPoolExecutor(threads) as cores:
            for _ in range(threads - 1):
                cores.submit(data.max)
            data.max()

    return read_on_each


@lru_cache(1)
def _host_pool(pool: int) -> Array:
    return np.ones(pool // 4, np.float32)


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
