"""The tensors of a pretend GPU: host memory, whose products and copies run on a stream."""

from functools import partial

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map

from tests.plugins.products import BUGS, PRODUCTS
from xconform.devices.pytorch.backend import TorchBackend
from xconform.kernels import Pace

LOOKS = ("__get__", "__getitem__", "as_strided", "detach", "stride", "storage_offset")
AUTOCAST = ("mm", "bmm", "matmul", "linear", "addmm", "baddbmm")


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
            queue = cls.queue_of(cls.place.index)
            if name == "copy_":
                queue.submit(partial(Tensor.copy_, *map(on_host, args)))
                return args[0] if kwargs.get("non_blocking") else queue.synchronize() or args[0]
            if name == "item":
                queue.synchronize()
                return function(*args)
            if name in LOOKS:
                result = function(*args, **kwargs)
            elif name in PRODUCTS and not any(getattr(x, "requires_grad", False) for x in args):
                result = queued(cls.library, queue, name, args, kwargs)
            else:
                with Queueing(cls.library, queue):
                    if name in AUTOCAST and torch.is_autocast_enabled(cls.place.type):
                        args = [x.to(torch.get_autocast_dtype(cls.place.type)) for x in args]
                    if name == "linear" and len(args) > 2 and args[1].dim() == 1:
                        result = function(*args[:2]) + args[2]  # clear of torch's own bug
                    else:
                        result = function(*args, **kwargs)
            if name == "grad":
                return tuple(x.as_subclass(cls) for x in result)
            is_plain = type(result) is Tensor
            return result.as_subclass(cls) if is_plain else result


class Queueing(TorchDispatchMode):
    """Queues the operators that a function comes down to, and those of its gradients."""

    def __init__(self, library, queue):
        super().__init__()
        self.library, self.queue = library, queue

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # or torch would import it, which takes seconds

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        name, kwargs = operator.overloadpacket.__name__, kwargs or {}
        if name in PRODUCTS:
            return queued(self.library, self.queue, name, args, kwargs)
        if operator.is_view or name in ("_unsafe_view", "squeeze_"):
            return operator(*args, **kwargs)
        own, options = tree_map(on_host, (args, kwargs))
        if operator._schema.is_mutable:
            self.queue.submit(partial(operator, *own, **options))
            return args[0]
        result = operator(*own, **options)  # for its shape and type: the inputs may not be ready
        place = on_host(result)
        self.queue.submit(lambda: place.copy_(operator(*own, **options)))
        return result


def queued(library, queue, name, args, kwargs):
    if name.endswith("_grouped_mm"):
        queue.synchronize()  # torch reads the offsets on the host
    args, options = tree_map(on_host, (args, kwargs))
    result, work = library.plan(name, *args, **options)
    queue.submit(work)
    return result.data


def on_host(value):
    """Over the same memory, and out of autograd's sight."""
    return value.data.as_subclass(Tensor) if isinstance(value, Tensor) else value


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

    def tensor(data, device=None, host_tensor=torch.tensor, **options):
        """A table of constants stays on the host, where the products are computed."""
        return host_tensor(data, device=None if device in kinds else device, **options)

    torch.empty, torch.tensor = empty, tensor
    if not any(BUGS):  # a problem takes this long here, but to find a bug takes more of them
        TorchBackend.pace = lambda self, dtype: Pace(gflops=4, launch=0.015)
