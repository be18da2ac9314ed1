"""Memory between unmapped pages, on the host and on CUDA."""

import ctypes
import mmap
import sys
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p

from xconform.devices.streams import Unsupported

GRANULE = 2 << 20
_CUDA_OUT_OF_MEMORY = 2


def host_memory(size: int) -> memoryview:
    """For a plugin whose buffers are the host's memory."""
    whole = mmap.mmap(-1, size + 2 * GRANULE)
    start = ctypes.addressof(ctypes.c_char.from_buffer(whole))
    for fence in (c_void_p(start), c_void_p(start + GRANULE + size)):
        if sys.platform == "win32":
            no_access, before = 1, byref(ctypes.c_ulong())
            done = ctypes.windll.kernel32.VirtualProtect(
                fence, c_size_t(GRANULE), no_access, before
            )
        else:
            done = not ctypes.CDLL(None).mprotect(fence, c_size_t(GRANULE), 0)
        if not done:
            raise Unsupported("the system does not protect pages")
    return memoryview(whole)[GRANULE:-GRANULE]


class CudaMemory:
    """The middle of a range of addresses, mapped alone. Needs the device's context current."""

    def __init__(self, size: int, index: int) -> None:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")

        def call(name: str, *arguments: object) -> None:
            if code := getattr(driver, name)(*arguments):
                failure = MemoryError if code == _CUDA_OUT_OF_MEMORY else Unsupported
                raise failure(f"the driver maps no memory by hand: {name} gives {code}")

        # CUmemAllocationProp: pinned, on this device. CUmemAccessDesc: read and write there.
        properties, access = (c_int * 8)(1, 0, 1, index), (c_int * 3)(1, index, 3)
        start, handle, length, zero = c_uint64(), c_uint64(), c_size_t(size), c_uint64(0)
        call("cuMemAddressReserve", byref(start), c_size_t(size + 2 * GRANULE), zero, zero, zero)
        call("cuMemCreate", byref(handle), length, properties, zero)
        middle = c_uint64(start.value + GRANULE)
        call("cuMemMap", middle, length, zero, handle, zero)
        call("cuMemSetAccess", middle, length, access, c_size_t(1))
        self.__cuda_array_interface__ = {
            "shape": (size,),
            "typestr": "|u1",
            "data": (middle.value, False),
            "version": 2,
        }
