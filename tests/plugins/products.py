"""torch's products on the host for the pretend backends, clear of the CPU's own bugs and gaps."""

import torch

BLAS = ("mm", "bmm", "matmul", "linear", "addmm", "addmm_", "baddbmm", "baddbmm_")
PRODUCTS = (*BLAS, "_int_mm", "_scaled_mm")


def compute(name, args, options, tf32=False):
    """The result of torch.NAME(*args, **options), as a new tensor."""
    options, args = dict(options), list(args)
    factors = slice(1, 3) if "add" in name else slice(0, 2)
    a, b = args[factors]
    if a.dtype != b.dtype:
        raise RuntimeError(f"expected the same dtype, but got {a.dtype} and {b.dtype}")
    if name == "_int_mm":
        return (a.double() @ b.double()).int()
    out_dtype = options.pop("out_dtype", a.dtype)
    if name == "_scaled_mm":
        total, bias = a.float() @ b.float() * args[2] * args[3], options["bias"]
        return (total if bias is None else total + bias).to(out_dtype)
    if tf32 and a.dtype is torch.float32:
        args[factors] = [(x.view(torch.int32) & -(2**13)).view(torch.float32) for x in (a, b)]
    wide = torch.promote_types(a.dtype, torch.float32)
    args = [x if x is None else x.to(wide).contiguous() for x in args]
    function = torch.nn.functional.linear if name == "linear" else getattr(torch, name.rstrip("_"))
    return function(*args, **options).to(out_dtype)
