"""A PrivateUse1 backend called `toy`, in Python. It knows nothing of xconform.

It holds no f64, has no int8 or fp8 product, declines bf16 products, and has no streams. Of
torch's operators for integer weights it has the one for 8 bits.
What it lacks is left to a fallback on the CPU, as young backends do.
"""

import torch
from torch.utils._pytree import tree_map
from torch.utils.backend_registration import (
    _DummyBackendModule,
    _setup_privateuseone_for_python_backend,
)

LIBRARIES = []


class Module(_DummyBackendModule):
    def get_device_name(self, index):
        return "Toy One"


class ToyTensor(torch.Tensor):
    @staticmethod
    def __new__(cls, host):
        self = cls._make_wrapper_subclass(
            cls,
            host.shape,
            host.stride(),
            host.storage_offset(),
            dtype=host.dtype,
            device="toy:0",
            storage_size=host.untyped_storage().nbytes(),
        )
        self.host = host
        return self

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        if operator is torch.ops.aten._weight_int8pack_mm.default:  # clear of the CPU's own bugs
            a, q, scales = (x.host for x in args)
            return ToyTensor((a.float() @ q.float().T * scales.float()).to(a.dtype))
        if "mm" in operator.__name__ and args[1].dtype is torch.bfloat16:
            raise RuntimeError("\"gemm_toy\" not implemented for 'BFloat16'")
        return on_host(operator, *args, **kwargs or {})


def on_host(operator, *args, **kwargs):
    def unwrap(value):
        return "cpu" if isinstance(value, torch.device) else getattr(value, "host", value)

    result = operator(*tree_map(unwrap, args), **tree_map(unwrap, kwargs))
    if operator._schema.is_mutable:
        return kwargs.get("out", args[0])
    return ToyTensor(result) if isinstance(result, torch.Tensor) else result


def empty(size, dtype=None, **_):
    if dtype is torch.float64:
        raise TypeError("the toy doesn't support float64")
    return ToyTensor(torch.empty(size, dtype=dtype))


def autoload():
    """The entry point that `import torch` calls."""
    _setup_privateuseone_for_python_backend("toy", Module())
    own, others = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
    own.impl("empty.memory_format", empty, "PrivateUse1")
    for name in ("mm", "addmm", "bmm", "addmv", "matmul"):
        operator = getattr(torch.ops.aten, name).out
        own.impl(
            operator, lambda *args, _op=operator, **kw: on_host(_op, *args, **kw), "PrivateUse1"
        )
    own.impl("_weight_int8pack_mm", lambda *args: NotImplemented, "PrivateUse1")
    others.fallback(on_host, "PrivateUse1")
    LIBRARIES.extend([own, others])
