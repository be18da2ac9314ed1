"""Checks uploads and downloads, on which every other check rests."""

import numpy as np
from numpy.random import Generator

from xconform.conformance.engine.verdicts import Failure
from xconform.devices import Device
from xconform.kernels import DType
from xconform.kernels.dtypes import Array, bits


def assert_round_trip(device: Device, dtype: DType, rng: Generator) -> None:
    """Random bits come back as they went, whole and in ranges, from buffers that keep apart."""

    def noise(count: int) -> Array:
        return rng.integers(256, size=count * dtype.itemsize, dtype=np.uint8).view(dtype.numpy)

    held = [(device.allocate(dtype, count), noise(count)) for count in (1, 1031, 1031, 70001)]
    for buffer, data in held:
        device.upload(buffer, data.copy())
    for buffer, data in held:
        start, stop = data.size // 3, data.size // 2 + 1
        data[start:stop] = noise(stop - start)
        device.upload(buffer, data[start:stop].copy(), start)
        for first in (0, data.size // 4):
            back = noise(data.size - first)
            device.download(buffer, back, first)
            if (wrong := np.flatnonzero(bits(back) != bits(data[first:]))).size:
                raise Failure(
                    f"{wrong.size} of {back.size} {dtype} elements changed between upload and "
                    f"download, the first at {first + wrong[0]}"
                )
