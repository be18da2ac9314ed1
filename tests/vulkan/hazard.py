"""Two products, the second of which reads the first. With `planted`, nothing orders them."""

import sys

from xconform.devices.vulkan import scheduler
from xconform.devices.vulkan.device import VulkanDevice
from xconform.kernels import Call, DType, Layout, Problem, View

device, dense, dtype = VulkanDevice(), Layout.dense(32, 32), DType.F32
if sys.argv[1] == "planted":
    scheduler.order = lambda commands: None
a, x, y = (
    View(dense.shape, dense.strides, buffer=device.allocate(dtype, dense.size), dtype=dtype)
    for _ in range(3)
)
problem, stream = Problem(dtype, dtype, dense, dense, dense), device.streams.stream()
device.streams.hold(stream, 600)  # so that the host never sees the first one done; close ends it
for operands in ((a, a, x), (x, a, y)):
    device.kernels()[0].launch(Call(problem, *operands), stream)
device.close()
