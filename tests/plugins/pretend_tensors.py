"""The tensors of a pretend GPU: host memory, whose products and copies run on a stream."""

from functools import partial

import torch
from torch import Tensor

from tests.plugins.products import PRODUCTS


class PretendTensor(Tensor):
    place: torch.device
    library: object
    """The `Library` that computes its products."""
    queue_of = None
    """Gives the current stream of a device."""

    def record_stream(self, stream):
        raise NotImplementedError("the double has no allocator")

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, kwargs or {}
        if function == Tensor.device.__get__:
            return cls.place
        with torch._C.DisableTorchFunctionSubclass():
            if name == "copy_":
                queue = cls.queue_of(cls.place.index)
                queue.submit(partial(Tensor.copy_, *map(on_host, args)))
                return args[0] if kwargs.get("non_blocking") else queue.synchronize() or args[0]
            if name in PRODUCTS:
                options = {key: on_host(x) for key, x in kwargs.items()}
                result, work = cls.library.plan(name, *map(on_host, args), **options)
                cls.queue_of(cls.place.index).submit(work)
            else:
                result = function(*args, **kwargs)
        return result.as_subclass(cls) if isinstance(result, Tensor) else result


def on_host(value):
    return value.as_subclass(Tensor) if isinstance(value, Tensor) else value


def install(device_type, library, queue_of):
    """Make `torch.empty` give pretend tensors on two devices of this type."""
    host_empty = torch.empty
    PretendTensor.library, PretendTensor.queue_of = library, staticmethod(queue_of)
    places = [torch.device(device_type, index) for index in range(2)]
    kinds = {place: type("PretendTensor", (PretendTensor,), {"place": place}) for place in places}

    def empty(*size, device=None, **options):
        if device not in kinds:
            return host_empty(*size, device=device, **options)
        return host_empty(*size, **options).as_subclass(kinds[device])

    torch.empty = empty
