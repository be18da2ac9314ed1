"""One call of MLX's `matmul`, `addmm`, `quantized_matmul`, `gather_mm` or `gather_qmm`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import ml_dtypes
import mlx.core as mx
import numpy as np

_UNSIGNED = {1: "uint8", 2: "uint16", 4: "uint32", 8: "uint64"}


def prepare(
    device: str, a: Any, out: Any, vectors: str = "", mode: str = "", **given: Any
) -> Callable[[], None]:
    """`given` has the other operands and the call's keywords. `vectors` are passed as 1-D."""
    place = mx.Device(getattr(mx, device))
    with mx.stream(place):
        if mode == "affine":
            inputs = [strided(a), *affine_weights(given)]
        elif mode:
            inputs = block_scaled_inputs(a, out.dtype, given)
        else:
            a, b = a[0] if "a" in vectors else a, given.pop("b")
            inputs = [strided(a), strided(b[:, 0] if "b" in vectors else b)]
        function: Any = mx.quantized_matmul if mode else mx.matmul
        if "c" in given:
            function, inputs = mx.addmm, [strided(given.pop("c")), *inputs]
        elif "ids" in given or "offsets" in given:
            function = mx.gather_qmm if mode else mx.gather_mm
            inputs[0] = route(inputs[0], given)
        mx.eval(inputs, given.get("rhs_indices", []))
    if mode:
        given["mode"] = mode
    return partial(multiply_into, out, partial(function, *inputs, **given, stream=place))


def multiply_into(out: Any, call: Callable[[], Any]) -> None:
    """MLX has no `out=`, so its result is copied."""
    result = call()
    mx.eval(result)
    sides = [[side for side in x.shape if side != 1] for x in (result, out)]
    if sides[0] != sides[1] or result.dtype != mlx_type(out.dtype):
        raise AssertionError(f"the result is {result.dtype} of shape {result.shape}")
    if out.size:
        out[...] = numpy_view(result, out.dtype).reshape(out.shape)


def mlx_type(dtype: Any) -> Any:
    """MLX keeps fp8 in bytes."""
    return getattr(mx, dtype.name, mx.uint8)


def numpy_view(array: Any, dtype: Any) -> Any:
    """The same memory. Python's buffers have no bf16."""
    if array.dtype == mx.bfloat16:
        array = array.view(mx.uint16, stream=mx.cpu)
    return np.asarray(array).view(dtype)


def strided(x: Any) -> Any:
    """A view of a flat NumPy array as the same view in MLX, which copies what it does not own."""
    flat = x
    while isinstance(flat.base, np.ndarray):
        flat = flat.base
    owner = getattr(flat.base, "obj", None)
    if not isinstance(owner, mx.array):
        owner = mx.array(flat.ravel("K").view(_UNSIGNED[flat.itemsize]))
    start = (x.ctypes.data - flat.ctypes.data) // x.itemsize if x.size else 0
    strides = [step // x.itemsize for step in x.strides]
    return mx.as_strided(owner.view(mlx_type(x.dtype)), x.shape, strides, start)


def laid_out_like(model: Any, values: Any) -> Any:
    """`values` in MLX, with the order, gaps and misalignment of `model`, whose rows may be longer
    or shorter. Lines of `model` that share memory are moved apart."""
    steps = [step // model.itemsize for step in model.strides]
    strides, reach, model_reach = [0] * model.ndim, 1, 1
    for axis in sorted(range(model.ndim), key=lambda axis: (steps[axis], model.shape[axis])):
        strides[axis] = reach + max(steps[axis] - model_reach, 0)
        reach = strides[axis] * max(values.shape[axis], 1)
        model_reach = steps[axis] * max(model.shape[axis], 1)
    start = (model.ctypes.data - model.base.ctypes.data) // model.itemsize % 64
    flat = np.full((start + reach) * values.itemsize, 0xFF, np.uint8).view(values.dtype)
    in_bytes = [step * values.itemsize for step in strides]
    view = np.ndarray(values.shape, values.dtype, flat, start * values.itemsize, in_bytes)
    view[...] = values
    return strided(view)


def affine_weights(given: dict[str, Any]) -> list[Any]:
    """Takes them out of `given`. Codes are packed along K in 32-bit words, low bits first."""
    q, bits = given.pop("q"), given["bits"]
    packed = q.view(np.uint8) ^ 128 if bits == 8 else q
    if bits not in (4, 8):
        eights = q.reshape(*q.shape[:-1], q.shape[-1] // 8, 8).astype(np.uint64)
        joined = np.ascontiguousarray(eights @ 2 ** (bits * np.arange(8, dtype=np.uint64)))
        packed = joined[..., None].view(np.uint8)[..., :bits]
        packed = packed.reshape(*q.shape[:-1], q.shape[-1] * bits // 8)
    tables = (strided(given.pop(name).swapaxes(-1, -2)) for name in ("scales", "zeros"))
    return [laid_out_like(q, as_words(packed)), *tables]


def as_words(packed: Any) -> Any:
    return np.ascontiguousarray(packed).view(np.uint32)


def block_scaled_inputs(a: Any, dtype: Any, given: dict[str, Any]) -> list[Any]:
    """Takes them out of `given`. MLX's activations are floats, and `dtype` holds A exactly."""
    elements, b = a, given.pop("b").swapaxes(-1, -2)
    if a.dtype == np.uint8:
        pairs = np.stack([a % 16, a // 16], -1).reshape(*a.shape[:-1], 2 * a.shape[-1])
        elements = pairs.view(ml_dtypes.float4_e2m1fn)
    scales = given.pop("scale_a").astype(np.float32).repeat(given["group_size"], -1)
    x = (elements.astype(np.float32) * scales).astype(dtype)
    return [laid_out_like(a, x), laid_out_like(b, as_words(b)), strided(given.pop("scale_b"))]


def route(x: Any, given: dict[str, Any]) -> Any:
    """Gives the experts MLX's keywords in `given`, and makes each row of `x` a matrix."""
    if "offsets" in given:
        ids = np.searchsorted(given.pop("offsets"), np.arange(x.shape[0]), "right")
        given.update(rhs_indices=mx.array(ids.astype(np.uint32)), sorted_indices=True)
    else:
        given["rhs_indices"] = strided(given.pop("ids"))
    return mx.expand_dims(x, (-3, -2) if x.ndim == given["rhs_indices"].ndim else -2)
