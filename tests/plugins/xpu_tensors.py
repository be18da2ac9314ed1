"""The tensors of the xpu double: host memory, whose products and copies run on a stream."""

from functools import partial

import torch
from torch import Tensor

from tests.plugins.products import PRODUCTS, compute

tf32 = [False]


class XpuTensor(Tensor):
    index: int
    queue_of = None
    """Gives the current stream of a device."""

    def record_stream(self, stream):
        raise NotImplementedError("the double has no allocator")

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, kwargs or {}
        if function == Tensor.device.__get__:
            return torch.device("xpu", cls.index)
        with torch._C.DisableTorchFunctionSubclass():
            if name == "copy_":
                queue = cls.queue_of(cls.index)
                queue.submit(partial(Tensor.copy_, *map(on_host, args)))
                return args[0] if kwargs.get("non_blocking") else queue.synchronize() or args[0]
            result = (
                product(cls.queue_of(cls.index), name, args, kwargs)
                if name in PRODUCTS
                else function(*args, **kwargs)
            )
        return result.as_subclass(cls) if isinstance(result, Tensor) else result


ON_DEVICE = [type(f"Xpu{index}Tensor", (XpuTensor,), {"index": index}) for index in range(2)]


def on_host(value):
    return value.as_subclass(Tensor) if isinstance(value, Tensor) else value


def product(queue, name, args, kwargs):
    args, kwargs = list(map(on_host, args)), {key: on_host(x) for key, x in kwargs.items()}
    if name == "_scaled_mm":
        assert args[0].shape[1] % 16 == args[1].shape[1] % 16 == 0, "must be divisible by 16"
        del kwargs["scale_result"]  # torch accepts it on xpu, and ignores it
    out = args[0] if name.endswith("_") else kwargs.pop("out", None)
    work = partial(compute, name, args, kwargs, tf32=tf32[0])
    # Working it out at once gives a new result its shape, and raises on operands that do not match.
    result = torch.empty_like(work()) if out is None else out
    queue.submit(lambda: result.copy_(work()))
    return result


def install(queue_of):
    host_empty = torch.empty

    def empty(*size, device=None, **options):
        if getattr(device, "type", None) != "xpu":
            return host_empty(*size, device=device, **options)
        return host_empty(*size, **options).as_subclass(ON_DEVICE[device.index])

    torch.empty, XpuTensor.queue_of = empty, staticmethod(queue_of)
    flag = vars(type(torch.backends.mkldnn))["allow_tf32"]
    flag.getter, flag.setter = partial(tf32.__getitem__, 0), partial(tf32.__setitem__, 0)
