"""How a user's function is called, as source over tensors named as the operands are."""

import inspect
from collections.abc import Collection
from typing import Any

from xconform.devices.pytorch.operators import NIBBLES, Source
from xconform.kernels import DType
from xconform.kernels.declaration import Declaration
from xconform.kernels.operations import Complex, Quantized

_SCALES = ("scale_a", "scale_b")


def parameters(function: Any) -> Collection[str]:
    try:
        return inspect.signature(getattr(function, "forward", function)).parameters.keys()
    except ValueError:  # torch's own operators have no signature, and take `out=`
        return ("out",)


def user_call(declared: Declaration, named: Collection[str], problem: Any) -> Source:
    """The function is `kernel`, which has parameters so `named`, and its packing is `pack`."""
    views = {name: name for name in problem.operands}
    if isinstance(problem, Complex):
        views |= {name: f"{name}.conj()" for name in problem.conjugated}
    options, weights = [], [views.get("b", "q") + ".mT" * declared.linear * ("b" in views)]
    if isinstance(problem, Quantized):
        if declared.pack and problem.dtype is DType.W4A16:
            weights = [NIBBLES]
        weights += [name for name in ("scales", "zeros") if name in views]
        options = [f"group_size={problem.group or problem.k}"] * ("group_size" in named)
    elif problem.dtype.is_fp8:
        options = [f"{name}={name}" for name in _SCALES]
    rest = ("c", "offsets", *_SCALES * (not problem.dtype.is_fp8), "global_a", "global_b")
    more = [views[name] for name in rest if name in views]
    if "c" in views and "addmm" in (declared.capability.calls or ()):
        options += [f"alpha={problem.alpha}", f"beta={problem.beta}"]
    prepare: tuple[str, ...] = ()
    if declared.pack:
        spread = "packed = packed if isinstance(packed, tuple) else (packed,)"
        prepare, weights = (f"packed = pack({', '.join(weights)})", spread), ["*packed"]
    if declared.out:
        (options if "out" in named else more).append("out=out" if "out" in named else "out")
    call = f"kernel({', '.join([views['a'], *weights, *more, *options])})"
    return Source(f"({call}, out)[1]" if declared.out else call, prepare, takes_out=declared.out)
