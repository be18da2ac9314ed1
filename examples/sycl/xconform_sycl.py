"""A device plugin without torch: Intel's SYCL runtime through dpctl, and oneMKL through dpnp."""

import dpctl
import dpnp
import numpy as np
from dpctl.memory import MemoryUSMDevice
from dpnp.tensor import usm_ndarray

from xconform.devices import Device, Facts, Streams, Unavailable
from xconform.kernels import Capability, DType, Kernel, Pace

CALLS = ("batch", "broadcast", "matmul", "linear", "relaxed mode", "out=")  # no C, alpha or beta


class SyclDevice(Device):
    type = "sycl"

    def __init__(self, index=0):
        super().__init__(index)
        chips = sorted(dpctl.get_devices(), key=lambda chip: not chip.is_gpu)
        if index >= len(chips):
            raise Unavailable(
                f"there is no sycl:{index} among {len(chips)} SYCL devices: install an Intel GPU's "
                "driver, or intel-opencl-rt with OCL_ICD_FILENAMES set to its libintelocl.so"
            )
        chip = chips[index]
        self.facts = Facts(
            name=chip.name,
            driver=chip.driver_version,
            kind="cpu" if chip.is_cpu else "unknown",
            cores=chip.max_compute_units,
            memory=chip.global_mem_size,
            versions={"dpctl": dpctl.__version__, "dpnp": dpnp.__version__},
        )
        self.streams = SyclStreams(chip)
        self.queue = self.streams.default().queue
        self.matmul = Matmul(self.queue)

    def allocate(self, dtype, count):
        return MemoryUSMDevice(count * dtype.itemsize, queue=self.queue)

    def upload(self, buffer, data, start=0):
        self._bytes(buffer, data, start)[...] = data.view(np.uint8)
        self.queue.wait()

    def download(self, buffer, data, start=0):
        data.view(np.uint8)[...] = dpnp.asnumpy(self._bytes(buffer, data, start))

    def _bytes(self, buffer, data, start):
        return usm_ndarray(data.nbytes, "u1", buffer=buffer, offset=start * data.itemsize)

    def synchronize(self):
        for stream in self.streams.all:
            stream.synchronize()

    def kernels(self):
        return [self.matmul]


class Matmul(Kernel):
    name = "native"

    def __init__(self, queue):
        self.queue, chip = queue, queue.sycl_device
        self.dtypes = {DType.F32, DType.I8}
        self.dtypes |= {DType.F64} if chip.has_aspect_fp64 else set()
        self.dtypes |= {DType.F16} if chip.has_aspect_fp16 else set()

    def capability_for(self, operation, dtype):
        if operation == "dense" and dtype in self.dtypes:
            return Capability(name="dpnp.matmul", calls=CALLS)
        return None

    def launch(self, call, stream=None):
        queue = stream.queue if stream else self.queue
        a, b, out = (array(view, queue) for view in (call.a, call.b, call.out))
        dpnp.matmul(a, b, out=out, dtype=out.dtype)

    def pace(self, dtype):
        return Pace(gflops=10, launch=0.003) if self.queue.sycl_device.is_cpu else Pace()


def array(view, queue):
    """`view` as an array over the same memory, whose work goes to `queue`. Nothing waits."""
    whole = usm_ndarray(view.shape, view.dtype.numpy, view.strides, view.buffer, view.offset)
    return dpnp.asarray(whole.to_device(queue), copy=False)


class SyclStreams(Streams):
    pool_size = 8

    def __init__(self, chip):
        context = dpctl.SyclContext(chip)
        self.all = [Stream(context, chip) for _ in range(1 + self.pool_size)]
        self.made = 0

    def default(self):
        return self.all[0]

    def stream(self):
        self.made += 1
        return self.all[1 + self.made % self.pool_size]

    def event(self, timing=False):
        return Event()


class Stream:
    def __init__(self, context, chip):
        self.queue = dpctl.SyclQueue(context, chip, property=["in_order", "enable_profiling"])

    def wait_event(self, event):
        if event.barrier:
            self.queue.submit_barrier([event.barrier])

    def wait_stream(self, stream):
        self.queue.submit_barrier([stream.queue.submit_barrier()])

    def query(self):
        return is_complete(self.queue.submit_barrier())

    def synchronize(self):
        self.queue.wait()


class Event:
    barrier = None

    def record(self, stream):
        self.barrier = stream.queue.submit_barrier()

    def query(self):
        return not self.barrier or is_complete(self.barrier)

    def synchronize(self):
        if self.barrier:
            self.barrier.wait()

    def elapsed_time(self, end_event):
        end_event.synchronize()  # the next line would wait with the GIL held, and deadlock
        return (end_event.barrier.profiling_info_end - self.barrier.profiling_info_end) / 1e6


def is_complete(barrier):
    return barrier.execution_status == dpctl.event_status_type.complete
